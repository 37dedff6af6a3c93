//! Calendars and time zones, as far as a bound needs them.

use crate::arithmetic::{add, integer, negate};
use crate::interval::Interval;

/// In microseconds, as all times here are.
pub const DAY: f64 = 86_400e6;
/// No zone that PostgreSQL accepts is further from UTC.
pub const FURTHEST_ZONE: f64 = 7.0 * DAY;
/// The mean month of the Gregorian calendar.
const MONTH: f64 = 365.2425 / 12.0 * DAY;
/// How far any run of months is from as many mean ones: 3 days for their lengths, 3 for a day that
/// the last one lacks, and 2 for leap days.
const MONTHS_ERROR: f64 = 8.0 * DAY;
const SHORTEST_MONTH: f64 = 28.0 * DAY;

/// The session's time zone.
pub trait Zone {
    /// The least and the greatest of its offsets east of UTC between two instants, which may be infinite.
    fn offsets(&self, from: f64, to: f64) -> (f64, f64);
}

pub struct Utc;

impl Zone for Utc {
    fn offsets(&self, _: f64, _: f64) -> (f64, f64) {
        (0.0, 0.0)
    }
}

/// The offsets of the zone within `margin` of these times.
pub fn offsets(zone: &dyn Zone, times: Interval, margin: f64) -> Interval {
    Interval { null: false, nan: false, ..times }
        .map(|low, high| zone.offsets(low - margin, high + margin))
}

/// What clocks in the zone show at these instants.
pub fn to_local(zone: &dyn Zone, instants: Interval) -> Interval {
    integer(add(instants, offsets(zone, instants, 0.0)))
}

/// The instants at which clocks in the zone show these times.
pub fn from_local(zone: &dyn Zone, times: Interval) -> Interval {
    integer(add(times, negate(offsets(zone, times, FURTHEST_ZONE))))
}

/// A year starts within two days of where mean years put it. There is no year 0.
pub fn year(times: Interval) -> Interval {
    let year = |time: f64| 2000.0 + (time / (12.0 * MONTH)).floor();
    let from_1 = |year: f64| if year < 1.0 { year - 1.0 } else { year };
    times.map(|low, high| (from_1(year(low - 2.0 * DAY)), from_1(year(high + 2.0 * DAY))))
}

/// How far adding so many months moves a time.
pub fn months_to_time(months: Interval) -> Interval {
    let error = |months: f64| if months == 0.0 { 0.0 } else { MONTHS_ERROR };
    months.map(|low, high| (low * MONTH - error(low), high * MONTH + error(high)))
}

/// The whole months that `age` finds in the time between two clock readings.
pub fn whole_months(elapsed: Interval) -> Interval {
    let most = |elapsed: f64| match elapsed.abs() < SHORTEST_MONTH {
        true => 0.0,
        false => ((elapsed + MONTHS_ERROR) / MONTH).trunc(),
    };
    elapsed.map(|low, high| (-most(-low), most(high)))
}

/// The length of the interval that `age` gives, in which a month has 30 days and a year 360 or 365.25.
pub fn age_length(elapsed: Interval) -> Interval {
    let most = |elapsed: f64| match elapsed {
        _ if elapsed.abs() < SHORTEST_MONTH => elapsed,
        // A year of 365.25 days is a little longer than a real one.
        _ if elapsed > 0.0 => elapsed * 1.0001 + MONTHS_ERROR,
        _ => elapsed * (30.0 * DAY / MONTH) + MONTHS_ERROR,
    };
    // Just past a month, a length may fall short of one that is just under.
    let most_so_far = |elapsed: f64| {
        most(elapsed).max(if elapsed > -SHORTEST_MONTH {
            most(-SHORTEST_MONTH)
        } else {
            f64::NEG_INFINITY
        })
    };
    elapsed.map(|low, high| (-most_so_far(-low), most_so_far(high)))
}

/// The days and the time of day that `age` leaves over after its whole months.
pub fn age_rest(elapsed: Interval) -> Interval {
    elapsed.map(|low, high| match low > -SHORTEST_MONTH && high < SHORTEST_MONTH {
        true => (low, high),
        // An infinite interval has infinitely many days.
        false if elapsed.has_infinity() => (f64::NEG_INFINITY, f64::INFINITY),
        false => {
            (if low < 0.0 { -31.0 * DAY } else { 0.0 }, if high > 0.0 { 31.0 * DAY } else { 0.0 })
        }
    })
}
