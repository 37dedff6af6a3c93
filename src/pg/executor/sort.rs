//! Sorts a scan's rows with PostgreSQL's own sort, which spills past its memory.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, Oid};
use serde::{Deserialize, Serialize};
use topk::RowId;

use super::address;
use super::custom_scan::Next;
use super::node::ScanState;
use crate::pg::expr::Expr;
use crate::pg::list;
use crate::pg::memory::Scoped;
use crate::pg::plan_data::ExprId;
use crate::pg::value::{Type, Value};

/// The operator `>` on `bigint`.
const INT8_GREATER: u32 = 413;
/// A sorted row has an integer that abbreviates its keys and its address. Then come the keys, and
/// the columns that it carries.
const FIXED: usize = 2;

/// A key to sort by.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SortColumn {
    pub expr: ExprId,
    pub operator: u32,
    pub collation: u32,
    pub nulls_first: bool,
}

/// Rows go in, then come out in order. It can be started again for each batch.
pub struct Sorter<'q> {
    node: &'q ScanState<'q>,
    keys: Vec<(SortColumn, Type)>,
    input: *mut pg_sys::TupleTableSlot,
    output: *mut pg_sys::TupleTableSlot,
    carried: Vec<i16>,
    /// For each output of the node, its position in a sorted row. Only where the node outputs plain
    /// columns and sort keys; other outputs are computed from the row when it is read.
    outputs: Option<Vec<usize>>,
    sort: Option<Scoped<*mut pg_sys::Tuplesortstate>>,
    /// How many more rows may be read, once they are sorted.
    left: Option<usize>,
    bound: usize,
    has_row: bool,
}

impl<'q> Sorter<'q> {
    pub fn new(node: &'q ScanState<'q>, keys: &[SortColumn]) -> Self {
        let exprs: Vec<Expr> =
            keys.iter().map(|key| node.programs.borrow().planned(key.expr)).collect();
        let keys: Vec<_> =
            keys.iter().zip(&exprs).map(|(key, expr)| (*key, Type::of(expr.type_oid()))).collect();
        let mut types: Vec<Oid> = [pg_sys::INT8OID; FIXED]
            .into_iter()
            .chain(keys.iter().map(|key| key.1.oid()))
            .collect();
        let (mut carried, first_carried) = (Vec::new(), types.len());
        // SAFETY: the plan's targets are target entries, and the slots die with the executor state.
        node.for_query(|| unsafe {
            for (key, sql_type) in &keys {
                let (mut left, mut right) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
                pg_sys::op_input_types(key.operator.into(), &mut left, &mut right);
                assert!(
                    pg_sys::IsBinaryCoercible(sql_type.oid(), left),
                    "the operator is for another type"
                );
            }
            let plan = &node.state().ps;
            let position = |target: *mut pg_sys::TargetEntry| {
                let expr = Expr::new((*target).expr.cast())?;
                exprs.iter().position(|key| *key == expr).map(|key| FIXED + key).or_else(|| {
                    let column = expr
                        .cast::<pg_sys::Var>(NodeTag::T_Var)
                        .filter(|column| column.varattno > 0)?;
                    carried.push(column.varattno);
                    types.push(column.vartype);
                    Some(types.len() - 1)
                })
            };
            let outputs: Option<Vec<usize>> =
                list::items((*plan.plan).targetlist).map(position).collect();
            // A row of the sort has no more columns than one of a table.
            let outputs = outputs.filter(|_| {
                !plan.ps_ProjInfo.is_null()
                    && !node.is_recheck()
                    && types.len() <= pg_sys::MaxHeapAttributeNumber as usize
            });
            if outputs.is_none() {
                carried.clear();
                types.truncate(first_carried);
            }
            let columns = pg_sys::CreateTemplateTupleDesc(types.len() as i32);
            for (number, &sql_type) in (1..).zip(&types) {
                pg_sys::TupleDescInitEntry(columns, number, null_mut(), sql_type, -1, 0);
            }
            let [input, output] =
                [&raw const pg_sys::TTSOpsVirtual, &raw const pg_sys::TTSOpsMinimalTuple]
                    .map(|kind| pg_sys::ExecInitExtraTupleSlot(plan.state, columns, kind));
            Self {
                node,
                keys,
                input,
                output,
                carried,
                outputs,
                sort: None,
                left: None,
                bound: 0,
                has_row: false,
            }
        })
    }

    /// Drops all rows.
    pub fn clear(&mut self) {
        (self.sort, self.left, self.has_row) = (None, None, false);
    }

    /// Starts afresh. With a `bound`, only that many rows come out.
    pub fn start(&mut self, memory_bytes: usize, bound: Option<usize>) {
        self.clear();
        let abbreviation = (1, INT8_GREATER, 0, false);
        let keys = (FIXED as i16 + 1..)
            .zip(&self.keys)
            .map(|(number, (key, _))| (number, key.operator, key.collation, key.nulls_first));
        let (mut numbers, mut operators, mut collations, mut nulls_first): (
            Vec<i16>,
            Vec<Oid>,
            Vec<Oid>,
            Vec<bool>,
        ) = [abbreviation]
            .into_iter()
            .chain(keys)
            .map(|key| (key.0, Oid::from(key.1), Oid::from(key.2), key.3))
            .collect();
        let options =
            if bound.is_some() { pg_sys::TUPLESORT_ALLOWBOUNDED } else { pg_sys::TUPLESORT_NONE };
        // SAFETY: each array has an item for each key, whose operator fits its column. The sort ends once.
        self.sort = Some(self.node.for_query(|| unsafe {
            let (columns, kilobytes) =
                ((*self.input).tts_tupleDescriptor, (memory_bytes / 1024) as i32);
            let sort = pg_sys::tuplesort_begin_heap(
                columns,
                numbers.len() as i32,
                numbers.as_mut_ptr(),
                operators.as_mut_ptr(),
                collations.as_mut_ptr(),
                nulls_first.as_mut_ptr(),
                kilobytes,
                null_mut(),
                options as i32,
            );
            if let Some(bound) = bound {
                pg_sys::tuplesort_set_bound(sort, bound as i64);
            }
            Scoped::new(sort, pg_sys::tuplesort_end)
        }));
        self.bound = bound.unwrap_or(usize::MAX);
    }

