//! Arithmetic on intervals.
//!
//! IEEE 754 rounds monotonically, so the four basic operations need no margin: PostgreSQL's result
//! lies between our results for the ends. The C library's functions are only nearly monotonic.

use crate::interval::{Interval, greatest, least};

/// A share of the result that covers the error of `exp`, `ln` and `pow` in any C library.
const LIBRARY_ERROR: f64 = 16.0 * f64::EPSILON;
/// Every integer below this is an `f64`.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// An operation that gives NULL for NULL and NaN for NaN, and otherwise `numbers`.
#[inline(always)]
fn strict(a: Interval, b: Interval, numbers: impl FnOnce() -> Interval) -> Interval {
    let result = if a.has_numbers() && b.has_numbers() { numbers() } else { Interval::EMPTY };
    Interval { null: result.null | a.null | b.null, nan: result.nan | a.nan | b.nan, ..result }
}

/// The hull of an operation's results for the ends of its arguments.
#[inline(always)]
fn corners(a: Interval, b: Interval, operation: impl Fn(f64, f64) -> f64) -> Interval {
    let [p, q] = [operation(a.low, b.low), operation(a.high, b.high)];
    if a.low == a.high || b.low == b.high {
        return Interval::new(least(p, q), greatest(p, q));
    }
    let [r, s] = [operation(a.low, b.high), operation(a.high, b.low)];
    Interval::new(least(least(p, q), least(r, s)), greatest(greatest(p, q), greatest(r, s)))
}

#[inline]
pub fn negate(a: Interval) -> Interval {
    Interval { low: -a.high, high: -a.low, ..a }
}

#[inline]
pub fn add(a: Interval, b: Interval) -> Interval {
    strict(a, b, || {
        let cancels = |x: f64, y: f64| x == f64::INFINITY && y == f64::NEG_INFINITY;
        match cancels(a.high, b.low) || cancels(b.high, a.low) {
            true => Interval { nan: true, ..Interval::NUMBERS },
            false => Interval::new(a.low + b.low, a.high + b.high),
        }
    })
}

#[inline]
pub fn multiply(a: Interval, b: Interval) -> Interval {
    strict(a, b, || {
        if !a.has_infinity() && !b.has_infinity() {
            return corners(a, b, |x, y| x * y);
        }
        let nan = a.has_infinity() && b.holds(Some(0.0)) || b.has_infinity() && a.holds(Some(0.0));
        Interval { nan, ..corners(a, b, |x, y| if x == 0.0 || y == 0.0 { 0.0 } else { x * y }) }
    })
}

#[inline]
pub fn divide(a: Interval, b: Interval) -> Interval {
    strict(a, b, || {
        let nan = a.has_infinity() && b.has_infinity();
        match nan || b.holds(Some(0.0)) {
            true => Interval { nan, ..Interval::NUMBERS },
            false => corners(a, b, |x, y| x / y),
        }
    })
}

/// The remainder with the sign of `a`. That of an infinity is NaN for `numeric`, and NULL for `extract`.
pub fn remainder(a: Interval, b: Interval) -> Interval {
    strict(a, b, || {
        let divisor = greatest(b.low.abs(), b.high.abs());
        let in_one_period = b.low == b.high
            && (a.low >= 0.0 || a.high <= 0.0)
            && a.high - a.low < divisor
            && a.low % divisor <= a.high % divisor;
        if in_one_period {
            return Interval::new(a.low % divisor, a.high % divisor);
        }
        let (low, high) =
            (least(0.0, greatest(a.low, -divisor)), greatest(0.0, least(a.high, divisor)));
        Interval { low, high, null: a.has_infinity(), nan: a.has_infinity() }
    })
}

pub fn power(base: Interval, exponent: Interval) -> Interval {
    let result = strict(base, exponent, || {
        let of_magnitudes = corners(absolute(base), exponent, f64::powf).widened(LIBRARY_ERROR);
        let high = of_magnitudes.high;
        let whole = exponent.low == exponent.high && exponent.low.fract() == 0.0;
        let is_odd = whole && exponent.low % 2.0 != 0.0;
        // A negative base needs a whole exponent, and an odd one keeps its sign.
        if base.low >= 0.0 || exponent.low == exponent.high && !is_odd {
            Interval::new(greatest(0.0, of_magnitudes.low), high)
        } else if is_odd && exponent.low > 0.0 {
            base.rising(|base| base.powf(exponent.low)).widened(LIBRARY_ERROR)
        } else {
            Interval::new(-high, high)
        }
    });
    // NaN to the power of 0, and 1 to the power of NaN, are 1.
    if base.nan || exponent.nan { result.union(Interval::point(1.0)) } else { result }
}

#[inline]
pub fn absolute(a: Interval) -> Interval {
    // Adding 0 turns -0, whose odd powers are negative, into 0.
    a.map(|low, high| (greatest(greatest(low, -high), 0.0), greatest(-low, high) + 0.0))
}

#[inline]
pub fn exp(a: Interval) -> Interval {
    a.rising(f64::exp).widened(LIBRARY_ERROR).map(|low, high| (greatest(low, 0.0), high))
}

/// A function of the numbers from 0 up. A row with nothing else is fetched, so that it raises its error.
fn of_positive(a: Interval, function: impl Fn(f64) -> f64) -> Interval {
    if a.has_numbers() && a.high < 0.0 {
        Interval::ANY
    } else {
        a.rising(|value| function(greatest(value, 0.0)))
    }
}

pub fn ln(a: Interval) -> Interval {
    of_positive(a, f64::ln).widened(LIBRARY_ERROR)
}

pub fn square_root(a: Interval) -> Interval {
    of_positive(a, f64::sqrt)
}

/// Makes room for the integers that an `f64` cannot tell apart.
#[inline]
pub fn integer(a: Interval) -> Interval {
    if a.low > -EXACT_INTEGERS && a.high < EXACT_INTEGERS {
        return a;
    }
    let inexact = |value: f64| value.is_finite() && value.abs() >= EXACT_INTEGERS;
    a.map(|low, high| {
        (
            if inexact(low) { low.next_down() } else { low },
            if inexact(high) { high.next_up() } else { high },
        )
    })
}
