//! Fills a round from the index: walk, fetch the promising rows, and stop when no other can win.

use foldhash::HashSet;

use super::inputs::{Inputs, Programs};
use super::nearest::Nearest;
use super::round::Round;
use super::sieve::{Candidate, Sieve};
use super::walk::Walk;
use super::{Counts, budget};
use crate::pg::btree::BTree;
use crate::pg::node::{Fetcher, Tid};
use crate::pg::sort::Layout;
use crate::pg::{error, settings};

/// The search has found that reading the table in order is faster.
pub struct TooManyFetches;

/// Takes rows from the heap to the round.
pub struct Judge<'a> {
    pub programs: &'a Programs,
    layout: &'a Layout,
    pub round: &'a mut Round,
    pub counts: &'a mut Counts,
    fetcher: Fetcher,
    table_rows: f64,
    fetched: usize,
    passed: usize,
    /// Where a vector index is a second source of rows: those that the round has kept.
    kept: Option<HashSet<Tid>>,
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
            kept: None,
        }
    }

    /// Offers the node's current row to the round. True if it passed the filter.
    pub fn judge_current(&mut self) -> bool {
        let node = self.programs.node;
        if !node.passes_filter() {
            return false;
        }
        if !self.kept.as_ref().is_some_and(|kept| kept.contains(&node.tid()))
            && self.round.consider(node, self.layout)
            && let Some(kept) = &mut self.kept
        {
            kept.insert(node.tid());
        }
        true
    }

    fn fetch(&mut self, candidate: Candidate) {
        error::check_for_interrupts();
        self.fetched += 1;
        self.counts.rows_fetched += 1;
        self.passed += usize::from(self.fetcher.fetch(candidate.row) && self.judge_current());
    }

    /// Fetches a few rows that look like winners, to raise the score that the rest must reach.
    fn fetch_likeliest(&mut self, candidates: &mut Vec<Candidate>, allowance: usize) {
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
    fn fetch_all(&mut self, candidates: &mut Vec<Candidate>) {
        candidates.sort_unstable_by(|a, b| b.bound.total_cmp(&a.bound).then(a.row.cmp(&b.row)));
        for candidate in candidates.drain(..) {
            if candidate.bound < self.round.least {
                break;
            }
            self.fetch(candidate);
        }
    }

    fn afford(&self, more_fetches: f64) -> Result<(), TooManyFetches> {
        let pass_rate = (self.passed + 1) as f64 / (self.fetched + 1) as f64;
        let affordable = self.fetched as f64 + more_fetches
            <= budget::fetches_worth_a_sweep(self.table_rows, pass_rate);
        if affordable { Ok(()) } else { Err(TooManyFetches) }
    }

    /// Raises the score to reach, drops the candidates under it, and checks that the rest are affordable.
    fn checkpoint(&mut self, sieve: &mut Sieve, entries: usize) -> Result<(), TooManyFetches> {
        let wanted = self.round.goal.top.as_ref().map_or(0, |top| top.wanted());
        self.fetch_likeliest(&mut sieve.candidates, 2 * wanted + entries / 128);
        sieve.least = self.round.least;
        self.afford(sieve.candidates.len() as f64)
    }
}

/// `range_rows` is about how many entries the whole walk would read.
pub fn search(
    mut judge: Judge,
    tree: &BTree,
    inputs: &mut Inputs,
    range_rows: f64,
    mut nearest: Option<Nearest>,
) -> Result<(), TooManyFetches> {
    let Inputs { sieve, range, .. } = inputs;
    let (node, memory) = (judge.programs.node, settings::work_mem_bytes());
    // A growing vector may have twice the room that it uses.
    let max_candidates = memory / 8 / size_of::<Candidate>();
    let mut walk = Walk::new(tree, range, memory / 8);
    let wanted = judge.round.goal.top.as_ref().map_or(0, |top| top.wanted());
    let mut checkpoint = (4 * wanted).max(128);
    // No unread row that the vector index has not returned is taken to be more similar than this.
    let mut cap = 1.0;
    judge.kept = nearest.as_ref().map(|_| HashSet::default());
    sieve.candidates.clear();
    sieve.least = judge.round.least;

    while walk.recency().is_some_and(|recency| sieve.may_win(cap, recency)) {
        node.briefly(|| walk.advance(sieve, cap, max_candidates));
        let entries = sieve.entries_read;
        if entries < checkpoint && sieve.candidates.len() < max_candidates {
            continue;
        }
        checkpoint = checkpoint.max(entries + entries / 2);
        judge.checkpoint(sieve, entries)?;
        if sieve.candidates.len() > max_candidates / 2 {
            // Making room means fetching, so look ahead: the unread entries will bring as many again.
            let waiting = sieve.candidates.len() as f64;
            judge.afford(waiting.max(0.5 * waiting * range_rows / entries as f64))?;
            judge.fetch_all(&mut sieve.candidates);
        }
        if let Some(nearest) =
            nearest.take_if(|nearest| !walk.is_discovering() && nearest.is_due(entries))
        {
            cap = nearest.consult(&mut judge, sieve, range_rows - entries as f64);
        }
        sieve.least = judge.round.least;
    }
    judge.checkpoint(sieve, sieve.entries_read)?;
    judge.fetch_all(&mut sieve.candidates);
    Ok(())
}
