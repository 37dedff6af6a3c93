//! Wrappers for the `decay` index access method.

pub mod buffer;
mod columns;
mod pages;
mod routine;
mod table_scan;

use std::cell::OnceCell;
use std::marker::PhantomData;
use std::rc::Rc;

use pgrx::pg_sys;
use rank::error::Class;
use rank::{Error, Result};

use columns::{Columns, KeyOrder};
pub use columns::{Values, reading};
pub use routine::{AccessMethod, Handler, vacuum_delay_point};
pub use table_scan::{TableRows, indexes_under, while_verifying};

use super::catalog::{self, Symbol};
use super::error::protect;
use super::executor::ScanState;
use super::owned::OwnedValue;
use super::table;

/// An open `decay` index.
pub struct Index<'a> {
    pages: pages::IndexPages,
    order: KeyOrder,
    relation: PhantomData<&'a ()>,
}

impl<'a> Index<'a> {
    /// `None` unless it is a `decay` index.
    pub fn of(index: &'a table::Index) -> Result<Option<Self>> {
        // SAFETY: the relation stays open while it is borrowed.
        unsafe { is_decay(index.raw()).then(|| Self::new(index.raw())).transpose() }
    }

    /// # Safety
    /// `relation` must be a `decay` index that stays open for `'a`.
    unsafe fn new(relation: pg_sys::Relation) -> Result<Self> {
        // SAFETY: promised by the caller.
        unsafe { Ok(Self::with_columns(relation, Rc::new(Columns::of(relation)?))) }
    }

    /// # Safety
    /// As for [`Index::new`], and `columns` must be those of `relation`.
    unsafe fn with_columns(relation: pg_sys::Relation, columns: Rc<Columns>) -> Self {
        // SAFETY: promised by the caller.
        let pages = unsafe { pages::IndexPages::new(relation) };
        Self {
            pages,
            order: KeyOrder { columns, comparators: OnceCell::new() },
            relation: PhantomData,
        }
    }

    fn columns(&self) -> &Columns {
        &self.order.columns
    }

    pub fn store(&self) -> store::Index<'_> {
        store::Index { pages: &self.pages, schema: &self.columns().schema, order: &self.order }
    }

    /// The value of what the store holds in a column.
    pub fn value(&self, column: usize, stored: &[u8]) -> OwnedValue {
        self.columns().value(column, stored)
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

    /// Under SERIALIZABLE, takes a predicate lock, with which every later insert conflicts.
    pub fn lock_for_reading(&self, node: &ScanState) {
        unsafe extern "C-unwind" {
            fn PredicateLockRelation(relation: pg_sys::Relation, snapshot: pg_sys::Snapshot);
        }
        let (relation, snapshot) = (self.pages.relation(), node.snapshot());
        // SAFETY: the relation is open and the snapshot is live.
        unsafe { protect(|| PredicateLockRelation(relation, snapshot)) }
    }
}

/// # Safety
/// `index` must be an open index.
unsafe fn is_decay(index: pg_sys::Relation) -> bool {
    // SAFETY: promised by the caller.
    let handler = catalog::index_handler(unsafe { (*(*index).rd_rel).relam });
    matches!(handler, Symbol::Ours(name) if name == "decay_handler")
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
