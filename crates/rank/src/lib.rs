//! The mathematics of pg_decay. Nothing here needs a server.

pub mod curve;
pub mod error;
pub mod evaluate;
pub mod json;
pub mod memory;
pub mod metrics;
pub mod name;
pub mod policy;
pub mod score;
pub mod similarity;
pub mod timestamp;
pub mod top;

pub use error::{Error, Result};

/// How many damaged inputs a test tries. `cargo xtask soak` sets the variable.
#[doc(hidden)]
pub fn test_repetitions() -> usize {
    if std::env::var_os("PG_DECAY_SOAK").is_some() { 2_000_000 } else { 20_000 }
}
