//! Takes rows from the heap, through the filter, to a round.

use foldhash::HashMap;

use super::inputs::Programs;
use super::round::Round;
use super::sieve::Candidate;
use super::{Counts, budget};
use crate::pg::error;
use crate::pg::node::{Fetcher, Program, Tid};
use crate::pg::sort::Layout;
use crate::pg::value::Value;

/// Reading the table in order would be faster than the fetches ahead.
pub struct TooManyFetches;

/// Which of two sources have found a row that the round has kept.
enum FoundBy {
    Walk { sim: f64 },
    Index { score: f64 },
    Both,
}

pub struct Judge<'a> {
    pub programs: &'a Programs,
    layout: &'a Layout,
    pub round: &'a mut Round,
    counts: &'a mut Counts,
    fetcher: Fetcher,
    table_rows: f64,
    fetched: usize,
    passed: usize,
    /// The similarity, where a vector index is a second source of rows. Only then is `kept` filled.
    sim: Option<Program>,
    kept: HashMap<Tid, FoundBy>,
}

impl<'a> Judge<'a> {
    pub fn new(
        programs: &'a Programs,
        layout: &'a Layout,
        round: &'a mut Round,
        counts: &'a mut Counts,
        table_rows: f64,
    ) -> Self {
        Self {
            programs,
            layout,
            round,
            counts,
            fetcher: programs.node.fetcher(),
            table_rows,
            fetched: 0,
            passed: 0,
            sim: None,
            kept: HashMap::default(),
        }
    }

    /// From now on a row may be offered twice.
    pub fn expect_repeats(&mut self, sim: Program) {
        self.sim = Some(sim);
    }

    /// Offers the node's current row to the round. True if it passed the filter.
    fn judge(&mut self, from_walk: bool) -> bool {
        let node = self.programs.node;
        if !node.passes_filter() {
            return false;
        }
        if let Some(found) = self.sim.and_then(|_| self.kept.get_mut(&node.tid())) {
            if from_walk != matches!(found, FoundBy::Walk { .. }) {
                *found = FoundBy::Both;
            }
        } else if let Some((score, sim)) = self.round.consider(node, self.layout).zip(self.sim) {
            let found = match from_walk {
                true => FoundBy::Walk { sim: node.eval(sim).map_or(f64::NAN, Value::float) },
                false => FoundBy::Index { score },
            };
            self.kept.insert(node.tid(), found);
        }
        true
    }

    /// Offers the current row, which a vector index has found. True if it passed the filter.
    pub fn judge_nearest(&mut self) -> bool {
        self.counts.nearest_rows += 1;
        self.judge(false)
    }

    /// How many of the best rows only a vector index has found.
    pub fn unreached_winners(&self) -> usize {
        let cutoff = self.round.cutoff().unwrap_or(f64::NEG_INFINITY);
        let wins = |found: &&FoundBy| matches!(found, FoundBy::Index { score } if *score >= cutoff);
        self.kept.values().filter(wins).count()
    }

    /// Whether the walk has found a row more similar than `cap`, and the vector index has not.
    pub fn index_missed_a_row(&self, cap: f64) -> bool {
        self.kept.values().any(|found| matches!(found, FoundBy::Walk { sim } if *sim > cap))
    }

    fn fetch(&mut self, candidate: Candidate) {
        error::check_for_interrupts();
        self.fetched += 1;
        self.counts.rows_fetched += 1;
        self.passed += usize::from(self.fetcher.fetch(candidate.row) && self.judge(true));
    }

    /// Fetches a few rows that look like winners, to raise the score that the rest must reach.
    pub fn fetch_likeliest(&mut self, candidates: &mut Vec<Candidate>, allowance: usize) {
        let by_estimate = |a: &Candidate, b: &Candidate| a.estimate.total_cmp(&b.estimate);
        let rest = candidates.len().saturating_sub(allowance);
        if rest > 0 {
            candidates.select_nth_unstable_by(rest - 1, by_estimate);
        }
        candidates[rest..].sort_unstable_by(by_estimate);
        while candidates.len() > rest
            && let Some(candidate) =
                candidates.pop_if(|candidate| candidate.estimate >= self.round.least)
        {
            self.fetch(candidate);
        }
        candidates.retain(|candidate| candidate.bound >= self.round.least);
    }

    /// Fetches every candidate that can still win, highest bound first.
    pub fn fetch_all(&mut self, candidates: &mut Vec<Candidate>) {
        candidates.sort_unstable_by(|a, b| b.bound.total_cmp(&a.bound).then(a.row.cmp(&b.row)));
        for candidate in candidates.drain(..) {
            if candidate.bound < self.round.least {
                break;
            }
            self.fetch(candidate);
        }
    }

    /// The share of fetched rows that were visible and passed the filter.
    pub fn pass_rate(&self) -> f64 {
        (self.passed + 1) as f64 / (self.fetched + 1) as f64
    }

    pub fn afford(&self, more_fetches: f64) -> Result<(), TooManyFetches> {
        let affordable = self.fetched as f64 + more_fetches
            <= budget::fetches_worth_a_sweep(self.table_rows, self.pass_rate());
        if affordable { Ok(()) } else { Err(TooManyFetches) }
    }
}
