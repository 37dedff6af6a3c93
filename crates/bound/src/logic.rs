//! Comparisons, three-valued logic and choices. As in PostgreSQL, NaN equals itself and exceeds every number.

use crate::arithmetic::negate;
use crate::interval::{self, Interval};

#[inline]
fn truth(may_be_true: bool, may_be_false: bool, null: bool) -> Interval {
    let numbers = match (may_be_false, may_be_true) {
        (false, false) => Interval::EMPTY,
        (no, yes) => Interval::new(f64::from(!no), f64::from(yes)),
    };
    Interval { null, ..numbers }
}

impl Interval {
    #[inline]
    pub fn may_be_true(self) -> bool {
        self.high > 0.0
    }

    #[inline]
    fn may_be_false(self) -> bool {
        self.low <= 0.0
    }
}

#[inline]
fn may_be_less(a: Interval, b: Interval) -> bool {
    a.has_numbers() && (b.nan || a.low < b.high)
}

#[inline]
fn may_be_equal(a: Interval, b: Interval) -> bool {
    a.intersection(b).has_values()
}

#[inline]
pub fn less(a: Interval, b: Interval) -> Interval {
    truth(may_be_less(a, b), may_be_less(b, a) || may_be_equal(a, b), a.null | b.null)
}

#[inline]
pub fn equal(a: Interval, b: Interval) -> Interval {
    truth(may_be_equal(a, b), may_be_less(a, b) || may_be_less(b, a), a.null | b.null)
}

#[inline]
pub fn not(a: Interval) -> Interval {
    truth(a.may_be_false(), a.may_be_true(), a.null)
}

#[inline]
pub fn and(a: Interval, b: Interval) -> Interval {
    let null = a.null && (b.null || b.may_be_true()) || b.null && a.may_be_true();
    truth(a.may_be_true() && b.may_be_true(), a.may_be_false() || b.may_be_false(), null)
}

#[inline]
pub fn is_null(a: Interval) -> Interval {
    truth(a.null, a.has_values(), false)
}

#[inline]
pub fn case(condition: Interval, then: Interval, otherwise: Interval) -> Interval {
    let taken = |is_taken: bool, branch| if is_taken { branch } else { Interval::EMPTY };
    taken(condition.may_be_true(), then)
        .union(taken(condition.may_be_false() || condition.null, otherwise))
}

#[inline]
pub fn coalesce(a: Interval, b: Interval) -> Interval {
    if a.null { Interval { null: false, ..a }.union(b) } else { a }
}

/// Adds what `greatest` and `least` give where one argument is NULL: the other.
fn skipping_nulls(a: Interval, b: Interval, of_both: Interval) -> Interval {
    let alone = |a: Interval, b: Interval| if b.null { a } else { Interval::EMPTY };
    of_both.union(alone(a, b)).union(alone(b, a))
}

fn greater_number(a: Interval, b: Interval) -> Interval {
    match a.has_numbers() && b.has_numbers() {
        true => Interval::new(interval::greatest(a.low, b.low), interval::greatest(a.high, b.high)),
        false => Interval::EMPTY,
    }
}

pub fn greatest(a: Interval, b: Interval) -> Interval {
    let nan = a.nan && b.has_values() || b.nan && a.has_values();
    skipping_nulls(a, b, Interval { nan, ..greater_number(a, b) })
}

pub fn least(a: Interval, b: Interval) -> Interval {
    let beside_nan = |a: Interval, b: Interval| {
        if b.nan { Interval { null: false, ..a } } else { Interval::EMPTY }
    };
    let numbers = negate(greater_number(negate(a), negate(b)));
    skipping_nulls(a, b, numbers.union(beside_nan(a, b)).union(beside_nan(b, a)))
}
