//! Tells what the parts of a sort key mean.

use rank::name::Keyword;
use rank::similarity::Kind;

use crate::arguments::Source;
use crate::pg::catalog::Symbol;
use crate::pg::expr::{Application, Expr};
use crate::pg::paths::PlanData;
use crate::pg::types;
use crate::pg::vector::{Distance, VectorType};
use crate::scan::spec::{Formula, Operation, TimeType, Zone};

/// A call of `decay_score` or `decay_score_with`.
pub fn score_call(expr: Expr) -> Option<(Application, Source)> {
    let call = expr.application()?;
    match call.symbol() {
        Symbol::Ours(name) if name == "decay_score" => Some((call, Source::Profile)),
        Symbol::Ours(name) if name == "decay_score_with" => Some((call, Source::Argument)),
        _ => None,
    }
}

/// The vector in a call of `decay_sketch`.
pub fn sketched_vector(expr: Expr) -> Option<Expr> {
    let call = expr.application()?;
    matches!(call.symbol(), Symbol::Ours(name) if name == "decay_sketch")
        .then(|| bare_vector(call.args[0]))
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

/// A distance between a row's vector and a query, under arithmetic that is the same for every row.
pub struct Measure {
    pub distance: Distance,
    pub vector: Expr,
    pub query: Expr,
    pub vector_type: VectorType,
    steps: Vec<(Operation, Option<Expr>)>,
}

impl Measure {
    pub fn of(expr: Expr) -> Option<Self> {
        let call = expr.application()?;
        let symbol = call.symbol();
        let varying = call.args.iter().position(|arg| !arg.is_fixed())?;
        if !call.args[varying + 1..].iter().all(|arg| arg.is_fixed()) {
            return None;
        }
        let other = call.args.get(usize::from(varying == 0)).copied();
        if let Some(distance) =
            Distance::named(&symbol).filter(|distance| distance.metric().is_some())
        {
            let (vector, query) = (bare_vector(call.args[varying]), other?);
            return Some(Self {
                distance,
                vector,
                query,
                vector_type: VectorType::of(query.type_oid())?,
                steps: Vec::new(),
            });
        }
        let mut measure = Self::of(call.args[varying])?;
        let step = match (&symbol, varying) {
            (Symbol::Server(name), _) => match (name.as_str(), varying) {
                ("float8pl", _) => (Operation::Add, other),
                ("float8mi", 0) => (Operation::Subtract, other),
                ("float8mi", _) => (Operation::SubtractFrom, other),
                ("float8mul", _) => (Operation::Multiply, other),
                ("float8div", 0) => (Operation::Divide, other),
                ("float8um", _) => (Operation::Negate, None),
                _ => return None,
            },
            (Symbol::Ours(name), 0) if name == "decay_similarity" => {
                let kind = Kind::parse(&call.args[1].constant()??.text()).ok()?;
                let bare_l2 = measure.distance == Distance::L2 && measure.steps.is_empty();
                if kind == Kind::Bm25 || kind == Kind::L2Distance && !bare_l2 {
                    return None;
                }
                (Operation::Similarity(kind), Some(call.args[2]))
            }
            _ => return None,
        };
        measure.steps.push(step);
        Some(measure)
    }

    /// Whether both follow from the closeness of the same two vectors.
    pub fn shares_closeness(&self, other: &Self) -> bool {
        self.distance.metric() == other.distance.metric()
            && self.vector == other.vector
            && self.query == other.query
    }

    pub fn formula(&self, data: &mut PlanData) -> Formula {
        let steps = self
            .steps
            .iter()
            .map(|&(operation, operand)| (operation, operand.map(|operand| data.keep(operand))));
        Formula { distance: self.distance, steps: steps.collect() }
    }
}

pub fn time_type(expr: Expr) -> Option<TimeType> {
    match expr.type_oid() {
        types::TIMESTAMPTZ => Some(TimeType::Timestamptz),
        types::TIMESTAMP => Some(TimeType::Timestamp),
        types::DATE => Some(TimeType::Date),
        _ => None,
    }
}

/// If `expr` is the time in `column`, the zone that it reads the column in.
pub fn time_zone(expr: Expr, column: Expr) -> Option<Zone> {
    if expr.unlabeled() == column.unlabeled() {
        return Some(Zone::Utc);
    }
    let call = expr.unlabeled().application()?;
    let Symbol::Server(name) = call.symbol() else { return None };
    let zone = match name.as_str() {
        "date_timestamp" => Zone::Utc,
        "timestamp_timestamptz" | "date_timestamptz" => Zone::Session,
        "timestamp_zone"
            if call.args[0]
                .constant()
                .flatten()
                .is_some_and(|zone| zone.text().eq_ignore_ascii_case("utc")) =>
        {
            Zone::Utc
        }
        "timestamp_zone" => Zone::Other,
        _ => return None,
    };
    time_zone(*call.args.last()?, column).map(|_| zone)
}
