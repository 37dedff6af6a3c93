//! A copy of a row's values that Rust owns, so that no memory context can take it away.

use std::rc::Rc;

use pgrx::pg_sys::Datum;

use crate::pg::error::or_raise;
use crate::pg::value::{Type, Value};

pub struct Record {
    types: Rc<[Type]>,
    /// A word for each column, then a bit for each that is NULL, then the values that are passed
    /// by reference. Such a column's word says where its value starts.
    words: Vec<u64>,
}

impl Record {
    /// `cell` gives a column's datum, and whether it is NULL.
    ///
    /// # Safety
    /// Each datum that is not NULL must be a live value of its column's type.
    pub(in crate::pg) unsafe fn copy(
        types: &Rc<[Type]>,
        cell: impl Fn(usize) -> (Datum, bool),
    ) -> Self {
        let mut words = Vec::new();
        let grow = |words: &mut Vec<u64>, count: usize| {
            or_raise(words.try_reserve(count));
            words.resize(words.len() + count, 0);
        };
        grow(&mut words, types.len() + types.len().div_ceil(64));
        for (column, sql_type) in types.iter().enumerate() {
            let (datum, is_null) = cell(column);
            // SAFETY: promised by the caller.
            match unsafe { Value::new(datum, is_null, *sql_type) } {
                None => words[types.len() + column / 64] |= 1 << (column % 64),
                Some(_) if sql_type.is_by_value() => words[column] = datum.value() as u64,
                Some(value) => value.with_stored_bytes(|bytes| {
                    let start = words.len();
                    grow(&mut words, bytes.len().div_ceil(8));
                    words[column] = start as u64;
                    let target = words[start..].as_mut_ptr().cast();
                    // SAFETY: the list was just grown by at least that many bytes.
                    unsafe { bytes.as_ptr().copy_to_nonoverlapping(target, bytes.len()) }
                }),
            }
        }
        Self { types: types.clone(), words }
    }

    /// `column` counts from 0.
    #[inline]
    pub fn get(&self, column: usize) -> Option<Value<'_>> {
        let (sql_type, word) = (self.types[column], self.words[column]);
        let is_null = self.words[self.types.len() + column / 64] >> (column % 64) & 1 == 1;
        let datum = match sql_type.is_by_value() {
            true => Datum::from(word),
            false => Datum::from(self.words[word as usize..].as_ptr()),
        };
        // SAFETY: `copy` put a value of this type there, aligned for any type.
        unsafe { Value::new(datum, is_null, sql_type) }
    }
}
