//! Keeps `superseded_at` right as rows change.
//!
//! A trigger runs after its whole statement, and works the time out afresh for each row that the
//! change can affect: the row, the version before its old and its new place, and the rows that it
//! named and names. `writer` does that under locks, `links` checks links, and `sql` has the statements.

mod links;
mod sql;
mod writer;

use rank::error::Class;
use rank::{Error, Result};

use links::Change;
use sql::Tracked;
pub use writer::Tracker;
use writer::{Query, Writer, values};

use crate::pg::spi::Connection;
use crate::pg::trigger::{Column, Event};
use crate::pg::{Oid, session};

/// Whether an event needs no work: both triggers hear of an update, and one of them is enough.
pub fn is_redundant(event: &Event) -> bool {
    event.old.is_some()
        && event.new.is_some()
        && event.trigger.as_bytes() == sql::DEFINING_TRIGGER.to_bytes()
}

/// Checks the links of a table that nobody else can write, and sets every row's time.
pub fn fill(table: Oid) -> Result<()> {
    let (tracked, connection) = (Tracked::of(table)?, Connection::open());
    session::as_owner_of(None, || {
        links::check_all(&tracked, &connection)?;
        writer::as_own_update(|| connection.run_once(&tracked.fill()));
        Ok(())
    })
}

pub fn handle(tracker: &Tracker, event: &Event) -> Result<()> {
    let tracked = &tracker.tracked;
    let changed = |column: &Column| {
        event.old.zip(event.new).is_none_or(|(old, new)| column.differs(old, new))
    };
    if writer::is_own_update()
        && event.old.is_some()
        && event.new.is_some()
        && changed(&tracked.superseded_at)
    {
        let mut inputs = tracked
            .key
            .iter()
            .chain(tracked.order())
            .chain(tracked.link.as_ref().map(|link| &link.column));
        return inputs
            .find(|column| changed(column))
            .map_or(Ok(()), |column| Err(touched_by_trigger(column)));
    }

    let writer = Writer::new(tracker, event.new.is_none());
    if let Some(old) = event.old.filter(|_| tracked.key.iter().chain(tracked.order()).any(changed))
    {
        writer.settle_old_place(old)?;
    }
    let mut may_be_named = true;
    if let Some(new) = event.new
        && !writer.settle_place(new)?
        && (tracked.link.is_some()
            || tracked.superseded_at.of(new).is_some()
            || event.old.is_some())
    {
        writer.lock_id(new);
        may_be_named =
            writer.settle(Query::Row, &values(&tracked.primary_key, new))?.any_superseded;
    }
    tracked.link.as_ref().map_or(Ok(()), |link| {
        let change =
            Change { relinked: changed(&link.column), renamed: changed(&link.id), may_be_named };
        links::follow(&writer, link, event, change)
    })
}

/// A trigger that stamps every update would make each retired row the newest, and lose its time.
fn touched_by_trigger(column: &Column) -> Error {
    Error::new(
        Class::WrongState,
        format!("a trigger changes {} whenever superseded_at is set", column.name),
        "Give that trigger WHEN (OLD.superseded_at IS NOT DISTINCT FROM NEW.superseded_at), or make it UPDATE OF other columns.",
    )
}
