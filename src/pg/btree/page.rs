//! A private copy of a B-tree leaf, and its entries. The layout is that of `nbtree.h` and `itup.h`,
//! which is fixed on disk. Reading a copy needs no lock, and every offset is checked.

use std::borrow::Cow;
use std::ops::Range;

use pgrx::pg_sys::{self, BlockNumber};
use topk::{Columns, RowId};

use crate::pg::owned::OwnedValue;
use crate::pg::value::{Type, Value};

pub(super) const PAGE_BYTES: usize = pg_sys::BLCKSZ as usize;
const PAGE_HEADER_BYTES: usize = 24;
const ENTRY_HEADER_BYTES: usize = 8;
/// A null bitmap for the most columns that an index can have, padded.
const BITMAP_BYTES: usize = 8;
const DELETED: u16 = 1 << 2;
const HALF_DEAD: u16 = 1 << 4;
const DEAD_POINTER: usize = 3 << 15;
const HAS_NULLS: u16 = 0x8000;
const HAS_POSTINGS: u16 = 0x2000;

#[inline]
fn array_at<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the length is N")
}

#[inline]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes(array_at(bytes, at))
}

/// `next_multiple_of` divides, not knowing that an alignment is a power of two.
#[inline(always)]
fn aligned(at: usize, align: usize) -> usize {
    (at + align - 1) & !(align - 1)
}

#[repr(C, align(64))]
pub(super) struct Aligned(pub [u8; PAGE_BYTES]);

pub struct Page {
    pub(super) bytes: Box<Aligned>,
    pub(super) block: BlockNumber,
    /// Whether entries that are marked dead can be passed over. On a standby they cannot.
    pub(super) trust_dead_marks: bool,
}

/// The way from a page to its neighbour, as it was when the page was copied.
#[derive(Clone, Copy)]
pub struct Link {
    pub(super) from: BlockNumber,
    pub(super) to: BlockNumber,
    pub(super) rightward: bool,
}

impl Page {
    /// The last 16 bytes hold the left link, the right link, the level and the flags.
    pub(super) fn flags(&self) -> u16 {
        u16_at(&self.bytes.0, PAGE_BYTES - 4)
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.flags() & DELETED != 0
    }

    pub fn link(&self, rightward: bool) -> Option<Link> {
        let to = u32::from_ne_bytes(array_at(
            &self.bytes.0,
            PAGE_BYTES - if rightward { 12 } else { 16 },
        ));
        (to != 0).then_some(Link { from: self.block, to, rightward })
    }

    /// The line pointers of the entries. All but the rightmost page start with a high key instead.
    fn pointers(&self) -> &[[u8; 4]] {
        let start = PAGE_HEADER_BYTES + if self.link(true).is_some() { 4 } else { 0 };
        let end = if self.flags() & (DELETED | HALF_DEAD) == 0 {
            u16_at(&self.bytes.0, 12).into()
        } else {
            0
        };
        self.bytes.0.get(start..end).unwrap_or_default().as_chunks().0
    }

    pub fn block(&self) -> u32 {
        self.block
    }

    /// Each entry with its number on the page, be it marked dead or not.
    pub(super) fn numbered_entries(&self) -> impl Iterator<Item = (usize, Entry<'_>)> {
        (1 + usize::from(self.link(true).is_some())..)
            .zip(Entries { dead: usize::MAX, ..self.entries(true) })
    }

    pub fn len(&self) -> usize {
        self.pointers().len()
    }

    /// The live entries, from left to right or the reverse.
    pub fn entries(&self, rightward: bool) -> Entries<'_> {
        let pointers = self.pointers();
        let (at, step) = if rightward { (0, 1) } else { (pointers.len().wrapping_sub(1), -1) };
        Entries {
            bytes: &self.bytes.0,
            pointers,
            at,
            step,
            dead: if self.trust_dead_marks { DEAD_POINTER } else { usize::MAX },
        }
    }
}

#[derive(Clone)]
pub struct Entries<'a> {
    bytes: &'a [u8; PAGE_BYTES],
    pointers: &'a [[u8; 4]],
    at: usize,
    step: isize,
    /// The flags of a line pointer that is passed over.
    dead: usize,
}

