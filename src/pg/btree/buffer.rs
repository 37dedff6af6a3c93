//! Pins index pages in the buffer pool, and brings them into the CPU's cache ahead of need.

use pgrx::pg_sys::{self, Buffer};

use super::page::{Link, PAGE_BYTES};
use crate::pg::am::buffer::pin;
use crate::pg::memory::Scoped;
use crate::pg::table::Index;

/// A page that is pinned but not locked, so it may be prefetched and not read.
pub struct Pinned {
    pub(super) link: Link,
    buffer: Scoped<Buffer>,
}

impl Pinned {
    pub(super) fn new(open: &Index, link: Link) -> Self {
        // SAFETY: the index is open, and the pin is released once.
        unsafe {
            Self { link, buffer: Scoped::new(pin(open.raw(), link.to), pg_sys::ReleaseBuffer) }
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
