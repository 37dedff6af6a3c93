//! The scoring functions.

use rank::Result;
use rank::curve::{self, Curve, Fade};
use rank::json::number;
use rank::name::Keyword;
use rank::policy::fade_json;
use rank::score::{Mix, checked_similarity};
use rank::similarity::Kind;
use serde_json::{Value as Json, json};

use super::guard;
use super::parsed::Parsed;
use crate::arguments::{NOTE_TYPE, NOW, SIM, Source, TS, checked_now};
use crate::pg::call::{Call, export};
use crate::pg::session::View;
use crate::pg::support::{Advice, Simplification};
use crate::pg::value::Value;
use crate::scorer::{Scorers, TypeColumn};

export! {
    "decay_score" => score,
    "decay_score_with" => score_with,
    "decay_explain" => explain,
    "decay_recency" => recency,
    "decay_similarity" => similarity,
    "decay_support" => support,
}

/// What one place in a query remembers between rows.
struct Site {
    scorers: Scorers,
    column: TypeColumn,
    /// Set where the site may outlive its statement, as in PL/pgSQL: what it last saw.
    view: Option<View>,
    /// Whether every row has the same policy.
    fixed: bool,
    /// Whether that one policy is loaded.
    settled: bool,
}

impl Site {
    #[cold]
    fn new(call: &Call, source: Source) -> Result<Self> {
        let args = call.arg_exprs();
        guard::check_zone(args.get(TS))?;
        // Only the executor evaluates columns, and it makes new sites for each statement.
        let one_statement = args.iter().any(|arg| arg.has_columns());
        let column = TypeColumn::of(call.arg_type(NOTE_TYPE));
        // An enum's labels can change between statements, as profiles can.
        let can_change = source == Source::Profile || column == TypeColumn::Enum;
        let view = (can_change && !one_statement).then(View::current);
        let fixed = args.get(source.position()).is_some_and(|policy| {
            view.is_none() && policy.constant().is_some()
                || one_statement && (policy.is_bound_parameter() || policy.is_sealed())
        });
        Ok(Self { scorers: Scorers::default(), column, view, fixed, settled: false })
    }

    #[inline(never)]
    fn select(&mut self, call: &Call, source: Source) -> Result<()> {
        if let Some(view) = &mut self.view {
            let seen = std::mem::replace(view, View::current());
            if seen != *view {
                self.scorers = Scorers::default();
            }
        }
        let argument = call.arg(source.position());
        let load = || source.load(call.schema(), argument);
        self.scorers.select(argument.map_or(&[], Value::stored), self.column, load)?;
        self.settled = self.fixed;
        Ok(())
    }
}

/// Everything that goes into one score.
struct Parts {
    sim: f64,
    age_hours: f64,
    matched: bool,
    fade: Fade,
    mix: Mix,
}

impl Parts {
    #[inline(always)]
    fn of(call: &Call, source: Source) -> Result<Self> {
        call.with_site(
            |call| Site::new(call, source),
            #[inline(always)]
            |site| {
                if !site.settled {
                    site.select(call, source)?;
                }
                let scorer = site.scorers.last.as_mut().expect("a scorer is selected");
                let (fade, matched) = scorer.look_up(call.arg(NOTE_TYPE));
                let alpha = source.alpha_position().and_then(|position| call.arg(position));
                Ok(Self {
                    age_hours: curve::age_hours(
                        call.arg(TS).map(Value::int64),
                        checked_now(call.arg(NOW), "now")?,
                    ),
                    mix: scorer.policy.mix.with_alpha(alpha.map(Value::float))?,
                    sim: checked_similarity(call.arg(SIM).map(Value::float))?,
                    matched,
                    fade,
                })
            },
        )
    }

    #[inline(always)]
    fn score(&self) -> f64 {
        self.mix.score(self.sim, self.fade.recency(self.age_hours))
    }
}

#[inline(always)]
pub fn score(call: &Call) -> Result<f64> {
    Ok(Parts::of(call, Source::Profile)?.score())
}

#[inline(always)]
pub fn score_with(call: &Call) -> Result<f64> {
    Ok(Parts::of(call, Source::Argument)?.score())
}

/// The planner calls this for every scoring call. That also loads the library in time for a
/// connection's first query to get the indexed plan.
pub fn support(call: &Call) -> Result<Advice> {
    let Some(request) = Simplification::of(call) else { return Ok(Advice::new(None)) };
    guard::check_similarity(request.first_argument())?;
    Ok(Advice::new(request.with_policy_sealed()))
}

pub fn explain(call: &Call) -> Result<Json> {
    let parts = Parts::of(call, Source::Profile)?;
    let substitutions = [
        (parts.sim.is_nan(), "sim is NULL or NaN: the row sorts last"),
        (parts.sim.abs() > 1.0, "sim is just beyond 1 or -1: clamped"),
        (parts.age_hours.is_infinite(), "ts is NULL or infinite: the row is infinitely old"),
        (!parts.matched, "note_type is NULL or not configured: the default half-life applies"),
    ];
    let mut explained = json!({
        "score": number(parts.score()),
        "sim": number(parts.sim.clamp(-1.0, 1.0)),
        "recency": number(parts.fade.recency(parts.age_hours)),
        "age_hours": number(parts.age_hours),
        "alpha": number(parts.mix.alpha),
        "blend": parts.mix.blend.word(),
        "matched": parts.matched,
        "substitutions": substitutions.iter().filter(|made| made.0).map(|made| made.1).collect::<Json>(),
    });
    for (setting, value) in fade_json(parts.fade) {
        explained[setting] = value;
    }
    Ok(explained)
}

pub fn recency(call: &Call) -> Result<f64> {
    let first_call = |call: &Call| {
        guard::check_zone(call.arg_exprs().first())
            .and_then(|()| Parsed::new(call, 3, "curve", Curve::parse))
    };
    let fade = Fade {
        curve: call.with_site(first_call, |curve| curve.get(call))?,
        half_life_hours: call.required(1, "half_life_hours")?.float(),
        grace_hours: call.required(4, "grace_hours")?.float(),
        min_recency: 0.0,
    };
    let age_hours =
        curve::age_hours(call.arg(0).map(Value::int64), checked_now(call.arg(2), "now")?);
    Ok(fade.checked(None)?.recency(age_hours))
}

pub fn similarity(call: &Call) -> Result<Option<f64>> {
    let kind =
        call.with_site(|call| Parsed::new(call, 1, "kind", Kind::parse), |kind| kind.get(call))?;
    let scale = call.required(2, "scale")?.float();
    call.arg(0).map(|value| kind.similarity(value.float(), scale)).transpose()
}
