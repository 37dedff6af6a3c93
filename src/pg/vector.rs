//! pgvector's types and functions, told by their C symbols since it may live in any schema.

use half::f16;
use pgrx::pg_sys::{self, Oid};
use quant::sketch::Metric;
use serde::{Deserialize, Serialize};

use super::catalog::{self, Symbol};
use super::expr::Application;
use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VectorType {
    Vector,
    Halfvec,
    RealArray,
}

impl VectorType {
    pub fn of(sql_type: Oid) -> Option<Self> {
        match (sql_type, catalog::type_reader(sql_type)) {
            (pg_sys::FLOAT4ARRAYOID, _) => Some(Self::RealArray),
            (_, Symbol::Pgvector(reader)) if reader == "vector_in" => Some(Self::Vector),
            (_, Symbol::Pgvector(reader)) if reader == "halfvec_in" => Some(Self::Halfvec),
            _ => None,
        }
    }

    /// The coordinates of a value of this type. A NULL in an array reads as NaN.
    pub fn read(self, value: Value) -> Vec<f32> {
        // pgvector's values start with their dimensions and two unused bytes.
        let bytes = if self == Self::RealArray { Default::default() } else { value.bytes() };
        let payload = || bytes.get(4..).unwrap_or_default();
        match self {
            Self::Vector => {
                payload().as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect()
            }
            Self::Halfvec => payload()
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| f16::from_ne_bytes(bytes).to_f32())
                .collect(),
            Self::RealArray => {
                let mut coordinates = Vec::new();
                value.for_each_element(|element| {
                    if coordinates.len() == coordinates.capacity() {
                        coordinates
                            .try_reserve(1)
                            .unwrap_or_else(|cause| super::error::raise(cause.into()));
                    }
                    coordinates.push(element.map_or(f32::NAN, Value::real));
                });
                coordinates
            }
        }
    }
}

/// What one of pgvector's functions measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distance {
    Cosine,
    NegativeInnerProduct,
    InnerProduct,
    L2,
    Other,
}

impl Distance {
    pub fn of(call: &Application) -> Option<Self> {
        Self::of_function(call.function)
    }

    pub fn of_function(function: Oid) -> Option<Self> {
        let Symbol::Pgvector(name) =
            &(!catalog::is_built_in(function)).then(|| catalog::symbol(function))?
        else {
            return None;
        };
        let types = ["vector_", "halfvec_", "sparsevec_"];
        match types.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name) {
            "cosine_distance" => Some(Self::Cosine),
            "negative_inner_product" => Some(Self::NegativeInnerProduct),
            "inner_product" => Some(Self::InnerProduct),
            "l2_distance" => Some(Self::L2),
            other => other.ends_with("_distance").then_some(Self::Other),
        }
    }

    pub fn metric(self) -> Option<Metric> {
        match self {
            Self::Cosine => Some(Metric::Cosine),
            Self::NegativeInnerProduct | Self::InnerProduct => Some(Metric::Dot),
            Self::L2 => Some(Metric::L2),
            Self::Other => None,
        }
    }
}
