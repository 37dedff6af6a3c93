//! The pages of a decay index.
