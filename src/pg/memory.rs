//! Ties Rust values to PostgreSQL's memory contexts and resource owners.

use pgrx::{PgMemoryContexts, pg_sys};

/// Moves `value` to the heap, and drops it when `context` is reset, be it after an error.
///
/// # Safety
/// `context` must be a live memory context.
pub(super) unsafe fn attach<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
    PgMemoryContexts::For(context).leak_and_drop_on_delete(value)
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
        if !std::thread::panicking() {
            // SAFETY: promised by the caller of `new`.
            unsafe { (self.release)(self.raw) }
        }
    }
}
