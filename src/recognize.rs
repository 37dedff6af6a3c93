//! Tells what the parts of a query mean.

use crate::pg::catalog::Symbol;
use crate::pg::expr::Application;

/// What one of pgvector's functions measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    Cosine,
    NegativeInnerProduct,
    InnerProduct,
    L2,
    Other,
}

impl Distance {
    pub fn of(call: &Application) -> Option<Self> {
        let Symbol::Pgvector(name) = call.symbol() else { return None };
        let types = ["vector_", "halfvec_", "sparsevec_"];
        match types.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name) {
            "cosine_distance" => Some(Self::Cosine),
            "negative_inner_product" => Some(Self::NegativeInnerProduct),
            "inner_product" => Some(Self::InnerProduct),
            "l2_distance" => Some(Self::L2),
            other => other.ends_with("_distance").then_some(Self::Other),
        }
    }
}
