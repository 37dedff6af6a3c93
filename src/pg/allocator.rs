//! The system's allocator, which draws on the reserve of [`rank::memory`] before it fails.

use std::alloc::{GlobalAlloc, Layout, System};

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

#[inline(always)]
fn retried(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let memory = allocate();
    if memory.is_null() && rank::memory::release_reserve() { allocate() } else { memory }
}

// SAFETY: every call goes to `System` with the same arguments. One that fails changes nothing, so it
// can be made again. Releasing the reserve only frees memory, and does not unwind.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        retried(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        retried(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        retried(|| unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
