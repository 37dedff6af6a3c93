//! The columns of an index: their types, their order, and their values as the store takes them.

use std::cell::UnsafeCell;
use std::cmp::Ordering;

use bound::Reading;
use pgrx::pg_sys::{self, Datum, Oid};
use rank::error::Class;
use rank::{Error, Result};
use store::{Column, NewRow, Order, Schema};
use topk::RowId;

use crate::pg::catalog;
use crate::pg::value::{Type, Value};
use crate::pg::vector::VectorType;

const EXAMPLE: &str = "USING decay (tenant_id, note_type, ts, embedding) INCLUDE (importance)";

pub(super) struct Columns {
    pub schema: Schema,
    types: Vec<Type>,
    /// One for each column before the vector, with its collation.
    comparisons: Vec<(UnsafeCell<pg_sys::FmgrInfo>, Oid)>,
    vector_type: VectorType,
}

impl Columns {
    /// # Safety
    /// `index` must be open, and the current memory context must live as long as the result is used.
    pub unsafe fn of(index: pg_sys::Relation) -> Result<Self> {
        // SAFETY: promised by the caller. The index has a collation for each key column.
        let (types, collations): (Vec<_>, _) = unsafe {
            let form = &*(*index).rd_index;
            let sql_type = |number| Type::of(pg_sys::SPI_gettypeid((*index).rd_att, number));
            (
                (1..=form.indnatts.into()).map(sql_type).collect(),
                std::slice::from_raw_parts((*index).rd_indcollation, form.indnkeyatts as usize),
            )
        };
        let keys = collations.len() - 1;
        let vector_type = VectorType::of(types[keys].oid()).ok_or_else(|| {
            let message = format!(
                "the last key column of a decay index must be vector, halfvec or real[], got {}",
                catalog::type_name(types[keys].oid())
            );
            Error::new(Class::WrongType, message, format!("Put the embedding last: {EXAMPLE}."))
        })?;
        let comparison = |(sql_type, &collation): (&Type, _)| {
            let function = UnsafeCell::<pg_sys::FmgrInfo>::default();
            // SAFETY: the type exists, and `fmgr_info` fills the struct.
            unsafe {
                let flags = pg_sys::TYPECACHE_CMP_PROC as i32;
                match (*pg_sys::lookup_type_cache(sql_type.oid(), flags)).cmp_proc {
                    pg_sys::InvalidOid => return Err(unordered(*sql_type)),
                    found => pg_sys::fmgr_info(found, function.get()),
                }
            }
            Ok((function, collation))
        };
        let comparisons = types[..keys].iter().zip(collations).map(comparison).collect::<Result<_>>()?;
        let column = |(at, sql_type): (usize, &Type)| Column {
            length: if at == keys { Some(0) } else { sql_type.length().try_into().ok() },
            reading: reading_of(sql_type.oid()),
        };
        let schema = Schema::new(types.iter().enumerate().map(column).collect(), keys);
        Ok(Self { schema, types, comparisons, vector_type })
    }
}

fn unordered(sql_type: Type) -> Error {
    let name = catalog::type_name(sql_type.oid());
    Error::new(
        Class::WrongType,
        format!("a key column of a decay index must have an order, and type {name} has none"),
        format!("Move the column to INCLUDE: {EXAMPLE}."),
    )
}

/// The types whose ranges the directory keeps.
fn reading_of(sql_type: Oid) -> Option<Reading> {
    Some(match sql_type {
        pg_sys::BOOLOID => Reading::Boolean,
        pg_sys::INT2OID => Reading::Int2,
        pg_sys::INT4OID => Reading::Int4,
        pg_sys::INT8OID => Reading::Int8,
        pg_sys::FLOAT4OID => Reading::Float4,
        pg_sys::FLOAT8OID => Reading::Float8,
        pg_sys::NUMERICOID => Reading::Numeric,
        pg_sys::DATEOID => Reading::Date,
        pg_sys::TIMESTAMPOID | pg_sys::TIMESTAMPTZOID => Reading::Timestamp,
        _ => return None,
    })
}

