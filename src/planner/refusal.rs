//! Why an index cannot serve a query, and what to do about it.

use crate::pg::expr::Expr;
use crate::pg::planner::RelOptInfo;
use crate::pg::{catalog, types};

pub enum Refusal<'p> {
    /// The reason and the hint.
    Because(&'static str, &'static str),
    /// The sort key reads these columns, which the index lacks.
    Columns(Vec<Expr<'p>>),
    /// A row security policy does.
    PolicyColumns(Vec<Expr<'p>>),
    /// A part of the sort key that no rule bounds.
    Unbounded(Expr<'p>),
}

pub const OTHER_TABLE: Refusal = Refusal::Because(
    "the ranking reads a column of another table",
    "Keep a copy of that column in this table, as the recipe \"Time and type on a parent table\" shows. \
     A value that is the same for all rows can be a parameter or a scalar subquery.",
);

pub fn require<'p>(
    condition: bool,
    reason: &'static str,
    hint: &'static str,
) -> Result<(), Refusal<'p>> {
    if condition { Ok(()) } else { Err(Refusal::Because(reason, hint)) }
}

impl Refusal<'_> {
    /// The reason and the hint.
    pub fn explained(&self, table: RelOptInfo) -> (String, String) {
        let names = |columns: &[Expr]| {
            let mut names: Vec<String> =
                columns.iter().filter_map(|&column| table.column_name(column)).collect();
            names.sort();
            names.dedup();
            names.join(", ")
        };
        match self {
            Self::Because(reason, hint) => ((*reason).into(), (*hint).into()),
            Self::Columns(columns) if columns.iter().any(|column| column.type_oid() == types::TSVECTOR) => (
                format!("the ranking reads the text in {} for every row", names(columns)),
                "Write CASE WHEN words @@ query THEN ... ELSE 0 END, with a GIN index on the words and a query that is a parameter or names its configuration.".into(),
            ),
            Self::Columns(columns) => (
                format!("the ranking reads {}, which the index lacks", names(columns)),
                format!(
                    "Create the index with INCLUDE ({}), or with the expression on it as a key column.",
                    names(columns)
                ),
            ),
            Self::PolicyColumns(columns) => (
                format!("a row security policy reads {}, which the index lacks", names(columns)),
                format!(
                    "Create the index with {0} as its first columns, or with INCLUDE ({0}). Hidden rows must be left out before their vectors are read.",
                    names(columns)
                ),
            ),
            Self::Unbounded(part) => {
                let function =
                    part.impure_function().or(part.application().map(|call| call.function));
                let part = function.map_or_else(
                    || format!("an expression of type {}", catalog::type_name(part.type_oid())),
                    |function| format!("function {}", catalog::function_name(function)),
                );
                (
                    format!("the ranking uses {part}, which cannot be bounded"),
                    "Write it with the functions that the page on formulas lists. If it does not read the distance, it can be a key column of the index.".into(),
                )
            }
        }
    }
}
