//! Wrappers over PostgreSQL's C interface. All `unsafe` code and every per-version `cfg` is here.
//!
//! Two rules hold throughout, and safety notes rely on them. A wrapper is only made from a
//! pointer that PostgreSQL handed to the current call, and is not kept past the life of that
//! pointer's memory context. And a [`value::Value`] is only read as the type that its SQL
//! declaration or a catalog check gives it.

pub mod aggregate;
pub mod am;
pub mod btree;
pub mod buffer;
pub mod call;
pub mod catalog;
pub mod custom_scan;
pub mod error;
pub mod expr;
mod install;
pub mod list;
pub mod memory;
pub mod node;
pub mod page;
pub mod paths;
pub mod planner;
pub mod session;
pub mod settings;
mod siblings;
pub mod sort;
pub mod spi;
pub mod support;
pub mod table;
pub mod trigger;
pub mod value;
pub mod vector;

pub use pgrx::pg_sys::Oid;

/// The built-in types that the extension tells apart.
pub mod types {
    pub use pgrx::pg_sys::{
        DATEOID as DATE, FLOAT4ARRAYOID as FLOAT4_ARRAY, FLOAT8OID as FLOAT8, INT4OID as INT4,
        INT8OID as INT8, OIDOID as OID, TEXTOID as TEXT, TIMESTAMPOID as TIMESTAMP,
        TIMESTAMPTZOID as TIMESTAMPTZ,
    };
}

const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")));
