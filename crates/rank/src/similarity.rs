//! Puts distances and text-search scores on the similarity scale.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, spelled};
use crate::name::Keyword;

/// What a value measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    CosineDistance,
    L2Distance,
    NegativeInnerProduct,
    Bm25,
    Rrf,
}

impl Keyword for Kind {
    const NOUN: &'static str = "kind";
    const WORDS: &'static [(&'static str, Self)] = &[
        ("cosine_distance", Self::CosineDistance),
        ("l2_distance", Self::L2Distance),
        ("negative_inner_product", Self::NegativeInnerProduct),
        ("bm25", Self::Bm25),
        ("rrf", Self::Rrf),
    ];
}

impl Kind {
    pub fn similarity(self, value: f64, scale: f64) -> Result<f64> {
        if !(scale > 0.0 && scale.is_finite()) {
            return Err(Error::invalid(
                format!("scale must be positive and finite, got {}", spelled(scale)),
                "Leave it out for vectors of length 1.",
            ));
        }
        let scaled = value / scale;
        Ok(match self {
            Self::CosineDistance => 1.0 - value,
            Self::L2Distance => 1.0 - scaled * scaled / 2.0,
            Self::NegativeInnerProduct => -scaled,
            Self::Rrf => scaled,
            Self::Bm25 if value < 0.0 => {
                return Err(Error::invalid(
                    format!("a bm25 value must not be negative, got {}", spelled(value)),
                    "Some engines negate BM25 so that it sorts ascending. Pass -value.",
                ));
            }
            Self::Bm25 if value == f64::INFINITY => 1.0,
            Self::Bm25 => value / (value + scale),
        })
    }
}
