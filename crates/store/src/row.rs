//! What the index keeps of a row besides its vector: its address and its other columns.
//!
//! | bytes | content |
//! |---|---|
//! | 0..2 | the length of the whole record |
//! | 2 | flags |
//! | 3..9 | the row's address |
//! | then | a bit for each column, set unless it is NULL |
//! | then | each column of a fixed length, or the start and length of any other, in two bytes each |
//! | then | the values of variable length, each with PostgreSQL's header |

use std::cmp::Ordering;

use bound::Reading;
use rank::error::Class;
use rank::{Error, Result};
use topk::{Columns, RowId};

use crate::bytes::Number;
use crate::page::ensure;

pub(crate) const FLAGS_AT: usize = 2;
pub(crate) const HEADER_BYTES: usize = 9;
/// VACUUM has removed the row, and its address may be another's by now.
pub(crate) const DELETED: u8 = 1;
/// A search found that no transaction on the primary can see the row. One on a standby still may.
pub(crate) const DEAD: u8 = 2;
/// With the largest code, an entry then fills two pages, and so touches three. An insert writes
/// those and the meta page in one WAL record, which holds four.
const MAX_BYTES: usize = 8000;
/// PostgreSQL's `MaxOffsetNumber`.
const MAX_PLACE: u16 = 2048;

/// How the index stores one column.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// `None` for a variable length. The vector's column has a length of 0, and is always NULL.
    pub length: Option<usize>,
    /// How to read it as a number, if it is one.
    pub reading: Option<Reading>,
}

/// Compares two values of a key column, as its type does.
pub trait Order {
    fn compare(&self, column: usize, a: &[u8], b: &[u8]) -> Ordering;
}

pub struct Schema {
    pub(crate) columns: Vec<Column>,
    /// How many columns come before the vector. Runs are sorted by these.
    pub(crate) keys: usize,
    /// Where each column is in a record.
    offsets: Vec<usize>,
    /// The columns of variable length.
    variable: Vec<usize>,
    fixed_bytes: usize,
}

impl Schema {
    pub fn new(columns: Vec<Column>, keys: usize) -> Self {
        let mut fixed_bytes = HEADER_BYTES + columns.len().div_ceil(8);
        let mut offsets = Vec::with_capacity(columns.len());
        for column in &columns {
            offsets.push(fixed_bytes);
            fixed_bytes += column.length.unwrap_or(4);
        }
        let variable = (0..columns.len()).filter(|&at| columns[at].length.is_none()).collect();
        Self { columns, keys, offsets, variable, fixed_bytes }
    }

    /// Appends the record of a row to `bytes`.
    pub(crate) fn encode(&self, row: &NewRow, bytes: &mut Vec<u8>) -> Result<()> {
        let variable = self.variable.iter().filter_map(|&column| row.columns[column]);
        let length = self.fixed_bytes + variable.map(<[u8]>::len).sum::<usize>();
        if length > MAX_BYTES {
            return Err(Error::new(
                Class::LimitExceeded,
                format!(
                    "the columns of a row take {length} bytes in a decay index, and at most {MAX_BYTES} fit"
                ),
                "Leave long columns out of the index, or index a hash of them.",
            ));
        }
        let start = bytes.len();
        bytes.resize(start + length, 0);
        let (record, mut end) = (&mut bytes[start..], self.fixed_bytes);
        record[..FLAGS_AT].copy_from_slice(&(length as u16).to_le_bytes());
        record[FLAGS_AT + 1..HEADER_BYTES].copy_from_slice(&row.id.0.to_le_bytes()[..6]);
        for (at, value) in row.columns.iter().enumerate() {
            let Some(value) = value else { continue };
            record[HEADER_BYTES + at / 8] |= 1 << (at % 8);
            let mut place = self.offsets[at];
            if self.columns[at].length.is_none() {
                let span = end as u32 | (value.len() as u32) << 16;
                record[place..][..4].copy_from_slice(&span.to_le_bytes());
                (place, end) = (end, end + value.len());
            }
            record[place..][..value.len()].copy_from_slice(value);
        }
        Ok(())
    }

