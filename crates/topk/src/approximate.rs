//! Approximate mode: old rows come from a nearest-neighbour index, so the source can stop early.
//!
//! Such an index misses some rows, and fewer the deeper it searches. That costs recall only in
//! winners that the source does not reach. So the search guesses their share from how much recency
//! counts, and goes as deep as that demands. Then it counts them, and goes deeper if it guessed too
//! low, or if the source shows that the index missed one of the nearest rows. Whenever reading the
//! rest of the source is cheaper, it does that instead, and is exact.

use bound::Interval;

use crate::budget::GaveUp;
use crate::inputs::Summary;
use crate::row_set::RowId;
use crate::screen::Region;
use crate::search::{FoundBy, Search};

/// The expected share of the true top k that a search may miss.
const TOLERATED_LOSS: f64 = 0.005;
/// Searching `d` rows deep for each wanted row misses about `MISS_RATE * d^-MISS_DECAY` of them,
/// as measured with HNSW's default options on a million MiniLM vectors.
const MISS_RATE: f64 = 0.28;
const MISS_DECAY: f64 = 0.7;
const SHALLOW_DEPTH_PER_ROW: f64 = 2.0;
/// A shallower search of a whole table ends far from the query, however few rows are wanted.
/// Old partitions share that depth.
const LEAST_DEPTH: f64 = 20.0;
const LEAST_PARTITION_DEPTH: f64 = 4.0;
/// The index is trusted to have found every row that it searched this many times past.
const DEPTH_PER_TRUSTED_ROW: f64 = 30.0;
/// The largest `hnsw.ef_search`.
const GREATEST_DEPTH: f64 = 1000.0;
/// Where being new is worth this much closeness, hardly any winner is old.
const DECISIVE_ADVANTAGE: f64 = 0.5;
/// A search is repeated only if it should have been this much deeper, which doubles its loss.
const WORTH_ANOTHER_SEARCH: f64 = 2.5;
/// A day and a time before any note's, in the units of a date and of a timestamp.
const LONG_AGO: [f64; 2] = [-1e5, -1e5 * bound::DAY];

/// A nearest-neighbour index.
pub trait Nearest {
    /// About the `depth` closest rows, closest first.
    fn search(&mut self, depth: usize) -> Vec<RowId>;
    /// What that costs, in fetches.
    fn cost(&self, depth: f64) -> f64;
}

pub struct Approximation<'a> {
    pub index: &'a mut dyn Nearest,
    /// The source's column of time, and whether that holds dates.
    pub time_column: (usize, bool),
    /// How many tables or partitions share the wanted rows.
    pub partitions: f64,
}

