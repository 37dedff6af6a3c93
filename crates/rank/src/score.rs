//! The blend of similarity and recency.

use crate::error::{Class, Error, Result, spelled};
use crate::name::Keyword;

/// Similarities up to this far from zero are rounding errors around ±1.
const SIMILARITY_LIMIT: f64 = 1.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blend {
    Sum,
    Product,
}

impl Keyword for Blend {
    const NOUN: &'static str = "blend";
    const WORDS: &'static [(&'static str, Self)] =
        &[("sum", Self::Sum), ("product", Self::Product)];
}

/// How much similarity counts, and how it meets recency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mix {
    pub alpha: f64,
    pub blend: Blend,
}

impl Mix {
    #[inline]
    pub fn new(alpha: f64, blend: Blend) -> Result<Self> {
        if (0.0..=1.0).contains(&alpha) {
            return Ok(Self { alpha, blend });
        }
        Err(Error::invalid(
            format!("alpha must be between 0 and 1, got {}", spelled(alpha)),
            "1 ranks by similarity alone, and 0 by recency alone.",
        ))
    }

    /// This mix with another alpha, if one is given.
    #[inline(always)]
    pub fn with_alpha(self, alpha: Option<f64>) -> Result<Self> {
        match alpha {
            Some(alpha) => Self::new(alpha, self.blend),
            None => Ok(self),
        }
    }

    /// The score. It is never NaN, and never falls when `sim` or `recency` rises.
    /// A `sim` of NaN stands for a missing one, and sorts last.
    #[inline]
    pub fn score(self, sim: f64, recency: f64) -> f64 {
        if sim.is_nan() {
            return f64::NEG_INFINITY;
        }
        let sim = sim.clamp(-1.0, 1.0);
        let fresh = (1.0 - self.alpha) * recency;
        match self.blend {
            Blend::Sum => self.alpha * sim + fresh,
            Blend::Product if sim > 0.0 => sim * (self.alpha + fresh),
            Blend::Product => sim,
        }
    }

    /// No lower similarity reaches `score` with this recency.
    pub fn least_similarity(self, score: f64, recency: f64) -> f64 {
        let (score, fresh) = (score - 1e-12, (1.0 - self.alpha) * recency);
        let sim = match self.blend {
            Blend::Sum => (score - fresh) / self.alpha,
            Blend::Product if score > 0.0 => score / (self.alpha + fresh),
            Blend::Product => score,
        };
        // Similarities under -1 are clamped, so they score as -1 does.
        if sim > -1.0 { sim } else { f64::NEG_INFINITY }
    }
}

/// A caller's similarity as [`Mix::score`] takes it, unless it is on some other scale.
#[inline]
pub fn checked_similarity(sim: Option<f64>) -> Result<f64> {
    match sim {
        Some(sim) if sim.abs() > SIMILARITY_LIMIT => Err(Error::new(
            Class::OutOfRange,
            format!("sim must be between -1 and 1, got {}", spelled(sim)),
            "Put it on that scale with decay_similarity(value, kind, scale); otherwise it drowns recency.",
        )),
        _ => Ok(sim.unwrap_or(f64::NAN)),
    }
}