impl Order for Columns {
    fn compare(&self, column: usize, a: &[u8], b: &[u8]) -> Ordering {
        let ((function, collation), sql_type) = (&self.comparisons[column], self.types[column]);
        let [a, b] = [a, b].map(|bytes| {
            let mut words = vec![0u64; bytes.len().div_ceil(8)];
            for (word, bytes) in words.iter_mut().zip(bytes.chunks(8)) {
                *word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
            }
            words
        });
        let datum = |words: &[u64]| match sql_type.is_by_value() {
            true => Datum::from(words[0]),
            false => Datum::from(words.as_ptr()),
        };
        // SAFETY: TEMPORARY
        let order = unsafe { pg_sys::FunctionCall2Coll(function.get(), *collation, datum(&a), datum(&b)) };
        (order.value() as i32).cmp(&0)
    }
}

/// A value as the index stores it: never compressed, and with the shortest header that its type
/// allows. So a value has the same bytes whether it comes from an INSERT or from the table.
pub fn stored(value: Value) -> Vec<u8> {
    /// The longest value whose length fits a header of one byte.
    const MAX_SHORT: usize = 126;
    let sql_type = value.sql_type();
    let Ok(length) = usize::try_from(sql_type.length()) else {
        let contents = value.bytes();
        // Anything longer is refused, and need not be copied for that.
        let contents = &contents[..contents.len().min(u16::MAX.into())];
        // SAFETY: a plain cache look-up.
        let may_be_short = || sql_type.oid() == pg_sys::TEXTOID || unsafe {
            pg_sys::get_typstorage(sql_type.oid()) as u8 != pg_sys::TYPSTORAGE_PLAIN
        };
        return match contents.len() <= MAX_SHORT && may_be_short() {
            true => [&[(contents.len() as u8 + 1) << 1 | 1], contents].concat(),
            false => [&((contents.len() as u32 + 4) << 2).to_le_bytes(), contents].concat(),
        };
    };
    match sql_type.is_by_value() {
        true => value.int64().to_le_bytes()[..length].to_vec(),
        // SAFETY: the datum points to that many bytes.
        false => unsafe { std::slice::from_raw_parts(value.0.cast_mut_ptr(), length) }.to_vec(),
    }
}

/// What PostgreSQL has computed for the index from one row.
pub struct Values<'a> {
    pub id: RowId,
    columns: &'a Columns,
    datums: &'a [Datum],
    nulls: &'a [bool],
}

impl<'a> Values<'a> {
    /// # Safety
    /// The arrays must have a value for each of `columns`, and all must live for `'a`.
    pub(super) unsafe fn new(
        columns: &'a Columns,
        address: pg_sys::ItemPointer,
        datums: *const Datum,
        nulls: *const bool,
    ) -> Self {
        let count = columns.types.len();
        // SAFETY: promised by the caller.
        unsafe {
            let (page, place) = pgrx::itemptr::item_pointer_get_both(*address);
            Self {
                id: RowId::new(page, place),
                columns,
                datums: std::slice::from_raw_parts(datums, count),
                nulls: std::slice::from_raw_parts(nulls, count),
            }
        }
    }

    fn get(&self, column: usize) -> Option<Value<'a>> {
        // SAFETY: promised by the caller of `new`.
        unsafe { Value::new(self.datums[column], self.nulls[column], self.columns.types[column]) }
    }

    pub fn with_row<T>(&self, work: impl FnOnce(&NewRow) -> T) -> T {
        let vector_column = self.columns.comparisons.len();
        let vector = self.get(vector_column).map(|value| self.columns.vector_type.read(value));
        let others = (0..self.datums.len()).map(|at| self.get(at).filter(|_| at != vector_column));
        let owned: Vec<_> = others.map(|value| value.map(stored)).collect();
        let columns: Vec<_> = owned.iter().map(Option::as_deref).collect();
        work(&NewRow { id: self.id, columns: &columns, vector: vector.as_deref() })
    }
}
