//! Takes the rows of one part from the first pass to the screen.

use quant::code::block::Centres;
use quant::code::{self, Bounds, Query};
use rank::Result;
use topk::{Band, Closeness, RowId, Screen};

use super::parts::{Part, Place};
use super::{Scan, first_pass};
use crate::batch::Kind;
use crate::page::ensure;
use crate::run::Region;

/// When more than one row in this many survives, the first pass alone is a poor guide to the
/// winners, so their columns are read at once.
const DENSE: usize = 16;
/// A part offers at once this many rows more than twice those that the query wants.
const EXTRA_OFFERS: usize = 8;
/// The origin of a row that cannot be marked as dead.
const NO_ORIGIN: u32 = u32::MAX;
/// Of a row whose vector says nothing, or has not been looked at.
const UNBOUNDED: Bounds = Bounds { lower: f32::NAN, estimate: f32::INFINITY, upper: f32::NAN };

#[derive(Clone, Copy)]
pub(super) struct Survivor {
    /// Its number in its run, or in the tail's batch.
    row: u32,
    /// Which of the scan's copied records is its own.
    record: u32,
    bounds: Bounds,
    /// How far its estimate lies outside the narrowest band known, or how close it is if there is none.
    promise: f32,
}

impl Survivor {
    #[inline]
    fn new(row: usize, bounds: Bounds) -> Self {
        Self { row: row as u32, record: 0, bounds, promise: f32::INFINITY }
    }

    /// False if the band shows that it cannot win.
    #[inline]
    fn escapes(&mut self, band: Band) -> bool {
        let Bounds { lower, estimate, upper } = self.bounds;
        if band != Band::NONE {
            let outside = (estimate - band.high as f32).max(band.low as f32 - estimate);
            self.promise = self.promise.min(outside);
        }
        !band.holds(lower.into(), upper.into())
    }
}

/// The rows that have been offered, so that none is offered again after a merge has moved it.
#[derive(Default)]
pub(super) struct Offered {
    rows: Vec<RowId>,
    /// So many of them are sorted, and may come again.
    sorted: usize,
}

impl Offered {
    pub fn expect_again(&mut self) {
        self.rows.sort_unstable();
        self.sorted = self.rows.len();
    }

    /// False if it was there.
    #[inline]
    fn insert(&mut self, row: RowId) -> Result<bool> {
        if self.rows[..self.sorted].binary_search(&row).is_ok() {
            return Ok(false);
        }
        self.rows.try_reserve(1)?;
        self.rows.push(row);
        Ok(true)
    }
}

