//! A running scan node: its table, its current row and its filter.

use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};
use topk::RowId;

use super::children::Child;
use super::entries::Entries;
use super::programs::Programs;
use super::{address, row_id};
use crate::pg::error::{check_for_interrupts, or_raise, protect};
use crate::pg::memory::{self, Memory, Scoped};
use crate::pg::plan_data::PlanData;
use crate::pg::table::{self, IndexScan, TableScan};
use crate::pg::value::Value;

crate::pg::checked_against!("pg16", "pg17", "pg18": "ExecQual, ExecProject and ExecEvalExprSwitchContext");

unsafe extern "C-unwind" {
    /// Without pgrx's guard, for loops that have one of their own around them.
    #[link_name = "MemoryContextReset"]
    fn reset_unguarded(context: pg_sys::MemoryContext);
}

pub struct ScanState<'q> {
    pub(super) raw: *mut pg_sys::CustomScanState,
    /// Borrowed while a value of the current row is lent out, so that the row cannot change meanwhile.
    pub(super) programs: RefCell<Programs<'q>>,
    pub(super) entries: OnceCell<RefCell<Entries>>,
    pub(super) children: RefCell<Vec<Child>>,
    /// Counts the rows that have been current. It is 0 while there is none.
    pub(super) row_number: Cell<u64>,
    rows_seen: Cell<u64>,
    fetch: OnceCell<Scoped<*mut pg_sys::IndexFetchTableData>>,
    /// Makes `'q` invariant, as it is for a cell.
    query: PhantomData<fn(&'q ()) -> &'q ()>,
}

/// What became of a row that an index points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    Visible,
    Invisible,
    /// No transaction can see it.
    Dead,
}

impl<'q> ScanState<'q> {
    /// # Safety
    /// `raw` must be a node of ours that is beginning, and the result must be dropped before its query ends.
    pub(super) unsafe fn new(raw: *mut pg_sys::CustomScanState, data: &PlanData<'q>) -> Self {
        Self {
            raw,
            programs: RefCell::new(Programs::new(data.exprs.clone())),
            entries: OnceCell::new(),
            children: RefCell::default(),
            row_number: Cell::new(0),
            rows_seen: Cell::new(0),
            fetch: OnceCell::new(),
            query: PhantomData,
        }
    }

    pub(super) fn state(&self) -> &pg_sys::ScanState {
        // SAFETY: a node lives as long as its query, and callers use the reference at once.
        unsafe { &(*self.raw).ss }
    }

    pub(super) fn executor(&self) -> &pg_sys::EState {
        // SAFETY: a node has an executor state.
        unsafe { &*self.state().ps.state }
    }

    pub(in crate::pg) fn snapshot(&self) -> pg_sys::Snapshot {
        self.executor().es_snapshot
    }

