//! Bounds the rank of regions and of rows, and keeps the rows that may still win.

use bound::{Evaluator, Id, Interval, Tree, Zone};
use serde::{Deserialize, Serialize};

use crate::band::Band;
use crate::inputs::{Columns, Inputs, Lookups, Summary};
use crate::rank::{Key, Rank};
use crate::row_set::{RowId, RowSet};
use crate::threshold::Threshold;

/// A query's sort keys and filter, as far as they can be bounded.
#[derive(Serialize, Deserialize)]
pub struct Formula {
    pub tree: Tree,
    pub keys: Vec<Key>,
    /// No row passes the query's filter unless this is true.
    pub filter: Option<Id>,
}

/// Any set of rows of an index.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    /// One for each column of the index. That of the vector is not read.
    pub columns: &'a [Summary<'a>],
    /// Whether a row's closeness may be other than [`Closeness::Between`].
    pub has_odd_vectors: bool,
}

/// What an index says about the closeness of one row to the query.
#[derive(Clone, Copy, Debug)]
pub enum Closeness {
    Between {
        low: f64,
        high: f64,
        estimate: f64,
    },
    /// The row has no vector.
    Null,
    /// As the cosine with a zero vector is.
    NaN,
    Unknown,
    /// Computing the distance raises an error.
    OtherDimensions,
}

/// A row that is worth fetching unless better ones turn up.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub row: RowId,
    /// Where the source found it.
    pub origin: u32,
    pub bound: Rank,
    pub estimate: Rank,
}

/// The band of the rows in one cell of a region.
#[derive(Clone, Copy)]
struct Cell {
    name: u64,
    /// Counts the regions that were entered.
    region: u32,
    /// How many of its rows have been seen, until its band is found.
    rows: u32,
    band: Band,
}

/// More never pay, and would make allocations too large to be sure of.
const MAX_CANDIDATES: usize = 100_000;
/// The list of candidates grows by at least this many.
const LEAST_GROWTH: usize = 256;
const CELLS: usize = 256;
/// Finding a band costs about as much as bounding this many rows one by one.
const ROWS_WORTH_A_BAND: u32 = 3;

pub struct Screen<'a> {
    formula: &'a Formula,
    inputs: Inputs<'a>,
    /// The closeness that usable vectors can have to this query.
    possible: Interval,
    /// Whether a row that raises an error ranks last, as it does below a join that may discard it.
    defers_errors: bool,
    pub(crate) threshold: Threshold,
    pub(crate) candidates: Vec<Candidate>,
    pub(crate) max_candidates: usize,
    /// Only these rows can pass the filter.
    pub(crate) allowed: Option<RowSet>,
    /// The band of the latest region.
    band: Band,
    regions: u32,
    cells: Vec<Cell>,
    /// The source adds the entries whose vectors it has looked at.
    pub entries_read: usize,
    /// The source sets this to have the likeliest candidates fetched as soon as it returns.
    pub wants_fetches: bool,
}

impl<'a> Screen<'a> {
    pub fn new(
        formula: &'a Formula,
        lookups: &'a mut dyn Lookups,
        zone: &'a dyn Zone,
        possible: Interval,
        threshold: Threshold,
        defers_errors: bool,
        memory_bytes: usize,
    ) -> Self {
        Self {
            formula,
            inputs: Inputs::new(Evaluator::new(&formula.tree, zone), lookups),
            possible,
            defers_errors,
            threshold,
            candidates: Vec::new(),
            max_candidates: (memory_bytes / size_of::<Candidate>()).min(MAX_CANDIDATES),
            allowed: None,
            band: Band::NONE,
            regions: 0,
            cells: Vec::new(),
            entries_read: 0,
            wants_fetches: false,
        }
    }

    pub fn threshold(&self) -> &Threshold {
        &self.threshold
    }

