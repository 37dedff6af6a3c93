//! Pages, and what the store needs from whoever keeps them.

use std::fmt::Display;
use std::ops::Range;

use rank::error::Class;
use rank::{Error, Result};

/// What PostgreSQL's own header leaves of a page.
pub const PAGE_BYTES: usize = 8192 - 24;
/// Our header fills PostgreSQL's up to 64 bytes, so that the payload starts on a cache line.
pub(crate) const HEADER_BYTES: usize = 40;
pub(crate) const PAYLOAD: usize = PAGE_BYTES - HEADER_BYTES;
const MAGIC: [u8; 4] = *b"DCAY";
const VERSION: u32 = 1;

pub type Page = [u8; PAGE_BYTES];

/// The pages of one index. Others may be reading and writing them at the same time.
pub trait Pages {
    /// Shows a page to `reader`, which must be quick and must read no other page.
    fn read(&self, block: u32, reader: &mut dyn FnMut(&Page));
    /// Says that these bytes of a page will soon be read. Returns where the page probably is in
    /// memory, which is only good for prefetching more of it.
    fn prefetch(&self, block: u32, bytes: Range<usize>) -> Option<*const u8>;
    /// Changes up to four pages, all or none, durably. An error changes none.
    fn change(&self, edit: &mut dyn FnMut(&mut dyn Change) -> Result<()>) -> Result<()>;
    fn count(&self) -> u32;
    /// Adds at least one page, and at most `wanted`.
    fn extend(&self, wanted: u32) -> Range<u32>;
    /// Runs `work` while nobody else is in this call. Unless `waits`, it gives up if somebody is.
    fn exclusively(&self, waits: bool, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;
    /// Unwinds if the statement was cancelled.
    fn check_for_interrupts(&self);
    /// Unpredictable bytes.
    fn secret(&self) -> [u8; 32];
}

/// Pages that are being changed together. Nobody else can read or change them meanwhile.
pub trait Change {
    fn page(&mut self, block: u32) -> &mut Page;
    /// A page whose old contents are of no use, filled with zeros.
    fn blank(&mut self, block: u32) -> &mut Page;
}

/// Says whose page this is, and which of its pages. No stamp that has been published is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub owner: u64,
    pub number: u64,
}

impl Stamp {
    pub const META: Self = Self { owner: 1, number: 0 };
    pub const TAIL_OWNER: u64 = 2;
    pub const FIRST_FILE_OWNER: u64 = 3;

    #[inline]
    fn header(self) -> [[u8; 8]; 3] {
        let format = u64::from(u32::from_le_bytes(MAGIC)) | u64::from(VERSION) << 32;
        [format, self.owner, self.number].map(u64::to_le_bytes)
    }

    /// Stamps a blank page, and returns its payload.
    pub fn put(self, page: &mut Page) -> &mut [u8] {
        page.as_chunks_mut().0[..3].copy_from_slice(&self.header());
        &mut page[HEADER_BYTES..]
    }

    /// The payload of a page that must have this stamp.
    #[inline]
    pub fn check(self, block: u32, page: &Page) -> Result<&[u8]> {
        if page.as_chunks().0[..3] == self.header() {
            return Ok(&page[HEADER_BYTES..]);
        }
        Err(match page.as_chunks::<4>().0[..2] {
            [MAGIC, version] if version != VERSION.to_le_bytes() => damaged(format_args!(
                "block {block} has format version {}, and this library reads version {VERSION}",
                u32::from_le_bytes(version)
            )),
            [MAGIC, _] => damaged(format_args!("block {block} belongs elsewhere in the index")),
            _ => damaged(format_args!("block {block} is not a page of a decay index")),
        })
    }

    pub fn check_mut(self, block: u32, page: &mut Page) -> Result<&mut [u8]> {
        self.check(block, page)?;
        Ok(&mut page[HEADER_BYTES..])
    }

    /// Shows `reader` the payload of a page that must have this stamp.
    #[inline]
    pub fn read<T>(
        self,
        pages: &dyn Pages,
        block: u32,
        mut reader: impl FnMut(&[u8]) -> T,
    ) -> Result<T> {
        let mut result = None;
        pages.read(block, &mut |page| result = Some(self.check(block, page).map(&mut reader)));
        result.expect("the page was shown")
    }
}

/// A reader gets this error from a reused page too, and tells the two apart by the meta page.
#[cold]
pub(crate) fn damaged(what: impl Display) -> Error {
    Error::new(Class::DamagedIndex, what.to_string(), "Rebuild the index with REINDEX.")
}

/// Fails unless something that is true of every sound index holds.
#[inline]
pub(crate) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(damaged(otherwise)) }
}
