//! The callbacks of a custom scan, from path to plan to execution.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::PgBox;
use pgrx::pg_sys::{self, NodeTag};

use super::node::ScanState;
use crate::pg::error::{entry as guard, protect};
use crate::pg::plan_data::PlanData;
use crate::pg::value::encode;
use crate::pg::{list, memory};

pub(in crate::pg) const NAME: &CStr = c"DecayScan";

unsafe extern "C-unwind" {
    /// Without pgrx's guard.
    fn ExecScan(
        node: *mut pg_sys::ScanState,
        access: pg_sys::ExecScanAccessMtd,
        recheck: pg_sys::ExecScanRecheckMtd,
    ) -> *mut pg_sys::TupleTableSlot;
}

/// Where a scan has put its next row.
pub enum Next {
    /// In the scan slot, with all its columns.
    Row,
    /// In the result slot, as the node's parent wants it.
    Projected,
    End,
}

/// Makes the Rust side of a scan, which lives no longer than its query.
pub trait Provider: 'static {
    fn begin<'q>(state: &'q ScanState<'q>, data: &PlanData<'q>) -> Box<dyn Scan + 'q>;
}

/// A scan applies the plan's filter itself.
pub trait Scan {
    fn next(&mut self) -> Next;
    fn rescan(&mut self);
    fn explain(&self, explain: &Explain);
}

/// The scan is declared first, so that it is dropped before the state that it borrows.
struct Running {
    scan: Box<dyn Scan>,
    state: Rc<ScanState<'static>>,
}

#[repr(C)]
struct Node {
    base: pg_sys::CustomScanState,
    /// Dropped at the end of the scan or, after an error, with the query's memory.
    running: *mut Option<Running>,
}

pub(in crate::pg) struct Methods<P>(PhantomData<P>);

