//! Evaluates the plan's expressions on an index entry, in place of the row that it points to.

use std::cell::RefCell;

use foldhash::HashMap;
use pgrx::pg_sys;
use topk::Columns;

use super::node::ScanState;
use super::programs::{Failed, Program};
use crate::pg::expr::Expr;
use crate::pg::memory::Memory;
use crate::pg::owned::OwnedValue;
use crate::pg::plan_data::ExprId;
use crate::pg::value::{Type, Value};

pub(super) struct Entries {
    context: *mut pg_sys::ExprContext,
    /// Each column that an expression may read: its place in the index, the expression that it holds, and its type.
    columns: Vec<(usize, ExprId, Type)>,
    /// With a bit for each of those columns that it reads.
    programs: HashMap<usize, (Program, u32)>,
    /// Holds the programs that have no subquery.
    memory: Memory,
}

impl ScanState<'_> {
    /// Says which expressions the index's columns hold. Later calls change nothing.
    pub fn describe_entries(&self, columns: &[(usize, ExprId)]) {
        self.entries.get_or_init(|| {
            // SAFETY: the slot gets a column of each expression's type. It and the context die with the executor state.
            self.for_query(|| unsafe {
                let (programs, executor) = (self.programs.borrow(), self.state().ps.state);
                let row = pg_sys::CreateTemplateTupleDesc(columns.len() as i32);
                for (number, column) in (1..).zip(columns) {
                    pg_sys::TupleDescInitEntry(
                        row,
                        number,
                        std::ptr::null(),
                        pg_sys::exprType(programs.planned(column.1).raw()),
                        -1,
                        0,
                    );
                }
                let context = pg_sys::CreateExprContext(executor);
                (*context).ecxt_outertuple = pg_sys::ExecStoreAllNullTuple(
                    pg_sys::ExecInitExtraTupleSlot(executor, row, &raw const pg_sys::TTSOpsVirtual),
                );
                let columns = columns
                    .iter()
                    .map(|&(place, id)| (place, id, Type::of(programs.planned(id).type_oid())))
                    .collect();
                RefCell::new(Entries {
                    context,
                    columns,
                    programs: HashMap::default(),
                    memory: Memory::new(),
                })
            })
        });
    }

    /// Drops the programs that hold constants of an earlier freeze.
    pub(super) fn forget_entry_programs(&self) {
        if let Some(entries) = self.entries.get() {
            let mut entries = entries.borrow_mut();
            entries.programs.retain(|_, program| program.0.has_parent());
            // SAFETY: the programs in it are gone.
            unsafe { entries.memory.reset() }
        }
    }

    /// Evaluates an expression that reads only the index's columns. With `catching`, an error in the data gives `Failed`.
    pub fn eval_on_entry(
        &self,
        id: ExprId,
        entry: &dyn Columns,
        catching: bool,
    ) -> Result<Option<OwnedValue>, Failed> {
        let entries = &mut *self.entries.get().expect("the entries are described").borrow_mut();
        if let Some(&(place, _, sql_type)) = entries.columns.iter().find(|column| column.1 == id) {
            return entry
                .get(place)
                .map(|bytes| OwnedValue::from_stored(bytes, sql_type).ok_or(Failed))
                .transpose();
        }
        let (program, reads) = entries
            .programs
            .entry(id.0)
            .or_insert_with(|| self.compile_for_entries(id, &entries.columns, &entries.memory));
        let mut values = Vec::new();
        // SAFETY: each column that the program reads gets a whole value of its type, which outlives
        // the run. The context is ours alone, and the result is copied out of it.
        unsafe {
            let slot = (*entries.context).ecxt_outertuple;
            for (at, &(place, _, sql_type)) in
                entries.columns.iter().enumerate().filter(|column| *reads >> column.0 & 1 == 1)
            {
                let value = entry
                    .get(place)
                    .map(|bytes| OwnedValue::from_stored(bytes, sql_type).ok_or(Failed))
                    .transpose()?;
                *(*slot).tts_isnull.add(at) = value.is_none();
                *(*slot).tts_values.add(at) =
                    value.as_ref().map_or(pg_sys::Datum::null(), |value| value.get().0);
                values.push(value);
            }
            pg_sys::MemoryContextReset((*entries.context).ecxt_per_tuple_memory);
            Ok(program.run(entries.context, catching)?.map(|value: Value| OwnedValue::new(value)))
        }
    }

    /// The expression, reading the columns of the slot in place of what they hold.
    fn compile_for_entries(
        &self,
        id: ExprId,
        columns: &[(usize, ExprId, Type)],
        memory: &Memory,
    ) -> (Program, u32) {
        let (programs, mut reads) = (self.programs.borrow(), 0);
        let expr = programs.current(id);
        // SAFETY: each replacement is a column of its part's type, and the result is checked to read no other.
        let mut compile = |parent| unsafe {
            let rewritten = expr.replacing(&mut |part| {
                let at = columns.iter().position(|column| programs.planned(column.1) == part)?;
                reads |= 1 << at;
                let node = part.raw();
                Expr::new(
                    pg_sys::makeVar(
                        pg_sys::OUTER_VAR,
                        at as i16 + 1,
                        pg_sys::exprType(node),
                        pg_sys::exprTypmod(node),
                        pg_sys::exprCollation(node),
                        0,
                    )
                    .cast(),
                )
            });
            let reads_table = |part: Expr| {
                part.cast::<pg_sys::Var>(pg_sys::NodeTag::T_Var)
                    .is_some_and(|column| column.varno != pg_sys::OUTER_VAR)
            };
            assert!(!rewritten.any(&reads_table), "the index lacks a column");
            Program::new(rewritten, parent)
        };
        let program = match expr.has_subquery() {
            true => self.for_query(|| compile(self.raw.cast())),
            false => memory.within(|| compile(std::ptr::null_mut())),
        };
        (program, reads)
    }

    /// Whether no value of a column can make the expression fail.
    pub fn is_leakproof(&self, id: ExprId) -> bool {
        self.programs.borrow().planned(id).is_leakproof()
    }
}
