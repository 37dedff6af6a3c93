//! SQL values, in and out. Rust sees text as UTF-8, whatever the database's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Oid};
use pgrx::{IntoDatum, varlena};
use rank::error::{Class, excerpt};
use rank::{Error, Result};

super::checked_against!("pg16", "pg17", "pg18": "varatt.h");

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// A SQL type under any domains, and how its values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    oid: Oid,
    /// In bytes; -1 for a variable length, and -2 for a C string.
    length: i16,
    by_value: bool,
}

impl Type {
    pub const INT8: Self = Self { oid: pg_sys::INT8OID, length: 8, by_value: true };

    pub fn of(oid: Oid) -> Self {
        match oid {
            // The catalog is not asked about the types that scoring takes.
            pg_sys::FLOAT8OID | pg_sys::TIMESTAMPTZOID | pg_sys::INT8OID | pg_sys::INTERNALOID => {
                Self { oid, ..Self::INT8 }
            }
            pg_sys::TEXTOID | pg_sys::JSONBOID => Self { oid, length: -1, by_value: false },
            _ => {
                let (mut length, mut by_value) = (0, false);
                // SAFETY: a plain cache look-up.
                unsafe { pg_sys::get_typlenbyval(oid, &mut length, &mut by_value) };
                Self { oid: super::catalog::base_type(oid), length, by_value }
            }
        }
    }

    pub fn oid(self) -> Oid {
        self.oid
    }

    /// In bytes; -1 for a variable length, and -2 for a C string.
    pub fn length(self) -> i16 {
        self.length
    }

    /// Whether a function that takes `expected` can safely be given this type. A `name` is only ever
    /// read up to its NUL, and a B-tree stores it as a C string.
    #[inline]
    pub(super) fn passes_as(self, expected: Self) -> bool {
        self.oid == expected.oid
            || self.by_value && expected.by_value && expected.oid != pg_sys::INTERNALOID
            || (self.oid, expected.oid) == (pg_sys::CSTRINGOID, pg_sys::NAMEOID)
            // SAFETY: a plain cache look-up.
            || unsafe { pg_sys::IsBinaryCoercible(self.oid, expected.oid) }
    }

    /// Whether a datum is the value itself, and not a pointer to it.
    pub fn is_by_value(self) -> bool {
        self.by_value
    }
}

/// A value that is not NULL, and that borrows the memory it points to. It knows its type, so
/// reading it as another gives a wrong number or an error, but never follows a stray pointer.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) pg_sys::Datum, Type, PhantomData<&'a ()>);

impl<'a> Value<'a> {
    /// # Safety
    /// Unless it is NULL, `datum` must be a value of `sql_type` that lives for `'a`.
    #[inline]
    pub(super) unsafe fn new(datum: pg_sys::Datum, is_null: bool, sql_type: Type) -> Option<Self> {
        (!is_null).then_some(Self(datum, sql_type, PhantomData))
    }

    #[inline]
    pub fn sql_type(self) -> Type {
        self.1
    }

    /// The datum, for a function that takes `expected` or a type that is stored in the same way.
    pub(super) fn datum_for(self, expected: Type) -> pg_sys::Datum {
        assert!(
            self.1.passes_as(expected),
            "a value of type {:?} where {:?} is expected",
            self.1.oid,
            expected.oid
        );
        self.0
    }

    #[inline(always)]
    fn varlena(self) -> *mut u8 {
        assert!(self.1.length == -1, "not a variable-length value");
        self.0.cast_mut_ptr()
    }

    /// A `float8`.
    #[inline]
    pub fn float(self) -> f64 {
        f64::from_bits(self.0.value() as u64)
    }

    /// A `bigint`, `timestamp` or `timestamptz`.
    #[inline]
    pub fn int64(self) -> i64 {
        self.0.value() as i64
    }

    /// An `integer`, a `date` or an enum's OID.
    #[inline]
    pub fn int32(self) -> i32 {
        self.0.value() as i32
    }

