//! The values that a query's `=` and `= ANY` allow in key columns.

use std::cmp::Ordering;
use std::ops::Range;

use rank::Result;
use topk::Summary;

use crate::Index;
use crate::row::Row;
use crate::run::Run;

/// Fewer rows than this are tested one by one, which is no slower than a search for another key.
const ROWS_WORTH_A_SEARCH: usize = 64;

/// Only rows with one of these values in a key column are wanted. They are distinct, and ascend.
pub trait KeyValues {
    fn column(&self) -> usize;
    fn count(&self) -> usize;
    /// Where what a row stores in the column stands against one of the values.
    fn compare(&self, stored: &[u8], value: usize) -> Ordering;
}

/// At most one list for each column, in the order of the columns.
pub(super) struct Keys<'a>(pub &'a [&'a dyn KeyValues]);

impl Keys<'_> {
    /// Shows `found` stretches of `rows` that hold all the wanted ones. They share their first
    /// `column` keys, and so does each stretch up to the column that comes with it.
    pub fn find(
        &self,
        index: Index,
        run: &Run,
        (mut rows, column): (Range<usize>, usize),
        found: &mut impl FnMut(Range<usize>, usize) -> Result<()>,
    ) -> Result<()> {
        let is_worthwhile = |key: &&&dyn KeyValues| {
            key.column() == column && rows.len() >= ROWS_WORTH_A_SEARCH * key.count()
        };
        let Some(key) = self.0.get(column).filter(is_worthwhile) else {
            return if rows.is_empty() { Ok(()) } else { found(rows, column) };
        };
        for value in (0..key.count()).rev() {
            index.pages.check_for_interrupts();
            let matching = run.find(rows.clone(), column, |stored| key.compare(stored, value))?;
            rows.start = matching.end;
            self.find(index, run, (matching, column + 1), found)?;
        }
        Ok(())
    }

    /// The columns from `first` on in which a region's rows must still be tested, as bits. `None`
    /// if none of its rows is wanted.
    pub fn open_in(&self, first: usize, summaries: &[Summary]) -> Option<u32> {
        let mut open = 0;
        for key in self.0.iter().filter(|key| key.column() >= first) {
            match summaries[key.column()] {
                Summary::Same(value) if !allows(*key, value) => return None,
                Summary::Same(_) => {}
                _ => open |= 1 << key.column(),
            }
        }
        Some(open)
    }

    /// Tests a row in the columns whose bits are set.
    #[inline]
    pub fn allow(&self, columns: u32, row: Row) -> bool {
        let mut keys = self.0.iter().filter(|key| columns >> key.column() & 1 == 1);
        columns == 0 || keys.all(|key| allows(*key, row.value(key.column())))
    }
}

fn allows(key: &dyn KeyValues, stored: Option<&[u8]>) -> bool {
    let Some(stored) = stored else { return false };
    let mut values = 0..key.count();
    while !values.is_empty() {
        let middle = values.start + values.len() / 2;
        match key.compare(stored, middle) {
            Ordering::Less => values.end = middle,
            Ordering::Equal => return true,
            Ordering::Greater => values.start = middle + 1,
        }
    }
    false
}
