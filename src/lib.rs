//! pg_decay ranks by what is similar and still true.
//!
//! `api` holds the SQL functions, `config` reads the configuration tables, and `pg` wraps
//! PostgreSQL's C interface. The mathematics is in the `rank` crate.

mod api;
mod config;
#[allow(unsafe_code)]
mod pg;
mod recognize;
mod scorer;
