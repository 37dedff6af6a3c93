//! PostgreSQL's operators and functions on numbers.

use bound::{Binary, Id, Unary};

use super::{Translated, Translator, reading};
use crate::pg::expr::{Application, Expr};
use crate::pg::{Oid, types};
use crate::planner::indexes::time_type;
use crate::planner::refusal::Refusal;

/// `numeric` keeps at least 16 digits of a quotient, a root, a power or a logarithm, and a cast from
/// `float8` keeps 15. Our own arithmetic on its values rounds too.
pub const NUMERIC_ERROR: f64 = 1e-13;
/// A cast from `real` keeps 6 digits.
const REAL_TO_NUMERIC_ERROR: f64 = 1e-5;

fn is_integer(sql_type: Oid) -> bool {
    [types::BOOL, types::INT2, types::INT4, types::INT8].contains(&sql_type)
}

impl<'p> Translator<'_, 'p> {
    pub(super) fn built_in(&mut self, expr: Expr<'p>, call: &Application<'p>) -> Translated<'p> {
        let name = call.built_in_name().ok_or(Refusal::Unbounded(expr))?;
        let is_about_time =
            |part: &Expr| time_type(*part).is_some() || part.type_oid() == types::INTERVAL;
        if call.args.iter().any(is_about_time) || call.operator.is_none() && is_about_time(&expr) {
            return self.of_times(expr, &name, call);
        }
        if !call.args.iter().all(|arg| reading(arg.type_oid()).is_some()) {
            return Err(Refusal::Unbounded(expr));
        }
        let args = call.args.iter().map(|&arg| self.number(arg)).collect::<Result<Vec<_>, _>>()?;
        if let [a, b] = args[..]
            && let Some(comparison) = self.comparison(&name, a, b)
        {
            return Ok(comparison);
        }
        self.arithmetic(&name, &args, call, expr.type_oid()).ok_or(Refusal::Unbounded(expr))
    }

    pub(super) fn comparison(&mut self, operator: &str, a: Id, b: Id) -> Option<Id> {
        let (test, [a, b], is_negated) = match operator {
            "=" | "<>" => (Binary::Equal, [a, b], operator == "<>"),
            "<" | ">=" => (Binary::Less, [a, b], operator == ">="),
            ">" | "<=" => (Binary::Less, [b, a], operator == "<="),
            _ => return None,
        };
        let holds = self.tree.binary(test, a, b);
        Some(if is_negated { self.tree.unary(Unary::Not, holds) } else { holds })
    }

    fn arithmetic(
        &mut self,
        name: &str,
        args: &[Id],
        call: &Application,
        result: Oid,
    ) -> Option<Id> {
        let (tree, source) = (&mut self.tree, call.args.first()?.type_oid());
        let round =
            if source == types::NUMERIC { Unary::RoundHalfAway } else { Unary::RoundHalfEven };
        // These are exact in any type.
        match (name, args) {
            ("+", &[a]) => return Some(a),
            ("-", &[a]) => return Some(tree.unary(Unary::Negate, a)),
            ("abs" | "@", &[a]) => return Some(tree.unary(Unary::Absolute, a)),
            ("sign", &[a]) => return Some(tree.unary(Unary::Sign, a)),
            ("floor", &[a]) => return Some(tree.unary(Unary::Floor, a)),
            ("ceil" | "ceiling", &[a]) => return Some(tree.unary(Unary::Ceiling, a)),
            ("trunc", &[a]) => return Some(tree.unary(Unary::Truncate, a)),
            ("round" | "int2" | "int4" | "int8", &[a]) => return Some(tree.unary(round, a)),
            ("numeric", &[a]) if is_integer(source) => return Some(a),
            ("bool", &[a]) => {
                let is_zero = tree.with_constant(Binary::Equal, a, 0.0);
                return Some(tree.unary(Unary::Not, is_zero));
            }
            ("round" | "trunc", &[a, digits]) => {
                return Some(self.rounded(
                    a,
                    digits,
                    if name == "round" { round } else { Unary::Truncate },
                ));
            }
            ("numeric", &[a, _]) => {
                // The modifier holds the scale in its low 11 bits, after a header of 4.
                let scale = (call.args[1].constant()??.int32() - 4) << 21 >> 21;
                let digits = tree.constant(scale.into());
                return Some(self.rounded(a, digits, round));
            }
            _ => {}
        }
        let value = match (name, args) {
            ("+", &[a, b]) => tree.binary(Binary::Add, a, b),
            ("-", &[a, b]) => tree.binary(Binary::Subtract, a, b),
            ("*", &[a, b]) => tree.binary(Binary::Multiply, a, b),
            ("/", &[a, b]) if !is_integer(result) => tree.binary(Binary::Divide, a, b),
            ("/" | "div", &[a, b]) => {
                let quotient = tree.binary(Binary::Divide, a, b);
                let quotient = if is_integer(result) {
                    quotient
                } else {
                    tree.unary(Unary::Widen(NUMERIC_ERROR), quotient)
                };
                tree.unary(Unary::Truncate, quotient)
            }
            ("%" | "mod", &[a, b]) => tree.binary(Binary::Remainder, a, b),
            ("^" | "pow" | "power", &[a, b]) => tree.binary(Binary::Power, a, b),
            ("exp", &[a]) => tree.unary(Unary::Exp, a),
            ("ln", &[a]) => tree.unary(Unary::Ln, a),
            ("sqrt" | "|/", &[a]) => tree.unary(Unary::SquareRoot, a),
            ("log" | "log10", &[.., a]) => {
                let base = if let [base, _] = *args { base } else { tree.constant(10.0) };
                let [a, base] = [a, base].map(|operand| tree.unary(Unary::Ln, operand));
                tree.binary(Binary::Divide, a, base)
            }
            ("numeric", &[a]) if source == types::FLOAT4 => {
                tree.unary(Unary::Widen(REAL_TO_NUMERIC_ERROR), a)
            }
            ("float4" | "float8" | "numeric", &[a]) => a,
            _ => return None,
        };
        Some(match result {
            types::FLOAT8 => value,
            types::FLOAT4 => tree.unary(Unary::Real, value),
            types::NUMERIC => tree.unary(Unary::Widen(NUMERIC_ERROR), value),
            _ => tree.unary(Unary::Integer, value),
        })
    }

    /// A `numeric` rounded to so many digits after the point.
    fn rounded(&mut self, value: Id, digits: Id, rounding: Unary) -> Id {
        let tree = &mut self.tree;
        let ten = tree.constant(10.0);
        let scale = tree.binary(Binary::Power, ten, digits);
        let scaled = tree.binary(Binary::Multiply, value, scale);
        let scaled = tree.unary(Unary::Widen(NUMERIC_ERROR), scaled);
        let whole = tree.unary(rounding, scaled);
        let rounded = tree.binary(Binary::Divide, whole, scale);
        tree.unary(Unary::Widen(NUMERIC_ERROR), rounded)
    }
}
