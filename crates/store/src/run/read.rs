//! Reads the parts of a run.

use std::cmp::Ordering;
use std::ops::Range;

use rank::Result;
use topk::RowId;

use super::{FENCE_ROWS, Layout, Section};
use crate::Index;
use crate::batch::Entry;
use crate::bytes::Bytes;
use crate::file::File;
use crate::meta::ListedRun;
use crate::page::ensure;
use crate::row::{self, DELETED, FLAGS_AT, Row};

/// A whole run is read in portions of about this size.
const PORTION_BYTES: usize = 256 << 10;

pub(crate) struct Run<'a> {
    index: Index<'a>,
    pub file: File,
    pub rows: usize,
    layout: Layout,
}

/// Copies of some rows' records.
#[derive(Default)]
pub(crate) struct Rows {
    /// The slots, and then the records that overflow them.
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Rows {
    #[inline]
    pub fn get<'a>(&'a self, index: Index<'a>, at: usize) -> Result<Row<'a>> {
        let rest = &self.bytes[self.starts[at]..];
        Row::new(index.schema, &rest[..row::length(rest)])
    }
}

impl<'a> Run<'a> {
    pub fn open(index: Index<'a>, listed: &ListedRun) -> Result<Self> {
        let ListedRun { file, rows, .. } = listed.clone();
        let layout = Layout::decode(|range| file.read(index.pages, range), rows, file.bytes)?;
        Ok(Self { index, file, rows, layout })
    }

    pub fn sections(&self) -> &[Section] {
        &self.layout.sections
    }

    pub fn region_bytes(&self) -> usize {
        self.layout.region_bytes
    }

    /// Appends to `bytes` the directory's entries for the regions that overlap `rows`.
    pub fn copy_regions(
        &self,
        section: &Section,
        rows: &Range<usize>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let position = |region: usize| self.layout.directory + region * self.layout.region_bytes;
        let mut regions = section.regions.clone();
        if *rows != section.rows {
            let start_of = |region| {
                Bytes(&self.file.read(self.index.pages, position(region)..position(region) + 4)?)
                    .size()
            };
            let later = regions.start + 1..regions.end;
            regions.start = bisect(later, middle, |at| Ok(start_of(at)? <= rows.start))? - 1;
            let later = regions.start + 1..regions.end;
            regions.end = gallop(later, middle, |at| Ok(start_of(at)? < rows.end))?;
        }
        self.file.copy(self.index.pages, position(regions.start)..position(regions.end), bytes)
    }

    /// Copies the records of `count` rows, whose numbers ascend.
    #[inline]
    pub fn copy_rows(
        &self,
        count: usize,
        number: impl Fn(usize) -> usize,
        rows: &mut Rows,
    ) -> Result<()> {
        self.copy_slots(count, |at| self.slot(number(at)), rows)
    }

    /// How many rows' records make a portion that is worth copying at once.
    pub fn portion_rows(&self) -> usize {
        let mean = self.layout.slot_bytes + self.layout.overflow_bytes / self.rows;
        PORTION_BYTES.div_ceil(mean)
    }

    #[inline]
    fn slot(&self, row: usize) -> usize {
        self.layout.slots + row * self.layout.slot_bytes
    }

    #[inline]
    fn copy_slots(
        &self,
        count: usize,
        position: impl Fn(usize) -> usize,
        Rows { bytes, starts }: &mut Rows,
    ) -> Result<()> {
        let (pages, slot_bytes) = (self.index.pages, self.layout.slot_bytes);
        bytes.clear();
        starts.clear();
        if count == 0 {
            return Ok(());
        }
        let span = position(0)..position(count - 1) + slot_bytes;
        // Copying a stretch whole is quicker than picking out more than a quarter of it.
        if span.len() <= 4 * count * slot_bytes {
            starts.extend((0..count).map(|at| position(at) - span.start));
            self.file.copy(pages, span, bytes)?;
        } else {
            bytes.try_reserve(count * slot_bytes)?;
            starts.extend((0..count).map(|at| at * slot_bytes));
            let copy = |_, slot: &[u8]| bytes.extend_from_slice(slot);
            self.file.read_each(pages, (count, slot_bytes), position, copy)?;
        }
        for start in starts {
            let (length, flags) = (row::length(&bytes[*start..]), bytes[*start + FLAGS_AT]);
            if length > slot_bytes {
                let position =
                    self.layout.overflow + Bytes(&bytes[*start + row::HEADER_BYTES..]).size()?;
                *start = bytes.len();
                self.file.copy(pages, position..position + length, bytes)?;
                ensure(
                    row::length(&bytes[*start..]) == length,
                    "a long row is not where it should be",
                )?;
                bytes[*start + FLAGS_AT] = flags;
            }
        }
        Ok(())
    }

    /// Shows `reader` the codes of `count` rows of a section, whose numbers ascend.
    #[inline]
    pub fn read_codes(
        &self,
        section: &Section,
        count: usize,
        number: impl Fn(usize) -> usize,
        reader: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let length = section.kind.code_bytes();
        let position = |at| section.codes + (number(at) - section.rows.start) * length;
        self.file.read_each(self.index.pages, (count, length), position, reader)
    }

