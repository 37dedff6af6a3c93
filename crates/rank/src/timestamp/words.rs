//! A time that is written out: a date, then perhaps a clock time, then perhaps a zone.
//! Every character must be accounted for.

use jiff::SignedDuration;
use jiff::civil::{Date, ISOWeekDate, Weekday};
use jiff::tz::TimeZone;

use super::cursor::Cursor;
use super::{Cause, UNREADABLE, Zone, localise, zones};
use crate::curve::Micros;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Japanese and Korean dates give the weekday as one of these, in parentheses.
const WEEKDAY_SIGNS: &str = "月火水木金土日월화수목금토일";
/// Words that change what a time means, and so can be neither a remark nor the name of a zone.
const QUALIFIERS: [&str; 5] = ["am", "pm", "bc", "bce", "time"];

pub fn read(text: &str, default_zone: &TimeZone) -> Result<Micros, Cause> {
    let (bare, remarks) = without_remarks(text);
    let written = Written::read(&bare)?;
    let mut zone = written.zone.clone();
    for remark in remarks.iter().map(|remark| remark.trim()) {
        // A clock time with a zone is complete. Mail and JavaScript add the zone's name to that.
        let mut rest = Cursor(remark);
        if written.zone.is_some()
            && written.clock.is_some()
            && Cursor(remark).one_of(&QUALIFIERS).is_none()
        {
            continue;
        }
        match zones::zone(&mut rest, written.is_mail).filter(|_| rest.0.is_empty()) {
            Some(named) if zone.is_none() => zone = Some(named),
            None if is_harmless(remark) => {}
            // The parentheses may hold a part of the time, as in `2026-04-03 (12:30)`.
            _ => {
                return read(&text.replace(['(', ')', '（', '）'], " "), default_zone)
                    .map_err(|_| "what it has in parentheses may change the time, and is unknown");
            }
        }
    }
    let midnight = written.date.to_datetime(jiff::civil::Time::midnight());
    let time = midnight.checked_add(written.clock.unwrap_or_default()).map_err(|_| UNREADABLE)?;
    localise(time, zone.as_ref().unwrap_or(default_zone))
}

/// The text outside parentheses, and what each outermost pair holds.
fn without_remarks(text: &str) -> (std::borrow::Cow<'_, str>, Vec<String>) {
    if !text.contains(['(', '（']) {
        return (text.into(), Vec::new());
    }
    let (mut bare, mut remarks, mut depth) = (String::new(), Vec::<String>::new(), 0);
    for c in text.chars() {
        match (c, remarks.last_mut().filter(|_| depth > 0)) {
            ('(' | '（', None) => {
                depth = 1;
                bare.push(' ');
                remarks.push(String::new());
            }
            ('(' | '（', Some(_)) => depth += 1,
            (')' | '）', Some(_)) => depth -= 1,
            (_, Some(remark)) => remark.push(c),
            (_, None) => bare.push(c),
        }
    }
    (bare.into(), remarks)
}

/// Whether a remark is a weekday, or plain words such as `edited`. Zones and places have capitals,
/// and a short word that ends in `t` may be a zone in lower case.
fn is_harmless(remark: &str) -> bool {
    let is_plain = |word: &str| {
        word.bytes().all(|c| c.is_ascii_lowercase())
            && !(word.len() <= 4 && word.ends_with('t'))
            && !QUALIFIERS.contains(&word)
    };
    let mut rest = Cursor(remark);
    let has_weekday = rest.name(&WEEKDAYS).is_some() || rest.mark(WEEKDAY_SIGNS).is_some();
    has_weekday && rest.0.is_empty() || remark.split_whitespace().all(is_plain)
}

/// What a text without remarks says.
struct Written {
    date: Date,
    /// The time since midnight.
    clock: Option<SignedDuration>,
    zone: Option<TimeZone>,
    /// Whether the month has a name, as in the dates of mail.
    is_mail: bool,
}

/// The date as it stands before the clock time.
enum Day {
    Known(Date),
    /// A month or a week, which stands for its first day.
    Period(Date),
    /// `3/4/2026`, which has two readings.
    Either,
    /// `Apr 3`. The year comes after the clock time, if it is not here.
    Named {
        year: Option<i32>,
        month: i32,
        day: i32,
    },
}

