//! Reads the leaves of a B-tree a page at a time, which costs a fraction of `index_getnext`.
//!
//! No lock or pin is held from one page to the next. That is safe under an MVCC snapshot for the
//! reasons in PostgreSQL's `nbtree/README`: a split moves entries only to the right, a deleted page
//! keeps its links until no snapshot can want them, and a reused row address holds an invisible row.

mod buffer;
mod dead;
mod page;

pub use buffer::Prefetcher;
pub use page::{Entries, Entry, EntryColumns, Link, Page, Prefix};

use std::cmp::Ordering;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, BlockNumber, Buffer, Relation};

use buffer::Pinned;
use page::{Aligned, PAGE_BYTES, Storage};

use super::compare::Comparator;
use super::error::check_for_interrupts;
use super::executor::ScanState;
use super::table::Index;
use super::value::{Type, Value};

super::checked_against!("pg16", "pg17", "pg18": "nbtree.h, itup.h and bufpage.h");

const DESCENDING: i16 = 1;
const NULLS_FIRST: i16 = 2;
const KEY_OPTION_SHIFT: i32 = 24;

/// `BTScanInsertData`, which pgrx has no binding for.
#[repr(C)]
struct SearchKey {
    heap_key_space: bool,
    all_equal_image: bool,
    any_null_keys: bool,
    next_key: bool,
    backward: bool,
    tid: pg_sys::ItemPointer,
    count: i32,
    keys: [pg_sys::ScanKeyData; pg_sys::INDEX_MAX_KEYS as usize],
}

// These have no guard of pgrx's around them.
unsafe extern "C-unwind" {
    #[cfg(feature = "pg16")]
    fn _bt_search(
        index: Relation,
        table: Relation,
        key: *mut SearchKey,
        leaf: *mut Buffer,
        access: i32,
        snapshot: pg_sys::Snapshot,
    ) -> *mut u8;
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    fn _bt_search(
        index: Relation,
        table: Relation,
        key: *mut SearchKey,
        leaf: *mut Buffer,
        access: i32,
    ) -> *mut u8;
    fn _bt_freestack(stack: *mut u8);
    fn _bt_lockbuf(index: Relation, buffer: Buffer, access: i32);
    fn _bt_checkpage(index: Relation, buffer: Buffer);
    fn _bt_relbuf(index: Relation, buffer: Buffer);
    fn PredicateLockPage(index: Relation, block: BlockNumber, snapshot: pg_sys::Snapshot);
    fn PredicateLockRelation(index: Relation, snapshot: pg_sys::Snapshot);
}

/// A value to look for in a column, and how to compare the column with it.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub value: Option<Value<'a>>,
    pub comparator: &'a Comparator,
}

/// An open sketch index.
pub struct BTree<'a> {
    index: &'a Index,
    snapshot: pg_sys::Snapshot,
    /// The leading columns, the time, the sketch, and any after that.
    storage: Vec<Storage>,
    time_column: usize,
    options: Vec<i16>,
    comparators: Vec<Comparator>,
}

impl<'a> BTree<'a> {
    pub fn open(node: &'a ScanState, index: &'a Index, time_column: usize) -> Self {
        // SAFETY: the index is open, and is checked to be a B-tree with a time and a `bytea` from `time_column` on.
        unsafe {
            let raw = index.raw();
            assert!(
                (*(*raw).rd_rel).relam == pg_sys::BTREE_AM_OID
                    && time_column + 2 <= (*(*raw).rd_index).indnkeyatts as usize
            );
            let columns = pgrx::PgTupleDesc::from_pg_unchecked((*raw).rd_att);
            let storage = columns.iter().enumerate().map(|(at, column)| Storage {
                length: column.attlen,
                align: match column.attalign as u8 {
                    b'c' => 1,
                    b's' => 2,
                    b'i' => 4,
                    _ => 8,
                },
                // Only leading columns are compared. A `name` is stored as a C string, which compares as one.
                sql_type: if at < time_column { Type::of(column.atttypid) } else { Type::INT8 },
            });
            let storage: Vec<_> = storage.collect();
            assert!(
                [4, 8].contains(&storage[time_column].length)
                    && storage[time_column + 1].length == -1
            );
            let comparator = |column: usize| {
                Comparator::new(
                    pg_sys::index_getprocid(raw, column as i16 + 1, 1),
                    *(*raw).rd_indcollation.add(column),
                )
            };
            Self {
                storage,
                time_column,
                options: std::slice::from_raw_parts((*raw).rd_indoption, time_column + 1).to_vec(),
                comparators: (0..=time_column).map(comparator).collect(),
                snapshot: node.snapshot(),
                index,
            }
        }
    }

    pub fn column_count(&self) -> usize {
        self.storage.len()
    }

