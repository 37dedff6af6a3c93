//! An index's pages, through the buffer pool and generic WAL records.

use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Buffer, ForkNumber, Relation};
use rank::Result;
use store::{Change, PAGE_BYTES, Page, Pages};

use super::buffer;
use crate::pg::error::check_for_interrupts;
use crate::pg::memory::Scoped;

/// PostgreSQL's own header, which the store does not see.
const HEADER_BYTES: usize = size_of::<pg_sys::PageHeaderData>();
const _: () = assert!(HEADER_BYTES + PAGE_BYTES == pg_sys::BLCKSZ as usize);
/// As many pages as PostgreSQL adds to a table at once.
const MAX_EXTENSION: usize = 64;
/// The maintenance lock is a heavyweight lock on this block's number, as in GIN. Unlike a lock on
/// its buffer, it does not keep anyone from the page, and waiting for it can be cancelled.
const LOCKED_BLOCK: u32 = 0;
const EXCLUSIVE: i32 = pg_sys::ExclusiveLock as i32;

pub(super) struct IndexPages(Relation);

impl IndexPages {
    /// # Safety
    /// `relation` must be a `decay` index that stays open for as long as the result is used.
    pub unsafe fn new(relation: Relation) -> Self {
        Self(relation)
    }

    pub fn relation(&self) -> Relation {
        self.0
    }

    fn manager(&self) -> pg_sys::BufferManagerRelation {
        pg_sys::BufferManagerRelation { rel: self.0, ..Default::default() }
    }

    /// Writes the one page of the fork from which an unlogged index starts again after a crash.
    pub fn write_init_fork(&self, fill: impl FnOnce(&mut Page)) {
        let mut contents = [0; PAGE_BYTES];
        fill(&mut contents);
        // SAFETY: the new buffer is locked, and is changed and logged within a critical section.
        unsafe {
            let (fork, flags) =
                (ForkNumber::INIT_FORKNUM, pg_sys::ExtendBufferedFlags::EB_LOCK_FIRST);
            let buffer = locked(pg_sys::ExtendBufferedRel(self.manager(), fork, null_mut(), flags));
            let page = pg_sys::BufferGetPage(buffer.raw);
            pg_sys::CritSectionCount += 1;
            pg_sys::PageInit(page, pg_sys::BLCKSZ as usize, 0);
            *body(page) = contents;
            set_lower(page);
            pg_sys::MarkBufferDirty(buffer.raw);
            pg_sys::log_newpage_buffer(buffer.raw, true);
            pg_sys::CritSectionCount -= 1;
        }
    }
}

/// # Safety
/// The buffer must be pinned and locked, and be released by nothing else.
unsafe fn locked(buffer: Buffer) -> Scoped<Buffer> {
    // SAFETY: promised by the caller.
    unsafe { Scoped::new(buffer, pg_sys::UnlockReleaseBuffer) }
}

fn body(page: pg_sys::Page) -> *mut Page {
    page.wrapping_add(HEADER_BYTES).cast()
}

/// Declares the zeros at a page's end to be its hole, which WAL leaves out.
///
/// # Safety
/// `page` must be a whole page that nothing else uses meanwhile.
unsafe fn set_lower(page: pg_sys::Page) {
    /// Testing this many bytes at a time lets the compiler use vector instructions.
    const CHUNK: usize = 128;
    // SAFETY: promised by the caller.
    unsafe {
        let chunks = (*body(page)).as_rchunks::<CHUNK>().1.iter().rev();
        let empty = chunks.take_while(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0);
        let lower = pg_sys::BLCKSZ as usize - empty.count() * CHUNK;
        let header = &mut *page.cast::<pg_sys::PageHeaderData>();
        (header.pd_lower, header.pd_upper) = (lower as u16, pg_sys::BLCKSZ as u16);
    }
}

impl Pages for IndexPages {
    fn read(&self, block: u32, reader: &mut dyn FnMut(&Page)) {
        // SAFETY: the page is pinned and share-locked while `reader` borrows it.
        unsafe {
            let buffer = buffer::pin(self.0, block);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
            let buffer = locked(buffer);
            reader(&*body(pg_sys::BufferGetPage(buffer.raw)));
        }
    }

    fn prefetch(&self, block: u32, bytes: Range<usize>) -> Option<*const u8> {
        let bytes = HEADER_BYTES + bytes.start..HEADER_BYTES + bytes.end;
        // SAFETY: the index is open.
        unsafe { buffer::prefetch(self.0, block, bytes) }
            .map(|page| page.wrapping_add(HEADER_BYTES))
    }

