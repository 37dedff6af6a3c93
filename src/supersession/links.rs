//! Rows that name the row they supersede. The row that holds a link is its source, and the row that
//! it names is its target. A link counts only between rows that the same roles see.

use foldhash::HashSet;
use rank::error::{Class, excerpt};
use rank::{Error, Result};

use super::locks::Locks;
use super::reader::Reader;
use super::search::Changed;
use super::tracked::{Link, Tracked};
use super::{commas, push};
use crate::pg::session;
use crate::pg::trigger::{Address, Bound, Lookup, Row};
use crate::pg::value::Value;

/// Rows for which no time would be right.
#[derive(Clone, Copy)]
pub enum Refusal {
    Undated,
    Cycle,
    Missing,
    Repeated,
    Backdated,
    Hidden,
    Twins,
}

impl Refusal {
    pub fn of(self, tracked: &Tracked, columns: &[usize], row: &Row) -> Error {
        self.about(tracked, columns.iter().map(|&at| (at, row.get(at))))
    }

    /// `values` name the row, each with its column.
    pub fn about<'a>(
        self,
        tracked: &Tracked,
        values: impl IntoIterator<Item = (usize, Option<Value<'a>>)>,
    ) -> Error {
        let shown = |(at, value): (usize, Option<Value>)| {
            format!(
                "{} = {}",
                tracked.column(at).name,
                value.map_or("NULL".into(), |value| excerpt(&value.label()))
            )
        };
        let row = commas(values.into_iter().map(shown));
        let link = tracked.link.map_or("", |link| &tracked.column(link.column).name);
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
            Self::Backdated => (
                format!("{link} of the row with {row} names a later version of its own key"),
                "Each would supersede the other. Date the correction after the row that it replaces, or correct that row's time too.",
            ),
            Self::Hidden => (
                format!(
                    "{link} of the row with {row} names a row that differs in {}",
                    tracked.names(&tracked.guarded)
                ),
                "Row security policies test that, and a link must stay among rows that the same roles see. Change both rows together, or clear the link.",
            ),
            Self::Twins => (
                format!("several versions of one key have the same time and {row}"),
                "Their order is not defined. Keep the primary key unique after each statement.",
            ),
        };
        let class = if matches!(self, Self::Missing) {
            Class::MissingReference
        } else {
            Class::CheckViolation
        };
        Error::new(class, message, hint)
    }
}

/// Logical replication applies a statement row by row, and copies tables in any order. On the way a
/// link may dangle, close a cycle or point forwards, and a refusal would halt the subscription.
pub fn are_checked() -> bool {
    !session::is_replica()
}

/// Checks the links that a statement made. Returns its new rows as they are now, and the rows that its old and new rows name.
pub fn follow(
    reader: &Reader,
    link: Link,
    changed: &Changed,
    locks: &mut Locks,
) -> Result<Vec<Row>> {
    let (tracked, mut named) = (reader.tracked, Vec::new());
    // A link that an old row had is not new, even if it dangles: its row may have moved to another partition.
    let (tie, edge) = (
        [&[link.column], &tracked.guarded[..]].concat(),
        [&[link.column], &tracked.guarded[..], &[link.id]].concat(),
    );
    let mut old = Vec::new();
    changed.old.iter().try_for_each(|row| push(&mut old, row))?;
    old.sort_unstable_by(|a, b| tracked.compare(&edge, a, b));
    let existed = |columns: &[usize], row: &Row| {
        old.binary_search_by(|old| tracked.compare(columns, old, row)).is_ok()
    };

    for rows in old.chunk_by(|a, b| tracked.agree(&tie, a, b)) {
        target(reader, link, rows[0])?.into_iter().try_for_each(|row| push(&mut named, row))?;
    }
    let mut ending = HashSet::default();
    for new in changed.new {
        let mut found = reader.find(None, &[link.id], &[new.get(link.id)])?;
        let Some(row) = found.pop() else { continue };
        if !found.is_empty() {
            return Err(Refusal::Repeated.of(tracked, &[link.id], &row));
        }
        if row.get(link.column).is_some() {
            if tracked.time(&row).is_none() {
                return Err(Refusal::Undated.of(tracked, &[link.id], &row));
            }
            match target(reader, link, &row)? {
                // A dump may hold links whose targets were deleted.
                None if existed(&tie, &row) || session::is_restoring() || !are_checked() => (),
                None => {
                    return Err(Refusal::Missing.about(tracked, [(link.id, row.get(link.column))]));
                }
                Some(target) => push(&mut named, target)?,
            }
            // A row that nothing names closes no cycle.
            if are_checked()
                && !existed(&edge, &row)
                && any_source(reader, link, &row)?.is_some()
                && !chain_ends(reader, link, &row, &mut ending, locks)?
            {
                return Err(Refusal::Cycle.of(tracked, &[link.id], &row));
            }
        }
        push(&mut named, row)?;
    }
    if !tracked.guarded.is_empty() && !changed.new.is_empty() && are_checked() {
        changed.old.iter().try_for_each(|row| check_sources_moved_too(reader, link, row))?;
    }
    Ok(named)
}

