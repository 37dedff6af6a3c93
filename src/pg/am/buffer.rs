//! Finds an index's pages in the buffer pool, and brings them into the CPU's cache ahead of need.

use std::ops::Range;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use pgrx::pg_sys::{self, BlockNumber, Buffer, ForkNumber::MAIN_FORKNUM, Relation};

crate::pg::checked_against!("pg16", "pg17", "pg18": "ReadRecentBuffer and pgstat_count_* macros");

/// Where this backend last found each block, for 8 GB of them. Asking the pool's hash table costs
/// as much as the work on a page, and PostgreSQL checks a hint before it trusts it.
static HINTS: [AtomicI32; 1 << 20] = [const { AtomicI32::new(0) }; 1 << 20];
/// A pin through a hint does not count as a use of the buffer, so some pins go the long way to
/// keep a busy index from being evicted.
const LONG_WAY_EVERY: u32 = 32;
static SHUFFLE: AtomicU32 = AtomicU32::new(0);
const CACHE_LINE: usize = 64;

/// The hint for a block: 0, or a shared buffer. A temporary index has none.
///
/// # Safety
/// `index` must be open.
#[inline]
unsafe fn hint(index: Relation, block: BlockNumber) -> Option<&'static AtomicI32> {
    // SAFETY: promised by the caller.
    let (file, is_shared) = unsafe { ((*index).rd_locator.relNumber, (*index).rd_backend < 0) };
    // Multiplying by the golden ratio keeps the blocks of different indexes apart.
    let at = (u32::from(file).wrapping_mul(0x9E37_79B9) >> 12).wrapping_add(block);
    is_shared.then(|| &HINTS[at as usize % HINTS.len()])
}

/// Pins a block, and counts that for `pg_statio_all_indexes`.
///
/// # Safety
/// `index` must be open. The caller must release the pin.
#[inline]
pub(in crate::pg) unsafe fn pin(index: Relation, block: BlockNumber) -> Buffer {
    assert_ne!(block, pg_sys::InvalidBlockNumber, "that number would extend the index");
    // A linear congruential generator, so that the same pages do not go the long way each time.
    let shuffle = SHUFFLE.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    SHUFFLE.store(shuffle, Relaxed);
    // SAFETY: promised by the caller.
    unsafe {
        let Some(hint) = hint(index, block) else { return pg_sys::ReadBuffer(index, block) };
        let recent = hint.load(Relaxed);
        if recent > 0
            && shuffle > u32::MAX / LONG_WAY_EVERY
            && pg_sys::ReadRecentBuffer((*index).rd_locator, MAIN_FORKNUM, block, recent)
        {
            count(index, |counts| {
                counts.blocks_fetched += 1;
                counts.blocks_hit += 1;
            });
            return recent;
        }
        let buffer = pg_sys::ReadBuffer(index, block);
        hint.store(buffer, Relaxed);
        buffer
    }
}

/// Starts to fetch some bytes of a block, and what pinning it touches. If the block is not in the
/// pool, it asks the kernel for it. Returns where the page probably is.
///
/// # Safety
/// `index` must be open.
#[inline]
pub(super) unsafe fn prefetch(
    index: Relation,
    block: BlockNumber,
    bytes: Range<usize>,
) -> Option<*const u8> {
    // SAFETY: promised by the caller. Only addresses are computed from the buffer's number.
    unsafe {
        let hint = hint(index, block)?;
        if hint.load(Relaxed) == 0 {
            hint.store(pg_sys::PrefetchBuffer(index, MAIN_FORKNUM, block).recent_buffer, Relaxed);
        }
        let at = (hint.load(Relaxed) as usize).checked_sub(1)?;
        let page = pg_sys::BufferBlocks.cast::<u8>().wrapping_add(at * pg_sys::BLCKSZ as usize);
        prefetch_line(pg_sys::BufferDescriptors.wrapping_add(at).cast());
        prefetch_line(page);
        for offset in (bytes.start / CACHE_LINE * CACHE_LINE..bytes.end).step_by(CACHE_LINE) {
            prefetch_line(page.wrapping_add(offset));
        }
        Some(page)
    }
}

#[inline(always)]
pub(in crate::pg) fn prefetch_line(line: *const u8) {
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch(line.cast(), std::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// Changes a relation's pending statistics, as the macros of `pgstat.h` do.
///
/// # Safety
/// `relation` must be open.
#[inline]
pub(in crate::pg) unsafe fn count(
    relation: Relation,
    change: impl FnOnce(&mut pg_sys::PgStat_TableCounts),
) {
    // SAFETY: promised by the caller. Nothing else uses the counts during `change`.
    unsafe {
        if (*relation).pgstat_info.is_null() && (*relation).pgstat_enabled {
            pg_sys::pgstat_assoc_relation(relation);
        }
        if let Some(status) = (*relation).pgstat_info.as_mut() {
            change(&mut status.counts);
        }
    }
}
