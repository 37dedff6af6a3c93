//! Checks an index against itself, and against its table's rows.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use quant::code::{self, Centre};
use rank::Result;
use topk::RowId;

use crate::Index;
use crate::batch::{Batch, Entry, Kind, Unencoded};
use crate::centres::Means;
use crate::file::Sink;
use crate::meta::ListedRun;
use crate::page::{PAYLOAD, Pages, damaged, ensure};
use crate::row::{DEAD, DELETED, FLAGS_AT, NewRow};
use crate::run::{Plan, Run};
use crate::tail::Item;
use crate::view::{Reading, View};
use crate::writer::free_blocks;

/// What is kept of an entry, to compare with the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Digest {
    id: RowId,
    centre: u16,
    hash: u32,
}

/// The rows that an index holds, or a share of them if they do not fit in memory at once.
pub struct Contents<'a> {
    index: Index<'a>,
    view: View,
    /// It has the rows whose page leaves the first number when divided by the second.
    share: (u32, u32),
    /// The flags of a row that a search would pass over.
    absent: u8,
    hasher: RandomState,
    digests: Vec<Digest>,
    /// The latest centre that was needed, with its dimensions.
    centre: (usize, Centre),
}

impl<'a> Index<'a> {
    /// Checks the structure, and then has `check_table` hold each of the table's rows against the
    /// contents, as often as `memory_bytes` makes necessary. The table's snapshot must be older
    /// than this call.
    pub fn verify(
        self,
        memory_bytes: usize,
        is_standby: bool,
        check_table: &mut dyn FnMut(&mut Contents) -> Result<()>,
    ) -> Result<()> {
        let rows: usize = View::new(self.pages)?.runs.iter().map(|run| run.rows).sum();
        let shares = (2 * rows * size_of::<Digest>()).div_ceil(memory_bytes).max(1) as u32;
        for share in 0..shares {
            let mut contents = Contents {
                index: self,
                view: View::new(self.pages)?,
                share: (share, shares),
                absent: if is_standby { DELETED } else { DELETED | DEAD },
                hasher: RandomState::default(),
                digests: Vec::new(),
                centre: (0, Centre::default()),
            };
            contents.read(share == 0)?;
            check_table(&mut contents)?;
        }
        Ok(())
    }
}

impl Contents<'_> {
    fn read(&mut self, checks_structure: bool) -> Result<()> {
        let (pages, view) = (self.index.pages, &self.view);
        free_blocks(&view.meta, &view.runs, &view.centres, pages.count())?;
        view.meta.clone().retrying(pages, |meta| Means::read(pages, meta))?;
        let mut done = foldhash::HashSet::default();
        loop {
            let next = self.view.runs.iter().find(|run| !done.contains(&run.file.owner)).cloned();
            let (reading, result) = match next {
                _ if !self.view.tail.is_empty() => (Reading::Tail, self.read_tail()),
                Some(run) => {
                    done.insert(run.file.owner);
                    (Reading::Run(run.file.owner), self.read_run(&run, checks_structure))
                }
                None => break,
            };
            result.or_else(|error| self.view.recover(pages, reading, error))?;
        }
        self.digests.sort_unstable();
        Ok(())
    }

    fn read_tail(&mut self) -> Result<()> {
        let (meta, mut unread) = (self.view.meta.clone(), self.view.tail.clone());
        self.index.read_tail(&meta, &mut unread, |item| match item {
            Item::Entry(entry) => self.keep(entry),
            Item::Sample(_) => Ok(()),
        })?;
        self.view.tail = unread;
        Ok(())
    }

    /// All of a run follows from its entries, so writing them again must give the same bytes.
    fn read_run(&mut self, listed: &ListedRun, checks_structure: bool) -> Result<()> {
        let (run, mut batch) = (Run::open(self.index, listed)?, Batch::new(self.index.schema));
        run.for_each_entry(|entry| {
            self.keep(entry)?;
            if checks_structure { batch.push(entry) } else { Ok(()) }
        })?;
        if !checks_structure {
            return Ok(());
        }
        let plan = Plan::new(self.index, &batch)?;
        ensure(plan.bytes() == run.file.bytes, "a run's length does not agree with its rows")?;
        plan.write(&mut Comparison {
            pages: self.index.pages,
            run: &run,
            position: 0,
            page: vec![],
        })
    }

    fn keep(&mut self, entry: Entry) -> Result<()> {
        if entry.row.flags() & self.absent == 0 && self.covers(entry.row.id()) {
            self.digests.try_reserve(1)?;
            self.digests.push(self.digest(entry));
        }
        Ok(())
    }

    fn digest(&self, entry: Entry) -> Digest {
        let centre = if let Kind::Coded(_) = entry.kind { code::centre_of(entry.code) } else { 0 };
        let mut kind = Vec::new();
        entry.kind.encode(&mut kind);
        let hash = self.hasher.hash_one((kind, &entry.row.record[FLAGS_AT + 1..], entry.code));
        Digest { id: entry.row.id(), centre, hash: hash as u32 }
    }

    /// Whether a row falls to this share.
    pub fn covers(&self, id: RowId) -> bool {
        id.page() % self.share.1 == self.share.0
    }

    /// Fails unless the index holds just what inserting this row would give.
    pub fn check(&mut self, row: &NewRow) -> Result<()> {
        let unencoded = Unencoded::new(self.index.schema, row)?;
        let dimensions = unencoded.direction.as_ref().map_or(0, |direction| direction.dimensions());
        let start = self.digests.partition_point(|digest| digest.id < row.id);
        let mut problem = "is missing";
        for &digest in self.digests[start..].iter().take_while(|digest| digest.id == row.id) {
            problem = "differs from its entry";
            if (self.centre.0, self.centre.1.number) != (dimensions, digest.centre) {
                let centre = self.view.centres.load(self.index.pages, digest.centre, dimensions)?;
                self.centre = (dimensions, centre.unwrap_or_default());
            }
            let entry = unencoded.encode(self.view.meta.rotation, &self.centre.1);
            if self.digest(Entry::whole(self.index.schema, &entry)?) == digest {
                return Ok(());
            }
        }
        Err(damaged(format_args!("row ({},{}) {problem}", row.id.page(), row.id.place())))
    }
}

/// Holds what is written against what a run has.
struct Comparison<'a> {
    pages: &'a dyn Pages,
    run: &'a Run<'a>,
    position: usize,
    /// The run's bytes on the page of `position`.
    page: Vec<u8>,
}

impl Sink for Comparison<'_> {
    fn position(&self) -> usize {
        self.position
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let file = &self.run.file;
        for &byte in bytes {
            let at = self.position;
            if at.is_multiple_of(PAYLOAD) {
                self.pages.check_for_interrupts();
                self.page = file.read(self.pages, at..file.bytes.min(at + PAYLOAD))?;
            }
            if self.page[at % PAYLOAD] != byte && !self.run.holds_flags_at(at) {
                let block = file.locate(at).0;
                return Err(damaged(format_args!(
                    "block {block} does not agree with its run's rows"
                )));
            }
            self.position += 1;
        }
        Ok(())
    }
}
