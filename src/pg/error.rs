//! Errors and notices.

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
        Class::WrongState => Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        Class::LimitExceeded => Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
    };
    std::panic::resume_unwind(Box::new(report(code, &error.0.message, &error.0.hint)))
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

/// Sends a NOTICE to the client.
pub fn notice(message: &str, hint: &str) {
    report(Code::ERRCODE_SUCCESSFUL_COMPLETION, message, hint).report(PgLogLevel::NOTICE);
}

/// Aborts the statement if it was cancelled or has timed out.
#[inline]
pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}
