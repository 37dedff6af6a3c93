//! What the planner knows about one table of a query.

use pgrx::pg_sys::{self, Oid};

use super::expr::{Application, Expr};
use super::list;
use super::value::decode_c;

/// A table, or a partition of one, for which the planner is gathering paths.
#[derive(Clone, Copy)]
pub struct Relation {
    pub(super) root: *mut pg_sys::PlannerInfo,
    pub(super) rel: *mut pg_sys::RelOptInfo,
    pub(super) entry: *mut pg_sys::RangeTblEntry,
}

/// One way to write a key of the order that the query wants.
pub struct SortKey {
    pub expr: Expr,
    /// 0 for the leading key.
    pub position: usize,
    pub descending: bool,
    /// Whether the expression reads other tables too.
    pub joined: bool,
}

/// One conjunct of the WHERE clause and of row security.
#[derive(Clone, Copy)]
pub struct Clause {
    pub expr: Expr,
    /// Whether it may see a row before row security has.
    pub may_run_first: bool,
    raw: *mut pg_sys::RestrictInfo,
}

/// The planner's estimates.
pub struct Estimates {
    pub table_rows: f64,
    pub table_pages: f64,
    /// Rows that pass every clause.
    pub result_rows: f64,
    pub filter_cost_per_row: f64,
    /// The cost of the cheapest ordinary way to read the result, unsorted.
    pub ordinary_cost: f64,
    /// OFFSET plus LIMIT. The query may well read more rows.
    pub limit: Option<f64>,
}

impl Relation {
    pub fn indexes(self) -> impl Iterator<Item = Index> {
        // SAFETY: the list holds the table's indexes.
        let indexes = unsafe {
            list::items::<pg_sys::IndexOptInfo>((*self.rel).indexlist).map(|index| &*index)
        };
        indexes.filter(|index| !index.hypothetical).map(Index)
    }

    /// The keys of the wanted order that read this table, in terms of its own columns.
    pub fn sort_keys(self) -> Vec<SortKey> {
        let mut keys = Vec::new();
        // SAFETY: each list holds the nodes that its name says, and a child has a top parent.
        unsafe {
            let parent = (*self.rel).top_parent.as_mut();
            let relids = parent.as_ref().map_or((*self.rel).relids, |parent| parent.relids);
            for (position, key) in
                list::items::<pg_sys::PathKey>((*self.root).query_pathkeys).enumerate()
            {
                #[cfg(feature = "pg18")]
                let descending = (*key).pk_cmptype == pg_sys::CompareType::COMPARE_GT;
                #[cfg(not(feature = "pg18"))]
                let descending = (*key).pk_strategy == pg_sys::BTGreaterStrategyNumber as i32;
                let built_in = u32::from((*key).pk_opfamily) < pg_sys::FirstNormalObjectId;
                for member in
                    list::items::<pg_sys::EquivalenceMember>((*(*key).pk_eclass).ec_members)
                {
                    if (*member).em_is_child || !pg_sys::bms_overlap((*member).em_relids, relids) {
                        continue;
                    }
                    let mut expr = (*member).em_expr.cast();
                    if parent.is_some() {
                        expr = pg_sys::adjust_appendrel_attrs_multilevel(
                            self.root,
                            expr,
                            self.rel,
                            (*self.rel).top_parent,
                        );
                    }
                    let joined = !pg_sys::bms_equal((*member).em_relids, relids);
                    keys.extend(Expr::new(expr).map(|expr| SortKey {
                        expr,
                        position,
                        descending: descending && built_in,
                        joined,
                    }));
                }
            }
        }
        keys
    }

    /// Whether the leading sort key is a function call. Most are not, and this looks nothing up.
    pub fn is_ordered_by_a_call(self) -> bool {
        // SAFETY: each list holds the nodes that its name says.
        unsafe {
            let members =
                list::items::<pg_sys::PathKey>((*self.root).query_pathkeys).take(1).flat_map(
                    |key| list::items::<pg_sys::EquivalenceMember>((*(*key).pk_eclass).ec_members),
                );
            members
                .into_iter()
                .any(|member| (*(*member).em_expr).type_ == pg_sys::NodeTag::T_FuncExpr)
        }
    }

    pub fn clauses(self) -> Vec<Clause> {
        // SAFETY: the list holds this table's restrictions.
        unsafe {
            let clause = |raw: *mut pg_sys::RestrictInfo| {
                let may_run_first = pg_sys::restriction_is_securely_promotable(raw, self.rel);
                Some(Clause { expr: Expr::new((*raw).clause.cast())?, may_run_first, raw })
            };
            list::items((*self.rel).baserestrictinfo).filter_map(clause).collect()
        }
    }

