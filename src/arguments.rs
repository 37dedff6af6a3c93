//! The arguments of the scoring functions, which the functions and the indexed plan both read.

use rank::curve::{self, Micros};
use rank::policy::Policy;
use rank::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::config;
use crate::pg::Oid;
use crate::pg::value::Value;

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

    pub fn load(self, schema: Oid, argument: Option<Value>) -> Result<Policy> {
        match (self, argument) {
            (Self::Profile, Some(name)) => config::read(schema, &name.text()),
            (Self::Argument, Some(policy)) => Policy::from_json(&policy.json()?),
            (Self::Profile, None) => {
                Err(Error::null("profile", "Leave it out for the profile 'default'."))
            }
            (Self::Argument, None) => {
                Err(Error::null("policy", "Pass decay_policy(), or '{}' for the defaults."))
            }
        }
    }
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
