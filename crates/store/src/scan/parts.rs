//! Parts: the wanted rows of one region, or of the tail. A scan queues them by their best rank.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use rank::Result;
use topk::{Rank, Screen};

use super::{OpenRun, Scan};
use crate::batch::Kind;
use crate::page::ensure;
use crate::run::{Region, Run};
use crate::tail::Item;
use crate::view::Reading;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Tail,
    Run { run: u32, section: u32 },
}

#[derive(Clone)]
pub(super) struct Part {
    pub best: Rank,
    pub place: Place,
    rows: Range<u32>,
    entry: Range<u32>,
    /// A bit for each key column in which its rows must still be tested.
    pub open_keys: u32,
    pub has_odd_vectors: bool,
}

impl Part {
    pub fn rows(&self) -> Range<usize> {
        self.rows.start as usize..self.rows.end as usize
    }

    /// Where its region's entry is in the scan's copy of the directory.
    pub fn entry(&self) -> Range<usize> {
        self.entry.start as usize..self.entry.end as usize
    }

    /// Among equals, parts are read in the order of their pages.
    fn priority(&self) -> (Rank, Reverse<(u32, u32)>) {
        (self.best, Reverse((self.entry.start, self.rows.start)))
    }
}

impl Ord for Part {
    fn cmp(&self, other: &Self) -> Ordering {
        self.priority().cmp(&other.priority())
    }
}

impl PartialOrd for Part {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Part {}

fn narrow(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

impl Scan<'_> {
    /// The kind of the vectors that the query can be held against.
    pub(super) fn usual_kind(&self) -> Kind {
        Kind::Coded(self.query.dimensions() as u16)
    }

    /// Copies the tail's next rows. A tail of the usual length is read at once, and queued.
    pub(super) fn read_tail(&mut self, screen: &mut Screen) -> Result<()> {
        let (index, view) = (self.index, &mut self.view);
        self.tail.clear();
        index.read_tail(&view.meta, &mut view.tail, |item| match item {
            Item::Entry(entry)
                if self.keys.allow(u32::MAX, entry.row)
                    && !(screen.has_policy() && screen.is_hidden(entry.row.id(), &entry.row)) =>
            {
                self.tail.push(entry)
            }
            _ => Ok(()),
        })?;
        if self.tail.places.is_empty() {
            return Ok(());
        }
        let start = self.directory.len();
        self.directory.extend(Region::encode(index.schema, 0, self.tail.entries()));
        let columns = Region::decode(&self.directory[start..])?.summaries(index.schema)?;
        let has_odd_vectors = self.tail.places.iter().any(|place| place.kind != self.usual_kind());
        let Some(best) = screen.best(topk::Region { columns: &columns, has_odd_vectors }) else {
            return Ok(());
        };
        let (rows, entry) =
            (narrow(0..self.tail.places.len()), narrow(start..self.directory.len()));
        let part = Part { best, place: Place::Tail, rows, entry, open_keys: 0, has_odd_vectors };
        if !self.view.tail.is_empty() {
            return self.read_part(screen, part);
        }
        self.queue.push(part);
        Ok(())
    }

    pub(super) fn queue_new_runs(
        &mut self,
        screen: &mut Screen,
        reading: &mut Reading,
    ) -> Result<()> {
        // Runs that were open before the view moved on.
        let known: foldhash::HashSet<_> =
            self.runs.iter().map(|open| open.run.file.owner).collect();
        for at in 0..self.view.runs.len() {
            let listed = &self.view.runs[at];
            if !known.contains(&listed.file.owner) {
                self.index.pages.check_for_interrupts();
                *reading = Reading::Run(listed.file.owner);
                let base = self.runs.last().map_or(0, |last| last.base + last.run.rows);
                self.runs.push(OpenRun { run: Run::open(self.index, listed)?, base });
                self.queue_last_run(screen)?;
            }
        }
        self.has_new_runs = false;
        Ok(())
    }

    fn queue_last_run(&mut self, screen: &mut Screen) -> Result<()> {
        let (index, usual_kind, number) = (self.index, self.usual_kind(), self.runs.len() - 1);
        let run = &self.runs[number].run;
        for (at, section) in run.sections().iter().enumerate() {
            let place = Place::Run { run: number as u32, section: at as u32 };
            let has_odd_vectors = section.kind != usual_kind;
            self.keys.find(index, run, (section.rows.clone(), 0), &mut |mut wanted, settled| {
                let first = self.directory.len();
                run.copy_regions(section, &wanted, &mut self.directory)?;
                for start in (first..self.directory.len()).step_by(run.region_bytes()) {
                    let entry = start..start + run.region_bytes();
                    let region = Region::decode(&self.directory[entry.clone()])?;
                    ensure(region.rows.contains(&wanted.start), "a run's regions leave a gap")?;
                    let rows = wanted.start..wanted.end.min(region.rows.end);
                    wanted.start = rows.end;
                    let columns = region.summaries(index.schema)?;
                    let Some(open_keys) = self.keys.open_in(settled, &columns) else { continue };
                    let best = screen.best(topk::Region { columns: &columns, has_odd_vectors });
                    let Some(best) = best.filter(|&best| screen.threshold().admits(best)) else {
                        continue;
                    };
                    for first in rows.clone().step_by(run.portion_rows()) {
                        let rows = narrow(first..rows.end.min(first + run.portion_rows()));
                        let entry = narrow(entry.clone());
                        self.queue.try_reserve(1)?;
                        self.queue.push(Part {
                            best,
                            place,
                            rows,
                            entry,
                            open_keys,
                            has_odd_vectors,
                        });
                    }
                }
                ensure(wanted.is_empty(), "a run's regions leave a gap")
            })?;
        }
        Ok(())
    }
}
