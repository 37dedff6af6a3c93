//! The values that a query's `=` and `= ANY` allow in key columns.

use std::ops::Range;

use rank::Result;
use topk::Summary;

use crate::Index;
use crate::row::Row;
use crate::run::Run;

/// Fewer rows than this are tested one by one, which is no slower than a search for another key.
const ROWS_WORTH_A_SEARCH: usize = 64;

/// Only rows with one of these values in a key column are wanted.
pub struct KeyValues {
    pub column: usize,
    /// As the index stores them.
    pub values: Vec<Vec<u8>>,
}

/// One list for each column that has any, by column. Its values are distinct, in the order of a run.
pub(super) struct Keys(Vec<KeyValues>);

impl Keys {
    pub fn new(index: Index, mut keys: Vec<KeyValues>) -> Self {
        keys.retain(|key| key.column < index.schema.keys);
        keys.sort_by_key(|key| (key.column, key.values.len()));
        keys.dedup_by_key(|key| key.column);
        for KeyValues { column, values } in &mut keys {
            let compare = |a: &[u8], b: &[u8]| {
                index.pages.check_for_interrupts();
                index.schema.compare(index.order, *column, Some(a), Some(b))
            };
            values.sort_unstable_by(|a, b| compare(a, b));
            values.dedup_by(|a, b| compare(a, b).is_eq());
        }
        Self(keys)
    }

    /// Shows `found` stretches of `rows` that hold all the wanted ones. They share their first
    /// `column` keys, and so does each stretch up to the column that comes with it.
    pub fn find(
        &self,
        index: Index,
        run: &Run,
        (mut rows, column): (Range<usize>, usize),
        found: &mut impl FnMut(Range<usize>, usize) -> Result<()>,
    ) -> Result<()> {
        let is_worthwhile =
            |key: &&KeyValues| key.column == column && rows.len() >= ROWS_WORTH_A_SEARCH * key.values.len();
        let Some(key) = self.0.get(column).filter(is_worthwhile) else {
            return if rows.is_empty() { Ok(()) } else { found(rows, column) };
        };
        for value in &key.values {
            index.pages.check_for_interrupts();
            let matching = run.find(rows.clone(), column, value)?;
            rows.start = matching.end;
            self.find(index, run, (matching, column + 1), found)?;
        }
        Ok(())
    }

    /// The columns from `first` on in which a region's rows must still be tested, as bits. `None`
    /// if none of its rows is wanted.
    pub fn open_in(&self, index: Index, first: usize, summaries: &[Summary]) -> Option<u32> {
        let mut open = 0;
        for key in self.0.iter().filter(|key| key.column >= first) {
            match summaries[key.column] {
                Summary::Same(value) if !key.allows(index, value) => return None,
                Summary::Same(_) => {}
                _ => open |= 1 << key.column,
            }
        }
        Some(open)
    }

    /// Tests a row in the columns whose bits are set.
    #[inline]
    pub fn allow(&self, index: Index, columns: u32, row: Row) -> bool {
        let mut keys = self.0.iter().filter(|key| columns >> key.column & 1 == 1);
        columns == 0 || keys.all(|key| key.allows(index, row.value(key.column)))
    }
}

impl KeyValues {
    fn allows(&self, index: Index, value: Option<&[u8]>) -> bool {
        let compare = |own: &Vec<u8>| index.schema.compare(index.order, self.column, Some(own), value);
        self.values.binary_search_by(compare).is_ok()
    }
}
