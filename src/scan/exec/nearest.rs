//! Approximate mode: old rows come from a pgvector index, so the walk can stop early.

use super::search::Judge;
use super::sieve::Sieve;
use crate::pg::settings;
use crate::pg::value::Value;
use crate::scan::spec::{Spec, VectorIndex};

pub struct Nearest<'a> {
    pub spec: &'a Spec,
    pub index: &'a VectorIndex,
    pub query: Value<'static>,
}

impl Nearest<'_> {
    pub fn is_due(&self, entries_read: usize) -> bool {
        entries_read >= 256
    }

    pub fn consult(self, judge: &mut Judge, _sieve: &Sieve, _unread: f64) -> f64 {
        let depth = settings::integer(c"hnsw.ef_search").unwrap_or(40);
        let (node, sim) = (judge.programs.node, judge.programs.get(self.spec.sim));
        let (mut cap, mut left) = (1.0f64, depth);
        settings::with_integer(c"hnsw.ef_search", depth, || {
            node.visit_nearest(
                self.index.oid.into(),
                self.index.function.into(),
                self.query,
                || {
                    judge.counts.nearest_rows += 1;
                    if judge.judge_current() {
                        cap = cap.min(node.eval(sim).map_or(1.0, Value::float));
                    }
                    left -= 1;
                    left > 0
                },
            );
        });
        cap
    }
}
