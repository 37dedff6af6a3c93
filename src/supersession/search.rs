//! Finds the rows that a statement left stale, by looking up the neighbours of those that it changed.
//!
//! A row's time is worked out only under the lock of its key, or of its id if it has no key. Every
//! writer that changes what the time depends on takes that lock too, so the last of them sees all.

use foldhash::HashSet;
use rank::Result;

use super::batch::MANY_ROWS;
use super::links::{self, Refusal};
use super::locks::Locks;
use super::reader::{Reader, Side, values};
use super::tracked::Tracked;
use super::{push, update, versions};
use crate::pg::session;
use crate::pg::trigger::{Address, Row};
use crate::pg::value::Value;

/// The rows of one statement, before and after it changed them.
pub struct Changed<'a> {
    /// The statement's number in its transaction.
    pub command: u32,
    pub old: &'a [Row],
    pub new: &'a [Row],
}

pub fn settle(tracked: &Tracked, changed: &Changed, locks: &mut Locks) -> Result<()> {
    update::until_settled(tracked, |writer| {
        let stale = loop {
            let stale = session::with_latest_snapshot(None, || find(tracked, changed, locks))?;
            if !locks.are_pending() {
                break stale;
            }
            locks.take(tracked);
        };
        stale.chunks(update::CHUNK).try_for_each(|stale| {
            writer.write(stale.len(), stale[0].0.address().0, |row, column| {
                let (row, due) = &stale[row];
                match column {
                    update::DUE => due.map(Value::integer),
                    update::CTID => row.ctid(),
                    _ => row.get(tracked.primary_key[column - update::PRIMARY_KEY]),
                }
            })
        })
    })
}

/// Each stale row with its right time. The result is of no use if more locks were asked for.
fn find(
    tracked: &Tracked,
    changed: &Changed,
    locks: &mut Locks,
) -> Result<Vec<(Row, Option<i64>)>> {
    let reader = Reader::new(tracked, changed.old.len() + changed.new.len() >= MANY_ROWS);
    // The rows that no neighbour leads to, as they are now: a trigger may have changed them again.
    let mut named = Vec::new();
    if let Some(link) = tracked.link {
        named = links::follow(&reader, link, changed, locks)?;
    } else {
        let is_needed = |row: &&Row| match tracked.has_place(row) {
            true => tracked.version.is_some(),
            false => tracked.stored_time(row) != tracked.own_end(row),
        };
        for row in changed.new.iter().filter(is_needed) {
            let found = reader.find(
                Some(row.address().0),
                &tracked.primary_key,
                &values(row, &tracked.primary_key),
            )?;
            found.into_iter().try_for_each(|row| push(&mut named, row))?;
        }
    }
    named.iter().try_for_each(|row| locks.want_key(tracked, row))?;
    if locks.are_pending() {
        return Ok(Vec::new());
    }

    let mut search = Search { reader: &reader, seen: HashSet::default(), stale: Vec::new() };
    let mut places = Vec::new();
    places.try_reserve_exact(changed.old.len() + changed.new.len() + named.len())?;
    places.extend(
        changed.old.iter().chain(changed.new).chain(&named).filter(|row| tracked.has_place(row)),
    );
    places.sort_unstable_by(|a, b| tracked.compare(&tracked.place, a, b));
    let keys = places.chunk_by(|a, b| tracked.agree(&tracked.key, a, b));
    match tracked.version {
        None => keys.into_iter().try_for_each(|places| search.around(places))?,
        Some(version) => {
            let mut written = Vec::new();
            written.try_reserve_exact(changed.old.len() + changed.new.len())?;
            written
                .extend(changed.old.iter().chain(changed.new).filter(|row| tracked.has_place(row)));
            written.sort_unstable_by(|a, b| tracked.compare(&tracked.place, a, b));
            let mut keys_read = Vec::new();
            for places in keys {
                let order = |row: &&Row| tracked.compare(&tracked.key, row, places[0]);
                let from = &written[written.partition_point(|row| order(row).is_lt())..];
                let written = &from[..from.partition_point(|row| order(row).is_eq())];
                push(
                    &mut keys_read,
                    versions::Key::read(&reader, version, places, written, changed.command)?,
                )?;
            }
            named = versions::settle(&mut search, &keys_read, named, changed.command)?;
        }
    }
    for row in named.into_iter().filter(|row| !tracked.has_place(row)) {
        search.visit(row, None)?;
    }
    Ok(search.stale)
}

pub struct Search<'a> {
    pub reader: &'a Reader<'a>,
    seen: HashSet<Address>,
    stale: Vec<(Row, Option<i64>)>,
}

impl Search<'_> {
    pub fn has_visited(&self, row: &Row) -> bool {
        self.seen.contains(&row.address())
    }

    /// Works out a row's time, given that of its key's next version.
    pub fn visit(&mut self, row: Row, by_key: Option<i64>) -> Result<()> {
        self.seen.try_reserve(1)?;
        if !self.seen.insert(row.address()) {
            return Ok(());
        }
        let tracked = self.reader.tracked;
        let by_link = tracked
            .link
            .map_or(Ok(None), |link| links::earliest_source(self.reader, link, &row))?;
        let due = [by_key, by_link, tracked.own_end(&row)].into_iter().flatten().min();
        if due == tracked.stored_time(&row) { Ok(()) } else { push(&mut self.stale, (row, due)) }
    }

    /// Visits the row at each of one key's sorted places, if there is one, and the row before it.
    fn around(&mut self, places: &[&Row]) -> Result<()> {
        let tracked = self.reader.tracked;
        let order = &tracked.place[tracked.key.len()..];
        let precedes = |a: &Row, b: &Row| tracked.compare(order, a, b).is_lt();
        let mut places = places;
        while let Some(place) = places.first() {
            let next = self.reader.neighbours(place, &tracked.place, order, Side::After, 1)?.pop();
            let earlier = self.reader.neighbours(place, &tracked.place, order, Side::UpTo, 2)?;
            if let [last, before] = &earlier[..]
                && tracked.agree(order, last, before)
            {
                return Err(Refusal::Twins.of(tracked, &tracked.primary_key, last));
            }
            let mut by_key = next.as_ref().and_then(|next| tracked.time(next));
            for row in earlier {
                let time = tracked.time(&row);
                self.visit(row, by_key)?;
                by_key = time;
            }
            // The places before the next row lie in one gap. Each would walk over all its deleted rows again.
            let in_gap = places[1..]
                .partition_point(|place| next.as_ref().is_none_or(|next| precedes(place, next)));
            places = &places[1 + in_gap..];
        }
        Ok(())
    }
}
