//! The state of an aggregate, as the `internal` first argument of its functions.

use pgrx::pg_sys;
use rank::Result;
use serde_json::Value as Json;

use super::call::Call;
use super::expr::Expr;
use super::value::{Output, Value};
use super::{list, memory};

struct Stage<S> {
    gathering: Option<S>,
    result: Option<Json>,
}

/// What a transition function returns.
pub struct State(Value<'static>);

impl Output for State {
    #[inline]
    fn into_value(self) -> Option<Value<'static>> {
        Some(self.0)
    }
}

impl Call {
    /// Runs `work` on the aggregate's state. An aggregate's functions must all use the same `S`.
    #[inline]
    pub fn step<S>(
        &self,
        init: impl FnOnce() -> Result<S>,
        work: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<State> {
        // SAFETY: only an aggregate can pass an `internal`, and it passes what this returned last.
        unsafe {
            let state = match self.arg(0) {
                Some(state) => state.0.cast_mut_ptr::<Stage<S>>(),
                None => {
                    let mut context = std::ptr::null_mut();
                    assert!(
                        pg_sys::AggCheckCallContext(self.0, &mut context) != 0,
                        "not called by an aggregate"
                    );
                    memory::attach(context, Stage { gathering: Some(init()?), result: None })
                }
            };
            work((*state).gathering.as_mut().expect("no row follows the result"))?;
            Ok(State(Value::new(state.into(), false).expect("not null")))
        }
    }

    /// Turns the state into the aggregate's result. `None` if there were no rows. The result is
    /// kept, because a rescan of a hashed aggregate asks for it again.
    pub fn finish<S>(&self, finish: impl FnOnce(S) -> Result<Json>) -> Result<Option<Json>> {
        // SAFETY: as for `step`.
        let Some(stage) =
            self.arg(0).map(|state| unsafe { &mut *state.0.cast_mut_ptr::<Stage<S>>() })
        else {
            return Ok(None);
        };
        if let Some(state) = stage.gathering.take() {
            stage.result = Some(finish(state)?);
        }
        Ok(stage.result.clone())
    }

    /// The aggregate's arguments as the query wrote them.
    pub fn aggregated_exprs(&self) -> Vec<Expr> {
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
