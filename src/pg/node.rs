//! A running scan node: its table, its row, its filter and its expressions.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::error::protect;
use super::expr::Expr;
use super::memory::{self, Memory, Scoped};
use super::table::{self, IndexScan, Slot, TableScan};
use super::value::{Type, Value};

unsafe extern "C-unwind" {
    /// Without pgrx's guard, for loops that have one of their own around them.
    #[link_name = "MemoryContextReset"]
    fn reset_unguarded(context: pg_sys::MemoryContext);
}

/// The address of a row version. Addresses sort in the order of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub(super) u64);

impl Tid {
    #[inline]
    pub(super) fn from_parts([high, low, offset]: [u16; 3]) -> Self {
        Self(u64::from(high) << 32 | u64::from(low) << 16 | u64::from(offset))
    }

    pub(super) fn raw(self) -> pg_sys::ItemPointerData {
        let ip_blkid =
            pg_sys::BlockIdData { bi_hi: (self.0 >> 32) as u16, bi_lo: (self.0 >> 16) as u16 };
        pg_sys::ItemPointerData { ip_blkid, ip_posid: self.0 as u16 }
    }
}

/// An expression that is ready to run.
#[derive(Clone, Copy)]
pub enum Program {
    Constant(Option<Value<'static>>),
    Compiled(*mut pg_sys::ExprState),
}

#[derive(Clone, Copy)]
pub struct Node(pub(super) *mut pg_sys::CustomScanState);

impl Node {
    pub(super) fn state(self) -> &'static pg_sys::ScanState {
        // SAFETY: a node lives as long as its query, and the reference is used at once.
        unsafe { &(*self.0).ss }
    }

    pub(super) fn snapshot(self) -> pg_sys::Snapshot {
        // SAFETY: a node has an executor state.
        unsafe { (*self.state().ps.state).es_snapshot }
    }

