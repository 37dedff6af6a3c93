//! Profiles as values, and the checks on the configuration tables.

use rank::curve::Curve;
use rank::error::Class;
use rank::name::Keyword;
use rank::policy::{Policy, fade_json};
use rank::{Error, Result, name};
use serde_json::Value as Json;

use crate::pg::call::{Call, export};
use crate::{arguments, config};

export! {
    "decay_policy" => policy,
    "decay_complete_policy" => complete,
    "decay_name_key" => name_key,
    "decay_valid_profile" => valid_profile,
    "decay_valid_curve" => valid_curve,
    "decay_valid_half_life" => valid_half_life,
}

pub fn policy(call: &Call) -> Result<Json> {
    config::read(call.schema(), &call.required(0, "profile")?.text())?.to_json()
}

/// A checked policy with every setting spelled out, for `decay_apply` to store.
pub fn complete(call: &Call) -> Result<Json> {
    let policy = Policy::from_json(&arguments::json(call.required(0, "policy")?)?)?;
    call.required(1, "profile")?;
    if policy.default.curve != Curve::Exp && !config::has_default_curve(call.schema()) {
        return Err(Error::new(
            Class::WrongState,
            "decay_profiles has no column default_curve",
            "Run ALTER EXTENSION pg_decay UPDATE.",
        ));
    }
    let mut json = policy.to_json()?;
    json["default_curve"] = policy.default.curve.word().into();
    json["types"] = policy.types().map(|(name, fade)| (name, fade_json(fade))).collect();
    Ok(json)
}

pub fn name_key(call: &Call) -> Result<Vec<u8>> {
    Ok(name::fold(&call.required(0, "name")?.text())?.into_bytes())
}

pub fn valid_profile(call: &Call) -> Result<bool> {
    let row = config::all(std::array::from_fn(|position| call.arg(position)));
    constraint(row.map(|row| config::profile_row(row, None)))
}

pub fn valid_curve(call: &Call) -> Result<bool> {
    constraint(call.arg(0).map(|curve| Curve::parse(&curve.text())))
}

pub fn valid_half_life(call: &Call) -> Result<bool> {
    let row = config::all(std::array::from_fn(|position| call.arg(position)));
    constraint(row.map(|row| config::add_half_life_row(&mut Policy::default(), row)))
}

/// A row with a NULL gives no outcome here: NOT NULL refuses it.
fn constraint<T>(outcome: Option<Result<T>>) -> Result<bool> {
    outcome.transpose().map(|_| true).map_err(|error| error.with_class(Class::CheckViolation))
}