    /// Those of `rows` that have some value in a key column. They must share all earlier keys.
    pub fn find(
        &self,
        rows: Range<usize>,
        column: usize,
        against_value: impl Fn(&[u8]) -> Ordering,
    ) -> Result<Range<usize>> {
        let (index, mut copy) = (self.index, Rows::default());
        let mut compare = |row: usize| {
            let position = match row % FENCE_ROWS {
                0 => self.layout.fences + row / FENCE_ROWS * self.layout.slot_bytes,
                _ => self.slot(row),
            };
            self.copy_slots(1, |_| position, &mut copy)?;
            let stored = copy.get(index, 0)?.value(column);
            Ok(stored.map_or(Ordering::Greater, |stored| against_value(stored).reverse()))
        };
        let start = bisect(rows.clone(), fence_or_middle, |row| compare(row).map(Ordering::is_lt))?;
        let end =
            gallop(start..rows.end, fence_or_middle, |row| compare(row).map(Ordering::is_le))?;
        Ok(start..end)
    }

    /// Shows `visit` every entry in order, deleted ones too.
    pub fn for_each_entry(&self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let (index, mut rows, mut codes) = (self.index, Rows::default(), Vec::new());
        for section in self.sections() {
            let (kind, code_bytes) = (section.kind, section.kind.code_bytes());
            let step = self.portion_rows().min(PORTION_BYTES.div_ceil(code_bytes.max(1)));
            for first in section.rows.clone().step_by(step) {
                index.pages.check_for_interrupts();
                let count = step.min(section.rows.end - first);
                self.copy_rows(count, |at| first + at, &mut rows)?;
                let start = section.codes + (first - section.rows.start) * code_bytes;
                codes.clear();
                self.file.copy(index.pages, start..start + count * code_bytes, &mut codes)?;
                for at in 0..count {
                    let code = &codes[at * code_bytes..][..code_bytes];
                    visit(Entry { kind, row: rows.get(index, at)?, code })?;
                }
            }
        }
        Ok(())
    }

    /// Whether a byte holds flags, which change in place, or is a copy of some.
    pub fn holds_flags_at(&self, position: usize) -> bool {
        let Layout { fences, overflow, slot_bytes, .. } = self.layout;
        (fences..overflow).contains(&position) && (position - fences) % slot_bytes == FLAGS_AT
    }

    /// Sets a flag on some rows, whose numbers ascend.
    pub fn mark(&self, rows: impl Iterator<Item = usize>, flag: u8) -> Result<()> {
        let positions: Vec<_> = rows.map(|row| self.slot(row) + FLAGS_AT).collect();
        self.file.set_bits(self.index.pages, &positions, flag)
    }

    /// Marks the rows that `is_removed` picks. Returns how many, and how many are marked in all.
    pub fn delete(&self, is_removed: &mut dyn FnMut(RowId) -> bool) -> Result<(usize, usize)> {
        let (mut marked, mut earlier) = (0, 0);
        let step = PORTION_BYTES.div_ceil(self.layout.slot_bytes);
        for first in (0..self.rows).step_by(step) {
            self.index.pages.check_for_interrupts();
            let span = self.slot(first)..self.slot(self.rows.min(first + step));
            let slots = self.file.read(self.index.pages, span)?;
            let mut removed = Vec::new();
            for (number, slot) in (first..).zip(slots.chunks_exact(self.layout.slot_bytes)) {
                if slot[FLAGS_AT] & DELETED != 0 {
                    earlier += 1;
                } else if is_removed(row::id(slot)?) {
                    removed.push(number);
                }
            }
            marked += removed.len();
            self.mark(removed.into_iter(), DELETED)?;
        }
        Ok((marked, marked + earlier))
    }
}

fn middle(range: &Range<usize>) -> usize {
    range.start + range.len() / 2
}

fn fence_or_middle(rows: &Range<usize>) -> usize {
    let middle = middle(rows);
    let fences = [middle - middle % FENCE_ROWS, middle.next_multiple_of(FENCE_ROWS)];
    fences.into_iter().find(|fence| rows.contains(fence)).unwrap_or(middle)
}

/// The first of `range` for which `is_before` fails. `probe` picks what to try next.
fn bisect(
    mut range: Range<usize>,
    probe: fn(&Range<usize>) -> usize,
    mut is_before: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    while !range.is_empty() {
        let at = probe(&range);
        if is_before(at)? { range.start = at + 1 } else { range.end = at }
    }
    Ok(range.start)
}

/// Like [`bisect`], and quicker when the answer is near the start.
fn gallop(
    mut range: Range<usize>,
    probe: fn(&Range<usize>) -> usize,
    mut is_before: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    let mut reach = 1;
    while reach < range.len() {
        let at = probe(&(range.start..range.start + reach));
        if !is_before(at)? {
            range.end = at;
            break;
        }
        (range.start, reach) = (at + 1, reach * 8);
    }
    bisect(range, probe, is_before)
}
