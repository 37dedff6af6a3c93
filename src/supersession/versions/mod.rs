//! Keys whose versions have several rows each, such as the chunks of a document's revisions.
//!
//! A version's time is that of its earliest row. Versions are ordered by time, then by their value.

mod read;

use rank::Result;

use super::push;
use super::reader::{Reader, values};
use super::search::Search;
use super::tracked::Tracked;
use crate::pg::trigger::{Bound, Lookup, Row};

struct Version {
    earliest: Row,
    /// Its position in the order of time, unless all its rows are undated.
    rank: Option<usize>,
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
    /// `places` are the key's changed rows, sorted by the version `column`.
    pub fn read(reader: &Reader<'a>, column: usize, places: &[&Row], command: u32) -> Result<Self> {
        let (tracked, read::Found { rows, spans }) =
            (reader.tracked, read::find(reader, column, places, command)?);
        let mut versions = Vec::new();
        for earliest in rows {
            let may_be_stale = tracked.time(&earliest).is_none_or(|time| {
                spans
                    .get(spans.partition_point(|span| *span.end() < time))
                    .is_some_and(|span| span.contains(&time))
            });
            push(&mut versions, Version { earliest, rank: None, next_time: None, may_be_stale })?;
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
        for (rank, &(_, at)) in by_time.iter().enumerate() {
            (versions[at].rank, versions[at].next_time) =
                (Some(rank), by_time.get(rank + 1).map(|next| next.0));
        }
        Ok(Self { tracked, column, versions })
    }

    fn version_of(&self, row: &Row) -> Option<&Version> {
        let found = self.versions.binary_search_by(|version| {
            self.tracked.compare(&[self.column], &version.earliest, row)
        });
        found.ok().map(|at| &self.versions[at])
    }

    fn visit(&self, search: &mut Search, row: Row, version: &Version) -> Result<()> {
        let rank = |row: &Row| self.version_of(row)?.rank;
        search
            .visit(row, version.next_time, |a, b| rank(a).zip(rank(b)).is_some_and(|(a, b)| a < b))
    }

    /// Visits a version's rows, unless one shows that the next version's time is as it was. Such a
    /// row is older than the statement, holds that time, and has no earlier end of its own. With
    /// links every row is visited, since any of them may now point at a later version.
    fn refresh(&self, search: &mut Search, version: &Version, command: u32) -> Result<()> {
        let (tracked, reader) = (self.tracked, search.reader);
        let shows_no_change = |row: &Row| {
            tracked.link.is_none()
                && row.predates(command)
                && tracked.stored_time(row) == version.next_time
                && tracked
                    .own_end(row)
                    .is_none_or(|end| version.next_time.is_some_and(|next| next < end))
        };
        let mut is_unchanged = shows_no_change(&version.earliest);
        let equal = values(&version.earliest, &tracked.place[..=tracked.key.len()]);
        reader.each_leaf(Some(&version.earliest), |leaf| {
            if is_unchanged {
                return Ok(());
            }
            reader.scan(
                leaf,
                &Lookup { index: &tracked.place, equal: &equal, bound: Bound::None },
                |row| {
                    is_unchanged = shows_no_change(&row);
                    self.visit(search, row, version).map(|()| !is_unchanged)
                },
            )
        })
    }
}

/// Visits the stale versions of the sorted `keys`, and those of the `named` rows that have a key. Returns the other named rows.
pub fn settle(
    search: &mut Search,
    keys: &[Key],
    named: Vec<Row>,
    command: u32,
) -> Result<Vec<Row>> {
    let (tracked, mut others, mut living) = (search.reader.tracked, Vec::new(), Vec::new());
    for key in keys.iter().filter(|key| !key.versions.is_empty()) {
        key.versions
            .iter()
            .filter(|version| version.may_be_stale)
            .try_for_each(|version| key.refresh(search, version, command))?;
        push(&mut living, key)?;
    }
    for row in named {
        let key = living
            .binary_search_by(|key| tracked.compare(&tracked.key, &key.versions[0].earliest, &row));
        match key.ok().and_then(|at| Some((living[at], living[at].version_of(&row)?))) {
            Some((key, version)) => key.visit(search, row, version)?,
            None => push(&mut others, row)?,
        }
    }
    Ok(others)
}
