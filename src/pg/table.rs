//! Reads tables without SQL: no planning, no new snapshot and no transaction id.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::memory::Scoped;
use super::session::active_snapshot;
use super::value::{Output, Type, Value};

const LOCK: pg_sys::LOCKMODE = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
const FORWARD: pg_sys::ScanDirection::Type = pg_sys::ScanDirection::ForwardScanDirection;

/// Holds one row at a time.
#[derive(Clone, Copy)]
pub struct Slot<'a>(pub(super) *mut pg_sys::TupleTableSlot, pub(super) PhantomData<&'a ()>);

/// The position of a column whose type is known.
#[derive(Clone, Copy)]
pub struct Column(pub(super) i32, pub(super) Type);

impl<'a> Slot<'a> {
    pub fn get(self, column: Column) -> Option<Value<'a>> {
        let at = column.0 as usize - 1;
        // SAFETY: the slot holds a row. It is checked to have this column, and deformed before it is read.
        unsafe {
            assert!(
                pg_sys::SPI_gettypeid((*self.0).tts_tupleDescriptor, column.0) == column.1.oid()
            );
            if i32::from((*self.0).tts_nvalid) < column.0 {
                pg_sys::slot_getsomeattrs_int(self.0, column.0);
            }
            Value::new(*(*self.0).tts_values.add(at), *(*self.0).tts_isnull.add(at), column.1)
        }
    }
}

/// An open index. While it is open, this session cannot drop it.
pub struct Index(Scoped<pg_sys::Relation>);

impl Index {
    /// Opens an index that a plan names.
    pub fn open(oid: Oid) -> Self {
        Self(open(oid, pg_sys::RELKIND_INDEX).expect("dropping an index invalidates its plans"))
    }

    pub(super) fn raw(&self) -> pg_sys::Relation {
        self.0.raw
    }

    /// The number of lists, if this is an IVFFlat index.
    pub fn ivfflat_lists(&self) -> Option<usize> {
        /// What pgvector takes where the index has no options.
        const DEFAULT_LISTS: usize = 100;
        // SAFETY: the index is open. IVFFlat's options are a length word and then `lists`.
        unsafe {
            (super::catalog::index_handler((*(*self.raw()).rd_rel).relam)
                == super::catalog::Symbol::Pgvector("ivfflathandler".into()))
            .then(|| {
                (*self.raw())
                    .rd_options
                    .cast::<[i32; 2]>()
                    .as_ref()
                    .map_or(DEFAULT_LISTS, |options| options[1] as usize)
            })
        }
    }

    /// Adds a search to the index's counts in `pg_stat_user_indexes`.
    pub fn count_search(&self, entries: usize) {
        // SAFETY: the index is open.
        unsafe {
            super::am::buffer::count(self.raw(), |counts| {
                counts.numscans += 1;
                counts.tuples_returned += entries as i64;
            });
        }
    }
}

/// An open table, locked until the transaction ends as if a query had read it.
pub struct Table(Scoped<pg_sys::Relation>);

impl Table {
    /// `None` if the relation is gone or is no plain table.
    pub fn open(oid: Oid) -> Option<Self> {
        open(oid, pg_sys::RELKIND_RELATION).map(Self)
    }

    /// Whether the current user may read every row and column.
    pub fn is_fully_readable(&self) -> bool {
        let select = pg_sys::ACL_SELECT as pg_sys::AclMode;
        // SAFETY: catalog look-ups about an open relation.
        unsafe {
            let (oid, user) = ((*self.0.raw).rd_id, pg_sys::GetUserId());
            let granted = pg_sys::pg_class_aclcheck(oid, user, select)
                == pg_sys::AclResult::ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck_all(
                    oid,
                    user,
                    select,
                    pg_sys::AclMaskHow::ACLMASK_ALL,
                ) == pg_sys::AclResult::ACLCHECK_OK;
            granted && !super::session::has_row_security(oid)
        }
    }

    /// The column `name`, if it has the type `expected`.
    pub fn column(&self, name: &CStr, expected: Oid) -> Option<Column> {
        // SAFETY: the type is only asked of a column that exists.
        unsafe {
            let columns = (*self.0.raw).rd_att;
            let number = pg_sys::SPI_fnumber(columns, name.as_ptr());
            (number > 0 && pg_sys::SPI_gettypeid(columns, number) == expected)
                .then_some(Column(number, Type::of(expected)))
        }
    }