    fn change(&self, edit: &mut dyn FnMut(&mut dyn Change) -> Result<()>) -> Result<()> {
        // SAFETY: the record is ended once, while its buffers are still locked. If `edit` unwinds,
        // only copies of the pages have changed.
        unsafe {
            let state = pg_sys::GenericXLogStart(self.0);
            let mut record = Record { index: self.0, state, pages: Vec::new() };
            let result = edit(&mut record);
            if result.is_ok() {
                record.pages.iter().for_each(|page| set_lower(page.copy));
                pg_sys::GenericXLogFinish(state);
            } else {
                pg_sys::GenericXLogAbort(state);
            }
            result
        }
    }

    fn count(&self) -> u32 {
        // SAFETY: the index is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, ForkNumber::MAIN_FORKNUM) }
    }

    fn extend(&self, wanted: u32) -> Range<u32> {
        let (mut buffers, mut added) = ([0; MAX_EXTENSION], 0);
        // SAFETY: there is room for the buffers, which come pinned.
        unsafe {
            let first = pg_sys::ExtendBufferedRelBy(
                self.manager(),
                ForkNumber::MAIN_FORKNUM,
                null_mut(),
                0,
                wanted.clamp(1, MAX_EXTENSION as u32),
                buffers.as_mut_ptr(),
                &mut added,
            );
            buffers[..added as usize].iter().for_each(|&buffer| pg_sys::ReleaseBuffer(buffer));
            first..first + added
        }
    }

    fn exclusively(&self, waits: bool, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        unsafe fn unlock(index: Relation) {
            // SAFETY: the caller holds the lock.
            unsafe { pg_sys::UnlockPage(index, LOCKED_BLOCK, EXCLUSIVE) }
        }
        // SAFETY: the index is open, and the lock is released here or by the abort after an error.
        let _lock = unsafe {
            if waits {
                pg_sys::LockPage(self.0, LOCKED_BLOCK, EXCLUSIVE);
            } else if !pg_sys::ConditionalLockPage(self.0, LOCKED_BLOCK, EXCLUSIVE) {
                return Ok(());
            }
            Scoped::new(self.0, unlock)
        };
        work()
    }

    fn check_for_interrupts(&self) {
        check_for_interrupts();
    }

    fn secret(&self) -> [u8; 32] {
        let mut secret = [0; 32];
        // SAFETY: it fills that many bytes.
        let is_filled =
            unsafe { pg_sys::pg_strong_random(secret.as_mut_ptr().cast(), secret.len()) };
        assert!(is_filled, "could not generate random values");
        secret
    }
}

/// A generic WAL record in the making.
struct Record {
    index: Relation,
    state: *mut pg_sys::GenericXLogState,
    pages: Vec<Registered>,
}

struct Registered {
    block: u32,
    /// The record's copy of the page, which replaces it when the record is finished.
    copy: pg_sys::Page,
    _buffer: Scoped<Buffer>,
}

impl Record {
    fn register(&mut self, block: u32, is_blank: bool) -> &mut Page {
        assert_ne!(block, pg_sys::InvalidBlockNumber, "that number would extend the index");
        let known = self.pages.iter().find(|page| page.block == block).map(|page| page.copy);
        // SAFETY: the buffer is locked exclusively until the record ends, and the copy lives as long.
        unsafe {
            let copy = known.unwrap_or_else(|| {
                let (buffer, flags) = if is_blank {
                    let (fork, mode) =
                        (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_ZERO_AND_LOCK);
                    let buffer =
                        pg_sys::ReadBufferExtended(self.index, fork, block, mode, null_mut());
                    (locked(buffer), pg_sys::GENERIC_XLOG_FULL_IMAGE as i32)
                } else {
                    let buffer = buffer::pin(self.index, block);
                    pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as i32);
                    (locked(buffer), 0)
                };
                let copy = pg_sys::GenericXLogRegisterBuffer(self.state, buffer.raw, flags);
                self.pages.push(Registered { block, copy, _buffer: buffer });
                copy
            });
            if is_blank {
                pg_sys::PageInit(copy, pg_sys::BLCKSZ as usize, 0);
            }
            &mut *body(copy)
        }
    }
}

impl Change for Record {
    fn page(&mut self, block: u32) -> &mut Page {
        self.register(block, false)
    }

    fn blank(&mut self, block: u32) -> &mut Page {
        self.register(block, true)
    }
}
