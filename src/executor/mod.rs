//! Runs a DecayScan.
//!
//! A scan works in batches. Each finds the best so many rows that earlier ones have not returned,
//! sorts them and hands them out. Under a plain LIMIT one batch is all; a join or a cursor that
//! reads on gets larger ones. A batch searches the index, unless the ordinary plan would be faster.

mod batch;
mod lookups;
mod rows;

use topk::{Budget, Threshold};

use batch::Counts;
pub use batch::SMALL_TABLE;
use rows::Output;

use crate::pg::executor::{Explain, Next, Provider, Scan, ScanState};
use crate::pg::plan_data::PlanData;
use crate::pg::table::Index;
use crate::pg::zone::SessionZone;
use crate::pg::{catalog, settings};
use crate::plan::{HardLimit, Spec};

/// Each batch wants this many times the rows of the one before.
const GROWTH: usize = 8;

pub struct DecayScan;

/// What lasts from one batch to the next.
struct Run {
    threshold: Threshold,
    budget: Budget,
    /// What the searches have cost so far. It is infinite once one has given up.
    spent: f64,
    /// The session's zone at the first batch. Ranks must not move between batches.
    zone: SessionZone,
}

struct Executor<'q> {
    node: &'q ScanState<'q>,
    spec: Spec,
    limit: Option<HardLimit>,
    /// The searched index, and then every other that the plan may read. None can be dropped meanwhile.
    indexes: Vec<Index>,
    /// Made for the first row, so that a partition that is never run costs little.
    output: Option<Output<'q>>,
    run: Option<Run>,
    counts: Counts,
}

impl Provider for DecayScan {
    fn begin<'q>(node: &'q ScanState<'q>, data: &PlanData<'q>) -> Box<dyn Scan + 'q> {
        let spec: Spec = data.document(0).expect("every plan has a spec");
        let indexes = [spec.index.oid]
            .into_iter()
            .chain(spec.vector_index.as_ref().map(|index| index.oid))
            .chain(spec.children.indexes.iter().copied());
        Box::new(Executor {
            node,
            // A recheck shares the parameters of the run that it interrupts, and must leave them alone.
            limit: data.document(1).filter(|_| !node.is_recheck()),
            indexes: indexes
                .filter(|_| !node.is_explain_only())
                .map(|oid| Index::open(oid.into()))
                .collect(),
            spec,
            output: None,
            run: None,
            counts: Counts::default(),
        })
    }
}

impl Scan for Executor<'_> {
    fn next(&mut self) -> Next {
        loop {
            let run = match (&self.run, &mut self.output) {
                (Some(run), Some(output)) => {
                    let next = output.next(&self.spec, run.threshold.last());
                    let wanted = run
                        .threshold
                        .wanted()
                        .and_then(|wanted| affordable(wanted.saturating_mul(GROWTH)));
                    match run
                        .threshold
                        .next_batch(wanted)
                        .filter(|_| matches!(next, Next::End) && self.limit.is_none())
                    {
                        Some(threshold) => {
                            Run { threshold, ..self.run.take().expect("matched above") }
                        }
                        None => return next,
                    }
                }
                _ => self.start(),
            };
            let zone = (!run.zone.is_current()).then(|| run.zone.name());
            self.run = Some(match zone {
                None => self.fill_batch(run),
                Some(zone) => settings::with(&[(c"timezone", &zone)], || self.fill_batch(run)),
            });
        }
    }

    fn rescan(&mut self) {
        self.run = None;
        self.output.iter_mut().for_each(Output::clear);
        if let Some(parameter) = self.shared() {
            self.node.withdraw_shared(parameter);
        }
    }

    fn explain(&self, explain: &Explain) {
        explain.text(c"Index", &catalog::relation_name(self.spec.index.oid.into()));
        let vector_index = self.spec.vector_index.as_ref().filter(|_| self.is_approximate());
        explain.text(c"Mode", if vector_index.is_some() { "approximate" } else { "exact" });
        if let Some(index) = vector_index {
            explain.text(c"Vector Index", &catalog::relation_name(index.oid.into()));
        }
        if explain.analyzed {
            self.counts.explain(explain, vector_index.is_some());
        }
    }
}

impl Executor<'_> {
    fn shared(&self) -> Option<usize> {
        self.limit.as_ref()?.shared
    }

    /// A later batch could find a better row that an approximate one missed, and could neither
    /// return it in order nor leave it out. So only a scan of one batch is approximate.
    fn is_approximate(&self) -> bool {
        self.limit.is_some() && settings::approximate()
    }

    fn start(&mut self) -> Run {
        let (node, estimates) = (self.node, &self.spec.estimates);
        node.start_run();
        let threshold = match &self.limit {
            Some(limit) => {
                // The Limit node has evaluated both already, and raised any error.
                let rows = |id| node.fixed(id).ok()?.map(|rows| rows.get().int64().max(0) as usize);
                let wanted = rows(limit.count)
                    .map(|count| count.saturating_add(limit.offset.and_then(rows).unwrap_or(0)));
                let ties = limit.ties || rows::ranks_may_tie(&self.spec);
                limit
                    .shared
                    .and_then(|parameter| node.take_shared(parameter))
                    .unwrap_or_else(|| Threshold::new(wanted.and_then(affordable), ties))
            }
            None => {
                node.freeze_inputs();
                Threshold::new(estimates.wanted.and_then(affordable), true)
            }
        };
        let table_rows = node.table_pages() as f64 * estimates.rows_per_page;
        Run {
            threshold,
            budget: estimates.budget(table_rows),
            spent: 0.0,
            zone: SessionZone::current(),
        }
    }
}

/// `None`, which wants every row, if so many ranks would take too much of `work_mem`.
fn affordable(wanted: usize) -> Option<usize> {
    (wanted <= settings::work_mem_bytes() / 4 / Threshold::BYTES_PER_ROW).then_some(wanted)
}
