//! Sealing the tail, merging runs, and VACUUM.
//!
//! Each step holds the maintenance lock, and publishes its result before the next begins. Searches
//! never wait for that lock, and an insert only does when the tail is full.

use rank::Result;
use topk::RowId;

use crate::Index;
use crate::batch::Batch;
use crate::centres::Means;
use crate::meta::{ListedRun, Meta};
use crate::run::Run;
use crate::tail::Item;
use crate::writer::Writer;

/// The largest run: about 450,000 rows of 384 dimensions. VACUUM rewrites one in about a second,
/// in which inserts do not fill the tail.
pub(crate) const MAX_RUN_WEIGHT: usize = 128 << 20;
/// The largest merge that an insert does, which keeps it to about a tenth of a second.
const MAX_INSERT_WEIGHT: usize = 24 << 20;
/// An insert merges runs once that makes the largest of them this many times larger. A row is then
/// rewritten four times on its way to the largest size, and a few runs of each size are waiting.
const GROWTH: usize = 4;
/// VACUUM rewrites a run once one row in this many is deleted.
const DELETED_WORTH_A_REWRITE: usize = 5;

/// What VACUUM reports.
#[derive(Default)]
pub struct Vacuumed {
    pub rows: usize,
    pub free_pages: usize,
}

impl<'a> Index<'a> {
    /// Takes one step under the maintenance lock. `None` if it did not get the lock.
    fn step<T>(
        self,
        waits: bool,
        mut work: impl FnMut(Writer<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut result = None;
        self.pages.exclusively(waits, &mut || {
            result = Some(work(Writer::new(self)?)?);
            Ok(())
        })?;
        Ok(result)
    }

    /// An insert's share of the maintenance.
    pub(crate) fn tidy(self, waits: bool, memory_bytes: usize) -> Result<()> {
        let limit = MAX_INSERT_WEIGHT.min(memory_bytes);
        self.step(waits, |writer| seal(writer, limit))?;
        self.step(false, |writer| {
            let chosen = smallest_worth_merging(&writer.runs, GROWTH, limit);
            merge(writer, &chosen, limit)
        })?;
        Ok(())
    }

    /// Marks the rows that `is_removed` picks, and returns how many. It asks about every row that
    /// was there at the start, some more than once. Between steps it calls `rest`, with no lock held.
    pub fn delete(
        self,
        memory_bytes: usize,
        is_removed: &mut dyn FnMut(RowId) -> bool,
        rest: &dyn Fn(),
    ) -> Result<usize> {
        // Rows that enter the tail from here on were not dead when VACUUM began.
        let horizon = Meta::read(self.pages)?.tail.end;
        self.step(true, |writer| seal(writer, MAX_RUN_WEIGHT.min(memory_bytes)))?;
        let (mut visited, mut total) = (foldhash::HashSet::default(), 0);
        // A merge may move unvisited rows into a new run, which is then visited in its turn.
        let mut visit_next = |mut writer: Writer| {
            let mut runs = writer.runs.iter_mut();
            let Some(run) =
                runs.find(|run| run.oldest <= horizon && visited.insert(run.file.owner))
            else {
                return Ok(false);
            };
            let (marked, deleted) = Run::open(self, run)?.delete(is_removed)?;
            total += marked;
            if std::mem::replace(&mut run.deleted, deleted) != deleted {
                writer.publish()?;
            }
            Ok(true)
        };
        while self.step(true, &mut visit_next)? == Some(true) {
            rest();
        }
        Ok(total)
    }

    /// Drops deleted rows, and merges runs further than inserts do.
    pub fn compact(self, memory_bytes: usize, rest: &dyn Fn()) -> Result<Vacuumed> {
        let limit = MAX_RUN_WEIGHT.min(memory_bytes);
        let horizon = Meta::read(self.pages)?.tail.end;
        self.step(true, |writer| seal(writer, limit))?;
        loop {
            let done = self.step(true, |writer| {
                let mut runs = writer.runs.clone();
                runs.retain(|run| run.oldest <= horizon);
                let mut chosen = smallest_worth_merging(&runs, 2, limit);
                if chosen.is_empty() {
                    let mut runs = runs.iter();
                    let sparse = runs.find(|run| run.deleted * DELETED_WORTH_A_REWRITE >= run.rows);
                    chosen.extend(sparse.map(|run| run.file.owner));
                }
                let rows = writer.runs.iter().map(|run| run.rows - run.deleted).sum();
                let vacuumed = Vacuumed { rows, free_pages: writer.free_pages() };
                merge(writer, &chosen, limit)?;
                Ok(chosen.is_empty().then_some(vacuumed))
            })?;
            match done.flatten() {
                Some(vacuumed) => return Ok(vacuumed),
                None => rest(),
            }
        }
    }
}

/// Turns the tail into runs of at most about `limit`.
fn seal(mut writer: Writer, limit: usize) -> Result<()> {
    let (index, meta) = (writer.index, writer.meta.clone());
    if meta.tail.is_empty() {
        return Ok(());
    }
    let (mut batch, mut means) = (Batch::new(index.schema), Means::read(index.pages, &meta)?);
    let mut unread = meta.tail.clone();
    while !unread.is_empty() {
        index.read_tail(&meta, &mut unread, |item| {
            match item {
                Item::Entry(entry) => batch.push(entry)?,
                Item::Sample(sample) => means.add(sample),
            }
            Ok(())
        })?;
        if batch.weight >= limit || unread.is_empty() {
            writer.write_run(&mut batch, meta.tail.start)?;
        }
    }
    writer.learn(&mut means)?;
    writer.keep_means(&means)?;
    writer.meta.tail.start = meta.tail.end;
    writer.publish()
}

/// The owners of as many of the smallest runs as together fit `limit`, and outweigh the largest of
/// them `growth` times. Near the limit twice will do, as there will be no later chance.
fn smallest_worth_merging(runs: &[ListedRun], growth: usize, limit: usize) -> Vec<u64> {
    let mut runs: Vec<_> = runs.iter().map(|run| (run.live_weight(), run.file.owner)).collect();
    runs.sort_unstable();
    let (mut total, mut count) = (0, 0);
    for (at, &(weight, _)) in runs.iter().enumerate() {
        total += weight;
        let growth = if 4 * total > 3 * limit { 2 } else { growth };
        // Runs of one generation differ a little in size, so half a run less will do.
        if at > 0 && total <= limit && 2 * total >= (2 * growth - 1) * weight {
            count = at + 1;
        }
    }
    runs[..count].iter().map(|run| run.1).collect()
}

/// Replaces the chosen runs by their live rows, in runs of at most about `limit`.
fn merge(mut writer: Writer, chosen: &[u64], limit: usize) -> Result<()> {
    let index = writer.index;
    let old: Vec<_> = writer.runs.extract_if(.., |run| chosen.contains(&run.file.owner)).collect();
    let Some(oldest) = old.iter().map(|run| run.oldest).min() else { return Ok(()) };
    let mut batch = Batch::new(index.schema);
    for run in &old {
        Run::open(index, run)?.for_each_entry(|entry| {
            if entry.row.flags() & crate::row::DELETED == 0 {
                batch.push(entry)?;
            }
            // `limit` was held against estimates, and splitting for a small excess would only
            // make the same merge look worthwhile again.
            if batch.weight > limit + limit / 8 {
                writer.write_run(&mut batch, oldest)?;
            }
            Ok(())
        })?;
    }
    writer.write_run(&mut batch, oldest)?;
    writer.publish()
}
