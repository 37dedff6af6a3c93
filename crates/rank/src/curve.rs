//! How recency falls with age.

use crate::error::{Error, Result, excerpt, spelled};
use crate::name::Keyword;

/// Microseconds from any fixed origin. The two extreme values are the infinities.
pub type Micros = i64;

pub const MICROS_PER_HOUR: Micros = 3_600_000_000;

#[inline]
pub fn is_finite(time: Micros) -> bool {
    time != Micros::MIN && time != Micros::MAX
}

/// Hours between `ts` and `now`, in either direction. An undated note is infinitely old.
#[inline]
pub fn age_hours(ts: Option<Micros>, now: Micros) -> f64 {
    match ts {
        Some(ts) if is_finite(ts) => ts.abs_diff(now) as f64 / MICROS_PER_HOUR as f64,
        _ => f64::INFINITY,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    Exp,
    Gauss,
    Linear,
    Reciprocal,
}

impl Keyword for Curve {
    const NOUN: &'static str = "curve";
    const WORDS: &'static [(&'static str, Self)] = &[
        ("exp", Self::Exp),
        ("gauss", Self::Gauss),
        ("linear", Self::Linear),
        ("reciprocal", Self::Reciprocal),
    ];
}

impl Curve {
    /// The value after `x` half-lives: 1 at 0, and 0.5 at 1.
    #[inline]
    fn at(self, x: f64) -> f64 {
        match self {
            Self::Exp => halve(x),
            Self::Gauss => halve(x * x),
            Self::Linear => (1.0 - x / 2.0).max(0.0),
            Self::Reciprocal => 1.0 / (1.0 + x),
        }
    }
}

/// `2^-times`, or 0 where that is under the least normal number. libm branches on large and on zero
/// arguments, which old and new notes in turn would make unpredictable. So it gets only a fraction.
#[inline]
fn halve(times: f64) -> f64 {
    /// Adding this rounds to an integer, and leaves that in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let times = if times < 1023.25 { times } else { 1023.25 };
    let rounded = times + ROUNDER;
    let whole_halvings = f64::from_bits(1023u64.wrapping_sub(rounded.to_bits()) << 52);
    (rounded - ROUNDER - times).exp2() * whole_halvings
}

/// How one type of note fades.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fade {
    pub half_life_hours: f64,
    pub curve: Curve,
    pub grace_hours: f64,
    pub min_recency: f64,
}

impl Fade {
    /// The exponential curve, with no grace and no floor.
    pub const fn plain(half_life_hours: f64) -> Self {
        Self { half_life_hours, curve: Curve::Exp, grace_hours: 0.0, min_recency: 0.0 }
    }

    /// Refuses settings that give no recency in 0..=1. Messages name `owner`, if there is one.
    #[inline]
    pub fn checked(self, owner: Option<&str>) -> Result<Self> {
        let refuse = |setting: &str, rule: &str, value: f64, hint: &str| {
            let owner = owner.map(|name| format!(" of \"{}\"", excerpt(name))).unwrap_or_default();
            Err(Error::invalid(
                format!("{setting}{owner} must be {rule}, got {}", spelled(value)),
                hint,
            ))
        };
        if self.half_life_hours <= 0.0 || self.half_life_hours.is_nan() {
            let hint = "Give half_life_hours as hours, such as 48, or 'infinity' for notes that never fade.";
            refuse("half-life", "positive", self.half_life_hours, hint)
        } else if !(0.0..f64::INFINITY).contains(&self.grace_hours) {
            let hint = "Give the hours before fading starts, or 0 for none.";
            refuse("grace_hours", "finite and not negative", self.grace_hours, hint)
        } else if !(0.0..=1.0).contains(&self.min_recency) {
            let hint = "Give the recency that old notes keep, or 0 for none.";
            refuse("min_recency", "between 0 and 1", self.min_recency, hint)
        } else {
            Ok(self)
        }
    }

    /// Recency in 0..=1. It never rises with age.
    #[inline]
    pub fn recency(&self, age_hours: f64) -> f64 {
        if self.half_life_hours == f64::INFINITY {
            return 1.0;
        }
        // Plain comparisons, since `f64::max` also pays for NaN, which cannot occur here.
        let at_least = |value: f64, least: f64| if value > least { value } else { least };
        let x = at_least(age_hours - self.grace_hours, 0.0) / self.half_life_hours;
        at_least(self.curve.at(x), self.min_recency)
    }
}
