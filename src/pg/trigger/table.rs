//! Reads the rows of one table or partition through its B-trees, with no planner in between.
//!
//! A query on a partitioned table locks every partition until its transaction ends. Here a
//! partition is locked only while it is open. Neither privileges nor policies are checked.

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, NodeTag, Oid};

use super::definition::{Column, operators};
use crate::pg::error::check_for_interrupts;
use crate::pg::memory::Scoped;
use crate::pg::spi::Record;
use crate::pg::value::{Type, Value};
use crate::pg::{list, session};

crate::pg::checked_against!("pg16", "pg17", "pg18": "skey.h, BTORDER_PROC and slot_getsomeattrs");

const LOCK: i32 = pg_sys::AccessShareLock as i32;

/// The number of a B-tree operator family's comparison function, from `access/nbtree.h`.
const BTORDER_PROC: i16 = 1;

/// A relation that is open and locked for as long as this lives.
pub(super) struct Open(Scoped<pg_sys::Relation>);

impl Open {
    pub fn table(oid: Oid) -> Self {
        // SAFETY: the relation is closed once.
        Self(unsafe {
            Scoped::new(pg_sys::relation_open(oid, LOCK), |relation| {
                pg_sys::relation_close(relation, LOCK)
            })
        })
    }

    pub fn raw(&self) -> pg_sys::Relation {
        self.0.raw
    }

    fn kind(&self) -> u8 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.raw()).rd_rel).relkind as u8 }
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind() == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn has_rows(&self) -> bool {
        self.kind() == pg_sys::RELKIND_RELATION
    }

    pub fn width(&self) -> i16 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.raw()).rd_att).natts as i16 }
    }

    /// `number` counts from 1.
    pub fn attribute(&self, number: i16) -> pg_sys::FormData_pg_attribute {
        // SAFETY: the relation is open.
        let attributes = unsafe { pgrx::PgTupleDesc::from_pg_unchecked((*self.raw()).rd_att) };
        *attributes.get(number as usize - 1).expect("a column of the table")
    }
}

/// Where a version of a row lies: its table, its block and its place in the block.
pub type Address = (Oid, u32, u16);

/// A copy of the columns that a [`Layout`] names.
pub struct Row {
    record: Record,
    address: Address,
    /// The command that wrote it, if that belongs to this transaction.
    command: Option<u32>,
}

impl Row {
    /// `column` is a position in the layout's list.
    #[inline]
    pub fn get(&self, column: usize) -> Option<Value<'_>> {
        self.record.get(column + 1)
    }

    pub fn ctid(&self) -> Option<Value<'_>> {
        self.record.get(0)
    }

    /// Whether the row was written by another transaction, or by this one before `command`.
    pub fn predates(&self, command: u32) -> bool {
        self.command.is_none_or(|own| own < command)
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

/// Where one table keeps some columns. Each partition may keep them elsewhere.
pub struct Layout {
    /// Each column's number and declared type.
    columns: Vec<(i16, Oid)>,
    /// Of `ctid`, then of the columns.
    types: Rc<[Type]>,
}

impl Layout {
    pub fn of(table: Oid, columns: &[Column]) -> Self {
        Self::within(&Open::table(table), columns)
    }

    /// Most partitions keep a column where their table does. Looking there first spares a search of the catalog.
    fn within(table: &Open, columns: &[Column]) -> Self {
        let number = |column: &Column| {
            // SAFETY: a name is a C string.
            let has_name = |&number: &i16| unsafe {
                CStr::from_ptr(table.attribute(number).attname.data.as_ptr())
                    == &*column.stored_name
            };
            let usual = Some(column.number).filter(|&number| number <= table.width());
            usual
                .into_iter()
                .chain(1..=table.width())
                .find(has_name)
                .expect("a partition has its table's columns")
        };
        Self {
            columns: columns.iter().map(|column| (number(column), column.declared_type)).collect(),
            types: [Type::of(pg_sys::TIDOID)]
                .into_iter()
                .chain(columns.iter().map(|column| column.sql_type))
                .collect(),
        }
    }

    /// # Safety
    /// `slot` must hold a stored row of the open `table`.
    pub(super) unsafe fn read(
        &self,
        table: pg_sys::Relation,
        slot: *mut pg_sys::TupleTableSlot,
    ) -> Row {
        // SAFETY: each column is checked to exist and to have its type before its value is read.
        unsafe {
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked((*slot).tts_tupleDescriptor);
            let mut last = 0;
            for &(number, declared) in &self.columns {
                let attribute = attributes.get((number as usize).wrapping_sub(1));
                assert!(
                    attribute.is_some_and(|found| found.atttypid == declared),
                    "a row of another table"
                );
                last = last.max(number);
            }
            if (*slot).tts_nvalid < last {
                pg_sys::slot_getsomeattrs_int(slot, last.into());
            }
            let record = Record::copy(&self.types, |column| match column.checked_sub(1) {
                None => (Datum::from(&raw const (*slot).tts_tid), false),
                Some(column) => {
                    let at = self.columns[column].0 as usize - 1;
                    (*(*slot).tts_values.add(at), *(*slot).tts_isnull.add(at))
                }
            });
            let (block, offset) = pgrx::itemptr::item_pointer_get_both((*slot).tts_tid);
            Row { record, address: ((*table).rd_id, block, offset), command: own_command(slot) }
        }
    }
}

/// # Safety
/// `slot` must hold a stored row.
unsafe fn own_command(slot: *mut pg_sys::TupleTableSlot) -> Option<u32> {
    // SAFETY: only a heap's slots are read as such, and they hold a tuple with its header.
    unsafe {
        if (*slot).tts_ops != &raw const pg_sys::TTSOpsBufferHeapTuple {
            // Another access method does not say, so the row counts as just written.
            return Some(u32::MAX);
        }
        let header = (*(*slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple).t_data;
        pg_sys::TransactionIdIsCurrentTransactionId(pg_sys::htup::HeapTupleHeaderGetXmin(header))
            .then(|| pg_sys::HeapTupleHeaderGetCmin(header))
    }
}

/// Where a look-up starts, among the columns that follow the equal ones.
#[derive(Clone, Copy)]
pub enum Bound<'a> {
    /// From the first row onwards.
    None,
    /// From the first row that is greater, onwards.
    After(&'a [Value<'a>]),
    /// From the last row that is not greater, backwards.
    UpTo(&'a [Value<'a>]),
    /// From the last row that is less, backwards.
    Before(&'a [Value<'a>]),
}