    /// The share of rows that pass all of `clauses`.
    pub fn selectivity(self, clauses: &[Clause]) -> f64 {
        let clauses = list::collect(clauses.iter().map(|clause| clause.raw));
        // SAFETY: the clauses are restrictions of this table.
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

    /// Whether this is a whole heap table, read without values from other tables.
    pub fn is_plain_heap(self) -> bool {
        // SAFETY: the planner holds a lock on a table that has indexes.
        unsafe {
            let table = pg_sys::RelationIdGetRelation((*self.entry).relid);
            let heap = (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine();
            pg_sys::RelationClose(table);
            heap && (*self.entry).tablesample.is_null() && (*self.rel).lateral_relids.is_null()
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
                (*self.rel).parent.as_ref().filter(|parent| !parent.part_rels.is_null());
            explaining
                && partitioned.is_none_or(|parent| {
                    *parent
                        .part_rels
                        .add(pg_sys::bms_next_member(parent.live_parts, -1).max(0) as usize)
                        == self.rel
                })
        }
    }

    pub fn estimates(self) -> Estimates {
        // SAFETY: both structs are the planner's, and the list holds paths.
        unsafe {
            let (rel, limit) = (&*self.rel, (*self.root).limit_tuples);
            let paths = list::items::<pg_sys::Path>(rel.pathlist)
                .filter(|&path| (*path).param_info.is_null());
            Estimates {
                table_rows: rel.tuples.max(1.0),
                table_pages: f64::from(rel.pages).max(1.0),
                result_rows: rel.rows.max(1.0),
                filter_cost_per_row: rel.baserestrictcost.per_tuple,
                ordinary_cost: paths.map(|path| (*path).total_cost).fold(f64::MAX, f64::min),
                limit: (limit > 0.0).then_some(limit),
            }
        }
    }

    pub fn cost_per_row(self, expr: Expr) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: the expression belongs to this query.
        unsafe { pg_sys::cost_qual_eval_node(&mut cost, expr.raw(), self.root) };
        cost.per_tuple
    }
}

#[derive(Clone, Copy)]
pub struct Index(&'static pg_sys::IndexOptInfo);

/// How an operator compares an index column with a value.
pub struct Comparison {
    /// Where the column stands against the value when the operator holds, or nearly so: `<=` is `Less`.
    pub side: std::cmp::Ordering,
    pub value_type: Oid,
}

impl Index {
    pub fn oid(self) -> Oid {
        self.0.indexoid
    }

    pub fn is_btree_on_expressions(self) -> bool {
        self.0.relam == pg_sys::BTREE_AM_OID && !self.0.indexprs.is_null()
    }

    pub fn method(self) -> String {
        // SAFETY: an index's method exists, so its name is a new C string.
        unsafe { decode_c(pg_sys::get_am_name(self.0.relam)).into_owned() }
    }

    /// Whether the index holds every row that the query can return.
    pub fn covers_query(self) -> bool {
        self.0.indpred.is_null() || self.0.predOK
    }

    pub fn pages_and_rows(self) -> (f64, f64) {
        (f64::from(self.0.pages), self.0.tuples.max(1.0))
    }

    /// The key columns.
    pub fn columns(self) -> Vec<Expr> {
        // SAFETY: the list has a target entry for each column, keys first.
        unsafe {
            let targets = list::items::<pg_sys::TargetEntry>(self.0.indextlist)
                .take(self.0.nkeycolumns as usize);
            targets.filter_map(|target| Expr::new((*target).expr.cast())).collect()
        }
    }

    /// The operator family, its input type, and the collation of a key column.
    fn class(self, column: usize) -> (Oid, Oid, Oid) {
        assert!(column < self.0.nkeycolumns as usize);
        // SAFETY: each array has an item for each key column.
        unsafe {
            (
                *self.0.opfamily.add(column),
                *self.0.opcintype.add(column),
                *self.0.indexcollations.add(column),
            )
        }
    }

    /// Whether the column is ordered by one of PostgreSQL's own operator classes.
    pub fn has_built_in_order(self, column: usize) -> bool {
        u32::from(self.class(column).0) < pg_sys::FirstNormalObjectId
    }

    /// What `operation` means to this B-tree, with the column as its left argument or its right one.
    pub fn comparison(
        self,
        column: usize,
        operation: &Application,
        column_is_left: bool,
    ) -> Option<Comparison> {
        let ((family, _, collation), operator) = (self.class(column), operation.operator?);
        let (mut left, mut right) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
        // SAFETY: plain cache look-ups.
        let strategy = unsafe {
            pg_sys::op_input_types(operator, &mut left, &mut right);
            pg_sys::get_op_opfamily_strategy(operator, family)
        };
        let side = strategy.cmp(&(pg_sys::BTEqualStrategyNumber as i32));
        let (side, value_type) =
            if column_is_left { (side, right) } else { (side.reverse(), left) };
        (strategy != 0 && [pg_sys::InvalidOid, operation.collation].contains(&collation))
            .then_some(Comparison { side, value_type })
    }

    /// The function that orders values of type `left`, or of the column's type, against type `right`.
    pub fn comparator(self, column: usize, left: Option<Oid>, right: Oid) -> Option<Oid> {
        let (family, own, _) = self.class(column);
        // SAFETY: a plain cache look-up.
        Some(unsafe { pg_sys::get_opfamily_proc(family, left.unwrap_or(own), right, 1) })
            .filter(|&oid| oid != pg_sys::InvalidOid)
    }

    /// Whether values that the column takes for equal have equal bytes, which `citext` ones need not.
    pub fn equal_means_identical(self, column: usize) -> bool {
        let (family, own, collation) = self.class(column);
        // SAFETY: a B-tree's fourth support function takes the type's OID and returns a boolean.
        unsafe {
            let function = pg_sys::get_opfamily_proc(family, own, own, 4);
            function != pg_sys::InvalidOid
                && pg_sys::OidFunctionCall1Coll(function, collation, own.into()).value() != 0
        }
    }

    /// The function behind the operator by which a pgvector index orders rows, and its input type.
    pub fn ordering(self) -> Option<(Oid, Oid)> {
        let (family, own, _) = Some(self).filter(|index| index.0.amcanorderbyop)?.class(0);
        // SAFETY: plain cache look-ups.
        Some((unsafe { pg_sys::get_opcode(pg_sys::get_opfamily_member(family, own, own, 1)) }, own))
            .filter(|found| found.0 != pg_sys::InvalidOid)
    }
}
