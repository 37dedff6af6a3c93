//! Reads the times that metadata holds. Nothing here depends on the session or the machine.
//!
//! Indexes store the results, so a text that is read today must give the same time for ever.

mod cursor;
mod number;
#[cfg(test)]
mod tests;
pub mod v0_1;
mod words;
mod zones;

use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::curve::Micros;
use crate::error::{Class, Error, Result, excerpt};
use crate::name::Keyword;

/// No time is written longer.
const MAX_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Error,
    Null,
}

impl Keyword for OnError {
    const NOUN: &'static str = "on_error";
    const WORDS: &'static [(&'static str, Self)] = &[("error", Self::Error), ("null", Self::Null)];
}

/// The zone of times that name none.
#[derive(Clone)]
pub struct Zone(TimeZone);

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        let zone = Some(name.trim()).filter(|name| name.len() <= MAX_BYTES).and_then(|name| {
            offset(name).map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok())
        });
        zone.filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| {
            Error::invalid(
                format!("unknown zone \"{}\"", excerpt(name)),
                "Use a name such as 'Europe/Berlin', or an ISO offset such as '+09:00'.",
            )
        })
    }
}

/// Why a text is no time.
pub type Cause = &'static str;
const UNREADABLE: Cause = "it is in no known format, or is no real date";

/// Reads a text that has no spaces or quotes around it.
pub type Reader = fn(&str, &Zone) -> std::result::Result<Micros, Cause>;

/// The [`Reader`] of this version.
pub fn read(text: &str, zone: &Zone) -> std::result::Result<Micros, Cause> {
    match text.parse::<f64>() {
        Ok(value) => number::read(text, value, &zone.0),
        Err(_) => words::read(text, &zone.0),
    }
}

/// Microseconds since 1970, or `None` for a text that stands for no time.
pub fn parse(text: &str, zone: &Zone, reader: Reader) -> Result<Option<Micros>> {
    // `->` in place of `->>` leaves JSON's quotes on.
    let bare = text.trim().trim_matches('"').trim();
    let is = |word: &str| bare.eq_ignore_ascii_case(word);
    let time = match bare {
        "" => return Ok(None),
        _ if is("null") => return Ok(None),
        _ if is("infinity") || is("+infinity") => Ok(Micros::MAX),
        _ if is("-infinity") => Ok(Micros::MIN),
        _ if bare.len() > MAX_BYTES => Err("it is too long"),
        _ => reader(bare, zone),
    };
    time.map(Some).map_err(|cause| {
        let hint = "Store ISO 8601, such as 2026-04-03T12:00:00Z, or pass on_error => 'null' to treat such rows as undated.";
        Error::new(Class::InvalidTime, format!("cannot read \"{}\" as a time: {cause}", excerpt(text)), hint)
    })
}

fn localise(time: DateTime, zone: &TimeZone) -> std::result::Result<Micros, Cause> {
    let offset = match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        // A day starts even where clocks skip or repeat midnight.
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. }
            if time.time() == civil::Time::midnight() =>
        {
            before
        }
        _ => return Err("it is ambiguous, since clocks in that zone skip or repeat it"),
    };
    // Counted from the fields, because jiff's instants end before 9999-12-31 does.
    let nanos = time.duration_since(civil::date(1970, 1, 1).into()).as_nanos()
        - i128::from(offset.seconds()) * 1_000_000_000;
    Ok((nanos + 500).div_euclid(1000) as Micros)
}

/// `Z`, `UTC`, `GMT`, `+03`, `-03:30` or `GMT+0330`. East is positive.
fn offset(word: &str) -> Option<Offset> {
    let word = word.to_ascii_uppercase();
    match word.trim_start_matches("UTC").trim_start_matches("GMT") {
        "" | "Z" if !word.is_empty() => Some(Offset::UTC),
        signed if signed.starts_with(['+', '-']) => {
            DateTimeParser::new().parse_time_zone(signed).ok()?.to_fixed_offset().ok()
        }
        _ => None,
    }
}
