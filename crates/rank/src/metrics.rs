//! How good a ranking is. Rows that tie count at their expected rank, as if shuffled.

use serde_json::{Map, Value};

use crate::error::{Class, Error, Result, spelled};
use crate::name::Keyword;

pub const DEFAULT_K: usize = 10;
const MAX_K: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Mrr,
    Recall,
    Ndcg,
}

impl Keyword for Metric {
    const NOUN: &'static str = "metric";
    const WORDS: &'static [(&'static str, Self)] =
        &[("mrr", Self::Mrr), ("recall", Self::Recall), ("ndcg", Self::Ndcg)];
}

/// One query's value of each metric, indexed by [`Metric`].
pub type Metrics = [f64; 3];

/// The mean of each metric by name, or nulls if there are no queries.
pub fn means(queries: &[Metrics]) -> Map<String, Value> {
    let mean = |metric: Metric| {
        queries.iter().map(|metrics| metrics[metric as usize]).sum::<f64>() / queries.len() as f64
    };
    Metric::WORDS.iter().map(|&(name, metric)| (name.to_owned(), mean(metric).into())).collect()
}

pub fn checked_k(k: f64) -> Result<usize> {
    if (1.0..=MAX_K).contains(&k) && k.fract() == 0.0 {
        return Ok(k as usize);
    }
    Err(Error::invalid(
        format!("k must be a whole number from 1 to {MAX_K}, got {}", spelled(k)),
        "Use the number of rows that your users see.",
    ))
}

/// A row's gain: its grade if that is positive, else 0.
#[inline]
pub fn checked_grade(grade: Option<f64>) -> Result<f64> {
    match grade {
        Some(grade) if grade.is_nan() || grade.abs() > 1e100 => Err(Error::new(
            Class::OutOfRange,
            format!("grade must be finite, got {}", spelled(grade)),
            "Use a positive number for a relevant row, and 0 or NULL for any other.",
        )),
        _ => Ok(grade.unwrap_or(0.0).max(0.0)),
    }
}

fn discount(position: usize) -> f64 {
    1.0 / (position as f64 + 2.0).log2()
}

/// What a perfect ranking of one query would hold.
#[derive(Clone, Default)]
pub struct Ideal {
    relevant: usize,
    /// The k highest gains, highest first.
    gains: Vec<f64>,
}

impl Ideal {
    #[inline]
    pub fn add(&mut self, gain: f64, k: usize) {
        if gain > 0.0 {
            self.relevant += 1;
            self.gains.insert(self.gains.partition_point(|&other| other >= gain), gain);
            self.gains.truncate(k);
        }
    }

    pub fn is_judged(&self) -> bool {
        self.relevant > 0
    }

    /// How many gains are kept.
    pub fn size(&self) -> usize {
        self.gains.len()
    }
}

/// Rows with one score.
#[derive(Clone, Copy)]
struct Tie {
    score: f64,
    rows: usize,
    relevant: usize,
    gain: f64,
}

/// The ties that reach into one query's top k, best first.
#[derive(Clone)]
pub struct Ranking {
    k: usize,
    ties: Vec<Tie>,
    rows: usize,
    /// No lower score reaches the top k.
    least: f64,
}

impl Ranking {
    pub fn new(k: usize) -> Self {
        Self { k, ties: Vec::new(), rows: 0, least: f64::NEG_INFINITY }
    }

    pub fn clear(&mut self) {
        self.ties.clear();
        (self.rows, self.least) = (0, f64::NEG_INFINITY);
    }

    pub fn least(&self) -> f64 {
        self.least
    }

    pub fn tie_count(&self) -> usize {
        self.ties.len()
    }

    /// Adds so many `rows`, each with this score, which must not be NaN, and this gain.
    #[inline]
    pub fn add(&mut self, score: f64, rows: usize, gain: f64) {
        if score >= self.least && rows > 0 {
            self.insert(score, rows, gain);
        }
    }

