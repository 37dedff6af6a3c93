//! Marks the entries of dead rows, as an ordinary index scan does, so that later scans pass over them.

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use topk::RowId;

use super::page::{Link, PAGE_BYTES, Page};
use super::{_bt_checkpage, _bt_lockbuf, BTree};

/// In the flags at the end of a page.
const HAS_GARBAGE: u16 = 1 << 6;
const IS_LEAF: u16 = 1;

unsafe extern "C-unwind" {
    fn _bt_unlockbuf(index: pg_sys::Relation, buffer: pg_sys::Buffer);
}

impl BTree<'_> {
    /// On a standby, a row that is dead for the primary may still be visible.
    pub fn can_mark_dead(&self) -> bool {
        // SAFETY: reads the state of the transaction.
        unsafe { !pg_sys::TransactionStartedDuringRecovery() }
    }

    /// Marks the entries on one leaf whose rows are all among `rows`, which are sorted.
    ///
    /// Since a row was found dead, VACUUM may have given its address to a new one. It cannot do so
    /// while the leaf is pinned. So `is_dead` is asked again once the entry has been seen under the pin.
    pub fn mark_dead(&self, block: u32, rows: &[RowId], is_dead: &mut dyn FnMut(RowId) -> bool) {
        let (pinned, mut page) =
            (self.pin(Link { from: block, to: block, rightward: true }), self.new_page());
        let (index, buffer) = (self.index.raw(), pinned.buffer());
        // SAFETY: the buffer is pinned, and is read and hinted only under its lock. The guarded
        // closures hold nothing that needs dropping.
        let mut locked = |work: &mut dyn FnMut(&Page, pg_sys::Page)| unsafe {
            pg_guard_ffi_boundary(|| {
                _bt_lockbuf(index, buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                _bt_checkpage(index, buffer);
            });
            let shared = pg_sys::BufferGetPage(buffer);
            std::ptr::copy_nonoverlapping(shared.cast(), page.bytes.0.as_mut_ptr(), PAGE_BYTES);
            if page.flags() & IS_LEAF != 0 {
                work(&page, shared);
            }
            pg_guard_ffi_boundary(|| _bt_unlockbuf(index, buffer));
        };
        let mut dead = Vec::new();
        locked(&mut |page, _| {
            dead.extend(
                page.entries(true)
                    .flat_map(|entry| entry.rows())
                    .filter(|row| rows.binary_search(row).is_ok()),
            )
        });
        dead.retain(|&row| is_dead(row));
        locked(&mut |page, shared| {
            for (number, _) in page
                .numbered_entries()
                .filter(|(_, entry)| entry.rows().all(|row| dead.contains(&row)))
            {
                // SAFETY: the copy was made under this lock, so the page has that line pointer. These are `_bt_killitems`'s hints.
                unsafe {
                    (*pg_sys::PageGetItemId(shared, number as u16)).set_lp_flags(pg_sys::LP_DEAD);
                    *shared.add(PAGE_BYTES - 4).cast::<u16>() |= HAS_GARBAGE;
                    pg_sys::MarkBufferDirtyHint(buffer, true);
                }
            }
        });
    }
}
