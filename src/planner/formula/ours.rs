//! Our own functions, as nodes of a formula.

use bound::{Binary, Id, Node, POLICY_PARTS, PolicyBounds, Unary};
use rank::curve::Curve;
use rank::name::Keyword;
use rank::similarity::Kind;

use super::{Translated, Translator};
use crate::arguments::{NOTE_TYPE, NOW, SIM, Source, TS};
use crate::pg::catalog;
use crate::pg::expr::{Application, Expr};
use crate::plan::{Lookup, OnColumns};
use crate::planner::indexes::time_type;
use crate::planner::refusal::Refusal;
use crate::scorer::TypeColumn;

impl<'p> Translator<'_, 'p> {
    pub(super) fn our_function(
        &mut self,
        expr: Expr<'p>,
        symbol: &str,
        call: &Application<'p>,
    ) -> Translated<'p> {
        match (symbol, call.args.as_slice()) {
            ("decay_score", _) => self.score(call, Source::Profile),
            ("decay_score_with", _) => self.score(call, Source::Argument),
            ("decay_recency", &[ts, half_life, now, curve, grace]) => {
                let curve = self.choice::<Curve>(curve, Lookup::Curve)?;
                let operands = [
                    self.age_hours(ts, now)?,
                    self.number(half_life)?,
                    curve,
                    self.number(grace)?,
                    self.tree.constant(0.0),
                ];
                Ok(self.tree.add(Node::Recency(operands)))
            }
            ("decay_similarity", &[value, kind, scale]) => {
                let operands = [
                    self.number(value)?,
                    self.number(scale)?,
                    self.choice::<Kind>(kind, Lookup::Kind)?,
                ];
                Ok(self.tree.add(Node::Similarity(operands)))
            }
            ("decay_current", &[ts, superseded_at, as_of]) => {
                let [ts, superseded_at, as_of] =
                    [self.number(ts)?, self.number(superseded_at)?, self.number(as_of)?];
                let is_later = self.tree.binary(Binary::Less, as_of, ts);
                let tests = [
                    self.tree.unary(Unary::Not, is_later),
                    self.tree.binary(Binary::Less, as_of, superseded_at),
                ];
                let [existed, is_current] =
                    tests.map(|test| self.tree.with_constant(Binary::Coalesce, test, 1.0));
                Ok(self.tree.binary(Binary::And, existed, is_current))
            }
            _ => Err(Refusal::Unbounded(expr)),
        }
    }

    /// A text that names one of a few choices, as its position among them.
    fn choice<K: Keyword>(
        &mut self,
        name: Expr<'p>,
        lookup: fn(OnColumns) -> Lookup,
    ) -> Translated<'p> {
        match name.constant().flatten().and_then(|name| K::parse(&name.text()).ok()) {
            Some(choice) => Ok(self.tree.constant(bound::position(choice))),
            None => self.lookup_of(name).map(|name| self.lookup::<1>(lookup(name))[0]),
        }
    }

    fn age_hours(&mut self, ts: Expr<'p>, now: Expr<'p>) -> Translated<'p> {
        if !self.table.is_read_by(now) {
            self.now = time_type(now).map(|time_type| (now, time_type));
        }
        let [ts, now] = [self.number(ts)?, self.number(now)?];
        Ok(self.tree.binary(Binary::AgeHours, ts, now))
    }

    fn score(&mut self, call: &Application<'p>, source: Source) -> Translated<'p> {
        let args = &call.args;
        let (sim, age) = (self.number(args[SIM])?, self.age_hours(args[TS], args[NOW])?);
        let policy = self.lookup_of(args[source.position()])?;
        // Without its type, a row may fade in any way that the policy has.
        let note_type = args[NOTE_TYPE].enum_under_cast().unwrap_or(args[NOTE_TYPE]);
        let note_type = self
            .attempt(|this| this.lookup_of(note_type))
            .ok()
            .map(|on| (on, TypeColumn::of(note_type.type_oid())));
        let schema = catalog::function_schema(call.function).into();
        let settings: [Id; POLICY_PARTS] =
            self.lookup(Lookup::Settings { source, schema, policy, note_type });
        let ([half_life, curve, grace, floor], mut alpha, blend) = PolicyBounds::split(settings);
        if let Some(own) = source
            .alpha_position()
            .map(|position| args[position])
            .filter(|own| !matches!(own.constant(), Some(None)))
        {
            let own = self.number(own)?;
            alpha = self.tree.binary(Binary::Coalesce, own, alpha);
        }
        let recency = self.tree.add(Node::Recency([age, half_life, curve, grace, floor]));
        Ok(self.tree.add(Node::Score([sim, recency, alpha, blend])))
    }
}
