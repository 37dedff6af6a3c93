//! Fits the settings of pg_decay to judged queries, or to the notes alone.

pub mod judged;
mod statistics;
