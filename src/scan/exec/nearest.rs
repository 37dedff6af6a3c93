//! Approximate mode: old rows come from a pgvector index, so the walk can stop early.
//!
//! A vector index misses some rows, and fewer the deeper it searches. That costs recall only in
//! winners that the walk does not reach. So a search guesses their share from how much recency
//! counts, and goes as deep as that demands. Then it counts them, and goes deeper if it guessed too
//! low, or if the walk shows that the index missed one of the nearest rows. Whenever finishing the
//! walk is cheaper, it does that instead, and is exact.

use super::judge::Judge;
use crate::pg::node::Node;
use crate::pg::settings;
use crate::pg::value::Value;
use crate::scan::spec::{Spec, VectorIndex};

/// The expected share of the true top k that a scan may miss.
const TOLERATED_LOSS: f64 = 0.005;
/// Searching `d` rows deep for each wanted row misses about `MISS_RATE * d^-MISS_DECAY` of them,
/// as measured with HNSW's default options on a million MiniLM vectors.
const MISS_RATE: f64 = 0.28;
const MISS_DECAY: f64 = 0.7;
const SHALLOW_DEPTH_PER_ROW: f64 = 2.0;
/// A shallower search of a whole table gets lost, however few rows are wanted. Old partitions share it.
const LEAST_DEPTH: f64 = 20.0;
const LEAST_PARTITION_DEPTH: f64 = 4.0;
/// The cap is the similarity of a row that the search went this many times past.
const DEPTH_PER_CAPPING_ROW: f64 = 30.0;
/// The largest `hnsw.ef_search`.
const GREATEST_DEPTH: f64 = 1000.0;
/// What a search of HNSW costs, and each row of its depth, in entries that the walk reads meanwhile.
const ENTRIES_PER_SEARCH: f64 = 4000.0;
const ENTRIES_PER_DEPTH: f64 = 850.0;
/// The depth that probing every list of IVFFlat stands for, and the entries that one of its rows costs.
const IVFFLAT_FULL_DEPTH: f64 = 1500.0;
const ENTRIES_PER_IVFFLAT_ROW: f64 = 8.0;

pub struct Nearest<'a> {
    pub spec: &'a Spec,
    pub index: &'a VectorIndex,
    pub query: Value<'static>,
    pub table_rows: f64,
    /// How many winners this table is expected to hold. A partition holds a part of them.
    pub winners: f64,
    pub partitions: f64,
}

impl Nearest<'_> {
    /// How deep to search if this `share` of the winners is beyond the walk's reach.
    /// No unread row is more recent than `recency`.
    pub fn depth(&self, share: f64, pass_rate: f64, recency: f64) -> f64 {
        let per_row = (share.min(1.0) * MISS_RATE / TOLERATED_LOSS)
            .powf(1.0 / MISS_DECAY)
            .max(SHALLOW_DEPTH_PER_ROW);
        // A lost search sets too low a cap, and that loses most where recent rows are still unread.
        let least = (LEAST_DEPTH * recency.max(1.0 / self.partitions)).max(LEAST_PARTITION_DEPTH);
        (per_row * self.winners / (pass_rate * self.spec.range_share.min(1.0))).max(least).ceil()
    }

    /// How deep to search once a search of this `depth` has got lost.
    pub fn depth_after_loss(depth: f64) -> f64 {
        (4.0 * depth).min(GREATEST_DEPTH)
    }

    /// Whether a search that deep is cheaper than walking `entries`. One that cannot be as deep
    /// as it should must at least reach well past the winners.
    pub fn pays(&self, depth: f64, pass_rate: f64, entries: f64) -> bool {
        let cost = match self.index.is_hnsw {
            true => ENTRIES_PER_SEARCH + depth * ENTRIES_PER_DEPTH,
            false => depth / IVFFLAT_FULL_DEPTH * self.table_rows * ENTRIES_PER_IVFFLAT_ROW,
        };
        cost < entries && self.depth(0.0, pass_rate, 0.0) * 4.0 <= GREATEST_DEPTH
    }

    /// Offers the nearest rows to the judge. Returns the similarity that other rows are taken not to exceed.
    pub fn consult(&self, judge: &mut Judge, depth: f64) -> f64 {
        let (node, sim) = (judge.programs.node, judge.programs.get(self.spec.sim));
        let (setting, value) = self.setting(node, depth.min(GREATEST_DEPTH));
        let mut left = depth.min(GREATEST_DEPTH) as usize;
        // The further rows would give a lower cap and a shorter walk, but the index misses more around them.
        let capping_rows = (self.winners / 2.0).max(left as f64 / DEPTH_PER_CAPPING_ROW);
        let (mut cap, mut capping_rows) = (1.0, capping_rows.ceil() as usize);
        settings::with(&[(setting, &value.to_string())], || {
            node.visit_nearest(
                self.index.oid.into(),
                self.index.function.into(),
                self.query,
                || {
                    if judge.judge_nearest() && capping_rows > 0 {
                        capping_rows -= 1;
                        cap = node.eval(sim).map_or(1.0, Value::float).min(cap);
                    }
                    left -= 1;
                    left > 0
                },
            );
        });
        cap
    }

    fn setting(&self, node: Node, depth: f64) -> (&'static std::ffi::CStr, usize) {
        if self.index.is_hnsw {
            return (c"hnsw.ef_search", depth as usize);
        }
        let lists = node.ivfflat_lists(self.index.oid.into()) as f64;
        (c"ivfflat.probes", (lists * depth / IVFFLAT_FULL_DEPTH).ceil() as usize)
    }
}
