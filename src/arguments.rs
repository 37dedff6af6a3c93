//! The arguments of the scoring functions, which the functions and the indexed plan both read.

use std::rc::Rc;

use rank::curve::{self, Micros};
use rank::error::Class;
use rank::policy::Policy;
use rank::{Error, Result, memory};
use serde::{Deserialize, Serialize};

use crate::config;
use crate::pg::Oid;
use crate::pg::value::Value;
use crate::scorer::Shared;

/// Parsing cannot be cancelled. This much holds some 300,000 types, and takes about half a second.
const MAX_JSON_MB: usize = 16;
/// The smallest object that is not empty takes 12 bytes as `jsonb`, and 640 in serde_json.
const JSON_GROWTH: usize = 64;

pub const SIM: usize = 0;
pub const TS: usize = 1;
pub const NOTE_TYPE: usize = 2;
pub const NOW: usize = 3;

/// Where a scoring function gets its policy.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// `decay_score(sim, ts, note_type, now, alpha, profile)`
    Profile,
    /// `decay_score_with(sim, ts, note_type, now, policy)`
    Argument,
}

impl Source {
    /// The position of the argument that names or holds the policy.
    #[inline]
    pub fn position(self) -> usize {
        match self {
            Self::Profile => 5,
            Self::Argument => 4,
        }
    }

    /// The position of the argument that overrides alpha.
    #[inline]
    pub fn alpha_position(self) -> Option<usize> {
        (self == Self::Profile).then_some(4)
    }

    /// The policy that `argument` names or holds. A statement loads each policy once.
    pub fn load(self, schema: Oid, argument: Option<Value>) -> Result<Rc<Shared>> {
        let argument = argument.ok_or_else(|| match self {
            Self::Profile => Error::null("profile", "Leave it out for the profile 'default'."),
            Self::Argument => {
                Error::null("policy", "Pass decay_policy(), or '{}' for the defaults.")
            }
        })?;
        Shared::find_or_load(self, argument.stored(), || match self {
            Self::Profile => config::read(schema, &argument.text()),
            Self::Argument => Policy::from_json(&json(argument)?),
        })
    }
}

/// A `jsonb` argument.
pub fn json(argument: Value) -> Result<serde_json::Value> {
    let bytes = argument.bytes().len();
    if bytes > MAX_JSON_MB << 20 {
        return Err(Error::new(
            Class::LimitExceeded,
            format!("a jsonb argument of {} MB is over the limit of {MAX_JSON_MB} MB", bytes >> 20),
            "Keep so many types in decay_half_lives, and name their profile.",
        ));
    }
    memory::room_for(JSON_GROWTH * bytes)?;
    argument.json()
}

/// The moment that ages are measured from. Errors call the argument `name`.
#[inline(always)]
pub fn checked_now(now: Option<Value>, name: &str) -> Result<Micros> {
    let now = now.map(Value::int64);
    now.filter(|&now| curve::is_finite(now)).ok_or_else(|| unusable_now(now, name))
}

#[cold]
fn unusable_now(now: Option<Micros>, name: &str) -> Error {
    const HINT: &str = "Pass the moment that ages are measured from, such as now().";
    match now {
        Some(now) => Error::invalid(
            format!("{name} must be finite, got {}infinity", if now < 0 { "-" } else { "" }),
            HINT,
        ),
        None => Error::null(name, HINT),
    }
}
