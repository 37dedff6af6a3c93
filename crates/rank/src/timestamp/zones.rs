//! The zone within the text of a time.

use jiff::tz::{Offset, TimeZone};

use super::cursor::Cursor;

/// Hours east of UTC. These are the names of RFC 2822, and common ones that have a single meaning.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, i8); 26] = [
    ("Z", 0), ("UT", 0), ("UTC", 0), ("GMT", 0),
    ("EST", -5), ("EDT", -4), ("CST", -6), ("CDT", -5), ("MST", -7), ("MDT", -6), ("PST", -8), ("PDT", -7),
    ("WET", 0), ("WEST", 1), ("CET", 1), ("CEST", 2), ("EET", 2), ("EEST", 3),
    ("HKT", 8), ("SGT", 8), ("JST", 9), ("KST", 9), ("AEST", 10), ("AEDT", 11), ("NZST", 12), ("NZDT", 13),
];

/// An offset, an abbreviation or an IANA name. `CST` is also China's time, so only a date in the
/// form of mail, for which RFC 2822 defines it, may use that.
pub fn zone(text: &mut Cursor, is_mail: bool) -> Option<TimeZone> {
    let abbreviation = |text: &mut Cursor| {
        let word = text.word().filter(|word| is_mail || !word.eq_ignore_ascii_case("CST"))?;
        let (_, hours) = ABBREVIATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word))?;
        Offset::from_hours(*hours).ok()
    };
    text.attempt(region).or_else(|| {
        text.attempt(offset).or_else(|| text.attempt(abbreviation)).map(TimeZone::fixed)
    })
}

/// `Asia/Tokyo`
fn region(text: &mut Cursor) -> Option<TimeZone> {
    let name = text.take_while(|c| c.is_ascii_alphanumeric() || "/_+-".contains(c));
    name.contains('/').then(|| TimeZone::get(name).ok())?.filter(|zone| !zone.is_unknown())
}

/// `+03`, `-03:30` or `GMT+0330`. East is positive.
pub fn offset(text: &mut Cursor) -> Option<Offset> {
    if text.one_of(&["UTC", "GMT", "UT"]).is_some() {
        text.gap();
    }
    let sign = if text.mark("+-\u{2212}")? == '+' { 1 } else { -1 };
    let (hours, minutes, seconds) = match text.digits_ahead() {
        4 | 6 => (text.digits(2)?, text.digits(2), text.digits(2)),
        _ => (text.number(1..=2)?, text.marked(":", 2..=2), text.marked(":", 2..=2)),
    };
    let [minutes, seconds] =
        [minutes, seconds].map(|part| Some(part.unwrap_or(0)).filter(|&n| n < 60));
    Offset::from_seconds(sign * (hours * 3600 + minutes? * 60 + seconds?)).ok()
}

/// RFC 9557's `[Asia/Tokyo]` and `[u-ca=iso8601]`. Gives the zone's name, if there is one.
pub fn annotations<'a>(text: &mut Cursor<'a>) -> Option<&'a str> {
    let annotation = |text: &mut Cursor<'a>| {
        text.gap().mark("[")?;
        text.mark("!");
        let inside = text.take_while(|c| c != ']');
        text.mark("]").map(|_| inside)
    };
    let name = text.attempt(|text| annotation(text).filter(|inside| !inside.contains('=')));
    while text.attempt(|text| annotation(text).filter(|inside| inside.contains('='))).is_some() {}
    name
}
