//! Fits `P(a candidate is the nearest) ∝ exp(strength × recency)` by maximum likelihood.
//!
//! Each query picks one of its own candidates, so this is a conditional logit (McFadden, 1974). How
//! many notes there are of each age does not matter, and the candidates may be any sample.

use rank::curve::{Curve, Fade};

use super::nearest::{BINS, Histogram, Observation, hours_at};
use crate::{Interrupt, rounded};

/// A gain in log-likelihood above this is clear. With two parameters, chance gives one in e^10 times.
pub const CLEAR_GAIN: f64 = 10.0;
/// A new note is then 20,000 times as likely as an old one, which no sample of ours could show.
const MAX_STRENGTH: f64 = 10.0;
/// A type must be the nearest this often. Fewer may all be notes on a handful of topics.
const LEAST_OWN: usize = 100;
/// The curve never fits exactly, and on that alone a type can prefer a half-life this near the shared one.
const LEAST_RATIO: f64 = 2.5;
/// The bin of a minute. No shorter half-life is tried.
const FIRST_BIN: usize = 12;

/// The curve that is fitted. Its long tail keeps old notes in order of age.
pub fn fade(half_life_hours: f64) -> Fade {
    Fade { curve: Curve::Reciprocal, ..Fade::plain(half_life_hours) }
}

#[derive(Clone, Copy)]
pub struct Fit {
    pub half_life_hours: f64,
    pub strength: f64,
    /// The log-likelihood, less that of no effect of time.
    pub gain: f64,
}

impl Fit {
    /// The best half-life and strength.
    pub fn best(observations: &[Observation], interrupt: Interrupt) -> Self {
        let fits = half_lives(observations).map(|hours| {
            interrupt();
            Self::with_half_life(observations, hours)
        });
        let none = Self { half_life_hours: f64::INFINITY, strength: 0.0, gain: 0.0 };
        fits.fold(none, |best, fit| if fit.gain > best.gain { fit } else { best })
    }

    /// The best strength. The gain is concave in it, so bisection on the slope finds that.
    pub fn with_half_life(observations: &[Observation], half_life_hours: f64) -> Self {
        let recency = recencies(half_life_hours);
        let (mut low, mut high) = (0.0, MAX_STRENGTH);
        for _ in 0..10 {
            let strength = (low + high) / 2.0;
            let odds = odds(half_life_hours, strength);
            let weighted: Histogram = std::array::from_fn(|bin| odds[bin] * recency[bin]);
            // The recency that was seen, less that which the model expects.
            let excess = |seen: &Observation| {
                f64::from(recency[seen.bin]) - dot(&seen.ages, &weighted) / dot(&seen.ages, &odds)
            };
            if observations.iter().map(excess).sum::<f64>() > 0.0 {
                low = strength;
            } else {
                high = strength;
            }
        }
        let odds = odds(half_life_hours, low);
        let gains = observations
            .iter()
            .map(|seen| (f64::from(odds[seen.bin]) / dot(&seen.ages, &odds)).ln());
        Self { half_life_hours, strength: low, gain: gains.sum() }
    }

    /// A half-life for one class of types, if the evidence for it is clear.
    ///
    /// A type that is often the nearest at any age would seem to fade slowly. So all that counts is
    /// which of the type's own notes was the nearest, when one of them was.
    pub fn own_half_life(self, observations: &[Observation], class: usize) -> Option<f64> {
        let own: Vec<&Observation> =
            observations.iter().filter(|seen| seen.class == class).collect();
        if own.len() < LEAST_OWN {
            return None;
        }
        let likelihood = |hours: f64| -> f64 {
            let odds = odds(hours, self.strength);
            let chance = |seen: &&Observation| {
                f64::from(odds[seen.bin]) / dot(&seen.ages_by_class[class], &odds)
            };
            own.iter().map(chance).map(f64::ln).sum()
        };
        // The more types are tried, the likelier it is that one gains by luck.
        let clear = CLEAR_GAIN + (own[0].ages_by_class.len() as f64).ln();
        let choices = half_lives(observations).map(|hours| (hours, likelihood(hours)));
        let best = choices.max_by(|a, b| a.1.total_cmp(&b.1))?;
        // Notes that fade at once look just like notes that never do. All that can be seen of
        // those is that they outlast the table.
        let lasting = (half_lives(observations).last()?, likelihood(f64::INFINITY));
        let (hours, value) = if best.1 > lasting.1 + clear { best } else { lasting };
        let differs = (hours / self.half_life_hours).ln().abs() > LEAST_RATIO.ln();
        (differs && value > likelihood(self.half_life_hours) + clear).then_some(hours)
    }
}

/// Half-lives from a minute to the greatest age. Longer ones differ only by their strength.
fn half_lives(observations: &[Observation]) -> impl Iterator<Item = f64> {
    let oldest = |seen: &Observation| seen.ages.iter().rposition(|&share| share > 0.0);
    let last = observations.iter().filter_map(oldest).max().unwrap_or(0);
    (FIRST_BIN..=last).map(|bin| rounded(hours_at(bin as f64)))
}

fn recencies(half_life_hours: f64) -> Histogram {
    std::array::from_fn(|bin| fade(half_life_hours).recency(hours_at(bin as f64 + 0.5)) as f32)
}

/// How much likelier than a very old note one in each bin is to be the nearest.
fn odds(half_life_hours: f64, strength: f64) -> Histogram {
    recencies(half_life_hours).map(|recency| (strength as f32 * recency).exp())
}

/// In eight sums, which the compiler may keep in vector registers.
fn dot(a: &Histogram, b: &Histogram) -> f64 {
    let sums: [f32; 8] = std::array::from_fn(|lane| {
        (0..BINS / 8).map(|at| a[at * 8 + lane] * b[at * 8 + lane]).sum()
    });
    sums.iter().sum::<f32>().into()
}