pub fn target(reader: &Reader, link: Link, source: &Row) -> Result<Option<Row>> {
    let (tracked, Some(id)) = (reader.tracked, source.get(link.column)) else { return Ok(None) };
    Ok(reader
        .find(None, &[link.id], &[Some(id)])?
        .into_iter()
        .find(|row| tracked.agree(&tracked.guarded, row, source)))
}

/// Calls `visit` with a row's sources in each partition, earliest first, until it returns false.
pub fn sources(
    reader: &Reader,
    link: Link,
    row: &Row,
    mut visit: impl FnMut(Row) -> Result<bool>,
) -> Result<()> {
    let (tracked, Some(id)) = (reader.tracked, row.get(link.id)) else { return Ok(()) };
    let lookup =
        Lookup { index: &[link.column, tracked.ts], equal: &[Some(id)], bound: Bound::None };
    reader.each_leaf(None, |leaf| {
        reader.scan(leaf, &lookup, |source| {
            if tracked.agree(&tracked.guarded, &source, row) { visit(source) } else { Ok(true) }
        })
    })
}

fn any_source(reader: &Reader, link: Link, row: &Row) -> Result<Option<Row>> {
    let mut found = None;
    sources(reader, link, row, |source| {
        found = Some(source);
        Ok(false)
    })?;
    Ok(found)
}

/// The earliest time of a row's sources. Without a `version`, it fails if one of them precedes the row within their key.
pub fn earliest_source(reader: &Reader, link: Link, row: &Row) -> Result<Option<i64>> {
    let (tracked, mut earliest) = (reader.tracked, None);
    let checks_order = tracked.version.is_none() && tracked.has_place(row) && are_checked();
    sources(reader, link, row, |source| {
        let time = tracked.time(&source);
        earliest = earliest.into_iter().chain(time).min();
        let may_precede = checks_order && time <= tracked.time(row);
        if may_precede
            && tracked.has_place(&source)
            && tracked.agree(&tracked.key, &source, row)
            && tracked.compare(&tracked.place, &source, row).is_lt()
        {
            return Err(Refusal::Backdated.of(tracked, &[link.id], &source));
        }
        Ok(may_precede)
    })?;
    Ok(earliest)
}

/// A target that passes to other readers without its sources would become current again.
fn check_sources_moved_too(reader: &Reader, link: Link, old: &Row) -> Result<()> {
    let tracked = reader.tracked;
    let has_moved = reader
        .find(None, &[link.id], &[old.get(link.id)])?
        .iter()
        .any(|row| !tracked.agree(&tracked.guarded, row, old));
    let source = if has_moved { any_source(reader, link, old)? } else { None };
    source.map_or(Ok(()), |source| Err(Refusal::Hidden.of(tracked, &[link.id], &source)))
}

/// `ending` holds the rows whose chains are known to end. The lock of each row on the way is asked
/// for, so that two writers cannot each close half a cycle.
fn chain_ends(
    reader: &Reader,
    link: Link,
    start: &Row,
    ending: &mut HashSet<Address>,
    locks: &mut Locks,
) -> Result<bool> {
    let (mut path, mut next) = (HashSet::default(), target(reader, link, start)?);
    while let Some(row) = next.filter(|row| !ending.contains(&row.address())) {
        path.try_reserve(1)?;
        if !path.insert(row.address()) {
            return Ok(false);
        }
        locks.want_ids(reader.tracked, &row)?;
        next = target(reader, link, &row)?;
    }
    ending.try_reserve(path.len())?;
    ending.extend(path);
    Ok(true)
}