    /// Adds the node's current row. Rows with a greater `abbreviation` come first, whatever their
    /// keys. With `has_keys` false those are not evaluated.
    pub fn put(&mut self, abbreviation: i64, has_keys: bool) {
        let sort =
            self.sort.as_ref().filter(|_| self.left.is_none()).expect("the sort takes rows").raw;
        let (row, slot) = (self.node.current_slot(), self.input);
        // SAFETY: the values are those of the slot's columns. They live as long as the current row, and the sort copies them.
        unsafe {
            pg_sys::ExecClearTuple(slot);
            let set = |at: usize, datum: Option<pg_sys::Datum>| {
                (*(*slot).tts_values.add(at), *(*slot).tts_isnull.add(at)) =
                    (datum.unwrap_or(pg_sys::Datum::null()), datum.is_none())
            };
            set(0, Some(abbreviation.into()));
            set(1, Some(self.node.current_row().0.into()));
            for (at, (key, _)) in (FIXED..).zip(&self.keys) {
                set(
                    at,
                    if has_keys {
                        self.node
                            .eval(key.expr, false, |value| value.map(|value| value.0))
                            .unwrap_or(None)
                    } else {
                        None
                    },
                );
            }
            for (at, &number) in (FIXED + self.keys.len()..).zip(&self.carried) {
                set(at, datum(row, number as usize - 1));
            }
            pg_sys::tuplesort_puttupleslot(sort, pg_sys::ExecStoreVirtualTuple(slot));
        }
    }

    /// Moves to the next row in order, and returns its abbreviation. The first call sorts.
    pub fn next(&mut self) -> Option<i64> {
        let sort = self.sort.as_ref()?.raw;
        // SAFETY: the sort is live, and its row stays in its memory until the next one is read.
        unsafe {
            let left = self.left.get_or_insert_with(|| {
                pg_sys::tuplesort_performsort(sort);
                self.bound
            });
            self.has_row = *left > 0
                && pg_sys::tuplesort_gettupleslot(sort, true, false, self.output, null_mut());
            *left = if self.has_row { *left - 1 } else { 0 };
            self.has_row.then(|| {
                pg_sys::slot_getallattrs(self.output);
                (*(*self.output).tts_values).value() as i64
            })
        }
    }

    /// A key of the row that [`Sorter::next`] moved to.
    pub fn key<T>(&self, position: usize, read: impl FnOnce(Option<Value>) -> T) -> T {
        assert!(self.has_row);
        let sql_type = self.keys[position].1;
        // SAFETY: the row has that column, and the row context lives until the node's next row.
        unsafe {
            let value = datum(self.output, FIXED + position)
                .and_then(|datum| Value::new(datum, false, sql_type));
            crate::pg::memory::within(
                (*self.node.state().ps.ps_ExprContext).ecxt_per_tuple_memory,
                || read(value),
            )
        }
    }

    /// Gives the node the row that [`Sorter::next`] moved to. With `has_keys` false, its outputs are computed anew.
    pub fn emit(&self, has_keys: bool) -> Next {
        assert!(self.has_row);
        // SAFETY: the row has its address. A projecting node has a virtual result slot with one column for each output.
        unsafe {
            let row = RowId(datum(self.output, 1).expect("a row has an address").value() as u64);
            let Some(outputs) = self.outputs.as_ref().filter(|_| has_keys) else {
                self.node.revisit(row);
                return Next::Row;
            };
            self.node.start_run();
            let slot = pg_sys::ExecClearTuple(self.node.state().ps.ps_ResultTupleSlot);
            for (at, &position) in outputs.iter().enumerate() {
                (*(*slot).tts_values.add(at), *(*slot).tts_isnull.add(at)) = (
                    *(*self.output).tts_values.add(position),
                    *(*self.output).tts_isnull.add(position),
                );
            }
            pg_sys::ExecStoreVirtualTuple(slot);
            // WHERE CURRENT OF takes a cursor's position from the scan slot.
            (*pg_sys::ExecStoreAllNullTuple(self.node.state().ss_ScanTupleSlot)).tts_tid =
                address(row);
        }
        Next::Projected
    }
}

/// # Safety
/// `slot` must hold a row with a column at `position`, counting from 0.
#[inline]
unsafe fn datum(slot: *mut pg_sys::TupleTableSlot, position: usize) -> Option<pg_sys::Datum> {
    // SAFETY: promised by the caller. The row is deformed before it is read.
    unsafe {
        if (*slot).tts_nvalid as usize <= position {
            pg_sys::slot_getsomeattrs_int(slot, position as i32 + 1);
        }
        (!*(*slot).tts_isnull.add(position)).then(|| *(*slot).tts_values.add(position))
    }
}
