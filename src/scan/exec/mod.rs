//! Runs a DecayScan.
//!
//! A scan works in rounds. Each finds the best so many rows that earlier rounds have not returned,
//! sorts them and hands them out. Under a plain LIMIT one round is all; a join or a cursor that
//! reads on gets larger ones. A round searches the index, unless that would fetch so many rows
//! that a sweep of the table is faster.

pub mod budget;
mod inputs;
mod judge;
mod nearest;
mod range;
mod round;
mod search;
mod sieve;
mod walk;

use rank::top::TopScores;

use inputs::{Inputs, Programs};
use judge::Judge;
use nearest::Nearest;
use round::{Goal, Round};
use search::Search;

use super::spec::{HardLimit, Spec};
use crate::pg::btree::BTree;
use crate::pg::custom_scan::{Explain, Next, Provider};
use crate::pg::node::Node;
use crate::pg::paths::PlanData;
use crate::pg::sort::Layout;
use crate::pg::{catalog, settings};

/// Each round wants this many times the rows of the one before.
const GROWTH: usize = 8;

/// What EXPLAIN ANALYZE shows, over all runs of the scan.
#[derive(Default)]
pub struct Counts {
    entries_read: usize,
    rows_fetched: usize,
    nearest_rows: usize,
    sweeps: usize,
}

pub struct Scan {
    spec: Spec,
    limit: Option<HardLimit>,
    programs: Programs,
    /// Stands in for `programs` during a run that may have several rounds.
    frozen: Option<Programs>,
    /// Made for the first row, so that a partition that is never run costs nothing.
    tools: Option<(BTree, Layout)>,
    /// The round whose rows are being handed out.
    round: Option<Round>,
    /// Whether a round of this run has swept the table.
    swept: bool,
    counts: Counts,
}

impl Provider for Scan {
    fn begin(node: Node, data: PlanData) -> Self {
        let spec = data.document(0).expect("every plan has a spec");
        // A recheck shares the parameters of the run that it interrupts, and must leave them alone.
        let limit = data.document(1).filter(|_| !node.is_recheck());
        Self {
            spec,
            limit,
            programs: Programs::new(node, data),
            frozen: None,
            tools: None,
            round: None,
            swept: false,
            counts: Counts::default(),
        }
    }

    fn next(&mut self) -> Next {
        loop {
            let goal = match self.round.as_mut().zip(self.tools.as_ref()) {
                None => {
                    self.frozen = self.limit.is_none().then(|| self.programs.frozen(&self.spec));
                    self.first_goal()
                }
                Some((round, (_, layout))) => {
                    match (round.emit(layout), round.cutoff().zip(round.goal.top.as_ref())) {
                        (Next::End, Some((ceiling, top)))
                            if self.limit.is_none() && ceiling > f64::NEG_INFINITY =>
                        {
                            Goal {
                                top: top_scores(top.wanted().saturating_mul(GROWTH))
                                    .filter(|_| !self.swept),
                                ties: true,
                                ceiling,
                            }
                        }
                        (next, _) => return next,
                    }
                }
            };
            self.round = None;
            self.round = Some(self.run(goal));
        }
    }

    fn rescan(&mut self) {
        self.round = None;
        self.swept = false;
        if let Some(parameter) = self.shared() {
            self.programs.node.revoke::<Option<TopScores>>(parameter);
        }
    }

    fn explain(&self, explain: &Explain) {
        explain.text(c"Index", &catalog::relation_name(self.spec.index.into()));
        let vector_index = self.spec.vector_index.as_ref().filter(|_| self.is_approximate());
        explain.text(c"Mode", if vector_index.is_some() { "approximate" } else { "exact" });
        if let Some(index) = vector_index {
            explain.text(c"Vector Index", &catalog::relation_name(index.oid.into()));
        }
        if explain.analyzed {
            explain.count(c"Entries Read", self.counts.entries_read);
            explain.count(c"Rows Fetched", self.counts.rows_fetched);
            if vector_index.is_some() {
                explain.count(c"Rows from Vector Index", self.counts.nearest_rows);
            }
            if self.counts.sweeps > 0 {
                explain.count(c"Table Sweeps", self.counts.sweeps);
            }
        }
    }
}

impl Scan {
    fn shared(&self) -> Option<usize> {
        self.limit.as_ref()?.shared
    }

