//! Turns sort keys and filters into a tree that can be bounded.
//!
//! Its leaves are the one distance, columns of the index, and look-ups: parts that PostgreSQL
//! evaluates, because they are fixed for the query or read nothing but the index's columns.

mod numbers;
mod ours;
mod times;

use bound::{Binary, Id, Input, Interval, Node, Reading, Tree, Unary};

use super::goal::has_distance;
use super::hazards::has_guarded_input;
use super::indexes::{Layout, bare_vector, time_type};
use super::refusal::{Refusal, require};
use crate::pg::am::reading;
use crate::pg::catalog::Symbol;
use crate::pg::expr::{Application, Expr, Shape};
use crate::pg::plan_data::PlanData;
use crate::pg::planner::{IndexOptInfo, RelOptInfo};
use crate::pg::vector::{Distance, VectorType};
use crate::plan::{Lookup, OnColumns, TimeType};

/// A formula with more nodes takes longer to plan and to bound than it is likely to save.
const MAX_NODES: usize = 2000;
/// A deeper one could take more of the stack than PostgreSQL itself needs for it.
const MAX_DEPTH: usize = 100;

type Translated<'p, T = Id> = Result<T, Refusal<'p>>;

/// A distance between a row's vector and a query.
#[derive(Clone, Copy)]
pub struct Measured<'p> {
    pub function: Distance,
    pub expr: Expr<'p>,
    pub vector: Expr<'p>,
    pub query: Expr<'p>,
    pub vector_type: VectorType,
}

pub struct Translator<'a, 'p> {
    table: RelOptInfo<'p>,
    index: IndexOptInfo<'p>,
    layout: &'a Layout<'p>,
    pub tree: Tree,
    pub data: PlanData<'p>,
    pub lookups: Vec<Lookup>,
    /// A bit for each index column that a look-up or a policy reads.
    pub columns: u32,
    pub distance: Option<Measured<'p>>,
    /// Conditions of a CASE that other indexes serve. The tree is for the rows that meet none.
    pub matched: Vec<Expr<'p>>,
    may_match: bool,
    depth: usize,
    /// The first fixed time in the formula.
    pub now: Option<(Expr<'p>, TimeType)>,
}

impl<'a, 'p> Translator<'a, 'p> {
    pub fn new(table: RelOptInfo<'p>, index: IndexOptInfo<'p>, layout: &'a Layout<'p>) -> Self {
        let (tree, data) = Default::default();
        Self {
            table,
            index,
            layout,
            tree,
            data,
            lookups: Vec::new(),
            columns: 0,
            distance: None,
            matched: Vec::new(),
            may_match: false,
            depth: 0,
            now: None,
        }
    }

    /// A key that is not `required` may be left out of the tree, and so leaves no trace if it fails.
    pub fn sort_key(&mut self, key: Expr<'p>, required: bool) -> Translated<'p> {
        require(
            !key.is_volatile(),
            "the ranking is volatile",
            "Use now(), or a scalar subquery such as (SELECT clock_timestamp()).",
        )?;
        require(
            !key.has_subquery(),
            "the ranking has a subquery that reads each row",
            "Keep a copy of that value in this table, as the recipe \"Time and type on a parent table\" shows.",
        )?;
        require(
            key.is_repeatable(),
            "the ranking has an aggregate or a window function",
            "Rank the table's own rows, in a subquery.",
        )?;
        require(
            !has_guarded_input(self.table, key),
            "a branch of the ranking has a subquery or a function that could fail, though no row takes that branch",
            "Pass the value as a parameter, or move it out of the CASE, coalesce, AND or OR.",
        )?;
        self.may_match = required;
        self.attempt(|this| this.number(key)).map_err(|refusal| match refusal {
            Refusal::Columns(_) => match self.missing_columns(key) {
                missing if missing.is_empty() => Refusal::Because(
                    "the ranking reads the vector outside its distance",
                    "Test the vector in the WHERE clause.",
                ),
                missing => Refusal::Columns(missing),
            },
            other => other,
        })
    }

    /// `None` if the clause cannot be bounded.
    pub fn filter(&mut self, clause: Expr<'p>) -> Option<Id> {
        self.may_match = false;
        (self.missing_columns(clause).is_empty()
            && clause.is_repeatable()
            && !has_guarded_input(self.table, clause))
        .then(|| self.attempt(|this| this.number(clause)).ok())?
    }

    /// Undoes what `translate` has recorded if it fails. Its nodes are pruned in the end.
    fn attempt<T>(
        &mut self,
        translate: impl FnOnce(&mut Self) -> Translated<'p, T>,
    ) -> Translated<'p, T> {
        let before = (self.lookups.len(), self.columns, self.distance, self.matched.len());
        let is_small = self.tree.nodes().len() < MAX_NODES && self.depth < MAX_DEPTH;
        require(
            is_small,
            "the ranking has over 2,000 parts or 100 levels",
            "Make a part of it a key column of the index.",
        )?;
        self.depth += 1;
        let translated = translate(self);
        self.depth -= 1;
        translated.inspect_err(|_| {
            self.lookups.truncate(before.0);
            self.matched.truncate(before.3);
            (self.columns, self.distance) = (before.1, before.2);
        })
    }

