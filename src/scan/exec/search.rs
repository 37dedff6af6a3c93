//! Fills a round from the index: walk, fetch the promising rows, and stop when no other can win.

use super::inputs::Inputs;
use super::judge::{Judge, TooManyFetches};
use super::nearest::Nearest;
use super::sieve::{Candidate, Sieve};
use super::walk::Walk;
use crate::pg::btree::BTree;
use crate::pg::settings;

/// Where being new is worth this much similarity, hardly any winner is old.
const DECISIVE_LIFT: f64 = 0.5;
/// A search is repeated only if it should have been this much deeper, which doubles its loss.
const WORTH_ANOTHER_SEARCH: f64 = 2.5;

pub struct Search<'a> {
    judge: Judge<'a>,
    sieve: &'a mut Sieve,
    walk: Walk<'a>,
    /// About how many entries the whole walk would read.
    range_rows: f64,
    wanted: usize,
    max_candidates: usize,
    /// After how many entries the next rows are fetched.
    checkpoint: usize,
}

impl<'a> Search<'a> {
    pub fn new(judge: Judge<'a>, tree: &'a BTree, inputs: &'a mut Inputs, range_rows: f64) -> Self {
        // The sort has half of `work_mem`. A growing vector may take twice the room that it uses.
        let memory = settings::work_mem_bytes() / 8;
        let wanted = judge.round.goal.top.as_ref().map_or(0, |top| top.wanted());
        inputs.sieve.least = judge.round.least;
        Self {
            judge,
            sieve: &mut inputs.sieve,
            walk: Walk::new(tree, &inputs.range, memory),
            range_rows,
            wanted,
            max_candidates: memory / size_of::<Candidate>(),
            checkpoint: (4 * wanted).max(128),
        }
    }

    pub fn exact(&mut self) -> Result<(), TooManyFetches> {
        self.finish(1.0)
    }

    pub fn approximate(&mut self, nearest: &Nearest) -> Result<(), TooManyFetches> {
        self.judge.expect_repeats(self.judge.programs.get(nearest.spec.sim));
        // The newest entries show how selective the filter is, and may leave old rows no chance.
        self.walk_while(1.0, |search| search.walk.is_discovering())?;
        self.fetch_some()?;
        let Sieve { mix, least, .. } = *self.sieve;
        let lift = mix.least_similarity(least, 0.0) - mix.least_similarity(least, 1.0);
        let (mut share, mut depth) = ((1.0 - lift / DECISIVE_LIFT).max(0.0).powf(1.5), 0.0);
        let mut was_lost = false;
        loop {
            let pass_rate = self.judge.pass_rate();
            let needed = nearest.depth(share, pass_rate, self.walk.recency().unwrap_or(0.0));
            let needed =
                if was_lost { needed.max(Nearest::depth_after_loss(depth)) } else { needed };
            if needed <= WORTH_ANOTHER_SEARCH * depth {
                return Ok(());
            }
            let unread = self.range_rows - self.sieve.entries_read as f64;
            if !self.sieve.may_win(1.0, self.sieve.recency(None, f64::INFINITY))
                || !nearest.pays(needed, pass_rate, unread)
            {
                return self.exact();
            }
            depth = needed;
            let cap = nearest.consult(&mut self.judge, depth);
            self.finish(cap)?;
            share = self.judge.unreached_winners() as f64 / nearest.winners;
            was_lost = self.judge.index_missed_a_row(cap);
        }
    }

    /// Walks until no unread row can win unless it is more similar than `cap`, and fetches what can.
    fn finish(&mut self, cap: f64) -> Result<(), TooManyFetches> {
        self.walk_while(cap, |_| true)?;
        self.fetch_some()?;
        self.judge.fetch_all(&mut self.sieve.candidates);
        Ok(())
    }

    fn walk_while(
        &mut self,
        cap: f64,
        goes_on: impl Fn(&Self) -> bool,
    ) -> Result<(), TooManyFetches> {
        loop {
            self.sieve.least = self.judge.round.least;
            if !goes_on(self)
                || !self.walk.recency().is_some_and(|recency| self.sieve.may_win(cap, recency))
            {
                return Ok(());
            }
            self.judge
                .programs
                .node
                .briefly(|| self.walk.advance(self.sieve, cap, self.max_candidates));
            let entries = self.sieve.entries_read;
            if entries < self.checkpoint && self.sieve.candidates.len() < self.max_candidates {
                continue;
            }
            self.checkpoint = self.checkpoint.max(entries + entries / 2);
            self.fetch_some()?;
            if self.sieve.candidates.len() > self.max_candidates / 2 {
                // Making room means fetching, so allow for the candidates among the unread entries.
                let waiting = self.sieve.candidates.len() as f64;
                self.judge.afford(waiting.max(0.5 * waiting * self.range_rows / entries as f64))?;
                self.judge.fetch_all(&mut self.sieve.candidates);
            }
        }
    }

    /// Raises the score to reach, drops the candidates under it, and checks that the rest are affordable.
    fn fetch_some(&mut self) -> Result<(), TooManyFetches> {
        self.judge.fetch_likeliest(
            &mut self.sieve.candidates,
            2 * self.wanted + self.sieve.entries_read / 128,
        );
        self.sieve.least = self.judge.round.least;
        self.judge.afford(self.sieve.candidates.len() as f64)
    }
}
