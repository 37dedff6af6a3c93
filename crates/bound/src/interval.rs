//! The set of values that an expression may have.

use serde::{Deserialize, Serialize};

/// The numbers from `low` to `high`, and perhaps NULL or NaN. It has no number if `low > high`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub null: bool,
    pub nan: bool,
}

impl Interval {
    pub const EMPTY: Self = Self::new(f64::INFINITY, f64::NEG_INFINITY);
    pub const NULL: Self = Self { null: true, ..Self::EMPTY };
    pub const NAN: Self = Self { nan: true, ..Self::EMPTY };
    pub const NUMBERS: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    pub const ANY: Self = Self { null: true, nan: true, ..Self::NUMBERS };

    #[inline]
    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high, null: false, nan: false }
    }

    #[inline]
    pub const fn point(value: f64) -> Self {
        if value.is_nan() { Self::NAN } else { Self::new(value, value) }
    }

    #[inline]
    pub fn has_numbers(self) -> bool {
        self.low <= self.high
    }

    /// Whether it holds a number or NaN.
    #[inline]
    pub(crate) fn has_values(self) -> bool {
        self.has_numbers() || self.nan
    }

    #[inline]
    pub(crate) fn has_infinity(self) -> bool {
        self.has_numbers() && (self.low == f64::NEG_INFINITY || self.high == f64::INFINITY)
    }

    /// `None` is NULL.
    #[inline]
    pub fn holds(self, value: Option<f64>) -> bool {
        match value {
            None => self.null,
            Some(value) if value.is_nan() => self.nan,
            Some(value) => self.low <= value && value <= self.high,
        }
    }

    /// Whether every value of `other` is one of these.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        (self.null || !other.null)
            && (self.nan || !other.nan)
            && (!other.has_numbers() || self.low <= other.low && other.high <= self.high)
    }

    #[inline]
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self {
            low: least(self.low, other.low),
            high: greatest(self.high, other.high),
            null: self.null | other.null,
            nan: self.nan | other.nan,
        }
    }

    #[inline]
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        let both = Self { null: self.null & other.null, nan: self.nan & other.nan, ..Self::EMPTY };
        let (low, high) = (greatest(self.low, other.low), least(self.high, other.high));
        if low <= high { Self { low, high, ..both } } else { both }
    }

    /// With other numbers, worked out from the lowest and the highest of these if there are any.
    #[inline(always)]
    #[must_use]
    pub(crate) fn map(self, ends: impl FnOnce(f64, f64) -> (f64, f64)) -> Self {
        if !self.has_numbers() {
            return self;
        }
        let (low, high) = ends(self.low, self.high);
        Self { low, high, ..self }
    }

    /// Under a function that never falls.
    #[inline(always)]
    #[must_use]
    pub(crate) fn rising(self, function: impl Fn(f64) -> f64) -> Self {
        self.map(|low, high| {
            let first = function(low);
            (first, if high == low { first } else { function(high) })
        })
    }

    /// With room for an error of this share of the value, and for overflow and underflow.
    #[inline]
    #[must_use]
    pub fn widened(self, share: f64) -> Self {
        // Small enough to change no ranking, and too large for the CPU's slow subnormal numbers.
        const UNDERFLOW: f64 = 1e-150;
        let above = |value: f64| {
            let value = greatest(value, f64::MIN);
            value + (value.abs() * share + UNDERFLOW)
        };
        self.map(|low, high| (-above(-low), above(high)))
    }
}

/// `f64::min` also pays for NaN, which no end of an interval is.
#[inline(always)]
pub(crate) fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline(always)]
pub(crate) fn greatest(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
