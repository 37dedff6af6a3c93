//! The indexes that give the search its candidates.

mod btree;
mod decay;
mod keys;
mod pgvector;

pub use keys::KeyValues;
pub use pgvector::{HNSW_DEFAULT_SEARCH, VectorIndexSearch};

use quant::sketch::Metric;
use topk::Source;

use crate::pg::executor::{Failed, ScanState};
use crate::pg::table::Index;
use crate::plan::{IndexKind, Spec};

/// What one search asks of an index.
pub struct Request<'a, 'q> {
    pub node: &'a ScanState<'q>,
    pub spec: &'a Spec,
    pub index: &'a Index,
    pub query: &'a [f32],
    pub metric: Metric,
    /// The values that some leading columns may have, in column order.
    pub keys: &'a [KeyValues],
    /// What the source may take of `work_mem`.
    pub memory_bytes: usize,
}

/// Calls `search` with the source of the request's index. `Failed` if the index is of no use for this query.
pub fn with_source<T>(
    request: &Request,
    search: impl FnOnce(&mut dyn Source) -> T,
) -> Result<T, Failed> {
    match request.spec.index.kind {
        IndexKind::Sketch => btree::with_source(request, search),
        IndexKind::Decay => decay::with_source(request, search),
    }
}
