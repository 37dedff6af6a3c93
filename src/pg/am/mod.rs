//! Wrappers for the `decay` index access method.

pub mod buffer;
mod columns;
mod pages;
mod routine;
mod table_scan;

use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};
use rank::error::Class;
use rank::{Error, Result};

use columns::Columns;
pub use columns::{Values, stored};
pub use routine::{AccessMethod, Handler, vacuum_delay_point};
pub use table_scan::{TableRows, indexes_under, while_verifying};

use super::catalog::{self, Symbol};
use super::error::protect;
use super::memory::Scoped;
use super::table;

/// An open `decay` index.
pub struct Index {
    pages: pages::IndexPages,
    columns: Rc<Columns>,
    /// Closes the relation, if it was opened here.
    _open: Option<Scoped<pg_sys::Relation>>,
}

impl Index {
    /// Opens an index for reading. `None` unless it is a `decay` index.
    pub fn open(oid: Oid) -> Result<Option<Self>> {
        // SAFETY: the relation is open, and stays so for as long as the result lives.
        unsafe {
            let is_ours = |open: &Scoped<pg_sys::Relation>| is_decay((*(*open.raw).rd_rel).relam);
            let Some(open) = table::open(oid, pg_sys::RELKIND_INDEX).filter(is_ours) else {
                return Ok(None);
            };
            let index = Self::new(open.raw)?;
            Ok(Some(Self { _open: Some(open), ..index }))
        }
    }

    /// # Safety
    /// `relation` must be a `decay` index. It must stay open, and the current memory context must
    /// live, for as long as the result is used.
    unsafe fn new(relation: pg_sys::Relation) -> Result<Self> {
        // SAFETY: promised by the caller.
        unsafe { Ok(Self::with_columns(relation, Rc::new(Columns::of(relation)?))) }
    }

    /// # Safety
    /// As for [`Index::new`], and `columns` must be those of `relation`.
    unsafe fn with_columns(relation: pg_sys::Relation, columns: Rc<Columns>) -> Self {
        // SAFETY: promised by the caller.
        Self { pages: unsafe { pages::IndexPages::new(relation) }, columns, _open: None }
    }

    pub fn store(&self) -> store::Index<'_> {
        store::Index { pages: &self.pages, schema: &self.columns.schema, order: &*self.columns }
    }

    /// Names the index in an error about its damage.
    pub fn blame(&self, mut error: Error) -> Error {
        if error.0.class == Class::DamagedIndex {
            // SAFETY: the relation is open.
            let name = catalog::relation_name(unsafe { (*self.pages.relation()).rd_id });
            error.0.message = format!("index \"{name}\" is damaged: {}", error.0.message);
        }
        error
    }

    /// Does what PostgreSQL does at the start of any index scan: counts it, and under SERIALIZABLE
    /// takes a predicate lock, with which every later insert conflicts.
    pub fn begin_scan(&self) {
        unsafe extern "C-unwind" {
            fn PredicateLockRelation(relation: pg_sys::Relation, snapshot: pg_sys::Snapshot);
        }
        let (relation, snapshot) = (self.pages.relation(), super::session::active_snapshot());
        // SAFETY: the relation is open and the snapshot is live.
        unsafe {
            protect(|| PredicateLockRelation(relation, snapshot));
            buffer::count(relation, |counts| counts.numscans += 1);
        }
    }

    /// Adds to `idx_tup_read`.
    pub fn count_entries(&self, entries: usize) {
        // SAFETY: the relation is open.
        unsafe {
            buffer::count(self.pages.relation(), |counts| counts.tuples_returned += entries as i64);
        }
    }
}

fn is_decay(access_method: Oid) -> bool {
    // SAFETY: a plain cache look-up, whose row is released after its use.
    let handler = unsafe {
        let cache = pg_sys::SysCacheIdentifier::AMOID as i32;
        let row = pg_sys::SearchSysCache1(cache, access_method.into());
        if row.is_null() {
            return false;
        }
        let handler = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_am>(row)).amhandler;
        pg_sys::ReleaseSysCache(row);
        handler
    };
    matches!(catalog::symbol(handler), Symbol::Ours(name) if name == "decay_handler")
}

/// Whether the transaction began on a standby, so that it may see rows which the primary calls dead.
pub fn began_in_recovery() -> bool {
    // SAFETY: reads the state of the transaction.
    unsafe { pg_sys::TransactionStartedDuringRecovery() }
}

/// `maintenance_work_mem`, or in an autovacuum worker `autovacuum_work_mem` if that is set, in bytes.
pub fn maintenance_memory() -> usize {
    unsafe extern "C" {
        static mut autovacuum_work_mem: i32;
    }
    // SAFETY: reads settings, and a variable that is set when the process starts.
    let kilobytes = unsafe {
        let is_worker = pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER;
        match autovacuum_work_mem {
            own @ 0.. if is_worker => own,
            _ => pg_sys::maintenance_work_mem,
        }
    };
    kilobytes as usize * 1024
}