    /// A later round could find a better row that an approximate one missed, and could neither
    /// return it in order nor leave it out. So only a scan of one round is approximate.
    fn is_approximate(&self) -> bool {
        self.limit.is_some() && settings::approximate()
    }

    fn first_goal(&self) -> Goal {
        let Some(limit) = &self.limit else {
            let wanted = self
                .spec
                .expected_rows
                .map_or(budget::FIRST_BATCH, |rows| rows.saturating_add(rows / 2 + 4));
            return Goal { top: top_scores(wanted), ties: true, ceiling: f64::INFINITY };
        };
        let rows = |id| self.programs.eval(id).map(|rows| rows.int64().max(0) as usize);
        let wanted = rows(limit.count)
            .map(|count| count.saturating_add(limit.offset.and_then(rows).unwrap_or(0)));
        let inherited = limit.shared.and_then(|parameter| self.programs.node.inherit(parameter));
        Goal {
            top: inherited.unwrap_or_else(|| wanted.and_then(top_scores)),
            ties: limit.ties,
            ceiling: f64::INFINITY,
        }
    }

    fn run(&mut self, goal: Goal) -> Round {
        let (spec, programs, node) =
            (&self.spec, self.frozen.as_ref().unwrap_or(&self.programs), self.programs.node);
        let shared = self.shared();
        let winners = self.limit.as_ref().zip(goal.top.as_ref()).filter(|_| self.is_approximate());
        let winners = winners
            .map(|(limit, top)| (top.wanted() as f64 / limit.scans as f64, limit.scans as f64));
        let (tree, layout) = self.tools.get_or_insert_with(|| {
            (
                BTree::open(node, spec.index.into(), spec.time_column),
                Layout::new(node, self.programs.data.expr(spec.score)),
            )
        });
        let score = programs.get(spec.score);
        let table_rows = node.table_pages() * spec.rows_per_page;
        let range_rows = table_rows * spec.range_share;
        let fetches =
            goal.top.as_ref().map_or(f64::MAX, |top| budget::expected_fetches(top.wanted() as f64));
        // A partition may have nothing that can win, which a walk sees at once.
        let is_small =
            table_rows < budget::SMALL_TABLE && shared.is_none() && settings::table_scans_allowed();
        let affordable =
            !is_small && fetches.min(range_rows) <= budget::fetches_worth_a_sweep(table_rows, 1.0);

        // Bad inputs are left to the sweep, which fails on them only if the unindexed query would.
        let searched = affordable
            .then(|| Inputs::new(programs, spec, tree).ok())
            .flatten()
            .and_then(|mut inputs| {
                let mut round = Round::new(
                    goal.clone(),
                    score,
                    layout,
                    inputs.score_floor,
                    settings::work_mem_bytes() / 2,
                );
                let judge = Judge::new(programs, layout, &mut round, &mut self.counts, table_rows);
                let nearest = spec.vector_index.as_ref().zip(inputs.query).zip(winners);
                let nearest = nearest.map(|((index, query), (winners, partitions))| Nearest {
                    spec,
                    index,
                    query,
                    table_rows,
                    winners,
                    partitions,
                });
                let mut search = Search::new(judge, tree, &mut inputs, range_rows);
                let outcome = match &nearest {
                    Some(nearest) => search.approximate(nearest),
                    None => search.exact(),
                };
                drop(search);
                self.counts.entries_read += inputs.sieve.entries_read;
                tree.count_scan(inputs.sieve.entries_read);
                outcome.ok().map(|()| round)
            });
        let mut round = searched.unwrap_or_else(|| {
            self.swept = true;
            self.counts.sweeps += 1;
            // With no limit in sight, this sweep should be the only one.
            let top = goal.top.filter(|_| self.limit.is_some() || spec.expected_rows.is_some());
            let mut round = Round::new(
                Goal { top, ..goal },
                score,
                layout,
                f64::NEG_INFINITY,
                settings::work_mem_bytes() / 8 * 7,
            );
            node.sweep(|| _ = round.consider(node, layout));
            round
        });
        round.finish();
        if let Some(parameter) = shared {
            node.bequeath(parameter, round.goal.top.clone());
        }
        round
    }
}

/// `None`, which wants every row, if so many scores would take too much of `work_mem`.
fn top_scores(wanted: usize) -> Option<TopScores> {
    (wanted <= settings::work_mem_bytes() / 8 / size_of::<f64>())
        .then(|| TopScores::new(wanted.max(1)))
}
