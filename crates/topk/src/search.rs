//! The search itself: read the source, fetch the promising rows, and stop when no other can win.

use foldhash::HashMap;

use crate::budget::{self, Budget, GaveUp};
use crate::inputs::Summary;
use crate::rank::Rank;
use crate::row_set::{RowId, RowSet};
use crate::screen::{Candidate, Screen};
use crate::threshold::Threshold;

/// An index that shows its rows to a screen.
pub trait Source {
    /// Reads a few more blocks, and offers each row at most once. False once no unread row can win.
    /// It holds no lock when it returns, and a long time may pass before the next call.
    fn advance(&mut self, screen: &mut Screen) -> bool;

    /// The columns of the most promising rows that are unread, unless it cannot tell yet.
    /// Only an approximate search asks.
    fn frontier(&self) -> Option<Vec<Summary<'_>>>;

    /// Whether [`Source::mark_dead`] does anything.
    fn can_mark_dead(&self) -> bool {
        false
    }

    /// Spares later scans these rows, each with its origin, which no transaction can see. An address
    /// may have been reused since; `is_dead` looks at it again.
    fn mark_dead(&mut self, _rows: &mut [(u32, RowId)], _is_dead: &mut dyn FnMut(RowId) -> bool) {}
}

pub enum Fetched {
    /// The row is the current one. With its rank comes its group, if the best groups are wanted.
    Passed(Rank, Option<u64>),
    /// This query cannot see the row, or its filter rejects it.
    Rejected,
    /// No query can see it.
    Dead,
}

/// The table, and the query's own filter and sort keys.
pub trait Rows {
    fn fetch(&mut self, row: RowId) -> Fetched;
    /// Adds the current row to the threshold and, if that wants it, to the result. Rows that fall
    /// below the threshold later are cut off there.
    fn keep_if_wanted(&mut self, threshold: &mut Threshold, rank: Rank, group: Option<u64>)
    -> bool;
    /// The true closeness of the current row.
    fn closeness(&mut self) -> f64;
    /// The rows that other indexes say can pass the filter, if any can tell. It is asked once.
    fn bitmap(&mut self) -> Option<RowSet>;
}

/// What a search leaves behind, whether it has finished or given up.
pub struct Ended {
    pub threshold: Threshold,
    /// With what was learnt about the ordinary plan.
    pub budget: Budget,
    /// In fetches.
    pub cost: f64,
    pub entries_read: usize,
    pub nearest_rows: usize,
}

/// Which of two sources have found a row that is kept.
pub(crate) enum FoundBy {
    Source { closeness: f64 },
    Nearest { rank: Rank },
    Both,
}

/// Rows are first fetched once this many entries have been read, and then at each growth by half.
const FIRST_CHECKPOINT: usize = 128;
/// At a checkpoint, one row may be fetched for this many entries. Both take about as long.
const ENTRIES_PER_EARLY_FETCH: usize = 128;
/// The bitmap is built once it would have cost less than the rejected rows, if there are this many.
const REJECTIONS_WORTH_A_BITMAP: usize = 24;
/// Dead rows are handed back to the source in batches of this many.
const DEAD_BATCH: usize = 1024;

pub struct Search<'s, 'a> {
    pub(crate) screen: Screen<'a>,
    pub(crate) source: &'s mut dyn Source,
    pub(crate) rows: &'s mut dyn Rows,
    pub(crate) budget: Budget,
    has_asked_for_bitmap: bool,
    /// After how many entries the next rows are fetched.
    checkpoint: usize,
    fetched: usize,
    passed: usize,
    pub(crate) nearest_rows: usize,
    dead: Vec<(u32, RowId)>,
    /// Set where a row may be found twice.
    pub(crate) kept: Option<HashMap<RowId, FoundBy>>,
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(
        screen: Screen<'a>,
        source: &'s mut dyn Source,
        rows: &'s mut dyn Rows,
        budget: Budget,
    ) -> Self {
        let checkpoint = FIRST_CHECKPOINT.max(4 * screen.threshold.wanted().unwrap_or(0));
        Self {
            screen,
            source,
            rows,
            budget,
            has_asked_for_bitmap: false,
            checkpoint,
            fetched: 0,
            passed: 0,
            nearest_rows: 0,
            dead: Vec::new(),
            kept: None,
        }
    }

