//! A SQL value that owns its bytes, and so outlives the row or the page that it came from.

use super::error::or_raise;
use super::value::{Type, Value};

pub struct OwnedValue {
    /// Words, so that the value is aligned for any type.
    words: Vec<u64>,
    sql_type: Type,
}

impl OwnedValue {
    pub fn new(value: Value) -> Self {
        value
            .with_stored_bytes(|bytes| Self::from_stored(bytes, value.sql_type()))
            .expect("a whole value")
    }

    /// From a column of an index entry. `None` if the bytes are not one whole value. A `name`, which
    /// a B-tree stores as a C string, gets its padding back.
    pub fn from_stored(bytes: &[u8], sql_type: Type) -> Option<Self> {
        let length = match (sql_type.length(), *bytes.first()?) {
            // A header of 1 starts a TOAST pointer, which no index holds.
            (-1, 1) => return None,
            (-1, short) if short & 1 == 1 => {
                Some(usize::from(short >> 1)).filter(|&length| length <= bytes.len())?
            }
            (-1, _) => Some((u32::from_le_bytes(*bytes.first_chunk()?) >> 2) as usize)
                .filter(|length| (4..=bytes.len()).contains(length))?,
            (-2, _) => bytes.len() + 1,
            (length, _) => length as usize,
        };
        let mut words = Vec::new();
        or_raise(words.try_reserve_exact(length.div_ceil(8)));
        let (whole, rest) = bytes[..length.min(bytes.len())].as_chunks();
        words.extend(whole.iter().map(|&word| u64::from_le_bytes(word)));
        words.extend(
            (!rest.is_empty())
                .then(|| rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))),
        );
        words.resize(length.div_ceil(8), 0);
        if sql_type.is_by_value() {
            // PostgreSQL extends the sign of a value that is narrower than a datum.
            let unused = 64 - 8 * length;
            words[0] = ((words[0] << unused) as i64 >> unused) as u64;
        }
        Some(Self { words, sql_type })
    }

    pub fn get(&self) -> Value<'_> {
        let datum = if self.sql_type.is_by_value() {
            self.words[0].into()
        } else {
            self.words.as_ptr().into()
        };
        // SAFETY: the words hold a whole value of this type, and are borrowed.
        unsafe { Value::new(datum, false, self.sql_type) }.expect("not null")
    }
}
