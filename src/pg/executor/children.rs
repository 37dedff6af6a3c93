//! The ordinary plans that a scan may run. Each starts only when it is needed, so one that is not
//! costs nothing and does not show in EXPLAIN.

use pgrx::pg_sys::{self, NodeTag};
use topk::RowSet;

use super::node::ScanState;
use crate::pg::error::{check_for_interrupts, protect};
use crate::pg::list;
use crate::pg::memory::Scoped;

crate::pg::checked_against!("pg16", "pg17", "pg18": "ExecProcNode and tidbitmap.h");

unsafe extern "C-unwind" {
    // Without pgrx's guard, since users' functions run under these.
    fn MultiExecProcNode(node: *mut pg_sys::PlanState) -> *mut pg_sys::TIDBitmap;
    fn ExecReScan(node: *mut pg_sys::PlanState);
}

/// A child plan that has been started.
pub(super) struct Child {
    position: usize,
    state: *mut pg_sys::ScanState,
}

/// Whether the parent's filter is applied to a child's rows in place of the child's own. It is where
/// it holds more, the join clauses, and where both would run one subquery, whose changed parameters
/// only the first to run would notice.
///
/// # Safety
/// `filter` must be a list of expressions.
unsafe fn parent_filters(filter: *mut pg_sys::List, is_parameterised: bool) -> bool {
    // SAFETY: promised by the caller.
    is_parameterised || unsafe { pg_sys::contain_subplans(filter.cast()) }
}

/// A child's plan as a bare scan, with no filter if its parent applies one.
///
/// # Safety
/// `plan` must be that of a child of `path`, and `parent` that of `path` itself.
pub(super) unsafe fn prepare(
    mut plan: *mut pg_sys::Plan,
    parent: &pg_sys::Plan,
    path: *mut pg_sys::CustomPath,
) -> *mut pg_sys::Plan {
    // SAFETY: promised by the caller. The parent has the same Result above it, for clauses that read no column.
    unsafe {
        while (*plan).type_ == NodeTag::T_Result {
            plan = (*plan).lefttree;
        }
        if parent_filters(parent.qual, !(*path).path.param_info.is_null()) {
            let is_its_own =
                |&clause: &*mut pg_sys::Node| !pg_sys::list_member(parent.qual, clause.cast());
            (*plan).qual = list::collect(list::items((*plan).qual).filter(is_its_own));
        }
        plan
    }
}

impl ScanState<'_> {
    /// The child at `position`, ready to run from its start.
    fn start_child(&self, position: usize) -> *mut pg_sys::ScanState {
        self.leave_row();
        let known = self
            .children
            .borrow()
            .iter()
            .find(|child| child.position == position)
            .map(|child| child.state);
        // SAFETY: the plan's children are scans of the same table, which the executor has locked.
        // A node that starts late must not be seen by the code that gathers workers' counts.
        self.for_query(|| unsafe {
            if let Some(state) = known {
                protect(|| ExecReScan(state.cast()));
                return state;
            }
            let plans = (*self.state().ps.plan.cast::<pg_sys::CustomScan>()).custom_plans;
            let plan = list::items(plans).nth(position).expect("the plan has that child");
            let state =
                pg_sys::ExecInitNode(plan, self.state().ps.state, 0).cast::<pg_sys::ScanState>();
            if !pg_sys::IsInParallelMode() && !self.executor().es_use_parallel_mode {
                (*self.raw).custom_ps = pg_sys::lappend((*self.raw).custom_ps, state.cast());
            }
            self.children.borrow_mut().push(Child { position, state });
            state
        })
    }

    /// Runs a child, and calls `visit` at each of its rows that passes the filter.
    pub fn scan_child(&self, position: usize, is_parameterised: bool, mut visit: impl FnMut()) {
        let child = self.start_child(position);
        // SAFETY: this is `ExecProcNode`. A scan leaves its row in its scan slot, which is of the same
        // kind as ours. The guarded closure holds nothing that needs dropping.
        unsafe {
            let filters = parent_filters((*self.state().ps.plan).qual, is_parameterised);
            let next = || {
                let slot =
                    self.for_query(|| (*child).ps.ExecProcNode.unwrap_unchecked()(child.cast()));
                slot.as_ref()
                    .is_some_and(|slot| u32::from(slot.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
            };
            while protect(next) {
                self.start_row((*child).ss_ScanTupleSlot);
                if !filters || self.passes_filter() {
                    visit();
                }
                self.leave_row();
            }
        }
    }

    /// Adds the rows that a child's bitmap holds to `rows`, without reading the table.
    pub fn read_bitmap(&self, position: usize, rows: &mut RowSet, rows_per_page: usize) {
        let child = self.start_child(position);
        // SAFETY: the child is checked to be a bitmap scan, whose own child makes a bitmap that is
        // then ours to free. Each page's result has as many offsets as it says.
        self.for_query(|| unsafe {
            assert!((*child).ps.type_ == NodeTag::T_BitmapHeapScanState);
            let bitmap =
                Scoped::new(protect(|| MultiExecProcNode((*child).ps.lefttree)), pg_sys::tbm_free);
            let mut insert = |page: u32, places: Option<&[u16]>| {
                check_for_interrupts();
                match places {
                    Some(places) => rows.insert(page, places),
                    None => rows.insert_page(page, rows_per_page),
                }
            };
            #[cfg(any(feature = "pg16", feature = "pg17"))]
            {
                let pages =
                    Scoped::new(pg_sys::tbm_begin_iterate(bitmap.raw), pg_sys::tbm_end_iterate);
                while let Some(page) = pg_sys::tbm_iterate(pages.raw).as_ref() {
                    insert(
                        page.blockno,
                        usize::try_from(page.ntuples)
                            .ok()
                            .map(|count| page.offsets.as_slice(count)),
                    );
                }
            }
            #[cfg(feature = "pg18")]
            {
                let pages = Scoped::new(
                    pg_sys::tbm_begin_private_iterate(bitmap.raw),
                    pg_sys::tbm_end_private_iterate,
                );
                // No row takes fewer than four bytes of a page.
                let (mut page, mut places) =
                    (pg_sys::TBMIterateResult::default(), [0; pg_sys::BLCKSZ as usize / 4]);
                while pg_sys::tbm_private_iterate(pages.raw, &mut page) {
                    let count = (!page.lossy).then(|| {
                        pg_sys::tbm_extract_page_tuple(
                            &mut page,
                            places.as_mut_ptr(),
                            places.len() as u32,
                        )
                    });
                    insert(page.blockno, count.map(|count| &places[..count as usize]));
                }
            }
        });
    }

    pub(super) fn tell_children_of_rescan(&self) {
        for child in self.children.borrow().iter().filter(|_| !self.state().ps.chgParam.is_null()) {
            // SAFETY: both nodes are live.
            unsafe { pg_sys::UpdateChangedParamSet(child.state.cast(), self.state().ps.chgParam) }
        }
    }

    pub(super) fn end_children(&self) {
        for child in self.children.take() {
            // SAFETY: each child is ended once.
            unsafe { pg_sys::ExecEndNode(child.state.cast()) }
        }
    }
}
