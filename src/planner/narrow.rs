//! Finds the clauses that let a source leave entries unread: values of its keys, and limits on its time.

use super::indexes::{Layout, time_type};
use crate::pg::catalog::Symbol;
use crate::pg::expr::{Application, Expr};
use crate::pg::plan_data::PlanData;
use crate::pg::planner::{Clause, IndexOptInfo};
use crate::plan::{Key, Narrowing, TimeLimit, TimeType, Zone};

pub struct Narrower<'a, 'p> {
    pub index: IndexOptInfo<'p>,
    pub layout: &'a Layout<'p>,
    pub data: &'a mut PlanData<'p>,
    pub found: Narrowing,
}

/// What a clause has been taken as.
#[derive(PartialEq)]
pub enum Use {
    Key,
    TimeLimit,
}

impl<'p> Narrower<'_, 'p> {
    pub fn add(&mut self, clause: Clause<'p>) -> Option<Use> {
        let any = clause.expr.any_of_array();
        let is_array = any.is_some();
        let test = any.or_else(|| clause.expr.application())?;
        let (row, value, row_is_left) = match test.args[..] {
            [row, value] if value.is_fixed() => (row, value, true),
            [value, row] if value.is_fixed() && !is_array => (row, value, false),
            [time, _, as_of]
                if as_of.is_fixed() && test.symbol() == Symbol::Ours("decay_current".into()) =>
            {
                let (zone, value) = (self.time_zone(time)?, self.data.keep(as_of));
                self.found.time_limits.push(TimeLimit {
                    value,
                    value_type: TimeType::Timestamptz,
                    zone,
                    is_upper: true,
                    admits_undated: true,
                });
                return Some(Use::TimeLimit);
            }
            _ => return None,
        };
        match self.layout.position(row).filter(|&column| column < self.layout.leading().len()) {
            // A key runs a function on index entries, where it could leak what row security hides.
            Some(column) if clause.may_run_first => {
                self.add_key(column, &test, value, row_is_left, is_array)
            }
            None if !is_array => self.add_time_limits(&test, row, value, row_is_left),
            _ => None,
        }
    }

    fn add_key(
        &mut self,
        column: usize,
        test: &Application,
        value: Expr<'p>,
        row_is_left: bool,
        is_array: bool,
    ) -> Option<Use> {
        let equality =
            self.index.comparison(column, test, row_is_left).filter(|found| found.side.is_eq())?;
        let place = self.found.keys.binary_search_by_key(&column, |key| key.column).err()?;
        let comparator =
            |left| self.index.comparator(column, left, equality.value_type).map(u32::from);
        let comparators = [comparator(None)?, comparator(Some(equality.value_type))?];
        let collation = self.index.collation(column).into();
        self.found.keys.insert(
            place,
            Key { column, value: self.data.keep(value), is_array, comparators, collation },
        );
        Some(Use::Key)
    }

    fn add_time_limits(
        &mut self,
        test: &Application,
        row: Expr,
        value: Expr<'p>,
        row_is_left: bool,
    ) -> Option<Use> {
        let (zone, value_type) = (self.time_zone(row)?, time_type(value)?);
        let side = self.index.comparison(self.layout.time?.0, test, row_is_left)?.side;
        // Comparing a time that has a zone with one that has none uses the session's.
        let is_mixed =
            (time_type(row)? == TimeType::Timestamptz) != (value_type == TimeType::Timestamptz);
        let zone = if zone == Zone::Utc && is_mixed { Zone::Session } else { zone };
        let value = self.data.keep(value);
        for (is_upper, applies) in [(true, side.is_le()), (false, side.is_ge())] {
            self.found.time_limits.extend(applies.then_some(TimeLimit {
                value,
                value_type,
                zone,
                is_upper,
                admits_undated: false,
            }));
        }
        Some(Use::TimeLimit)
    }

    /// If `expr` is the index's time, the zone that it reads that column in.
    fn time_zone(&self, expr: Expr) -> Option<Zone> {
        if self.layout.position(expr) == Some(self.layout.time?.0) {
            return Some(Zone::Utc);
        }
        let call = expr.unlabeled().application()?;
        let Symbol::Server(name) = call.symbol() else { return None };
        let zone = match name.as_str() {
            "date_timestamp" => Zone::Utc,
            "timestamp_timestamptz" | "date_timestamptz" => Zone::Session,
            "timestamp_zone" if names_utc(call.args[0]) => Zone::Utc,
            "timestamp_zone" => Zone::Other,
            _ => return None,
        };
        self.time_zone(*call.args.last()?).map(|_| zone)
    }
}

pub fn names_utc(zone: Expr) -> bool {
    zone.type_oid() == crate::pg::types::TEXT
        && zone.constant().flatten().is_some_and(|zone| zone.text().eq_ignore_ascii_case("utc"))
}
