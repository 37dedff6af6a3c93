//! The columns that a trigger's definition lists, and those that a table's policies test.

use std::cmp::Ordering;
use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::partitions::ancestors;
use super::table::Open;
use crate::pg::value::{Type, Value, decode_c, encode};
use crate::pg::{catalog, compare, list, types};

crate::pg::checked_against!("pg16", "pg17", "pg18": "datum.h and pg_inherits.h");

unsafe extern "C-unwind" {
    fn datum_image_eq(a: pg_sys::Datum, b: pg_sys::Datum, by_value: bool, length: i32) -> bool;
    fn has_superclass(table: Oid) -> bool;
}

/// A column of a table and of all its partitions.
pub struct Column {
    /// Quoted for SQL.
    pub name: String,
    pub sql_type: Type,
    pub(super) stored_name: CString,
    /// Its number in the table. A partition may give it another.
    pub(super) number: i16,
    /// May be a domain.
    pub(super) declared_type: Oid,
    pub(super) collation: Oid,
}

/// What PostgreSQL knows about a type's operators, with at least the fields that `flags` names.
pub(super) fn operators(sql_type: Type, flags: u32) -> *mut pg_sys::TypeCacheEntry {
    // SAFETY: a cache look-up. An entry is never freed.
    unsafe { pg_sys::lookup_type_cache(sql_type.oid(), flags as i32) }
}

impl Column {
    pub(super) fn of(table: &Open, number: i16) -> Self {
        let attribute = table.attribute(number);
        // SAFETY: a name is a C string.
        unsafe {
            let name = attribute.attname.data.as_ptr();
            Self {
                name: decode_c(pg_sys::quote_identifier(name)).into_owned(),
                sql_type: Type::of(attribute.atttypid),
                stored_name: CStr::from_ptr(name).into(),
                number,
                declared_type: attribute.atttypid,
                collation: attribute.attcollation,
            }
        }
    }

    /// The name without quotes.
    pub fn plain_name(&self) -> String {
        crate::pg::value::decode(self.stored_name.to_bytes()).into_owned()
    }

    /// The type of arrays of this column's values, if there is one.
    pub fn array_type(&self) -> Option<Oid> {
        // SAFETY: a plain cache look-up.
        Some(unsafe { pg_sys::get_array_type(self.sql_type.oid()) })
            .filter(|&oid| oid != pg_sys::InvalidOid)
    }

    /// SQL for this column of `row`. Operators on enums do not take domains.
    pub fn in_row(&self, row: &str) -> String {
        let flags = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY) as u16;
        let base = self.sql_type.oid();
        let base_name = || {
            // SAFETY: the result is a new C string.
            unsafe { decode_c(pg_sys::format_type_extended(base, -1, flags)) }
        };
        let cast = (base != self.declared_type).then(|| format!("::{}", base_name()));
        format!("({row}.{}{})", self.name, cast.unwrap_or_default())
    }

    /// Whether two values are stored differently, even if they are equal.
    pub fn differs(&self, a: Option<Value>, b: Option<Value>) -> bool {
        let Some((a, b)) = a.zip(b) else { return a.is_some() != b.is_some() };
        let (own, [a, b]) = (self.sql_type, [a, b].map(|value| value.datum_for(self.sql_type)));
        // SAFETY: both values are of this column's type. The closure holds nothing that needs dropping.
        let is_same = unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                datum_image_eq(a, b, own.is_by_value(), own.length().into())
            })
        };
        !is_same
    }

    /// The order of a B-tree, but with NULL first.
    pub fn compare(&self, a: Option<Value>, b: Option<Value>) -> Ordering {
        let Some((a, b)) = a.zip(b) else { return a.is_some().cmp(&b.is_some()) };
        match self.sql_type.oid() {
            types::INT4 | types::DATE => a.int32().cmp(&b.int32()),
            types::INT8 | types::TIMESTAMP | types::TIMESTAMPTZ => a.int64().cmp(&b.int64()),
            // SAFETY: the function is the one for this column's type, which both values have.
            _ => unsafe {
                let function =
                    &raw mut (*operators(self.sql_type, pg_sys::TYPECACHE_CMP_PROC_FINFO))
                        .cmp_proc_finfo;
                assert!(
                    (*function).fn_oid != pg_sys::InvalidOid,
                    "column {} has no order",
                    self.name
                );
                let [a, b] = [a, b].map(|value| value.datum_for(self.sql_type));
                (pg_sys::FunctionCall2Coll(function, self.collation, a, b).value() as i32).cmp(&0)
            },
        }
    }

    /// A hash that is the same for equal values, and for equal integers of any width.
    pub fn hash(&self, value: Value, seed: i64) -> i64 {
        compare::hash(value, self.collation, seed as u64) as i64
    }

    /// SQL for `left = right` by this type's own equality, whatever the search path.
    pub fn equals(&self, left: &str, right: &str, right_type: Type) -> String {
        let (left_type, right_type) = (self.sql_type.oid(), right_type.oid());
        // SAFETY: both operands are C strings, and the buffer is new.
        unsafe {
            let own = &*operators(
                self.sql_type,
                pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_BTREE_OPFAMILY,
            );
            // Integers of two widths have an operator of their own, which needs no cast that could fail.
            let strategy = pg_sys::BTEqualStrategyNumber as i16;
            let mixed = pg_sys::get_opfamily_member(
                own.btree_opf,
                own.btree_opintype,
                right_type,
                strategy,
            );
            let operator = if mixed == pg_sys::InvalidOid { own.eq_opr } else { mixed };
            let sql = pg_sys::makeStringInfo();
            pg_sys::generate_operator_clause(
                sql,
                encode(left),
                left_type,
                operator,
                encode(right),
                right_type,
            );
            decode_c((*sql).data).into_owned()
        }
    }
}

