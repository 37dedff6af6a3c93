//! The values that `=` and `= ANY` allow a key column to have.

use crate::pg::compare::Comparator;
use crate::pg::error::or_raise;
use crate::pg::executor::{Failed, ScanState};
use crate::pg::owned::OwnedValue;
use crate::pg::value::Value;
use crate::plan::Key;

pub struct KeyValues {
    pub column: usize,
    /// Sorted and distinct. They may be of another type than the column, such as a wider integer.
    pub values: Vec<OwnedValue>,
    /// Orders the column, on the left, against a value.
    pub comparator: Comparator,
}

impl KeyValues {
    pub fn new(node: &ScanState, key: &Key) -> Result<Self, Failed> {
        let comparator =
            |which: usize| Comparator::new(key.comparators[which].into(), key.collation.into());
        let mut values = Vec::new();
        match node.fixed(key.value)? {
            Some(array) if key.is_array => {
                array.get().for_each_element(|element| {
                    or_raise(values.try_reserve(1));
                    values.extend(element.map(OwnedValue::new));
                });
                let among = comparator(1);
                values.sort_unstable_by(|a, b| among.compare(a.get(), b.get()));
                values.dedup_by(|a, b| among.compare(a.get(), b.get()).is_eq());
            }
            value => values.extend(value),
        }
        Ok(Self { column: key.column, values, comparator: comparator(0) })
    }

    /// Whether the column may have this value.
    pub fn allows(&self, value: Value) -> bool {
        self.values
            .binary_search_by(|allowed| self.comparator.compare(value, allowed.get()).reverse())
            .is_ok()
    }
}