    fn insert(&mut self, score: f64, rows: usize, gain: f64) {
        let at = self.ties.partition_point(|tie| tie.score > score);
        if self.ties.get(at).is_none_or(|tie| tie.score != score) {
            self.ties.insert(at, Tie { score, rows: 0, relevant: 0, gain: 0.0 });
        }
        let tie = &mut self.ties[at];
        tie.rows += rows;
        tie.relevant += if gain > 0.0 { rows } else { 0 };
        tie.gain += gain * rows as f64;
        self.rows += rows;
        while let Some(last) = self.ties.pop_if(|last| self.rows - last.rows >= self.k) {
            self.rows -= last.rows;
        }
        if let Some(last) = self.ties.last().filter(|_| self.rows >= self.k) {
            self.least = last.score;
        }
    }

    pub fn metrics(&self, ideal: &Ideal) -> Metrics {
        [Metric::Mrr, Metric::Recall, Metric::Ndcg].map(|metric| self.measure(metric, ideal))
    }

    #[inline]
    pub fn measure(&self, metric: Metric, ideal: &Ideal) -> f64 {
        // Each tie that holds a relevant row, with its positions within the top k.
        let placed = self.ties.iter().scan(0, |above, tie| {
            let start = std::mem::replace(above, *above + tie.rows);
            Some((tie, start..self.k.min(*above)))
        });
        let mut placed = placed.filter(|(tie, _)| tie.relevant > 0);
        match metric {
            Metric::Mrr => placed.next().map_or(0.0, |(tie, positions)| {
                let (mut none_yet, mut sum) = (1.0, 0.0);
                for (taken, position) in positions.enumerate() {
                    let hit = none_yet * tie.relevant as f64 / (tie.rows - taken) as f64;
                    sum += hit / (position + 1) as f64;
                    none_yet -= hit;
                }
                sum
            }),
            Metric::Recall => {
                placed.fold(0.0, |found, (tie, positions)| {
                    found + (tie.relevant * positions.len()) as f64 / tie.rows as f64
                }) / ideal.relevant as f64
            }
            Metric::Ndcg => {
                let gained = placed.fold(0.0, |sum, (tie, positions)| {
                    sum + tie.gain / tie.rows as f64 * positions.map(discount).sum::<f64>()
                });
                gained
                    / ideal
                        .gains
                        .iter()
                        .enumerate()
                        .map(|(position, gain)| gain * discount(position))
                        .sum::<f64>()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn measured(rows: &[(f64, f64)], k: usize) -> Metrics {
        let (mut ranking, mut ideal) = (Ranking::new(k), Ideal::default());
        for &(score, gain) in rows {
            ranking.add(score, 1, gain);
            ideal.add(gain, k);
        }
        ranking.metrics(&ideal)
    }

    /// Calls `visit` with the rows in every order.
    fn permute(rows: &mut [(f64, f64)], from: usize, visit: &mut impl FnMut(&[(f64, f64)])) {
        if from == rows.len() {
            return visit(rows);
        }
        for other in from..rows.len() {
            rows.swap(from, other);
            permute(rows, from + 1, visit);
            rows.swap(from, other);
        }
    }

    #[test]
    fn ties_give_the_mean_over_every_way_to_break_them() {
        let random = &mut SmallRng::seed_from_u64(1);
        for _ in 0..200 {
            let k = random.random_range(1..8);
            let mut rows: Vec<(f64, f64)> = (0..6)
                .map(|_| {
                    (random.random_range(0..3).into(), random.random_range(-2..3).max(0).into())
                })
                .collect();
            rows[0].1 = 1.0;
            let (tied, mut sums) = (measured(&rows, k), [0.0; 3]);
            permute(&mut rows, 0, &mut |rows| {
                let broken: Vec<_> = (0..)
                    .zip(rows)
                    .map(|(at, &(score, gain))| (score + f64::from(at) / 100.0, gain))
                    .collect();
                sums.iter_mut()
                    .zip(measured(&broken, k))
                    .for_each(|(sum, value)| *sum += value / 720.0);
            });
            assert!(
                tied.iter().zip(sums).all(|(tied, mean)| (tied - mean).abs() < 1e-9),
                "{rows:?} {k}"
            );
        }
    }
}
