//! What a query does with a table's rows: its order, its limit, its groups and its window.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::table::RelOptInfo;
use crate::pg::expr::Expr;
use crate::pg::value::decode_c;
use crate::pg::{catalog, list};

/// One key of the order that the query wants.
#[derive(Clone, Copy)]
pub struct SortKey<'p> {
    pub expr: Expr<'p>,
    pub operator: Oid,
    pub collation: Oid,
    pub nulls_first: bool,
    /// `None` unless it is one of PostgreSQL's own orders.
    pub descending: Option<bool>,
}

/// How many rows the query is expected to read.
#[derive(Clone, Copy, PartialEq)]
pub enum RowCount {
    All,
    /// A cursor's, or that of a subquery whose reader may stop early.
    Some,
    /// OFFSET plus LIMIT, where these are known.
    Limited(Option<f64>),
    /// `row_number()` or the like is filtered to the first rows.
    Numbered(Option<f64>),
}

/// `GROUP BY keys ORDER BY max(best) DESC`, or `min(best)`, with no other aggregate.
pub struct Grouping<'p> {
    pub keys: Vec<Expr<'p>>,
    pub best: SortKey<'p>,
}

impl<'p> RelOptInfo<'p> {
    fn query(self) -> &'p pg_sys::Query {
        // SAFETY: a planner has a query.
        unsafe { &*self.root().parse }
    }

    /// The keys of the wanted order, in terms of this table's columns, up to one that does not read it.
    pub fn sort_keys(self) -> Vec<SortKey<'p>> {
        // SAFETY: each list holds the nodes that its name says.
        let key = |key: *mut pg_sys::PathKey| unsafe {
            let (key, class) = (&*key, &*(*key).pk_eclass);
            #[cfg(feature = "pg18")]
            let descending = key.pk_cmptype == pg_sys::CompareType::COMPARE_GT;
            #[cfg(any(feature = "pg16", feature = "pg17"))]
            let descending = key.pk_strategy == pg_sys::BTGreaterStrategyNumber as i32;
            let members =
                list::items::<pg_sys::EquivalenceMember>(class.ec_members).map(|member| &*member);
            let member = members
                .filter(|member| {
                    !member.em_is_child && pg_sys::bms_overlap(member.em_relids, self.top().relids)
                })
                .min_by_key(|member| pg_sys::bms_num_members(member.em_relids))?;
            let strategy = if descending {
                pg_sys::BTGreaterStrategyNumber
            } else {
                pg_sys::BTLessStrategyNumber
            };
            let operator = pg_sys::get_opfamily_member(
                key.pk_opfamily,
                member.em_datatype,
                member.em_datatype,
                strategy as i16,
            );
            (operator != pg_sys::InvalidOid).then_some(SortKey {
                expr: self.translated(Expr::new(member.em_expr.cast())?),
                operator,
                collation: class.ec_collation,
                nulls_first: key.pk_nulls_first,
                descending: catalog::is_built_in(key.pk_opfamily).then_some(descending),
            })
        };
        // SAFETY: the list holds path keys.
        unsafe { list::items(self.root().query_pathkeys) }.map_while(key).collect()
    }

    /// Whether the order is that of the result, and each row that passes the joins and filters is a row of it.
    pub fn rows_go_straight_to_order(self) -> bool {
        let query = self.query();
        // SAFETY: the join tree is a node. A volatile clause could drop rows at any level of the join.
        !query.hasAggs
            && query.groupClause.is_null()
            && self.has_plain_result()
            && !unsafe { pg_sys::contain_volatile_functions(query.jointree.cast()) }
    }

    fn has_plain_result(self) -> bool {
        let query = self.query();
        let lists = [
            query.groupingSets,
            query.distinctClause,
            query.rowMarks,
            self.root().join_info_list,
            self.root().placeholder_list,
        ];
        !(query.hasWindowFuncs
            || query.hasTargetSRFs
            || self.root().hasHavingQual
            || self.root().hasLateralRTEs)
            && lists.iter().all(|list| list.is_null())
            && !query.sortClause.is_null()
    }

    /// The count and the offset of a LIMIT that does not change during a scan.
    pub fn limit(self) -> Option<(Expr<'p>, Option<Expr<'p>>)> {
        // SAFETY: both are NULL or expressions.
        let (count, offset) =
            unsafe { (Expr::new(self.query().limitCount)?, Expr::new(self.query().limitOffset)) };
        (count.is_fixed() && offset.is_none_or(Expr::is_fixed)).then_some((count, offset))
    }

    pub fn row_count(self) -> RowCount {
        let query = self.query();
        // SAFETY: the argument is NULL or an expression of an integer type.
        let estimate = |expr: *mut pg_sys::Node| unsafe {
            let value =
                Expr::new(pg_sys::estimate_expression_value(self.root, expr))?.constant()?;
            Some(value.map_or(f64::MAX, |value| value.int64().max(0) as f64))
        };
        if query.hasWindowFuncs {
            return self
                .run_condition()
                .map_or(RowCount::All, |last| RowCount::Numbered(estimate(last.raw())));
        }
        if query.limitCount.is_null() {
            return if self.root().tuple_fraction > 0.0 { RowCount::Some } else { RowCount::All };
        }
        let offset = if query.limitOffset.is_null() { None } else { estimate(query.limitOffset) };
        RowCount::Limited(
            estimate(query.limitCount)
                .map(|count| count + offset.filter(|&offset| offset < f64::MAX).unwrap_or(0.0)),
        )
    }

    /// The value at which the query's one window, over all rows, stops reading.
    fn run_condition(self) -> Option<Expr<'p>> {
        // SAFETY: each list holds the nodes that its name says, and each struct fits its tag.
        unsafe {
            let windows =
                self.query().windowClause.as_ref().filter(|windows| windows.length == 1)?;
            let window = &*list::items::<pg_sys::WindowClause>(windows).next()?;
            if !window.partitionClause.is_null() {
                return None;
            }
            #[cfg(feature = "pg16")]
            let last = Expr::list(window.runCondition)
                .first()?
                .application()?
                .args
                .into_iter()
                .find(|arg| arg.tag() != NodeTag::T_WindowFunc);
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            let last = list::items::<pg_sys::TargetEntry>(self.root().processed_tlist).find_map(
                |target| {
                    let function = Expr::new((*target).expr.cast())?
                        .cast::<pg_sys::WindowFunc>(NodeTag::T_WindowFunc)?;
                    Expr::new(
                        (*list::items::<pg_sys::WindowFuncRunCondition>(function.runCondition)
                            .next()?)
                        .arg
                        .cast(),
                    )
                },
            );
            last.filter(|last| {
                [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID].contains(&last.type_oid())
            })
        }
    }

    /// The argument of the aggregate by which the query sorts its groups.
    pub fn aggregated_key(self) -> Option<Expr<'p>> {
        // SAFETY: an aggregate's arguments are target entries.
        unsafe {
            Expr::new(
                (*list::items::<pg_sys::TargetEntry>(self.leading_aggregate()?.1.args).next()?)
                    .expr
                    .cast(),
            )
        }
        .map(|key| self.translated(key))
    }

    fn leading_aggregate(self) -> Option<(&'p pg_sys::SortGroupClause, &'p pg_sys::Aggref)> {
        let clauses = Some(self.query()).filter(|query| query.hasAggs)?.sortClause;
        // SAFETY: each sort clause names a target entry, and the struct fits the tag.
        unsafe {
            let clause = list::items::<pg_sys::SortGroupClause>(clauses).next()?;
            Some((
                &*clause,
                Expr::new(pg_sys::get_sortgroupclause_expr(clause, self.root().processed_tlist))?
                    .cast(NodeTag::T_Aggref)?,
            ))
        }
    }

    pub fn grouping(self) -> Option<Grouping<'p>> {
        let (order, aggregate) =
            self.leading_aggregate().filter(|_| self.has_plain_result() && !self.is_joined())?;
        let targets = self.root().processed_tlist;
        // SAFETY: each list holds the nodes that its name says, and a built-in has a name.
        unsafe {
            let itself = Expr::new(std::ptr::from_ref(aggregate).cast_mut().cast())?;
            let is_other = |part: Expr| {
                matches!(part.tag(), NodeTag::T_Aggref | NodeTag::T_GroupingFunc) && part != itself
            };
            if !aggregate.aggfilter.is_null()
                || Expr::new(targets.cast())?.any(&is_other)
                || ![aggregate.aggfnoid, order.sortop].into_iter().all(catalog::is_built_in)
            {
                return None;
            }
            let descending = match (
                &*decode_c(pg_sys::get_func_name(aggregate.aggfnoid)),
                &*decode_c(pg_sys::get_opname(order.sortop)),
            ) {
                ("max", ">") => true,
                ("min", "<") => false,
                _ => return None,
            };
            let keys = Expr::list(pg_sys::get_sortgrouplist_exprs(
                self.root().processed_groupClause,
                targets,
            ));
            let best = SortKey {
                expr: self.aggregated_key()?,
                operator: order.sortop,
                collation: aggregate.inputcollid,
                nulls_first: order.nulls_first,
                descending: Some(descending),
            };
            let keys: Vec<_> = keys.into_iter().map(|key| self.translated(key)).collect();
            (!keys.is_empty() && keys.iter().all(|key| key.is_repeatable()))
                .then_some(Grouping { keys, best })
        }
    }
}
