//! The rows of the table: fetched, filtered and ranked by the query's own expressions, and sorted.

use topk::{Fetched, Key, Rank, RowId, RowSet, Rows, Threshold};

use super::batch::Counts;
use crate::pg::error::or_raise;
use crate::pg::executor::{Failed, Fetch, Next, ScanState, Sorter};
use crate::pg::types;
use crate::pg::value::Value;
use crate::pg::vector::Distance;
use crate::plan::Spec;

/// Whether rows of equal rank may differ in their sort keys.
pub fn ranks_may_tie(spec: &Spec) -> bool {
    spec.sort_keys.len() > spec.formula.keys.len()
        || spec.formula.keys.iter().any(|key| key.is_numeric)
}

/// A row's rank, from a way to read each of its sort keys.
#[inline]
fn rank_of(
    keys: &[Key],
    mut read: impl FnMut(usize, &mut dyn FnMut(Option<Value>)) -> Result<(), Failed>,
) -> Result<Rank, Failed> {
    let (mut rank, mut is_complete) = (Rank::EVEN, false);
    for (position, key) in keys.iter().enumerate() {
        read(position, &mut |value| match value {
            _ if is_complete => {}
            Some(value) if key.is_numeric => {
                let (float, remainder) = value.numeric();
                key.set_float(&mut rank, position, Some(float));
                // Later keys decide only among rows that are truly equal in this one.
                if let Some(order) =
                    (position + 1 < keys.len()).then(remainder).filter(|order| order.is_ne())
                {
                    rank.set_extreme_from(position + 1, order.is_gt() == key.descending);
                    is_complete = true;
                }
            }
            Some(value) if !key.is_integer => key.set_float(
                &mut rank,
                position,
                Some(if value.sql_type().oid() == types::FLOAT4 {
                    value.real().into()
                } else {
                    value.float()
                }),
            ),
            _ => key.set_integer(&mut rank, position, value.map(integer)),
        })?;
    }
    Ok(rank)
}

/// A boolean, an integer or a time. The infinite dates become the extreme integers, as in a bound.
fn integer(value: Value) -> i64 {
    match value.sql_type().oid() {
        types::BOOL => value.boolean().into(),
        types::INT2 => (value.int32() as i16).into(),
        types::DATE if value.int32() == i32::MIN => i64::MIN,
        types::DATE if value.int32() == i32::MAX => i64::MAX,
        types::INT4 | types::DATE => value.int32().into(),
        _ => value.int64(),
    }
}

/// The rows that a batch has kept, and then hands out in order.
pub struct Output<'q> {
    sorter: Sorter<'q>,
    /// `max` passes over a NULL, but a group with nothing else sorts first. Which groups those are
    /// takes all rows to tell.
    pub has_null_in_group: bool,
}

impl<'q> Output<'q> {
    pub fn new(node: &'q ScanState<'q>, spec: &Spec) -> Self {
        Self { sorter: Sorter::new(node, &spec.sort_keys), has_null_in_group: false }
    }

    pub fn start(&mut self, memory_bytes: usize, bound: Option<usize>) {
        self.has_null_in_group = false;
        self.sorter.start(memory_bytes, bound);
    }

    pub fn clear(&mut self) {
        self.has_null_in_group = false;
        self.sorter.clear();
    }

    /// Gives the node its next row, unless that ranks below `last`.
    pub fn next(&mut self, spec: &Spec, last: Option<Rank>) -> Next {
        let Some(abbreviation) = self.sorter.next() else { return Next::End };
        let has_keys = abbreviation != Rank::FAILED.abbreviated();
        let rank = || {
            let read = |position, read: &mut dyn FnMut(Option<Value>)| {
                has_keys.then(|| self.sorter.key(position, read)).ok_or(Failed)
            };
            rank_of(&spec.formula.keys, read).unwrap_or(Rank::FAILED)
        };
        if last.is_some_and(|last| abbreviation <= last.abbreviated() && rank() < last) {
            self.sorter.clear();
            return Next::End;
        }
        self.sorter.emit(has_keys)
    }
}

pub struct TableRows<'a, 'q, 'o> {
    pub node: &'a ScanState<'q>,
    pub spec: &'a Spec,
    pub output: &'a mut Output<'o>,
    pub counts: &'a mut Counts,
    /// For the bitmap.
    pub memory_bytes: usize,
}

impl TableRows<'_, '_, '_> {
    /// The rank and the group of the current row. Below a join, a row whose keys raise an error
    /// ranks last: the join may discard it, and otherwise raises that error itself.
    #[inline]
    fn rank(&mut self) -> (Rank, Option<u64>) {
        let (node, spec) = (self.node, self.spec);
        let ranked = rank_of(&spec.formula.keys, |position, read| {
            node.eval(spec.sort_keys[position].expr, spec.defers_errors, read)
        });
        let later_keys = &spec.sort_keys[spec.formula.keys.len()..];
        let rank = ranked.ok().filter(|_| {
            !spec.defers_errors
                || later_keys.iter().all(|key| node.eval(key.expr, true, |_| ()).is_ok())
        });
        let group = (!spec.group_keys.is_empty()).then(|| {
            self.output.has_null_in_group |= spec.sort_keys[0].nulls_first
                && node
                    .eval(spec.sort_keys[0].expr, false, |value| value.is_none())
                    .unwrap_or(false);
            node.hash(&spec.group_keys)
        });
        (rank.unwrap_or(Rank::FAILED), group)
    }

    /// Keeps the current row, which has passed the filter, if it is among the best so far.
    #[inline]
    pub fn offer_current(&mut self, threshold: &mut Threshold) {
        let (rank, group) = self.rank();
        self.keep_if_wanted(threshold, rank, group);
    }

    /// Whether the child plan for the conditions of a CASE has returned the current row.
    fn is_matched(&self) -> bool {
        let holds = |&condition| {
            self.node
                .eval(condition, self.spec.defers_errors, |value| value.is_some_and(Value::boolean))
        };
        self.spec.matched.iter().any(|condition| holds(condition).unwrap_or(false))
    }
}

impl Rows for TableRows<'_, '_, '_> {
    fn fetch(&mut self, row: RowId) -> Fetched {
        self.counts.rows_fetched += 1;
        match self.node.fetch(row) {
            Fetch::Dead => Fetched::Dead,
            Fetch::Visible if self.node.passes_filter() && !self.is_matched() => {
                let (rank, group) = self.rank();
                Fetched::Passed(rank, group)
            }
            _ => Fetched::Rejected,
        }
    }

    #[inline]
    fn keep_if_wanted(
        &mut self,
        threshold: &mut Threshold,
        rank: Rank,
        group: Option<u64>,
    ) -> bool {
        let is_wanted = or_raise(threshold.add(rank, group));
        if is_wanted {
            self.output.sorter.put(rank.abbreviated(), rank != Rank::FAILED);
        }
        is_wanted
    }

    fn closeness(&mut self) -> f64 {
        let distance = self
            .node
            .eval(self.spec.distance.expr, true, |value| value.map(Value::float))
            .ok()
            .flatten()
            .unwrap_or(f64::NAN);
        match self.spec.distance.function {
            Distance::Cosine => 1.0 - distance,
            Distance::InnerProduct => distance,
            _ => -distance,
        }
    }

    fn bitmap(&mut self) -> Option<RowSet> {
        let child = self.spec.children.bitmap?;
        let mut rows = or_raise(RowSet::new(self.node.table_pages(), self.memory_bytes));
        self.node.read_bitmap(child, &mut rows, self.spec.estimates.rows_per_page.ceil() as usize);
        Some(rows)
    }
}
