//! pg_decay ranks by what is similar and still true.
//!
//! `api` holds the SQL functions, `scan` the indexed plan, `config` reads the configuration tables, and `pg` wraps
//! PostgreSQL's C interface. The mathematics is in the `rank` crate.

mod am;
mod api;
mod arguments;
mod config;
#[allow(unsafe_code)]
mod pg;
mod scan;
mod scorer;
mod supersession;

/// PostgreSQL calls this when it loads the library.
#[pgrx::pg_guard]
pub extern "C-unwind" fn _PG_init() {
    scan::install();
}
