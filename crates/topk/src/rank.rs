//! A row's place in the order, as one value that compares quickly. A greater rank comes earlier.

use bound::{Id, Interval};
use serde::{Deserialize, Serialize};

/// How many sort keys a rank holds. Rows that differ only in later keys tie.
pub const MAX_KEYS: usize = 3;

/// The place of one sort key's value. Packed, since a search holds many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed)]
struct Place {
    /// 0 for a value; NULL is above or below all of those.
    class: i8,
    value: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank([Place; MAX_KEYS]);

impl Rank {
    /// Where all rows stand in a query with no order. Keys are then set one by one.
    pub const EVEN: Self = Self::of_class(0);
    /// That of a row whose sort keys raise an error, which is below all others.
    pub const FAILED: Self = Self::of_class(-2);

    /// An integer that never falls as the rank rises. Only [`Rank::FAILED`] has the least one.
    #[inline]
    pub fn abbreviated(self) -> i64 {
        match self.0[0] {
            Place { class: 0, value } => value.max(i64::MIN + 2),
            Place { class: 1.., .. } => i64::MAX,
            Place { class, .. } => i64::MIN + 2 + i64::from(class),
        }
    }

    /// Puts the row above or below all that equal it in the keys before `position`.
    pub fn set_extreme_from(&mut self, position: usize, is_above: bool) {
        self.0[position..].fill(Place { class: if is_above { 2 } else { -2 }, value: 0 });
    }

    const fn of_class(class: i8) -> Self {
        Self([Place { class, value: 0 }; MAX_KEYS])
    }
}

/// A sort key that the formula bounds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub node: Id,
    pub descending: bool,
    pub nulls_first: bool,
    /// Whether it is a boolean, an integer or a time, which are ranked without rounding to `f64`.
    pub is_integer: bool,
    /// Whether it is a `numeric`, of which several may round to one `f64`.
    pub is_numeric: bool,
}

impl Key {
    #[inline]
    fn place(&self, value: Option<i64>) -> Place {
        match value {
            Some(value) => Place { class: 0, value: if self.descending { value } else { !value } },
            None => Place { class: if self.nulls_first { 1 } else { -1 }, value: 0 },
        }
    }

    /// Sets this key, the one at `position`, to an integer or to NULL.
    #[inline]
    pub fn set_integer(&self, rank: &mut Rank, position: usize, value: Option<i64>) {
        rank.0[position] = self.place(value);
    }

    #[inline]
    pub fn set_float(&self, rank: &mut Rank, position: usize, value: Option<f64>) {
        rank.0[position] = self.place(value.map(ordered));
    }

    /// Sets this key to the earliest place of any of `values`.
    #[inline]
    pub(crate) fn set_bound(&self, rank: &mut Rank, position: usize, values: Interval) {
        let end = if self.descending { values.high } else { values.low };
        let best = if values.null && self.nulls_first {
            None
        } else if values.nan && (self.descending || !values.has_numbers()) {
            Some(if self.is_integer { i64::MAX } else { ordered(f64::NAN) })
        } else {
            // An integer within the range is also within the range's truncated ends.
            values.has_numbers().then(|| if self.is_integer { end as i64 } else { ordered(end) })
        };
        rank.0[position] = self.place(best);
    }
}

/// An integer that sorts as PostgreSQL sorts floats: both zeros alike, and NaN above infinity.
#[inline]
fn ordered(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    if value.is_nan() { i64::MAX } else { bits ^ ((bits >> 63) & i64::MAX) }
}
