//! The tree. Its nodes lie in one list, each after those that it reads.

use serde::{Deserialize, Serialize};

use crate::interval::Interval;
use crate::stored::Reading;
use crate::time::Zone;
use crate::{arithmetic, logic, score, time};

/// The position of a node in its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Id(pub(crate) u32);

/// A leaf whose value the search supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// The cosine, the dot product or minus the L2 distance, between a row's vector and the query.
    Closeness,
    /// A column of the index.
    Column(usize, Reading),
    /// One result of a look-up: an expression that PostgreSQL evaluates, once for the query or for
    /// each distinct value of some columns.
    Lookup { lookup: usize, part: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unary {
    Negate,
    Absolute,
    Sign,
    Exp,
    Ln,
    SquareRoot,
    Floor,
    Ceiling,
    Truncate,
    /// As floats round.
    RoundHalfEven,
    /// As `numeric` rounds.
    RoundHalfAway,
    /// Rounds to single precision.
    Real,
    /// Allows for integers and times that an `f64` cannot hold.
    Integer,
    /// Allows for an error of this share of the value.
    Widen(f64),
    /// Allows for a `numeric` with more digits than a cast from `float8` gives back.
    Digits,
    /// A field of a time, of which only the range is known. It is NULL for an infinite time.
    Field(f64, f64),
    /// As the hours of an infinite interval are.
    NullIfInfinite,
    /// As the months in a difference of two times are.
    ZeroIfFinite,
    Year,
    Not,
    IsNull,
    ToLocalTime,
    FromLocalTime,
    OffsetAtLocalTime,
    MonthsToTime,
    WholeMonths,
    AgeLength,
    AgeRest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Less,
    Equal,
    And,
    Greatest,
    Least,
    Coalesce,
    /// Of `ts` and `now`.
    AgeHours,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    Constant(Interval),
    Input(Input),
    Unary(Unary, Id),
    Binary(Binary, [Id; 2]),
    /// The condition, and the two branches.
    Case([Id; 3]),
    /// The age in hours, the half-life, the curve, the grace and the least recency.
    Recency([Id; 5]),
    /// The similarity, the recency, alpha and the blend.
    Score([Id; 4]),
    /// The value, its scale and its kind.
    Similarity([Id; 3]),
}

impl Node {
    pub(crate) fn operands(&mut self) -> &mut [Id] {
        match self {
            Self::Constant(_) | Self::Input(_) => &mut [],
            Self::Unary(_, operand) => std::slice::from_mut(operand),
            Self::Binary(_, operands) => operands,
            Self::Case(operands) | Self::Similarity(operands) => operands,
            Self::Recency(operands) => operands,
            Self::Score(operands) => operands,
        }
    }

    /// `None` for an input.
    #[inline(always)]
    pub(crate) fn evaluate(&self, values: &[Interval], zone: &dyn Zone) -> Option<Interval> {
        let value = |id: Id| values[id.0 as usize];
        Some(match *self {
            Self::Constant(constant) => constant,
            Self::Input(_) => return None,
            Self::Unary(operation, a) => operation.apply(value(a), zone),
            Self::Binary(operation, [a, b]) => operation.apply(value(a), value(b)),
            Self::Case([condition, then, otherwise]) => {
                logic::case(value(condition), value(then), value(otherwise))
            }
            Self::Recency([a, b, c, d, e]) => {
                score::recency([value(a), value(b), value(c), value(d), value(e)])
            }
            Self::Similarity([a, b, c]) => score::similarity([value(a), value(b), value(c)]),
            Self::Score([a, b, c, d]) => score::score([value(a), value(b), value(c), value(d)]),
        })
    }
}

impl Unary {
    #[inline(always)]
    fn apply(self, a: Interval, zone: &dyn Zone) -> Interval {
        match self {
            Self::Negate => arithmetic::negate(a),
            Self::Absolute => arithmetic::absolute(a),
            // The sign of a float's NaN is 0.
            Self::Sign if a.nan => a.union(Interval::point(0.0)).rising(sign),
            Self::Sign => a.rising(sign),
            Self::Exp => arithmetic::exp(a),
            Self::Ln => arithmetic::ln(a),
            Self::SquareRoot => arithmetic::square_root(a),
            Self::Floor => a.rising(f64::floor),
            Self::Ceiling => a.rising(f64::ceil),
            Self::Truncate => a.rising(f64::trunc),
            Self::RoundHalfEven => a.rising(f64::round_ties_even),
            Self::RoundHalfAway => a.rising(f64::round),
            Self::Real => a.rising(|value| (value as f32).into()),
            Self::Integer => arithmetic::integer(a),
            Self::Digits if a.low > -1e14 && a.high < 1e14 => a,
            Self::Digits => a.widened(1e-14),
            Self::Widen(share) => a.widened(share),
            Self::Field(low, high) => {
                Interval { null: a.null || a.has_infinity(), ..a.map(|_, _| (low, high)) }
            }
            Self::NullIfInfinite => Interval { null: a.null || a.nan || a.has_infinity(), ..a },
            Self::ZeroIfFinite => a.rising(|value| if value.is_finite() { 0.0 } else { value }),
            Self::Year => time::year(a),
            Self::OffsetAtLocalTime => time::offsets(zone, a, time::FURTHEST_ZONE),
            Self::Not => logic::not(a),
            Self::IsNull => logic::is_null(a),
            Self::ToLocalTime => time::to_local(zone, a),
            Self::FromLocalTime => time::from_local(zone, a),
            Self::MonthsToTime => time::months_to_time(a),
            Self::WholeMonths => time::whole_months(a),
            Self::AgeLength => time::age_length(a),
            Self::AgeRest => time::age_rest(a),
        }
    }
}

fn sign(value: f64) -> f64 {
    f64::from(value > 0.0) - f64::from(value < 0.0)
}

impl Binary {
    #[inline(always)]
    fn apply(self, a: Interval, b: Interval) -> Interval {
        match self {
            Self::Add => arithmetic::add(a, b),
            Self::Subtract => arithmetic::add(a, arithmetic::negate(b)),
            Self::Multiply => arithmetic::multiply(a, b),
            Self::Divide => arithmetic::divide(a, b),
            Self::Remainder => arithmetic::remainder(a, b),
            Self::Power => arithmetic::power(a, b),
            Self::Less => logic::less(a, b),
            Self::Equal => logic::equal(a, b),
            Self::And => logic::and(a, b),
            Self::Greatest => logic::greatest(a, b),
            Self::Least => logic::least(a, b),
            Self::Coalesce => logic::coalesce(a, b),
            Self::AgeHours => score::age_hours(a, b),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tree {
    pub(crate) nodes: Vec<Node>,
}

impl Tree {
    /// Adds a node, unless the tree has its equal.
    pub fn add(&mut self, node: Node) -> Id {
        let position = self.nodes.iter().position(|other| *other == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        Id(position as u32)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Whether PostgreSQL may leave a part of the formula unevaluated.
    pub fn has_branches(&self) -> bool {
        self.nodes.iter().any(|node| {
            matches!(node, Node::Case(_) | Node::Binary(Binary::Coalesce | Binary::And, _))
        })
    }

    /// Whether some finite value of a column could make the formula raise an error.
    pub fn may_fail(&self) -> bool {
        self.nodes.iter().any(|node| match *node {
            Node::Binary(Binary::Divide, [_, divisor]) => {
                !matches!(self.nodes[divisor.0 as usize], Node::Constant(_))
            }
            _ => matches!(
                node,
                Node::Unary(Unary::Exp | Unary::Ln | Unary::SquareRoot, _)
                    | Node::Binary(Binary::Power | Binary::Remainder, _)
            ),
        })
    }

    pub fn constant(&mut self, value: f64) -> Id {
        self.add(Node::Constant(Interval::point(value)))
    }

    pub fn unary(&mut self, operation: Unary, a: Id) -> Id {
        self.add(Node::Unary(operation, a))
    }

    pub fn binary(&mut self, operation: Binary, a: Id, b: Id) -> Id {
        self.add(Node::Binary(operation, [a, b]))
    }

    /// An operation whose second operand is a constant.
    pub fn with_constant(&mut self, operation: Binary, a: Id, b: f64) -> Id {
        let b = self.constant(b);
        self.binary(operation, a, b)
    }

    pub fn or(&mut self, a: Id, b: Id) -> Id {
        let [a, b] = [a, b].map(|operand| self.unary(Unary::Not, operand));
        let neither = self.binary(Binary::And, a, b);
        self.unary(Unary::Not, neither)
    }

    /// Drops the nodes that no root reads, and gives the roots their new ids.
    pub fn prune(&mut self, roots: &mut [&mut Id]) {
        let mut is_read = vec![false; self.nodes.len()];
        roots.iter().for_each(|root| is_read[root.0 as usize] = true);
        for at in (0..self.nodes.len()).rev() {
            if is_read[at] {
                self.nodes[at]
                    .operands()
                    .iter()
                    .for_each(|operand| is_read[operand.0 as usize] = true);
            }
        }
        let (mut kept, mut ids) = (Vec::new(), Vec::new());
        for (mut node, is_read) in self.nodes.drain(..).zip(is_read) {
            node.operands().iter_mut().for_each(|operand| *operand = ids[operand.0 as usize]);
            ids.push(Id(kept.len() as u32));
            kept.extend(is_read.then_some(node));
        }
        self.nodes = kept;
        roots.iter_mut().for_each(|root| **root = ids[root.0 as usize]);
    }
}
