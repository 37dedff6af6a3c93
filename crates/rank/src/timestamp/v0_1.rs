//! How version 0.1.0 reads a time. Its SQL function still calls this, since that function is
//! immutable: indexes hold its results until ALTER EXTENSION UPDATE rebuilds them. Do not change it.

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::{Cause, UNREADABLE, Zone, localise, offset};
use crate::curve::Micros;

/// Dates other than ISO 8601's calendar date. Commas are gone by the time that these are tried.
const DATES: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%G-W%V-%u",
    "%Y-%j",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a %b %d %Y",
    "%a %d %b %Y",
];
const CLOCKS: [&str; 6] =
    ["", " %H:%M", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];
/// The zone names that RFC 2822 defines. It says to read any other as UTC, which would be a guess.
const MAIL_ZONES: [&str; 9] = ["UT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];

pub fn read(text: &str, zone: &Zone) -> Result<Micros, Cause> {
    match text.parse::<f64>() {
        Ok(number) => from_number(text, number, &zone.0),
        Err(_) => from_words(text, &zone.0),
    }
}

fn from_number(text: &str, number: f64, zone: &TimeZone) -> Result<Micros, Cause> {
    // Digits that also spell a date of our era. As epoch times, the first two would be in 1970 or after 2500.
    if text.bytes().all(|byte| byte.is_ascii_digit())
        && ["18", "19", "20", "21"].iter().any(|century| text.starts_with(century))
    {
        let (date, clock) = text.split_at(text.len().min(8));
        let spelled = format!("{date:1<8}T{clock:0<6}").parse::<DateTime>();
        match (text.len(), spelled) {
            (8 | 14, Ok(time)) => return localise(time, zone),
            (8, _) => return Err(UNREADABLE),
            (4, _) | (6 | 12, Ok(_)) => {
                return Err("it is ambiguous between a date and an epoch time");
            }
            _ => {}
        }
    }
    // Spreadsheets count days since 1900, and these are the years 1954 to 2119.
    if (20_000.0..80_000.0).contains(&number) {
        return Err("it is ambiguous between a spreadsheet's date and an epoch time");
    }
    // Each unit covers the years from 1973 to 5138 before the next takes over.
    let units = [(1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3)];
    let (_, micros_per_unit) = units
        .into_iter()
        .find(|(limit, _)| number.abs() < *limit)
        .ok_or("it is too large for an epoch time")?;
    Ok((number * micros_per_unit).round() as Micros)
}

fn from_words(text: &str, zone: &TimeZone) -> Result<Micros, Cause> {
    if let Ok(pieces) = Pieces::parse(text) {
        return from_pieces(&pieces, zone);
    }
    // JavaScript and mail put the zone's name in parentheses at the end.
    let text = text.split('(').next().unwrap_or(text);
    let mut words: Vec<&str> = text.split_whitespace().collect();
    if words
        .last()
        .is_some_and(|last| MAIL_ZONES.iter().any(|name| name.eq_ignore_ascii_case(last)))
    {
        return rfc2822::DateTimeParser::new()
            .parse_timestamp(words.join(" "))
            .map(Timestamp::as_microsecond)
            .map_err(|_| UNREADABLE);
    }
    // Go follows the offset with the zone's name.
    if let [.., numeric, name] = words[..]
        && name.bytes().all(|byte| byte.is_ascii_alphabetic())
        && offset(numeric).is_some()
    {
        words.pop();
    }
    let named = words
        .last()
        .and_then(|last| offset(last))
        .inspect(|_| _ = words.pop())
        .map(TimeZone::fixed);
    let (rest, zone) = (words.join(" "), named.as_ref().unwrap_or(zone));
    if let Ok(pieces) = Pieces::parse(&rest) {
        return from_pieces(&pieces, zone);
    }
    let rest = rest.replace(',', "");
    let read = |date: &str| {
        let found =
            CLOCKS.iter().find_map(|clock| strtime::parse(format!("{date}{clock}"), &rest).ok())?;
        // `%Y` also takes two digits, which may as well be a day.
        found.to_datetime().ok().filter(|time| time.year() >= 100)
    };
    if let Some(time) = DATES.iter().find_map(|date| read(date)) {
        return localise(time, zone);
    }
    let either = |separator: char| {
        ["%d/%m/%Y", "%m/%d/%Y"]
            .map(|date| read(&date.replace('/', separator.encode_utf8(&mut [0; 4]))))
    };
    match ['/', '.', '-'].map(either).into_iter().find(|readings| *readings != [None, None]) {
        Some([Some(day_first), Some(month_first)]) if day_first != month_first => {
            Err("it is ambiguous, since the day or the month may come first")
        }
        Some([Some(time), _] | [_, Some(time)]) => localise(time, zone),
        _ => Err(UNREADABLE),
    }
}

fn from_pieces(pieces: &Pieces, zone: &TimeZone) -> Result<Micros, Cause> {
    let named = match pieces.to_numeric_offset() {
        Some(offset) => Some(TimeZone::fixed(offset)),
        None => pieces.to_time_zone().map_err(|_| "its zone is unknown")?,
    };
    localise(
        pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight())),
        named.as_ref().unwrap_or(zone),
    )
}
