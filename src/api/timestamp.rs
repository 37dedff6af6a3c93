//! `decay_timestamp`

use rank::Result;
use rank::curve::{Micros, is_finite};
use rank::name::Keyword;
use rank::timestamp::{self, OnError, Reader, Zone};

use super::parsed::Parsed;
use crate::pg::Oid;
use crate::pg::call::{Call, export};
use crate::pg::maintenance;
use crate::pg::spi::Connection;

export! {
    "decay_read_timestamp" => current,
    "decay_timestamp" => before_update,
    "decay_run_as_owner" => run_as_owner,
}

/// PostgreSQL counts from 2000.
const EPOCH: Micros = 946_684_800_000_000;
/// PostgreSQL has no time before 4714 BC.
const EARLIEST: Micros = -211_813_488_000_000_000;

fn current(call: &Call) -> Result<Option<Micros>> {
    timestamp(call, timestamp::read)
}

fn before_update(call: &Call) -> Result<Option<Micros>> {
    timestamp(call, timestamp::v0_1::read)
}

/// Lets the update script recompute stored times. Returns how many rows the statement gave.
fn run_as_owner(call: &Call) -> Result<i64> {
    let table = Oid::from_u32(call.required(0, "table")?.int32() as u32);
    let sql = call.required(1, "sql")?.text();
    Ok(maintenance::as_owner_of(table, || Connection::open().run_once(&sql).count) as i64)
}

fn timestamp(call: &Call, reader: Reader) -> Result<Option<Micros>> {
    let first_call = |call: &Call| {
        Ok((
            Parsed::new(call, 1, "zone", Zone::parse)?,
            Parsed::new(call, 2, "on_error", OnError::parse)?,
        ))
    };
    let (zone, on_error) =
        call.with_site(first_call, |(zone, on_error)| Ok((zone.get(call)?, on_error.get(call)?)))?;
    let Some(text) = call.arg(0) else { return Ok(None) };
    match timestamp::parse(&text.text(), &zone, reader) {
        Ok(time) => Ok(time
            .map(|time| if is_finite(time) { time - EPOCH } else { time })
            .map(|time| if time < EARLIEST { Micros::MIN } else { time })),
        Err(_) if on_error == OnError::Null => Ok(None),
        Err(error) => Err(error),
    }
}
