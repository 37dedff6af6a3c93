//! SQL values, in and out. Rust sees text as UTF-8, whatever the database's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;

use pgrx::{IntoDatum, pg_sys, varlena};
use rank::error::{Class, excerpt};
use rank::{Error, Result};

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// A value that is not NULL. See the module's parent for the rule on reading it.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(super) pg_sys::Datum, PhantomData<&'a ()>);

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn new(datum: pg_sys::Datum, is_null: bool) -> Option<Self> {
        (!is_null).then_some(Self(datum, PhantomData))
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

    /// The contents of a variable-length value, expanded into the current memory context if need be.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        let stored = self.0.cast_mut_ptr::<u8>();
        // SAFETY: the value is of a variable-length type. These are the headers of `varatt.h` on a
        // little-endian CPU, and each gives the size of the whole.
        unsafe {
            match *stored {
                short if short & 1 == 1 && short != 1 => {
                    std::slice::from_raw_parts(stored.add(1), usize::from(short >> 1) - 1)
                }
                long if long & 3 == 0 => std::slice::from_raw_parts(
                    stored.add(4),
                    (stored.cast::<u32>().read_unaligned() >> 2) as usize - 4,
                ),
                _ => self.expanded(),
            }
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
    fn expanded(self) -> &'a [u8] {
        // SAFETY: the value is of a variable-length type, and the result is plain.
        unsafe {
            varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(self.0.cast_mut_ptr()))
        }
    }

    /// A variable-length value as it lies in its row: perhaps compressed, or a TOAST pointer.
    /// Within a statement, equal bytes mean equal values.
    #[inline]
    pub fn stored(self) -> &'a [u8] {
        let stored = self.0.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the header of a variable-length value gives its whole size.
        unsafe { std::slice::from_raw_parts(stored.cast(), varlena::varsize_any(stored)) }
    }

    /// A `text` or `varchar`.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        decode(self.bytes())
    }

    /// An enum's label.
    pub fn label(self) -> Cow<'a, str> {
        self.output(pg_sys::F_ENUM_OUT)
    }

    /// A `jsonb`.
    pub fn json(self) -> Result<serde_json::Value> {
        let text = self.output(pg_sys::F_JSONB_OUT);
        serde_json::from_str(&text).map_err(|cause| {
            let message = format!("cannot read {}: {cause}", excerpt(&text));
            Error::new(
                Class::OutOfRange,
                message,
                "Use numbers that fit a float8, and less nesting.",
            )
        })
    }

    /// The elements of an array. `None` is NULL.
    pub fn elements(self) -> Vec<Option<Value<'a>>> {
        let (mut length, mut by_value, mut align) = (0, false, 0);
        let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        // SAFETY: the value is an array, and both results have `count` items.
        unsafe {
            let array = pg_sys::pg_detoast_datum(self.0.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
            let element = (*array).elemtype;
            pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut align);
            pg_sys::deconstruct_array(
                array,
                element,
                length.into(),
                by_value,
                align,
                &mut values,
                &mut nulls,
                &mut count,
            );
            (0..count as usize).map(|at| Value::new(*values.add(at), *nulls.add(at))).collect()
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
        Self(value.into(), PhantomData)
    }

    pub(super) fn output(self, function: u32) -> Cow<'a, str> {
        // SAFETY: `function` is the output function of the value's type, and returns a C string.
        unsafe { decode_c(pg_sys::OidOutputFunctionCall(function.into(), self.0)) }
    }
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
    // SAFETY: the result is the argument itself, or a new C string.
    unsafe {
        if pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_SQL_ASCII as i32 {
            // Bytes with no declared meaning: read them as UTF-8 if they can be, else as Latin-1.
            return str::from_utf8(bytes)
                .map_or_else(|_| bytes.iter().map(|&b| char::from(b)).collect(), Cow::from);
        }
        CStr::from_ptr(pg_sys::pg_server_to_any(bytes.as_ptr().cast(), bytes.len() as i32, UTF8))
            .to_string_lossy()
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
    fn into_value(self) -> Option<Value<'static>>;
}

macro_rules! output_as_pgrx_does {
    ($($rust:ty),*) => {$(
        impl Output for $rust {
            #[inline]
            fn into_value(self) -> Option<Value<'static>> {
                Value::new(self.into_datum()?, false)
            }
        }
    )*};
}
output_as_pgrx_does!(f64, i64, i32, bool, Vec<u8>);

impl Output for serde_json::Value {
    fn into_value(self) -> Option<Value<'static>> {
        let text = encode(&self.to_string());
        // SAFETY: `jsonb_in` takes a C string.
        let datum = unsafe {
            pg_sys::OidInputFunctionCall(pg_sys::F_JSONB_IN.into(), text, pg_sys::InvalidOid, -1)
        };
        Value::new(datum, false)
    }
}

/// The result of a `void` function or an AFTER trigger.
pub struct Nothing;

impl Output for Nothing {
    fn into_value(self) -> Option<Value<'static>> {
        Value::new(pg_sys::Datum::null(), false)
    }
}

impl<T: Output> Output for Option<T> {
    #[inline]
    fn into_value(self) -> Option<Value<'static>> {
        self?.into_value()
    }
}