pub struct Lookup<'a> {
    /// The first columns of the index, as positions in the table's list.
    pub index: &'a [usize],
    /// Values for the first of those. `None` asks for NULL.
    pub equal: &'a [Option<Value<'a>>],
    pub bound: Bound<'a>,
}

pub struct Table<'a> {
    /// The indexes that were asked for, by their first columns.
    indexes: RefCell<Vec<(Vec<usize>, Rc<Open>)>>,
    table: Open,
    columns: &'a [Column],
    layout: Layout,
}

impl<'a> Table<'a> {
    pub fn open(oid: Oid, columns: &'a [Column]) -> Self {
        let table = Open::table(oid);
        Self {
            indexes: RefCell::default(),
            layout: Layout::within(&table, columns),
            table,
            columns,
        }
    }

    /// Whether a B-tree starts with these columns, each in its usual order.
    pub fn has_index(&self, columns: &[usize]) -> bool {
        self.index(columns).is_some()
    }

    fn index(&self, columns: &[usize]) -> Option<Rc<Open>> {
        if let Some((_, index)) = self.indexes.borrow().iter().find(|(known, _)| known == columns) {
            return Some(index.clone());
        }
        // SAFETY: the relation is open, and the result is a new list of OIDs.
        let all: Vec<Oid> = unsafe {
            let list = pg_sys::RelationGetIndexList(self.table.raw());
            let all = (0..list.as_ref()?.length as usize)
                .map(|at| (*(*list).elements.add(at)).oid_value)
                .collect();
            pg_sys::list_free(list);
            all
        };
        // The list is oldest first, and an index that tracking created is likely the newest.
        let index = Rc::new(
            all.into_iter().rev().map(Open::table).find(|index| self.fits(index, columns))?,
        );
        self.indexes.borrow_mut().push((columns.to_vec(), index.clone()));
        Some(index)
    }

