//! Writes new files to free pages, and publishes them. Only one session does so at a time.

use std::ops::Range;

use quant::code::Centre;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rank::Result;

use crate::Index;
use crate::batch::Batch;
use crate::bytes::Put;
use crate::centres::{Centres, Means};
use crate::file::{File, FileWriter, Sink};
use crate::meta::{ListedRun, META_BLOCK, Meta};
use crate::page::{PAYLOAD, Stamp, damaged};
use crate::run::Plan;

/// One step of maintenance. Nothing shows until [`Writer::publish`].
pub(crate) struct Writer<'a> {
    pub index: Index<'a>,
    /// The next meta page, but for the end of the tail, which inserts keep moving.
    pub meta: Meta,
    pub runs: Vec<ListedRun>,
    centres: Centres,
    /// In descending order.
    free: Vec<Range<u32>>,
}

impl<'a> Writer<'a> {
    pub fn new(index: Index<'a>) -> Result<Self> {
        let pages = index.pages;
        // An insert holds the meta page from adding a block until it has listed it.
        let (meta, count) = Stamp::META
            .read(pages, META_BLOCK, |payload| (Meta::decode(payload), pages.count()))?;
        let meta = meta?;
        let (runs, centres) = (ListedRun::read_all(pages, &meta)?, Centres::read(pages, &meta)?);
        let free = free_blocks(&meta, &runs, &centres, count)?;
        Ok(Self { index, meta, runs, centres, free })
    }

    pub fn free_pages(&self) -> usize {
        self.free.iter().map(|extent| extent.len()).sum()
    }

    /// Takes the lowest free blocks, and then new ones.
    fn allocate(&mut self, bytes: usize, is_contiguous: bool) -> File {
        let mut file = File { owner: self.meta.next_owner, bytes, extents: Vec::new() };
        self.meta.next_owner += 1;
        let mut wanted = bytes.div_ceil(PAYLOAD) as u32;
        while wanted > 0 {
            let least = if is_contiguous { wanted as usize } else { 1 };
            let Some(free) = self.free.iter_mut().rfind(|free| free.len() >= least) else {
                self.index.pages.check_for_interrupts();
                let added = self.index.pages.extend(wanted);
                match self.free.first_mut() {
                    Some(last) if last.end == added.start => last.end = added.end,
                    _ => self.free.insert(0, added),
                }
                continue;
            };
            let taken = free.start..free.end.min(free.start + wanted);
            (free.start, wanted) = (taken.end, wanted - taken.len() as u32);
            match file.extents.last_mut() {
                Some(last) if last.end == taken.start => last.end = taken.end,
                _ => file.extents.push(taken),
            }
        }
        file
    }

    fn write_file(&mut self, bytes: &[u8]) -> Result<File> {
        let file = self.allocate(bytes.len(), true);
        FileWriter::new(self.index.pages, &file).write(bytes)?;
        Ok(file)
    }

    /// Turns the entries of `batch`, if there are any, into a run, and empties it.
    pub fn write_run(&mut self, batch: &mut Batch, oldest: usize) -> Result<()> {
        if batch.places.is_empty() {
            return Ok(());
        }
        let plan = Plan::new(self.index, batch)?;
        let file = self.allocate(plan.bytes(), false);
        plan.write(&mut FileWriter::new(self.index.pages, &file))?;
        let (rows, weight) = (batch.places.len(), batch.weight);
        self.runs.push(ListedRun { file, rows, deleted: 0, weight, oldest });
        batch.clear();
        Ok(())
    }

    pub fn newest_centre(&self, dimensions: usize) -> Result<Centre> {
        self.centres.newest(self.index.pages, dimensions)
    }

    /// Takes the means that are ready, and makes a centre of each that has moved far enough. A row
    /// is in one mean only, so its noise cannot be averaged away.
    pub fn learn(&mut self, means: &mut Means) -> Result<()> {
        let known = self.centres.0.len();
        for mean in means.0.extract_if(.., |mean| mean.is_ready()) {
            let Ok(number) = u16::try_from(self.centres.0.len() + 1) else { continue };
            let (dimensions, secret) = (mean.sums.len(), self.index.pages.secret());
            let centre =
                mean.into_centre(number, self.meta.rotation, &mut StdRng::from_seed(secret));
            let current = self.newest_centre(dimensions)?;
            if current.number == 0 || current.is_far_from(&centre) {
                let mut bytes = Vec::new();
                bytes.put_list(&centre.rotated);
                let file = self.write_file(&bytes)?;
                self.centres.0.push((dimensions, file));
            }
        }
        if self.centres.0.len() > known {
            self.meta.centres = self.write_file(&self.centres.encode())?;
        }
        Ok(())
    }

    pub fn keep_means(&mut self, means: &Means) -> Result<()> {
        self.meta.means = self.write_file(&means.encode())?;
        Ok(())
    }

    pub fn publish(mut self) -> Result<()> {
        self.meta.runs = self.write_file(&ListedRun::encode_all(&self.runs))?;
        Meta::update(self.index.pages, |meta, _| {
            // The tail keeps its blocks, since an insert could not find them again among the free ones.
            let mut tail_blocks = std::mem::take(&mut meta.tail_blocks);
            tail_blocks.rotate_left(self.meta.tail.start / PAYLOAD - meta.tail.start / PAYLOAD);
            let tail = self.meta.tail.start..meta.tail.end;
            *meta = Meta { tail, tail_blocks, ..self.meta.clone() };
            Ok(())
        })
    }
}

/// The blocks that the meta page does not lead to, in descending order.
pub(crate) fn free_blocks(
    meta: &Meta,
    runs: &[ListedRun],
    centres: &Centres,
    count: u32,
) -> Result<Vec<Range<u32>>> {
    let files = meta.files().chain(runs.iter().map(|run| &run.file));
    let files = files.chain(centres.0.iter().map(|centre| &centre.1));
    let mut used: Vec<_> = files.flat_map(|file| file.extents.iter().cloned()).collect();
    let singles = meta.tail_blocks.iter().chain(&[META_BLOCK]);
    used.extend(singles.map(|&block| block..block.saturating_add(1)));
    used.sort_unstable_by_key(|extent| std::cmp::Reverse(extent.start));
    let (mut free, mut end) = (Vec::new(), count);
    for extent in used {
        if extent.end > end || extent.is_empty() {
            let block = extent.end.saturating_sub(1);
            return Err(damaged(format_args!("block {block} is missing, or is used twice")));
        }
        free.extend((extent.end < end).then_some(extent.end..end));
        end = extent.start;
    }
    Ok(free)
}
