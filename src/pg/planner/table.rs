//! What the planner knows about one table of a query.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, NodeTag};

use super::index::IndexOptInfo;
use crate::pg::expr::Expr;
use crate::pg::value::decode_c;
use crate::pg::{catalog, list};

/// A table, or a partition of one, for which the planner is gathering paths.
#[derive(Clone, Copy)]
pub struct RelOptInfo<'p> {
    pub(super) root: *mut pg_sys::PlannerInfo,
    pub(super) rel: *mut pg_sys::RelOptInfo,
    entry: *mut pg_sys::RangeTblEntry,
    planner: PhantomData<&'p pg_sys::PlannerInfo>,
}

/// One conjunct of the WHERE clause or of row security.
#[derive(Clone, Copy)]
pub struct Clause<'p> {
    pub expr: Expr<'p>,
    /// Whether it comes from a row security policy.
    pub is_policy: bool,
    /// Whether it may see a row before row security has.
    pub may_run_first: bool,
    pub(super) raw: *mut pg_sys::RestrictInfo,
}

impl<'p> RelOptInfo<'p> {
    /// # Safety
    /// `rel` must be the relation of `entry` in `root`, and the current memory context must live as long as they do.
    pub(super) unsafe fn new(
        root: *mut pg_sys::PlannerInfo,
        rel: *mut pg_sys::RelOptInfo,
        entry: *mut pg_sys::RangeTblEntry,
    ) -> Self {
        Self { root, rel, entry, planner: PhantomData }
    }

