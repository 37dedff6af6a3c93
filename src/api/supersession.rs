//! `decay_current`, and the functions behind `decay_track_supersession`.

use std::rc::Rc;

use rank::error::Class;
use rank::{Error, Result};

use super::guard;
use crate::pg::call::{Call, export};
use crate::pg::value::{Nothing, Value};
use crate::supersession::{self, Tracker};

export! {
    "decay_current" => current,
    "decay_supersede" => trigger,
    "decay_fill" => fill,
}

pub fn current(call: &Call) -> Result<bool> {
    call.with_site(|call| guard::check_zone(call.arg_exprs().first()), |()| Ok(()))?;
    let hint = "Pass the moment to look at. For the latest versions, use superseded_at IS NULL.";
    let as_of = call.arg(2).ok_or_else(|| Error::null("as_of", hint))?.int64();
    let [ts, superseded_at] = [call.arg(0).map(Value::int64), call.arg(1).map(Value::int64)];
    Ok(ts.is_none_or(|ts| ts <= as_of)
        && superseded_at.is_none_or(|superseded_at| superseded_at > as_of))
}

pub fn trigger(call: &Call) -> Result<Nothing> {
    let event = call.after_row_event().ok_or_else(|| {
        Error::new(
            Class::WrongState,
            "_decay_supersede must run as an AFTER ROW trigger",
            "Use decay_track_supersession.",
        )
    })?;
    if !supersession::is_redundant(&event) {
        let tracker = call.with_site(
            |call| Tracker::new(event.table, call.schema()).map(Rc::new),
            |tracker| Ok(tracker.clone()),
        )?;
        supersession::handle(&tracker, &event)?;
    }
    Ok(Nothing)
}

pub fn fill(call: &Call) -> Result<Nothing> {
    supersession::fill((call.required(0, "table")?.int32() as u32).into()).map(|()| Nothing)
}
