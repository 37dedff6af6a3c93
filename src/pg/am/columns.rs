//! The columns of an index: their types, their order, and their values as the store takes them.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::rc::Rc;

use bound::Reading;
use pgrx::pg_sys::{self, Datum, Oid};
use rank::error::Class;
use rank::{Error, Result};
use store::{Column, NewRow, Order, Schema};
use topk::RowId;

use crate::pg::catalog;
use crate::pg::compare::Comparator;
use crate::pg::owned::OwnedValue;
use crate::pg::value::{Type, Value};
use crate::pg::vector::VectorType;

const EXAMPLE: &str = "USING decay (tenant_id, note_type, ts, embedding) INCLUDE (importance)";

pub(super) struct Columns {
    pub schema: Schema,
    types: Vec<Type>,
    /// The function and the collation that order each column before the vector.
    comparisons: Vec<(Oid, Oid)>,
    vector_type: VectorType,
}

impl Columns {
    /// # Safety
    /// `index` must be open.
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
            let flags = pg_sys::TYPECACHE_CMP_PROC as i32;
            // SAFETY: a plain cache look-up, of a type that exists.
            match unsafe { (*pg_sys::lookup_type_cache(sql_type.oid(), flags)).cmp_proc } {
                pg_sys::InvalidOid => Err(unordered(*sql_type)),
                function => Ok((function, collation)),
            }
        };
        let comparisons =
            types[..keys].iter().zip(collations).map(comparison).collect::<Result<_>>()?;
        let column = |(at, sql_type): (usize, &Type)| Column {
            length: if at == keys { Some(0) } else { sql_type.length().try_into().ok() },
            reading: reading(sql_type.oid()),
        };
        let schema = Schema::new(types.iter().enumerate().map(column).collect(), keys);
        Ok(Self { schema, types, comparisons, vector_type })
    }

    pub fn value(&self, column: usize, stored: &[u8]) -> OwnedValue {
        OwnedValue::from_stored(stored, self.types[column]).expect("the store checks each value")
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

/// How to read a type that is one number. The directory keeps the ranges of these.
pub fn reading(sql_type: Oid) -> Option<Reading> {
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

/// Orders key values. Most statements never do, so it gets its functions when first asked.
pub(super) struct KeyOrder {
    pub columns: Rc<Columns>,
    pub comparators: OnceCell<Vec<Comparator>>,
}

impl Order for KeyOrder {
    fn compare(&self, column: usize, a: &[u8], b: &[u8]) -> Ordering {
        let new = |&(function, collation): &(Oid, Oid)| Comparator::new(function, collation);
        let comparators =
            self.comparators.get_or_init(|| self.columns.comparisons.iter().map(new).collect());
        let [a, b] = [a, b].map(|stored| self.columns.value(column, stored));
        comparators[column].compare(a.get(), b.get())
    }
}

/// A value as the index stores it: never compressed, and with the shortest header that its type
/// allows. So a value has the same bytes whether it comes from an INSERT or from the table.
fn stored(value: Value) -> Vec<u8> {
    /// The longest value whose length fits a header of one byte.
    const MAX_SHORT: usize = 126;
    let sql_type = value.sql_type();
    if sql_type.length() >= 0 {
        return value.with_stored_bytes(<[u8]>::to_vec);
    }
    let contents = value.bytes();
    // Anything longer is refused, and need not be copied for that.
    let contents = &contents[..contents.len().min(u16::MAX.into())];
    // SAFETY: a plain cache look-up.
    let storage = || unsafe { pg_sys::get_typstorage(sql_type.oid()) } as u8;
    let may_be_short =
        || sql_type.oid() == pg_sys::TEXTOID || storage() != pg_sys::TYPSTORAGE_PLAIN;
    match contents.len() <= MAX_SHORT && may_be_short() {
        true => [&[(contents.len() as u8 + 1) << 1 | 1], contents].concat(),
        false => [&((contents.len() as u32 + 4) << 2).to_le_bytes(), contents].concat(),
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
