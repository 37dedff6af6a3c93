//! Catalog look-ups.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::value::decode_c;

pub const PG_CATALOG: Oid = Oid::from_u32(pg_sys::PG_CATALOG_NAMESPACE);

/// Where the C code of a function is. Users can rename or imitate a function, but not this.
#[derive(Debug, PartialEq, Eq)]
pub enum Symbol {
    Server(String),
    Pgvector(String),
    Ours(String),
    Other,
}

pub fn symbol(function: Oid) -> Symbol {
    let (mut library, mut name) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: each result is NULL or a new C string.
    unsafe {
        pg_sys::fmgr_symbol(function, &mut library, &mut name);
        if name.is_null() {
            return Symbol::Other;
        }
        let name = decode_c(name).into_owned();
        match (!library.is_null())
            .then(|| decode_c(library))
            .as_deref()
            .map(|path| path.trim_start_matches("$libdir/"))
        {
            None => Symbol::Server(name),
            Some("vector") => Symbol::Pgvector(name),
            Some("pg_decay") => Symbol::Ours(name),
            Some(_) => Symbol::Other,
        }
    }
}

/// Whether PostgreSQL itself defines the object.
pub fn is_built_in(object: Oid) -> bool {
    u32::from(object) < pg_sys::FirstNormalObjectId
}

/// A function with the types of its arguments.
pub fn function_name(function: Oid) -> String {
    // SAFETY: the result is a new C string.
    unsafe { decode_c(pg_sys::format_procedure(function)).into_owned() }
}

/// The C function behind an index access method, which tells whose it is.
pub fn index_handler(method: Oid) -> Symbol {
    // SAFETY: a plain cache look-up, whose row is released.
    unsafe {
        let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::AMOID as i32, false);
        let row = pg_sys::SearchSysCache1(cache, method.into());
        if row.is_null() {
            return Symbol::Other;
        }
        let handler =
            pg_sys::SysCacheGetAttr(cache, row, pg_sys::Anum_pg_am_amhandler as i16, &mut is_null);
        pg_sys::ReleaseSysCache(row);
        symbol((handler.value() as u32).into())
    }
}

pub fn function_schema(function: Oid) -> Oid {
    // SAFETY: a plain cache look-up.
    unsafe { pg_sys::get_func_namespace(function) }
}

/// The type under any domains.
pub fn base_type(of: Oid) -> Oid {
    // SAFETY: a plain cache look-up, of a type that exists.
    if of == pg_sys::InvalidOid { of } else { unsafe { pg_sys::getBaseType(of) } }
}

/// The C function that reads the type from text, which tells whose type it is.
pub fn type_reader(of: Oid) -> Symbol {
    let (mut function, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
    // SAFETY: a plain cache look-up.
    unsafe { pg_sys::getTypeInputInfo(of, &mut function, &mut parameter) };
    symbol(function)
}

pub fn type_name(of: Oid) -> String {
    // SAFETY: the result is a new C string.
    unsafe { decode_c(pg_sys::format_type_be(of)).into_owned() }
}

pub fn relation_name(relation: Oid) -> String {
    // SAFETY: the result is NULL or a new C string.
    unsafe {
        pg_sys::get_rel_name(relation)
            .as_ref()
            .map(|name| decode_c(name).into_owned())
            .unwrap_or_default()
    }
}

/// A relation's name with its schema, quoted for SQL.
pub fn qualified_name(relation: Oid) -> String {
    // SAFETY: the relation exists, so each result is a C string.
    unsafe {
        let schema = pg_sys::get_namespace_name(pg_sys::get_rel_namespace(relation));
        decode_c(pg_sys::quote_qualified_identifier(schema, pg_sys::get_rel_name(relation)))
            .into_owned()
    }
}

pub fn is_text_or_enum(of: Oid) -> bool {
    let (mut category, mut is_preferred) = (0, false);
    // SAFETY: a plain cache look-up.
    unsafe { pg_sys::get_type_category_preferred(of, &mut category, &mut is_preferred) };
    [pg_sys::TYPCATEGORY_STRING, pg_sys::TYPCATEGORY_ENUM].contains(&(category as u8))
}

pub fn is_enum(of: Oid) -> bool {
    // SAFETY: a plain cache look-up.
    unsafe { pg_sys::type_is_enum(of) }
}

pub fn relation_named(schema: Oid, name: &CStr) -> Option<Oid> {
    // SAFETY: a plain cache look-up.
    Some(unsafe { pg_sys::get_relname_relid(name.as_ptr(), schema) })
        .filter(|&oid| oid != pg_sys::InvalidOid)
}
