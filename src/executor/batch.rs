//! Fills one batch: by a search of the index or, where that gives up, by the ordinary plan.
//!
//! A search keeps within `work_mem`. The sort has a quarter, the threshold and the candidates
//! share a half, and the source, the bitmap and the look-ups share the rest.

use quant::sketch::Metric;
use topk::{Approximation, GaveUp, Interval, Screen, Search, Threshold, expected_fetches};

use super::lookups::Lookups;
use super::rows::{Output, TableRows};
use super::{Executor, Run};
use crate::pg::executor::{Explain, Failed};
use crate::pg::{error, settings};
use crate::plan::TimeType;
use crate::sources::{self, KeyValues, Request, VectorIndexSearch};

/// A table with fewer rows is read sooner than a search is set up.
pub const SMALL_TABLE: f64 = 300.0;
/// The searches of a cursor may cost this share of the ordinary plan, which it may need in the end.
const SHARE_BEFORE_ORDINARY: f64 = 0.12;
/// No two vectors that an index can bound have a greater dot product or distance.
const GREATEST_CLOSENESS: f64 = 2e24;

/// What EXPLAIN ANALYZE shows, over all runs of the scan.
#[derive(Default)]
pub struct Counts {
    entries_read: usize,
    pub rows_fetched: usize,
    nearest_rows: usize,
    table_scans: usize,
    ordinary_plans: usize,
}

impl Counts {
    pub fn explain(&self, explain: &Explain, is_approximate: bool) {
        explain.count(c"Entries Read", self.entries_read);
        explain.count(c"Rows Fetched", self.rows_fetched - self.nearest_rows);
        let optional = [
            (c"Rows from Vector Index", self.nearest_rows, is_approximate),
            (c"Table Sweeps", self.table_scans, false),
            (c"Ordinary Plans", self.ordinary_plans, false),
        ];
        for (label, count, _) in optional.into_iter().filter(|line| line.1 > 0 || line.2) {
            explain.count(label, count);
        }
    }
}

