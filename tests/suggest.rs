//! `decay_suggest`
