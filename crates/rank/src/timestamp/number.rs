//! A text that is one number: a date without separators, or an epoch time.

use jiff::tz::TimeZone;

use super::{Cause, words};
use crate::curve::Micros;

const DATE_OR_EPOCH: Cause = "it is ambiguous between a date and an epoch time";
/// What programs store for "no time" and "never", in epoch seconds: the start of the year 1, and the
/// last day and the last second of 9999.
const SENTINELS: [f64; 3] = [-62_135_596_800.0, 253_402_214_400.0, 253_402_300_799.0];

pub fn read(text: &str, value: f64, zone: &TimeZone) -> Result<Micros, Cause> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_plain = [whole, fraction].iter().all(|part| part.bytes().all(|c| c.is_ascii_digit()));
    if let Some(time) = is_plain.then(|| as_date(whole, fraction, zone)).flatten() {
        return time;
    }
    // Spreadsheets count days since 1900, and these are the years 1954 to 2119.
    if (20_000.0..80_000.0).contains(&value) {
        return Err("it is ambiguous between a spreadsheet's date and an epoch time");
    }
    let nanos_per_unit = 1000i128.pow(3 - unit(value)?);
    // A float cannot hold today's time in nanoseconds.
    let nanos = match text.parse::<i128>() {
        Ok(units) => units * nanos_per_unit,
        Err(_) => {
            value.trunc() as i128 * nanos_per_unit
                + (value.fract() * nanos_per_unit as f64).round() as i128
        }
    };
    Ok((nanos + 500).div_euclid(1000) as Micros)
}

/// The unit of an epoch time: 0 for seconds, 1 for milliseconds, and so on.
fn unit(value: f64) -> Result<u32, Cause> {
    let seconds = |unit: u32| value / 1000f64.powi(unit as i32);
    // A float rounds the last microsecond of 9999 up to the next second.
    let is_sentinel = |&unit: &u32| {
        SENTINELS.iter().any(|sentinel| (0.0..=1.0).contains(&(seconds(unit) - sentinel)))
    };
    if let Some(unit) = (0..4).find(is_sentinel) {
        return Ok(unit);
    }
    // Each unit covers the years up to 2286, and the next takes over from April 1970. Backwards, dates
    // of history reach 3,000 years, and so overlap the next unit's late 1960s.
    match (0..4).find(|&unit| (-1e11..1e10).contains(&seconds(unit))) {
        Some(unit) if unit < 3 && seconds(unit) <= -1e10 => {
            Err("its unit is ambiguous: it is a time before 1654, or one from 1966 to 1969")
        }
        unit => unit.ok_or("it is too large for an epoch time"),
    }
}

/// Digits that spell a date. As epoch times they would be before 1977 or after 2500. `None` leaves
/// the number to be read as an epoch time.
fn as_date(whole: &str, fraction: &str, zone: &TimeZone) -> Option<Result<Micros, Cause>> {
    let is_year = |digits: &str| digits.get(..2).is_some_and(|at| ("15"..="21").contains(&at));
    // An impossible date in these centuries is more likely a mistake than an epoch time.
    let is_recent = is_year(whole) && whole >= "18";
    let read = |text: &str| words::read(text, zone);
    let is_date = |text: &str| words::read(text, &TimeZone::UTC).is_ok();
    let date = match whole.len() {
        4 if is_year(whole) => return Some(Err(DATE_OR_EPOCH)),
        // A year and a month, or a date with two digits for its year.
        6 if is_year(whole) && is_date(&format!("{whole}01")) || is_date(&format!("20{whole}")) => {
            return Some(Err(DATE_OR_EPOCH));
        }
        7 | 8 if is_year(whole) && is_date(whole) => read(whole),
        8 if is_year(&whole[4..]) => {
            match read(&format!("{}/{}/{}", &whole[..2], &whole[2..4], &whole[4..])) {
                Err(super::UNREADABLE) if !is_recent => return None,
                date => date,
            }
        }
        8 if is_recent => read(whole),
        // Also milliseconds from the 1970s.
        12 if is_recent && is_date(whole) => return Some(Err(DATE_OR_EPOCH)),
        // With seconds, milliseconds, microseconds or nanoseconds.
        14 | 17 | 20 | 23 if is_recent => {
            return Some(read(&format!("{}.{}{fraction}0", &whole[..14], &whole[14..])));
        }
        _ => return None,
    };
    // A column of floats turns 20260403 into 20260403.0.
    Some(if fraction.bytes().all(|digit| digit == b'0') { date } else { Err(DATE_OR_EPOCH) })
}
