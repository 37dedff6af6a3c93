//! Lets the scans under one append hand a value on, through an executor parameter.

use std::any::Any;

use pgrx::pg_sys;

use super::node::ScanState;
use crate::pg::memory;

/// What the latest scan has left for the next.
struct Shared {
    from: *mut pg_sys::CustomScanState,
    value: Option<Box<dyn Any>>,
}

impl ScanState<'_> {
    fn with_shared<T>(&self, parameter: usize, work: impl FnOnce(&mut Shared) -> T) -> T {
        // SAFETY: only the planner's `new_parameter` makes a parameter with no type that starts as
        // zero and is set here. `work` is one of the closures below, which do not come back.
        unsafe {
            let executor = self.executor();
            let types = &*(*executor.es_plannedstmt).paramExecTypes;
            assert!(
                parameter < types.length as usize
                    && (*types.elements.add(parameter)).oid_value == pg_sys::InvalidOid
            );
            let pointer = &mut (*executor.es_param_exec_vals.add(parameter)).value;
            if pointer.is_null() {
                *pointer =
                    memory::attach(executor.es_query_cxt, Shared { from: self.raw, value: None })
                        .into();
            }
            work(&mut *pointer.cast_mut_ptr())
        }
    }

    pub fn share<T: Any>(&self, parameter: usize, value: T) {
        self.with_shared(parameter, |shared| {
            *shared = Shared { from: self.raw, value: Some(Box::new(value)) }
        });
    }

    /// Takes what a sibling left, unless that sibling has been told to start again since.
    pub fn take_shared<T: Any>(&self, parameter: usize) -> Option<T> {
        let value = self.with_shared(parameter, |shared| {
            // SAFETY: the sibling lives as long as the query.
            shared.value.take().filter(|_| unsafe { (*shared.from).ss.ps.chgParam.is_null() })
        });
        value?.downcast().ok().map(|value| *value)
    }

    /// Withdraws what this node left, as it starts again.
    pub fn withdraw_shared(&self, parameter: usize) {
        self.with_shared(parameter, |shared| shared.value.take_if(|_| shared.from == self.raw));
    }
}
