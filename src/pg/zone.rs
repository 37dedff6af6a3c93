//! The session's time and its zone.

use std::cell::Cell;

use bound::FURTHEST_ZONE;
use pgrx::pg_sys;

use super::value::decode_c;

/// Seconds from 1970, which the zone library counts from, to 2000.
const EPOCH: i64 = 946_684_800;
/// Over more changes of the clocks than this, any offset is allowed for.
const MAX_CHANGES: usize = 8;
/// In seconds from 2000: about the times that PostgreSQL can hold.
const TIMES: std::ops::Range<f64> = -2e11..9e12;

pub struct SessionZone {
    zone: *mut pg_sys::pg_tz,
    /// The latest span of seconds that was found to have one offset, and that offset.
    known: Cell<(i64, i64, i64)>,
}

impl SessionZone {
    pub fn current() -> Self {
        // SAFETY: the session always has a zone, and zones are never freed.
        Self { zone: unsafe { pg_sys::session_timezone }, known: Cell::new((0, 0, 0)) }
    }

    pub fn name(&self) -> String {
        // SAFETY: a zone has a name.
        unsafe { decode_c(pg_sys::pg_get_timezone_name(self.zone)).into_owned() }
    }

    pub fn is_current(&self) -> bool {
        self.zone == Self::current().zone
    }

    /// The offset at a time, and when it next changes.
    fn offset_at(&self, time: i64) -> Option<(i64, i64)> {
        let (from, until, offset) = self.known.get();
        if (from..until).contains(&time) {
            return Some((offset, until));
        }
        let (mut offset, mut change) = (0, 0);
        // SAFETY: each pointer is to a local.
        let changes = unsafe {
            pg_sys::pg_next_dst_boundary(
                &time,
                &mut offset,
                &mut 0,
                &mut change,
                &mut 0,
                &mut 0,
                self.zone,
            )
        };
        let until = if changes == 0 { i64::MAX } else { change };
        (changes >= 0).then(|| {
            self.known.set((time, until, offset));
            (offset, until)
        })
    }

    fn offsets_in_seconds(&self, from: f64, to: f64) -> Option<(i64, i64)> {
        let mut fixed = 0;
        // SAFETY: the zone is live.
        if unsafe { pg_sys::pg_get_timezone_offset(self.zone, &mut fixed) } {
            return Some((fixed, fixed));
        }
        let second = |time: f64| TIMES.contains(&time).then_some(time as i64 + EPOCH);
        let (mut time, last) = (second(from.floor() - 1.0)?, second(to.ceil() + 1.0)?);
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for _ in 0..MAX_CHANGES {
            let (offset, until) = self.offset_at(time)?;
            (least, greatest, time) = (least.min(offset), greatest.max(offset), until);
            if time > last {
                return Some((least, greatest));
            }
        }
        None
    }
}

impl bound::Zone for SessionZone {
    fn offsets(&self, from: f64, to: f64) -> (f64, f64) {
        self.offsets_in_seconds(from / 1e6, to / 1e6)
            .map_or((-FURTHEST_ZONE, FURTHEST_ZONE), |(least, greatest)| {
                (least as f64 * 1e6, greatest as f64 * 1e6)
            })
    }
}

/// What `now()` gives.
pub fn transaction_time() -> i64 {
    // SAFETY: reads the state of the transaction.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}
