//! The values of one run of a scan: its query, its policy and the range that it may return.

use std::cell::OnceCell;

use quant::sketch::Probe;
use rank::bound::Line;
use rank::curve::{self, MICROS_PER_HOUR, Micros};

use super::range::{Range, Window};
use super::sieve::{Sieve, Types};
use crate::arguments::checked_now;
use crate::pg::btree::BTree;
use crate::pg::memory::Memory;
use crate::pg::node::{Node, Program};
use crate::pg::paths::{ExprId, PlanData};
use crate::pg::session;
use crate::pg::value::Value;
use crate::pg::vector::Distance;
use crate::scan::spec::{Formula, NoteType, Operation, Spec, Zone};
use crate::scorer::Scorer;

/// No zone that PostgreSQL accepts is further from UTC.
const FURTHEST_ZONE: Micros = 168 * MICROS_PER_HOUR;

/// A plan's expressions, each compiled when it is first needed.
pub struct Programs {
    pub node: Node,
    pub data: PlanData,
    compiled: Vec<OnceCell<Program>>,
    /// Holds the expressions, unless they are the plan's own.
    memory: Option<Memory>,
}

impl Programs {
    pub fn new(node: Node, data: PlanData) -> Self {
        Self { node, compiled: vec![OnceCell::new(); data.expr_count()], data, memory: None }
    }

    /// These programs with the inputs of the score as they are now. A cursor's rounds run in
    /// different statements, and `statement_timestamp()` must not move between them.
    pub fn frozen(&self, spec: &Spec) -> Self {
        let memory = Memory::new();
        let fixed_type =
            if let NoteType::Fixed(note_type) = spec.note_type { Some(note_type) } else { None };
        let inputs = [spec.query, spec.now, spec.policy]
            .into_iter()
            .chain(spec.alpha)
            .chain(fixed_type)
            .chain(spec.formula.steps.iter().filter_map(|step| step.1));
        let freeze = |id: ExprId| {
            let (expr, value) = (self.data.expr(id), self.node.eval_in(&memory, self.get(id)));
            (expr, memory.within(|| expr.as_constant(value)))
        };
        let pairs: Vec<_> = inputs.map(freeze).collect();
        let data = memory.within(|| self.data.replacing(&pairs));
        Self { memory: Some(memory), ..Self::new(self.node, data) }
    }

    pub fn get(&self, id: ExprId) -> Program {
        *self.compiled[id.position()]
            .get_or_init(|| self.node.compile(self.data.expr(id), self.memory.as_ref()))
    }

    /// The value lives until the next row is read.
    pub fn eval(&self, id: ExprId) -> Option<Value<'static>> {
        self.node.eval(self.get(id))
    }

    /// The formula as a function of closeness. `None` where an operand is NULL or unusable.
    fn line(&self, formula: &Formula) -> Option<Line> {
        let mut line = match formula.distance {
            Distance::Cosine => Line::CLOSENESS.mapped(-1.0, 1.0),
            Distance::InnerProduct => Line::CLOSENESS,
            _ => Line::CLOSENESS.mapped(-1.0, 0.0),
        };
        for &(operation, operand) in &formula.steps {
            let operand =
                operand.map_or(Some(0.0), |operand| self.eval(operand).map(Value::float))?;
            line = match operation {
                Operation::Add => line.mapped(1.0, operand),
                Operation::Subtract => line.mapped(1.0, -operand),
                Operation::SubtractFrom | Operation::Negate => line.mapped(-1.0, operand),
                Operation::Multiply => line.mapped(operand, 0.0),
                Operation::Divide => line.mapped(1.0 / operand, 0.0),
                Operation::Similarity(kind) => line.similarity(kind, operand).ok()?,
            };
        }
        Some(line)
    }
}

pub struct Inputs {
    pub sieve: Sieve,
    pub range: Range,
    /// Set if the query has a direction, and similarity rises with closeness to it.
    pub query: Option<Value<'static>>,
    pub score_floor: f64,
    /// Holds the values above.
    _memory: Memory,
}

impl Inputs {
    /// Fails only where scoring any row would fail too.
    pub fn new(programs: &Programs, spec: &Spec, tree: &BTree) -> rank::Result<Self> {
        let memory = Memory::new();
        let kept = |id: ExprId| programs.node.eval_in(&memory, programs.get(id));
        let number = |id: ExprId| programs.eval(id).map(Value::float);

        let policy =
            memory.within(|| spec.source.load(spec.schema.into(), programs.eval(spec.policy)))?;
        let mix = policy.mix.with_alpha(spec.alpha.and_then(number))?;
        let mut scorer = Scorer::new(policy, spec.type_column);
        let types = match spec.note_type {
            NoteType::Column { position, uniform } => Types::Column { position, uniform },
            NoteType::Fixed(note_type) => {
                Types::Fixed(memory.within(|| scorer.fade(programs.eval(note_type))))
            }
            NoteType::Unknown => Types::Unknown,
        };

        let query = kept(spec.query);
        let probe = query
            .zip(spec.formula.distance.metric())
            .zip(programs.line(&spec.formula).and_then(Line::rising));
        let probe = probe.and_then(|((query, metric), line)| {
            Some((Probe::new(&memory.within(|| spec.vector_type.read(query)), metric)?, line))
        });
        let floors =
            spec.narrowing.closeness_floors.iter().filter_map(|floor| {
                let line = programs.line(&floor.formula)?.mapped(floor.sign, 0.0).rising()?;
                Some(line.least_closeness(
                    number(floor.value).filter(|value| !value.is_nan())? * floor.sign,
                ))
            });

        let now = checked_now(programs.eval(spec.now), "now")?;
        let mut range = Range::new(tree, spec, now, uncertainty(spec.zone));
        for key in &spec.narrowing.keys {
            let value = kept(key.value);
            memory.within(|| range.add_key(tree, key, value));
        }
        for limit in &spec.narrowing.time_limits {
            // A NULL limit is for the filter to judge.
            let Some(time) =
                programs.eval(limit.value).map(|time| limit.value_type.micros(time.int64()))
            else {
                continue;
            };
            let margin = if curve::is_finite(time) { uncertainty(limit.zone) } else { 0 };
            let window = match limit.is_upper {
                true => Window { from: Micros::MIN, to: time.saturating_add(margin) },
                false => Window { from: time.saturating_sub(margin), to: Micros::MAX },
            };
            range.add_window(window, limit.admits_undated);
        }

        Ok(Self {
            query: query.filter(|_| probe.is_some()),
            score_floor: spec
                .narrowing
                .score_floors
                .iter()
                .filter_map(|&floor| number(floor))
                .fold(f64::NEG_INFINITY, f64::max),
            sieve: Sieve::new(mix, scorer, types, probe, floors.fold(f64::NEG_INFINITY, f64::max)),
            range,
            _memory: memory,
        })
    }
}

/// How far a time that is read in `zone` may be from the same time read in UTC.
fn uncertainty(zone: Zone) -> Micros {
    let utc = zone == Zone::Utc || zone == Zone::Session && session::zone_unless_utc().is_none();
    if utc { 0 } else { FURTHEST_ZONE }
}
