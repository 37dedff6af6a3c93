//! Gives a formula's inputs the values of one row, or the ranges of many.

use bound::{Evaluator, Id, Input, Interval, Reading};

use crate::row_set::RowId;

/// The columns of one index entry.
pub trait Columns {
    /// A column as PostgreSQL stores it, with its header if it has one. `None` is NULL.
    fn get(&self, column: usize) -> Option<&[u8]>;
}

/// What is known about one column over many rows.
#[derive(Clone, Copy, Debug)]
pub enum Summary<'a> {
    /// Every row stores these bytes, or NULL.
    Same(Option<&'a [u8]>),
    /// The values lie in this range, once rounded to `f64`.
    Range(Interval),
    Unknown,
}

impl Columns for &[Summary<'_>] {
    fn get(&self, column: usize) -> Option<&[u8]> {
        if let Summary::Same(stored) = self[column] { stored } else { None }
    }
}

/// The parts of a formula that PostgreSQL evaluates.
pub trait Lookups {
    /// A bit for each column that a look-up reads.
    fn columns(&self, lookup: usize) -> u32;
    /// The results for a row, or for any row. With them comes a number that only rows with the same
    /// results share, if there is one.
    fn look_up(&mut self, lookup: usize, row: Option<&dyn Columns>) -> (Option<u16>, &[Interval]);
    /// Whether row security applies, so that [`Lookups::is_hidden`] must be asked.
    fn has_policy(&self) -> bool;
    fn is_hidden(&mut self, id: RowId, row: &dyn Columns) -> bool;
    /// How many times PostgreSQL has been asked, and how many of those read the table.
    fn work(&self) -> (usize, usize);
}

/// Inputs that get their values together.
enum Group {
    Column { column: usize, reading: Reading, input: Id },
    Lookup { lookup: usize, columns: u32, parts: Vec<(usize, Id)> },
}

pub(crate) struct Inputs<'a> {
    pub evaluator: Evaluator<'a>,
    pub lookups: &'a mut dyn Lookups,
    closeness: Option<Id>,
    groups: Vec<Group>,
    /// The groups whose values differ within the current region, and whether they differ by more than a cell.
    varying: Vec<(usize, bool)>,
    /// The columns with their readings, and the look-ups, that differ by more than a cell.
    cell_parts: Vec<(usize, Option<Reading>)>,
    /// For each group that is a column, its range in the current region.
    ranges: Vec<Interval>,
    /// Whether a look-up has met more distinct values than it can remember.
    pub lookups_are_dear: bool,
}

impl<'a> Inputs<'a> {
    pub fn new(mut evaluator: Evaluator<'a>, lookups: &'a mut dyn Lookups) -> Self {
        let (mut closeness, mut groups) = (None, Vec::new());
        for (id, input) in evaluator.inputs() {
            match input {
                Input::Closeness => closeness = Some(id),
                Input::Column(column, reading) => {
                    groups.push(Group::Column { column, reading, input: id })
                }
                Input::Lookup { lookup, part } if lookups.columns(lookup) == 0 => {
                    evaluator.set(id, lookups.look_up(lookup, None).1[part])
                }
                Input::Lookup { lookup, part } => match groups.last_mut() {
                    Some(Group::Lookup { lookup: last, parts, .. }) if *last == lookup => {
                        parts.push((part, id))
                    }
                    _ => groups.push(Group::Lookup {
                        lookup,
                        columns: lookups.columns(lookup),
                        parts: vec![(part, id)],
                    }),
                },
            }
        }
        Self {
            evaluator,
            lookups,
            closeness,
            ranges: vec![Interval::ANY; groups.len()],
            groups,
            varying: Vec::new(),
            cell_parts: Vec::new(),
            lookups_are_dear: false,
        }
    }

    #[inline]
    pub fn set_closeness(&mut self, closeness: Interval) {
        if let Some(input) = self.closeness {
            self.evaluator.set(input, closeness);
        }
    }

