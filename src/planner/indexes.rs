//! Recognises our two kinds of index, and the part that each of their columns plays.

use crate::pg::catalog::{self, Symbol};
use crate::pg::expr::{Application, Expr};
use crate::pg::planner::{IndexOptInfo, with_indexes_of};
use crate::pg::{Oid, types};
use crate::plan::{IndexKind, TimeType};

/// `(keys…, type, time, vector) INCLUDE (…)`
pub struct Layout<'a> {
    pub kind: IndexKind,
    /// The key columns, and then those of INCLUDE.
    pub columns: Vec<Expr<'a>>,
    pub vector_column: usize,
    /// The vector itself, under any sketch or cast.
    pub vector: Expr<'a>,
    /// The column before the vector, if that is a time.
    pub time: Option<(usize, TimeType)>,
}

impl<'a> Layout<'a> {
    fn of(method: Oid, columns: Vec<Expr<'a>>, key_count: usize) -> Option<Self> {
        let (kind, vector_column, vector) = match catalog::index_handler(method) {
            Symbol::Ours(handler) if handler == "decay_handler" => {
                (IndexKind::Decay, key_count - 1, columns[key_count - 1])
            }
            Symbol::Server(handler) if handler == "bthandler" && catalog::is_built_in(method) => {
                columns[..key_count].iter().enumerate().find_map(|(at, &column)| {
                    Some((IndexKind::Sketch, at, sketch_call(column)?.args[0]))
                })?
            }
            _ => return None,
        };
        let time = vector_column.checked_sub(1).and_then(|at| Some((at, time_type(columns[at])?)));
        Some(Self { kind, columns, vector_column, vector: bare_vector(vector), time })
    }

    pub fn of_planned(index: IndexOptInfo<'a>) -> Option<Self> {
        index.may_be_ours().then(|| Self::of(index.method(), index.columns(), index.key_count()))?
    }

    /// The columns before the time, or else before the vector.
    pub fn leading(&self) -> &[Expr<'a>] {
        &self.columns[..self.time.map_or(self.vector_column, |time| time.0)]
    }

    /// The column that holds `expr`.
    pub fn position(&self, expr: Expr) -> Option<usize> {
        let expr = expr.unlabeled();
        (0..self.columns.len())
            .find(|&at| at != self.vector_column && self.columns[at].unlabeled() == expr)
    }
}

/// One of our indexes, with its expressions as SQL.
pub struct Indexed {
    pub index: Oid,
    pub kind: IndexKind,
    /// Those of a sketch.
    pub bits: Option<i32>,
    pub is_valid: bool,
    /// Whether the planner can use an index with these columns. A sketch must follow a time.
    pub is_usable: bool,
    /// The columns before the type.
    pub keys: Vec<String>,
    /// The column before the time, if that is text or an enum.
    pub note_type: Option<String>,
    pub time: Option<String>,
    pub vector: String,
    pub included: Vec<String>,
    pub predicate: Option<String>,
}

/// The indexes of ours that a table has, valid or not.
pub fn of_table(table: Oid) -> Vec<Indexed> {
    let mut found = Vec::new();
    with_indexes_of(table, |index, sql| {
        let Some(layout) = Layout::of(index.method, index.columns.clone(), index.key_count) else {
            return;
        };
        let note_type =
            layout.leading().last().filter(|column| catalog::is_text_or_enum(column.type_oid()));
        let all = |columns: &[Expr]| columns.iter().map(|&column| sql(column)).collect();
        found.push(Indexed {
            index: index.oid,
            kind: layout.kind,
            bits: sketch_call(layout.columns[layout.vector_column])
                .and_then(|call| Some(call.args.get(1)?.constant()??.int32())),
            is_valid: index.is_valid,
            is_usable: layout.kind == IndexKind::Decay || layout.time.is_some(),
            keys: all(
                &layout.leading()[..layout.leading().len() - usize::from(note_type.is_some())]
            ),
            note_type: note_type.map(|&column| sql(column)),
            time: layout.time.map(|time| sql(layout.columns[time.0])),
            vector: sql(layout.vector),
            included: all(&layout.columns[layout.vector_column + 1..]),
            predicate: index.predicate.map(sql),
        });
    });
    found
}

fn sketch_call(expr: Expr) -> Option<Application> {
    expr.application()
        .filter(|call| matches!(call.symbol(), Symbol::Ours(name) if name == "decay_sketch"))
}

/// A vector under any casts that keep every coordinate as it is.
pub fn bare_vector(expr: Expr) -> Expr {
    let keeps_coordinates = |cast: &Application| match cast.symbol() {
        Symbol::Pgvector(name) if name == "array_to_vector" => {
            cast.args[0].type_oid() == types::FLOAT4_ARRAY
        }
        Symbol::Pgvector(name) => {
            ["vector", "halfvec", "halfvec_to_vector"].contains(&name.as_str())
        }
        _ => false,
    };
    let expr = expr.unlabeled();
    expr.application().filter(keeps_coordinates).map_or(expr, |cast| bare_vector(cast.args[0]))
}

pub fn time_type(expr: Expr) -> Option<TimeType> {
    match expr.type_oid() {
        types::TIMESTAMPTZ => Some(TimeType::Timestamptz),
        types::TIMESTAMP => Some(TimeType::Timestamp),
        types::DATE => Some(TimeType::Date),
        _ => None,
    }
}
