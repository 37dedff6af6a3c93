//! The state of an aggregate, as the `internal` first argument of its functions.

use std::any::TypeId;

use pgrx::pg_sys;
use rank::Result;
use serde_json::Value as Json;

use super::call::Call;
use super::expr::Expr;
use super::value::{Output, Value};
use super::{list, memory};

#[repr(C)]
struct Stage<S> {
    /// That of `S`. It comes first, so that it can be read before `S` is known to be right.
    rust_type: TypeId,
    gathering: Option<S>,
    result: Option<Json>,
}

/// What a transition function returns.
pub struct State(pg_sys::Datum);

impl Output for State {
    #[inline]
    fn into_result(self) -> Option<pg_sys::Datum> {
        Some(self.0)
    }
}

/// The bytes of a `uuid`, by which aggregates may group their rows. `None` for any other type.
#[inline]
pub fn uuid<'a>(value: Value<'a>) -> Option<&'a [u8; 16]> {
    // SAFETY: a `uuid` is a pointer to 16 bytes.
    (value.sql_type().oid() == pg_sys::UUIDOID).then(|| unsafe { &*value.0.cast_mut_ptr() })
}

impl Call {
    #[inline]
    fn stage<S: 'static>(&self) -> Option<*mut Stage<S>> {
        let state = self.arg(0)?;
        assert!(state.sql_type().oid() == pg_sys::INTERNALOID, "not an aggregate's state");
        // SAFETY: only an aggregate can pass an `internal`, and it passes what `step` returned last.
        assert!(unsafe { *state.0.cast_mut_ptr::<TypeId>() } == TypeId::of::<S>());
        Some(state.0.cast_mut_ptr())
    }

    /// Runs `work` on the aggregate's state. An aggregate's functions must all use the same `S`.
    #[inline]
    pub fn step<S: 'static>(
        &self,
        init: impl FnOnce() -> Result<S>,
        work: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<State> {
        rank::memory::check()?;
        // SAFETY: only an aggregate can pass an `internal`, and it passes what this returned last.
        unsafe {
            let state = match self.stage::<S>() {
                Some(stage) => stage,
                None => {
                    let mut context = std::ptr::null_mut();
                    assert!(
                        pg_sys::AggCheckCallContext(self.0, &mut context) != 0,
                        "not called by an aggregate"
                    );
                    memory::attach(
                        context,
                        Stage {
                            rust_type: TypeId::of::<S>(),
                            gathering: Some(init()?),
                            result: None,
                        },
                    )
                }
            };
            work((*state).gathering.as_mut().expect("no row follows the result"))?;
            Ok(State(state.into()))
        }
    }

    /// Turns the state into the aggregate's result. `None` if there were no rows. The result is
    /// kept, because a rescan of a hashed aggregate asks for it again.
    pub fn finish<S: 'static>(
        &self,
        finish: impl FnOnce(S) -> Result<Json>,
    ) -> Result<Option<Json>> {
        // SAFETY: as for `step`.
        let Some(stage) = self.stage::<S>().map(|stage| unsafe { &mut *stage }) else {
            return Ok(None);
        };
        if let Some(state) = stage.gathering.take() {
            stage.result = Some(finish(state)?);
        }
        Ok(stage.result.clone())
    }

    /// The aggregate's arguments as the query wrote them.
    pub fn aggregated_exprs(&self) -> Vec<Expr<'_>> {
        // SAFETY: the result is NULL or an aggregate, whose arguments are target entries.
        unsafe {
            let arguments = pg_sys::AggGetAggref(self.0)
                .as_ref()
                .map_or(std::ptr::null_mut(), |aggregate| aggregate.args);
            list::items::<pg_sys::TargetEntry>(arguments)
                .filter_map(|target| Expr::new((*target).expr.cast()))
                .collect()
        }
    }

    #[inline]
    pub fn arg_count(&self) -> usize {
        // SAFETY: the call is live.
        unsafe { (*self.0).nargs as usize }
    }
}