    /// The columns of an entry that `prefix` fits.
    #[inline(always)]
    pub fn columns<'e>(&'e self, prefix: &'e Prefix, entry: Entry<'e>) -> EntryColumns<'e> {
        EntryColumns { storage: &self.storage, prefix, entry }
    }

    pub fn new_page(&self) -> Page {
        Page {
            bytes: Box::new(Aligned([0; PAGE_BYTES])),
            block: 0,
            trust_dead_marks: self.can_mark_dead(),
        }
    }

    pub fn load_prefix(&self, prefix: &mut Prefix, entry: Entry) {
        prefix.load(entry, &self.storage[..self.time_column + 2]);
    }

    pub fn is_descending(&self, column: usize) -> bool {
        self.options[column] & DESCENDING != 0
    }

    pub fn has_nulls_first(&self, column: usize) -> bool {
        self.options[column] & NULLS_FIRST != 0
    }

    /// A key of the column's own type.
    pub fn key<'k>(&'k self, column: usize, value: Option<Value<'k>>) -> Key<'k> {
        Key { value, comparator: &self.comparators[column] }
    }

    /// Whether an entry with this prefix is left or right of `keys`, over as many columns as those have.
    pub fn place<'k>(&self, prefix: &Prefix, keys: impl IntoIterator<Item = Key<'k>>) -> Ordering {
        let place = |(column, key): (usize, Key)| {
            let (order, reversed) = match (prefix.value(column), key.value) {
                (Some(value), Some(sought)) => {
                    (key.comparator.compare(value, sought), self.is_descending(column))
                }
                (value, sought) => {
                    (value.is_none().cmp(&sought.is_none()), self.has_nulls_first(column))
                }
            };
            if reversed { order.reverse() } else { order }
        };
        keys.into_iter()
            .enumerate()
            .map(place)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    /// Copies the leaf where entries at `keys`, or else just `after` them, would start.
    /// Every entry to its left comes before that place. False if the index is empty.
    pub fn seek<'k>(
        &self,
        page: &mut Page,
        keys: impl IntoIterator<Item = Key<'k>>,
        after: bool,
    ) -> bool {
        check_for_interrupts();
        let index = self.index.raw();
        // SAFETY: zeroes are a valid key. It is filled as `_bt_mkscankey` would fill it, and
        // the guarded closure holds nothing that needs dropping.
        unsafe {
            let mut search =
                SearchKey { heap_key_space: true, next_key: after, ..std::mem::zeroed() };
            for (column, key) in keys.into_iter().enumerate() {
                let scan_key = key.comparator.scan_key(key.value, self.storage[column].sql_type);
                let sk_flags =
                    scan_key.sk_flags | i32::from(self.options[column]) << KEY_OPTION_SHIFT;
                search.keys[column] =
                    pg_sys::ScanKeyData { sk_flags, sk_attno: column as i16 + 1, ..scan_key };
                search.count += 1;
            }
            let mut descend = || {
                let (mut leaf, share) = (0, pg_sys::BUFFER_LOCK_SHARE as i32);
                pg_guard_ffi_boundary(|| {
                    #[cfg(feature = "pg16")]
                    _bt_freestack(_bt_search(
                        index,
                        null_mut(),
                        &mut search,
                        &mut leaf,
                        share,
                        self.snapshot,
                    ));
                    #[cfg(any(feature = "pg17", feature = "pg18"))]
                    _bt_freestack(_bt_search(index, null_mut(), &mut search, &mut leaf, share));
                });
                Some(leaf).filter(|&leaf| leaf != 0)
            };
            // An empty index has no page to lock for SERIALIZABLE, and may get one before the lock.
            let leaf = descend().or_else(|| {
                pg_guard_ffi_boundary(|| PredicateLockRelation(index, self.snapshot));
                descend()
            });
            let Some(leaf) = leaf else { return false };
            page.block = pg_sys::BufferGetBlockNumber(leaf);
            pg_guard_ffi_boundary(|| self.copy_and_release(page, leaf));
            true
        }
    }

    /// Pins the page that `link` leads to, so that it can be prefetched while another is read.
    pub fn pin(&self, link: Link) -> Pinned {
        check_for_interrupts();
        Pinned::new(self.index, link)
    }

    /// Copies the neighbour that a link led to. False if there is none any more.
    pub fn step(&self, page: &mut Page, mut pinned: Pinned) -> bool {
        loop {
            let link = pinned.link;
            self.copy(page, pinned);
            if link.rightward
                || !page.is_deleted() && page.link(true).is_some_and(|back| back.to == link.from)
            {
                return true;
            }
            // The left neighbour split or was deleted. Ask the page that we came from again or,
            // if that is gone too, the one that took over its keys.
            self.copy(page, self.pin(Link { to: link.from, ..link }));
            while page.is_deleted() {
                self.copy(
                    page,
                    self.pin(page.link(true).expect("the rightmost page is never deleted")),
                );
            }
            let Some(left) = page.link(false) else { return false };
            pinned = self.pin(left);
        }
    }

    fn copy(&self, page: &mut Page, pinned: Pinned) {
        page.block = pinned.link.to;
        let buffer = pinned.into_buffer();
        // SAFETY: the buffer is pinned, and that pin is now ours to release.
        unsafe {
            pg_guard_ffi_boundary(|| {
                _bt_lockbuf(self.index.raw(), buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                _bt_checkpage(self.index.raw(), buffer);
                self.copy_and_release(page, buffer);
            });
        }
    }

    /// # Safety
    /// `buffer` must hold `page.block`, pinned and locked. The caller must catch PostgreSQL's errors.
    unsafe fn copy_and_release(&self, page: &mut Page, buffer: Buffer) {
        // SAFETY: the lock keeps writers off the page. SERIALIZABLE's own lock is taken under it,
        // so that no insert falls between the two.
        unsafe {
            std::ptr::copy_nonoverlapping(
                pg_sys::BufferGetPage(buffer).cast(),
                page.bytes.0.as_mut_ptr(),
                PAGE_BYTES,
            );
            PredicateLockPage(self.index.raw(), page.block, self.snapshot);
            _bt_relbuf(self.index.raw(), buffer);
        }
    }
}
