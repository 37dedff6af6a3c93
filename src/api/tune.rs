//! `decay_evaluate` and `decay_tune`. Argument 0 of each function is the aggregate's state.

use rank::curve::age_hours;
use rank::evaluate::Evaluation;
use rank::metrics::{DEFAULT_K, checked_grade, checked_k};
use rank::score::checked_similarity;
use rank::{Error, Result};
use serde_json::{Value as Json, json};
use tune::judged::{Options, Tuner, too_few_queries};

use super::guard;
use crate::arguments::{self, checked_now};
use crate::config;
use crate::pg::aggregate::{self, State};
use crate::pg::call::{Call, export};
use crate::pg::error;
use crate::pg::support::Located;
use crate::pg::value::Value;
use crate::scorer::{Spellings, TypeColumn};

export! {
    "decay_evaluate_step" => evaluate_step,
    "decay_evaluate_result" => evaluate_result,
    "decay_tune_step" => tune_step,
    "decay_tune_result" => tune_result,
}

const QUERY_ID: usize = 1;

/// Reads a `query_id` as bytes that sort as it does.
#[inline]
fn with_query_id<T>(call: &Call, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let id = call
        .arg(QUERY_ID)
        .ok_or_else(|| Error::null("query_id", "Give each row the id of its query."))?;
    match aggregate::uuid(id) {
        Some(uuid) => work(uuid),
        None if id.sql_type().is_by_value() => work(&(id.int64() ^ i64::MIN).to_be_bytes()),
        None => work(&id.bytes()),
    }
}

fn differs(argument: &str) -> Error {
    Error::invalid(
        format!("{argument} differs from row to row"),
        "Pass one value for all rows, or GROUP BY it.",
    )
}

pub fn evaluate_step(call: &Call) -> Result<State> {
    let k = if call.arg_count() > 4 {
        checked_k(call.required(4, "k")?.int32().into())?
    } else {
        DEFAULT_K
    };
    call.step(
        || Ok(Evaluation::new(k)),
        |evaluation| {
            if evaluation.k != k {
                return Err(differs("k"));
            }
            let (score, gain) = (
                call.arg(2).map_or(f64::NAN, Value::float),
                checked_grade(call.arg(3).map(Value::float))?,
            );
            with_query_id(call, |id| evaluation.add(id, score, gain)).map(|_| ())
        },
    )
}

pub fn evaluate_result(call: &Call) -> Result<Json> {
    let result = call.finish(|evaluation: Evaluation| evaluation.to_json())?;
    result.map_or_else(|| Evaluation::new(DEFAULT_K).to_json(), Ok)
}

struct Tuning {
    tuner: Tuner,
    types: Spellings<usize>,
    options: Option<Vec<u8>>,
}

impl Tuning {
    fn new(call: &Call, options: Option<Value>) -> Result<Self> {
        let written = call.aggregated_exprs();
        guard::check_similarity(written.get(1).copied().map(Located::alone))?;
        guard::check_zone(written.get(2))?;
        let parsed = Options::from_json(
            &options.map_or(Ok(json!({})), arguments::json)?,
            config::has_default_curve(call.schema()),
        )?;
        let start = config::read(call.schema(), &parsed.profile)?;
        Ok(Self {
            tuner: Tuner::new(parsed, start)?,
            types: Spellings::new(TypeColumn::Text),
            options: options.map(|options| options.bytes().into_owned()),
        })
    }
}

pub fn tune_step(call: &Call) -> Result<State> {
    let options = call.arg(7);
    call.step(
        || Tuning::new(call, options),
        |state| {
            if options.map(Value::bytes).as_deref() != state.options.as_deref() {
                return Err(differs("options"));
            }
            let sim = checked_similarity(call.arg(2).map(Value::float))?;
            let age_hours =
                age_hours(call.arg(3).map(Value::int64), checked_now(call.arg(5), "asked_at")?);
            let note_type = call.arg(4).map(|note_type| {
                state.types.get(note_type, |name| state.tuner.type_position(name))
            });
            let gain = checked_grade(call.arg(6).map(Value::float))?;
            with_query_id(call, |id| state.tuner.add(id, sim, age_hours, note_type, gain))
        },
    )
}

pub fn tune_result(call: &Call) -> Result<Json> {
    call.finish(|state: Tuning| state.tuner.finish(&error::check_for_interrupts))?
        .ok_or_else(|| too_few_queries(0))
}