    /// Runs `work`, whose PostgreSQL allocations then live as long as the query.
    pub(super) fn for_query<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is live.
        unsafe { memory::within(self.executor().es_query_cxt, work) }
    }

    /// Whether this is a copy of the plan that rechecks a row which changed under FOR UPDATE.
    pub fn is_recheck(&self) -> bool {
        !self.executor().es_epq_active.is_null()
    }

    /// Whether the plan is only to be shown.
    pub fn is_explain_only(&self) -> bool {
        self.executor().es_top_eflags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as i32 != 0
    }

    pub fn table_pages(&self) -> usize {
        // SAFETY: the executor keeps the table open.
        unsafe {
            pg_sys::RelationGetNumberOfBlocksInFork(
                self.state().ss_currentRelation,
                pg_sys::ForkNumber::MAIN_FORKNUM,
            ) as usize
        }
    }

    /// The slot of the current row: the node's own, or that of a child plan.
    #[inline]
    pub(super) fn current_slot(&self) -> *mut pg_sys::TupleTableSlot {
        assert!(self.row_number.get() != 0, "there is no current row");
        // SAFETY: a scan node has an expression context.
        unsafe { (*self.state().ps.ps_ExprContext).ecxt_scantuple }
    }

    /// The address of the current row.
    #[inline]
    pub(super) fn current_row(&self) -> RowId {
        // SAFETY: the slot holds a row of the table.
        row_id(unsafe { (*self.current_slot()).tts_tid })
    }

    /// Leaves the current row, before its slot changes.
    #[inline]
    pub(super) fn leave_row(&self) {
        drop(self.programs.borrow_mut());
        self.row_number.set(0);
    }

    /// Frees the previous row's values, and points expressions at `slot`.
    ///
    /// # Safety
    /// `slot` must hold a row of the table, and no value of the previous row may be lent out.
    #[inline]
    pub(super) unsafe fn start_row(&self, slot: *mut pg_sys::TupleTableSlot) {
        // SAFETY: the context is the node's own. Resetting it raises no error.
        unsafe {
            let context = self.state().ps.ps_ExprContext;
            (*context).ecxt_scantuple = slot;
            reset_unguarded((*context).ecxt_per_tuple_memory);
        }
        self.rows_seen.set(self.rows_seen.get() + 1);
        self.row_number.set(self.rows_seen.get());
    }

    /// Computes the node's outputs from the current row.
    ///
    /// # Safety
    /// The node must have a projection.
    pub(super) unsafe fn project(&self) -> *mut pg_sys::TupleTableSlot {
        let mut unused = false;
        // From PostgreSQL 18 on, a projection returns nothing and must get no place to say so.
        let is_null = if cfg!(feature = "pg18") { null_mut() } else { &raw mut unused };
        // SAFETY: this is `ExecProject`.
        unsafe {
            let state = &raw mut (*self.state().ps.ps_ProjInfo).pi_state;
            pg_sys::ExecClearTuple((*state).resultslot);
            protect(|| run_unguarded(state, self.state().ps.ps_ExprContext, is_null));
            pg_sys::ExecStoreVirtualTuple((*state).resultslot)
        }
    }

    /// Applies row security and then the WHERE clause to the current row.
    #[inline]
    pub fn passes_filter(&self) -> bool {
        self.current_slot();
        // SAFETY: there is a current row, and the closure holds nothing that needs dropping.
        self.state().ps.qual.is_null() || unsafe { protect(|| self.filter_unguarded()) }
    }

    /// # Safety
    /// There must be a current row. The caller must catch PostgreSQL's errors.
    #[inline]
    unsafe fn filter_unguarded(&self) -> bool {
        let plan = &self.state().ps;
        // SAFETY: this is `ExecQual`, and the count that `ExecScan` keeps for EXPLAIN.
        unsafe {
            let passes = plan.qual.is_null()
                || run_unguarded(plan.qual, plan.ps_ExprContext, &mut false).value() != 0;
            if let Some(counts) = plan.instrument.as_mut().filter(|_| !passes) {
                counts.nfiltered1 += 1.0;
            }
            passes
        }
    }

    /// Reads the whole table, and calls `visit` at each row that passes the filter.
    pub fn scan_table(&self, mut visit: impl FnMut()) {
        let (table, slot) = (self.state().ss_currentRelation, self.state().ss_ScanTupleSlot);
        // SAFETY: the executor keeps the table and the snapshot. The guarded closure holds nothing
        // that needs dropping, and a heap scan checks for a cancel at each page.
        unsafe {
            let scan = TableScan::begin(table, self.snapshot());
            let next = (*(*table).rd_tableam).scan_getnextslot.expect("every table can be scanned");
            let next_passing = || {
                while next(scan.raw(), pg_sys::ScanDirection::ForwardScanDirection, slot) {
                    self.start_row(slot);
                    if self.filter_unguarded() {
                        return true;
                    }
                }
                false
            };
            self.leave_row();
            while protect(next_passing) {
                visit();
                self.leave_row();
            }
            self.leave_row();
        }
    }

    /// Makes the version that this query sees, of a row that an index points to, the current row.
    pub fn fetch(&self, row: RowId) -> Fetch {
        check_for_interrupts();
        self.leave_row();
        let (table, slot, mut is_dead) =
            (self.state().ss_currentRelation, self.state().ss_ScanTupleSlot, false);
        // SAFETY: the executor keeps the table open, and the fetch ends once. It checks the address,
        // and an MVCC snapshot sees one version.
        unsafe {
            let fetch = self.fetch.get_or_init(|| {
                self.for_query(|| {
                    Scoped::new(
                        pg_sys::table_index_fetch_begin(table),
                        pg_sys::table_index_fetch_end,
                    )
                })
            });
            if pg_sys::table_index_fetch_tuple(
                fetch.raw,
                &mut address(row),
                self.snapshot(),
                slot,
                &mut false,
                &mut is_dead,
            ) {
                self.start_row(slot);
                return Fetch::Visible;
            }
        }
        if is_dead { Fetch::Dead } else { Fetch::Invisible }
    }

    /// Releases the page of the latest fetch.
    pub fn end_fetches(&self) {
        if let Some(fetch) = self.fetch.get() {
            // SAFETY: the fetch is open.
            unsafe { pg_sys::table_index_fetch_reset(fetch.raw) }
        }
    }

    /// Makes a row version that this scan has seen the current one again.
    pub(super) fn revisit(&self, row: RowId) {
        self.leave_row();
        let slot = self.state().ss_ScanTupleSlot;
        // SAFETY: the table is open, and the slot is one for it.
        unsafe {
            let found = pg_sys::table_tuple_fetch_row_version(
                self.state().ss_currentRelation,
                &mut address(row),
                self.snapshot(),
                slot,
            );
            assert!(found, "a snapshot keeps its rows");
            self.start_row(slot);
        }
    }

    /// The first `count` rows of a pgvector index, nearest to `query` first.
    pub fn nearest(&self, index: Oid, query: Value, count: usize) -> Vec<RowId> {
        let (index, memory) =
            (table::open(index, pg_sys::RELKIND_INDEX).expect("the index is open"), Memory::new());
        let (mut order, mut rows) = (pg_sys::ScanKeyData::default(), Vec::new());
        or_raise(rows.try_reserve_exact(count));
        // SAFETY: the index is checked to be one of this table that orders by a distance to the
        // query's type. pgvector expects that query expanded.
        let mut scan = unsafe {
            let (table, input) = (self.state().ss_currentRelation, *(*index.raw).rd_opcintype);
            assert!(
                (*(*index.raw).rd_indam).amcanorderbyop
                    && (*(*index.raw).rd_index).indrelid == (*table).rd_id
                    && input == query.sql_type().oid()
            );
            let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(
                *(*index.raw).rd_opfamily,
                input,
                input,
                1,
            ));
            memory.within(|| {
                let query = pg_sys::pg_detoast_datum(query.0.cast_mut_ptr()).into();
                pg_sys::ScanKeyEntryInitialize(
                    &mut order,
                    pg_sys::SK_ORDER_BY as i32,
                    1,
                    1,
                    pg_sys::InvalidOid,
                    pg_sys::InvalidOid,
                    function,
                    query,
                );
            });
            IndexScan::begin(table, index, self.snapshot(), &mut [], &mut [order])
        };
        rows.extend(std::iter::from_fn(|| scan.next_address()).take(count).map(row_id));
        rows
    }
}

/// # Safety
/// `state` must be ready to run in `context`, and `is_null` must be what it expects. The caller must
/// catch PostgreSQL's errors.
#[inline]
pub(super) unsafe fn run_unguarded(
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    is_null: *mut bool,
) -> pg_sys::Datum {
    // SAFETY: this is `ExecEvalExprSwitchContext`. A compiled expression has a function.
    unsafe {
        let run = (*state).evalfunc.unwrap_unchecked();
        memory::within((*context).ecxt_per_tuple_memory, || run(state, context, is_null))
    }
}
