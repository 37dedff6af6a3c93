//! Wrappers for an index access method.
