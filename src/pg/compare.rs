//! Orders and hashes values with their types' own functions.

use std::cell::UnsafeCell;
use std::cmp::Ordering;

use pgrx::pg_sys::{self, Oid};

use super::memory::Memory;
use super::value::{Type, Value};

/// A B-tree support function that orders two values.
pub struct Comparator {
    function: Box<UnsafeCell<pg_sys::FmgrInfo>>,
    collation: Oid,
    types: [Type; 2],
    /// For what the function keeps between calls, and for what it allocates in one.
    memory: [Memory; 2],
}

impl Comparator {
    pub fn new(function: Oid, collation: Oid) -> Self {
        let (memory, info) =
            ([Memory::new(), Memory::new()], Box::<UnsafeCell<pg_sys::FmgrInfo>>::default());
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: `fmgr_info` fills the struct, and the signature has `count` types.
        let types = memory[0].within(|| unsafe {
            pg_sys::fmgr_info(function, info.get());
            let result = pg_sys::get_func_signature(function, &mut types, &mut count);
            assert!(result == pg_sys::INT4OID && count == 2, "not a comparison function");
            [0, 1].map(|position| Type::of(*types.add(position)))
        });
        Self { function: info, collation, types, memory }
    }

    pub fn compare(&self, left: Value, right: Value) -> Ordering {
        let (left, right) = (left.datum_for(self.types[0]), right.datum_for(self.types[1]));
        // SAFETY: the values have the function's types, and its result is an integer.
        unsafe {
            self.memory[1].reset();
            let order = self.memory[1].within(|| {
                pg_sys::FunctionCall2Coll(self.function.get(), self.collation, left, right)
            });
            (order.value() as i32).cmp(&0)
        }
    }

    /// A scan key that compares a column of type `column` with `value`. It points into both.
    pub(super) fn scan_key(&self, value: Option<Value>, column: Type) -> pg_sys::ScanKeyData {
        assert!(column.passes_as(self.types[0]), "the function is for another type");
        pg_sys::ScanKeyData {
            sk_flags: i32::from(value.is_none()) * pg_sys::SK_ISNULL as i32,
            sk_collation: self.collation,
            // SAFETY: no call of the function is under way.
            sk_func: unsafe { *self.function.get() },
            sk_argument: value
                .map_or(pg_sys::Datum::null(), |value| value.datum_for(self.types[1])),
            ..Default::default()
        }
    }
}

/// A hash that is the same for values that are equal. It is 0 for a type with no hash function.
pub(super) fn hash(value: Value, collation: Oid, seed: u64) -> u64 {
    // SAFETY: the function is the one for the value's type.
    unsafe {
        let flags = pg_sys::TYPECACHE_HASH_EXTENDED_PROC_FINFO as i32;
        let function = &mut (*pg_sys::lookup_type_cache(value.sql_type().oid(), flags))
            .hash_extended_proc_finfo;
        match function.fn_oid {
            pg_sys::InvalidOid => 0,
            _ => {
                pg_sys::FunctionCall2Coll(function, collation, value.0, seed.into()).value() as u64
            }
        }
    }
}