impl Search<'_, '_> {
    /// Keeps as many rows as [`Search::exact`], but may miss a few of the best.
    pub fn approximate(&mut self, mut how: Approximation) -> Result<(), GaveUp> {
        self.kept = Some(Default::default());
        if self.budget.starts_with_bitmap {
            self.get_bitmap()?;
        }
        // The newest entries show how selective the filter is, and may leave old rows no chance.
        self.read_while(|search| {
            search.screen.entries_read == 0 || search.source.frontier().is_none()
        })?;
        self.fetch_likeliest()?;
        let winners = self.screen.threshold.wanted().unwrap_or(1) as f64 / how.partitions;
        let (mut share, mut depth, mut missed) = (None, 0f64, false);
        loop {
            let Some((advantage, recency)) = self.advantage_of_new_rows(how.time_column) else {
                return self.exact();
            };
            let share_unread =
                *share.get_or_insert((1.0 - advantage / DECISIVE_ADVANTAGE).max(0.0).powf(1.5));
            let allowed = self
                .screen
                .allowed
                .as_ref()
                .map_or(self.budget.entries, |allowed| allowed.count as f64);
            let useful = self.pass_rate()
                * (allowed.min(self.budget.entries) / self.budget.table_rows).min(1.0);
            let depth_for = |share: f64| {
                (share.min(1.0) * MISS_RATE / TOLERATED_LOSS)
                    .powf(1.0 / MISS_DECAY)
                    .max(SHALLOW_DEPTH_PER_ROW)
                    * winners
                    / useful
            };
            // A search that ends far from the query loses most where recent rows are still unread.
            let least =
                (LEAST_DEPTH * recency.max(1.0 / how.partitions)).max(LEAST_PARTITION_DEPTH);
            let after_miss = if missed { (4.0 * depth).min(GREATEST_DEPTH) } else { 0.0 };
            let needed = depth_for(share_unread).max(least).max(after_miss).ceil();
            if needed <= WORTH_ANOTHER_SEARCH * depth {
                return Ok(());
            }
            // A search that cannot be as deep as it should must at least reach well past the winners.
            let unread =
                (self.budget.entries - self.screen.entries_read as f64) * self.budget.entry_cost;
            if how.index.cost(needed) >= unread || 4.0 * depth_for(0.0) > GREATEST_DEPTH {
                return self.exact();
            }
            depth = needed;
            let limit = self.add_nearest(&mut how, depth.min(GREATEST_DEPTH), winners);
            self.finish(|search| {
                search.source.frontier().is_none_or(|columns| {
                    search
                        .screen
                        .may_win_within(Region { columns: &columns, has_odd_vectors: true }, limit)
                })
            })?;
            let (kept, last) =
                (self.kept.iter().flat_map(|kept| kept.values()), self.screen.threshold.last());
            let unread_winners = kept
                .clone()
                .filter(|found| matches!(found, FoundBy::Nearest { rank } if Some(*rank) >= last));
            share = Some(unread_winners.count() as f64 / winners);
            missed = kept
                .into_iter()
                .any(|found| matches!(found, FoundBy::Source { closeness } if *closeness > limit));
        }
    }

    /// How much closer a very old row must be than a new one to win, and how much of that advantage
    /// the best unread rows have, from 0 to 1. `None` if very old rows cannot win, or can however far they are.
    fn advantage_of_new_rows(&mut self, (time, is_date): (usize, bool)) -> Option<(f64, f64)> {
        let mut columns = self.source.frontier()?;
        let mut needed = |summary: Summary<'static>| {
            columns[time] = summary;
            self.screen.closeness_needed(Region { columns: &columns, has_odd_vectors: true })
        };
        let now = self.source.frontier().and_then(|columns| match columns[time] {
            Summary::Range(range) => Some(Summary::Range(range)),
            _ => None,
        });
        let unread = needed(now.unwrap_or(Summary::Unknown));
        let new = needed(Summary::Range(Interval::new(f64::MIN, f64::MAX)));
        let old = needed(Summary::Range(Interval::point(LONG_AGO[usize::from(!is_date)])));
        let region = Region { columns: &columns, has_odd_vectors: true };
        let closeness_decides = self.screen.may_win_within(region, f64::INFINITY)
            && !self.screen.may_win_within(region, f64::NEG_INFINITY);
        (closeness_decides || self.screen.threshold.last().is_none())
            .then(|| (old - new, if old > new { (old - unread) / (old - new) } else { 1.0 }))
    }

    /// Offers the nearest rows. Returns the closeness that other rows are taken not to exceed.
    fn add_nearest(&mut self, how: &mut Approximation, depth: f64, winners: f64) -> f64 {
        // Further rows would give a lower limit and less to read, but the index misses more around them.
        let mut trusted = (winners / 2.0).max(depth / DEPTH_PER_TRUSTED_ROW).ceil() as usize;
        let mut limit = f64::INFINITY;
        for row in how.index.search(depth as usize) {
            self.nearest_rows += 1;
            let fetched = self.rows.fetch(row);
            if self.judge(row, fetched, false) && trusted > 0 {
                trusted -= 1;
                limit = limit.min(self.rows.closeness());
            }
        }
        limit
    }
}