    pub(super) fn rel(self) -> &'p pg_sys::RelOptInfo {
        // SAFETY: the relation is live, and callers use the reference at once.
        unsafe { &*self.rel }
    }

    pub(super) fn root(self) -> &'p pg_sys::PlannerInfo {
        // SAFETY: as for `rel`.
        unsafe { &*self.root }
    }

    /// The table as the query names it, which for a partition is an ancestor.
    pub(super) fn top(self) -> &'p pg_sys::RelOptInfo {
        // SAFETY: the parent is NULL or live.
        unsafe { self.rel().top_parent.as_ref() }.unwrap_or(self.rel())
    }

    pub fn is_partition(self) -> bool {
        !self.rel().top_parent.is_null()
    }

    pub fn indexes(self) -> impl Iterator<Item = IndexOptInfo<'p>> {
        // SAFETY: the list holds the table's indexes.
        unsafe {
            list::items::<pg_sys::IndexOptInfo>(self.rel().indexlist)
                .map(|index| IndexOptInfo(&*index))
        }
        .filter(|index| !index.0.hypothetical)
    }

    /// The clauses that read the table's columns.
    pub fn clauses(self) -> Vec<Clause<'p>> {
        // SAFETY: the list holds this table's restrictions, and each relation has an entry.
        unsafe {
            let mut family = std::iter::successors(Some(self.rel()), |rel| rel.parent.as_ref());
            let has_policies = family.any(|rel| {
                !(**self.root().simple_rte_array.add(rel.relid as usize)).securityQuals.is_null()
            });
            let clause = |raw: *mut pg_sys::RestrictInfo| {
                Some(Clause {
                    expr: Expr::new((*raw).clause.cast()).filter(|_| !(*raw).pseudoconstant)?,
                    is_policy: has_policies
                        && (*raw).security_level < self.root().qual_security_level,
                    may_run_first: pg_sys::restriction_is_securely_promotable(raw, self.rel),
                    raw,
                })
            };
            list::items(self.rel().baserestrictinfo).filter_map(clause).collect()
        }
    }

    /// The share of rows that pass all of `clauses`.
    pub fn selectivity(self, clauses: &[Clause]) -> f64 {
        let clauses = list::collect(clauses.iter().map(|clause| clause.raw));
        // SAFETY: the clauses are restrictions in this query.
        unsafe {
            pg_sys::clauselist_selectivity(
                self.root,
                clauses,
                0,
                pg_sys::JoinType::JOIN_INNER,
                std::ptr::null_mut(),
            )
        }
    }

    /// Whether an expression may differ between two rows of this table.
    pub fn is_read_by(self, expr: Expr) -> bool {
        expr.any(&|part| self.is_column(part))
    }

    /// Whether an expression is a column of this table, or stands for one.
    pub fn is_column(self, expr: Expr) -> bool {
        self.column_number(expr).is_some()
            || matches!(expr.tag(), NodeTag::T_PlaceHolderVar | NodeTag::T_CurrentOfExpr)
    }

    /// Whether an expression reads another table.
    pub fn is_joined_by(self, expr: Expr) -> bool {
        expr.any(&|part| part.tag() == NodeTag::T_Var && self.column_number(part).is_none())
    }

    /// The columns of other tables that an expression reads.
    pub fn outer_columns(self, expr: Expr<'p>) -> Vec<Expr<'p>> {
        let mut columns = Vec::new();
        expr.visit(|part| {
            columns.extend((part.tag() == NodeTag::T_Var && !self.is_column(part)).then_some(part));
            true
        });
        columns
    }

    /// Whether an expression stands for the result of a subquery that runs when it is first needed, and
    /// could fail then. One that only gives a value, such as `(SELECT now())`, cannot.
    pub fn is_fallible_subquery(self, expr: Expr) -> bool {
        // SAFETY: each struct fits its tag, and each list holds the nodes that its name says.
        unsafe {
            let parameter = expr.cast::<pg_sys::Param>(NodeTag::T_Param);
            let Some(parameter) =
                parameter.filter(|parameter| parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC)
            else {
                return false;
            };
            let is_value = |entry: *mut pg_sys::TargetEntry| {
                Expr::new((*entry).expr.cast()).is_some_and(|value| match value.application() {
                    Some(call) => call.args.is_empty() && catalog::is_built_in(call.function),
                    None => matches!(value.tag(), NodeTag::T_Const | NodeTag::T_SQLValueFunction),
                })
            };
            std::iter::successors(self.root.as_ref(), |root| root.parent_root.as_ref())
                .flat_map(|root| list::items::<pg_sys::SubPlan>(root.init_plans))
                .filter(|&subquery| {
                    pg_sys::list_member_int((*subquery).setParam, parameter.paramid)
                })
                .filter_map(|subquery| {
                    list::items::<pg_sys::Plan>((*self.root().glob).subplans)
                        .nth((*subquery).plan_id as usize - 1)
                })
                .any(|plan| {
                    let result = plan.cast::<pg_sys::Result>();
                    let only_computes = (*plan).type_ == NodeTag::T_Result
                        && (*plan).lefttree.is_null()
                        && (*result).resconstantqual.is_null();
                    !(only_computes && list::items((*plan).targetlist).all(is_value))
                })
        }
    }

    /// How many groups the planner expects these expressions to make of the table's rows.
    pub fn group_count(self, keys: &[Expr<'p>]) -> f64 {
        // SAFETY: the planner is live, and the keys are its expressions.
        unsafe {
            let keys = keys
                .iter()
                .fold(std::ptr::null_mut(), |list, key| pg_sys::lappend(list, key.raw().cast()));
            pg_sys::estimate_num_groups(
                self.root,
                keys,
                self.result_rows(),
                std::ptr::null_mut(),
                std::ptr::null_mut(),
            )
        }
    }

    fn column_number(self, expr: Expr) -> Option<i16> {
        // SAFETY: the struct fits the tag.
        let column = unsafe { expr.cast::<pg_sys::Var>(NodeTag::T_Var) }?;
        (column.varno == self.rel().relid as i32).then_some(column.varattno)
    }

    /// The name of a column of this table, quoted for SQL.
    pub fn column_name(self, expr: Expr) -> Option<String> {
        let number = self.column_number(expr)?;
        // SAFETY: the result is NULL, as for a whole row, or a new C string.
        unsafe {
            let name = pg_sys::get_attname((*self.entry).relid, number, true);
            Some(if name.is_null() {
                "*".into()
            } else {
                decode_c(pg_sys::quote_identifier(name)).into_owned()
            })
        }
    }

    /// Whether the query has other tables, so that a join may discard a row before it is ranked.
    pub fn is_joined(self) -> bool {
        // SAFETY: both are sets of relations.
        !unsafe { pg_sys::bms_equal(self.root().all_baserels, self.top().relids) }
    }

    /// Whether this is a whole heap table, read without values from other tables.
    pub fn is_plain_heap(self) -> bool {
        // SAFETY: the planner holds a lock on a table that has indexes.
        unsafe {
            let table = pg_sys::RelationIdGetRelation((*self.entry).relid);
            let heap = (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine();
            pg_sys::RelationClose(table);
            heap && (*self.entry).tablesample.is_null() && self.rel().lateral_relids.is_null()
        }
    }

    /// Whether the statement is an EXPLAIN, and this table is not one of its later partitions.
    pub fn is_worth_a_notice(self) -> bool {
        // SAFETY: the portal is NULL or live. A partition's parent lists the partitions seen so far.
        unsafe {
            let explaining = pg_sys::ActivePortal
                .as_ref()
                .is_some_and(|portal| portal.commandTag == pg_sys::CommandTag::CMDTAG_EXPLAIN);
            let partitioned =
                self.rel().parent.as_ref().filter(|parent| !parent.part_rels.is_null());
            explaining
                && partitioned.is_none_or(|parent| {
                    *parent
                        .part_rels
                        .add(pg_sys::bms_next_member(parent.live_parts, -1).max(0) as usize)
                        == self.rel
                })
        }
    }

    /// The estimated size of the table.
    pub fn pages_and_rows(self) -> (f64, f64) {
        (f64::from(self.rel().pages).max(1.0), self.rel().tuples.max(1.0))
    }

    /// How many rows are estimated to pass every clause.
    pub fn result_rows(self) -> f64 {
        self.rel().rows.max(1.0)
    }

    pub fn filter_cost_per_row(self) -> f64 {
        self.rel().baserestrictcost.per_tuple
    }

    pub fn cost_per_row(self, expr: Expr) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: the expression belongs to this query.
        unsafe { pg_sys::cost_qual_eval_node(&mut cost, expr.raw(), self.root) };
        cost.per_tuple
    }

    /// An expression of the query in terms of this partition's own columns.
    pub(super) fn translated(self, expr: Expr<'p>) -> Expr<'p> {
        if !self.is_partition() {
            return expr;
        }
        // SAFETY: a partition has a top parent, and an expression maps to an expression.
        unsafe {
            Expr::new(pg_sys::adjust_appendrel_attrs_multilevel(
                self.root,
                expr.raw(),
                self.rel,
                self.rel().top_parent,
            ))
        }
        .expect("an expression")
    }
}
