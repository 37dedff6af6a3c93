//! Lets the scans under one Merge Append pass a value on, through an executor parameter.

use super::memory;
use super::node::Node;

/// What the latest scan under one Merge Append has left for the next.
struct Legacy<T> {
    from: Node,
    value: Option<T>,
}

impl Node {
    /// The scans that use one `parameter` must use one `T`.
    fn legacy<T>(self, parameter: usize) -> &'static mut Legacy<T> {
        // SAFETY: the planner reserved the parameter, which starts as zero, and the reference is
        // used at once.
        unsafe {
            let executor = self.state().ps.state;
            let pointer = &mut (*(*executor).es_param_exec_vals.add(parameter)).value;
            if pointer.is_null() {
                *pointer = memory::attach(
                    (*executor).es_query_cxt,
                    Legacy::<T> { from: self, value: None },
                )
                .into();
            }
            &mut *pointer.cast_mut_ptr()
        }
    }

    pub fn bequeath<T: 'static>(self, parameter: usize, value: T) {
        *self.legacy(parameter) = Legacy { from: self, value: Some(value) };
    }

    /// Takes what a sibling left, unless that sibling has been told to start again since.
    pub fn inherit<T: 'static>(self, parameter: usize) -> Option<T> {
        let legacy = self.legacy(parameter);
        legacy.value.take().filter(|_| legacy.from.state().ps.chgParam.is_null())
    }

    /// Withdraws what this node left, as it starts again.
    pub fn revoke<T: 'static>(self, parameter: usize) {
        let legacy = self.legacy::<T>(parameter);
        legacy.value.take_if(|_| legacy.from.0 == self.0);
    }
}
