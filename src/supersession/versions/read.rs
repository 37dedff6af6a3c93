//! Finds the earliest row of each version of a key, or of just those near a statement's changes.
//!
//! Listing all the versions takes a look-up for each. Walking outwards from a change takes a few for
//! each distinct time that it passes. The first suits few versions of many rows, and the second many
//! versions of few rows. The two take turns with a growing budget, so the cheaper one sets the cost.

use std::cell::Cell;
use std::ops::RangeInclusive;

use rank::Result;

use crate::pg::trigger::{Bound, Lookup, Row};
use crate::pg::value::Value;
use crate::supersession::push;
use crate::supersession::reader::{Reader, Side, values};

/// About what a walk around one change takes, so that a key with few versions is simply listed.
const FIRST_BUDGET: usize = 16;

pub struct Found {
    /// Each version's earliest row is among these. Its later rows may be too.
    pub rows: Vec<Row>,
    /// The sorted spans of time whose versions may be stale. All that start in one were found, and the next one too.
    pub spans: Vec<RangeInclusive<i64>>,
}

struct Finder<'a, 'r> {
    reader: &'a Reader<'r>,
    /// The version.
    column: usize,
    /// A row of the key.
    near: &'a Row,
    budget: Cell<usize>,
}

/// `places` are the changed rows of one key, sorted by version.
pub fn find(reader: &Reader, column: usize, places: &[&Row], command: u32) -> Result<Found> {
    let tracked = reader.tracked;
    let mut budget = FIRST_BUDGET;
    loop {
        let finder = || Finder { reader, column, near: places[0], budget: Cell::new(budget) };
        let (all, nearby) = (finder(), finder());
        let rows = all.each_version(&tracked.place, &values(places[0], &tracked.key))?;
        if !all.is_spent() {
            return Ok(Found { rows, spans: vec![i64::MIN..=i64::MAX] });
        }
        let found = nearby.around(places, command)?;
        if !nearby.is_spent() {
            return Ok(found);
        }
        budget *= 4;
    }
}

/// The earliest row that `is_wanted` in the version of `row`.
pub fn earliest(
    reader: &Reader,
    row: &Row,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<Option<Row>> {
    let mut found = Vec::new();
    each_row(reader, row, |row| {
        if is_wanted(&row) { push(&mut found, row).map(|()| false) } else { Ok(true) }
    })?;
    Ok(found.into_iter().min_by_key(|row| super::undated_last(reader.tracked.time(row))))
}

/// Calls `visit` with the rows of the version of `row` in each partition, earliest first, until it returns false.
pub fn each_row(
    reader: &Reader,
    row: &Row,
    mut visit: impl FnMut(Row) -> Result<bool>,
) -> Result<()> {
    let tracked = reader.tracked;
    let equal = values(row, &tracked.place[..=tracked.key.len()]);
    let lookup = Lookup { index: &tracked.place, equal: &equal, bound: Bound::None };
    reader.each_leaf(Some(row), |leaf| reader.scan(leaf, &lookup, &mut visit))
}

impl Finder<'_, '_> {
    fn is_spent(&self) -> bool {
        self.budget.get() == 0
    }

    /// Whether the budget allows another step. If not, the result is thrown away.
    fn spend(&self) -> bool {
        self.budget.set(self.budget.get().saturating_sub(1));
        !self.is_spent()
    }

    /// A skip scan: in each partition, the first row of each version among those that hold `equal`.
    fn each_version(&self, index: &[usize], equal: &[Option<Value>]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.reader.each_leaf(Some(self.near), |leaf| {
            let first = |equal: &[_], bound: Bound| {
                let mut found = None;
                self.reader.scan(leaf, &Lookup { index, equal, bound }, |row| {
                    found = Some(row);
                    Ok(false)
                })?;
                Result::Ok(found)
            };
            let mut next = first(equal, Bound::None)?;
            while let Some(row) = next.filter(|_| self.spend()) {
                next = match row.get(self.column) {
                    None => None,
                    // NULL is last in the index, and is greater than no value.
                    Some(value) => match first(equal, Bound::After(&[value]))? {
                        None => first(&[equal, &[None]].concat(), Bound::None)?,
                        greater => greater,
                    },
                };
                push(&mut rows, row)?;
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// The versions around each time at which a changed version starts, or may have started before.
    fn around(&self, places: &[&Row], command: u32) -> Result<Found> {
        let tracked = self.reader.tracked;
        let (mut rows, mut unchanged, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for changed in
            places.chunk_by(|a, b| tracked.agree(&[self.column], a, b)).take_while(|_| self.spend())
        {
            earliest(self.reader, changed[0], |_| true)?
                .into_iter()
                .try_for_each(|row| push(&mut rows, row))?;
            let kept = earliest(self.reader, changed[0], |row| row.predates(command))?;
            let latest_start = kept.as_ref().and_then(|row| tracked.time(row)).unwrap_or(i64::MAX);
            changed
                .iter()
                .filter(|row| tracked.time(row) <= Some(latest_start))
                .try_for_each(|&row| push(&mut starts, row))?;
            kept.into_iter().try_for_each(|row| push(&mut unchanged, row))?;
        }
        rows.iter().chain(&unchanged).try_for_each(|row| push(&mut starts, row))?;
        starts.sort_unstable_by_key(|row| tracked.time(row));

        let (mut passed, mut spans) = (Vec::new(), Vec::<RangeInclusive<i64>>::new());
        for start in starts {
            let Some(time) = tracked.time(start) else { continue };
            if spans.last().is_some_and(|span| span.contains(&time)) {
                continue;
            }
            self.starts_at(start, &mut passed)?;
            let before = self.walk(start, Side::Before, &mut passed)?.unwrap_or(i64::MIN);
            let after =
                self.walk(start, Side::After, &mut passed)?.map_or(i64::MAX, |next| next - 1);
            push(&mut spans, before..=after)?;
        }
        passed.into_iter().try_for_each(|row| push(&mut rows, row))?;
        Ok(Found { rows, spans })
    }

    /// The nearest time on one side of a row's at which a version starts.
    fn walk(&self, from: &Row, side: Side, passed: &mut Vec<Row>) -> Result<Option<i64>> {
        let tracked = self.reader.tracked;
        let step = |row: &Row| {
            Result::Ok(self.reader.neighbours(row, &tracked.by_time, &[tracked.ts], side, 1)?.pop())
        };
        let mut next = step(from)?;
        while let Some(row) = next.filter(|_| self.spend()) {
            if self.starts_at(&row, passed)? {
                return Ok(tracked.time(&row));
            }
            next = step(&row)?;
        }
        Ok(None)
    }

    /// Whether a version starts at a row's time. The earliest row of each that does is added to `passed`.
    fn starts_at(&self, row: &Row, passed: &mut Vec<Row>) -> Result<bool> {
        let (tracked, before) = (self.reader.tracked, passed.len());
        for present in self
            .each_version(&tracked.by_time, &values(row, &tracked.by_time[..=tracked.key.len()]))?
        {
            let earliest = earliest(self.reader, &present, |_| true)?
                .filter(|earliest| tracked.time(earliest) == tracked.time(row));
            earliest.into_iter().try_for_each(|earliest| push(passed, earliest))?;
        }
        Ok(passed.len() > before)
    }
}