impl Entries<'_> {
    /// How many entries are still to come, live or dead.
    pub fn left(&self) -> usize {
        if self.step > 0 { self.pointers.len() - self.at } else { self.at.wrapping_add(1) }
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        loop {
            let pointer = u32::from_le_bytes(*self.pointers.get(self.at)?) as usize;
            self.at = self.at.wrapping_add_signed(self.step);
            if pointer & DEAD_POINTER != self.dead {
                let (offset, length) = (pointer & 0x7FFF, pointer >> 17);
                return Some(Entry(&self.bytes[offset..offset + length]));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    #[inline]
    fn has(self, flag: u16) -> bool {
        u16_at(self.0, 6) & flag != 0
    }

    #[inline(always)]
    pub fn only_row(self) -> Option<RowId> {
        let [high, low, place] = [u16_at(self.0, 0), u16_at(self.0, 2), u16_at(self.0, 4)];
        if self.has(HAS_POSTINGS) {
            None
        } else {
            Some(RowId::new(u32::from(high) << 16 | u32::from(low), place))
        }
    }

    /// The rows of this entry. Deduplication gives one entry several.
    pub fn rows(self) -> impl Iterator<Item = RowId> {
        let tid = move |at: usize| [0, 2, 4].map(|part| u16_at(self.0, at + part));
        let [_, start, count] = tid(0).map(usize::from);
        let (start, count) = if self.has(HAS_POSTINGS) { (start, count & 0xFFF) } else { (0, 1) };
        (0..count)
            .map(move |row| tid(start + row * 6))
            .map(|[high, low, place]| RowId::new(u32::from(high) << 16 | u32::from(low), place))
    }

    /// Where a variable-length value starts. Only one with a short header is unaligned, and that
    /// header is never zero, as padding is.
    #[inline(always)]
    fn variable_start(self, at: usize, align: usize) -> usize {
        if self.0[at] == 0 { aligned(at, align) } else { at }
    }

    /// Where a column that is not NULL lies, if the one before it ends at `at`.
    #[inline(always)]
    fn span(self, at: usize, storage: Storage) -> Range<usize> {
        if storage.length >= 0 {
            let start = aligned(at, storage.align);
            return start..start + storage.length as usize;
        }
        if storage.length == -2 {
            return at..at + 1 + self.0[at..].iter().take_while(|&&byte| byte != 0).count();
        }
        let start = self.variable_start(at, storage.align);
        let length = match self.0[start] {
            short if short & 1 == 1 => usize::from(short >> 1),
            _ => (u32::from_le_bytes(array_at(self.0, start)) >> 2) as usize,
        };
        assert!(length > 0, "an index holds no TOAST pointer");
        start..start + length
    }

    #[inline(always)]
    fn has_value(self, column: usize) -> bool {
        !self.has(HAS_NULLS) || self.0[ENTRY_HEADER_BYTES + column / 8] >> (column % 8) & 1 == 1
    }
}

/// How an index stores one column.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    /// -1 for a variable length, and -2 for a C string.
    pub length: i16,
    pub align: usize,
    pub sql_type: Type,
}

/// An entry up to its time column. Neighbours mostly share these bytes, and then their time and
/// their sketch are at known offsets.
#[derive(Clone, Default)]
pub struct Prefix {
    /// The entry's bytes up to the time, as words so that values in them stay aligned.
    words: Vec<u64>,
    /// The bits of each word that belong to the prefix. Of the entry's header, that is one flag.
    masks: Vec<u64>,
    /// Where each leading column lies, unless it is NULL.
    spans: Vec<Option<(Range<usize>, Type)>>,
    /// Where the time starts, and its length.
    time: Option<(usize, usize)>,
    /// Where the column after the time starts, and whether the sketch is NULL.
    rest: usize,
    has_sketch: bool,
}

impl Prefix {
    /// `columns` are the leading ones, then the time, then the sketch.
    pub(super) fn load(&mut self, entry: Entry, columns: &[Storage]) {
        let mut at = ENTRY_HEADER_BYTES + if entry.has(HAS_NULLS) { BITMAP_BYTES } else { 0 };
        let leading = columns.len() - 2;
        self.spans.clear();
        for (column, &storage) in columns[..leading].iter().enumerate() {
            self.spans.push(entry.has_value(column).then(|| {
                let span = entry.span(at, storage);
                at = span.end;
                (span, storage.sql_type)
            }));
        }
        let time = columns[leading];
        self.time =
            entry.has_value(leading).then(|| (aligned(at, time.align), time.length as usize));
        self.rest = self.time.map_or(at, |(start, length)| start + length);
        self.has_sketch = entry.has_value(leading + 1);
        self.words.clear();
        self.words.extend(
            entry.0.as_chunks().0[..at.div_ceil(8)].iter().map(|&word| u64::from_le_bytes(word)),
        );
        self.masks.clear();
        self.masks.push(u64::from(HAS_NULLS) << 48);
        self.masks.extend(
            (8..at).step_by(8).map(|start| u64::MAX >> (8 * (start + 8).saturating_sub(at))),
        );
    }

    /// Whether `entry` starts with the very same bytes.
    #[inline(always)]
    pub fn fits(&self, entry: Entry) -> bool {
        let Some(words) = entry.0.as_chunks().0.get(..self.words.len()) else { return false };
        let mut words = words.iter().zip(&self.words).zip(&self.masks);
        !self.words.is_empty()
            && words.all(|((word, own), mask)| (u64::from_le_bytes(*word) ^ own) & mask == 0)
    }

    /// Makes the prefix fit no entry.
    pub fn forget(&mut self) {
        self.words.clear();
        self.spans.clear();
    }

    /// A leading column as it is stored.
    #[inline]
    pub fn stored(&self, column: usize) -> Option<&[u8]> {
        // SAFETY: any words can be read as bytes.
        let bytes = unsafe { self.words.align_to::<u8>().1 };
        Some(&bytes[self.spans[column].as_ref()?.0.clone()])
    }

    /// A leading column.
    pub fn value(&self, column: usize) -> Option<Value<'_>> {
        let (bytes, sql_type) = (self.stored(column)?, self.spans[column].as_ref()?.1);
        let datum = match sql_type.is_by_value() {
            // PostgreSQL extends the sign of a value that is narrower than a datum.
            true => bytes
                .iter()
                .rfold(-i64::from(bytes[bytes.len() - 1] >> 7), |datum, &byte| {
                    datum << 8 | i64::from(byte)
                })
                .into(),
            false => bytes.as_ptr().into(),
        };
        // SAFETY: the bytes are a whole value of the column's type, aligned as they were on the page.
        unsafe { Value::new(datum, false, sql_type) }
    }

    /// The time of an entry that this prefix fits: microseconds, or days for a `date`.
    #[inline]
    pub fn time(&self, entry: Entry) -> Option<i64> {
        Some(match self.time? {
            (start, 4) => i32::from_ne_bytes(array_at(entry.0, start)).into(),
            (start, _) => i64::from_ne_bytes(array_at(entry.0, start)),
        })
    }

    /// The sketch of an entry that this prefix fits, unless it is NULL or compressed.
    #[inline(always)]
    pub fn plain_sketch<'a>(&self, entry: Entry<'a>) -> Option<&'a [u8]> {
        if !self.has_sketch {
            return None;
        }
        let start = entry.variable_start(self.rest, 4);
        match entry.0[start] {
            short if short & 1 == 1 => entry.0.get(start + 1..start + usize::from(short >> 1)),
            long if long & 3 == 0 => entry.0.get(
                start + 4..start + (u32::from_le_bytes(array_at(entry.0, start)) >> 2) as usize,
            ),
            _ => None,
        }
    }

    /// The sketch of an entry that this prefix fits.
    pub fn sketch<'a>(&self, entry: Entry<'a>) -> Option<Cow<'a, [u8]>> {
        self.plain_sketch(entry).map(Cow::from).or_else(|| {
            let (storage, bytea) = (
                Storage { length: -1, align: 4, sql_type: Type::INT8 },
                Type::of(pg_sys::BYTEAOID),
            );
            let stored = self.has_sketch.then(|| &entry.0[entry.span(self.rest, storage)])?;
            Some(OwnedValue::from_stored(stored, bytea)?.get().bytes().into_owned().into())
        })
    }
}

/// The columns of an entry, with a prefix that fits it.
#[derive(Clone, Copy)]
pub struct EntryColumns<'a> {
    pub(super) storage: &'a [Storage],
    pub(super) prefix: &'a Prefix,
    pub(super) entry: Entry<'a>,
}

impl Columns for EntryColumns<'_> {
    #[inline(always)]
    fn get(&self, column: usize) -> Option<&[u8]> {
        let Self { storage, prefix, entry } = *self;
        let time_column = prefix.spans.len();
        if column < time_column {
            return prefix.stored(column);
        }
        if column == time_column {
            return prefix.time.map(|(start, length)| &entry.0[start..start + length]);
        }
        let mut at = prefix.rest;
        for (before, &storage) in (time_column + 1..).zip(&storage[time_column + 1..column]) {
            if entry.has_value(before) {
                at = entry.span(at, storage).end;
            }
        }
        if entry.has_value(column) { Some(&entry.0[entry.span(at, storage[column])]) } else { None }
    }
}