    /// Whether the source should return, so that the search can fetch some candidates.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.candidates.len() >= self.max_candidates
    }

    /// No row of the region ranks higher. `None` if none can pass the filter. It stays true, so a
    /// source can queue regions by it, and drop one once the threshold no longer admits it.
    /// Like [`Screen::enter`], it makes the region the current one.
    pub fn best(&mut self, region: Region) -> Option<Rank> {
        self.set_region(region);
        // Under row security, whether a hidden row has an odd vector must make no difference.
        self.bound(match region.has_odd_vectors || self.has_policy() {
            true => self.any_closeness(),
            false => self.possible,
        })
    }

    /// Makes a region the current one, for the rows that follow. `None` if none of them can win.
    pub fn enter(&mut self, region: Region) -> Option<Band> {
        self.best(region).filter(|&best| self.threshold.admits(best))?;
        self.band = self.find_band(self.band);
        Some(self.band)
    }

    /// Makes a region the current one without finding its band, which does not pay for a row or two.
    pub fn set_region(&mut self, region: Region) {
        self.inputs.set_region(region.columns);
        self.regions += 1;
    }

    /// Whether [`Screen::row_band`] can be narrower than the current region's band.
    pub fn has_row_bands(&self) -> bool {
        self.inputs.has_cells()
    }

    /// The band of a row of the current region, going by its own columns. Rows with nearly the same
    /// columns share one, so this mostly costs a look-up in a small table.
    #[inline(always)]
    pub fn row_band(&mut self, row: &impl Columns) -> Band {
        let Some(name) = self.inputs.cell(row) else { return Band::NONE };
        let at = (name.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - CELLS.ilog2())) as usize;
        match self.cells.get(at) {
            Some(cell)
                if (cell.name, cell.region, cell.rows)
                    == (name, self.regions, ROWS_WORTH_A_BAND) =>
            {
                cell.band
            }
            _ => self.count_in_cell(at, name, row),
        }
    }

    #[inline(never)]
    fn count_in_cell(&mut self, at: usize, name: u64, row: &impl Columns) -> Band {
        self.cells.resize(CELLS, Cell { name: 0, region: 0, rows: 0, band: Band::NONE });
        let cell = self.cells[at];
        let rows = match cell.name == name {
            true if cell.region == self.regions => cell.rows + 1,
            // A cell that earned a band in an earlier region is likely to again.
            true if cell.rows == ROWS_WORTH_A_BAND => ROWS_WORTH_A_BAND,
            _ => 1,
        };
        self.cells[at] = Cell { name, region: self.regions, rows, ..cell };
        if rows < ROWS_WORTH_A_BAND {
            return Band::NONE;
        }
        self.inputs.set_cell(row);
        self.cells[at].band = self.find_band(if cell.name == name { cell.band } else { self.band });
        self.cells[at].band
    }

    /// Whether the source must ask [`Screen::is_hidden`] before it looks at a row's vector.
    #[inline]
    pub fn has_policy(&self) -> bool {
        self.inputs.lookups.has_policy()
    }

    /// Whether row security hides a row. It may read the table, so the source must hold no lock.
    #[inline]
    pub fn is_hidden(&mut self, id: RowId, row: &impl Columns) -> bool {
        self.inputs.lookups.is_hidden(id, row)
    }

    /// Whether [`Screen::excludes`] may be true.
    pub fn has_bitmap(&self) -> bool {
        self.allowed.is_some()
    }

    /// Whether another index has shown that a row cannot pass the filter.
    #[inline]
    pub fn excludes(&self, id: RowId) -> bool {
        self.allowed.as_ref().is_some_and(|allowed| !allowed.may_hold(id))
    }

    /// Whether a row of the current region may win.
    #[inline]
    pub fn may_win(&mut self, row: &impl Columns, low: f64, high: f64) -> bool {
        self.inputs.set_row(row);
        !self.loses(Interval::new(low, high).intersection(self.possible))
    }

    /// Keeps a row of the current region as a candidate if it may win. `origin` comes back to the
    /// source if the row turns out to be dead.
    pub fn offer(&mut self, id: RowId, origin: u32, row: &impl Columns, closeness: Closeness) {
        if self.excludes(id) {
            return;
        }
        let range = match closeness {
            Closeness::Between { low, high, .. } => {
                Interval::new(low, high).intersection(self.possible)
            }
            Closeness::Null => Interval::NULL,
            Closeness::NaN => Interval::NAN,
            Closeness::Unknown | Closeness::OtherDimensions => self.any_closeness(),
        };
        if self.inputs.lookups_are_dear {
            self.inputs.set_row_without_lookups(row);
            if self.loses(range) {
                return;
            }
        }
        self.inputs.set_row(row);
        // A row with other dimensions is sure to fail only if no branch of the formula avoids the distance.
        let fails = matches!(closeness, Closeness::OtherDimensions)
            && self.defers_errors
            && !self.formula.tree.has_branches();
        let bound = self.bound(range).map(|bound| if fails { Rank::FAILED } else { bound });
        let Some(bound) = bound.filter(|&bound| self.threshold.admits(bound)) else { return };
        let estimate = match closeness {
            Closeness::Between { estimate, .. } => {
                self.bound(Interval::point(estimate)).unwrap_or(Rank::FAILED)
            }
            _ => bound,
        };
        // It doubles up to its limit, and past that has room for only the rest of a source's block.
        if self.candidates.len() == self.candidates.capacity() {
            let room = self.max_candidates.saturating_sub(self.candidates.len());
            self.candidates.reserve_exact(self.candidates.len().min(room).max(LEAST_GROWTH));
        }
        self.candidates.push(Candidate { row: id, origin, bound, estimate });
    }

    /// How many times PostgreSQL has evaluated a part of the formula, and how many of those read the table.
    pub(crate) fn lookup_work(&self) -> (usize, usize) {
        self.inputs.lookups.work()
    }

    /// Whether a row of the region could win if it were no closer than `limit`.
    pub(crate) fn may_win_within(&mut self, region: Region, limit: f64) -> bool {
        self.set_region(region);
        !self.loses(Interval {
            low: self.possible.low,
            high: limit.max(self.possible.low),
            ..self.any_closeness()
        })
    }

    /// The closeness that a row of the region must exceed to win.
    pub(crate) fn closeness_needed(&mut self, region: Region) -> f64 {
        let band = self.enter(region).unwrap_or(Band::ALL);
        if band.low == f64::NEG_INFINITY {
            band.high.min(self.possible.high)
        } else {
            self.possible.low
        }
    }

    /// Vectors of extreme length can exceed what is possible for others, except in their cosine.
    fn any_closeness(&self) -> Interval {
        let extreme = |end: f64| if end.abs() > 1.0 { end * f64::INFINITY } else { end };
        Interval {
            low: extreme(self.possible.low),
            high: extreme(self.possible.high),
            ..Interval::ANY
        }
    }

    fn find_band(&mut self, hint: Band) -> Band {
        Band::find(self.possible, hint, |low, high| self.loses(Interval::new(low, high)))
    }

    #[inline]
    fn loses(&mut self, closeness: Interval) -> bool {
        self.bound(closeness).is_none_or(|bound| !self.threshold.admits(bound))
    }

    /// The highest rank under the current inputs. `None` if the filter cannot pass.
    #[inline]
    fn bound(&mut self, closeness: Interval) -> Option<Rank> {
        self.inputs.set_closeness(closeness);
        let evaluator = &mut self.inputs.evaluator;
        evaluator.update();
        if self.formula.filter.is_some_and(|filter| !evaluator.get(filter).may_be_true()) {
            return None;
        }
        let mut rank = Rank::EVEN;
        for (position, key) in self.formula.keys.iter().enumerate() {
            key.set_bound(&mut rank, position, evaluator.get(key.node));
        }
        Some(rank)
    }
}
