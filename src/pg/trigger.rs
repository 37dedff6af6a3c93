//! A row trigger's event, and the columns that a trigger's definition lists.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::call::Call;
use super::memory::Scoped;
use super::value::{Type, Value, decode_c, encode};

unsafe extern "C-unwind" {
    fn get_partition_parent(partition: Oid, even_if_detached: bool) -> Oid;
    fn datum_image_eq(a: pg_sys::Datum, b: pg_sys::Datum, by_value: bool, length: i32) -> bool;
}

/// A row as a trigger gets it.
#[derive(Clone, Copy)]
pub struct Row(pg_sys::HeapTuple, pg_sys::TupleDesc);

pub struct Event {
    pub table: Oid,
    pub trigger: String,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Call {
    /// `None` unless this is a call of an AFTER ROW trigger.
    pub fn after_row_event(&self) -> Option<Event> {
        // SAFETY: the context is NULL or a node, and a row trigger has the rows of its kind of event.
        unsafe {
            let context =
                (*self.0).context.as_ref().filter(|node| node.type_ == NodeTag::T_TriggerData)?;
            let data = &*std::ptr::from_ref(context).cast::<pg_sys::TriggerData>();
            if data.tg_event & (pg_sys::TRIGGER_EVENT_ROW | pg_sys::TRIGGER_EVENT_TIMINGMASK)
                != pg_sys::TRIGGER_EVENT_ROW
            {
                return None;
            }
            let row = |tuple: pg_sys::HeapTuple| Some(Row(tuple, (*data.tg_relation).rd_att));
            let (old, new) = match data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
                pg_sys::TRIGGER_EVENT_INSERT => (None, row(data.tg_trigtuple)),
                pg_sys::TRIGGER_EVENT_DELETE => (row(data.tg_trigtuple), None),
                _ => (row(data.tg_trigtuple), row(data.tg_newtuple)),
            };
            Some(Event {
                table: (*data.tg_relation).rd_id,
                trigger: decode_c((*data.tg_trigger).tgname).into_owned(),
                old,
                new,
            })
        }
    }
}

/// A column of the table on which a trigger fires.
#[derive(Clone)]
pub struct Column {
    /// Quoted for SQL.
    pub name: String,
    /// Under any domains.
    pub sql_type: Oid,
    storage: Type,
    is_domain: bool,
    number: i32,
    collation: Oid,
    length: i16,
    by_value: bool,
}

impl Column {
    pub fn of<'a>(&self, row: Row) -> Option<Value<'a>> {
        let mut is_null = false;
        // SAFETY: the row is of this column's table.
        unsafe {
            let datum = pg_sys::SPI_getbinval(row.0, row.1, self.number, &mut is_null);
            Value::new(datum, is_null, self.storage)
        }
    }

