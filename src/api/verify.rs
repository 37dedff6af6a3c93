//! `decay_verify`
