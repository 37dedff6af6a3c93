//! pg_decay ranks by what is similar and still true.
//!
//! `api` holds the SQL functions, `planner` and `executor` the indexed plan, `sources` and `am` the
//! indexes, and `pg` wraps PostgreSQL's C interface. docs/architecture.md has the map.

mod am;
mod api;
mod arguments;
mod config;
mod executor;
#[allow(unsafe_code)]
mod pg;
mod plan;
mod planner;
mod scorer;
mod sources;
mod supersession;

/// PostgreSQL calls this when it loads the library.
#[pgrx::pg_guard]
pub extern "C-unwind" fn _PG_init() {
    pg::settings::define();
    planner::install::<executor::DecayScan>();
}
