//! `decay_current`, and the functions behind `decay_track_supersession`.

use std::rc::Rc;

use rank::error::Class;
use rank::{Error, Result};

use super::guard;
use crate::pg::call::{Call, export};
use crate::pg::maintenance;
use crate::pg::trigger::{self, Column};
use crate::pg::value::{Nothing, Value};
use crate::pg::{Oid, catalog, session};
use crate::supersession::{self, Checks, Site, Tracked};

export! {
    "decay_current" => current,
    "decay_supersede" => trigger,
    "decay_follow_ddl" => event_trigger,
    "decay_fill" => fill,
    "decay_needed_indexes" => indexes,
    "decay_policy_columns" => policy_columns,
}

pub fn current(call: &Call) -> Result<bool> {
    call.with_site(|call| guard::check_zone(call.arg_exprs().first()), |()| Ok(()))?;
    let hint = "Pass the moment to look at. For the latest versions, use superseded_at IS NULL.";
    let as_of = call.arg(2).ok_or_else(|| Error::null("as_of", hint))?.int64();
    let [ts, superseded_at] = [call.arg(0).map(Value::int64), call.arg(1).map(Value::int64)];
    Ok(ts.is_none_or(|ts| ts <= as_of)
        && superseded_at.is_none_or(|superseded_at| superseded_at > as_of))
}

fn misuse(message: &str) -> Error {
    Error::new(Class::WrongState, message, "Use decay_track_supersession.")
}

pub fn trigger(call: &Call) -> Result<Nothing> {
    let event = call
        .trigger_event()
        .ok_or_else(|| misuse("_decay_supersede must run as an AFTER ROW trigger"))?;
    if !Site::is_redundant(&event) {
        let site = call.with_site(
            |call| Site::new(event.table(), call.schema()).map(Rc::new),
            |site| Ok(site.clone()),
        )?;
        site.handle(&event)?;
    }
    Ok(Nothing)
}

pub fn event_trigger(call: &Call) -> Result<Nothing> {
    let (moment, alterations) =
        call.ddl_event().ok_or_else(|| misuse("_decay_follow_ddl must run as an event trigger"))?;
    supersession::ddl::handle(moment, &alterations, call.schema()).map(|()| Nothing)
}

/// The first argument, if it is a table.
fn table(call: &Call) -> Result<Oid> {
    let table = (call.required(0, "table")?.int32() as u32).into();
    if catalog::relation_name(table).is_empty() {
        return Err(misuse(&format!("there is no table with OID {}", u32::from(table))));
    }
    Ok(table)
}

pub fn fill(call: &Call) -> Result<Nothing> {
    let table = table(call)?;
    if !session::owns(table) {
        let message = format!("must be owner of table {}", catalog::qualified_name(table));
        return Err(Error::new(Class::NotPermitted, message, "Run this as its owner."));
    }
    let checks = Checks::after_defining(call.arg(1).is_some_and(Value::boolean));
    let fill = || supersession::fill(&Tracked::of(table)?, checks).map(|()| Nothing);
    // A superuser updates the extension, and must not lend its rights to the triggers of every tracked table.
    if session::is_in_extension_script() { maintenance::as_owner_of(table, fill) } else { fill() }
}

pub fn indexes(call: &Call) -> Result<serde_json::Value> {
    let table = table(call)?;
    Ok(Tracked::of(table)?.indexes(table).into_iter().collect())
}

pub fn policy_columns(call: &Call) -> Result<serde_json::Value> {
    Ok(trigger::policy_columns(table(call)?).iter().map(Column::plain_name).collect())
}
