//! Rows that name the row they supersede.

use foldhash::HashSet;
use rank::error::{Class, excerpt};
use rank::{Error, Result};

use super::sql::{Link, Tracked};
use super::writer::{Query, Writer};
use crate::pg::spi::{Connection, Rows};
use crate::pg::trigger::{Column, Event};
use crate::pg::value::Value;

#[derive(Clone, Copy)]
enum Refusal {
    Undated,
    Cycle,
    Missing,
    Repeated,
}

impl Refusal {
    fn of(self, link: &Link, column: &Column, value: Value) -> Error {
        let (link, row) =
            (&link.column.name, format!("{} = {}", link.id.name, excerpt(&column.show(value))));
        let (message, hint) = match self {
            Self::Undated => (
                format!("the row with {row} has a {link} but no time"),
                "A row is superseded at its successor's time, so give the row one.",
            ),
            Self::Cycle => (
                format!("{link} leads from the row with {row} into a cycle"),
                "A row cannot supersede itself, directly or through others.",
            ),
            Self::Missing => (
                format!("{link} names no row: there is none with {row}"),
                "Name a row that exists, or use NULL.",
            ),
            Self::Repeated => (
                format!("several rows have {row}, so {link} cannot name one"),
                "Give each row an id of its own, or track by key.",
            ),
        };
        Error::new(
            if matches!(self, Self::Missing) {
                Class::MissingReference
            } else {
                Class::CheckViolation
            },
            message,
            hint,
        )
    }
}

/// Checks every link of a table.
pub fn check_all(tracked: &Tracked, connection: &Connection) -> Result<()> {
    let Some(link) = &tracked.link else { return Ok(()) };
    let repeated =
        (tracked.primary_key.len() > 1).then(|| (tracked.repeated_id(link), Refusal::Repeated));
    for (sql, refusal) in repeated.into_iter().chain([
        (tracked.undated_source(link), Refusal::Undated),
        (tracked.endless_chain(link), Refusal::Cycle),
    ]) {
        if let Some(id) = connection.run_once(&sql).first() {
            return Err(refusal.of(link, &link.id, id));
        }
    }
    Ok(())
}

/// What an event did to a row.
pub struct Change {
    pub relinked: bool,
    /// Whether its id changed.
    pub renamed: bool,
    /// False if it is known that no other row names it.
    pub may_be_named: bool,
}

/// Settles the rows that a changed row named and names, and checks its link.
pub fn follow(writer: &Writer, link: &Link, event: &Event, change: Change) -> Result<()> {
    let (tracked, Change { relinked, renamed, may_be_named }) = (writer.tracked(), change);
    if let Some(old) = event.old {
        writer.lock_id(old);
        if let Some(target) = link.column.of(old).filter(|_| relinked) {
            settle_target(writer, link, target)?;
        }
    }
    let Some((new, id)) = event.new.and_then(|new| Some((new, link.id.of(new)?))) else {
        return Ok(());
    };
    if renamed
        && tracked.primary_key.len() > 1
        && writer.run(Query::Namesakes, [Some(id)]).count > 1
    {
        return Err(Refusal::Repeated.of(link, &link.id, id));
    }
    let Some(target) = link.column.of(new) else { return Ok(()) };
    if tracked.ts.of(new).is_none() {
        return Err(Refusal::Undated.of(link, &link.id, id));
    }
    if !settle_target(writer, link, target)? && relinked {
        return Err(Refusal::Missing.of(link, &link.column, target));
    }
    // A row that nothing names closes no cycle.
    if (relinked || renamed)
        && may_be_named
        && writer.run(Query::AnySource, [Some(id)]).count > 0
        && !chain_ends(writer, link, target)
    {
        return Err(Refusal::Cycle.of(link, &link.id, id));
    }
    Ok(())
}

/// Settles the row that a link names. False if there is none; its id is locked even so, since
/// another writer may be inserting it.
fn settle_target(writer: &Writer, link: &Link, target: Value) -> Result<bool> {
    writer.lock(link.lock_of(&link.column, target));
    Ok(writer.settle(Query::Target, &[Some(target)])?.found > 0)
}

/// Locks each row along the way, so that two writers cannot each close half a cycle.
fn chain_ends(writer: &Writer, link: &Link, start: Value) -> bool {
    let (mut path, mut rows): (HashSet<i64>, Option<Rows>) = Default::default();
    while let Some(target) = rows.as_ref().map_or(Some(start), Rows::first) {
        let lock = link.lock_of(&link.column, target);
        if writer.tracker.ending.borrow().contains(&lock) {
            break;
        }
        if !path.insert(lock) {
            return false;
        }
        writer.lock(lock);
        rows = Some(writer.run(Query::NextLink, [Some(target)]));
    }
    writer.tracker.ending.borrow_mut().extend(path);
    true
}

impl Link {
    /// The lock of the row whose id is this value of `column`. A type with no hash function goes by its text.
    pub fn lock_of(&self, column: &Column, value: Value) -> i64 {
        use std::hash::BuildHasher;
        column.hash(value, &self.id, 0).unwrap_or_else(|| {
            foldhash::quality::FixedState::default().hash_one(column.show(value)) as i64
        })
    }
}
