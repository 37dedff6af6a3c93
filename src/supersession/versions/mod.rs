//! Keys whose versions have several rows each, such as the chunks of a document's revisions.
//!
//! A version's time is that of its earliest row. Versions are ordered by time, then by their value.

mod order;
mod read;

use rank::Result;

use super::reader::Reader;
use super::search::Search;
use super::tracked::Tracked;
use super::{links, push};
use crate::pg::trigger::Row;

struct Version {
    earliest: Row,
    next_time: Option<i64>,
    may_be_stale: bool,
}

fn undated_last(time: Option<i64>) -> (bool, Option<i64>) {
    (time.is_none(), time)
}

/// The versions of one key that matter to a statement, in the order of their values.
pub struct Key<'a> {
    tracked: &'a Tracked,
    column: usize,
    versions: Vec<Version>,
}

impl<'a> Key<'a> {
    /// `written` are the key's changed rows. `places` also has those that links name. Both are sorted by the version `column`.
    pub fn read(
        reader: &Reader<'a>,
        column: usize,
        places: &[&Row],
        written: &[&Row],
        command: u32,
    ) -> Result<Self> {
        let (tracked, read::Found { rows, spans }) =
            (reader.tracked, read::find(reader, column, places, command)?);
        let moved = order::moved(reader, column, written, command)?;
        let mut versions = Vec::new();
        for earliest in rows {
            let may_be_stale = !moved.is_empty()
                && tracked.time(&earliest).is_none_or(|time| {
                    spans
                        .get(spans.partition_point(|span| *span.end() < time))
                        .is_some_and(|span| span.contains(&time))
                });
            push(&mut versions, Version { earliest, next_time: None, may_be_stale })?;
        }
        let start = |version: &Version| tracked.time(&version.earliest);
        versions.sort_unstable_by(|a, b| {
            tracked
                .compare(&[column], &a.earliest, &b.earliest)
                .then(undated_last(start(a)).cmp(&undated_last(start(b))))
        });
        versions.dedup_by(|a, b| tracked.agree(&[column], &a.earliest, &b.earliest));

        let mut by_time = Vec::new();
        by_time.try_reserve_exact(versions.len())?;
        by_time.extend(
            versions.iter().enumerate().filter_map(|(at, version)| Some((start(version)?, at))),
        );
        by_time.sort_unstable();
        for pair in by_time.windows(2) {
            versions[pair[0].1].next_time = Some(pair[1].0);
        }
        order::check_moved(
            reader,
            column,
            &moved,
            versions.iter().map(|version| &version.earliest),
        )?;
        Ok(Self { tracked, column, versions })
    }

    fn version_of(&self, row: &Row) -> Option<&Version> {
        let found = self.versions.binary_search_by(|version| {
            self.tracked.compare(&[self.column], &version.earliest, row)
        });
        found.ok().map(|at| &self.versions[at])
    }

    /// Visits a version's rows, unless one shows that the next version's time is as it was. Such a row
    /// holds that time and has no other end as early. The statement changed neither it nor its sources,
    /// or it would have been visited.
    fn refresh(&self, search: &mut Search, version: &Version, command: u32) -> Result<()> {
        let (tracked, reader) = (self.tracked, search.reader);
        let is_later = |end: Option<i64>| {
            end.is_none_or(|end| version.next_time.is_some_and(|next| next < end))
        };
        let shows_no_change = |search: &Search, row: &Row| -> Result<bool> {
            Ok(row.predates(command)
                && tracked.stored_time(row) == version.next_time
                && !search.has_visited(row)
                && is_later(tracked.own_end(row))
                && is_later(
                    tracked
                        .link
                        .map_or(Ok(None), |link| links::earliest_source(reader, link, row))?,
                ))
        };
        let mut is_unchanged = shows_no_change(search, &version.earliest)?;
        if is_unchanged {
            return Ok(());
        }
        read::each_row(reader, &version.earliest, |row| {
            is_unchanged = is_unchanged || shows_no_change(search, &row)?;
            search.visit(row, version.next_time).map(|()| !is_unchanged)
        })
    }
}

/// Visits those of the `named` rows that have a key, and the stale versions of the sorted `keys`. Returns the other named rows.
pub fn settle(
    search: &mut Search,
    keys: &[Key],
    named: Vec<Row>,
    command: u32,
) -> Result<Vec<Row>> {
    let (tracked, mut others, mut living) = (search.reader.tracked, Vec::new(), Vec::new());
    keys.iter()
        .filter(|key| !key.versions.is_empty())
        .try_for_each(|key| push(&mut living, key))?;
    for row in named {
        let key = living
            .binary_search_by(|key| tracked.compare(&tracked.key, &key.versions[0].earliest, &row));
        match key.ok().and_then(|at| Some((living[at], living[at].version_of(&row)?))) {
            Some((key, version)) => {
                if !row.predates(command) && !search.has_visited(&row) {
                    order::check_row(search.reader, key.column, &row)?;
                }
                search.visit(row, version.next_time)?;
            }
            None => push(&mut others, row)?,
        }
    }
    for key in living {
        let mut stale = key.versions.iter().filter(|version| version.may_be_stale);
        stale.try_for_each(|version| key.refresh(search, version, command))?;
    }
    Ok(others)
}
