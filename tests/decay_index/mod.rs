//! The `decay` index.
