//! The `decay` index access method.