    fn fits(&self, index: &Open, columns: &[usize]) -> bool {
        // SAFETY: the index is open, and has an item in each array for each of its key columns.
        unsafe {
            let index = index.raw();
            let form = (*index).rd_index;
            let is_usual = |(at, &column): (usize, &usize)| {
                let own = &self.columns[column];
                *(&raw const (*form).indkey.values).cast::<i16>().add(at)
                    == self.layout.columns[column].0
                    && *(*index).rd_indoption.add(at) == 0
                    && *(*index).rd_indcollation.add(at) == own.collation
                    && *(*index).rd_opfamily.add(at)
                        == (*operators(own.sql_type, pg_sys::TYPECACHE_BTREE_OPFAMILY)).btree_opf
            };
            // The one predicate that hides no row from a look-up by the first column.
            let first_is_not_null = |test: *mut pg_sys::NullTest| {
                (*test).xpr.type_ == NodeTag::T_NullTest
                    && (*test).nulltesttype == pg_sys::NullTestType::IS_NOT_NULL
                    && (*(*test).arg).type_ == NodeTag::T_Var
                    && (*(*test).arg.cast::<pg_sys::Var>()).varattno
                        == self.layout.columns[columns[0]].0
            };
            (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
                && (*form).indisvalid
                && (1..=(*form).indnkeyatts as usize).contains(&columns.len())
                && columns.iter().enumerate().all(is_usual)
                && list::items(pg_sys::RelationGetIndexPredicate(index)).all(first_is_not_null)
        }
    }

    /// Calls `visit` with each row that the active snapshot shows, until it returns false.
    /// `None` if there is no such index.
    pub fn scan(&self, lookup: &Lookup, mut visit: impl FnMut(Row) -> bool) -> Option<()> {
        let index = self.index(lookup.index).filter(|_| self.table.has_rows())?;
        let key = |at: usize, strategy: u32, value: Option<Value>, flags: u32| {
            scan_key(&self.columns[lookup.index[at]], at, strategy, value, flags)
        };
        let mut keys: Vec<_> = (0..)
            .zip(lookup.equal)
            .map(|(at, &value)| key(at, pg_sys::BTEqualStrategyNumber, value, 0))
            .collect();
        let (values, strategy, direction) = match lookup.bound {
            Bound::None => (&[][..], 0, pg_sys::ScanDirection::ForwardScanDirection),
            Bound::After(values) => (
                values,
                pg_sys::BTGreaterStrategyNumber,
                pg_sys::ScanDirection::ForwardScanDirection,
            ),
            Bound::Before(values) => {
                (values, pg_sys::BTLessStrategyNumber, pg_sys::ScanDirection::BackwardScanDirection)
            }
            Bound::UpTo(values) => (
                values,
                pg_sys::BTLessEqualStrategyNumber,
                pg_sys::ScanDirection::BackwardScanDirection,
            ),
        };
        let flags = if values.len() > 1 { pg_sys::SK_ROW_MEMBER } else { 0 };
        let mut members: Vec<_> = (keys.len()..)
            .zip(values)
            .map(|(at, &value)| key(at, strategy, Some(value), flags))
            .collect();
        if let [first, .., last] = &mut members[..] {
            last.sk_flags |= pg_sys::SK_ROW_END as i32;
            let (sk_attno, sk_strategy) = (first.sk_attno, first.sk_strategy);
            let (sk_flags, sk_argument) =
                (pg_sys::SK_ROW_HEADER as i32, members.as_mut_ptr().into());
            keys.push(pg_sys::ScanKeyData {
                sk_flags,
                sk_attno,
                sk_strategy,
                sk_argument,
                ..Default::default()
            });
        } else {
            keys.append(&mut members);
        }
        let (table, snapshot, count) =
            (self.table.raw(), session::active_snapshot(), keys.len() as i32);
        // SAFETY: both relations are open, and the keys suit the index and outlive the scan. The
        // slot and the scan are each released once.
        unsafe {
            let slot = Scoped::new(
                pg_sys::table_slot_create(table, std::ptr::null_mut()),
                pg_sys::ExecDropSingleTupleTableSlot,
            );
            #[cfg(any(feature = "pg16", feature = "pg17"))]
            let scan = pg_sys::index_beginscan(table, index.raw(), snapshot, count, 0);
            #[cfg(feature = "pg18")]
            let scan = pg_sys::index_beginscan(
                table,
                index.raw(),
                snapshot,
                std::ptr::null_mut(),
                count,
                0,
            );
            let scan = Scoped::new(scan, pg_sys::index_endscan);
            pg_sys::index_rescan(scan.raw, keys.as_mut_ptr(), count, std::ptr::null_mut(), 0);
            check_for_interrupts();
            while pg_sys::index_getnext_slot(scan.raw, direction, slot.raw)
                && visit(self.layout.read(table, slot.raw))
            {
                check_for_interrupts();
            }
        }
        Some(())
    }
}

/// A test of the index's column `at`, from 0. It panics unless the column's operator family takes the value's type.
fn scan_key(
    column: &Column,
    at: usize,
    strategy: u32,
    value: Option<Value>,
    flags: u32,
) -> pg_sys::ScanKeyData {
    let (mut key, sk_attno) = (pg_sys::ScanKeyData::default(), at as i16 + 1);
    let Some(value) = value else {
        assert!(at > 0, "an index may lack the rows whose first column is NULL");
        return pg_sys::ScanKeyData {
            sk_flags: (pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNULL) as i32,
            sk_attno,
            ..key
        };
    };
    // SAFETY: the function is looked up for the types of the column and of the value.
    unsafe {
        let [own, other] = [column.sql_type, value.sql_type()]
            .map(|sql_type| &*operators(sql_type, pg_sys::TYPECACHE_BTREE_OPFAMILY));
        let (family, left, right) = (own.btree_opf, own.btree_opintype, other.btree_opintype);
        let datum = value.0;
        let function = match flags & pg_sys::SK_ROW_MEMBER {
            0 => pg_sys::get_opcode(pg_sys::get_opfamily_member(
                family,
                left,
                right,
                strategy as i16,
            )),
            _ => pg_sys::get_opfamily_proc(family, left, right, BTORDER_PROC),
        };
        assert!(
            function != pg_sys::InvalidOid,
            "column {} cannot be compared with the value",
            column.name
        );
        pg_sys::ScanKeyEntryInitialize(
            &mut key,
            flags as i32,
            sk_attno,
            strategy as u16,
            right,
            column.collation,
            function,
            datum,
        );
    }
    key
}