    /// The order of a key column in a run: the greatest first, so that new rows are, and NULL last.
    #[inline]
    pub(crate) fn compare(
        &self,
        order: &dyn Order,
        column: usize,
        a: Option<&[u8]>,
        b: Option<&[u8]>,
    ) -> Ordering {
        let (Some(a), Some(b)) = (a, b) else { return b.is_some().cmp(&a.is_some()) };
        // Sorting is most of a build, so the usual keys are compared without a call.
        match self.columns[column].reading {
            Some(Reading::Int8 | Reading::Timestamp) => i64::from_bytes(b).cmp(&i64::from_bytes(a)),
            Some(Reading::Int4 | Reading::Date) => i32::from_bytes(b).cmp(&i32::from_bytes(a)),
            _ if a == b => Ordering::Equal,
            _ => order.compare(column, b, a),
        }
    }
}

/// A row on its way into the index.
pub struct NewRow<'a> {
    pub id: RowId,
    /// As [`Columns::get`] will give them back.
    pub columns: &'a [Option<&'a [u8]>],
    pub vector: Option<&'a [f32]>,
}

/// The length of the record that starts with these bytes, of which there must be two.
#[inline]
pub(crate) fn length(record: &[u8]) -> usize {
    u16::from_le_bytes([record[0], record[1]]).into()
}

/// The address in a record's header.
#[inline]
pub(crate) fn id(record: &[u8]) -> Result<RowId> {
    let id = unchecked_id(record);
    // PostgreSQL gives these numbers other meanings.
    let is_valid = (1..=MAX_PLACE).contains(&id.place()) && id.page() != u32::MAX;
    ensure(is_valid, "a row's address is garbled")?;
    Ok(id)
}

#[inline]
fn unchecked_id(record: &[u8]) -> RowId {
    let bytes = record[1..HEADER_BYTES].try_into().expect("eight bytes");
    RowId(u64::from_le_bytes(bytes) >> 16)
}

/// A record whose columns lie within it.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    schema: &'a Schema,
    pub record: &'a [u8],
}

impl<'a> Row<'a> {
    /// Checks what PostgreSQL's functions would trust: the header of each variable-length value.
    #[inline]
    pub fn new(schema: &'a Schema, record: &'a [u8]) -> Result<Self> {
        let row = Self { schema, record };
        let is_whole =
            |&column: &usize| !row.has(column) || row.value(column).is_some_and(is_varlena);
        let is_sound = (schema.fixed_bytes..=MAX_BYTES).contains(&record.len())
            && schema.variable.iter().all(is_whole);
        ensure(is_sound, "a row's columns are garbled")?;
        id(record)?;
        Ok(row)
    }

    /// For a record that [`Row::new`] has passed.
    #[inline]
    pub fn checked_before(schema: &'a Schema, record: &'a [u8]) -> Self {
        Self { schema, record }
    }

    #[inline]
    pub fn id(self) -> RowId {
        unchecked_id(self.record)
    }

    #[inline]
    pub fn flags(self) -> u8 {
        self.record[FLAGS_AT]
    }

    #[inline(always)]
    fn has(self, column: usize) -> bool {
        self.record[HEADER_BYTES + column / 8] >> (column % 8) & 1 == 1
    }

    #[inline(always)]
    pub fn value(self, column: usize) -> Option<&'a [u8]> {
        if !self.has(column) {
            return None;
        }
        let place = &self.record[self.schema.offsets[column]..];
        match self.schema.columns[column].length {
            Some(length) => place.get(..length),
            None => self.record.get(length(place)..)?.get(..length(&place[2..])),
        }
    }
}

impl Columns for Row<'_> {
    #[inline(always)]
    fn get(&self, column: usize) -> Option<&[u8]> {
        self.value(column)
    }
}

/// Whether these bytes are one plain variable-length value, by the headers of `varatt.h`.
#[inline]
pub(crate) fn is_varlena(value: &[u8]) -> bool {
    match (value.first(), value.first_chunk()) {
        (Some(short), _) if short & 1 == 1 => usize::from(short >> 1) == value.len(),
        (_, Some(&long)) => u32::from_le_bytes(long) as usize == value.len() << 2,
        _ => false,
    }
}
