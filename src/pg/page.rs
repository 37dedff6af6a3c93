//! A private copy of a B-tree leaf, and its entries. The layout is that of `nbtree.h` and `itup.h`,
//! which is fixed on disk. Reading a copy needs no lock, and every offset is checked.

use pgrx::pg_sys::{self, BlockNumber};

use super::node::Tid;
use super::value::{Type, Value};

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
    fn flags(&self) -> u16 {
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

impl Entry<'_> {
    #[inline]
    fn has(self, flag: u16) -> bool {
        u16_at(self.0, 6) & flag != 0
    }

    /// The rows of this entry. Deduplication gives one entry several.
    pub fn rows(self) -> impl Iterator<Item = Tid> {
        let tid = move |at: usize| [0, 2, 4].map(|part| u16_at(self.0, at + part));
        let [_, start, count] = tid(0).map(usize::from);
        let (start, count) = if self.has(HAS_POSTINGS) { (start, count & 0xFFF) } else { (0, 1) };
        (0..count).map(move |row| Tid::from_parts(tid(start + row * 6)))
    }

    /// Where a variable-length value starts. Only one with a short header is unaligned, and that
    /// header is never zero, as padding is.
    #[inline(always)]
    fn variable_start(self, at: usize, align: usize) -> usize {
        if self.0[at] == 0 { at.next_multiple_of(align) } else { at }
    }

    #[inline]
    fn value_at(self, at: usize) -> Value<'static> {
        // SAFETY: a variable-length value starts there.
        unsafe { Value::new(self.0[at..].as_ptr().into(), false, Type::of(pg_sys::TEXTOID)) }
            .expect("not null")
    }
}

/// How an index stores one column.
#[derive(Clone, Copy)]
pub(super) struct Storage {
    /// -1 for a variable length, and -2 for a C string.
    pub length: i16,
    pub align: usize,
    pub by_value: bool,
    pub sql_type: Type,
}

/// An entry up to its time column. Neighbours mostly share these bytes, and then their time and
/// their sketch are at known offsets.
#[derive(Clone, Default)]
pub struct Head {
    /// The entry's bytes up to the time, as words so that values in them stay aligned.
    words: Vec<u64>,
    /// The bits of each word that belong to the head. Of the entry's header, that is one flag.
    masks: Vec<u64>,
    /// Where each leading column starts, unless it is NULL.
    starts: Vec<Option<(usize, Storage)>>,
    /// Where the time starts, and its length.
    time: Option<(usize, usize)>,
    sketch: Option<usize>,
}

impl Head {
    /// `columns` are the leading ones, then the time, then the sketch.
    pub(super) fn load(&mut self, entry: Entry, columns: &[Storage]) {
        let has_nulls = entry.has(HAS_NULLS);
        let present = |column: usize| {
            !has_nulls || entry.0[ENTRY_HEADER_BYTES + column / 8] >> (column % 8) & 1 == 1
        };
        let mut at = ENTRY_HEADER_BYTES + if has_nulls { BITMAP_BYTES } else { 0 };
        let leading = columns.len() - 2;
        self.starts.clear();
        for (column, &storage) in columns[..leading].iter().enumerate() {
            self.starts.push(present(column).then(|| {
                let start = if storage.length == -1 {
                    entry.variable_start(at, storage.align)
                } else {
                    at.next_multiple_of(storage.align)
                };
                at = start
                    + match storage.length {
                        -1 => entry.value_at(start).stored().len(),
                        -2 => 1 + entry.0[start..].iter().take_while(|&&byte| byte != 0).count(),
                        length => length as usize,
                    };
                (start, storage)
            }));
        }
        let time = columns[leading];
        self.time =
            present(leading).then(|| (at.next_multiple_of(time.align), time.length as usize));
        self.sketch =
            present(leading + 1).then(|| self.time.map_or(at, |(start, length)| start + length));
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

    /// Makes the head fit no entry.
    pub fn forget(&mut self) {
        self.words.clear();
    }

    /// A leading column.
    pub fn value(&self, column: usize) -> Option<Value<'_>> {
        let (start, storage) = self.starts[column]?;
        if !storage.by_value {
            // SAFETY: the column starts there.
            return unsafe {
                Value::new(
                    self.words.as_ptr().cast::<u8>().wrapping_add(start).into(),
                    false,
                    storage.sql_type,
                )
            };
        }
        // PostgreSQL extends the sign of a value that is narrower than a datum.
        let unused = 64 - 8 * storage.length as usize;
        let datum = ((self.words[start / 8] >> (8 * (start % 8)) << unused) as i64) >> unused;
        // SAFETY: the datum is the value itself.
        unsafe { Value::new(datum.into(), false, storage.sql_type) }
    }

    /// The time of an entry that this head fits: microseconds, or days for a `date`.
    #[inline]
    pub fn time(&self, entry: Entry) -> Option<i64> {
        Some(match self.time? {
            (start, 4) => i32::from_ne_bytes(array_at(entry.0, start)).into(),
            (start, _) => i64::from_ne_bytes(array_at(entry.0, start)),
        })
    }

    /// The sketch of an entry that this head fits.
    #[inline(always)]
    pub fn sketch<'a>(&self, entry: Entry<'a>) -> Option<&'a [u8]> {
        match entry.value_at(entry.variable_start(self.sketch?, 4)).bytes() {
            std::borrow::Cow::Borrowed(bytes) => Some(bytes),
            _ => Some(&[]),
        }
    }
}
