//! Upper bounds on the two parts of a score.

use crate::Result;
use crate::curve::Fade;
use crate::similarity::Kind;

/// An expression as a function of closeness `c`: `offset + slope * c`, or with `c²` for L2.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    offset: f64,
    slope: f64,
    squared: bool,
}

impl Line {
    pub const CLOSENESS: Self = Self { offset: 0.0, slope: 1.0, squared: false };

    /// `self * factor + addend`
    #[must_use]
    pub fn mapped(self, factor: f64, addend: f64) -> Self {
        Self { offset: self.offset * factor + addend, slope: self.slope * factor, ..self }
    }

    /// `decay_similarity(self, kind, scale)`. For L2, `self` must be the distance; BM25 is no line.
    pub fn similarity(self, kind: Kind, scale: f64) -> Result<Self> {
        let start = kind.similarity(0.0, scale)?;
        Ok(match kind {
            Kind::L2Distance => Self {
                offset: start,
                slope: (kind.similarity(scale, scale)? - start) / (scale * scale),
                squared: true,
            },
            Kind::CosineDistance => self.mapped(kind.similarity(1.0, scale)? - start, start),
            _ => self.mapped((kind.similarity(scale, scale)? - start) / scale, start),
        })
    }

    /// The line with room for rounding, if a closer row never has a lower value on it.
    pub fn rising(self) -> Option<Self> {
        // Closeness is negative under L2, so there its square falls as it rises.
        let rises = if self.squared { self.slope < 0.0 } else { self.slope > 0.0 };
        let offset = self.offset + 1e-12 * (1.0 + self.offset.abs());
        (rises && self.slope.is_finite() && offset.is_finite()).then_some(Self { offset, ..self })
    }

    /// No lower closeness reaches `value` on a rising line.
    pub fn least_closeness(self, value: f64) -> f64 {
        let solution = (value - self.offset) / self.slope;
        let closeness = if self.squared { -solution.max(0.0).sqrt() } else { solution };
        closeness - 1e-12 * closeness.abs().min(f64::MAX)
    }

    #[inline]
    pub fn at(self, closeness: f64) -> f64 {
        self.offset + self.slope * if self.squared { closeness * closeness } else { closeness }
    }
}

/// Bounds the recency of a note that may fade in any of several ways.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    /// For each curve, the slowest of each setting.
    slowest: Vec<Fade>,
}

impl FromIterator<Fade> for Envelope {
    fn from_iter<I: IntoIterator<Item = Fade>>(fades: I) -> Self {
        let mut slowest: Vec<Fade> = Vec::new();
        for fade in fades {
            match slowest.iter_mut().find(|other| other.curve == fade.curve) {
                None => slowest.push(fade),
                Some(other) => {
                    other.half_life_hours = other.half_life_hours.max(fade.half_life_hours);
                    other.grace_hours = other.grace_hours.max(fade.grace_hours);
                    other.min_recency = other.min_recency.max(fade.min_recency);
                }
            }
        }
        Self { slowest }
    }
}

impl Envelope {
    pub fn recency(&self, age_hours: f64) -> f64 {
        self.slowest.iter().map(|fade| recency_bound(fade, age_hours)).fold(0.0, f64::max)
    }
}

/// No note of this age or older is more recent. libm's `exp2` is monotonic only to within rounding.
#[inline]
pub fn recency_bound(fade: &Fade, age_hours: f64) -> f64 {
    let recency = fade.recency(age_hours);
    if recency > fade.min_recency {
        (recency * (1.0 + 4.0 * f64::EPSILON)).min(1.0)
    } else {
        recency
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::curve::Curve;
    use crate::name::Keyword;
    use crate::score::{Blend, Mix};

    #[test]
    fn older_or_less_similar_note_never_beats_the_bound() {
        let random = &mut SmallRng::seed_from_u64(1);
        let hours = |random: &mut SmallRng| 10f64.powf(random.random_range(-3.0..6.0));
        for _ in 0..20_000 {
            let fades = [(); 3].map(|()| Fade {
                half_life_hours: if random.random_bool(0.1) {
                    f64::INFINITY
                } else {
                    hours(random)
                },
                curve: Curve::WORDS.choose(random).unwrap().1,
                grace_hours: hours(random) * f64::from(random.random_bool(0.3)),
                min_recency: random.random::<f64>() * f64::from(random.random_bool(0.3)),
            });
            let mix = Mix::new(random.random(), Blend::WORDS.choose(random).unwrap().1).unwrap();
            let (sim, age) = (random.random_range(-1.0..1.0), hours(random));
            let bound = mix.score(sim, Envelope::from_iter(fades).recency(age));
            let recency = fades[0].recency(age);
            assert!(mix.least_similarity(mix.score(sim, recency), recency) <= sim);
            for older in [age, age.next_up(), age + hours(random), f64::INFINITY] {
                let score =
                    mix.score(sim - random.random::<f64>().powi(9), fades[0].recency(older));
                assert!(score <= bound, "{fades:?} {mix:?} {sim} {age} {older}");
            }
        }
    }
}