    /// Keeps every row that the threshold wants.
    pub fn exact(&mut self) -> Result<(), GaveUp> {
        if self.budget.starts_with_bitmap {
            self.get_bitmap()?;
        }
        self.finish(|_| true)
    }

    pub fn end(mut self) -> Ended {
        self.report_dead();
        let (entries_read, nearest_rows) = (self.screen.entries_read, self.nearest_rows);
        Ended {
            cost: self.budget.cost(self.fetches(), entries_read as f64),
            threshold: self.screen.threshold,
            budget: self.budget,
            entries_read,
            nearest_rows,
        }
    }

    /// Reads the source while `goes_on`, and then fetches every candidate that can win.
    pub(crate) fn finish(&mut self, goes_on: impl FnMut(&mut Self) -> bool) -> Result<(), GaveUp> {
        self.read_while(goes_on)?;
        self.fetch_likeliest()?;
        self.fetch_all()
    }

    pub(crate) fn read_while(
        &mut self,
        mut goes_on: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), GaveUp> {
        while goes_on(self) && self.source.advance(&mut self.screen) {
            let entries = self.screen.entries_read;
            if !std::mem::take(&mut self.screen.wants_fetches)
                && entries < self.checkpoint
                && !self.screen.is_full()
            {
                // Row security can be at work without a visible entry to show for it.
                self.afford(0.0)?;
                continue;
            }
            self.checkpoint = self.checkpoint.max(entries + entries / 2);
            self.fetch_likeliest()?;
            if self.screen.candidates.len() > self.screen.max_candidates / 2 {
                // Making room means fetching, so allow for the candidates among the unread entries.
                let waiting = self.screen.candidates.len() as f64;
                self.afford(waiting.max(0.5 * waiting * self.budget.entries / entries as f64))?;
                self.fetch_all()?;
            }
        }
        Ok(())
    }

    /// Fetches a few rows that look like winners, drops the candidates that they beat, and checks
    /// that the rest are affordable.
    pub(crate) fn fetch_likeliest(&mut self) -> Result<(), GaveUp> {
        let Some(wanted) = self.screen.threshold.wanted() else {
            return self.afford(self.screen.candidates.len() as f64);
        };
        let mut allowance = 2 * wanted + self.screen.entries_read / ENTRIES_PER_EARLY_FETCH;
        while allowance > 0 && !self.screen.candidates.is_empty() {
            let by_estimate = |candidate: &Candidate| candidate.estimate;
            let (candidates, had_bitmap) =
                (&mut self.screen.candidates, self.screen.allowed.is_some());
            let rest = candidates.len().saturating_sub(allowance.max(self.dead.len()));
            if rest > 0 {
                candidates.select_nth_unstable_by_key(rest - 1, by_estimate);
            }
            candidates[rest..].sort_unstable_by_key(by_estimate);
            while allowance > 0 && self.screen.candidates.len() > rest {
                let Screen { candidates, threshold, .. } = &mut self.screen;
                match candidates.pop_if(|candidate| threshold.admits(candidate.estimate)) {
                    Some(candidate) => allowance -= usize::from(self.fetch(candidate)),
                    None => allowance = 0,
                }
            }
            self.consider_bitmap()?;
            if !had_bitmap && self.screen.allowed.is_some() {
                allowance = 2 * wanted;
            }
        }
        let Screen { candidates, threshold, .. } = &mut self.screen;
        candidates.retain(|candidate| threshold.admits(candidate.bound));
        self.afford(self.screen.candidates.len() as f64)
    }

    /// Fetches every candidate that can still win, highest bound first.
    fn fetch_all(&mut self) -> Result<(), GaveUp> {
        let mut candidates = std::mem::take(&mut self.screen.candidates);
        candidates.sort_unstable_by(|a, b| b.bound.cmp(&a.bound).then(a.row.cmp(&b.row)));
        for candidate in candidates.drain(..) {
            if !self.screen.threshold.admits(candidate.bound) {
                break;
            }
            if !self.screen.excludes(candidate.row) {
                self.fetch(candidate);
                self.consider_bitmap()?;
            }
        }
        self.screen.candidates = candidates;
        Ok(())
    }