    /// Every row that the active snapshot sees.
    pub fn rows(&self) -> Rows<'_> {
        // SAFETY: the table is open.
        let scan = unsafe { TableScan::begin(self.0.raw, active_snapshot()) };
        Rows { slot: self.slot(), scan: Scan::Table(scan), table: PhantomData }
    }

    /// The visible rows whose first column in `index` is `key`.
    /// `None` unless `index` is a B-tree on this table that starts with a `bytea`.
    pub fn rows_with_key(&self, index: Oid, key: Vec<u8>) -> Option<Rows<'_>> {
        let index = open(index, pg_sys::RELKIND_INDEX)?;
        // SAFETY: the scan starts only once the index is known to compare `bytea` values of this
        // table. It copies the scan key, whose value lives in the current memory context.
        unsafe {
            let ours = (*(*index.raw).rd_index).indrelid == (*self.0.raw).rd_id;
            if !ours
                || (*(*index.raw).rd_rel).relam != pg_sys::BTREE_AM_OID
                || *(*index.raw).rd_opcintype != pg_sys::BYTEAOID
            {
                return None;
            }
            let mut equal = pg_sys::ScanKeyData::default();
            let strategy = pg_sys::BTEqualStrategyNumber as u16;
            pg_sys::ScanKeyInit(
                &mut equal,
                1,
                strategy,
                pg_sys::F_BYTEAEQ.into(),
                key.into_result()?,
            );
            let scan =
                IndexScan::begin(self.0.raw, index, active_snapshot(), &mut [equal], &mut []);
            Some(Rows { slot: self.slot(), scan: Scan::Index(scan), table: PhantomData })
        }
    }

    fn slot(&self) -> Scoped<*mut pg_sys::TupleTableSlot> {
        // SAFETY: a new slot that no list owns is dropped once.
        unsafe {
            Scoped::new(
                pg_sys::table_slot_create(self.0.raw, null_mut()),
                pg_sys::ExecDropSingleTupleTableSlot,
            )
        }
    }
}

pub(super) fn open(oid: Oid, kind: u8) -> Option<Scoped<pg_sys::Relation>> {
    // SAFETY: a relation that opened is closed once. Its lock stays.
    unsafe {
        let relation =
            Some(pg_sys::try_relation_open(oid, LOCK)).filter(|relation| !relation.is_null())?;
        let relation = Scoped::new(relation, |relation| {
            pg_sys::relation_close(relation, pg_sys::NoLock as i32)
        });
        ((*(*relation.raw).rd_rel).relkind as u8 == kind).then_some(relation)
    }
}

/// Rows of a [`Table`].
pub struct Rows<'a> {
    table: PhantomData<&'a Table>,
    slot: Scoped<*mut pg_sys::TupleTableSlot>,
    scan: Scan,
}

enum Scan {
    Table(TableScan),
    Index(IndexScan),
}

impl Rows<'_> {
    pub fn next(&mut self) -> Option<Slot<'_>> {
        let slot = Slot(self.slot.raw, PhantomData);
        let found = match &mut self.scan {
            Scan::Table(scan) => scan.next(slot),
            Scan::Index(scan) => scan.next(slot),
        };
        // SAFETY: the slot holds a row. Deforming it whole is cheaper than column by column.
        found.then_some(slot).inspect(|slot| unsafe { pg_sys::slot_getallattrs(slot.0) })
    }
}

/// A scan of a whole table.
pub struct TableScan(Scoped<pg_sys::TableScanDesc>);

impl TableScan {
    /// # Safety
    /// Both arguments must outlive the scan.
    pub(super) unsafe fn begin(table: pg_sys::Relation, snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: promised by the caller; the scan ends once.
        unsafe {
            Self(Scoped::new(
                pg_sys::table_beginscan(table, snapshot, 0, null_mut()),
                pg_sys::table_endscan,
            ))
        }
    }

    pub(super) fn raw(&self) -> pg_sys::TableScanDesc {
        self.0.raw
    }

    /// Puts the next row into `slot`, which must be one for this table.
    fn next(&mut self, slot: Slot) -> bool {
        // SAFETY: the scan is open, and the slot fits its table.
        unsafe { pg_sys::table_scan_getnextslot(self.0.raw, FORWARD, slot.0) }
    }
}

/// A scan through an index's own access method.
pub struct IndexScan {
    scan: Scoped<pg_sys::IndexScanDesc>,
    /// Declared last, so that it closes after the scan has ended.
    _index: Scoped<pg_sys::Relation>,
}

impl IndexScan {
    /// # Safety
    /// `index` must be on `table`, the keys must fit it, and their values and the other
    /// arguments must outlive the scan.
    pub(super) unsafe fn begin(
        table: pg_sys::Relation,
        index: Scoped<pg_sys::Relation>,
        snapshot: pg_sys::Snapshot,
        keys: &mut [pg_sys::ScanKeyData],
        order: &mut [pg_sys::ScanKeyData],
    ) -> Self {
        let (key_count, order_count) = (keys.len() as i32, order.len() as i32);
        // SAFETY: promised by the caller; the scan ends once.
        unsafe {
            #[cfg(any(feature = "pg16", feature = "pg17"))]
            let scan = pg_sys::index_beginscan(table, index.raw, snapshot, key_count, order_count);
            #[cfg(feature = "pg18")]
            let scan = pg_sys::index_beginscan(
                table,
                index.raw,
                snapshot,
                null_mut(),
                key_count,
                order_count,
            );
            pg_sys::index_rescan(
                scan,
                keys.as_mut_ptr(),
                key_count,
                order.as_mut_ptr(),
                order_count,
            );
            Self { scan: Scoped::new(scan, pg_sys::index_endscan), _index: index }
        }
    }

    /// The address in the next entry, be its row visible or not.
    pub(super) fn next_address(&mut self) -> Option<pg_sys::ItemPointerData> {
        // SAFETY: the scan is open, and the result is NULL or its current address.
        unsafe { pg_sys::index_getnext_tid(self.scan.raw, FORWARD).as_ref().copied() }
    }

    /// Puts the next visible row into `slot`, which must be one for this index's table.
    fn next(&mut self, slot: Slot) -> bool {
        // SAFETY: the scan is open, and the slot fits its table.
        unsafe { pg_sys::index_getnext_slot(self.scan.raw, FORWARD, slot.0) }
    }
}
