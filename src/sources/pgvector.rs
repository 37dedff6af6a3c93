//! An HNSW or IVFFlat index, from which approximate mode takes the rows nearest to the query.

use topk::{Nearest, RowId};

use crate::pg::executor::ScanState;
use crate::pg::settings;
use crate::pg::table::Index;
use crate::pg::value::Value;

/// What a search of HNSW costs, and each row of its depth, in the fetches of [`topk::Budget`],
/// at 384 dimensions. A third of that is the same for any number.
const HNSW_SEARCH: f64 = 100.0;
const HNSW_DEPTH: f64 = 21.0;
/// What pgvector's default `hnsw.ef_search` costs.
pub const HNSW_DEFAULT_SEARCH: f64 = HNSW_SEARCH + 40.0 * HNSW_DEPTH;
/// The depth that probing every list of IVFFlat stands for, and what one of its rows costs.
const IVFFLAT_FULL_DEPTH: f64 = 1500.0;
const IVFFLAT_ROW: f64 = 0.2;

pub struct VectorIndexSearch<'a, 'q> {
    pub node: &'a ScanState<'q>,
    pub oid: u32,
    pub is_hnsw: bool,
    pub query: Value<'a>,
    pub dimensions: usize,
    pub table_rows: f64,
}

impl Nearest for VectorIndexSearch<'_, '_> {
    fn search(&mut self, depth: usize) -> Vec<RowId> {
        let (setting, value) = match Index::open(self.oid.into()).ivfflat_lists() {
            Some(lists) => {
                (c"ivfflat.probes", ((lists * depth) as f64 / IVFFLAT_FULL_DEPTH).ceil() as usize)
            }
            None => (c"hnsw.ef_search", depth),
        };
        settings::with(&[(setting, &value.to_string())], || {
            self.node.nearest(self.oid.into(), self.query, depth)
        })
    }

    fn cost(&self, depth: f64) -> f64 {
        let cost = if self.is_hnsw {
            HNSW_SEARCH + depth * HNSW_DEPTH
        } else {
            depth / IVFFLAT_FULL_DEPTH * self.table_rows * IVFFLAT_ROW
        };
        cost * (1.0 + 2.0 * self.dimensions as f64 / 384.0) / 3.0
    }
}
