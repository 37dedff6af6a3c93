//! What a query wants from a table, in the ways that a search can serve.

use crate::pg::expr::Expr;
use crate::pg::planner::{RelOptInfo, RowCount, SortKey};
use crate::pg::vector::Distance;

pub struct Goal<'p> {
    pub kind: GoalKind<'p>,
    pub keys: Vec<SortKey<'p>>,
    pub row_count: RowCount,
}

pub enum GoalKind<'p> {
    /// The rows in order, for as long as the query reads on.
    Sorted,
    /// The best rows for each row of the other tables, which give the query vector. The query sorts them.
    BestForEachOuterRow,
    /// The rows that decide the best groups by these keys. The query groups and sorts them.
    BestGroups(Vec<Expr<'p>>),
    /// The rows that pass a filter on their distance, in any order.
    Filtered,
    /// An order by an aggregate that no search can serve. It gets only a notice.
    Aggregated(Expr<'p>),
}

impl<'p> Goal<'p> {
    /// The goals that mention a distance, the one that saves the most first.
    pub fn all(table: RelOptInfo<'p>) -> Vec<Self> {
        let (mut goals, keys) = (Vec::new(), table.sort_keys());
        let is_filtered = table.clauses().iter().any(|clause| has_distance(clause.expr));
        let mut add = |kind, keys| goals.push(Self { kind, keys, row_count: table.row_count() });
        if let Some(key) = table.aggregated_key().filter(|&key| has_distance(key)) {
            match table.grouping().filter(|_| table.limit().is_some()) {
                Some(grouping) => add(GoalKind::BestGroups(grouping.keys), vec![grouping.best]),
                None => add(GoalKind::Aggregated(key), Vec::new()),
            }
        }
        if let Some(position) = keys
            .iter()
            .position(|key| has_distance(key.expr))
            .or((is_filtered && !keys.is_empty()).then_some(0))
        {
            match keys[..=position].iter().any(|key| table.is_joined_by(key.expr)) {
                true => add(GoalKind::BestForEachOuterRow, keys),
                false => add(
                    GoalKind::Sorted,
                    keys.into_iter().take_while(|key| !table.is_joined_by(key.expr)).collect(),
                ),
            }
        }
        if is_filtered {
            goals.push(Self {
                kind: GoalKind::Filtered,
                keys: Vec::new(),
                row_count: RowCount::All,
            });
        }
        goals
    }
}

pub fn has_distance(expr: Expr) -> bool {
    expr.find_function(|function| Distance::of_function(function).is_some()).is_some()
}
