//! Finds the clauses that let the walk leave entries unread.

use std::cmp::Ordering;

use super::recognize::{self, Measure};
use crate::pg::catalog::Symbol;
use crate::pg::expr::{Application, Expr};
use crate::pg::paths::PlanData;
use crate::pg::planner::{Clause, Index};
use crate::scan::spec::{Floor, Key, Narrowing, TimeLimit, TimeType, Zone};

pub struct Narrower<'a> {
    pub index: Index,
    pub leading: &'a [Expr],
    pub time: Expr,
    pub score: Expr,
    pub measure: &'a Measure,
    pub data: &'a mut PlanData,
    pub found: Narrowing,
}

impl Narrower<'_> {
    /// Returns what was found, and the clauses that restrict the index's range.
    pub fn narrow(mut self, mut clauses: Vec<Clause>) -> (Narrowing, Vec<Clause>) {
        clauses.retain(|clause| self.add(*clause).is_some());
        self.found.keys.sort_by_key(|key| key.column);
        (self.found, clauses)
    }

    fn add(&mut self, clause: Clause) -> Option<()> {
        let any = clause.expr.any_of_array();
        let is_array = any.is_some();
        let test = any.or_else(|| clause.expr.application())?;
        let (row, value, row_is_left) = match test.args[..] {
            [row, value] if value.is_fixed() => (row, value, true),
            [value, row] if value.is_fixed() && !is_array => (row, value, false),
            [time, _, as_of]
                if as_of.is_fixed() && test.symbol() == Symbol::Ours("decay_current".into()) =>
            {
                let zone = recognize::time_zone(time, self.time)?;
                let (value, value_type) = (self.data.keep(as_of), TimeType::Timestamptz);
                self.found.time_limits.push(TimeLimit {
                    value,
                    value_type,
                    zone,
                    is_upper: true,
                    admits_undated: true,
                });
                return Some(());
            }
            _ => return None,
        };
        // A key runs a function on index entries, where it could leak what row security hides.
        if let Some(column) =
            self.leading.iter().position(|column| column.unlabeled() == row.unlabeled())
        {
            return clause
                .may_run_first
                .then(|| self.add_key(column, &test, value, row_is_left, is_array))?;
        }
        if is_array {
            return None;
        }
        match recognize::time_zone(row, self.time) {
            Some(zone) => self.add_time_limits(&test, row, zone, value, row_is_left),
            // A floor saves fetches, and leaves the range as it is. Ahead of row security, the
            // count of fetches would tell whether a hidden row reaches it.
            None if clause.may_run_first => {
                self.add_floor(&test, row, value, row_is_left).and(None)
            }
            None => None,
        }
    }

    fn add_key(
        &mut self,
        column: usize,
        test: &Application,
        value: Expr,
        row_is_left: bool,
        is_array: bool,
    ) -> Option<()> {
        let equality =
            self.index.comparison(column, test, row_is_left).filter(|found| found.side.is_eq())?;
        if self.found.keys.iter().any(|key| key.column == column) {
            return None;
        }
        let comparator =
            |left| self.index.comparator(column, left, equality.value_type).map(u32::from);
        let comparators = [comparator(None)?, comparator(Some(equality.value_type))?];
        self.found.keys.push(Key { column, value: self.data.keep(value), is_array, comparators });
        Some(())
    }

    fn add_time_limits(
        &mut self,
        test: &Application,
        row: Expr,
        zone: Zone,
        value: Expr,
        row_is_left: bool,
    ) -> Option<()> {
        let side = self.index.comparison(self.leading.len(), test, row_is_left)?.side;
        let value_type = recognize::time_type(value)?;
        // Comparing a time that has a zone with one that has none uses the session's.
        let mixed = (recognize::time_type(row)? == TimeType::Timestamptz)
            != (value_type == TimeType::Timestamptz);
        let zone = match (zone, mixed) {
            (Zone::Utc, true) => Zone::Session,
            _ => zone,
        };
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
        Some(())
    }

    fn add_floor(
        &mut self,
        test: &Application,
        row: Expr,
        value: Expr,
        row_is_left: bool,
    ) -> Option<()> {
        let Symbol::Server(name) = test.symbol() else { return None };
        let side = match name.as_str() {
            "float8ge" | "float8gt" => Ordering::Greater,
            "float8le" | "float8lt" => Ordering::Less,
            _ => return None,
        };
        let at_least = side.is_gt() == row_is_left;
        if row == self.score {
            self.found.score_floors.extend(at_least.then(|| self.data.keep(value)));
        } else {
            let formula = Measure::of(row)
                .filter(|measure| measure.shares_closeness(self.measure))?
                .formula(self.data);
            let sign = if at_least { 1.0 } else { -1.0 };
            self.found.closeness_floors.push(Floor { formula, value: self.data.keep(value), sign });
        }
        Some(())
    }
}
