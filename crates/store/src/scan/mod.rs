//! Shows a search the rows of an index, the most promising regions first.
//!
//! The 1-bit codes of a region rule out most of its rows. Of the *survivors*, the few that look
//! like winners have their 4-bit codes read at once, and are offered, which raises the threshold.
//! The others are put off until the end, when a higher threshold rules out most of them too.

mod first_pass;
mod keys;
mod parts;
mod survivors;

use std::cell::Cell;
use std::collections::BinaryHeap;
use std::ops::Range;

use quant::code::{Direction, Query};
use quant::sketch::Metric;
use rank::Result;
use topk::{RowId, Screen, Summary};

use first_pass::CentreCache;
pub use keys::KeyValues;
use keys::Keys;
use parts::{Part, Place};
use survivors::{Offered, Sifting, Survivor};

use crate::Index;
use crate::batch::Batch;
use crate::row::{DEAD, DELETED};
use crate::run::{Region, Rows, Run};
use crate::view::{Reading, View};

/// One call of [`Scan::advance`] goes back to at most about this many survivors.
const SURVIVORS_AT_ONCE: usize = 1024;

struct OpenRun<'a> {
    run: Run<'a>,
    /// How many rows the runs before it have. With a row's number, this is the row's origin.
    base: usize,
}

pub struct Scan<'a> {
    index: Index<'a>,
    query: Query,
    keys: Keys<'a>,
    /// The flags of the rows to pass over.
    absent: u8,
    view: View,
    centres: CentreCache,
    /// Whether the view has runs that are not open yet.
    has_new_runs: bool,
    runs: Vec<OpenRun<'a>>,
    /// The latest rows that were read from the tail.
    tail: Batch<'a>,
    queue: BinaryHeap<Part>,
    /// The directory's entries for the parts.
    directory: Vec<u8>,
    /// Parts whose first pass is done, each with its stretch of `deferred_survivors`.
    deferred: Vec<(Part, Range<usize>)>,
    deferred_survivors: Vec<Survivor>,
    max_deferred: usize,
    /// Whether it is going back to the deferred survivors.
    is_catching_up: bool,
    /// An approximate search may stop at any point, so for it nothing is put off.
    is_approximate: Cell<bool>,
    /// Those of the current part, and their records.
    survivors: Vec<Survivor>,
    rows: Rows,
    sifting: Sifting,
    offered: Offered,
}

impl<'a> Scan<'a> {
    /// It finds at least the rows that are in the index now. A standby's snapshots may see rows
    /// that are marked as dead.
    pub fn new(
        index: Index<'a>,
        (query, metric): (&Direction, Metric),
        keys: &'a [&'a dyn KeyValues],
        memory_bytes: usize,
        is_standby: bool,
    ) -> Result<Self> {
        let view = View::new(index.pages)?;
        Ok(Self {
            index,
            query: Query::new(query, metric, view.meta.rotation),
            keys: Keys(keys),
            absent: if is_standby { DELETED } else { DELETED | DEAD },
            view,
            centres: CentreCache::default(),
            has_new_runs: true,
            runs: Vec::new(),
            tail: Batch::new(index.schema),
            queue: BinaryHeap::new(),
            directory: Vec::new(),
            deferred: Vec::new(),
            deferred_survivors: Vec::new(),
            // A growing vector may take twice the room that it uses.
            max_deferred: memory_bytes / 2 / size_of::<Survivor>(),
            is_catching_up: false,
            is_approximate: Cell::new(false),
            survivors: Vec::new(),
            rows: Rows::default(),
            sifting: Sifting::default(),
            offered: Offered::default(),
        })
    }

    /// As [`topk::Source::advance`].
    pub fn advance(&mut self, screen: &mut Screen) -> Result<bool> {
        self.index.pages.check_for_interrupts();
        let mut reading = Reading::Tail;
        self.step(screen, &mut reading).or_else(|error| {
            self.view.recover(self.index.pages, reading, error)?;
            self.forget_what_moved();
            Ok(true)
        })
    }

    /// Keeps `reading` up to date, in case it fails.
    fn step(&mut self, screen: &mut Screen, reading: &mut Reading) -> Result<bool> {
        if !self.view.tail.is_empty() {
            self.read_tail(screen)?;
            return Ok(true);
        }
        if self.has_new_runs {
            self.queue_new_runs(screen, reading)?;
        }
        if self.queue.peek().is_some_and(|next| !screen.threshold().admits(next.best)) {
            self.queue.clear();
        }
        let must_catch_up = self.queue.is_empty()
            || self.deferred_survivors.len() > self.max_deferred
            || self.is_approximate.get();
        if self.deferred.is_empty() || !(must_catch_up || self.is_catching_up) {
            self.is_catching_up = false;
            let Some(part) = self.queue.pop() else { return Ok(false) };
            *reading = self.reading(&part);
            self.read_part(screen, part)?;
        } else if std::mem::replace(&mut self.is_catching_up, true) {
            let end = self.deferred.last().map_or(0, |last| last.1.end);
            let target = end.saturating_sub(SURVIVORS_AT_ONCE);
            while let Some((part, stretch)) = self.deferred.pop_if(|last| last.1.end > target) {
                *reading = self.reading(&part);
                self.survivors.clear();
                self.survivors
                    .extend(self.deferred_survivors.drain(stretch.start..).take(stretch.len()));
                self.resume_part(screen, &part)?;
            }
        } else {
            screen.wants_fetches = true;
        }
        Ok(true)
    }

    fn reading(&self, part: &Part) -> Reading {
        match part.place {
            Place::Tail => Reading::Tail,
            Place::Run { run, .. } => Reading::Run(self.runs[run as usize].run.file.owner),
        }
    }

    /// Drops what is left to read of the tail and of the runs that are gone. Their rows come again,
    /// from where they are now.
    fn forget_what_moved(&mut self) {
        let (view, runs) = (&self.view, &self.runs);
        let remains = |part: &Part| match part.place {
            Place::Tail => false,
            Place::Run { run, .. } => view.has_run(runs[run as usize].run.file.owner),
        };
        self.queue.retain(remains);
        self.deferred.retain(|(part, _)| remains(part));
        self.deferred_survivors.truncate(self.deferred.last().map_or(0, |last| last.1.end));
        self.has_new_runs = true;
        self.offered.expect_again();
    }

    /// As [`topk::Source::frontier`].
    pub fn frontier(&self) -> Option<Vec<Summary<'_>>> {
        self.is_approximate.set(true);
        let is_known = self.view.tail.is_empty() && !self.has_new_runs && self.deferred.is_empty();
        let next = self.queue.peek().filter(|_| is_known)?;
        Region::decode(&self.directory[next.entry()]).ok()?.summaries(self.index.schema).ok()
    }

    /// Spares later scans some rows, given with their origins. An entry stands for one row for
    /// ever, so it does not matter whether the row's address has been reused.
    pub fn mark_dead(&self, rows: &mut [(u32, RowId)]) {
        rows.sort_unstable();
        for OpenRun { run, base } in &self.runs {
            let numbers = rows.iter().filter_map(|row| (row.0 as usize).checked_sub(*base));
            let own =
                numbers.filter(|&number| number < run.rows && base + number < u32::MAX as usize);
            // It fails if the run has been merged away, and the mark is only a hint.
            run.mark(own, DEAD).ok();
        }
    }
}
