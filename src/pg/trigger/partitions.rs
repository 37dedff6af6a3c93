//! How a table is divided into partitions, and facts about all of them together.

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::definition::{Column, operators};
use super::table::Open;

crate::pg::checked_against!("pg16", "pg17", "pg18": "partcache.h, partition.h and pg_inherits.h");

/// The first fields of this struct in `utils/partcache.h`, which pgrx leaves out.
#[repr(C)]
struct PartitionKeyData {
    strategy: pg_sys::PartitionStrategy::Type,
    partnatts: i16,
    partattrs: *const i16,
    partexprs: *const pg_sys::List,
    partopfamily: *const Oid,
    partopcintype: *const Oid,
    partsupfunc: *const pg_sys::FmgrInfo,
    partcollation: *const Oid,
}

unsafe extern "C-unwind" {
    fn RelationGetPartitionKey(table: pg_sys::Relation) -> *const PartitionKeyData;
    fn get_partition_parent(partition: Oid, even_if_detached: bool) -> Oid;
    fn find_all_inheritors(
        table: Oid,
        lock: i32,
        parents: *mut *mut pg_sys::List,
    ) -> *mut pg_sys::List;
}

pub struct Partitioning {
    pub is_by_range: bool,
    /// The names of the columns that decide a row's partition, quoted for SQL. `None` stands for an
    /// expression, or for a column with another equality or order than its own.
    pub columns: Vec<Option<String>>,
    /// In the order of their bounds, each with whether it holds rows itself.
    pub partitions: Vec<(Oid, bool)>,
    pub default: Oid,
}

impl Partitioning {
    pub fn of(table: Oid) -> Self {
        let table = Open::table(table);
        assert!(table.is_partitioned());
        // SAFETY: the key and the list of partitions live while the relation is open, and each
        // array is read up to its count. The closure holds nothing that needs dropping.
        unsafe {
            let raw = table.raw();
            let key = &*pg_guard_ffi_boundary(|| RelationGetPartitionKey(raw));
            let column = |at: usize| {
                let column =
                    Column::of(&table, Some(*key.partattrs.add(at)).filter(|&number| number > 0)?);
                let own = &*operators(
                    column.sql_type,
                    pg_sys::TYPECACHE_BTREE_OPFAMILY | pg_sys::TYPECACHE_HASH_OPFAMILY,
                );
                let is_usual = [own.btree_opf, own.hash_opf].contains(&*key.partopfamily.add(at));
                (is_usual && *key.partcollation.add(at) == column.collation).then_some(column.name)
            };
            let columns = (0..key.partnatts as usize).map(column).collect();
            let list = pg_sys::RelationGetPartitionDesc(raw, true);
            Self {
                is_by_range: key.strategy == pg_sys::PartitionStrategy::PARTITION_STRATEGY_RANGE,
                columns,
                partitions: (0..(*list).nparts as usize)
                    .map(|at| (*(*list).oids.add(at), *(*list).is_leaf.add(at)))
                    .collect(),
                default: pg_sys::get_default_oid_from_partdesc(list),
            }
        }
    }
}

/// A table, the table that it is a partition of, and so on upwards.
pub fn ancestors(table: Oid) -> Vec<Oid> {
    // SAFETY: catalog look-ups. The closure holds nothing that needs dropping.
    let parent = |&table: &Oid| unsafe {
        pg_sys::get_rel_relispartition(table)
            .then(|| pg_guard_ffi_boundary(|| get_partition_parent(table, true)))
    };
    std::iter::successors(Some(table), parent).collect()
}

/// Locks a table and all its partitions until the transaction ends, and returns them.
fn lock_all(table: Oid, lock: u32) -> Vec<Oid> {
    // SAFETY: the result is a list of OIDs that starts with the table. The closure holds nothing that needs dropping.
    unsafe {
        pg_sys::LockRelationOid(table, lock as i32);
        let all = &*pg_guard_ffi_boundary(|| {
            find_all_inheritors(table, lock as i32, std::ptr::null_mut())
        });
        (0..all.length as usize).map(|at| (*all.elements.add(at)).oid_value).collect()
    }
}

/// Waits for those who write to a table or its partitions, and keeps others out until the transaction ends.
pub fn lock_out_writers(table: Oid) {
    lock_all(table, pg_sys::ShareRowExclusiveLock);
}

/// Whether a table and its partitions take no space, and so have no rows.
pub fn has_no_pages(table: Oid) -> bool {
    lock_all(table, pg_sys::AccessShareLock).into_iter().map(Open::table).all(|table| {
        // SAFETY: the relation is open, and is asked only if it has storage.
        !table.has_rows()
            || unsafe {
                pg_sys::RelationGetNumberOfBlocksInFork(
                    table.raw(),
                    pg_sys::ForkNumber::MAIN_FORKNUM,
                ) == 0
            }
    })
}

/// The planner's estimate for one table, without its partitions.
pub fn estimated_rows(table: Oid) -> f64 {
    let (table, mut pages, mut rows, mut visible) = (Open::table(table), 0, 0.0, 0.0);
    // SAFETY: the relation is open, and the widths of its columns are optional.
    unsafe {
        pg_sys::estimate_rel_size(
            table.raw(),
            std::ptr::null_mut(),
            &mut pages,
            &mut rows,
            &mut visible,
        )
    };
    rows
}