    pub(super) fn slot(self) -> Slot<'static> {
        Slot(self.state().ss_ScanTupleSlot, PhantomData)
    }

    fn row_memory(self) -> pg_sys::MemoryContext {
        // SAFETY: a scan node has an expression context.
        unsafe { (*self.state().ps.ps_ExprContext).ecxt_per_tuple_memory }
    }

    /// Whether this is a copy of the plan that rechecks a row which changed under FOR UPDATE.
    pub fn is_recheck(self) -> bool {
        // SAFETY: a node has an executor state.
        unsafe { !(*self.state().ps.state).es_epq_active.is_null() }
    }

    pub fn table_pages(self) -> f64 {
        // SAFETY: the executor keeps the table open.
        unsafe {
            pg_sys::RelationGetNumberOfBlocksInFork(
                self.state().ss_currentRelation,
                pg_sys::ForkNumber::MAIN_FORKNUM,
            )
        }
        .into()
    }

    /// The address of the current row.
    #[inline]
    pub fn tid(self) -> Tid {
        // SAFETY: the slot is the node's own.
        let tid = unsafe { (*self.slot().0).tts_tid };
        Tid::from_parts([tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo, tid.ip_posid])
    }

    /// The program lives as long as `memory`, or else as the query.
    pub fn compile(self, expr: Expr, memory: Option<&Memory>) -> Program {
        // SAFETY: the expression belongs to this node's plan. One with no parent is never JIT-compiled.
        let compile = || unsafe {
            match memory {
                Some(memory) => {
                    memory.within(|| pg_sys::ExecInitExpr(expr.raw().cast(), null_mut()))
                }
                None => memory::within((*self.state().ps.state).es_query_cxt, || {
                    pg_sys::ExecInitExpr(expr.raw().cast(), self.0.cast())
                }),
            }
        };
        expr.constant().map_or_else(|| Program::Compiled(compile()), Program::Constant)
    }

    /// The value lives until the next row is read.
    #[inline]
    pub fn eval(self, program: Program) -> Option<Value<'static>> {
        match program {
            Program::Constant(value) => value,
            // SAFETY: `compile` made the program for this node.
            Program::Compiled(state) => unsafe { protect(|| self.run_unguarded(state)) },
        }
    }

    /// # Safety
    /// `state` must be an expression of this node. The caller must catch PostgreSQL's errors.
    #[inline]
    unsafe fn run_unguarded(self, state: *mut pg_sys::ExprState) -> Option<Value<'static>> {
        let mut is_null = false;
        // SAFETY: promised by the caller.
        unsafe {
            let datum = self.call_unguarded(state, &mut is_null);
            Value::new(
                datum,
                is_null,
                if (*state).flags & 1 == 1 {
                    Type::INT8
                } else {
                    Type::of(pg_sys::exprType((*state).expr.cast()))
                },
            )
        }
    }

    /// # Safety
    /// As for [`Node::run_unguarded`], and `is_null` must be what the expression expects.
    #[inline]
    unsafe fn call_unguarded(
        self,
        state: *mut pg_sys::ExprState,
        is_null: *mut bool,
    ) -> pg_sys::Datum {
        // SAFETY: this is `ExecEvalExprSwitchContext`. A compiled expression has a function.
        unsafe {
            let run = (*state).evalfunc.unwrap_unchecked();
            memory::within(self.row_memory(), || {
                run(state, self.state().ps.ps_ExprContext, is_null)
            })
        }
    }

    /// Computes the node's outputs from the current row.
    ///
    /// # Safety
    /// The node must have a projection.
    pub(super) unsafe fn project(self) -> *mut pg_sys::TupleTableSlot {
        self.start_row();
        let mut unused = false;
        // From PostgreSQL 18 on, a projection returns nothing and must get no place to say so.
        let is_null = if cfg!(feature = "pg18") { null_mut() } else { &raw mut unused };
        // SAFETY: this is `ExecProject`.
        unsafe {
            let state = &raw mut (*self.state().ps.ps_ProjInfo).pi_state;
            pg_sys::ExecClearTuple((*state).resultslot);
            protect(|| self.call_unguarded(state, is_null));
            pg_sys::ExecStoreVirtualTuple((*state).resultslot)
        }
    }

    /// Like [`Node::eval`], but the value lives as long as `memory`.
    pub fn eval_in(self, memory: &Memory, program: Program) -> Option<Value<'static>> {
        let Program::Compiled(state) = program else { return self.eval(program) };
        let (mut length, mut by_value) = (0, false);
        // SAFETY: the value has the type of the program's expression, and the context is live.
        unsafe {
            pg_sys::get_typlenbyval(
                pg_sys::exprType((*state).expr.cast()),
                &mut length,
                &mut by_value,
            );
            self.eval(program).and_then(|value| {
                memory.within(|| {
                    Value::new(
                        copy_datum(value.0, by_value, length.into()),
                        false,
                        value.sql_type(),
                    )
                })
            })
        }
    }

    /// Runs `work`, and frees what PostgreSQL allocates meanwhile when the next row is read.
    #[inline]
    pub fn briefly<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as the node.
        unsafe {
            self.start_row();
            memory::within(self.row_memory(), work)
        }
    }

    /// Frees the previous row's values, and points expressions at the scan slot.
    #[inline]
    fn start_row(self) {
        // SAFETY: the context is the node's own. Resetting it raises no error.
        unsafe {
            (*self.state().ps.ps_ExprContext).ecxt_scantuple = self.slot().0;
            reset_unguarded(self.row_memory());
        }
    }

    /// Applies row security and then the WHERE clause to the current row.
    #[inline]
    pub fn passes_filter(self) -> bool {
        // SAFETY: the closure holds nothing that needs dropping.
        unsafe { protect(|| self.filter_unguarded()) }
    }

    /// # Safety
    /// The caller must catch PostgreSQL's errors.
    #[inline]
    unsafe fn filter_unguarded(self) -> bool {
        self.start_row();
        let plan = &self.state().ps;
        // SAFETY: this is `ExecQual`, and the count that `ExecScan` keeps for EXPLAIN.
        unsafe {
            let passes =
                plan.qual.is_null() || self.run_unguarded(plan.qual).is_some_and(Value::boolean);
            if let Some(counts) = plan.instrument.as_mut().filter(|_| !passes) {
                counts.nfiltered1 += 1.0;
            }
            passes
        }
    }

    /// Reads the whole table, and calls `visit` at each row that passes the filter.
    pub fn sweep(self, mut visit: impl FnMut()) {
        let table = self.state().ss_currentRelation;
        // SAFETY: the executor keeps the table and the snapshot. The guarded closure holds nothing
        // that needs dropping, and a heap scan checks for a cancel at each page.
        unsafe {
            let scan = TableScan::begin(table, self.snapshot());
            let next = (*(*table).rd_tableam).scan_getnextslot.expect("every table can be scanned");
            let next_passing = || {
                while next(scan.raw(), pg_sys::ScanDirection::ForwardScanDirection, self.slot().0) {
                    if self.filter_unguarded() {
                        return true;
                    }
                }
                false
            };
            while protect(next_passing) {
                visit();
            }
        }
    }

    pub fn fetcher(self) -> Fetcher {
        // SAFETY: the executor keeps the table open, and the fetch ends once.
        let fetch = unsafe {
            Scoped::new(
                pg_sys::table_index_fetch_begin(self.state().ss_currentRelation),
                pg_sys::table_index_fetch_end,
            )
        };
        Fetcher { node: self, fetch }
    }

    /// Makes a row that this scan has seen the current one again.
    pub fn revisit(self, tid: Tid) {
        // SAFETY: the table is open, and the slot is one for it.
        let found = unsafe {
            pg_sys::table_tuple_fetch_row_version(
                self.state().ss_currentRelation,
                &mut tid.raw(),
                self.snapshot(),
                self.slot().0,
            )
        };
        assert!(found, "a snapshot keeps its rows");
    }

    /// Opens an index that the plan names.
    pub(super) fn open_index(self, index: Oid) -> Scoped<pg_sys::Relation> {
        table::open(index, pg_sys::RELKIND_INDEX).expect("dropping an index invalidates its plans")
    }

    /// The number of lists of an IVFFlat index.
    pub fn ivfflat_lists(self, index: Oid) -> usize {
        // SAFETY: IVFFlat's options are a length word and then `lists`.
        unsafe { (*self.open_index(index).raw).rd_options.cast::<[i32; 2]>().as_ref() }
            .map_or(100, |options| options[1] as usize)
    }

    /// Makes each row of a pgvector index the current one, nearest first, while `visit` returns true.
    pub fn visit_nearest(
        self,
        index: Oid,
        function: Oid,
        query: Value,
        mut visit: impl FnMut() -> bool,
    ) {
        let (mut order, memory) = (pg_sys::ScanKeyData::default(), Memory::new());
        // SAFETY: the plan pairs the index with its distance function and a query of its type.
        // pgvector expects that query expanded.
        let mut scan = unsafe {
            let query = memory.within(|| pg_sys::pg_detoast_datum(query.0.cast_mut_ptr())).into();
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
            IndexScan::begin(
                self.state().ss_currentRelation,
                self.open_index(index),
                self.snapshot(),
                &mut [],
                &mut [order],
            )
        };
        while scan.next(self.slot()) && visit() {}
    }
}

unsafe fn copy_datum(value: pg_sys::Datum, by_value: bool, length: i32) -> pg_sys::Datum {
    unsafe extern "C-unwind" {
        fn datumCopy(value: pg_sys::Datum, by_value: bool, length: i32) -> pg_sys::Datum;
    }
    // SAFETY: the caller describes the value's type.
    unsafe { protect(|| datumCopy(value, by_value, length)) }
}

/// Follows index entries to their rows.
pub struct Fetcher {
    node: Node,
    fetch: Scoped<*mut pg_sys::IndexFetchTableData>,
}

impl Fetcher {
    /// Makes the visible version of the row the current one, if there is one.
    pub fn fetch(&mut self, tid: Tid) -> bool {
        // SAFETY: the fetch and the slot belong to the same table. An MVCC snapshot sees one version.
        unsafe {
            pg_sys::table_index_fetch_tuple(
                self.fetch.raw,
                &mut tid.raw(),
                self.node.snapshot(),
                self.node.slot().0,
                &mut false,
                null_mut(),
            )
        }
    }
}
