//! `decay_timestamp`

use rank::Result;
use rank::curve::{Micros, is_finite};
use rank::name::Keyword;
use rank::timestamp::{self, OnError, Zone};

use super::parsed::Parsed;
use crate::pg::call::{Call, export};

export! {
    "decay_timestamp" => timestamp,
}

/// PostgreSQL counts from 2000.
const EPOCH: Micros = 946_684_800_000_000;
/// PostgreSQL has no time before 4714 BC.
const EARLIEST: Micros = -211_813_488_000_000_000;

pub fn timestamp(call: &Call) -> Result<Option<Micros>> {
    let first_call = |call: &Call| {
        Ok((
            Parsed::new(call, 1, "zone", Zone::parse)?,
            Parsed::new(call, 2, "on_error", OnError::parse)?,
        ))
    };
    let (zone, on_error) =
        call.with_site(first_call, |(zone, on_error)| Ok((zone.get(call)?, on_error.get(call)?)))?;
    let Some(text) = call.arg(0) else { return Ok(None) };
    match timestamp::parse(&text.text(), &zone) {
        Ok(time) => Ok(time
            .map(|time| if is_finite(time) { time - EPOCH } else { time })
            .map(|time| if time < EARLIEST { Micros::MIN } else { time })),
        Err(_) if on_error == OnError::Null => Ok(None),
        Err(error) => Err(error),
    }
}