    /// The columns of the table that `expr` reads, other than through the index's columns and its vector.
    fn missing_columns(&self, expr: Expr<'p>) -> Vec<Expr<'p>> {
        let mut missing = Vec::new();
        expr.visit(|part| {
            let is_held = self.layout.position(part).is_some() || part == self.layout.vector;
            missing.extend((!is_held && self.table.is_column(part)).then_some(part));
            !is_held
        });
        missing
    }

    /// An expression that PostgreSQL can evaluate on an index entry, or else the columns that the index lacks for that.
    pub fn on_columns(&mut self, expr: Expr<'p>) -> Result<OnColumns, Vec<Expr<'p>>> {
        let (mut columns, mut missing) = (0, Vec::new());
        expr.visit(|part| {
            let column = self.layout.position(part);
            columns |= column.map_or(0, |column| 1 << column);
            missing.extend((column.is_none() && self.table.is_column(part)).then_some(part));
            column.is_none()
        });
        if !missing.is_empty() {
            return Err(missing);
        }
        self.columns |= columns;
        // A bare column is kept as the index has it, by which the executor knows it for one.
        let expr = self
            .layout
            .position(expr)
            .map_or(expr, |column| self.layout.columns[column].unlabeled());
        Ok(OnColumns { expr: self.data.keep(expr), columns })
    }

    /// An expression for a look-up. One that reads columns meets dead and filtered rows too, so its errors must be catchable.
    fn lookup_of(&mut self, expr: Expr<'p>) -> Translated<'p, OnColumns> {
        if has_distance(expr) && self.table.is_read_by(expr) {
            return Err(Refusal::Unbounded(expr));
        }
        let on = self.on_columns(expr).map_err(Refusal::Columns)?;
        let is_column = self.layout.position(expr).is_some();
        if on.columns == 0 || is_column || expr.is_pure() {
            Ok(on)
        } else {
            Err(Refusal::Unbounded(expr))
        }
    }

    /// The parts of a look-up, as nodes.
    fn lookup<const PARTS: usize>(&mut self, lookup: Lookup) -> [Id; PARTS] {
        let position =
            self.lookups.iter().position(|other| *other == lookup).unwrap_or_else(|| {
                self.lookups.push(lookup);
                self.lookups.len() - 1
            });
        std::array::from_fn(|part| {
            self.tree.add(Node::Input(Input::Lookup { lookup: position, part }))
        })
    }

    /// The readings of a constant, of a column or of a value that is fixed for the query. `None` for anything else.
    fn leaf<const PARTS: usize>(
        &mut self,
        expr: Expr<'p>,
        readings: [Reading; PARTS],
    ) -> Option<[Id; PARTS]> {
        if let Some(column) = self.layout.position(expr) {
            return Some(
                readings.map(|reading| self.tree.add(Node::Input(Input::Column(column, reading)))),
            );
        }
        if self.table.is_read_by(expr) {
            return None;
        }
        self.now = self.now.or(time_type(expr).map(|time_type| (expr, time_type)));
        Some(match expr.constant() {
            Some(None) => [self.tree.add(Node::Constant(Interval::NULL)); PARTS],
            Some(Some(value)) => value.with_stored_bytes(|bytes| {
                readings.map(|reading| self.tree.add(Node::Constant(reading.read(Some(bytes)))))
            }),
            None => {
                let fixed = OnColumns { expr: self.data.keep(expr), columns: 0 };
                self.lookup(Lookup::Value(fixed, readings.into()))
            }
        })
    }

    /// A boolean, a number or a time.
    fn number(&mut self, expr: Expr<'p>) -> Translated<'p> {
        let expr = expr.unlabeled();
        let reading = reading(expr.type_oid()).ok_or(Refusal::Unbounded(expr))?;
        if let Some([leaf]) = self.leaf(expr, [reading]) {
            return Ok(leaf);
        }
        self.attempt(|this| this.composite(expr)).or_else(|refusal| match self.lookup_of(expr) {
            Ok(on) => Ok(self.lookup::<1>(Lookup::Value(on, vec![reading]))[0]),
            Err(missing @ Refusal::Columns(_)) if matches!(refusal, Refusal::Unbounded(_)) => {
                Err(missing)
            }
            Err(_) => Err(refusal),
        })
    }

    fn composite(&mut self, expr: Expr<'p>) -> Translated<'p> {
        Ok(match expr.shape() {
            Shape::Call(call) => match call.symbol() {
                Symbol::Pgvector(_) => self.distance(expr, &call)?,
                Symbol::Ours(name) => self.our_function(expr, &name, &call)?,
                _ => self.built_in(expr, &call)?,
            },
            Shape::Case(arms, otherwise) => {
                self.case(&arms, otherwise, Self::number, |tree, condition, then, otherwise| {
                    tree.add(Node::Case([condition, then, otherwise]))
                })?
            }
            Shape::Coalesce(operands) => {
                self.fold(&operands, |tree, a, b| tree.binary(Binary::Coalesce, a, b))?
            }
            Shape::Greatest(operands) => {
                self.fold(&operands, |tree, a, b| tree.binary(Binary::Greatest, a, b))?
            }
            Shape::Least(operands) => {
                self.fold(&operands, |tree, a, b| tree.binary(Binary::Least, a, b))?
            }
            Shape::And(operands) => {
                self.fold(&operands, |tree, a, b| tree.binary(Binary::And, a, b))?
            }
            Shape::Or(operands) => self.fold(&operands, Tree::or)?,
            Shape::Not(operand) => {
                let operand = self.number(operand)?;
                self.tree.unary(Unary::Not, operand)
            }
            Shape::NullIf(test) => {
                let operands = [
                    self.built_in(expr, &test)?,
                    self.tree.add(Node::Constant(Interval::NULL)),
                    self.number(test.args[0])?,
                ];
                self.tree.add(Node::Case(operands))
            }
            Shape::IsDistinct(test) => {
                let [a, b] = [self.is_null(test.args[0])?, self.is_null(test.args[1])?];
                let (equal, both_null) =
                    (self.built_in(expr, &test)?, self.tree.binary(Binary::And, a, b));
                let same = self.tree.binary(Binary::Coalesce, equal, both_null);
                self.tree.unary(Unary::Not, same)
            }
            Shape::Is { operand, value, negated } => {
                let holds = match value {
                    None => self.is_null(operand)?,
                    Some(value) => {
                        let operand = self.number(operand)?;
                        let equal =
                            self.tree.with_constant(Binary::Equal, operand, f64::from(value));
                        self.tree.with_constant(Binary::Coalesce, equal, 0.0)
                    }
                };
                if negated { self.tree.unary(Unary::Not, holds) } else { holds }
            }
            Shape::Checked(operand) => self.number(operand)?,
            Shape::Other if self.table.is_column(expr) => return Err(Refusal::Columns(vec![expr])),
            Shape::Other => return Err(Refusal::Unbounded(expr)),
        })
    }

    fn is_null(&mut self, operand: Expr<'p>) -> Translated<'p> {
        // The vector is NULL just where its distance is, and the distance may be NULL for a NULL query too.
        if bare_vector(operand) == self.layout.vector {
            let closeness = self.tree.add(Node::Input(Input::Closeness));
            return Ok(self.tree.unary(Unary::IsNull, closeness));
        }
        let operand = self.number(operand)?;
        Ok(self.tree.unary(Unary::IsNull, operand))
    }

    fn fold(
        &mut self,
        operands: &[Expr<'p>],
        combine: fn(&mut Tree, Id, Id) -> Id,
    ) -> Translated<'p> {
        let first = self.number(operands[0])?;
        operands[1..].iter().try_fold(first, |so_far, &operand| {
            let operand = self.number(operand)?;
            Ok(combine(&mut self.tree, so_far, operand))
        })
    }

    /// A condition that only another index can decide is taken to be false. The rows for which it
    /// is true come from that index, and are all scored.
    fn case<T>(
        &mut self,
        arms: &[[Expr<'p>; 2]],
        otherwise: Expr<'p>,
        branch: fn(&mut Self, Expr<'p>) -> Translated<'p, T>,
        choose: fn(&mut Tree, Id, T, T) -> T,
    ) -> Translated<'p, T> {
        let mut taken = Vec::new();
        for &[condition, result] in arms {
            let may_match = std::mem::replace(&mut self.may_match, false);
            let translated = self.number(condition);
            self.may_match = may_match;
            match translated {
                Ok(condition) => taken.push((condition, branch(self, result)?)),
                Err(_) if may_match && self.is_served_by_an_index(condition) => {
                    self.matched.push(condition)
                }
                Err(refusal) => return Err(refusal),
            }
        }
        let otherwise = branch(self, otherwise)?;
        Ok(taken.into_iter().rfold(otherwise, |otherwise, (condition, then)| {
            choose(&mut self.tree, condition, then, otherwise)
        }))
    }

    fn is_served_by_an_index(&self, condition: Expr<'p>) -> bool {
        !self.table.is_joined_by(condition)
            && self.table.index_path(&[], &[condition], self.index.oid()).is_some()
    }

    fn distance(&mut self, expr: Expr<'p>, call: &Application<'p>) -> Translated<'p> {
        let function = Distance::of(call)
            .filter(|function| function.metric().is_some())
            .ok_or(Refusal::Unbounded(expr))?;
        let (vector, query) = match call.args[..] {
            [vector, query] | [query, vector] if !self.table.is_read_by(query) => {
                (bare_vector(vector), query)
            }
            _ => {
                return Err(Refusal::Because(
                    "a distance is between two columns of a row",
                    "Compare the embedding with one query vector.",
                ));
            }
        };
        require(
            vector == self.layout.vector,
            "it holds another vector than the query compares, or an outer join can make that NULL",
            "Index the very expression that the query uses.",
        )?;
        let vector_type = VectorType::of(query.type_oid()).ok_or(Refusal::Unbounded(expr))?;
        let first =
            *self.distance.get_or_insert(Measured { function, expr, vector, query, vector_type });
        require(
            first.function.metric() == function.metric() && first.query == query,
            "the query has two different distances",
            "Use one operator and one query vector. Write a subquery for the vector once, in a CTE or as a parameter.",
        )?;
        let closeness = self.tree.add(Node::Input(Input::Closeness));
        Ok(match function {
            Distance::InnerProduct => closeness,
            Distance::Cosine => {
                let one = self.tree.constant(1.0);
                self.tree.binary(Binary::Subtract, one, closeness)
            }
            _ => self.tree.unary(Unary::Negate, closeness),
        })
    }
}
