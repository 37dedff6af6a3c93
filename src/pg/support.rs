//! The planner's requests to a function's support function.

use pgrx::pg_sys::{self, NodeTag};

use super::call::Call;
use super::expr::Expr;
use super::list;
use super::value::{Output, decode_c};

/// A support function's advice. Having none is not NULL.
pub struct Advice(*mut pg_sys::Node);

impl Advice {
    /// The planner's expressions outlive the call that they were lent to.
    pub fn new(replacement: Option<Expr>) -> Self {
        Self(replacement.map_or(std::ptr::null_mut(), Expr::raw))
    }
}

impl Output for Advice {
    fn into_result(self) -> Option<pg_sys::Datum> {
        Some(self.0.into())
    }
}

/// The planner is about to simplify a call.
pub struct Simplification<'a> {
    call: &'a pg_sys::FuncExpr,
    planner: Option<&'a pg_sys::PlannerInfo>,
    args: Vec<Expr<'a>>,
}

impl<'a> Simplification<'a> {
    /// `None` for any other request.
    pub fn of(call: &'a Call) -> Option<Self> {
        // SAFETY: a support function takes a node. This kind holds a call and perhaps the planner.
        unsafe {
            let request =
                Expr::new(call.arg(0)?.0.cast_mut_ptr())?
                    .cast::<pg_sys::SupportRequestSimplify>(NodeTag::T_SupportRequestSimplify)?;
            let call = &*request.fcall;
            Some(Self { call, planner: request.root.as_ref(), args: Expr::list(call.args) })
        }
    }

    pub fn first_argument(&self) -> Option<Located<'a>> {
        // SAFETY: each level of the planner points to the one around it, or to NULL.
        let levels =
            std::iter::successors(self.planner, |level| unsafe { level.parent_root.as_ref() });
        let mut queries: Vec<_> = levels.map(|level| level.parse).collect();
        queries.reverse();
        Some(Located { expr: *self.args.first()?, queries })
    }

    /// The call with its last argument sealed, if that is a `jsonb` subquery that runs only once.
    /// In a finished plan it looks just like one that runs for each outer row.
    pub fn with_policy_sealed(&self) -> Option<Expr<'a>> {
        let policy = self
            .args
            .last()
            .filter(|arg| arg.is_closed_subquery() && arg.type_oid() == pg_sys::JSONBOID)?;
        // SAFETY: the copy is a call with as many arguments, and one is replaced by its equal.
        unsafe {
            let copy = pg_sys::copyObjectImpl(std::ptr::from_ref(self.call).cast())
                .cast::<pg_sys::FuncExpr>();
            (*(*(*copy).args).elements.add(self.args.len() - 1)).ptr_value =
                policy.sealed().raw().cast();
            Expr::new(copy.cast())
        }
    }
}

/// An expression, with the queries around it from the outermost in.
pub struct Located<'a> {
    pub expr: Expr<'a>,
    queries: Vec<*mut pg_sys::Query>,
}

impl<'a> Located<'a> {
    /// An expression of a finished plan, whose subqueries are out of sight.
    pub fn alone(expr: Expr<'a>) -> Self {
        Self { expr, queries: Vec::new() }
    }

    /// The expression behind a column of a subquery or of a WITH query.
    pub fn definition(mut self) -> Option<Self> {
        // SAFETY: each pointer of the parse tree is checked for NULL, and each position for range.
        unsafe {
            let column = self.expr.cast::<pg_sys::Var>(NodeTag::T_Var)?;
            let tables = self.climb(column.varlevelsup)?.rtable;
            let table = &*list::items::<pg_sys::RangeTblEntry>(tables)
                .nth((column.varno as usize).checked_sub(1)?)?;
            let query = match table.rtekind {
                pg_sys::RTEKind::RTE_SUBQUERY => table.subquery,
                pg_sys::RTEKind::RTE_CTE if !table.self_reference => {
                    let mut named = list::items::<pg_sys::CommonTableExpr>(
                        self.climb(table.ctelevelsup)?.cteList,
                    );
                    (*named.find(|&cte| decode_c((*cte).ctename) == decode_c(table.ctename))?)
                        .ctequery
                        .cast()
                }
                #[cfg(feature = "pg18")]
                pg_sys::RTEKind::RTE_GROUP => {
                    let expr = *Expr::list(table.groupexprs)
                        .get((column.varattno as usize).checked_sub(1)?)?;
                    return Some(Self { expr, ..self });
                }
                _ => return None,
            };
            let select =
                query.as_ref().filter(|query| query.commandType == pg_sys::CmdType::CMD_SELECT)?;
            let target = pg_sys::get_tle_by_resno(select.targetList, column.varattno).as_ref()?;
            self.queries.push(query);
            Some(Self { expr: Expr::new(target.expr.cast())?, queries: self.queries })
        }
    }

    /// Leaves `levels` queries, and returns the one that is then innermost.
    fn climb(&mut self, levels: u32) -> Option<&pg_sys::Query> {
        self.queries.truncate(self.queries.len().checked_sub(levels as usize)?);
        // SAFETY: the planner's queries live until planning ends.
        unsafe { self.queries.last()?.as_ref() }
    }
}