/// What `CREATE TRIGGER ... UPDATE OF columns ... (argument)` said. PostgreSQL keeps the columns
/// up to date through renames, dumps and partitioning.
pub struct Definition {
    /// The table that the trigger was created on, which for a partition is an ancestor.
    pub root: Oid,
    pub is_partitioned: bool,
    pub is_temporary: bool,
    /// Whether the root may be a parent or a child by INHERITS.
    pub may_inherit: bool,
    /// The names of all the root's triggers.
    pub triggers: Vec<CString>,
    pub columns: Vec<Column>,
    pub argument: String,
}

impl Definition {
    pub fn of(table: Oid, name: &CStr) -> Option<Self> {
        ancestors(table).into_iter().find_map(|table| Self::created_on(table, name))
    }

    fn created_on(root: Oid, name: &CStr) -> Option<Self> {
        let table = Open::table(root);
        // SAFETY: the relation is open while its triggers are read, and each array is read up to
        // its count. The closure holds nothing that needs dropping.
        unsafe {
            let triggers = (*table.raw()).trigdesc.as_ref()?;
            let triggers =
                std::slice::from_raw_parts(triggers.triggers, triggers.numtriggers as usize);
            let trigger = triggers.iter().find(|trigger| CStr::from_ptr(trigger.tgname) == name)?;
            if trigger.tgisclone || trigger.tgnargs != 1 || trigger.tgnattr == 0 {
                return None;
            }
            // These are copied before any catalog is read, which can rebuild the relation's triggers.
            let triggers =
                triggers.iter().map(|other| CStr::from_ptr(other.tgname).into()).collect();
            let numbers =
                std::slice::from_raw_parts(trigger.tgattr, trigger.tgnattr as usize).to_vec();
            let argument = CStr::from_ptr(*trigger.tgargs).to_string_lossy().into_owned();
            let class = *(*table.raw()).rd_rel;
            let is_partitioned = table.is_partitioned();
            let may_inherit = !is_partitioned
                && !class.relispartition
                && (class.relhassubclass
                    || pg_sys::ffi::pg_guard_ffi_boundary(|| has_superclass(root)));
            let columns = numbers.into_iter().map(|number| Column::of(&table, number)).collect();
            let is_temporary = class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP;
            Some(Self {
                root,
                is_partitioned,
                is_temporary,
                may_inherit,
                triggers,
                columns,
                argument,
            })
        }
    }

    /// The root as a FROM clause names it.
    pub fn table_sql(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", catalog::qualified_name(self.root))
    }
}

/// The columns that decide who sees a row of `table`: those that its policies for SELECT test.
pub fn policy_columns(table: Oid) -> Vec<Column> {
    let table = Open::table(table);
    let mut numbers = Vec::new();
    // SAFETY: the relation is open, and its policies are read without a look at any catalog.
    unsafe {
        let Some(security) = (*table.raw()).rd_rsdesc.as_ref() else { return Vec::new() };
        for policy in list::items::<pg_sys::RowSecurityPolicy>(security.policies) {
            if [b'r', b'*'].contains(&((*policy).polcmd as u8)) {
                let found = list::items::<pg_sys::Var>(pg_sys::pull_vars_of_level(
                    (*policy).qual.cast(),
                    0,
                ));
                numbers.extend(
                    found
                        .filter(|&var| (*var).xpr.type_ == NodeTag::T_Var)
                        .map(|var| (*var).varattno),
                );
            }
        }
    }
    // The whole row, or a system column, counts as every column.
    let is_whole = numbers.iter().any(|&number| number <= 0);
    (1..=table.width())
        .filter(|number| {
            (is_whole || numbers.contains(number)) && !table.attribute(*number).attisdropped
        })
        .map(|number| Column::of(&table, number))
        .collect()
}
