//! The part of the index that a scan may return rows from.

use rank::curve::{self, Micros};

use crate::pg::btree::{BTree, Comparator, Key};
use crate::pg::page::{Entry, Head};
use crate::pg::value::Value;
use crate::scan::spec::{self, Spec, TimeType};

/// Lists of keys are combined into separate descents only up to this many.
const MAX_COMBINATIONS: usize = 1024;

/// Times from one to the other, both included.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: Micros,
    pub to: Micros,
}

impl Window {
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

/// The values that one leading column may have, sorted and distinct.
struct Choices {
    column: usize,
    values: Vec<Value<'static>>,
    comparator: Comparator,
}

pub struct Range {
    pub time_column: usize,
    time_type: TimeType,
    /// The infinity that NULL sorts beside, and is treated as.
    undated: Micros,
    now: Micros,
    /// How much nearer to `now` a row may be than its entry says, for want of its zone.
    uncertainty: Micros,
    choices: Vec<Choices>,
    /// How many of the choices are for the very first columns, and so can be sought.
    sought: usize,
    window: Window,
    admits_undated: bool,
}

impl Range {
    pub fn new(tree: &BTree, spec: &Spec, now: Micros, uncertainty: Micros) -> Self {
        let nulls_after_future =
            tree.has_nulls_first(spec.time_column) == tree.is_descending(spec.time_column);
        Self {
            time_column: spec.time_column,
            time_type: spec.time_type,
            undated: if nulls_after_future { Micros::MAX } else { Micros::MIN },
            now,
            uncertainty,
            choices: Vec::new(),
            sought: 0,
            window: Window { from: Micros::MIN, to: Micros::MAX },
            admits_undated: true,
        }
    }

    /// Keys must come in column order.
    pub fn add_key(&mut self, tree: &BTree, key: &spec::Key, value: Option<Value<'static>>) {
        let [comparator, among] =
            key.comparators.map(|function| tree.comparator(key.column, function.into()));
        let mut values: Vec<Value> = match value.filter(|_| key.is_array) {
            Some(_) => return,
            None => value.into_iter().collect(),
        };
        values.sort_by(|a, b| among.compare(*a, *b));
        values.dedup_by(|a, b| among.compare(*a, *b).is_eq());
        if key.column == self.sought
            && (self.sought == 0
                || self.prefix_count() * values.len() <= MAX_COMBINATIONS.max(self.prefix_count()))
        {
            self.sought += 1;
        }
        self.choices.push(Choices { column: key.column, values, comparator });
    }

    pub fn add_window(&mut self, window: Window, admits_undated: bool) {
        self.window = self.window.within(window);
        self.admits_undated &= admits_undated;
    }

    fn prefix_count(&self) -> usize {
        self.choices[..self.sought].iter().map(|choices| choices.values.len()).product()
    }

    /// The range is a series of disjoint parts: values of the first columns, and a window of time.
    pub fn part(&self, position: usize) -> Option<(Vec<Key<'static>>, Window)> {
        let prefixes = self.prefix_count();
        let undated = (self.admits_undated && !self.window.contains(self.undated))
            .then_some(Window { from: self.undated, to: self.undated });
        let mut windows =
            [self.window].into_iter().chain(undated).filter(|window| !window.is_empty());
        let window = windows.nth(position.checked_div(prefixes)?)?;
        let mut rest = position;
        let keys = self.choices[..self.sought].iter().map(|choices| {
            let value = choices.values[rest % choices.values.len()];
            rest /= choices.values.len();
            Key { value: Some(value), comparator: choices.comparator }
        });
        Some((keys.collect(), window))
    }

    /// Whether the columns that cannot be sought have allowed values.
    pub fn allows(&self, head: &Head) -> bool {
        self.choices[self.sought..].iter().all(|choices| {
            let is_listed = |value| {
                choices
                    .values
                    .binary_search_by(|choice| choices.comparator.compare(value, *choice).reverse())
                    .is_ok()
            };
            head.value(choices.column).is_some_and(is_listed)
        })
    }

    #[inline]
    pub fn time(&self, head: &Head, entry: Entry) -> Micros {
        head.time(entry).map_or(self.undated, |stored| self.time_type.micros(stored))
    }

    /// The time in or just before `window` that is nearest to `now`, as stored and as microseconds.
    pub fn pivot(&self, window: Window) -> (i64, Micros) {
        let margin = 48 * curve::MICROS_PER_HOUR;
        let stored = self.time_type.stored(
            self.now
                .clamp(window.from, window.to)
                .clamp(Micros::MIN + margin, Micros::MAX - margin),
        );
        (stored, self.time_type.micros(stored))
    }

    /// Whether going on from `time`, up or down, leads away from `now`.
    pub fn is_past_now(&self, time: Micros, rising: bool) -> bool {
        if rising { time >= self.now } else { time <= self.now }
    }

    /// No row in `window` is younger than this.
    pub fn least_age_hours(&self, window: Window) -> f64 {
        self.age_hours(self.now.max(window.from).min(window.to))
    }

    /// No row with this time in its entry is younger.
    #[inline]
    pub fn age_hours(&self, time: Micros) -> f64 {
        (curve::age_hours(Some(time), self.now)
            - (self.uncertainty / curve::MICROS_PER_HOUR) as f64)
            .max(0.0)
    }
}
