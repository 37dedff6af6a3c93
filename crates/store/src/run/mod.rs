//! Runs: files of sorted rows that hold each thing a search reads in a stretch of its own.
//!
//! | part | content |
//! |---|---|
//! | header | the [`Layout`] |
//! | directory | an entry for each *region*: some neighbouring rows, with a summary of each column |
//! | fences | a copy of every 128th slot, so that a search for a key touches few pages |
//! | slots | each row's record, padded to one length |
//! | overflow | the records that are too long for that. Their slots hold their header and position |
//! | for each section | its blocks of 1-bit codes, then its whole codes |
//!
//! A *section* is the rows with one kind of vector. Within it they are sorted by their keys.

mod read;
mod region;
mod write;

use std::ops::Range;

use quant::code::block;
use rank::Result;

pub(crate) use read::{Rows, Run};
pub(crate) use region::Region;
pub(crate) use write::Plan;

use crate::batch::Kind;
use crate::bytes::{Bytes, Put};
use crate::page::ensure;
use crate::row;

/// The slots from one fence to the next lie on one or two pages.
const FENCE_ROWS: usize = 128;
/// A slot has room for a header and a position.
const MIN_SLOT_BYTES: usize = row::HEADER_BYTES + 4;
const FIXED_HEADER_BYTES: usize = 16;
const SECTION_HEADER_BYTES: usize = 12;

#[derive(Clone)]
pub(crate) struct Section {
    pub kind: Kind,
    pub rows: Range<usize>,
    pub regions: Range<usize>,
    /// Where its blocks start, and its whole codes.
    pub blocks: usize,
    codes: usize,
}

/// Where everything is in a run. The header has the sizes, from which the positions follow.
struct Layout {
    slot_bytes: usize,
    region_bytes: usize,
    overflow_bytes: usize,
    sections: Vec<Section>,
    directory: usize,
    fences: usize,
    slots: usize,
    overflow: usize,
    end: usize,
}

impl Layout {
    /// Each section is given as its kind, its count of rows and its count of regions.
    fn new(
        [slot_bytes, region_bytes, overflow_bytes]: [usize; 3],
        counts: &[(Kind, usize, usize)],
    ) -> Self {
        let rows: usize = counts.iter().map(|section| section.1).sum();
        let regions: usize = counts.iter().map(|section| section.2).sum();
        let directory = FIXED_HEADER_BYTES + counts.len() * SECTION_HEADER_BYTES;
        let fences = directory + regions * region_bytes;
        let slots = fences + rows.div_ceil(FENCE_ROWS) * slot_bytes;
        let overflow = slots + rows * slot_bytes;
        let (mut end, mut row, mut region) = (overflow + overflow_bytes, 0, 0);
        let place = |&(kind, rows, regions): &(Kind, usize, usize)| {
            let blocks = end.next_multiple_of(block::LINE_BYTES);
            let codes = match kind {
                Kind::Coded(dimensions) => {
                    blocks + rows.div_ceil(block::ROWS) * block::block_bytes(dimensions.into())
                }
                _ => blocks,
            };
            (end, row, region) = (codes + rows * kind.code_bytes(), row + rows, region + regions);
            Section {
                kind,
                rows: row - rows..row,
                regions: region - regions..region,
                blocks,
                codes,
            }
        };
        let sections = counts.iter().map(place).collect();
        Self {
            slot_bytes,
            region_bytes,
            overflow_bytes,
            sections,
            directory,
            fences,
            slots,
            overflow,
            end,
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for size in [self.sections.len(), self.slot_bytes, self.region_bytes, self.overflow_bytes] {
            bytes.put_size(size);
        }
        for section in &self.sections {
            section.kind.encode(&mut bytes);
            bytes.put_size(section.rows.len());
            bytes.put_size(section.regions.len());
        }
        bytes
    }

    /// `read` gives a part of the run, which must have `rows` rows and `length` bytes.
    fn decode(
        read: impl Fn(Range<usize>) -> Result<Vec<u8>>,
        rows: usize,
        length: usize,
    ) -> Result<Self> {
        let fixed = read(0..FIXED_HEADER_BYTES)?;
        let bytes = &mut Bytes(&fixed);
        let end = FIXED_HEADER_BYTES + bytes.size()? * SECTION_HEADER_BYTES;
        let sizes = [bytes.size()?, bytes.size()?, bytes.size()?];
        let counts = Bytes(&read(FIXED_HEADER_BYTES..end)?)
            .all(|bytes| Ok((Kind::decode(bytes)?, bytes.size()?, bytes.size()?)))?;
        let is_sound = (MIN_SLOT_BYTES..=length).contains(&sizes[0])
            && (1..=length).contains(&sizes[1])
            && counts.iter().map(|section| section.1).sum::<usize>() == rows
            && counts.iter().all(|&(kind, rows, regions)| {
                !matches!(kind, Kind::Sample(_)) && (1..=rows).contains(&regions)
            });
        ensure(is_sound, "a run's header contradicts itself")?;
        let layout = Self::new(sizes, &counts);
        ensure(layout.end == length, "a run has the wrong length")?;
        Ok(layout)
    }
}
