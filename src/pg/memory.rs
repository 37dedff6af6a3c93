//! Ties Rust values to PostgreSQL's memory contexts and resource owners.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pgrx::{PgMemoryContexts, pg_sys};

/// Moves `value` to the heap, and drops it when `context` is reset, be it after an error.
///
/// # Safety
/// `context` must be a live memory context.
pub(super) unsafe fn attach<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
    let attached = PgMemoryContexts::For(context).leak_and_drop_on_delete(Attached(Some(value)));
    // SAFETY: the pointer is to the value that was just moved.
    unsafe { (*attached).0.as_mut().expect("just set") }
}

/// Set while a memory context takes its Rust values with it.
static CONTEXT_IS_DYING: AtomicBool = AtomicBool::new(false);

struct Attached<T>(Option<T>);

impl<T> Drop for Attached<T> {
    fn drop(&mut self) {
        CONTEXT_IS_DYING.store(true, Relaxed);
        self.0 = None;
        CONTEXT_IS_DYING.store(false, Relaxed);
    }
}

/// Runs `work` with `context` as the current memory context.
///
/// # Safety
/// `context` must be a live memory context.
#[inline]
pub(super) unsafe fn within<T>(context: pg_sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    // SAFETY: both contexts are live. After an error, PostgreSQL picks the context itself.
    unsafe {
        let previous = pg_sys::MemoryContextSwitchTo(context);
        let result = work();
        pg_sys::MemoryContextSwitchTo(previous);
        result
    }
}

/// A resource that is released on leaving its scope. After an error the transaction's resource
/// owner does that, and PostgreSQL must not be entered again.
pub(super) struct Scoped<T: Copy> {
    pub raw: T,
    release: unsafe fn(T),
}

impl<T: Copy> Scoped<T> {
    /// # Safety
    /// It must be sound to call `release(raw)` once, when the result is dropped.
    pub unsafe fn new(raw: T, release: unsafe fn(T)) -> Self {
        Self { raw, release }
    }
}

impl<T: Copy> Drop for Scoped<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() && !CONTEXT_IS_DYING.load(Relaxed) {
            // SAFETY: promised by the caller of `new`.
            unsafe { (self.release)(self.raw) }
        }
    }
}

/// A memory context under the current one, for as long as this value lives.
pub(super) struct Memory(Scoped<pg_sys::MemoryContext>);

impl Memory {
    pub fn new() -> Self {
        // SAFETY: the context is deleted once, here or with its parent.
        unsafe {
            let context = pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"DecayScan".as_ptr(),
                0,
                8 << 10,
                8 << 20,
            );
            Self(Scoped::new(context, pg_sys::MemoryContextDelete))
        }
    }

    /// # Safety
    /// Nothing that was allocated in the context may be used afterwards.
    pub(super) unsafe fn reset(&self) {
        // SAFETY: the context is live.
        unsafe { pg_sys::MemoryContextReset(self.0.raw) }
    }

    /// Runs `work`, whose PostgreSQL allocations then live as long as this context.
    pub(super) fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is live.
        unsafe { within(self.0.raw, work) }
    }
}
