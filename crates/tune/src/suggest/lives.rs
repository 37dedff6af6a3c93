//! How long a version stands before it is replaced.
//!
//! A version that still stands has lived at least its age. The estimator of Kaplan and Meier (1958)
//! counts it so; the replaced ones alone would make lives seem too short.

use rank::curve::{Micros, age_hours, is_finite};
use rank::{Result, memory};

use crate::rounded;
use crate::sample::Row;

/// A median of fewer lives is off by more than a fifth.
const LEAST_ENDED: usize = 30;
/// A type's own median counts if it is beyond twice or half the shared one by this many standard errors.
const CLEAR_ERRORS: f64 = 3.0;

/// The share of versions that outlive each life that was seen to end.
pub struct Survival(Vec<Step>);

#[derive(Clone, Copy)]
struct Step {
    hours: f64,
    share: f64,
    /// By Greenwood's formula.
    error: f64,
}

impl Survival {
    /// `until` is the last moment at which an end could have been seen.
    pub fn of<'a>(rows: impl Iterator<Item = &'a Row>, until: Micros) -> Result<Self> {
        let life = |row: &Row| (age_hours(Some(row.time), row.end.min(until)), row.end > until);
        let lived = rows.filter(|row| is_finite(row.time) && row.time < row.end.min(until));
        let mut lives = memory::collect(lived.map(life))?;
        lives.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let (mut share, mut sum) = (1.0, 0.0);
        let ended = lives.iter().enumerate().filter(|(_, (_, stands))| !stands);
        memory::collect(ended.map(|(before, &(hours, _))| {
            let at_risk = (lives.len() - before) as f64;
            share *= 1.0 - 1.0 / at_risk;
            sum += 1.0 / (at_risk * (at_risk - 1.0).max(1.0));
            Step { hours, share, error: share * f64::sqrt(sum) }
        }))
        .map(Self)
    }

    pub fn ended(&self) -> usize {
        self.0.len()
    }

    /// The age by which half of the versions are replaced, if enough have been.
    pub fn median(&self) -> Option<f64> {
        let step = self.0.iter().find(|step| step.share <= 0.5)?;
        (self.ended() >= LEAST_ENDED).then(|| rounded(step.hours))
    }

    /// The median, if it is clearly far from `shared`.
    pub fn own_median(&self, shared: f64) -> Option<f64> {
        let at = |hours: f64| {
            let step = self.0[..self.0.partition_point(|step| step.hours <= hours)].last();
            step.map_or((1.0, 0.0), |step| (step.share, CLEAR_ERRORS * step.error))
        };
        let (early, late) = (at(shared / 2.0), at(shared * 2.0));
        self.median().filter(|_| early.0 + early.1 < 0.5 || late.0 - late.1 > 0.5)
    }
}
