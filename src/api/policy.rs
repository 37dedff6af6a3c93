//! Profiles as values, and the checks on the configuration tables.

use rank::error::Class;
use rank::policy::{Policy, fade_json};
use rank::{Result, name};
use serde_json::Value as Json;

use crate::config;
use crate::pg::call::{Call, export};

export! {
    "decay_policy" => policy,
    "decay_complete_policy" => complete,
    "decay_name_key" => name_key,
    "decay_valid_profile" => valid_profile,
    "decay_valid_half_life" => valid_half_life,
}

pub fn policy(call: &Call) -> Result<Json> {
    Ok(config::read(call.schema(), &call.required(0, "profile")?.text())?.to_json())
}

/// A checked policy with every setting spelled out, for `decay_apply` to store.
pub fn complete(call: &Call) -> Result<Json> {
    let policy = Policy::from_json(&call.required(0, "policy")?.json()?)?;
    call.required(1, "profile")?;
    let mut json = policy.to_json();
    json["types"] = policy.types().map(|(name, fade)| (name, fade_json(fade))).collect();
    Ok(json)
}

pub fn name_key(call: &Call) -> Result<Vec<u8>> {
    Ok(name::fold(&call.required(0, "name")?.text()).into_bytes())
}

pub fn valid_profile(call: &Call) -> Result<bool> {
    let row = config::all(std::array::from_fn(|position| call.arg(position)));
    constraint(row.map(config::profile_row))
}

pub fn valid_half_life(call: &Call) -> Result<bool> {
    let row = config::all(std::array::from_fn(|position| call.arg(position)));
    constraint(row.map(|row| config::add_half_life_row(&mut Policy::default(), row)))
}

/// A row with a NULL gives no outcome here: NOT NULL refuses it.
fn constraint<T>(outcome: Option<Result<T>>) -> Result<bool> {
    outcome.transpose().map(|_| true).map_err(|error| error.with_class(Class::CheckViolation))
}
