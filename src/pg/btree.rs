//! Reads the leaves of a B-tree a page at a time, which costs a fraction of `index_getnext`.
//!
//! No lock or pin is held from one page to the next. That is safe under an MVCC snapshot for the
//! reasons in PostgreSQL's `nbtree/README`: a split moves entries only to the right, a deleted page
//! keeps its links until no snapshot can want them, and a reused row address holds an invisible row.

use std::cmp::Ordering;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, BlockNumber, Buffer, Oid, Relation};

use super::buffer::Pinned;
use super::error::check_for_interrupts;
use super::memory::Scoped;
use super::node::Node;
use super::page::{Aligned, Entry, Head, Link, PAGE_BYTES, Page, Storage};
use super::value::Value;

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
    #[cfg(not(feature = "pg16"))]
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

/// A B-tree support function that orders two values of a column.
#[derive(Clone, Copy)]
pub struct Comparator {
    function: *mut pg_sys::FmgrInfo,
    collation: Oid,
}

impl Comparator {
    pub fn compare(self, left: Value, right: Value) -> Ordering {
        // SAFETY: whoever chose the function did so for the types of these values.
        (unsafe { pg_sys::FunctionCall2Coll(self.function, self.collation, left.0, right.0) }
            .value() as i32)
            .cmp(&0)
    }
}

/// A value to look for in a column, and how to compare the column with it.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub value: Option<Value<'a>>,
    pub comparator: Comparator,
}

/// An open sketch index.
pub struct BTree {
    index: Scoped<Relation>,
    snapshot: pg_sys::Snapshot,
    /// The leading columns, the time and the sketch.
    storage: Vec<Storage>,
    options: Vec<i16>,
    comparators: Vec<Comparator>,
}

impl BTree {
    pub fn open(node: Node, index: Oid, time_column: usize) -> Self {
        let index = node.open_index(index);
        // SAFETY: the plan found this index to have two key columns from `time_column` on.
        unsafe {
            let raw = index.raw;
            let columns = pgrx::PgTupleDesc::from_pg_unchecked((*raw).rd_att);
            let storage = columns.iter().take(time_column + 2).map(|column| Storage {
                length: column.attlen,
                align: match column.attalign as u8 {
                    b'c' => 1,
                    b's' => 2,
                    b'i' => 4,
                    _ => 8,
                },
                by_value: column.attbyval,
                sql_type: super::value::Type::of(column.atttypid),
            });
            let comparator = |column: usize| Comparator {
                function: pg_sys::index_getprocinfo(raw, column as i16 + 1, 1),
                collation: *(*raw).rd_indcollation.add(column),
            };
            Self {
                storage: storage.collect(),
                options: std::slice::from_raw_parts((*raw).rd_indoption, time_column + 1).to_vec(),
                comparators: (0..=time_column).map(comparator).collect(),
                snapshot: node.snapshot(),
                index,
            }
        }
    }

    pub fn new_page(&self) -> Page {
        // SAFETY: reads the state of the transaction.
        let trust_dead_marks = unsafe { !pg_sys::TransactionStartedDuringRecovery() };
        Page { bytes: Box::new(Aligned([0; PAGE_BYTES])), block: 0, trust_dead_marks }
    }

    pub fn load_head(&self, head: &mut Head, entry: Entry) {
        head.load(entry, &self.storage);
    }

    pub fn is_descending(&self, column: usize) -> bool {
        self.options[column] & DESCENDING != 0
    }

    pub fn has_nulls_first(&self, column: usize) -> bool {
        self.options[column] & NULLS_FIRST != 0
    }

    /// A key of the column's own type.
    pub fn key<'a>(&self, column: usize, value: Option<Value<'a>>) -> Key<'a> {
        Key { value, comparator: self.comparators[column] }
    }

    /// `function` under the column's collation. It lives in the current memory context.
    pub fn comparator(&self, column: usize, function: Oid) -> Comparator {
        // SAFETY: `fmgr_info` fills the new struct.
        unsafe {
            let info = pg_sys::palloc0(size_of::<pg_sys::FmgrInfo>()).cast();
            pg_sys::fmgr_info(function, info);
            Comparator { function: info, ..self.comparators[column] }
        }
    }

    /// Whether an entry with this head is left or right of `keys`, over as many columns as those have.
    pub fn place<'a>(&self, head: &Head, keys: impl IntoIterator<Item = Key<'a>>) -> Ordering {
        let place = |(column, key): (usize, Key)| {
            let (order, reversed) = match (head.value(column), key.value) {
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
    pub fn seek<'a>(
        &self,
        page: &mut Page,
        keys: impl IntoIterator<Item = Key<'a>>,
        after: bool,
    ) -> bool {
        check_for_interrupts();
        let index = self.index.raw;
        // SAFETY: zeroes are a valid key. It is filled as `_bt_mkscankey` would fill it, and
        // the guarded closure holds nothing that needs dropping.
        unsafe {
            let mut search =
                SearchKey { heap_key_space: true, next_key: after, ..std::mem::zeroed() };
            for (column, key) in keys.into_iter().enumerate() {
                search.keys[column] = pg_sys::ScanKeyData {
                    sk_flags: (i32::from(key.value.is_none()) * pg_sys::SK_ISNULL as i32)
                        | (i32::from(self.options[column]) << KEY_OPTION_SHIFT),
                    sk_attno: column as i16 + 1,
                    sk_collation: key.comparator.collation,
                    sk_func: *key.comparator.function,
                    sk_argument: key.value.map_or(pg_sys::Datum::null(), |value| value.0),
                    ..Default::default()
                };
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
                    #[cfg(not(feature = "pg16"))]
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
        // SAFETY: the index is open, and the block exists since a page linked to it.
        unsafe { Pinned::new(self.index.raw, link) }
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
                _bt_lockbuf(self.index.raw, buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                _bt_checkpage(self.index.raw, buffer);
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
            PredicateLockPage(self.index.raw, page.block, self.snapshot);
            _bt_relbuf(self.index.raw, buffer);
        }
    }

    /// Counts a scan in `pg_stat_user_indexes`, so that the index does not look unused.
    pub fn count_scan(&self, entries: usize) {
        // SAFETY: this is `pgstat_count_index_scan` and `pgstat_count_index_tuples`.
        unsafe {
            let index = self.index.raw;
            if (*index).pgstat_info.is_null() && (*index).pgstat_enabled {
                pg_sys::pgstat_assoc_relation(index);
            }
            if let Some(statistics) = (*index).pgstat_info.as_mut() {
                statistics.counts.numscans += 1;
                statistics.counts.tuples_returned += entries as i64;
            }
        }
    }
}
