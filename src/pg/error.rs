//! Errors and notices.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgLogLevel, PgSqlErrorCode as Code, pg_sys};
use rank::Error;
use rank::error::Class;

/// Aborts the statement. Rust frames unwind first, so their destructors run.
#[cold]
pub fn raise(error: Error) -> ! {
    let code = match error.0.class {
        Class::InvalidArgument => Code::ERRCODE_INVALID_PARAMETER_VALUE,
        Class::NullArgument => Code::ERRCODE_NULL_VALUE_NOT_ALLOWED,
        Class::OutOfRange => Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        Class::InvalidTime => Code::ERRCODE_INVALID_DATETIME_FORMAT,
        Class::CheckViolation => Code::ERRCODE_CHECK_VIOLATION,
        Class::WrongType => Code::ERRCODE_DATATYPE_MISMATCH,
        Class::MissingReference => Code::ERRCODE_FOREIGN_KEY_VIOLATION,
        Class::NotPermitted => Code::ERRCODE_INSUFFICIENT_PRIVILEGE,
        Class::Retry => Code::ERRCODE_T_R_SERIALIZATION_FAILURE,
        Class::WrongState => Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        Class::LimitExceeded => Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        Class::OutOfMemory => Code::ERRCODE_OUT_OF_MEMORY,
        Class::Unsupported => Code::ERRCODE_FEATURE_NOT_SUPPORTED,
        Class::DamagedIndex => Code::ERRCODE_INDEX_CORRUPTED,
    };
    resume_unwind(Box::new(report(code, &error.0.message, &error.0.hint)))
}

fn report(code: Code, message: &str, hint: &str) -> ErrorReport {
    ErrorReport::new(code, printable(message), "pg_decay").set_hint(printable(hint))
}

/// pgrx passes a message's UTF-8 bytes on as they are, so other encodings get escapes.
fn printable(text: &str) -> String {
    let unicode = super::value::database_is_utf8();
    let escaped = |c: char| match c != '\0' && (unicode || c.is_ascii()) {
        true => c.to_string(),
        false => c.escape_unicode().to_string(),
    };
    text.chars().map(escaped).collect()
}

/// The result, or the error raised.
pub fn or_raise<T, E: Into<Error>>(result: Result<T, E>) -> T {
    result.unwrap_or_else(|cause| raise(cause.into()))
}

/// Sends a NOTICE to the client.
pub fn notice(message: &str, hint: &str) {
    report(Code::ERRCODE_SUCCESSFUL_COMPLETION, message, hint).report(PgLogLevel::NOTICE);
}

/// Aborts the statement if it was cancelled or has timed out.
#[inline]
pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}

/// One of PostgreSQL's own errors, on its way through Rust frames.
struct Passing(*mut pg_sys::ErrorData);

// SAFETY: a panic's payload must be `Send`, and a backend has one thread.
unsafe impl Send for Passing {}

/// Calls into PostgreSQL where a user's code may run. pgrx's own guard would lose a custom
/// SQLSTATE, the context and the constraint's name of an error; this one keeps it whole.
///
/// # Safety
/// `work` must hold nothing that needs dropping, and must not panic. An [`entry`] must be above it.
#[inline]
pub(super) unsafe fn protect<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: promised by the caller.
    unsafe { catch(work) }.unwrap_or_else(|error| resume_unwind(Box::new(Passing(error))))
}

/// Like [`protect`], but gives `None` for an error in the data (class 22), such as a division by zero,
/// or for a setting that does not exist.
///
/// # Safety
/// As for [`protect`]. With no subtransaction to clean up after it, `work` must hold no resource
/// but memory when it fails.
#[inline]
pub(super) unsafe fn unless_data_error<T>(work: impl FnOnce() -> T) -> Option<T> {
    /// A SQLSTATE keeps its class in its low twelve bits.
    const CLASS: i32 = (1 << 12) - 1;
    // SAFETY: promised by the caller. The copy of the error is ours to free.
    unsafe {
        let error = match catch(work) {
            Ok(result) => return Some(result),
            Err(error) => error,
        };
        let code = (*error).sqlerrcode;
        if code & CLASS != Code::ERRCODE_DATA_EXCEPTION as i32
            && code != Code::ERRCODE_UNDEFINED_OBJECT as i32
        {
            resume_unwind(Box::new(Passing(error)));
        }
        pg_sys::FreeErrorData(error);
        None
    }
}

/// # Safety
/// As for [`protect`].
#[inline]
unsafe fn catch<T>(work: impl FnOnce() -> T) -> Result<T, *mut pg_sys::ErrorData> {
    // SAFETY: this is `PG_TRY` and `PG_CATCH`.
    unsafe {
        let (memory, handler, context) =
            (pg_sys::CurrentMemoryContext, pg_sys::PG_exception_stack, pg_sys::error_context_stack);
        let mut result = None;
        let failed = cee_scape::call_with_sigsetjmp(false, |jump| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(jump).cast_mut().cast();
            result = Some(work());
            0
        });
        (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = (handler, context);
        if failed == 0 {
            return Ok(result.expect("the work returned"));
        }
        pg_sys::CurrentMemoryContext = memory;
        let error = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        Err(error)
    }
}

/// Runs Rust code for PostgreSQL, and turns whatever unwinds out of it into an error.
///
/// # Safety
/// The frames between this one and PostgreSQL's must hold nothing that needs dropping.
#[inline(always)]
pub(super) unsafe fn entry<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: promised by the caller.
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| unsafe { rethrow(panic) })
}

/// # Safety
/// As for [`entry`].
#[cold]
unsafe fn rethrow(panic: Box<dyn Any + Send>) -> ! {
    unsafe extern "C-unwind" {
        fn ReThrowError(error: *mut pg_sys::ErrorData) -> !;
    }
    // SAFETY: the error was copied into memory that unwinding does not free.
    unsafe {
        match panic.downcast::<Passing>().map(|passing| passing.0) {
            Ok(error) => ReThrowError(error),
            Err(panic) => pg_sys::panic::pgrx_extern_c_guard(|| resume_unwind(panic)),
        }
    }
}
