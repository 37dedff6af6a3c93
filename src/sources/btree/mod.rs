//! The sketch B-tree as a source of candidates.
//!
//! `range` says which entries the query can want, `walk` chooses the next page, and `reader` shows
//! a page's entries to the screen.

mod range;
mod reader;
mod walk;

use quant::sketch::Probe;
use topk::Source;

use range::Range;
use reader::Reader;
use walk::Walk;

use super::Request;
use crate::pg::btree::BTree;
use crate::pg::executor::Failed;

pub fn with_source<T>(
    request: &Request,
    search: impl FnOnce(&mut dyn Source) -> T,
) -> Result<T, Failed> {
    let time = request.spec.index.time.expect("a sketch index has a time");
    let probe = Probe::new(request.query, request.metric).ok_or(Failed)?;
    let tree = BTree::open(request.node, request.index, time.0);
    let range = Range::new(request, &tree, time)?;
    let reader = Reader::new(&tree, &range, &probe, &request.spec.index.equal_means_identical);
    Ok(search(&mut Walk::new(reader, request.memory_bytes)))
}
