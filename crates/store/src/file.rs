//! Files: byte strings that are written once, across the payloads of any pages.

use std::ops::Range;

use rank::Result;

use crate::bytes::{Bytes, Put};
use crate::page::{HEADER_BYTES, PAYLOAD, Pages, Stamp, ensure};

/// No file is longer: the largest run, with room for its padding.
const MAX_BYTES: usize = 1 << 30;
/// How many items ahead [`File::read_each`] prefetches. A CPU has about this many misses in flight.
const LOOKAHEAD: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct File {
    pub owner: u64,
    pub bytes: usize,
    /// Its blocks, in order.
    pub extents: Vec<Range<u32>>,
}

impl File {
    pub fn decode(bytes: &mut Bytes) -> Result<Self> {
        let (owner, length, ends) = (bytes.get()?, bytes.size()?, bytes.list::<u32>()?);
        let extents: Vec<_> = ends.as_chunks().0.iter().map(|&[start, end]| start..end).collect();
        let pages: usize = extents.iter().map(|extent| extent.len()).sum();
        let is_sound = length <= MAX_BYTES && pages == length.div_ceil(PAYLOAD);
        ensure(is_sound, "a list of blocks has the wrong length")?;
        Ok(Self { owner, bytes: length, extents })
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.put(self.owner);
        bytes.put_size(self.bytes);
        let ends: Vec<_> = self.extents.iter().flat_map(|span| [span.start, span.end]).collect();
        bytes.put_list(&ends);
    }

    /// The block and the stamp of the page that holds a position, which must be in the file.
    #[inline]
    pub fn locate(&self, position: usize) -> (u32, Stamp) {
        let mut rest = position / PAYLOAD;
        let stamp = Stamp { owner: self.owner, number: rest as u64 };
        for extent in &self.extents {
            match rest.checked_sub(extent.len()) {
                Some(beyond) => rest = beyond,
                None => return (extent.start + rest as u32, stamp),
            }
        }
        unreachable!("a file has a block for each of its bytes")
    }

    #[inline]
    fn check(&self, end: usize) -> Result<()> {
        ensure(end <= self.bytes, "a position lies outside its run")
    }

    /// Shows `reader` each page's part of `range`, with its position. It must read no other page.
    #[inline]
    pub fn read_pieces(
        &self,
        pages: &dyn Pages,
        range: Range<usize>,
        mut reader: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        self.check(range.end)?;
        for (position, part) in pieces(range) {
            let (block, stamp) = self.locate(position);
            stamp.read(pages, block, |payload| reader(position, &payload[part.clone()]))?;
        }
        Ok(())
    }

    /// Appends a range of the file to `bytes`.
    pub fn copy(&self, pages: &dyn Pages, range: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        self.check(range.end)?;
        bytes.try_reserve(range.len())?;
        self.read_pieces(pages, range, |_, piece| bytes.extend_from_slice(piece))
    }

    pub fn read(&self, pages: &dyn Pages, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(pages, range, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_all(&self, pages: &dyn Pages) -> Result<Vec<u8>> {
        self.read(pages, 0..self.bytes)
    }

    /// Shows `reader` each of `count` items of `length` bytes, whose positions ascend. It visits a
    /// page once for all the items on it.
    #[inline]
    pub fn read_each(
        &self,
        pages: &dyn Pages,
        (count, length): (usize, usize),
        position: impl Fn(usize) -> usize,
        mut reader: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (mut item, mut prefetched) = (0, 0);
        let mut prefetch = |item: usize| {
            while prefetched < count.min(item + LOOKAHEAD) {
                self.prefetch(pages, position(prefetched)..position(prefetched) + length);
                prefetched += 1;
            }
        };
        while item < count {
            prefetch(item);
            let start = position(item);
            self.check(start + length)?;
            let page_start = start - start % PAYLOAD;
            let fits = |item: usize| position(item) + length <= page_start + PAYLOAD;
            if !fits(item) {
                reader(item, &self.read(pages, start..start + length)?);
                item += 1;
                continue;
            }
            let (block, stamp) = self.locate(start);
            stamp.read(pages, block, |payload| {
                while item < count && fits(item) {
                    prefetch(item);
                    reader(item, &payload[position(item) - page_start..][..length]);
                    item += 1;
                }
            })?;
        }
        Ok(())
    }

    #[inline]
    pub fn prefetch(&self, pages: &dyn Pages, range: Range<usize>) {
        for (position, part) in pieces(range.start..range.end.min(self.bytes)) {
            let bytes = HEADER_BYTES + part.start..HEADER_BYTES + part.end;
            pages.prefetch(self.locate(position).0, bytes);
        }
    }

    /// Where the byte at a position probably is in memory. It prefetches the start of its page.
    #[inline]
    pub fn address(&self, pages: &dyn Pages, position: usize) -> Option<*const u8> {
        let page = pages.prefetch(self.locate(position).0, 0..0)?;
        Some(page.wrapping_add(HEADER_BYTES + position % PAYLOAD))
    }

    /// Sets bits in the bytes at some ascending positions, one page at a time.
    pub fn set_bits(&self, pages: &dyn Pages, positions: &[usize], bits: u8) -> Result<()> {
        for positions in positions.chunk_by(|a, b| a / PAYLOAD == b / PAYLOAD) {
            self.check(positions[positions.len() - 1] + 1)?;
            let (block, stamp) = self.locate(positions[0]);
            pages.change(&mut |change| {
                let payload = stamp.check_mut(block, change.page(block))?;
                positions.iter().for_each(|position| payload[position % PAYLOAD] |= bits);
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Cuts a range at page boundaries. Each piece is its position, and its place in its page's payload.
#[inline]
pub(crate) fn pieces(mut range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let (position, offset) = (range.start, range.start % PAYLOAD);
        let length = range.len().min(PAYLOAD - offset);
        range.start += length;
        (length > 0).then_some((position, offset..offset + length))
    })
}

/// Fills a file from its start to its end.
pub(crate) struct FileWriter<'a> {
    pages: &'a dyn Pages,
    file: &'a File,
    /// How many bytes are on pages already.
    flushed: usize,
    pending: Vec<u8>,
}

impl<'a> FileWriter<'a> {
    pub fn new(pages: &'a dyn Pages, file: &'a File) -> Self {
        Self { pages, file, flushed: 0, pending: Vec::with_capacity(PAYLOAD) }
    }
}

/// Where the bytes of a file go.
pub(crate) trait Sink {
    fn position(&self) -> usize;
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Writes zeros up to a position.
    fn pad_to(&mut self, position: usize) -> Result<()> {
        while self.position() < position {
            self.write(&[0; 64][..(position - self.position()).min(64)])?;
        }
        Ok(())
    }
}

impl Sink for FileWriter<'_> {
    #[inline]
    fn position(&self) -> usize {
        self.flushed + self.pending.len()
    }

    #[inline]
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(PAYLOAD - self.pending.len()));
            self.pending.extend_from_slice(now);
            bytes = later;
            if self.pending.len() == PAYLOAD || self.position() == self.file.bytes {
                self.pages.check_for_interrupts();
                let (block, stamp) = self.file.locate(self.flushed);
                self.pages.change(&mut |change| {
                    stamp.put(change.blank(block))[..self.pending.len()]
                        .copy_from_slice(&self.pending);
                    Ok(())
                })?;
                self.flushed += self.pending.len();
                self.pending.clear();
            }
        }
        Ok(())
    }
}
