//! Our own functions on intervals. Each calls the function itself at the ends.

use rank::curve::{Curve, Fade, MICROS_PER_HOUR};
use rank::name::Keyword;
use rank::score::{Blend, Mix};
use rank::similarity::Kind;

use crate::arithmetic::{absolute, add, negate};
use crate::interval::{Interval, greatest, least};

/// How many numbers a policy gives a row: the four settings of its fade, alpha and the blend.
pub const POLICY_PARTS: usize = 6;

/// The settings that a row may be scored with.
#[derive(Clone, Copy)]
pub struct PolicyBounds(pub [Interval; POLICY_PARTS]);

/// A choice as a number: its position among its words.
pub fn position<K: Keyword>(choice: K) -> f64 {
    K::WORDS.iter().position(|word| word.1 == choice).expect("every choice has a word") as f64
}

#[inline(always)]
fn choices<K: Keyword>(positions: Interval) -> impl Iterator<Item = K> {
    (0u8..)
        .zip(K::WORDS)
        .filter(move |(at, _)| positions.holds(Some((*at).into())))
        .map(|(_, word)| word.1)
}

impl PolicyBounds {
    pub const ANY: Self = Self([Interval::NUMBERS; POLICY_PARTS]);

    /// For a row that fades in one of these ways.
    pub fn new(mix: Mix, fades: impl Iterator<Item = Fade>) -> Self {
        Self(fades.fold([Interval::EMPTY; POLICY_PARTS], |hull, fade| {
            let parts = [
                fade.half_life_hours,
                position(fade.curve),
                fade.grace_hours,
                fade.min_recency,
                mix.alpha,
                position(mix.blend),
            ];
            std::array::from_fn(|part| hull[part].union(Interval::point(parts[part])))
        }))
    }

    /// The parts as the four of a fade, alpha and the blend.
    pub fn split<T>(
        [half_life, curve, grace, floor, alpha, blend]: [T; POLICY_PARTS],
    ) -> ([T; 4], T, T) {
        ([half_life, curve, grace, floor], alpha, blend)
    }
}

/// The hours between `ts` and `now`. An undated note is infinitely old.
#[inline]
pub fn age_hours(ts: Interval, now: Interval) -> Interval {
    // An infinite or NULL `now` is an error.
    let now = now.intersection(Interval::new(f64::MIN, f64::MAX));
    if !now.has_numbers() {
        return Interval::new(0.0, f64::INFINITY);
    }
    let ages = absolute(add(Interval { null: false, nan: false, ..ts }, negate(now)));
    let ages = ages.rising(|age| age / MICROS_PER_HOUR as f64);
    if ts.null { ages.union(Interval::point(f64::INFINITY)) } else { ages }
}

/// Recency falls with age, and rises with each setting of a fade.
#[inline]
pub fn recency([age, half_life, curves, grace, floor]: [Interval; 5]) -> Interval {
    let mut hull = Interval::EMPTY;
    for curve in choices::<Curve>(curves) {
        let fade = |half_life: f64, grace: f64, floor: f64| Fade {
            half_life_hours: greatest(half_life, f64::MIN_POSITIVE),
            curve,
            grace_hours: grace.clamp(0.0, f64::MAX),
            min_recency: floor.clamp(0.0, 1.0),
        };
        let (slowest, fastest) = (
            fade(half_life.high, grace.high, floor.high),
            fade(half_life.low, grace.low, floor.low),
        );
        let high = slowest.recency(age.low);
        let low = if age.low == age.high && slowest == fastest {
            high
        } else {
            fastest.recency(age.high)
        };
        // `exp2` is monotonic only to within rounding. A note that has faded to its floor is exactly there.
        let rounding = |recency: f64, floor: f64| {
            if recency > floor { 4.0 * f64::EPSILON * recency } else { 0.0 }
        };
        hull = hull.union(Interval::new(
            low - rounding(low, fastest.min_recency),
            least(1.0, high + rounding(high, slowest.min_recency)),
        ));
    }
    if hull.has_numbers() { hull } else { Interval::new(0.0, 1.0) }
}

/// A score rises with similarity and recency, and is linear in alpha.
#[inline]
pub fn score([sim, recency, alpha, blends]: [Interval; 4]) -> Interval {
    let alpha = alpha.intersection(Interval::new(0.0, 1.0));
    if !alpha.has_numbers() {
        return Interval::NUMBERS;
    }
    let mut hull = Interval::EMPTY;
    for blend in choices::<Blend>(blends) {
        let at = |alpha: f64| {
            let mix = Mix { alpha, blend };
            Interval { null: false, nan: false, ..sim }
                .map(|low, high| (mix.score(low, recency.low), mix.score(high, recency.high)))
        };
        hull = hull.union(match alpha.low == alpha.high {
            true => at(alpha.low),
            // Between two alphas, rounding may take a score a little past those at the ends.
            false => add(at(alpha.low).union(at(alpha.high)), Interval::new(-1e-15, 1e-15)),
        });
    }
    if sim.null || sim.nan { hull.union(Interval::point(f64::NEG_INFINITY)) } else { hull }
}

pub fn similarity([value, scale, kinds]: [Interval; 3]) -> Interval {
    choices(kinds)
        .map(|kind| similarity_of_kind(kind, value, scale))
        .reduce(Interval::union)
        .unwrap_or(Interval::ANY)
}

/// Each kind is monotonic in its scale, and in its value on either side of 0.
fn similarity_of_kind(kind: Kind, value: Interval, scale: Interval) -> Interval {
    let mut hull = Interval { null: value.null, nan: value.nan, ..Interval::EMPTY };
    if !value.has_numbers() {
        return hull;
    }
    let scales = [scale.low, scale.high].map(|scale| scale.clamp(f64::MIN_POSITIVE, f64::MAX));
    let values = [value.low, value.high, 0f64.clamp(value.low, value.high)];
    for &scale in &scales[usize::from(scales[0] == scales[1])..] {
        for similarity in values.iter().filter_map(|&value| kind.similarity(value, scale).ok()) {
            hull = hull.union(Interval::point(similarity));
        }
    }
    match kind {
        _ if !hull.has_numbers() => Interval::ANY,
        // Its value is above and below the line, so rounding is not monotonic.
        Kind::Bm25 => hull.widened(4.0 * f64::EPSILON),
        _ => hull,
    }
}
