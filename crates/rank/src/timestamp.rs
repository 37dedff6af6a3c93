//! Reads the times that metadata holds. Nothing here depends on the session or the machine.

use jiff::civil::DateTime;
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

use crate::curve::Micros;
use crate::error::{Class, Error, Result, excerpt};
use crate::name::Keyword;

/// No time is written longer.
const MAX_BYTES: usize = 200;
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
        let zone =
            offset(name.trim()).map(TimeZone::fixed).or_else(|| TimeZone::get(name.trim()).ok());
        zone.filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| {
            Error::invalid(
                format!("unknown zone \"{}\"", excerpt(name)),
                "Use a name such as 'Europe/Berlin', or an ISO offset such as '+09:00'.",
            )
        })
    }
}

/// Why a text is no time.
type Cause = &'static str;
const UNREADABLE: Cause = "it is in no known format, or is no real date";

/// Microseconds since 1970, or `None` for a text that stands for no time.
pub fn parse(text: &str, zone: &Zone) -> Result<Option<Micros>> {
    // `->` in place of `->>` leaves JSON's quotes on.
    let bare = text.trim().trim_matches('"').trim();
    let is = |word: &str| bare.eq_ignore_ascii_case(word);
    let time = match bare {
        "" => return Ok(None),
        _ if is("null") => return Ok(None),
        _ if is("infinity") => Ok(Micros::MAX),
        _ if is("-infinity") => Ok(Micros::MIN),
        _ if bare.len() > MAX_BYTES => Err("it is too long"),
        _ => match bare.parse::<f64>() {
            Ok(number) => from_number(bare, number, &zone.0),
            Err(_) => from_words(bare, &zone.0),
        },
    };
    time.map(Some).map_err(|cause| {
        let hint = "Store ISO 8601, such as 2026-04-03T12:00:00Z, or pass on_error => 'null' to treat such rows as undated.";
        Error::new(Class::InvalidTime, format!("cannot read \"{}\" as a time: {cause}", excerpt(text)), hint)
    })
}

fn from_number(text: &str, number: f64, zone: &TimeZone) -> std::result::Result<Micros, Cause> {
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

fn from_words(text: &str, zone: &TimeZone) -> std::result::Result<Micros, Cause> {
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

fn from_pieces(pieces: &Pieces, zone: &TimeZone) -> std::result::Result<Micros, Cause> {
    let named = match pieces.to_numeric_offset() {
        Some(offset) => Some(TimeZone::fixed(offset)),
        None => pieces.to_time_zone().map_err(|_| "its zone is unknown")?,
    };
    localise(
        pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight())),
        named.as_ref().unwrap_or(zone),
    )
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

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn written_times_read_back_and_damaged_ones_never_panic() {
        let random = &mut SmallRng::seed_from_u64(1);
        let zone = Zone::parse("Pacific/Chatham").unwrap();
        let formats = [
            "%Y-%m-%dT%H:%M:%S%:z",
            "%Y%m%dT%H%M%S%z",
            "%F %T %z",
            "%a, %d %b %Y %T %z",
            "%a %b %d %Y %T GMT%z (Local Time)",
            "%B %-d, %Y %I:%M:%S %p %:z",
            "%s",
            "%s000",
            "%s000000",
        ];
        for _ in 0..crate::test_repetitions() {
            let time =
                Timestamp::from_second(random.random_range(220_000_000..4_000_000_000)).unwrap();
            let local = time.to_zoned(TimeZone::fixed(
                Offset::from_seconds(random.random_range(-48..56) * 900).unwrap(),
            ));
            let mut text = local.strftime(formats.choose(random).unwrap()).to_string();
            assert_eq!(parse(&text, &zone).unwrap(), Some(time.as_microsecond()), "{text}");
            for _ in 0..random.random_range(1..4) {
                let at = text.floor_char_boundary(random.random_range(0..text.len()));
                let end = text.ceil_char_boundary(at + random.random_range(0..4));
                text.replace_range(
                    at..end,
                    ["9", "0", "-", "+", " ", ":", ".", "é", "e", "[", "(", "99999999999"]
                        .choose(random)
                        .unwrap(),
                );
            }
            if let Err(error) = parse(&text, &zone) {
                assert_eq!(error.0.class, Class::InvalidTime);
            }
        }
    }
}
