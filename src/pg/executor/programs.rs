//! Evaluates the plan's expressions, each compiled when it is first needed.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag};

use super::node::{ScanState, run_unguarded};
use crate::pg::compare;
use crate::pg::error::{protect, unless_data_error};
use crate::pg::expr::Expr;
use crate::pg::memory::{self, Memory};
use crate::pg::owned::OwnedValue;
use crate::pg::plan_data::ExprId;
use crate::pg::value::{Type, Value};

/// An expression raised an error in its data, such as a division by zero.
#[derive(Clone, Copy)]
pub struct Failed;

/// An expression that is ready to run.
pub(super) struct Program {
    state: *mut pg_sys::ExprState,
    pub sql_type: Type,
    /// Whether it reads the current row.
    needs_row: bool,
    /// Once it has been asked for: whether its errors can be caught, and the executor parameters that it reads.
    purity: Option<(bool, Vec<usize>)>,
    /// The number of the row that it last ran on, and its result.
    latest: (u64, pg_sys::Datum, bool),
}

impl Program {
    /// # Safety
    /// `expr` must live as long as the current memory context. `parent` must be NULL or its node.
    pub(super) unsafe fn new(expr: Expr, parent: *mut pg_sys::PlanState) -> Self {
        Self {
            // SAFETY: promised by the caller.
            state: unsafe { pg_sys::ExecInitExpr(expr.raw().cast(), parent) },
            sql_type: Type::of(expr.type_oid()),
            needs_row: expr.has_columns(),
            purity: None,
            latest: (0, pg_sys::Datum::null(), true),
        }
    }

    pub(super) fn has_parent(&self) -> bool {
        // SAFETY: the state is live.
        unsafe { !(*self.state).parent.is_null() }
    }

    /// With `catching`, an error in the data gives `Failed` if it can be caught.
    ///
    /// # Safety
    /// `context` must hold the row that the expression reads. The result lives until that is reset.
    #[inline]
    pub(super) unsafe fn run<'a>(
        &mut self,
        context: *mut pg_sys::ExprContext,
        catching: bool,
    ) -> Result<Option<Value<'a>>, Failed> {
        let (state, mut is_null) = (self.state, false);
        // SAFETY: promised by the caller. A pure expression holds nothing but memory.
        unsafe {
            let datum = match catching && self.prepare_to_catch(context) {
                true => unless_data_error(|| run_unguarded(state, context, &mut is_null))
                    .ok_or(Failed)?,
                false => protect(|| run_unguarded(state, context, &mut is_null)),
            };
            Ok(Value::new(datum, is_null, self.sql_type))
        }
    }

    /// Runs the subqueries whose results the expression reads, so that none starts inside it.
    /// False if its errors cannot be caught.
    ///
    /// # Safety
    /// `context` must be one of the expression's query.
    unsafe fn prepare_to_catch(&mut self, context: *mut pg_sys::ExprContext) -> bool {
        // SAFETY: the state holds its expression, each struct fits its tag, and each parameter has a place.
        unsafe {
            let (is_pure, parameters) = self.purity.get_or_insert_with(|| {
                let (expr, mut parameters) =
                    (Expr::new((*self.state).expr.cast()).expect("an expression"), Vec::new());
                expr.visit(|part| {
                    let parameter = part
                        .cast::<pg_sys::Param>(NodeTag::T_Param)
                        .filter(|parameter| parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC);
                    parameters.extend(parameter.map(|parameter| parameter.paramid as usize));
                    true
                });
                (expr.is_pure(), parameters)
            });
            for &parameter in parameters.iter().filter(|_| *is_pure) {
                let plan = (*(*context).ecxt_param_exec_vals.add(parameter)).execPlan;
                if !plan.is_null() {
                    protect(|| ExecSetParamPlan(plan.cast(), context));
                }
            }
            *is_pure
        }
    }
}

unsafe extern "C-unwind" {
    /// Without pgrx's guard, since it runs a user's query.
    fn ExecSetParamPlan(plan: *mut pg_sys::SubPlanState, context: *mut pg_sys::ExprContext);
}

pub(super) struct Programs<'q> {
    planned: Vec<Expr<'q>>,
    compiled: Vec<Option<Program>>,
    /// While the inputs are frozen: the expressions with their constants, and the memory of both lists.
    frozen: Option<(Vec<Expr<'q>>, Memory)>,
}

impl<'q> Programs<'q> {
    pub fn new(planned: Vec<Expr<'q>>) -> Self {
        Self { compiled: planned.iter().map(|_| None).collect(), planned, frozen: None }
    }

    pub fn planned(&self, id: ExprId) -> Expr<'q> {
        self.planned[id.0]
    }

    /// The caller must not keep the result past the next freeze.
    pub fn current(&self, id: ExprId) -> Expr<'q> {
        self.frozen.as_ref().map_or(&self.planned, |frozen| &frozen.0)[id.0]
    }

    #[inline]
    fn get(&mut self, id: ExprId, node: &ScanState) -> &mut Program {
        let expr = self.current(id);
        // SAFETY: each expression is compiled in its own memory. One with no parent is never
        // JIT-compiled, and cannot hold a subquery.
        self.compiled[id.0].get_or_insert_with(|| unsafe {
            match &self.frozen {
                Some((_, memory)) => memory.within(|| Program::new(expr, null_mut())),
                None => node.for_query(|| Program::new(expr, node.raw.cast())),
            }
        })
    }
}