impl Written {
    fn read(text: &str) -> Result<Self, Cause> {
        let text = &mut Cursor(text);
        let weekday = text.gap().name(&WEEKDAYS);
        let day = [separated, compact, day_first, month_first, year_last]
            .into_iter()
            .find_map(|form| text.gap().attempt(form))
            .ok_or(UNREADABLE)?;
        let is_mail = matches!(day, Day::Named { .. });
        let is_period = matches!(day, Day::Period(_));
        let clock = text.attempt(|text| clock(text).filter(|_| !is_period));
        // In `2026-04-03-12:30`, the end may be a clock time or an offset.
        if clock.is_none() && text.0.starts_with('-') {
            return Err(UNREADABLE);
        }
        let mut zone = trailing_zone(text, is_mail);
        let date = match day {
            Day::Known(date) | Day::Period(date) => Some(date),
            Day::Either => {
                return Err("it is ambiguous, since the day or the month may come first");
            }
            Day::Named { year, month, day } => {
                let year = year.or_else(|| text.gap().number(4..=4)).ok_or(UNREADABLE)?;
                zone = zone.or_else(|| trailing_zone(text, is_mail));
                date(year, month, day)
            }
        };
        if let Some(name) = zones::annotations(text).filter(|_| zone.is_none()) {
            zone = Some(Zone::parse(name).map_err(|_| "its zone is unknown")?.0);
        }
        let date = date.filter(|_| text.gap().0.is_empty()).ok_or(UNREADABLE)?;
        if weekday.is_some_and(|day| day as i8 != date.weekday().to_monday_zero_offset()) {
            return Err("its weekday is not that of its date");
        }
        Ok(Self { date, clock, zone, is_mail })
    }
}