    /// The contents of a variable-length value, copied if it is compressed or in the TOAST table.
    #[inline(always)]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        let stored = self.varlena();
        // SAFETY: the value is of a variable-length type. These are the headers of `varatt.h` on a
        // little-endian CPU, and each gives the size of the whole.
        unsafe {
            Cow::Borrowed(match *stored {
                short if short & 1 == 1 && short != 1 => {
                    std::slice::from_raw_parts(stored.add(1), usize::from(short >> 1) - 1)
                }
                long if long & 3 == 0 => std::slice::from_raw_parts(
                    stored.add(4),
                    (stored.cast::<u32>().read_unaligned() >> 2) as usize - 4,
                ),
                _ => return Cow::Owned(self.expanded()),
            })
        }
    }

    /// A variable-length value as one number, if it takes 4 to 16 bytes with its header. Different
    /// values give different numbers. Overlapping reads avoid a loop, and a branch on the length.
    #[inline(always)]
    pub fn short_bytes(self) -> Option<u128> {
        let stored = self.stored();
        // A header of 1 starts a pointer.
        let last = stored.len().checked_sub(4).filter(|&last| last <= 12 && stored[0] != 1)?;
        let inner = stored.len() / 8 * 4;
        let word =
            |at: usize| Some(u128::from(u32::from_le_bytes(*stored.get(at..)?.first_chunk()?)));
        Some(word(0)? | word(inner)? << 32 | word(last - inner)? << 64 | word(last)? << 96)
    }

    #[cold]
    fn expanded(self) -> Vec<u8> {
        // SAFETY: the value is compressed or external, so the result is a new, plain one.
        unsafe {
            let plain = pg_sys::pg_detoast_datum(self.varlena().cast());
            let copy = copied(varlena::varlena_to_byte_slice(plain));
            pg_sys::pfree(plain.cast());
            copy
        }
    }

    /// A variable-length value as it lies in its row: perhaps compressed, or a TOAST pointer.
    /// Within a statement, equal bytes mean equal values.
    #[inline]
    pub fn stored(self) -> &'a [u8] {
        let stored = self.varlena().cast::<pg_sys::varlena>();
        // SAFETY: the header of a variable-length value gives its whole size.
        unsafe { std::slice::from_raw_parts(stored.cast(), varlena::varsize_any(stored)) }
    }

    /// A `text` or `varchar`.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        match self.bytes() {
            Cow::Borrowed(bytes) => decode(bytes),
            Cow::Owned(bytes) if bytes.is_ascii() || database_is_utf8() => String::from_utf8(bytes)
                .unwrap_or_else(|invalid| decode(invalid.as_bytes()).into_owned())
                .into(),
            Cow::Owned(bytes) => decode(&bytes).into_owned().into(),
        }
    }

    /// The value as its type prints it, which for an enum is its label.
    pub fn label(self) -> Cow<'a, str> {
        let (mut function, mut is_variable) = (pg_sys::InvalidOid, false);
        // SAFETY: the output function of the value's own type returns a new C string.
        unsafe {
            pg_sys::getTypeOutputInfo(self.1.oid, &mut function, &mut is_variable);
            let text = pg_sys::OidOutputFunctionCall(function, self.0);
            let label = String::from_utf8(copied(decode_c(text).as_bytes())).expect("decoded");
            pg_sys::pfree(text.cast());
            label.into()
        }
    }

    /// A `jsonb`.
    pub fn json(self) -> Result<serde_json::Value> {
        let text = self.label();
        serde_json::from_str(&text).map_err(|cause| {
            let message = format!("cannot read {}: {cause}", excerpt(&text));
            Error::new(
                Class::OutOfRange,
                message,
                "Use numbers that fit a float8, and less nesting.",
            )
        })
    }

    /// Calls `visit` with each element of an array. `None` is NULL.
    pub fn for_each_element(self, mut visit: impl FnMut(Option<Value>)) {
        // SAFETY: the assertion shows the value to be an array. It is expanded into a context that
        // outlives the loop, and both results have `count` items.
        unsafe {
            let element = pg_sys::get_element_type(self.1.oid);
            assert!(element != pg_sys::InvalidOid, "not an array");
            let (memory, element) = (super::memory::Memory::new(), Type::of(element));
            let (mut values, mut nulls, mut count) =
                (std::ptr::null_mut(), std::ptr::null_mut(), 0);
            memory.within(|| {
                let array =
                    pg_sys::pg_detoast_datum(self.varlena().cast()).cast::<pg_sys::ArrayType>();
                let (mut length, mut by_value, mut align) = (0, false, 0);
                pg_sys::get_typlenbyvalalign(
                    (*array).elemtype,
                    &mut length,
                    &mut by_value,
                    &mut align,
                );
                pg_sys::deconstruct_array(
                    array,
                    (*array).elemtype,
                    length.into(),
                    by_value,
                    align,
                    &mut values,
                    &mut nulls,
                    &mut count,
                );
            });
            (0..count as usize)
                .for_each(|at| visit(Value::new(*values.add(at), *nulls.add(at), element)));
        }
    }

    /// A `numeric` as the nearest `float8`, and how it compares with that float cast back to `numeric`.
    /// Numbers that share a float are thus split into three classes, in order.
    pub fn numeric(self) -> (f64, impl FnOnce() -> std::cmp::Ordering) {
        assert!(self.1.oid == pg_sys::NUMERICOID, "not a numeric");
        // SAFETY: each function gets arguments of its types.
        let call = |function: unsafe fn(_) -> _, arguments: &[_]| unsafe {
            pgrx::direct_function_call_as_datum(function, arguments).expect("not null")
        };
        let float = call(pg_sys::numeric_float8_no_overflow, &[Some(self.0)]);
        (f64::from_bits(float.value() as u64), move || {
            let again = call(pg_sys::float8_numeric, &[Some(float)]);
            (call(pg_sys::numeric_cmp, &[Some(self.0), Some(again)]).value() as i32).cmp(&0)
        })
    }

    /// The value as a row stores it, with its header if it has one. A TOAST pointer is followed.
    pub fn with_stored_bytes<T>(self, work: impl FnOnce(&[u8]) -> T) -> T {
        match self.1.length {
            length if self.1.by_value => work(&self.int64().to_le_bytes()[..length as usize]),
            -1 if self.stored()[0] != 1 && self.stored()[0] & 3 != 2 => work(self.stored()),
            // SAFETY: the value is compressed or external, so the result is a new, plain one.
            -1 => unsafe {
                let plain = pg_sys::pg_detoast_datum(self.varlena().cast());
                let result =
                    work(std::slice::from_raw_parts(plain.cast(), varlena::varsize_any(plain)));
                pg_sys::pfree(plain.cast());
                result
            },
            // SAFETY: the value is a C string.
            -2 => work(unsafe { CStr::from_ptr(self.0.cast_mut_ptr()) }.to_bytes_with_nul()),
            length => {
                // SAFETY: the datum points to that many bytes.
                work(unsafe { std::slice::from_raw_parts(self.0.cast_mut_ptr(), length as usize) })
            }
        }
    }

    pub fn boolean(self) -> bool {
        self.0.value() != 0
    }

    /// A `real`.
    pub fn real(self) -> f32 {
        f32::from_bits(self.0.value() as u32)
    }

    /// An `integer`, `bigint`, `date`, `timestamp` or `timestamptz`.
    pub fn integer(value: i64) -> Self {
        Self(value.into(), Type::INT8, PhantomData)
    }
}

