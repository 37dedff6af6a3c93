//! The inverse of a formula: the closeness at which a row cannot win.
//!
//! The inner loop of a scan cannot afford to evaluate the formula for each row. So that is done a
//! few times for a whole region, to find a band of closeness, and the loop compares two numbers.

use bound::Interval;

/// A row whose closeness lies between these, both included, cannot win.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Band {
    pub low: f64,
    pub high: f64,
}

impl Band {
    /// Any row may win.
    pub const NONE: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
    /// No row with a usable vector can win.
    pub const ALL: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// Whether a row that is known to be no less close than `low`, and no closer than `high`, cannot win.
    #[inline(always)]
    pub fn holds(self, low: f64, high: f64) -> bool {
        self.low <= low && high <= self.high
    }

    /// Finds a wide band within `possible` for which `loses` holds. It starts from `hint`, a band
    /// that was right for similar rows.
    pub(crate) fn find(
        possible: Interval,
        hint: Self,
        mut loses: impl FnMut(f64, f64) -> bool,
    ) -> Self {
        let (least, most) = (possible.low, possible.high);
        // Nearly always it is the least close rows that lose. For a formula such as a square it is
        // the unrelated ones, and in a search for the furthest rows it is the closest.
        let anchors = [least, 0f64.clamp(least, most), most];
        let Some(anchor) = anchors.into_iter().find(|&anchor| loses(anchor, anchor)) else {
            return Self::NONE;
        };
        let high = furthest(anchor, most, hint.high, |high| loses(anchor, high));
        let low = -furthest(-anchor, -least, -hint.low, |low| loses(-low, high));
        Self {
            low: if low <= least { f64::NEG_INFINITY } else { low },
            high: if high >= most { f64::INFINITY } else { high },
        }
    }
}

/// A grid of the floats that have this many low bits of an `f32` clear, so that steps are at most 0.2%.
const DROPPED_BITS: u32 = 14;

fn to_grid(value: f64) -> i32 {
    let magnitude = ((value.abs() as f32).to_bits() >> DROPPED_BITS) as i32;
    if value < 0.0 { -magnitude } else { magnitude }
}

fn from_grid(step: i32) -> f64 {
    f64::from(f32::from_bits(step.unsigned_abs() << DROPPED_BITS)).copysign(step.into())
}

/// Nearly the greatest value up to `limit` for which `holds`, as it does for `start`. It gallops
/// away from `hint` and then bisects, so a good hint takes two tests.
fn furthest(start: f64, limit: f64, hint: f64, mut holds: impl FnMut(f64) -> bool) -> f64 {
    if start >= limit {
        return start;
    }
    let value = |step: i32| from_grid(step).clamp(start, limit);
    // The steps just beyond each end stand for the end itself.
    let (mut good, mut bad) = (to_grid(start) - 1, to_grid(limit) + 2);
    let (mut step, mut stride) = (to_grid(hint.clamp(start, limit)), 2);
    while bad - good > 2 || bad - good == 2 && value(good + 1) == limit {
        if step <= good || step >= bad {
            step = good + (bad - good) / 2;
            stride = i32::MAX / 2;
        }
        if holds(value(step)) {
            (good, step) = (step, step + stride);
        } else {
            (bad, step) = (step, step - stride);
        }
        stride = stride.saturating_mul(4).min(i32::MAX / 2);
    }
    value(good)
}
