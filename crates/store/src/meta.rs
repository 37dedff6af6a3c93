//! The meta page, and the list of runs that it leads to.

use std::ops::Range;

use quant::code::Rotation;
use rank::Result;

use crate::bytes::{Bytes, Put};
use crate::file::File;
use crate::page::{Change, PAYLOAD, Page, Pages, Stamp, ensure};

pub(crate) const META_BLOCK: u32 = 0;
/// What the meta page has room to list, beside its other fields: 15 MB of entries.
pub(crate) const MAX_TAIL_PAGES: usize = 1900;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Meta {
    pub rotation: Rotation,
    /// The owner of the next file.
    pub next_owner: u64,
    /// These three have one extent each, so that the meta page can always hold them.
    pub runs: File,
    pub centres: File,
    pub means: File,
    /// The tail is this part of an endless stream of entries. A position names a moment, too.
    pub tail: Range<usize>,
    /// The block that holds the tail's start, those that follow it, and then some to spare.
    pub tail_blocks: Vec<u32>,
}

impl Meta {
    pub fn new(rotation: Rotation) -> Self {
        Self {
            rotation,
            next_owner: Stamp::FIRST_FILE_OWNER,
            runs: File::default(),
            centres: File::default(),
            means: File::default(),
            tail: 0..0,
            tail_blocks: Vec::new(),
        }
    }

    pub fn read(pages: &dyn Pages) -> Result<Self> {
        Stamp::META.read(pages, META_BLOCK, Self::decode)?
    }

    pub fn decode(payload: &[u8]) -> Result<Self> {
        let bytes = &mut Bytes(payload);
        let meta = Self {
            rotation: Rotation(bytes.get()?),
            next_owner: bytes.get()?,
            tail: bytes.get::<u64>()? as usize..bytes.get::<u64>()? as usize,
            runs: File::decode(bytes)?,
            centres: File::decode(bytes)?,
            means: File::decode(bytes)?,
            tail_blocks: bytes.list()?,
        };
        let (tail, blocks) = (&meta.tail, &meta.tail_blocks);
        let is_sound = (tail.start..isize::MAX as usize).contains(&tail.end)
            && (meta.tail_pages_to(tail.end)..=MAX_TAIL_PAGES).contains(&blocks.len())
            && !blocks.contains(&META_BLOCK)
            && meta.next_owner < i64::MAX as u64
            && meta.files().all(|file| file.extents.len() <= 1);
        ensure(is_sound, "the meta page contradicts itself")?;
        Ok(meta)
    }

    /// Fills a page.
    pub fn encode(&self, page: &mut Page) {
        let mut bytes = Vec::with_capacity(256);
        for number in
            [self.rotation.0, self.next_owner, self.tail.start as u64, self.tail.end as u64]
        {
            bytes.put(number);
        }
        self.files().for_each(|file| file.encode(&mut bytes));
        bytes.put_list(&self.tail_blocks);
        page.fill(0);
        Stamp::META.put(page)[..bytes.len()].copy_from_slice(&bytes);
    }

    /// Changes the meta page, together with the pages that `edit` changes.
    pub fn update(
        pages: &dyn Pages,
        mut edit: impl FnMut(&mut Self, &mut dyn Change) -> Result<()>,
    ) -> Result<()> {
        pages.change(&mut |change| {
            let mut meta = Self::decode(Stamp::META.check(META_BLOCK, change.page(META_BLOCK))?)?;
            edit(&mut meta, change)?;
            meta.encode(change.page(META_BLOCK));
            Ok(())
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        [&self.runs, &self.centres, &self.means].into_iter()
    }

    /// How many blocks the tail needs to reach a position.
    pub fn tail_pages_to(&self, end: usize) -> usize {
        end.div_ceil(PAYLOAD) - self.tail.start / PAYLOAD
    }

    /// Runs `work`, which reads pages that this meta page leads to. If those have been reused, it
    /// reads the meta page again and starts over.
    pub fn retrying<T>(
        &mut self,
        pages: &dyn Pages,
        mut work: impl FnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let error = match work(self) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let newer = Self::read(pages)?;
            if newer.next_owner == self.next_owner {
                return Err(error);
            }
            *self = newer;
            pages.check_for_interrupts();
        }
    }
}

/// A run, as the list of runs has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ListedRun {
    pub file: File,
    pub rows: usize,
    /// How many of them VACUUM has marked as deleted.
    pub deleted: usize,
    /// The memory that it takes to merge all of them.
    pub weight: usize,
    /// None of its rows entered the tail before this position.
    pub oldest: usize,
}

impl ListedRun {
    pub fn read_all(pages: &dyn Pages, meta: &Meta) -> Result<Vec<Self>> {
        Bytes(&meta.runs.read_all(pages)?).all(|bytes| {
            let run = Self {
                file: File::decode(bytes)?,
                rows: bytes.size()?,
                deleted: bytes.size()?,
                weight: bytes.size()?,
                oldest: bytes.get::<u64>()? as usize,
            };
            let is_sound = (run.deleted.max(1)..=run.file.bytes).contains(&run.rows);
            ensure(is_sound, "the list of runs contradicts itself")?;
            Ok(run)
        })
    }

    pub fn encode_all(runs: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for run in runs {
            run.file.encode(&mut bytes);
            [run.rows, run.deleted, run.weight].into_iter().for_each(|size| bytes.put_size(size));
            bytes.put(run.oldest as u64);
        }
        bytes
    }

    pub fn live_weight(&self) -> usize {
        self.weight * (self.rows - self.deleted) / self.rows
    }
}
