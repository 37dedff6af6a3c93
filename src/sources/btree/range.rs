//! The part of the index that a scan may return rows from.

use rank::curve::{self, Micros};
use topk::{Interval, Summary};

use crate::pg::btree::{BTree, Entry, Key, Prefix};
use crate::pg::executor::Failed;
use crate::pg::{session, zone};
use crate::plan::{TimeType, Zone};
use crate::sources::{KeyValues, Request};

/// Lists of keys are combined into separate descents only up to this many.
const MAX_COMBINATIONS: usize = 1024;

/// Times from one to the other, both included.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: Micros,
    pub to: Micros,
}

impl Window {
    pub const ALL: Self = Self { from: Micros::MIN, to: Micros::MAX };

    pub fn between(a: Micros, b: Micros) -> Self {
        Self { from: a.min(b), to: a.max(b) }
    }

    #[inline]
    pub fn contains(self, time: Micros) -> bool {
        self.from <= time && time <= self.to
    }

    pub fn within(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    pub fn is_empty(self) -> bool {
        self.from > self.to
    }
}

pub struct Range<'a> {
    pub time_column: usize,
    time_type: TimeType,
    /// The infinity that NULL sorts beside, and is treated as.
    undated: Micros,
    now: Micros,
    keys: &'a [KeyValues],
    /// How many of the keys are for the very first columns, and so can be sought.
    sought: usize,
    window: Window,
    admits_undated: bool,
}

impl<'a> Range<'a> {
    pub fn new(
        request: &Request<'a, '_>,
        tree: &BTree,
        (time_column, time_type): (usize, TimeType),
    ) -> Result<Self, Failed> {
        let narrowing = &request.spec.narrowing;
        let time = |id, time_type: TimeType| {
            Ok(request.node.fixed(id)?.map(|time| time_type.micros(time.get().int64())))
        };
        let nulls_after_future =
            tree.has_nulls_first(time_column) == tree.is_descending(time_column);
        let mut range = Self {
            time_column,
            time_type,
            undated: if nulls_after_future { Micros::MAX } else { Micros::MIN },
            now: narrowing
                .now
                .map_or(Ok(None), |(now, time_type)| time(now, time_type))?
                .unwrap_or(Micros::MAX),
            keys: request.keys,
            sought: 0,
            window: Window::ALL,
            admits_undated: true,
        };
        for key in request.keys {
            let combinations = range.prefix_count();
            if key.column == range.sought
                && (range.sought == 0
                    || combinations * key.values.len() <= MAX_COMBINATIONS.max(combinations))
            {
                range.sought += 1;
            }
        }
        for limit in &narrowing.time_limits {
            // A NULL limit is left to the filter.
            let Some(time) = time(limit.value, limit.value_type)? else { continue };
            let is_utc = limit.zone == Zone::Utc
                || limit.zone == Zone::Session && session::zone_unless_utc().is_none();
            let margin =
                if is_utc || !curve::is_finite(time) { 0 } else { bound::FURTHEST_ZONE as Micros };
            range.window = range.window.within(match limit.is_upper {
                true => Window { to: time.saturating_add(margin), ..Window::ALL },
                false => Window { from: time.saturating_sub(margin), ..Window::ALL },
            });
            range.admits_undated &= limit.admits_undated;
        }
        Ok(range)
    }

    fn prefix_count(&self) -> usize {
        self.keys[..self.sought].iter().map(|key| key.values.len()).product()
    }

    /// The range is a series of disjoint parts: values of the first columns, and a window of time.
    pub fn part(&self, position: usize) -> Option<(Vec<Key<'a>>, Window)> {
        let prefixes = self.prefix_count();
        let undated = (self.admits_undated && !self.window.contains(self.undated))
            .then_some(Window::between(self.undated, self.undated));
        let mut windows =
            [self.window].into_iter().chain(undated).filter(|window| !window.is_empty());
        let window = windows.nth(position.checked_div(prefixes)?)?;
        let mut rest = position;
        let keys = self.keys[..self.sought].iter().map(|key| {
            let value = key.values[rest % key.values.len()].get();
            rest /= key.values.len();
            Key { value: Some(value), comparator: &key.comparator }
        });
        Some((keys.collect(), window))
    }

    /// Whether the columns that cannot be sought have allowed values.
    pub fn allows(&self, prefix: &Prefix) -> bool {
        self.keys[self.sought..]
            .iter()
            .all(|key| prefix.value(key.column).is_some_and(|value| key.allows(value)))
    }

    #[inline]
    pub fn time(&self, prefix: &Prefix, entry: Entry) -> Micros {
        prefix.time(entry).map_or(self.undated, |stored| self.time_type.micros(stored))
    }

    /// The time in or just before `window` that is nearest to `now`, as stored and as microseconds.
    pub fn pivot(&self, window: Window) -> (i64, Micros) {
        // Rounding down to a date, and the step past the pivot, must not overflow.
        let margin = 48 * curve::MICROS_PER_HOUR;
        let stored = self.time_type.stored(
            self.now
                .clamp(window.from, window.to)
                .clamp(Micros::MIN + margin, Micros::MAX - margin),
        );
        (stored, self.time_type.micros(stored))
    }

    /// How far a time is from `now`, or else from the present.
    pub fn age(&self, time: Micros) -> Micros {
        let now = if curve::is_finite(self.now) { self.now } else { zone::transaction_time() };
        time.saturating_sub(now).saturating_abs()
    }

    /// What the time column holds in the entries of a window.
    pub fn summary(&self, window: Window) -> Summary<'static> {
        // A date too large for a timestamp has the extreme number of microseconds too.
        let end = |time: Micros, infinity: Micros| match time == infinity {
            true => time as f64 * f64::INFINITY,
            false => self.time_type.stored(time) as f64,
        };
        Summary::Range(Interval {
            null: window.contains(self.undated),
            ..Interval::new(end(window.from, Micros::MIN), end(window.to, Micros::MAX))
        })
    }
}