    /// SQL for this column of `row`. Operators on enums do not take domains.
    pub fn in_row(&self, row: &str) -> String {
        let flags = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY) as u16;
        // SAFETY: the result is a new C string.
        let base_type =
            || unsafe { decode_c(pg_sys::format_type_extended(self.sql_type, -1, flags)) };
        let cast = self.is_domain.then(|| format!("::{}", base_type()));
        format!("({row}.{}{})", self.name, cast.unwrap_or_default())
    }

    pub fn differs(&self, a: Row, b: Row) -> bool {
        match (self.of(a), self.of(b)) {
            // SAFETY: both values are of this column's type. The closure holds nothing that needs dropping.
            (Some(a), Some(b)) => !unsafe {
                pg_sys::ffi::pg_guard_ffi_boundary(|| {
                    datum_image_eq(a.0, b.0, self.by_value, self.length.into())
                })
            },
            (a, b) => a.is_some() != b.is_some(),
        }
    }

    /// A hash that is the same for values that are equal under the collation of `like`.
    /// `None` for a type that has no hash function.
    pub fn hash(&self, value: Value, like: &Self, seed: i64) -> Option<i64> {
        // SAFETY: the function is the one for this column's type, which the value has.
        unsafe {
            let function = &mut (*pg_sys::lookup_type_cache(
                self.sql_type,
                pg_sys::TYPECACHE_HASH_EXTENDED_PROC_FINFO as i32,
            ))
            .hash_extended_proc_finfo;
            (function.fn_oid != pg_sys::InvalidOid).then(|| {
                pg_sys::FunctionCall2Coll(function, like.collation, value.0, seed.into()).value()
                    as i64
            })
        }
    }

    /// SQL for `left = right` by this type's own equality, whatever the search path.
    pub fn equals(&self, left: &str, right: &str, right_type: Oid) -> String {
        // SAFETY: both operands are C strings, and the buffer is new.
        unsafe {
            let own = pg_sys::lookup_type_cache(
                self.sql_type,
                (pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_BTREE_OPFAMILY) as i32,
            );
            // Integers of two widths have an operator of their own, which needs no cast that could fail.
            let mixed =
                pg_sys::get_opfamily_member((*own).btree_opf, (*own).btree_opintype, right_type, 3);
            let operator = if mixed == pg_sys::InvalidOid { (*own).eq_opr } else { mixed };
            let sql = pg_sys::makeStringInfo();
            pg_sys::generate_operator_clause(
                sql,
                encode(left),
                self.sql_type,
                operator,
                encode(right),
                right_type,
            );
            decode_c((*sql).data).into_owned()
        }
    }

    /// A value of this column as text.
    pub fn show(&self, value: Value) -> String {
        value.label().into_owned()
    }
}

/// What `CREATE TRIGGER ... UPDATE OF columns ... (arguments)` said. PostgreSQL keeps the columns
/// up to date through renames, dumps and partitioning.
pub struct Definition {
    /// The table that the trigger was created on, which for a partition is an ancestor.
    pub root: Oid,
    /// That table as a FROM clause names it.
    pub root_sql: String,
    pub columns: Vec<Column>,
    pub arguments: Vec<String>,
}

impl Definition {
    pub fn of(table: Oid, name: &CStr) -> Option<Self> {
        // SAFETY: the relation is open while its triggers and columns are read, and each array
        // is read up to its count. The closure holds nothing that needs dropping.
        unsafe {
            let relation = pg_sys::relation_open(table, pg_sys::AccessShareLock as i32);
            let _close = Scoped::new(relation, |relation| {
                pg_sys::relation_close(relation, pg_sys::NoLock as i32)
            });
            let triggers = (*relation).trigdesc.as_ref()?;
            let triggers =
                std::slice::from_raw_parts(triggers.triggers, triggers.numtriggers as usize);
            let trigger = triggers.iter().find(|trigger| CStr::from_ptr(trigger.tgname) == name)?;
            let attributes = pgrx::PgTupleDesc::from_pg_unchecked((*relation).rd_att);
            let column = |at: i16| {
                let number = *trigger.tgattr.add(at as usize);
                let attribute = attributes.get(number as usize - 1)?;
                let name = decode_c(pg_sys::quote_identifier(attribute.attname.data.as_ptr()))
                    .into_owned();
                let (sql_type, collation) =
                    (super::catalog::base_type(attribute.atttypid), attribute.attcollation);
                Some(Column {
                    name,
                    sql_type,
                    storage: Type::of(sql_type),
                    is_domain: sql_type != attribute.atttypid,
                    number: number.into(),
                    collation,
                    length: attribute.attlen,
                    by_value: attribute.attbyval,
                })
            };
            let columns = (0..trigger.tgnattr).map(column).collect::<Option<_>>()?;
            let arguments = (0..trigger.tgnargs as usize)
                .map(|at| decode_c(*trigger.tgargs.add(at)).into_owned())
                .collect();
            if trigger.tgisclone {
                let parent =
                    pg_sys::ffi::pg_guard_ffi_boundary(|| get_partition_parent(table, true));
                return Some(Self { columns, ..Self::of(parent, name)? });
            }
            let only = if (*(*relation).rd_rel).relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE {
                ""
            } else {
                "ONLY "
            };
            Some(Self {
                root: table,
                root_sql: format!("{only}{}", super::catalog::qualified_name(table)),
                columns,
                arguments,
            })
        }
    }
}
