//! PostgreSQL's operators and functions on times and intervals.

use bound::{Binary, DAY, FURTHEST_ZONE, Id, Interval, Node, Reading, Tree, Unary};

use super::numbers::NUMERIC_ERROR;
use super::{Translated, Translator};
use crate::pg::expr::{Application, Expr, Shape};
use crate::pg::types;
use crate::plan::{Lookup, TimeType};
use crate::planner::indexes::time_type;
use crate::planner::narrow::names_utc;
use crate::planner::refusal::Refusal;

const SECOND: f64 = 1e6;
/// From 1970 to 2000.
const EPOCH: f64 = 946_684_800.0 * SECOND;

/// An `interval`, as the numbers that can be asked of it. Those that nothing reads are pruned.
#[derive(Clone, Copy)]
pub(super) struct Span {
    months: Id,
    days: Id,
    /// The days and the time together, in microseconds.
    rest: Id,
    /// The whole, as comparisons take it, with 30 days to a month.
    length: Id,
    /// The whole, as `extract(epoch ...)` takes it, with 365.25 days to a year.
    epoch: Id,
}

impl Span {
    fn new(tree: &mut Tree, [months, days, rest]: [Id; 3]) -> Self {
        let in_months = scaled(tree, months, 30.0 * DAY);
        let length = sum(tree, in_months, rest);
        Self::of_length(tree, [months, days, rest], length)
    }

    /// One whose length is known, perhaps more closely than its parts say.
    fn of_length(tree: &mut Tree, [months, days, rest]: [Id; 3], length: Id) -> Self {
        let years = whole(tree, months, 12.0, Unary::Truncate);
        let in_years = scaled(tree, years, 5.25 * DAY);
        Self { months, days, rest, length, epoch: sum(tree, length, in_years) }
    }

    /// One with no months, as the difference of two times is.
    fn elapsed(tree: &mut Tree, rest: Id) -> Self {
        Self {
            months: tree.unary(Unary::ZeroIfFinite, rest),
            days: whole(tree, rest, DAY, Unary::Truncate),
            rest,
            length: rest,
            epoch: rest,
        }
    }

    fn parts(self) -> [Id; 5] {
        [self.months, self.days, self.rest, self.length, self.epoch]
    }

    fn from_parts([months, days, rest, length, epoch]: [Id; 5]) -> Self {
        Self { months, days, rest, length, epoch }
    }

    fn zip(self, other: Self, mut combine: impl FnMut(Id, Id) -> Id) -> Self {
        Self::from_parts(std::array::from_fn(|part| {
            combine(self.parts()[part], other.parts()[part])
        }))
    }
}

fn sum(tree: &mut Tree, a: Id, b: Id) -> Id {
    let sum = tree.binary(Binary::Add, a, b);
    tree.unary(Unary::Integer, sum)
}

fn scaled(tree: &mut Tree, count: Id, unit: f64) -> Id {
    let product = tree.with_constant(Binary::Multiply, count, unit);
    tree.unary(Unary::Integer, product)
}

/// How many whole units a time holds.
fn whole(tree: &mut Tree, time: Id, unit: f64, rounding: Unary) -> Id {
    let units = tree.with_constant(Binary::Divide, time, unit);
    tree.unary(rounding, units)
}

/// `value`, give or take `margin`.
fn about(tree: &mut Tree, value: Id, margin: f64) -> Id {
    let margin = tree.add(Node::Constant(Interval::new(-margin, margin)));
    sum(tree, value, margin)
}

/// The remainder from 0 up to `period`.
fn cycle(tree: &mut Tree, count: Id, period: f64) -> Id {
    // This many periods take any count of days, hours or minutes that a time can have above 0.
    let positive = tree.with_constant(Binary::Add, count, period * 1e10);
    tree.with_constant(Binary::Remainder, positive, period)
}

/// A field's name, in the singular.
fn field_name(name: Expr) -> Option<String> {
    let name = name.constant()??.text().to_ascii_lowercase();
    Some(name.strip_suffix('s').unwrap_or(&name).into())
}