    /// Makes a region the current one, and gives the inputs its ranges.
    pub fn set_region(&mut self, summaries: &[Summary]) {
        let same = (0..).zip(summaries).fold(0u32, |same, (column, summary)| {
            same | u32::from(matches!(summary, Summary::Same(_))) << column
        });
        self.varying.clear();
        for (at, group) in self.groups.iter().enumerate() {
            match *group {
                Group::Column { column, reading, input } => {
                    let range = match summaries[column] {
                        Summary::Same(stored) => reading.read(stored),
                        Summary::Range(range) => reading.within(range),
                        Summary::Unknown => reading.any(),
                    };
                    self.evaluator.set(input, range);
                    self.ranges[at] = range;
                    self.varying
                        .extend((same >> column & 1 == 0).then(|| (at, cell_of(range).is_none())));
                }
                Group::Lookup { lookup, columns, ref parts } => {
                    let is_known = columns & !same == 0;
                    let (_, results) = self.lookups.look_up(lookup, is_known.then_some(&summaries));
                    parts
                        .iter()
                        .for_each(|&(part, input)| self.evaluator.set(input, results[part]));
                    self.varying.extend((!is_known).then_some((at, true)));
                }
            }
        }
        self.cell_parts.clear();
        self.cell_parts.extend(self.varying.iter().filter(|varying| varying.1).map(|varying| {
            match self.groups[varying.0] {
                Group::Column { column, reading, .. } => (column, Some(reading)),
                Group::Lookup { lookup, .. } => (lookup, None),
            }
        }));
    }

    /// Gives the inputs the values of a row of the current region.
    #[inline]
    pub fn set_row(&mut self, row: &impl Columns) {
        self.set_varying(row, true, |value, _, _| value);
    }

    /// Like [`Inputs::set_row`], but the look-ups get their results for any row.
    pub fn set_row_without_lookups(&mut self, row: &impl Columns) {
        self.set_varying(row, false, |value, _, _| value);
    }

    /// Gives the inputs the ranges of the row's cell, within the current region.
    pub fn set_cell(&mut self, row: &impl Columns) {
        self.set_varying(row, true, |value, range, is_wide| {
            match cell_of(value).filter(|_| is_wide) {
                Some(cell) => range_of(cell).intersection(range),
                None => range,
            }
        });
    }

    #[inline(always)]
    fn set_varying(
        &mut self,
        row: &impl Columns,
        looks_up: bool,
        blur: impl Fn(Interval, Interval, bool) -> Interval,
    ) {
        for &(at, is_wide) in &self.varying {
            match self.groups[at] {
                Group::Column { column, reading, input } => self
                    .evaluator
                    .set(input, blur(reading.read(row.get(column)), self.ranges[at], is_wide)),
                Group::Lookup { lookup, ref parts, .. } => {
                    let (name, results) = self.lookups.look_up(lookup, looks_up.then_some(row));
                    self.lookups_are_dear |= looks_up && name.is_none();
                    parts
                        .iter()
                        .for_each(|&(part, input)| self.evaluator.set(input, results[part]));
                }
            }
        }
    }

    /// Whether rows of the current region may lie in different cells.
    pub fn has_cells(&self) -> bool {
        (1..=MAX_CELL_PARTS).contains(&self.cell_parts.len())
    }

    /// Names the row's cell: rows of one region with the same name have nearly the same inputs.
    #[inline(always)]
    pub fn cell(&mut self, row: &impl Columns) -> Option<u64> {
        let mut name = 0;
        for &(at, reading) in
            Some(&self.cell_parts).filter(|parts| parts.len() <= MAX_CELL_PARTS)?
        {
            let part = match reading {
                // The commonest weight needs no decoding.
                Some(Reading::Float8) => match row.get(at).and_then(<[u8]>::first_chunk) {
                    Some(&bytes) if f64::from_le_bytes(bytes).is_finite() => {
                        (u64::from_le_bytes(bytes) >> CELL_SHIFT) as u16
                    }
                    Some(_) => return None,
                    None => NULL_CELL,
                },
                Some(reading) => cell_of(reading.read(row.get(at)))?,
                None => self.lookups.look_up(at, Some(row)).0?,
            };
            name = name << u16::BITS | u64::from(part);
        }
        Some(name)
    }
}

/// So many names of 16 bits make one of 64.
const MAX_CELL_PARTS: usize = 4;
/// A cell holds the floats that share their sign, their exponent and one more bit, so that each
/// power of two has two cells.
const CELL_SHIFT: u32 = 51;
const NULL_CELL: u16 = u16::MAX;

/// The cell that holds all of `values`, if one does.
#[inline(always)]
fn cell_of(values: Interval) -> Option<u16> {
    let cell = |value: f64| (value.to_bits() >> CELL_SHIFT) as u16;
    match (values.null, values.nan) {
        (false, false) if values.low.is_finite() && cell(values.low) == cell(values.high) => {
            Some(cell(values.low))
        }
        _ => (values == Interval::NULL).then_some(NULL_CELL),
    }
}

fn range_of(cell: u16) -> Interval {
    if cell == NULL_CELL {
        return Interval::NULL;
    }
    let first = u64::from(cell) << CELL_SHIFT;
    Interval::point(f64::from_bits(first))
        .union(Interval::point(f64::from_bits(first | ((1 << CELL_SHIFT) - 1))))
}
