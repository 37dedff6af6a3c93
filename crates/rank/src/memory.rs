//! Makes a lack of memory an ordinary error. Rust aborts the process when an allocation fails, and
//! PostgreSQL then restarts every session.
//!
//! A large allocation uses `try_reserve`, or asks [`room_for`] first. Small ones are too many for
//! that, and reporting the error takes some too. So a reserve is set aside, which the allocator gives
//! up rather than fail. Code that keeps allocating calls [`check`], which fails once the reserve is
//! gone and cannot be had again.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Result;

/// Far more than is allocated between two checks. It is never written, so it takes no real memory.
const RESERVE_BYTES: usize = 8 << 20;
/// Allocations up to this size rely on the reserve.
const SMALL_BYTES: usize = RESERVE_BYTES / 8;

static RESERVE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static HAS_RESERVE: AtomicBool = AtomicBool::new(false);

/// Fails unless a few megabytes of small allocations are sure to succeed.
#[inline]
pub fn check() -> Result<()> {
    if HAS_RESERVE.load(Relaxed) { Ok(()) } else { take_reserve() }
}

#[cold]
fn take_reserve() -> Result<()> {
    let reserve = block(RESERVE_BYTES)?;
    if let Ok(mut slot) = RESERVE.lock() {
        *slot = reserve;
        HAS_RESERVE.store(true, Relaxed);
    }
    Ok(())
}

/// For the allocator, after a failure. Returns whether there was a reserve to free.
#[cold]
pub fn release_reserve() -> bool {
    HAS_RESERVE.swap(false, Relaxed)
        && RESERVE.try_lock().map(|mut slot| *slot = Vec::new()).is_ok()
}

/// Fails unless this many bytes can be had now. It goes before code that cannot fail by itself.
#[inline]
pub fn room_for(bytes: usize) -> Result<()> {
    check()?;
    if bytes > SMALL_BYTES {
        // The compiler would remove an allocation that nothing uses.
        black_box(block(bytes)?);
        check()?;
    }
    Ok(())
}

fn block(bytes: usize) -> Result<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(bytes)?;
    Ok(block)
}

/// As `Vec::push`, but it can fail. So can the small allocations that made `item`.
#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1)?;
    items.push(item);
    check()
}

/// As `Iterator::collect`, but it can fail.
pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let (mut items, mut collected) = (items.into_iter(), Vec::new());
    collected.try_reserve_exact(items.size_hint().0)?;
    items.try_for_each(|item| push(&mut collected, item))?;
    Ok(collected)
}
