//! Pins index pages in the buffer pool, and brings them into the CPU's cache ahead of need.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use pgrx::pg_sys::{self, Buffer};

use super::page::{Link, PAGE_BYTES};
use crate::pg::memory::Scoped;
use crate::pg::table::Index;

/// Where this backend last found each block. Asking the pool's hash table costs as much as
/// screening half a page, and PostgreSQL checks a hint before it trusts it.
static HINTS: [AtomicI32; 1 << 16] = [const { AtomicI32::new(0) }; 1 << 16];
/// A pin through a hint does not count as a use of the buffer, so some pins go the long way to
/// keep a busy index from being evicted.
const LONG_WAY_EVERY: u32 = 32;
static SHUFFLE: AtomicU32 = AtomicU32::new(0);

/// A page that is pinned but not locked, so it may be prefetched and not read.
pub struct Pinned {
    pub(super) link: Link,
    buffer: Scoped<Buffer>,
}

impl Pinned {
    pub(super) fn new(open: &Index, link: Link) -> Self {
        let index = open.raw();
        let shuffle = SHUFFLE.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        SHUFFLE.store(shuffle, Relaxed);
        // SAFETY: the index is open, and a block that it lacks is an error. A hint is 0 or a shared buffer, and the pin is released once.
        unsafe {
            let file = (*index).rd_locator;
            let hint = &HINTS[(u32::from(file.relNumber).wrapping_mul(40_503).wrapping_add(link.to))
                as usize
                % HINTS.len()];
            let mut buffer = hint.load(Relaxed);
            let trusted =
                buffer > 0 && shuffle > u32::MAX / LONG_WAY_EVERY && (*index).rd_backend < 0;
            if !(trusted
                && pg_sys::ReadRecentBuffer(
                    file,
                    pg_sys::ForkNumber::MAIN_FORKNUM,
                    link.to,
                    buffer,
                ))
            {
                buffer = pg_sys::ReadBuffer(index, link.to);
                hint.store(buffer, Relaxed);
            } else {
                open.count(0, 0, 1);
            }
            Self { link, buffer: Scoped::new(buffer, pg_sys::ReleaseBuffer) }
        }
    }

    pub(super) fn buffer(&self) -> Buffer {
        self.buffer.raw
    }

    /// Hands the pin to the caller.
    pub(super) fn into_buffer(self) -> Buffer {
        std::mem::ManuallyDrop::new(self).buffer.raw
    }

    /// Spreads the prefetching of this page over so many steps.
    pub fn prefetcher(&self, steps: usize) -> Prefetcher {
        // SAFETY: the buffer is pinned, and only its address is taken.
        let start = unsafe { pg_sys::BufferGetPage(self.buffer.raw) };
        Prefetcher {
            next: start.cast(),
            last: start.wrapping_add(PAGE_BYTES - BURST_BYTES).cast(),
            bursts: PAGE_BYTES.div_ceil(BURST_BYTES * steps.max(1)),
        }
    }
}

const BURST_BYTES: usize = 4 * 64;

/// Brings a page into the CPU's cache while other work goes on.
#[derive(Clone, Default)]
pub struct Prefetcher {
    next: *const u8,
    last: *const u8,
    /// For each step.
    bursts: usize,
}

impl Prefetcher {
    #[inline(always)]
    pub fn step(&mut self) {
        for _ in 0..self.bursts {
            for offset in [0, 64, 128, 192] {
                let line = self.next.wrapping_add(offset);
                // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::x86_64::_mm_prefetch(line.cast(), std::arch::x86_64::_MM_HINT_T1);
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) line, options(nostack, readonly, preserves_flags));
                }
            }
            if self.next == self.last {
                self.bursts = 0;
                break;
            }
            self.next = self.next.wrapping_add(BURST_BYTES);
        }
    }
}
