//! PostgreSQL's lists of pointers.

use pgrx::pg_sys;

/// # Safety
/// `list` must be NIL or a list of pointers to `T`, unchanged while the iterator lives.
pub(super) unsafe fn items<T>(
    list: *const pg_sys::List,
) -> impl DoubleEndedIterator<Item = *mut T> + ExactSizeIterator {
    // SAFETY: a list that is not NIL has `length` cells, and the caller says they are pointers.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(move |at| (*(*list).elements.add(at)).ptr_value.cast())
    }
}

/// A new list in the current memory context.
pub(super) fn collect<T>(items: impl IntoIterator<Item = *mut T>) -> *mut pg_sys::List {
    // SAFETY: `lappend` only stores the pointer, in a list that it made itself.
    items
        .into_iter()
        .fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}
