//! Short codes for vectors, and what they say about distances.
//!
//! [`sketch`] serves the sketch B-tree, with bounds that always hold. [`code`] serves the `decay`
//! index, with far tighter bounds that hold but for a tiny chance.

pub mod code;
mod kernel;
mod rotation;
pub mod sketch;