impl Scan<'_> {
    /// Makes a part's region the screen's current one. `None` if none of its rows can win.
    fn enter(&self, screen: &mut Screen, part: &Part) -> Result<Option<Band>> {
        let columns =
            Region::decode(&self.directory[part.entry()])?.summaries(self.index.schema)?;
        Ok(screen.enter(topk::Region { columns: &columns, has_odd_vectors: part.has_odd_vectors }))
    }

    pub(super) fn read_part(&mut self, screen: &mut Screen, part: Part) -> Result<()> {
        let Some(band) = self.enter(screen, &part)? else { return Ok(()) };
        self.survivors.clear();
        let is_coded = match part.place {
            Place::Tail => self.bound_tail(screen, &part, band).map(|()| true)?,
            Place::Run { .. } => self.first_pass(screen, &part, band)?,
        };
        self.survivors.iter_mut().for_each(|survivor| _ = survivor.escapes(band));
        let is_dense = self.survivors.len() * DENSE > part.rows().len();
        if is_dense {
            self.sift(screen, &part, false)?;
        }
        // The tail's batch is reused while more of the tail is unread.
        if is_coded && self.view.tail.is_empty() && !self.is_approximate.get() {
            self.defer_unpromising(screen, &part)?;
        }
        if !is_dense {
            self.sift(screen, &part, false)?;
        }
        self.offer(screen, &part, band)
    }

    /// Finishes with survivors that were put off.
    pub(super) fn resume_part(&mut self, screen: &mut Screen, part: &Part) -> Result<()> {
        let Some(band) = self.enter(screen, part)? else { return Ok(()) };
        self.survivors.retain_mut(|survivor| survivor.escapes(band));
        self.sift(screen, part, false)?;
        self.offer(screen, part, band)
    }

    fn bound_tail(&mut self, screen: &mut Screen, part: &Part, band: Band) -> Result<()> {
        let numbers = Region::decode(&self.directory[part.entry()])?.centres;
        let usual_kind = self.usual_kind();
        let centres = self.centres.get(self.index.pages, &self.view, &self.query, numbers)?;
        screen.entries_read += part.rows().len();
        for (row, entry) in self.tail.entries().enumerate() {
            let bounds = match entry.kind == usual_kind {
                true => bound(&self.query, centres, entry.code),
                false => UNBOUNDED,
            };
            let mut survivor = Survivor::new(row, bounds);
            self.survivors.extend(survivor.escapes(band).then_some(survivor));
        }
        Ok(())
    }

    /// Finds the survivors of a run's part. False if its vectors have no codes to go by.
    fn first_pass(&mut self, screen: &mut Screen, part: &Part, band: Band) -> Result<bool> {
        let Place::Run { run, section } = part.place else { return Ok(false) };
        let mut rows = part.rows();
        let mut visible = None;
        if screen.has_policy() || part.has_odd_vectors {
            self.survivors.extend(rows.clone().map(|row| Survivor::new(row, UNBOUNDED)));
            self.sift(screen, part, screen.has_policy())?;
            screen.entries_read += self.survivors.len();
            let ends = self.survivors.first().zip(self.survivors.last());
            let Some((first, last)) = ends.filter(|_| !part.has_odd_vectors) else {
                return Ok(false);
            };
            rows = first.row as usize..last.row as usize + 1;
            visible = Some(std::mem::take(&mut self.survivors));
        } else {
            screen.entries_read += rows.len();
        }
        let (pages, run) = (self.index.pages, &self.runs[run as usize].run);
        let numbers = Region::decode(&self.directory[part.entry()])?.centres;
        let centres = self.centres.get(pages, &self.view, &self.query, numbers)?;
        let stretch = (run, &run.sections()[section as usize], rows);
        let Some(mut visible) = visible else {
            let keep = |row, bounds| self.survivors.push(Survivor::new(row, bounds));
            return first_pass::read(pages, stretch, (&self.query, centres), band, keep)
                .map(|()| true);
        };
        // Every row is bounded, so that not even the time taken follows a hidden row's vector.
        let mut next = visible.iter_mut().peekable();
        first_pass::read(pages, stretch, (&self.query, centres), Band::NONE, |row, bounds| {
            if let Some(survivor) = next.next_if(|survivor| survivor.row as usize == row) {
                survivor.bounds = bounds;
            }
        })?;
        visible.retain_mut(|survivor| survivor.escapes(band));
        self.survivors = visible;
        Ok(true)
    }

    /// Copies the survivors' records, and drops those that their flags or columns rule out.
    fn sift(&mut self, screen: &mut Screen, part: &Part, asks_policy: bool) -> Result<()> {
        let (index, survivors) = (self.index, &mut self.survivors);
        if let Place::Run { run, .. } = part.place {
            let number = |at: usize| survivors[at].row as usize;
            self.runs[run as usize].run.copy_rows(survivors.len(), number, &mut self.rows)?;
        }
        let has_row_bands = screen.has_row_bands();
        let mut kept = 0;
        for at in 0..survivors.len() {
            let mut survivor = Survivor { record: at as u32, ..survivors[at] };
            let row = match part.place {
                Place::Tail => self.tail.get(self.tail.places[survivor.row as usize]).row,
                Place::Run { .. } => self.rows.get(index, at)?,
            };
            let is_bounded = !survivor.bounds.upper.is_nan();
            if row.flags() & self.absent == 0
                && !screen.excludes(row.id())
                && self.keys.allow(part.open_keys, row)
                && !(asks_policy && screen.is_hidden(row.id(), &row))
                && (!(has_row_bands && is_bounded) || survivor.escapes(screen.row_band(&row)))
            {
                survivors[kept] = survivor;
                kept += 1;
            }
        }
        survivors.truncate(kept);
        Ok(())
    }

    /// Puts off all but the survivors that are likely to raise the threshold.
    fn defer_unpromising(&mut self, screen: &Screen, part: &Part) -> Result<()> {
        let Some(wanted) = screen.threshold().wanted() else { return Ok(()) };
        let limit = wanted.saturating_mul(2).saturating_add(EXTRA_OFFERS);
        // Where no band is known, the closest rows are the best guess.
        let order = |survivor: &Survivor| (survivor.promise, survivor.bounds.estimate);
        let mut promising: Vec<_> =
            self.survivors.iter().map(order).filter(|key| key.0 > 0.0).collect();
        let least = match promising.len() > limit {
            true => {
                let descending =
                    |a: &(f32, f32), b: &(f32, f32)| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1));
                *promising.select_nth_unstable_by(limit, descending).1
            }
            false => (0.0, 0.0),
        };
        let start = self.deferred_survivors.len();
        self.deferred_survivors.try_reserve(self.survivors.len())?;
        self.deferred_survivors
            .extend(self.survivors.extract_if(.., |survivor| order(survivor) < least));
        if self.deferred_survivors.len() > start {
            self.deferred.push((part.clone(), start..self.deferred_survivors.len()));
        }
        Ok(())
    }

    /// Reads the whole codes of sifted survivors, and offers those that may still win.
    fn offer(&mut self, screen: &mut Screen, part: &Part, band: Band) -> Result<()> {
        let (index, usual_kind) = (self.index, self.usual_kind());
        if let (Place::Run { run, section }, false) = (part.place, part.has_odd_vectors) {
            let numbers = Region::decode(&self.directory[part.entry()])?.centres;
            let centres = self.centres.get(index.pages, &self.view, &self.query, numbers)?;
            let run = &self.runs[run as usize].run;
            let survivors = std::cell::Cell::from_mut(&mut self.survivors[..]).as_slice_of_cells();
            let number = |at: usize| survivors[at].get().row as usize;
            run.read_codes(
                &run.sections()[section as usize],
                survivors.len(),
                number,
                |at, code| {
                    let bounds = bound(&self.query, centres, code);
                    survivors[at].set(Survivor { bounds, ..survivors[at].get() });
                },
            )?;
        }
        let has_row_bands = screen.has_row_bands();
        for survivor in &mut self.survivors {
            if !survivor.escapes(band) {
                continue;
            }
            let (kind, row, origin) = match part.place {
                Place::Tail => {
                    let entry = self.tail.get(self.tail.places[survivor.row as usize]);
                    (entry.kind, entry.row, NO_ORIGIN)
                }
                Place::Run { run, section } => {
                    let open = &self.runs[run as usize];
                    let origin =
                        (open.base + survivor.row as usize).try_into().unwrap_or(NO_ORIGIN);
                    let kind = open.run.sections()[section as usize].kind;
                    (kind, self.rows.get(index, survivor.record as usize)?, origin)
                }
            };
            let closeness = match kind == usual_kind {
                true if has_row_bands && !survivor.escapes(screen.row_band(&row)) => continue,
                true => {
                    ensure(survivor.bounds.lower <= survivor.bounds.upper, "a code is garbled")?;
                    between(survivor.bounds)
                }
                false => odd_closeness(&self.query, kind),
            };
            if self.offered.insert(row.id())? {
                screen.offer(row.id(), origin, &row, closeness);
            }
        }
        Ok(())
    }
}

/// What all four bits say. A code with a centre that its region does not list says nothing.
#[inline]
fn bound(query: &Query, centres: Centres, code: &[u8]) -> Bounds {
    let at = code::centre_of(code).wrapping_sub(centres.first);
    centres.terms.get(usize::from(at)).map_or(UNBOUNDED, |&centre| query.bounds(code, centre))
}

fn between(Bounds { lower, estimate, upper }: Bounds) -> Closeness {
    Closeness::Between { low: lower.into(), high: upper.into(), estimate: estimate.into() }
}

fn odd_closeness(query: &Query, kind: Kind) -> Closeness {
    let is_same = |dimensions: u16| usize::from(dimensions) == query.dimensions();
    match kind {
        Kind::Null => Closeness::Null,
        Kind::Zero(dimensions) if is_same(dimensions) => {
            query.bounds_of_zero().map_or(Closeness::NaN, between)
        }
        Kind::Extreme(dimensions) if is_same(dimensions) => Closeness::Unknown,
        _ => Closeness::OtherDimensions,
    }
}
