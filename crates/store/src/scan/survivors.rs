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
    fn new(row: usize, bounds: Bounds, band: Band) -> Self {
        let mut survivor = Self { row: row as u32, record: 0, bounds, promise: f32::INFINITY };
        survivor.weigh(band);
        survivor
    }

    #[inline]
    fn weigh(&mut self, band: Band) {
        let (above, below) =
            (self.bounds.estimate - band.high as f32, band.low as f32 - self.bounds.estimate);
        let outside = if below > above { below } else { above };
        self.promise = if outside < self.promise { outside } else { self.promise };
    }

    /// Greater for a likelier winner. Where no band is known, the closest is the best guess.
    /// `None` if its estimate would not win.
    #[inline]
    fn priority(&self) -> Option<u64> {
        // The bits of floats sort as the floats do, once those of the negative ones are reversed.
        let bits = self.bounds.estimate.to_bits();
        let estimate = if self.bounds.estimate < 0.0 { !bits } else { bits | 1 << 31 };
        (self.promise > 0.0).then(|| u64::from(self.promise.to_bits()) << 32 | u64::from(estimate))
    }

    /// False if the band shows that it cannot win.
    #[inline]
    fn escapes(&self, band: Band) -> bool {
        !((band.low <= self.bounds.lower.into()) & (f64::from(self.bounds.upper) <= band.high))
    }
}

/// Drops the survivors that lie within the band. It has no branch to mispredict, as `retain` has.
fn narrow(survivors: &mut Vec<Survivor>, band: Band) {
    let mut kept = 0;
    for at in 0..survivors.len() {
        survivors[kept] = survivors[at];
        kept += usize::from(survivors[kept].escapes(band));
    }
    survivors.truncate(kept);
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

/// How many survivors have had their records read lately, and how many that left.
#[derive(Default)]
pub(super) struct Sifting {
    read: usize,
    kept: usize,
}

impl Sifting {
    fn count(&mut self, read: usize, kept: usize) {
        if read > 0 {
            (self.read, self.kept) = (self.read / 2 + read, self.kept / 2 + kept);
        }
    }

    /// A record costs about half as much to read as a whole code, which rules out most survivors.
    fn pays(&self, screen: &Screen, part: &Part) -> bool {
        part.open_keys != 0 || screen.has_row_bands() || 2 * self.kept < self.read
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
        let is_dense = self.survivors.len() * DENSE > part.rows().len();
        let is_sifted = is_dense && self.sifting.pays(screen, &part);
        if is_sifted {
            self.sift(screen, &part, false)?;
        }
        // The tail's batch is reused while more of the tail is unread.
        if is_coded && self.view.tail.is_empty() && !self.is_approximate.get() {
            self.defer_unpromising(screen, &part)?;
        }
        self.finish_part(screen, &part, band, is_sifted)
    }

    /// Finishes with survivors that were put off.
    pub(super) fn resume_part(&mut self, screen: &mut Screen, part: &Part) -> Result<()> {
        let Some(band) = self.enter(screen, part)? else { return Ok(()) };
        narrow(&mut self.survivors, band);
        self.finish_part(screen, part, band, false)
    }

    /// Reads the survivors' records and whole codes, first whichever should rule out more of them.
    fn finish_part(
        &mut self,
        screen: &mut Screen,
        part: &Part,
        band: Band,
        is_sifted: bool,
    ) -> Result<()> {
        let sifts_first = !is_sifted && self.sifting.pays(screen, part);
        if sifts_first {
            self.sift(screen, part, false)?;
        }
        self.refine(part, band)?;
        match is_sifted || sifts_first {
            true => self.offer(screen, part),
            false => self.sift(screen, part, false).and_then(|()| self.offer(screen, part)),
        }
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
            let survivor = Survivor::new(row, bounds, band);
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
            self.survivors
                .extend(rows.clone().map(|row| Survivor::new(row, UNBOUNDED, Band::NONE)));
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
            let keep = |row, bounds| self.survivors.push(Survivor::new(row, bounds, band));
            return first_pass::read(pages, stretch, (&self.query, centres), band, keep)
                .map(|()| true);
        };
        // Every row is bounded, so that not even the time taken follows a hidden row's vector.
        let mut next = visible.iter_mut().peekable();
        first_pass::read(pages, stretch, (&self.query, centres), Band::NONE, |row, bounds| {
            if let Some(survivor) = next.next_if(|survivor| survivor.row as usize == row) {
                *survivor = Survivor::new(row, bounds, band);
            }
        })?;
        narrow(&mut visible, band);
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
            {
                let band =
                    if has_row_bands && is_bounded { screen.row_band(&row) } else { Band::NONE };
                survivor.weigh(band);
                survivors[kept] = survivor;
                kept += usize::from(survivor.escapes(band));
            }
        }
        self.sifting.count(survivors.len(), kept);
        survivors.truncate(kept);
        Ok(())
    }

    /// Puts off all but the survivors that are likely to raise the threshold.
    fn defer_unpromising(&mut self, screen: &Screen, part: &Part) -> Result<()> {
        let Some(wanted) = screen.threshold().wanted() else { return Ok(()) };
        let limit = wanted.saturating_mul(2).saturating_add(EXTRA_OFFERS);
        let mut promising: Vec<_> = self.survivors.iter().filter_map(Survivor::priority).collect();
        let least = match promising.len().checked_sub(limit) {
            Some(rest) => *promising.select_nth_unstable(rest).1,
            None => 0,
        };
        let start = self.deferred_survivors.len();
        self.deferred_survivors.try_reserve(self.survivors.len())?;
        self.survivors.retain(|survivor| {
            let is_promising = survivor.priority() >= Some(least);
            if !is_promising {
                self.deferred_survivors.push(*survivor);
            }
            is_promising
        });
        if self.deferred_survivors.len() > start {
            self.deferred.push((part.clone(), start..self.deferred_survivors.len()));
        }
        Ok(())
    }

    /// Reads the survivors' whole codes, and drops those that then lie within the band.
    fn refine(&mut self, part: &Part, band: Band) -> Result<()> {
        let index = self.index;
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
        narrow(&mut self.survivors, band);
        Ok(())
    }

    /// The survivors must have been sifted and refined.
    fn offer(&mut self, screen: &mut Screen, part: &Part) -> Result<()> {
        let (index, usual_kind) = (self.index, self.usual_kind());
        let has_row_bands = screen.has_row_bands();
        for survivor in &self.survivors {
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
