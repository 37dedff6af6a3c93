//! Queries that a formula alone would allow, but in which a search could return other rows than the
//! ordinary plan, or raise an error that it does not.

use bound::Tree;

use super::formula::Measured;
use super::goal::{Goal, GoalKind, has_distance};
use super::refusal::{OTHER_TABLE, Refusal, require};
use crate::pg::catalog::Symbol;
use crate::pg::expr::{Expr, Shape};
use crate::pg::planner::{Clause, RelOptInfo, RowCount};
use crate::pg::vector::Distance;

pub fn check<'p>(
    table: RelOptInfo<'p>,
    goal: &Goal<'p>,
    distance: &Measured<'p>,
    tree: &Tree,
) -> Result<(), Refusal<'p>> {
    let may_differ_in_dimensions = distance.vector.type_modifier().is_none();
    require(
        !(table.is_joined()
            && may_differ_in_dimensions
            && table.clauses().iter().any(|clause| has_distance(clause.expr))),
        "the filter could meet a vector of other dimensions, in a row that the join discards",
        "Give the vector column its dimensions, or turn the join into a filter on this table.",
    )?;
    match &goal.kind {
        // An append computes the keys of each partition's rows, where no join can discard them first.
        GoalKind::Sorted if table.is_joined() && table.is_partition() => require(
            !may_differ_in_dimensions && distance.function == Distance::Cosine && !tree.may_fail(),
            "the ranking could fail on a row of a partition that the join discards",
            "Rank in a subquery and join afterwards, or use cosine distance on a column that declares its dimensions.",
        ),
        GoalKind::BestForEachOuterRow => check_outer_rows(table, distance.query),
        GoalKind::BestGroups(keys) => check_groups(table, goal, keys),
        _ => Ok(()),
    }
}

fn check_outer_rows<'p>(table: RelOptInfo<'p>, query: Expr<'p>) -> Result<(), Refusal<'p>> {
    const REMEDY: &str = "Take it from a scalar subquery, or rank inside a LATERAL subquery.";
    if !table.is_joined_by(query) {
        return Err(OTHER_TABLE);
    }
    require(!table.is_partition(), "the query vector comes from a join with partitions", REMEDY)?;
    require(
        table.rows_go_straight_to_order()
            && table.limit().is_some()
            && table.takes_all_join_clauses(),
        "the query vector comes from a join that is not an inner one under a plain LIMIT",
        REMEDY,
    )?;
    require(
        !may_be_memoized(table, query),
        "the query vector comes from a column that a join condition reads too",
        REMEDY,
    )
}

/// Memoize reuses a scan's rows while the outer sides of the join conditions stay equal. It empties its
/// cache for a change in any other outer column, but not for one in a column that those sides read.
fn may_be_memoized<'p>(table: RelOptInfo<'p>, query: Expr<'p>) -> bool {
    let clauses = table.join_clauses();
    let has_outer_side = |clause: &Clause<'p>| {
        clause.expr.application().is_some_and(|test| {
            test.args.iter().any(|&side| table.is_joined_by(side) && !table.is_read_by(side))
        })
    };
    let in_clauses: Vec<_> =
        clauses.iter().flat_map(|clause| table.outer_columns(clause.expr)).collect();
    clauses.iter().all(has_outer_side)
        && table.outer_columns(query).iter().all(|column| in_clauses.contains(column))
}

fn check_groups<'p>(
    table: RelOptInfo<'p>,
    goal: &Goal<'p>,
    keys: &[Expr<'p>],
) -> Result<(), Refusal<'p>> {
    // A group whose rows are NULL in one partition would come first, if another dropped its other rows.
    let best = goal.keys[0];
    let is_never_null = best.expr.application().is_some_and(
        |call| matches!(call.symbol(), Symbol::Ours(name) if name.starts_with("decay_score")),
    );
    require(
        !table.is_partition() || !best.nulls_first || is_never_null,
        "groups with a NULL rank come first, and may span partitions",
        "Order with NULLS LAST.",
    )?;
    require(
        !matches!(goal.row_count, RowCount::Limited(Some(rows)) if table.group_count(keys) <= rows),
        "the LIMIT keeps every group, so no row can be left unread",
        "Search for the best row of each group in a LATERAL subquery.",
    )
}

/// Whether a branch of CASE, coalesce, AND or OR holds a subquery that could fail, or a call of a user's
/// function. A search evaluates these before it reads a row, and cannot catch their errors. The query
/// vector is not counted: as in any index scan, it is evaluated at the start.
pub fn has_guarded_input<'p>(table: RelOptInfo<'p>, expr: Expr<'p>) -> bool {
    let mut found = false;
    expr.visit(|part| {
        let operands = match part.shape() {
            Shape::Case(arms, otherwise) => arms.into_iter().flatten().chain([otherwise]).collect(),
            Shape::Coalesce(operands) | Shape::And(operands) | Shape::Or(operands) => operands,
            _ => return true,
        };
        found |= has_guarded_input(table, operands[0]);
        for branch in &operands[1..] {
            branch.visit(|part| {
                let is_fixed = part.is_fixed();
                found |= table.is_fallible_subquery(part) || is_fixed && !part.is_pure();
                part.application().is_none_or(|call| Distance::of(&call).is_none())
            });
        }
        false
    });
    found
}
