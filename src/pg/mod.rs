//! Wrappers over PostgreSQL's C interface, under PostgreSQL's names. All `unsafe` code and every
//! per-version `cfg` is here, and no policy.
//!
//! A wrapper borrows the call, the planner or the query that PostgreSQL lent its pointer to, so safe
//! code cannot keep it for longer. A [`value::Value`] knows its type. Safe code cannot switch or
//! reset a memory context. Code that copies one of PostgreSQL's internals names the majors that it
//! was checked against, so that it does not compile for a new one.

pub mod aggregate;
mod allocator;
pub mod am;
pub mod btree;
pub mod call;
pub mod catalog;
pub mod compare;
pub mod cursor;
pub mod error;
pub mod executor;
pub mod expr;
mod install;
pub mod list;
pub mod maintenance;
pub mod memory;
pub mod owned;
pub mod plan_data;
pub mod planner;
pub mod session;
pub mod settings;
pub mod spi;
pub mod support;
pub mod table;
pub mod trigger;
pub mod value;
pub mod vector;
pub mod zone;

pub use pgrx::pg_sys::Oid;

/// The built-in types that the extension tells apart.
pub mod types {
    pub use pgrx::pg_sys::{
        BOOLOID as BOOL, DATEOID as DATE, FLOAT4ARRAYOID as FLOAT4_ARRAY, FLOAT4OID as FLOAT4,
        FLOAT8OID as FLOAT8, INT2OID as INT2, INT4OID as INT4, INT8OID as INT8,
        INTERVALOID as INTERVAL, NUMERICOID as NUMERIC, OIDOID as OID, TEXTOID as TEXT,
        TIMESTAMPOID as TIMESTAMP, TIMESTAMPTZOID as TIMESTAMPTZ, TSVECTOROID as TSVECTOR,
    };
}

const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")));

/// Marks code that copies a struct, a macro or an inline function of PostgreSQL's.
macro_rules! checked_against {
    ($($major:literal),+: $what:literal) => {
        #[cfg(not(any($(feature = $major),+)))]
        compile_error!(concat!("check this file against the new PostgreSQL's ", $what));
    };
}
use checked_against;
