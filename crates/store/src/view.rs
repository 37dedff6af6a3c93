//! A reader's view of the rows that were in the index when it began, which outlasts merges.

use std::ops::Range;

use rank::error::Class;
use rank::{Error, Result};

use crate::centres::Centres;
use crate::meta::{ListedRun, Meta};
use crate::page::Pages;

/// What a reader was reading when it met a page that it did not expect.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    Tail,
    /// The run with this owner.
    Run(u64),
}

pub(crate) struct View {
    pub meta: Meta,
    pub centres: Centres,
    /// Rows that entered the tail from here on are too new for the reader's snapshot.
    horizon: usize,
    /// The runs that may hold older rows.
    pub runs: Vec<ListedRun>,
    /// The part of the tail that is older, and unread.
    pub tail: Range<usize>,
}

impl View {
    pub fn new(pages: &dyn Pages) -> Result<Self> {
        Self::up_to(pages, None)
    }

    fn up_to(pages: &dyn Pages, horizon: Option<usize>) -> Result<Self> {
        let mut meta = Meta::read(pages)?;
        let (mut runs, centres) = meta.retrying(pages, |meta| {
            Ok((ListedRun::read_all(pages, meta)?, Centres::read(pages, meta)?))
        })?;
        let horizon = horizon.unwrap_or(meta.tail.end);
        // The rows of a build count as having entered at position 0.
        runs.retain(|run| run.oldest < horizon.max(1));
        let tail = meta.tail.start..horizon.clamp(meta.tail.start, meta.tail.end);
        Ok(Self { meta, centres, horizon, runs, tail })
    }

    /// Moves on to the index as it is now, if `error` came from pages that have been reused. Rows
    /// that were read before may then come again. An old row is only merged so many times, so a
    /// reader that keeps what it has read of the remaining runs always gets to the end.
    pub fn recover(&mut self, pages: &dyn Pages, reading: Reading, error: Error) -> Result<()> {
        if error.0.class != Class::DamagedIndex {
            return Err(error);
        }
        let newer = Self::up_to(pages, Some(self.horizon))?;
        let is_gone = match reading {
            Reading::Tail => newer.meta.tail.start != self.meta.tail.start,
            Reading::Run(owner) => !newer.has_run(owner),
        };
        if !is_gone {
            return Err(error);
        }
        *self = newer;
        Ok(())
    }

    pub fn has_run(&self, owner: u64) -> bool {
        self.runs.iter().any(|run| run.file.owner == owner)
    }
}
