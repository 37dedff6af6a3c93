//! The callbacks of `IndexAmRoutine`, turned into calls of a trait.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, IndexBulkDeleteResult, IndexInfo, IndexVacuumInfo, Relation};
use rank::error::Class;
use rank::{Error, Result};
use store::{Page, Vacuumed};
use topk::RowId;

use super::columns::Columns;
use super::{Index, TableRows, Values};
use crate::pg::error::{entry, protect, raise};
use crate::pg::memory;
use crate::pg::value::Output;

crate::pg::checked_against!("pg16", "pg17", "pg18": "amapi.h and vacuum_delay_point");

/// An access method that only stores rows. Searching them is left to a custom scan.
pub trait AccessMethod {
    /// Returns how many rows the table has, and how many of them the index.
    fn build(index: &Index, rows: &TableRows) -> Result<(f64, usize)>;
    /// Fills the only page of an empty index.
    fn build_empty(index: &Index, page: &mut Page);
    fn insert(index: &Index, row: &Values) -> Result<()>;
    /// Returns how many rows it removed.
    fn delete(index: &Index, is_removed: &mut dyn FnMut(RowId) -> bool) -> Result<usize>;
    fn clean_up(index: &Index) -> Result<Vacuumed>;
}

/// What a handler function returns.
pub struct Handler<M>(PhantomData<M>);

impl<M: AccessMethod> Handler<M> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<M: AccessMethod> Output for Handler<M> {
    fn into_result(self) -> Option<Datum> {
        let routine = pg_sys::IndexAmRoutine {
            type_: pg_sys::NodeTag::T_IndexAmRoutine,
            amcanmulticol: true,
            amcaninclude: true,
            amusemaintenanceworkmem: true,
            ambuild: Some(build::<M>),
            ambuildempty: Some(build_empty::<M>),
            aminsert: Some(insert::<M>),
            ambulkdelete: Some(bulk_delete::<M>),
            amvacuumcleanup: Some(clean_up::<M>),
            amoptions: Some(options),
            amvalidate: Some(validate),
            // With no operators, and neither `amgettuple` nor `amgetbitmap`, the planner makes no
            // path for the index. PostgreSQL only requires that these are there.
            amcostestimate: Some(estimate_cost),
            ambeginscan: Some(begin_scan),
            amrescan: Some(rescan),
            amendscan: Some(end_scan),
            ..Default::default()
        };
        Some(allocated(routine).into())
    }
}

/// A copy in the current memory context.
fn allocated<T: Copy>(value: T) -> *mut T {
    // SAFETY: `palloc` gives room that is aligned for any of PostgreSQL's structs.
    unsafe {
        let copy = pg_sys::palloc(size_of::<T>()).cast::<T>();
        copy.write(value);
        copy
    }
}

/// Runs the body of a callback.
///
/// # Safety
/// `relation` must be the open index that PostgreSQL passed to the callback.
unsafe fn with_index<T>(relation: Relation, work: impl FnOnce(&Index) -> Result<T>) -> T {
    // SAFETY: promised by the caller.
    unsafe {
        entry(|| {
            let index = Index::new(relation).unwrap_or_else(|error| raise(error));
            work(&index).unwrap_or_else(|error| raise(index.blame(error)))
        })
    }
}

unsafe extern "C-unwind" fn build<M: AccessMethod>(
    table: Relation,
    relation: Relation,
    info: *mut IndexInfo,
) -> *mut pg_sys::IndexBuildResult {
    // SAFETY: these are the arguments of `ambuild`.
    unsafe {
        with_index(relation, |index| {
            let (heap_tuples, indexed) =
                M::build(index, &TableRows::for_build(index, table, info))?;
            Ok(allocated(pg_sys::IndexBuildResult { heap_tuples, index_tuples: indexed as f64 }))
        })
    }
}

unsafe extern "C-unwind" fn build_empty<M: AccessMethod>(relation: Relation) {
    // SAFETY: this is the argument of `ambuildempty`.
    unsafe {
        with_index(relation, |index| {
            index.pages.write_init_fork(|page| M::build_empty(index, page));
            Ok(())
        })
    }
}

unsafe extern "C-unwind" fn insert<M: AccessMethod>(
    relation: Relation,
    datums: *mut Datum,
    nulls: *mut bool,
    address: pg_sys::ItemPointer,
    _: Relation,
    _: pg_sys::IndexUniqueCheck::Type,
    _: bool,
    info: *mut IndexInfo,
) -> bool {
    // SAFETY: these are the arguments of `aminsert`. `ii_AmCache` is ours, and dies with `ii_Context`.
    unsafe {
        entry(|| {
            let (cache, context) = (&mut (*info).ii_AmCache, (*info).ii_Context);
            if cache.is_null() {
                let columns = Columns::of(relation);
                *cache =
                    memory::attach(context, Rc::new(columns.unwrap_or_else(|error| raise(error))))
                        .cast();
            }
            let index = Index::with_columns(relation, Rc::clone(&*cache.cast::<Rc<Columns>>()));
            M::insert(&index, &Values::new(index.columns(), address, datums, nulls))
                .unwrap_or_else(|error| raise(index.blame(error)));
        });
    }
    // Only a unique index has anything to say.
    false
}

