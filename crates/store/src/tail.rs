//! The tail: the entries that are in no run yet, in the order of their inserts.

use std::ops::Range;

use quant::code::{Centre, Mean};
use rank::Result;

use crate::Index;
use crate::batch::{Entry, KIND_BYTES, Kind, Unencoded};
use crate::bytes::Bytes;
use crate::centres::Centres;
use crate::file::pieces;
use crate::meta::{MAX_TAIL_PAGES, Meta};
use crate::page::{PAYLOAD, Pages, Stamp, ensure};
use crate::row::{self, NewRow};

/// The tail is sealed each time that it grows by this much: 380 rows of 384 dimensions. Every
/// search reads all of it, which then takes a few microseconds.
pub(crate) const SEAL_BYTES: usize = 12 * PAYLOAD;
/// Once there is a centre, one row in this many is sampled, to notice when the rows drift away.
const SAMPLING: u64 = 16;

pub(crate) enum Item<'a> {
    Entry(Entry<'a>),
    Sample(&'a [u8]),
}

impl Index<'_> {
    /// Adds a row, and now and then seals the tail and merges runs within `memory_bytes`.
    pub fn insert(self, row: &NewRow, memory_bytes: usize) -> Result<()> {
        let (pages, unencoded) = (self.pages, Unencoded::new(self.schema, row)?);
        let mut meta = Meta::read(pages)?;
        let mut centre = Centre::default();
        let mut is_due = false;
        if let Ok(direction) = &unencoded.direction {
            let dimensions = direction.dimensions();
            centre =
                meta.retrying(pages, |meta| Centres::read(pages, meta)?.newest(pages, dimensions))?;
            // Multiplying by the golden ratio spreads neighbouring addresses evenly.
            let lot = row.id.0.wrapping_mul(0x9E37_79B9_7F4A_7C15);
            if centre.number == 0 || lot < u64::MAX / SAMPLING {
                let mut sample = Vec::new();
                Kind::Sample(dimensions as u16).encode(&mut sample);
                sample.extend(Mean::sample(direction));
                is_due = self.append(&sample, memory_bytes)?;
            }
        }
        is_due |= self.append(&unencoded.encode(meta.rotation, &centre), memory_bytes)?;
        // If another session is at it, or this one is cancelled, the next turn makes up for it.
        if is_due { self.tidy(false, memory_bytes) } else { Ok(()) }
    }

    /// True if that made the tail due to be sealed.
    fn append(self, item: &[u8], memory_bytes: usize) -> Result<bool> {
        loop {
            let mut is_due = None;
            Meta::update(self.pages, |meta, change| {
                let (before, end) = (meta.tail.len(), meta.tail.end + item.len());
                if meta.tail_pages_to(end) > MAX_TAIL_PAGES {
                    return Ok(());
                }
                while meta.tail_blocks.len() < meta.tail_pages_to(end) {
                    // Only the holder of the maintenance lock can tell which pages are free.
                    meta.tail_blocks.push(self.pages.extend(1).start);
                }
                for (position, part) in pieces(meta.tail.end..end) {
                    let (block, stamp) = locate(meta, position);
                    let payload = match part.start {
                        0 => stamp.put(change.blank(block)),
                        _ => stamp.check_mut(block, change.page(block))?,
                    };
                    let piece = &item[position - meta.tail.end..][..part.len()];
                    payload[part].copy_from_slice(piece);
                }
                meta.tail.end = end;
                is_due = Some(meta.tail.len() / SEAL_BYTES > before / SEAL_BYTES);
                Ok(())
            })?;
            match is_due {
                Some(is_due) => return Ok(is_due),
                None => self.tidy(true, memory_bytes)?,
            }
        }
    }

    /// Shows `visit` the next items of `unread`, a part of the tail, and moves its start past them.
    /// It reads enough for a tail of the usual length.
    pub(crate) fn read_tail(
        self,
        meta: &Meta,
        unread: &mut Range<usize>,
        mut visit: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        self.pages.check_for_interrupts();
        let end = unread.end.min(unread.start + 2 * SEAL_BYTES);
        let copy = copy(self.pages, meta, unread.start..end)?;
        let mut bytes = Bytes(&copy);
        while item_bytes(bytes.0)?.is_some_and(|length| length <= bytes.0.len()) {
            visit(match Kind::decode(&mut bytes)? {
                Kind::Sample(dimensions) => Item::Sample(bytes.take(dimensions.into())?),
                kind => Item::Entry(Entry::decode(self.schema, kind, &mut bytes)?),
            })?;
        }
        ensure(bytes.0.is_empty() || end < unread.end, "the tail ends within an entry")?;
        unread.start = end - bytes.0.len();
        Ok(())
    }
}

/// The length of the item that starts here, unless too little of it is there to tell.
#[inline]
fn item_bytes(bytes: &[u8]) -> Result<Option<usize>> {
    if bytes.len() < KIND_BYTES {
        return Ok(None);
    }
    let rest = match Kind::decode(&mut Bytes(bytes))? {
        Kind::Sample(dimensions) => Some(dimensions.into()),
        kind => bytes[KIND_BYTES..].get(..2).map(|start| row::length(start) + kind.code_bytes()),
    };
    Ok(rest.map(|rest| KIND_BYTES + rest))
}

fn locate(meta: &Meta, position: usize) -> (u32, Stamp) {
    let number = position / PAYLOAD;
    let block = meta.tail_blocks[number - meta.tail.start / PAYLOAD];
    (block, Stamp { owner: Stamp::TAIL_OWNER, number: number as u64 })
}

fn copy(pages: &dyn Pages, meta: &Meta, range: Range<usize>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(range.len());
    for (position, part) in pieces(range) {
        let (block, stamp) = locate(meta, position);
        stamp.read(pages, block, |payload| bytes.extend_from_slice(&payload[part.clone()]))?;
    }
    Ok(bytes)
}