/// A copy on Rust's heap, or the error "out of memory".
fn copied(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).unwrap_or_else(|cause| super::error::raise(cause.into()));
    copy.extend_from_slice(bytes);
    copy
}

pub(super) fn database_is_utf8() -> bool {
    // SAFETY: reads a variable that is set when the session starts.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

/// Text in the database's encoding, as UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if bytes.is_ascii() || database_is_utf8() {
        return String::from_utf8_lossy(bytes);
    }
    // SAFETY: between two different encodings, the result is a new C string.
    unsafe {
        if pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_SQL_ASCII as i32 {
            // Bytes with no declared meaning: read them as UTF-8 if they can be, else as Latin-1.
            return str::from_utf8(bytes)
                .map_or_else(|_| bytes.iter().map(|&b| char::from(b)).collect(), Cow::from);
        }
        let converted = pg_sys::pg_server_to_any(bytes.as_ptr().cast(), bytes.len() as i32, UTF8);
        let text = String::from_utf8(copied(CStr::from_ptr(converted).to_bytes()));
        pg_sys::pfree(converted.cast());
        text.expect("PostgreSQL converts to valid UTF-8").into()
    }
}

/// # Safety
/// `text` must be a C string that lives for `'a`.
pub(super) unsafe fn decode_c<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: promised by the caller.
    decode(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// A C string in the database's encoding and the current memory context.
pub(super) fn encode(text: &str) -> *mut c_char {
    let source = CString::new(text).expect("text from PostgreSQL holds no NUL");
    // SAFETY: both calls read a C string, and the second copies it.
    unsafe { pg_sys::pstrdup(pg_sys::pg_any_to_server(source.as_ptr(), text.len() as i32, UTF8)) }
}

/// What a function can return. `None` is NULL.
pub trait Output {
    fn into_result(self) -> Option<pg_sys::Datum>;
}

macro_rules! output_as_pgrx_does {
    ($($rust:ty),*) => {$(
        impl Output for $rust {
            #[inline]
            fn into_result(self) -> Option<pg_sys::Datum> {
                self.into_datum()
            }
        }
    )*};
}
output_as_pgrx_does!(f64, i64, i32, bool, Vec<u8>);

impl Output for serde_json::Value {
    fn into_result(self) -> Option<pg_sys::Datum> {
        let text = encode(&self.to_string());
        // SAFETY: `jsonb_in` takes a C string.
        let datum = unsafe {
            pg_sys::OidInputFunctionCall(pg_sys::F_JSONB_IN.into(), text, pg_sys::InvalidOid, -1)
        };
        Some(datum)
    }
}

/// The result of a `void` function or an AFTER trigger.
pub struct Nothing;

impl Output for Nothing {
    fn into_result(self) -> Option<pg_sys::Datum> {
        Some(pg_sys::Datum::null())
    }
}

impl<T: Output> Output for Option<T> {
    #[inline]
    fn into_result(self) -> Option<pg_sys::Datum> {
        self?.into_result()
    }
}