unsafe extern "C-unwind" fn bulk_delete<M: AccessMethod>(
    info: *mut IndexVacuumInfo,
    stats: *mut IndexBulkDeleteResult,
    callback: pg_sys::IndexBulkDeleteCallback,
    state: *mut c_void,
) -> *mut IndexBulkDeleteResult {
    // SAFETY: these are the arguments of `ambulkdelete`.
    unsafe {
        with_index((*info).index, |index| {
            let callback = callback.expect("a callback");
            let removed = M::delete(index, &mut |row| {
                let mut address = pg_sys::ItemPointerData::default();
                pgrx::itemptr::item_pointer_set_all(&mut address, row.page(), row.place());
                protect(|| callback(&mut address, state))
            })?;
            let stats = if stats.is_null() { allocated(Default::default()) } else { stats };
            (*stats).tuples_removed += removed as f64;
            Ok(stats)
        })
    }
}

unsafe extern "C-unwind" fn clean_up<M: AccessMethod>(
    info: *mut IndexVacuumInfo,
    stats: *mut IndexBulkDeleteResult,
) -> *mut IndexBulkDeleteResult {
    // SAFETY: these are the arguments of `amvacuumcleanup`.
    unsafe {
        if (*info).analyze_only {
            return stats;
        }
        with_index((*info).index, |index| {
            let Vacuumed { rows, free_pages } = M::clean_up(index)?;
            let stats = if stats.is_null() { allocated(Default::default()) } else { stats };
            (*stats).num_pages = index.store().pages.count();
            (*stats).num_index_tuples = rows as f64;
            ((*stats).pages_deleted, (*stats).pages_free) = (free_pages as u32, free_pages as u32);
            Ok(stats)
        })
    }
}

/// Sleeps if VACUUM has used up its allowance of page accesses.
pub fn vacuum_delay_point() {
    // SAFETY: it can be called wherever a statement can be cancelled.
    unsafe {
        #[cfg(any(feature = "pg16", feature = "pg17"))]
        return pg_sys::vacuum_delay_point();
        #[cfg(feature = "pg18")]
        return pg_sys::vacuum_delay_point(false);
    }
}

/// # Safety
/// Only a callback may call this, with nothing to drop.
unsafe fn refuse<T>(class: Class, message: &str, hint: &str) -> T {
    // SAFETY: promised by the caller.
    unsafe { entry(|| raise(Error::new(class, message, hint))) }
}

unsafe extern "C-unwind" fn options(options: Datum, validates: bool) -> *mut pg_sys::bytea {
    match validates && !options.is_null() {
        // SAFETY: this is a callback.
        true => unsafe {
            refuse(Class::InvalidArgument, "a decay index has no options", "Leave out WITH (...).")
        },
        false => null_mut(),
    }
}

/// The operator class has no members that could be wrong.
unsafe extern "C-unwind" fn validate(_: pg_sys::Oid) -> bool {
    true
}

/// # Safety
/// As for [`refuse`].
unsafe fn refuse_scan<T>() -> T {
    let hint = "It serves queries that are ordered by a vector distance, through DecayScan.";
    // SAFETY: promised by the caller.
    unsafe { refuse(Class::Unsupported, "a decay index has no ordinary index scans", hint) }
}

unsafe extern "C-unwind" fn estimate_cost(
    _: *mut pg_sys::PlannerInfo,
    _: *mut pg_sys::IndexPath,
    _: f64,
    _: *mut pg_sys::Cost,
    _: *mut pg_sys::Cost,
    _: *mut pg_sys::Selectivity,
    _: *mut f64,
    _: *mut f64,
) {
    // SAFETY: this is a callback.
    unsafe { refuse_scan() }
}

unsafe extern "C-unwind" fn begin_scan(_: Relation, _: i32, _: i32) -> pg_sys::IndexScanDesc {
    // SAFETY: this is a callback.
    unsafe { refuse_scan() }
}

unsafe extern "C-unwind" fn rescan(
    _: pg_sys::IndexScanDesc,
    _: pg_sys::ScanKey,
    _: i32,
    _: pg_sys::ScanKey,
    _: i32,
) {
    // SAFETY: this is a callback.
    unsafe { refuse_scan() }
}

unsafe extern "C-unwind" fn end_scan(_: pg_sys::IndexScanDesc) {
    // SAFETY: this is a callback.
    unsafe { refuse_scan() }
}
