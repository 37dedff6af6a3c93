//! Sorts a scan's rows by score with PostgreSQL's own sort, which spills past `work_mem`.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag};

use super::custom_scan::Next;
use super::expr::Expr;
use super::list;
use super::memory::Scoped;
use super::node::{Node, Tid};
use super::table::{Column, Slot};
use super::value::{Type, Value};

const INT8_GREATER: u32 = 413;
/// A sorted row has its score, its address, and then the columns that it carries.
const FIXED: usize = 2;

/// The shape of the sorted rows of one node.
pub struct Layout {
    node: Node,
    input: *mut pg_sys::TupleTableSlot,
    output: *mut pg_sys::TupleTableSlot,
    carried: Vec<Column>,
    /// For each output of the node, its position in a sorted row. Only where the node outputs
    /// plain columns and the score; other outputs are computed from the row when it is read.
    outputs: Option<Vec<usize>>,
}

impl Layout {
    pub fn new(node: Node, score: Expr) -> Self {
        let mut carried = Vec::new();
        let mut types = vec![pg_sys::INT8OID; FIXED];
        // SAFETY: the plan's targets are target entries, and the slots die with the executor state.
        unsafe {
            let plan = &node.state().ps;
            let position = |target: *mut pg_sys::TargetEntry| {
                let expr = Expr::new((*target).expr.cast())?;
                if expr == score {
                    return Some(0);
                }
                let column = expr
                    .cast::<pg_sys::Var>(NodeTag::T_Var)
                    .filter(|column| column.varattno > 0)?;
                carried.push(Column(column.varattno.into(), Type::of(column.vartype)));
                types.push(column.vartype);
                Some(types.len() - 1)
            };
            let outputs: Option<Vec<usize>> =
                list::items((*plan.plan).targetlist).map(position).collect();
            let outputs = outputs.filter(|_| !plan.ps_ProjInfo.is_null() && !node.is_recheck());
            if outputs.is_none() {
                carried.clear();
            }
            let columns = pg_sys::CreateTemplateTupleDesc((FIXED + carried.len()) as i32);
            for (number, &sql_type) in (1..).zip(&types[..FIXED + carried.len()]) {
                pg_sys::TupleDescInitEntry(columns, number, null_mut(), sql_type, -1, 0);
            }
            let slot = |kind: *const pg_sys::TupleTableSlotOps| {
                pg_sys::ExecInitExtraTupleSlot(plan.state, columns, kind)
            };
            Self {
                node,
                input: slot(&raw const pg_sys::TTSOpsVirtual),
                output: slot(&raw const pg_sys::TTSOpsMinimalTuple),
                carried,
                outputs,
            }
        }
    }
}

/// Rows go in, then come out with the highest score first.
pub struct Sorter {
    sort: Scoped<*mut pg_sys::Tuplesortstate>,
    /// How many more rows may be read.
    left: usize,
}

impl Sorter {
    /// With a `bound`, only that many rows come out.
    pub fn new(layout: &Layout, memory_bytes: usize, bound: Option<usize>) -> Self {
        let options =
            if bound.is_some() { pg_sys::TUPLESORT_ALLOWBOUNDED } else { pg_sys::TUPLESORT_NONE };
        // SAFETY: the one sort key is the first column, an int8. The sort ends once.
        unsafe {
            let (columns, kilobytes) =
                ((*layout.input).tts_tupleDescriptor, (memory_bytes / 1024) as i32);
            let (operator, collation) = (&mut INT8_GREATER.into(), &mut pg_sys::Oid::default());
            let sort = pg_sys::tuplesort_begin_heap(
                columns,
                1,
                &mut 1,
                operator,
                collation,
                &mut false,
                kilobytes,
                null_mut(),
                options as i32,
            );
            if let Some(bound) = bound {
                pg_sys::tuplesort_set_bound(sort, bound as i64);
            }
            Self {
                sort: Scoped::new(sort, pg_sys::tuplesort_end),
                left: bound.unwrap_or(usize::MAX),
            }
        }
    }

    /// Adds the node's current row.
    pub fn put(&mut self, layout: &Layout, score: f64) {
        let fixed = [ordered(score.to_bits() as i64), layout.node.tid().0 as i64]
            .map(|bits| Some(Value::integer(bits)));
        let carried = layout.carried.iter().map(|&column| layout.node.slot().get(column));
        // SAFETY: the values are those of the layout's columns, and the sort copies them.
        unsafe {
            store(layout.input, fixed.into_iter().chain(carried));
            pg_sys::tuplesort_puttupleslot(self.sort.raw, layout.input);
        }
    }

    pub fn sort(&mut self) {
        // SAFETY: the sort is live.
        unsafe { pg_sys::tuplesort_performsort(self.sort.raw) }
    }

    /// Gives the node its next row, unless that scores under `least`.
    pub fn emit(&mut self, layout: &Layout, least: f64) -> Next {
        let Some(left) = self.left.checked_sub(1) else { return Next::End };
        self.left = left;
        let (node, row) = (layout.node, Slot(layout.output, PhantomData));
        let value = |position: usize| {
            let value = row.get(Column(position as i32 + 1, Type::INT8))?;
            Some(if position == 0 { Value::integer(ordered(value.int64())) } else { value })
        };
        // SAFETY: the row stays in the sort's memory until the next one is read.
        let found = unsafe {
            pg_sys::tuplesort_gettupleslot(self.sort.raw, true, false, layout.output, null_mut())
        };
        if found {
            // Asking for the last column first unpacks all in one go.
            value(FIXED + layout.carried.len() - 1);
        }
        if !found || value(0).is_none_or(|score| score.float() < least) {
            self.left = 0;
            return Next::End;
        }
        let tid = Tid(value(1).expect("a row has an address").int64() as u64);
        let Some(outputs) = &layout.outputs else {
            node.revisit(tid);
            return Next::Row;
        };
        // SAFETY: a projecting node has a virtual result slot with one column for each output.
        unsafe {
            store(
                node.state().ps.ps_ResultTupleSlot,
                outputs.iter().map(|&position| value(position)),
            );
            // WHERE CURRENT OF takes a cursor's position from the scan slot.
            (*pg_sys::ExecStoreAllNullTuple(node.slot().0)).tts_tid = tid.raw();
        }
        Next::Projected
    }
}

/// A float's bits as an integer of the same order, or the reverse. PostgreSQL sorts integers faster.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

/// # Safety
/// `slot` must be a virtual slot with a column of the right type for each value.
unsafe fn store<'a>(
    slot: *mut pg_sys::TupleTableSlot,
    values: impl Iterator<Item = Option<Value<'a>>>,
) {
    // SAFETY: promised by the caller.
    unsafe {
        pg_sys::ExecClearTuple(slot);
        for (at, value) in values.enumerate() {
            *(*slot).tts_values.add(at) = value.map_or(pg_sys::Datum::null(), |value| value.0);
            *(*slot).tts_isnull.add(at) = value.is_none();
        }
        pg_sys::ExecStoreVirtualTuple(slot);
    }
}