    /// False for a dead row that later scans will be spared. That work is not held against this one.
    fn fetch(&mut self, candidate: Candidate) -> bool {
        let fetched = self.rows.fetch(candidate.row);
        if matches!(fetched, Fetched::Dead) && self.source.can_mark_dead() {
            if self.dead.len() == DEAD_BATCH {
                self.report_dead();
            }
            self.dead.push((candidate.origin, candidate.row));
            return false;
        }
        self.fetched += 1;
        self.passed += usize::from(self.judge(candidate.row, fetched, true));
        true
    }

    fn report_dead(&mut self) {
        let rows = &mut *self.rows;
        self.source.mark_dead(&mut self.dead, &mut |row| matches!(rows.fetch(row), Fetched::Dead));
        self.dead.clear();
    }

    /// Keeps a fetched row if it is among the best so far. True if it passed the filter.
    pub(crate) fn judge(&mut self, row: RowId, fetched: Fetched, by_source: bool) -> bool {
        let Fetched::Passed(rank, group) = fetched else { return false };
        if let Some(found) = self.kept.as_mut().and_then(|kept| kept.get_mut(&row)) {
            if by_source != matches!(found, FoundBy::Source { .. }) {
                *found = FoundBy::Both;
            }
        } else if self.rows.keep_if_wanted(&mut self.screen.threshold, rank, group)
            && let Some(kept) = &mut self.kept
        {
            kept.insert(
                row,
                if by_source {
                    FoundBy::Source { closeness: self.rows.closeness() }
                } else {
                    FoundBy::Nearest { rank }
                },
            );
        }
        true
    }

    fn consider_bitmap(&mut self) -> Result<(), GaveUp> {
        let rejected = self.fetched - self.passed;
        if rejected >= REJECTIONS_WORTH_A_BITMAP
            && self.budget.bitmap_is_cheaper(self.pass_rate(), rejected as f64)
        {
            self.get_bitmap()
        } else {
            Ok(())
        }
    }

    /// From here on, passes over the rows that other indexes rule out. Their count also says what
    /// the ordinary plan costs.
    pub(crate) fn get_bitmap(&mut self) -> Result<(), GaveUp> {
        if std::mem::replace(&mut self.has_asked_for_bitmap, true) {
            return Ok(());
        }
        let Some(allowed) = self.rows.bitmap() else { return Ok(()) };
        self.budget.bitmap_rows = Some(allowed.count as f64);
        self.screen.candidates.retain(|candidate| allowed.may_hold(candidate.row));
        self.screen.allowed = Some(allowed);
        (self.fetched, self.passed) = (0, 0);
        let (wanted, unread) = (
            self.screen.threshold.wanted().unwrap_or(0),
            self.budget.entries - self.screen.entries_read as f64,
        );
        // The ordinary plan would have to build the bitmap again, and a search may stop early.
        let cost = 0.75 * self.budget.cost_with_bitmap(wanted as f64, unread);
        if cost <= self.budget.ordinary(1.0).max(budget::ALLOWANCE) { Ok(()) } else { Err(GaveUp) }
    }

    /// The share of fetched rows that were visible and passed the filter.
    pub(crate) fn pass_rate(&self) -> f64 {
        (self.passed + 1) as f64 / (self.fetched + 1) as f64
    }

    fn fetches(&self) -> f64 {
        let (lookups, with_fetch) = self.screen.lookup_work();
        (self.fetched + with_fetch) as f64 + lookups as f64 * budget::LOOKUP
    }

    fn afford(&mut self, more_fetches: f64) -> Result<(), GaveUp> {
        let affords = |this: &Self, fetches: f64| {
            this.budget.affords(this.fetches() + fetches, 0.0, this.pass_rate())
        };
        if affords(self, more_fetches) {
            return Ok(());
        }
        // The bitmap may rule out most candidates, or show the ordinary plan to be dearer than was thought.
        let before = self.screen.candidates.len().max(1) as f64;
        self.get_bitmap()?;
        let left = self.screen.candidates.len().max(1) as f64 / before;
        if affords(self, more_fetches * left) { Ok(()) } else { Err(GaveUp) }
    }
}