impl<P: Provider> Methods<P> {
    pub const PATH: &'static pg_sys::CustomPathMethods = &pg_sys::CustomPathMethods {
        CustomName: NAME.as_ptr(),
        PlanCustomPath: Some(Self::plan),
        ReparameterizeCustomPathByChild: None,
    };

    pub const PLAN: &'static pg_sys::CustomScanMethods = &pg_sys::CustomScanMethods {
        CustomName: NAME.as_ptr(),
        CreateCustomScanState: Some(Self::create),
    };

    const EXEC: &'static pg_sys::CustomExecMethods = &pg_sys::CustomExecMethods {
        CustomName: NAME.as_ptr(),
        BeginCustomScan: Some(Self::begin),
        ExecCustomScan: Some(Self::exec),
        EndCustomScan: Some(Self::end),
        ReScanCustomScan: Some(Self::rescan),
        ExplainCustomScan: Some(Self::explain),
        // SAFETY: the rest are optional function pointers.
        ..unsafe { std::mem::zeroed() }
    };

    unsafe extern "C-unwind" fn plan(
        _: *mut pg_sys::PlannerInfo,
        rel: *mut pg_sys::RelOptInfo,
        path: *mut pg_sys::CustomPath,
        targets: *mut pg_sys::List,
        clauses: *mut pg_sys::List,
        children: *mut pg_sys::List,
    ) -> *mut pg_sys::Plan {
        // SAFETY: the planner passes a path of ours, and clauses with row security first.
        unsafe {
            guard(|| {
                let mut plan = PgBox::<pg_sys::CustomScan>::alloc_node(NodeTag::T_CustomScan);
                plan.scan.plan.targetlist = targets;
                plan.scan.plan.qual = pg_sys::extract_actual_clauses(clauses, false);
                plan.scan.scanrelid = (*rel).relid;
                plan.custom_plans = list::collect(
                    list::items(children)
                        .map(|child| super::children::prepare(child, &plan.scan.plan, path)),
                );
                plan.flags = (*path).flags;
                [plan.custom_private, plan.custom_exprs] = PlanData::of_path(path).lists();
                plan.methods = Self::PLAN;
                plan.into_pg().cast()
            })
        }
    }

    unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
        // SAFETY: zeroed memory is a valid `Node`. Paths are only made for heap tables.
        unsafe {
            guard(|| {
                let state = pg_sys::palloc0(size_of::<Node>()).cast::<pg_sys::CustomScanState>();
                (*state).ss.ps.type_ = NodeTag::T_CustomScanState;
                (*state).methods = Self::EXEC;
                (*state).slotOps = &raw const pg_sys::TTSOpsBufferHeapTuple;
                state.cast()
            })
        }
    }

    unsafe extern "C-unwind" fn begin(
        node: *mut pg_sys::CustomScanState,
        estate: *mut pg_sys::EState,
        _: i32,
    ) {
        // SAFETY: `create` made the node, and `plan` its plan.
        unsafe {
            guard(|| {
                let plan = (*node).ss.ps.plan.cast::<pg_sys::CustomScan>();
                let data = PlanData::from_lists([(*plan).custom_private, (*plan).custom_exprs]);
                let state = Rc::new(ScanState::new(node, &data));
                let scan = P::begin(&*Rc::as_ptr(&state), &data);
                (*node.cast::<Node>()).running =
                    memory::attach((*estate).es_query_cxt, Some(Running { scan, state }));
            });
        }
    }

    /// # Safety
    /// `node` must have begun and not ended, and no other reference to its scan may be live.
    unsafe fn running<'a>(node: *mut pg_sys::CustomScanState) -> &'a mut Running {
        // SAFETY: promised by the caller.
        unsafe { (*(*node.cast::<Node>()).running).as_mut().expect("the scan has not ended") }
    }

    unsafe extern "C-unwind" fn exec(
        node: *mut pg_sys::CustomScanState,
    ) -> *mut pg_sys::TupleTableSlot {
        unsafe extern "C-unwind" fn recheck(
            _: *mut pg_sys::ScanState,
            _: *mut pg_sys::TupleTableSlot,
        ) -> bool {
            true
        }
        // SAFETY: the executor calls a node between its begin and its end, one call at a time.
        unsafe {
            guard(|| {
                let state = &raw mut (*node).ss;
                // A recheck of a row that changed under FOR UPDATE may bring its own row, which
                // `ExecScan` knows how to filter and project.
                if Self::running(node).state.is_recheck() {
                    return protect(|| ExecScan(state, Some(Self::access), Some(recheck)));
                }
                let slot = Self::next_row(state);
                if slot != (*state).ss_ScanTupleSlot || (*state).ps.ps_ProjInfo.is_null() {
                    return slot;
                }
                Self::running(node).state.project()
            })
        }
    }

    unsafe extern "C-unwind" fn access(
        state: *mut pg_sys::ScanState,
    ) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: as for `exec`.
        unsafe { guard(|| Self::next_row(state)) }
    }

    unsafe fn next_row(state: *mut pg_sys::ScanState) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: as for `exec`.
        unsafe {
            match Self::running(state.cast()).scan.next() {
                Next::Row => (*state).ss_ScanTupleSlot,
                Next::Projected => (*state).ps.ps_ResultTupleSlot,
                Next::End => null_mut(),
            }
        }
    }

    unsafe extern "C-unwind" fn rescan(node: *mut pg_sys::CustomScanState) {
        // SAFETY: as for `exec`.
        unsafe {
            guard(|| {
                Self::running(node).state.tell_children_of_rescan();
                Self::running(node).scan.rescan();
                pg_sys::ExecScanReScan(&raw mut (*node).ss);
            });
        }
    }

    unsafe extern "C-unwind" fn end(node: *mut pg_sys::CustomScanState) {
        // SAFETY: as for `exec`.
        unsafe {
            guard(|| {
                Self::running(node).state.end_children();
                *(*node.cast::<Node>()).running = None;
            })
        }
    }

    unsafe extern "C-unwind" fn explain(
        node: *mut pg_sys::CustomScanState,
        _: *mut pg_sys::List,
        explain: *mut pg_sys::ExplainState,
    ) {
        // SAFETY: as for `exec`.
        unsafe {
            guard(|| {
                Self::running(node).scan.explain(&Explain {
                    raw: explain,
                    analyzed: !(*node).ss.ps.instrument.is_null(),
                })
            })
        }
    }
}

/// The lines under a node in EXPLAIN.
pub struct Explain {
    raw: *mut pg_sys::ExplainState,
    pub analyzed: bool,
}

impl Explain {
    pub fn text(&self, label: &CStr, value: &str) {
        // SAFETY: both are C strings.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), encode(value), self.raw) }
    }

    pub fn count(&self, label: &CStr, value: usize) {
        // SAFETY: the label is a C string, and a unit is optional.
        unsafe {
            pg_sys::ExplainPropertyInteger(label.as_ptr(), null_mut(), value as i64, self.raw)
        }
    }
}