impl ScanState<'_> {
    /// Evaluates an expression on the current row, or takes the value that it had on that row.
    #[inline]
    pub fn eval<T>(
        &self,
        id: ExprId,
        catching: bool,
        read: impl FnOnce(Option<Value>) -> T,
    ) -> Result<T, Failed> {
        let mut programs = self.programs.borrow_mut();
        let (program, row, context) =
            (programs.get(id, self), self.row_number.get(), self.state().ps.ps_ExprContext);
        assert!(row != 0 || !program.needs_row, "there is no current row");
        // SAFETY: the borrow keeps the row and its memory as they are until `read` returns.
        unsafe {
            if row == 0 || program.latest.0 != row {
                let value = program.run(context, catching)?;
                program.latest =
                    (row, value.map_or(pg_sys::Datum::null(), |value| value.0), value.is_none());
            }
            let value = Value::new(program.latest.1, program.latest.2, program.sql_type);
            Ok(memory::within((*context).ecxt_per_tuple_memory, || read(value)))
        }
    }

    /// The value of an expression that reads no column.
    pub fn fixed(&self, id: ExprId) -> Result<Option<OwnedValue>, Failed> {
        let constant =
            self.programs.borrow().current(id).constant().map(|value| value.map(OwnedValue::new));
        constant.map_or_else(|| self.eval(id, true, |value| value.map(OwnedValue::new)), Ok)
    }

    /// A hash of some expressions on the current row, which is the same for rows that GROUP BY takes for equal.
    pub fn hash(&self, ids: &[ExprId]) -> u64 {
        ids.iter().fold(0, |seed, &id| {
            // SAFETY: the node is an expression.
            let collation =
                unsafe { pg_sys::exprCollation(self.programs.borrow().planned(id).raw()) };
            self.eval(id, false, |value| {
                value.map_or(!seed, |value| compare::hash(value, collation, seed))
            })
            .unwrap_or(seed)
        })
    }

    /// Frees what the expressions of an earlier run left behind.
    pub fn start_run(&self) {
        self.leave_row();
        // SAFETY: the context is the node's own, and none of its values is lent out.
        unsafe {
            pg_sys::MemoryContextReset((*self.state().ps.ps_ExprContext).ecxt_per_tuple_memory)
        }
    }

    /// Replaces each part that reads no column by its present value. A cursor's batches run in
    /// different statements, and `statement_timestamp()` must not move between them. A part that
    /// fails stays, to fail when a row needs it.
    pub fn freeze_inputs(&self) {
        self.start_run();
        let (mut programs, memory) = (self.programs.borrow_mut(), self.for_query(Memory::new));
        let context = self.state().ps.ps_ExprContext;
        let mut values: Vec<(Expr, Option<Expr>)> = Vec::new();
        // SAFETY: a part that reads no row can run at any time. Its value is copied into a constant
        // of its type, and everything is in `memory`, which is kept.
        let mut freeze = |part| unsafe {
            if !Expr::is_input(part) {
                return None;
            }
            if let Some(known) = values.iter().find(|known| known.0 == part) {
                return known.1;
            }
            let mut program = Program::new(part, null_mut());
            let constant = program
                .run(context, true)
                .ok()
                .and_then(|value| constant_like(part, value, program.sql_type));
            values.push((part, constant.or(Some(part))));
            constant.or(Some(part))
        };
        let exprs = memory.within(|| {
            programs
                .planned
                .iter()
                .map(|&expr| {
                    // SAFETY: as above. An expression with a subquery is a policy, which is not compiled here.
                    if expr.has_subquery() { expr } else { unsafe { expr.replacing(&mut freeze) } }
                })
                .collect()
        });
        programs.compiled.iter_mut().for_each(|program| *program = None);
        programs.frozen = Some((exprs, memory));
        self.forget_entry_programs();
    }
}

/// A constant in the current memory context that can stand for `expr`.
///
/// # Safety
/// `value` must be of the expression's type.
unsafe fn constant_like<'a>(expr: Expr, value: Option<Value>, sql_type: Type) -> Option<Expr<'a>> {
    // SAFETY: promised by the caller. The bytes are copied into the context.
    unsafe {
        let datum = match value {
            None => pg_sys::Datum::null(),
            Some(value) if sql_type.is_by_value() => value.0,
            Some(value) => value.with_stored_bytes(|bytes| {
                let copy = pg_sys::palloc(bytes.len()).cast::<u8>();
                std::ptr::copy_nonoverlapping(bytes.as_ptr(), copy, bytes.len());
                copy.into()
            }),
        };
        let node = expr.raw();
        let (length, by_value) = (sql_type.length().into(), sql_type.is_by_value());
        Expr::new(
            pg_sys::makeConst(
                pg_sys::exprType(node),
                pg_sys::exprTypmod(node),
                pg_sys::exprCollation(node),
                length,
                datum,
                value.is_none(),
                by_value,
            )
            .cast(),
        )
    }
}