impl Executor<'_> {
    pub(super) fn fill_batch(&mut self, mut run: Run) -> Run {
        error::or_raise(rank::memory::check());
        let mut output = self.output.take().unwrap_or_else(|| Output::new(self.node, &self.spec));
        let searched = self
            .is_worth_searching(&run)
            .then(|| self.search(&mut run, &mut output).ok())
            .flatten();
        run.threshold = searched.filter(|_| !output.has_null_in_group).unwrap_or_else(|| {
            run.spent = f64::INFINITY;
            // With no limit in sight, this batch should be the last.
            let is_limited = self.limit.is_some()
                || self.spec.estimates.is_limited && run.threshold.is_first_batch();
            let threshold = if is_limited && !output.has_null_in_group {
                run.threshold.clone()
            } else {
                run.threshold.unlimited()
            };
            let threshold = self.run_ordinary_plan(&run, threshold, &mut output);
            if output.has_null_in_group && threshold.wanted().is_some() {
                self.run_ordinary_plan(&run, threshold.unlimited(), &mut output)
            } else {
                threshold
            }
        });
        self.node.end_fetches();
        if let Some(parameter) = self.shared() {
            self.node.share(parameter, run.threshold.clone());
        }
        self.output = Some(output);
        run
    }

    fn is_worth_searching(&self, Run { threshold, budget, spent, .. }: &Run) -> bool {
        // A partition may have nothing that can win, which a search sees at once.
        let is_small = budget.table_rows < SMALL_TABLE
            && self.shared().is_none()
            && settings::table_scans_allowed();
        let fetches = match threshold.wanted() {
            Some(wanted) => expected_fetches(wanted as f64),
            // The filter may leave few rows.
            None if self.spec.estimates.wanted.is_none() && threshold.is_first_batch() => 0.0,
            None => f64::MAX,
        };
        let is_affordable = budget.affords(fetches.min(budget.entries), 0.0, 1.0);
        let is_late = *spent > 0.0
            && 2.0 * spent + fetches
                > (SHARE_BEFORE_ORDINARY * budget.ordinary(1.0)).max(topk::ALLOWANCE);
        !is_small && is_affordable && !is_late
    }

    /// How many rows the sort must keep, where rows that tie with the last do not matter.
    fn sort_bound(&self, threshold: &Threshold) -> Option<usize> {
        threshold.wanted().filter(|_| self.limit.as_ref().is_some_and(|limit| !limit.ties))
    }

    /// Bad inputs are left to the ordinary plan, which fails on them only if the unindexed query would.
    fn search(&mut self, run: &mut Run, output: &mut Output) -> Result<Threshold, GaveUp> {
        let (node, spec, memory) = (self.node, &self.spec, settings::work_mem_bytes());
        let unusable = |Failed| GaveUp;
        let query = node.fixed(spec.distance.query).map_err(unusable)?.ok_or(GaveUp)?;
        let keys: Vec<_> = spec
            .narrowing
            .keys
            .iter()
            .map(|key| KeyValues::new(node, key))
            .collect::<Result<_, _>>()
            .map_err(unusable)?;
        let mut lookups = Lookups::new(node, spec, memory / 16).map_err(unusable)?;
        let metric = spec.distance.function.metric().expect("the planner checks it");
        let request = Request {
            node,
            spec,
            index: &self.indexes[0],
            query: &spec.distance.vector_type.read(query.get()),
            metric,
            keys: &keys,
            memory_bytes: memory / 16,
        };

        let mut threshold = run.threshold.clone();
        output.start(memory / 4, self.sort_bound(&threshold));
        let (is_approximate, partitions) =
            (self.is_approximate(), self.limit.as_ref().map_or(1, |limit| limit.scans));
        let mut rows =
            TableRows { node, spec, output, counts: &mut self.counts, memory_bytes: memory / 8 };
        if let Some(matches) = spec.children.matches {
            node.scan_child(matches, spec.per_outer_row, || {
                run.spent += 1.0;
                rows.offer_current(&mut threshold);
            });
        }
        let possible = match metric {
            Metric::Cosine => Interval::new(-1.0, 1.0),
            Metric::Dot => Interval::new(-GREATEST_CLOSENESS, GREATEST_CLOSENESS),
            Metric::L2 => Interval::new(-GREATEST_CLOSENESS, 0.0),
        };
        let candidates =
            (memory / 2).saturating_sub(threshold.wanted().unwrap_or(0) * Threshold::BYTES_PER_ROW);
        let screen = Screen::new(
            &spec.formula,
            &mut lookups,
            &run.zone,
            possible,
            threshold,
            spec.defers_errors,
            candidates,
        );
        let searched = sources::with_source(&request, |source| {
            let mut search = Search::new(screen, source, &mut rows, run.budget);
            let outcome =
                match spec.vector_index.as_ref().zip(spec.index.time).filter(|_| is_approximate) {
                    None => search.exact(),
                    Some((index, (time, time_type))) => {
                        let index = &mut VectorIndexSearch {
                            node,
                            oid: index.oid,
                            is_hnsw: index.is_hnsw,
                            query: query.get(),
                            dimensions: request.query.len(),
                            table_rows: run.budget.table_rows,
                        };
                        search.approximate(Approximation {
                            index,
                            time_column: (time, time_type == TimeType::Date),
                            partitions: partitions as f64,
                        })
                    }
                };
            (outcome, search.end())
        });
        let (outcome, ended) = searched.map_err(unusable)?;
        (run.budget, run.spent) = (ended.budget, run.spent + ended.cost);
        self.counts.entries_read += ended.entries_read;
        self.counts.nearest_rows += ended.nearest_rows;
        self.indexes[0].count_search(ended.entries_read);
        outcome.map(|()| ended.threshold)
    }

    fn run_ordinary_plan(
        &mut self,
        run: &Run,
        mut threshold: Threshold,
        output: &mut Output,
    ) -> Threshold {
        let (node, spec) = (self.node, &self.spec);
        output.start(
            settings::work_mem_bytes() / 4 * if threshold.wanted().is_some() { 3 } else { 4 },
            self.sort_bound(&threshold),
        );
        // A bitmap that has been counted says better than the planner could which plan is cheaper.
        let child = match run.budget.bitmap_rows {
            Some(_) if run.budget.bitmap_scan_is_cheapest() => spec.children.bitmap,
            _ => spec.children.ordinary,
        };
        *if child.is_some() {
            &mut self.counts.ordinary_plans
        } else {
            &mut self.counts.table_scans
        } += 1;
        let mut rows = TableRows { node, spec, output, counts: &mut self.counts, memory_bytes: 0 };
        match child {
            Some(child) => {
                node.scan_child(child, spec.per_outer_row, || rows.offer_current(&mut threshold))
            }
            None => node.scan_table(|| rows.offer_current(&mut threshold)),
        }
        threshold
    }
}
