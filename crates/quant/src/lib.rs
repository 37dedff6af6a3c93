//! Short codes for vectors, and what they say about distances.

pub mod sketch;