impl<'p> Translator<'_, 'p> {
    /// A call that takes or gives a time or an interval, and whose result is not an interval.
    pub(super) fn of_times(
        &mut self,
        expr: Expr<'p>,
        name: &str,
        call: &Application<'p>,
    ) -> Translated<'p> {
        let is_span = |arg: Expr| arg.type_oid() == types::INTERVAL;
        let is_comparison = call.operator.is_some() && !["+", "-"].contains(&name);
        let translated = match (name, call.args.as_slice()) {
            (_, &[a, b]) if is_comparison && is_span(a) && is_span(b) => {
                let [a, b] = [self.span(a)?.length, self.span(b)?.length];
                self.comparison(name, a, b)
            }
            (_, &[a, b]) if is_comparison => match time_type(a).zip(time_type(b)) {
                Some(kinds) => {
                    let common = [TimeType::Timestamptz, TimeType::Timestamp]
                        .into_iter()
                        .find(|&kind| kind == kinds.0 || kind == kinds.1)
                        .unwrap_or(TimeType::Date);
                    let [a, b] = [self.time_as(a, common)?, self.time_as(b, common)?];
                    self.comparison(name, a, b)
                }
                None => None,
            },
            ("extract" | "date_part", &[field, source]) => match field_name(field) {
                Some(field) if is_span(source) => {
                    self.span(source).map(|span| self.field_of_span(&field, span))?
                }
                Some(field) if time_type(source).is_some() => self.field_of_time(&field, source)?,
                _ => None,
            },
            ("date" | "timestamp" | "timestamptz", &[source]) if time_type(source).is_some() => {
                time_type(expr).map(|kind| self.time_as(source, kind)).transpose()?
            }
            ("timezone", &[zone, source])
                if time_type(source).is_some()
                    && zone.type_oid() == types::TEXT
                    && zone.constant().flatten().is_some() =>
            {
                let source = self.number(source)?;
                Some(if names_utc(zone) {
                    source
                } else {
                    about(&mut self.tree, source, FURTHEST_ZONE)
                })
            }
            ("to_timestamp", &[seconds]) => {
                let seconds = self.number(seconds)?;
                let micros = self.tree.with_constant(Binary::Multiply, seconds, SECOND);
                let micros = self.tree.unary(Unary::Widen(NUMERIC_ERROR), micros);
                let micros = self.tree.with_constant(Binary::Subtract, micros, EPOCH);
                Some(about(&mut self.tree, micros, 1.0))
            }
            ("+" | "-", &[time, span]) if is_span(span) && time_type(time).is_some() => {
                Some(self.moved(time, span, name == "-")?)
            }
            ("+" | "-", &[date, days])
                if date.type_oid() == types::DATE
                    && [types::DATE, types::INT4].contains(&days.type_oid()) =>
            {
                let [date, days] = [self.number(date)?, self.number(days)?];
                Some(self.tree.binary(
                    if name == "+" { Binary::Add } else { Binary::Subtract },
                    date,
                    days,
                ))
            }
            _ => None,
        };
        translated.ok_or(Refusal::Unbounded(expr))
    }

    /// A time cast to another kind.
    fn time_as(&mut self, time: Expr<'p>, wanted: TimeType) -> Translated<'p> {
        let (value, kind) = (self.number(time)?, time_type(time));
        let tree = &mut self.tree;
        let local = match kind {
            _ if kind == Some(wanted) => return Ok(value),
            Some(TimeType::Timestamptz) => tree.unary(Unary::ToLocalTime, value),
            Some(TimeType::Date) => scaled(tree, value, DAY),
            _ => value,
        };
        Ok(match wanted {
            TimeType::Timestamptz => tree.unary(Unary::FromLocalTime, local),
            TimeType::Timestamp => local,
            TimeType::Date => whole(tree, local, DAY, Unary::Floor),
        })
    }

    /// A time plus or minus an interval. Months and days move the clock's reading, and the rest moves the instant.
    fn moved(&mut self, time: Expr<'p>, span: Expr<'p>, backwards: bool) -> Translated<'p> {
        let (local, span) = (self.time_as(time, TimeType::Timestamp)?, self.span(span)?);
        let tree = &mut self.tree;
        let [months, days, rest] = [span.months, span.days, span.rest]
            .map(|part| if backwards { tree.unary(Unary::Negate, part) } else { part });
        let in_months = tree.unary(Unary::MonthsToTime, months);
        let local = sum(tree, local, in_months);
        if time_type(time) != Some(TimeType::Timestamptz) {
            return Ok(sum(tree, local, rest));
        }
        // The months may end in an hour that clocks skip, and the days start from just after it.
        let instant = tree.unary(Unary::FromLocalTime, local);
        let (local, in_days) = (tree.unary(Unary::ToLocalTime, instant), scaled(tree, days, DAY));
        let after_days = sum(tree, local, in_days);
        let offset = tree.unary(Unary::OffsetAtLocalTime, after_days);
        let moved = sum(tree, local, rest);
        let offset = tree.unary(Unary::Negate, offset);
        Ok(sum(tree, moved, offset))
    }

    fn span(&mut self, expr: Expr<'p>) -> Translated<'p, Span> {
        const READINGS: [Reading; 3] =
            [Reading::IntervalMonths, Reading::IntervalDays, Reading::IntervalRest];
        if let Some(parts) = self.leaf(expr, READINGS) {
            return Ok(Span::new(&mut self.tree, parts));
        }
        self.attempt(|this| this.composite_span(expr)).or_else(|refusal| {
            let on = self.lookup_of(expr).map_err(|own| {
                if matches!(refusal, Refusal::Unbounded(_)) { own } else { refusal }
            })?;
            let parts = self.lookup(Lookup::Value(on, READINGS.into()));
            Ok(Span::new(&mut self.tree, parts))
        })
    }

    fn composite_span(&mut self, expr: Expr<'p>) -> Translated<'p, Span> {
        let call = match expr.shape() {
            Shape::Call(call) => call,
            Shape::Case(arms, otherwise) => {
                return self.case(&arms, otherwise, Self::span, |tree, condition, a, b| {
                    a.zip(b, |a, b| tree.add(Node::Case([condition, a, b])))
                });
            }
            Shape::Coalesce(operands) => {
                return self.fold_spans(&operands, |tree, a, b| {
                    a.zip(b, |a, b| tree.binary(Binary::Coalesce, a, b))
                });
            }
            Shape::Greatest(operands) => {
                return self.fold_spans(&operands, |tree, a, b| extreme(tree, a, b, true));
            }
            Shape::Least(operands) => {
                return self.fold_spans(&operands, |tree, a, b| extreme(tree, a, b, false));
            }
            _ => return Err(Refusal::Unbounded(expr)),
        };
        let is_span = |arg: Expr| arg.type_oid() == types::INTERVAL;
        Ok(match (call.built_in_name().as_deref().unwrap_or_default(), call.args.as_slice()) {
            ("-", &[a, b]) if time_type(a).is_some() => {
                let [a, b] = [self.number(a)?, self.number(b)?];
                let back = self.tree.unary(Unary::Negate, b);
                let elapsed = sum(&mut self.tree, a, back);
                Span::elapsed(&mut self.tree, elapsed)
            }
            // It subtracts two readings of the clock, field by field.
            ("age", &[a, b]) => {
                let [a, b] =
                    [self.time_as(a, TimeType::Timestamp)?, self.time_as(b, TimeType::Timestamp)?];
                let tree = &mut self.tree;
                let back = tree.unary(Unary::Negate, b);
                let elapsed = sum(tree, a, back);
                let [months, rest, length] = [Unary::WholeMonths, Unary::AgeRest, Unary::AgeLength]
                    .map(|part| tree.unary(part, elapsed));
                Span {
                    months,
                    days: whole(tree, rest, DAY, Unary::Truncate),
                    rest,
                    length,
                    epoch: length,
                }
            }
            ("-", &[a]) => Span::from_parts(
                self.span(a)?.parts().map(|part| self.tree.unary(Unary::Negate, part)),
            ),
            (name @ ("+" | "-"), &[a, b]) if is_span(a) && is_span(b) => {
                let (a, b) = (self.span(a)?, self.span(b)?);
                let tree = &mut self.tree;
                let total = a.zip(b, |a, b| {
                    let b = if name == "-" { tree.unary(Unary::Negate, b) } else { b };
                    sum(tree, a, b)
                });
                Span::of_length(tree, [total.months, total.days, total.rest], total.length)
            }
            (name @ ("*" | "/"), &[a, b]) => {
                let (span, factor) = if is_span(a) {
                    (self.span(a)?, self.number(b)?)
                } else {
                    (self.span(b)?, self.number(a)?)
                };
                times(
                    &mut self.tree,
                    span,
                    if name == "*" { Binary::Multiply } else { Binary::Divide },
                    factor,
                )
            }
            _ => return Err(Refusal::Unbounded(expr)),
        })
    }

    fn fold_spans(
        &mut self,
        operands: &[Expr<'p>],
        combine: fn(&mut Tree, Span, Span) -> Span,
    ) -> Translated<'p, Span> {
        let first = self.span(operands[0])?;
        operands[1..].iter().try_fold(first, |so_far, &operand| {
            self.span(operand).map(|span| combine(&mut self.tree, so_far, span))
        })
    }

    fn field_of_span(&mut self, field: &str, span: Span) -> Option<Id> {
        let tree = &mut self.tree;
        let in_days = scaled(tree, span.days, -DAY);
        let time = sum(tree, span.rest, in_days);
        Some(match field {
            "epoch" => seconds(tree, span.epoch),
            "year" => whole(tree, span.months, 12.0, Unary::Truncate),
            "month" => tree.with_constant(Binary::Remainder, span.months, 12.0),
            "day" => span.days,
            "hour" => {
                let hours = whole(tree, time, 3600.0 * SECOND, Unary::Truncate);
                tree.unary(Unary::NullIfInfinite, hours)
            }
            "minute" | "second" => tree.unary(Unary::Field(-60.0, 60.0), span.rest),
            _ => return None,
        })
    }

    fn field_of_time(&mut self, field: &str, time: Expr<'p>) -> Translated<'p, Option<Id>> {
        let is_instant = field == "epoch" && time_type(time) == Some(TimeType::Timestamptz);
        let time = self
            .time_as(time, if is_instant { TimeType::Timestamptz } else { TimeType::Timestamp })?;
        let tree = &mut self.tree;
        let mut cyclic = |unit: f64, start: f64, period: f64| {
            let count = whole(tree, time, unit, Unary::Floor);
            let count = tree.with_constant(Binary::Add, count, start);
            cycle(tree, count, period)
        };
        Ok(Some(match field {
            "hour" => cyclic(3600.0 * SECOND, 0.0, 24.0),
            "minute" => cyclic(60.0 * SECOND, 0.0, 60.0),
            // 2000 began on a Saturday.
            "dow" => cyclic(DAY, 6.0, 7.0),
            "isodow" => {
                let from_monday = cyclic(DAY, 5.0, 7.0);
                tree.with_constant(Binary::Add, from_monday, 1.0)
            }
            "epoch" => {
                let from = tree.constant(EPOCH);
                let micros = sum(tree, time, from);
                seconds(tree, micros)
            }
            "year" => tree.unary(Unary::Year, time),
            "month" => tree.unary(Unary::Field(1.0, 12.0), time),
            "quarter" => tree.unary(Unary::Field(1.0, 4.0), time),
            "week" => tree.unary(Unary::Field(1.0, 53.0), time),
            "day" => tree.unary(Unary::Field(1.0, 31.0), time),
            "doy" => tree.unary(Unary::Field(1.0, 366.0), time),
            "second" => tree.unary(Unary::Field(0.0, 60.0), time),
            _ => return Ok(None),
        }))
    }
}

fn seconds(tree: &mut Tree, micros: Id) -> Id {
    let seconds = tree.with_constant(Binary::Divide, micros, SECOND);
    // `date_part` adds the fields in floating point, where large ones may cancel.
    let rounding = tree.add(Node::Constant(Interval::new(-1e-4, 1e-4)));
    let seconds = tree.binary(Binary::Add, seconds, rounding);
    tree.unary(Unary::Widen(NUMERIC_ERROR), seconds)
}

/// The longer or the shorter of two intervals. NULL is passed over.
fn extreme(tree: &mut Tree, a: Span, b: Span, is_greatest: bool) -> Span {
    let takes_b = if is_greatest {
        tree.binary(Binary::Less, a.length, b.length)
    } else {
        tree.binary(Binary::Less, b.length, a.length)
    };
    a.zip(b, |a, b| {
        let either = tree.binary(Binary::Coalesce, a, b);
        tree.add(Node::Case([takes_b, b, either]))
    })
}

/// An interval times or over a number. The fraction of a month becomes days, and that of a day becomes time.
fn times(tree: &mut Tree, span: Span, operation: Binary, factor: Id) -> Span {
    let [months, days, length] =
        [span.months, span.days, span.length].map(|part| tree.binary(operation, part, factor));
    let (months, length) =
        (tree.unary(Unary::Truncate, months), tree.unary(Unary::Widen(NUMERIC_ERROR), length));
    let (length, in_months) = (about(tree, length, SECOND), scaled(tree, months, -30.0 * DAY));
    let parts = [months, about(tree, days, 32.0), sum(tree, length, in_months)];
    Span::of_length(tree, parts, length)
}
