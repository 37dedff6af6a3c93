//! Measures one query under many policies.

use super::survivors::Row;
use rank::curve::Fade;
use rank::metrics::{Ideal, Ranking};
use rank::score::Mix;

/// A judged query's survivors.
pub struct Query {
    pub ideal: Ideal,
    /// Each type's position, and its rows. In order of position.
    pub types: Vec<(usize, Vec<Row>)>,
}

impl Query {
    /// Leaves out rows that are behind every relevant one under every policy.
    pub fn new(ideal: Ideal, mut types: Vec<(usize, Vec<Row>)>) -> Self {
        let relevant: Vec<(usize, Row)> = types
            .iter()
            .flat_map(|(position, rows)| {
                rows.iter().filter(|row| row.gain > 0.0).map(|row| (*position, *row))
            })
            .collect();
        for (position, rows) in &mut types {
            rows.retain(|row| {
                relevant.iter().any(|(other, best)| {
                    other != position || row.sim >= best.sim || row.age_hours < best.age_hours
                })
            });
            rows.shrink_to_fit();
        }
        types.sort_by_key(|(position, _)| *position);
        Self { ideal, types }
    }

    pub fn rows_of(&self, position: usize) -> &[Row] {
        self.types
            .binary_search_by_key(&position, |entry| entry.0)
            .map_or(&[], |at| &self.types[at].1)
    }
}

/// A row whose recency is known.
#[derive(Clone, Copy)]
struct Point {
    sim: f64,
    recency: f64,
    gain: f64,
    count: usize,
}

impl Point {
    #[inline]
    fn score(&self, mix: Mix) -> f64 {
        mix.score(self.sim, self.recency)
    }
}

/// The rows of one query under one set of fades. Its memory is reused from query to query.
pub struct Trial {
    relevant: Vec<Point>,
    others: Vec<Point>,
    ranking: Ranking,
}

impl Trial {
    pub fn new(k: usize) -> Self {
        Self { relevant: Vec::new(), others: Vec::new(), ranking: Ranking::new(k) }
    }

    /// Starts again with the query's rows, but for those of one type if `except` names it.
    pub fn load(&mut self, query: &Query, fades: &[Fade], except: Option<usize>) {
        self.truncate((0, 0));
        for (position, rows) in query.types.iter().filter(|(position, _)| Some(*position) != except)
        {
            self.add(rows, &fades[*position]);
        }
    }

    pub fn add(&mut self, rows: &[Row], fade: &Fade) {
        for &Row { sim, age_hours, gain, count } in rows {
            let sim = if sim == f64::NEG_INFINITY { f64::NAN } else { sim };
            let points = if gain > 0.0 { &mut self.relevant } else { &mut self.others };
            points.push(Point { sim, recency: fade.recency(age_hours), gain, count });
        }
    }

    pub fn sizes(&self) -> (usize, usize) {
        (self.relevant.len(), self.others.len())
    }

    pub fn truncate(&mut self, (relevant, others): (usize, usize)) {
        self.relevant.truncate(relevant);
        self.others.truncate(others);
    }

    /// Drops the irrelevant rows that are outside the top k under `mix`, whatever is added.
    pub fn keep_top(&mut self, mix: Mix) {
        self.ranking.clear();
        self.others.iter().for_each(|point| self.ranking.add(point.score(mix), point.count, 0.0));
        self.others.retain(|point| point.score(mix) >= self.ranking.least());
    }

    /// Drops the irrelevant rows that are behind every relevant one under all of `mixes`.
    pub fn keep_rivals(&mut self, mixes: &[Mix]) {
        // A score is linear in alpha, so the ends of each blend's range decide.
        let ends =
            mixes.chunk_by(|a, b| a.blend == b.blend).flat_map(|run| [run[0], run[run.len() - 1]]);
        let ends: Vec<Mix> = ends.collect();
        let is_rival = |point: &Point, best: &Point| {
            ends.iter().any(|&mix| point.score(mix) + 1e-12 >= best.score(mix))
        };
        self.others.retain(|point| self.relevant.iter().any(|best| is_rival(point, best)));
    }

    #[inline]
    pub fn rank(&mut self, mix: Mix) -> &Ranking {
        self.ranking.clear();
        let (mut lowest, mut highest) = (f64::INFINITY, f64::NEG_INFINITY);
        for point in &self.relevant {
            let score = point.score(mix);
            (lowest, highest) = (lowest.min(score), highest.max(score));
            self.ranking.add(score, point.count, point.gain);
        }
        // Only the number of rows above all relevant ones matters, and not their order.
        let mut above = 0;
        for point in &self.others {
            let score = point.score(mix);
            above += if score > highest { point.count } else { 0 };
            if (score >= lowest) & (score <= highest) {
                self.ranking.add(score, point.count, 0.0);
            }
        }
        self.ranking.add(f64::INFINITY, above, 0.0);
        &self.ranking
    }
}