fn date(year: i32, month: i32, day: i32) -> Option<Date> {
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn ordinal_date(year: i32, day: i32) -> Option<Day> {
    date(year, 1, 1)?.with().day_of_year(day as i16).build().ok().map(Day::Known)
}

/// `W14-5`, `W145` or `W14`
fn week_date(year: i32, text: &mut Cursor) -> Option<Day> {
    text.mark("Ww")?;
    let (week, day) = (text.digits(2)?, text.number(1..=1).or_else(|| text.marked("-", 1..=1)));
    let weekday = Weekday::from_monday_one_offset(day.unwrap_or(1) as i8).ok()?;
    let date = ISOWeekDate::new(year.try_into().ok()?, week as i8, weekday).ok()?.date();
    Some(if day.is_some() { Day::Known(date) } else { Day::Period(date) })
}

/// `2026-04-03`, `2026/4/3`, `2026-Apr-03`, `2026年4月3日`, `2026-04`, `2026-093` or `2026-W14-5`
fn separated(text: &mut Cursor) -> Option<Day> {
    let year = match text.mark("+-") {
        Some(sign) => text.number(4..=6)? * if sign == '-' { -1 } else { 1 },
        None => text.number(4..=4)?,
    };
    let separator = text.mark("-/.年");
    if let Some(day) = text.attempt(|text| week_date(year, text)) {
        return Some(day);
    }
    if separator == Some('-') && text.digits_ahead() == 3 {
        return ordinal_date(year, text.digits(3)?);
    }
    let month = separator.and_then(|_| text.gap().number(1..=2).or_else(|| month(text)))?;
    let is_cjk = separator == Some('年') && text.mark("月").is_some();
    let day = if is_cjk { text.number(1..=2) } else { text.marked("-/.", 1..=2) };
    if is_cjk && day.is_some() {
        text.mark("日")?;
    }
    date(year, month, day.unwrap_or(1)).map(if day.is_some() { Day::Known } else { Day::Period })
}

/// `20260403` or `2026093`. The clock time may follow without a gap.
fn compact(text: &mut Cursor) -> Option<Day> {
    match text.digits_ahead() {
        7 => ordinal_date(text.digits(4)?, text.digits(3)?),
        8 | 12 | 14 => date(text.digits(4)?, text.digits(2)?, text.digits(2)?).map(Day::Known),
        _ => None,
    }
}

fn month(text: &mut Cursor) -> Option<i32> {
    text.name(&MONTHS).map(|position| position as i32 + 1)
}

/// `3` or `3rd`
fn day_of_month(text: &mut Cursor) -> Option<i32> {
    text.number(1..=2).inspect(|_| _ = text.one_of(&["st", "nd", "rd", "th"]))
}

/// `3 April 2026`, `03-Apr-2026` or `03/Apr/2026`
fn day_first(text: &mut Cursor) -> Option<Day> {
    let day = day_of_month(text)?;
    text.mark("-/.");
    let month = month(text.gap())?;
    text.mark("-/");
    let year = text.gap().number(4..=4).or_else(|| {
        // Old mail has two digits for 1950 to 2049. Only its clock and zone show that they are no day.
        let year = text.number(2..=2)?;
        let mut rest = *text;
        clock(&mut rest).and_then(|_| trailing_zone(&mut rest, true))?;
        Some(year + if year < 50 { 2000 } else { 1900 })
    })?;
    Some(Day::Named { year: Some(year), month, day })
}

/// `April 3, 2026`, `Apr 3` or `April 2026`
fn month_first(text: &mut Cursor) -> Option<Day> {
    let month = month(text)?;
    if let Some(year) = text.gap().number(4..=4) {
        return date(year, month, 1).map(Day::Period);
    }
    let day = day_of_month(text)?;
    Some(Day::Named { year: text.attempt(|text| text.gap().number(4..=4)), month, day })
}

/// `25/12/2026` or `12/25/2026`
fn year_last(text: &mut Cursor) -> Option<Day> {
    let (first, second) = (text.number(1..=2)?, text.marked("/.-", 1..=2)?);
    let year = text.marked("/.-", 4..=4)?;
    match (date(year, first, second), date(year, second, first)) {
        (Some(one), Some(other)) if one != other => Some(Day::Either),
        (one, other) => one.or(other).map(Day::Known),
    }
}

/// `T12:30:00.5`, `123000` or `3 PM`, with what separates it from the date.
fn clock(text: &mut Cursor) -> Option<SignedDuration> {
    let is_iso = text.gap().one_of(&["T", "at"]) == Some(0);
    text.mark(":_");
    let width = text.gap().digits_ahead();
    let (mut hours, minutes, seconds) = match width {
        4 | 6 => (text.digits(2)?, text.digits(2), text.digits(2)),
        _ => (text.number(1..=2)?, text.marked(":", 1..=2), text.marked(":", 1..=2)),
    };
    // ISO 8601 lets the last part have a fraction. Elsewhere `12.30` is half past twelve.
    let last_unit: i64 = seconds.map(|_| 1).or(minutes.map(|_| 60)).unwrap_or(3600);
    let fraction = text.attempt(|text| {
        text.mark(".,").filter(|_| seconds.is_some() || is_iso)?;
        let digits = text.take_while(|c| c.is_ascii_digit());
        // Twelve digits of an hour are within 4 nanoseconds.
        let digits = &digits[..digits.len().min(12)];
        let trillionths = digits.parse::<i64>().ok()? * 10i64.pow(12 - digits.len() as u32);
        Some(SignedDuration::from_nanos(trillionths * last_unit / 1000))
    });
    match text.attempt(|text| text.gap().one_of(&["am", "pm"])) {
        Some(half) if (1..=12).contains(&hours) => hours = hours % 12 + 12 * half as i32,
        None if width > 1 || minutes.is_some() => {}
        _ => return None,
    }
    // As in PostgreSQL, 24:00 ends the day, and a leap second counts as the second after it.
    let (minutes, seconds) = (minutes.unwrap_or(0), seconds.unwrap_or(0));
    let whole = SignedDuration::from_secs((hours * 3600 + minutes * 60 + seconds).into());
    let clock = whole + fraction.unwrap_or_default();
    (minutes < 60 && seconds <= 60 && (hours < 24 || clock == SignedDuration::from_hours(24)))
        .then_some(clock)
}

/// The zone. Go follows an offset with the zone's name, and perhaps a reading of its monotonic clock.
fn trailing_zone(text: &mut Cursor, is_mail: bool) -> Option<TimeZone> {
    let Some(offset) = text.attempt(|text| zones::offset(text.gap())) else {
        let zone = text.attempt(|text| zones::zone(text.gap(), is_mail))?;
        text.attempt(|text| zones::zone(text.gap(), is_mail).filter(|again| *again == zone));
        return Some(zone);
    };
    text.attempt(|text| zones::offset(text.gap()).filter(|&again| again == offset));
    text.attempt(|text| {
        let is_name = text.gap().one_of(&QUALIFIERS).is_none() && text.word().is_some();
        (is_name && !text.0.starts_with('=')).then_some(())
    });
    text.attempt(|text| {
        text.gap().one_of(&["m"]).and(text.mark("=")).and(text.mark("+-"))?;
        Some(text.take_while(|c| c.is_ascii_digit() || c == '.'))
    });
    Some(TimeZone::fixed(offset))
}
