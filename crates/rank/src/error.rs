//! Errors as users see them: a class, a message that names the value, and a hint.

use std::collections::TryReserveError;
use std::fmt;

/// The class of an error. Each has one SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    InvalidArgument,
    NullArgument,
    OutOfRange,
    InvalidTime,
    CheckViolation,
    WrongType,
    MissingReference,
    NotPermitted,
    Retry,
    WrongState,
    LimitExceeded,
    OutOfMemory,
    Unsupported,
    DamagedIndex,
}

/// Boxed, so that a `Result` on a per-row path stays small.
#[derive(Debug)]
pub struct Error(pub Box<Report>);

#[derive(Debug)]
pub struct Report {
    pub class: Class,
    pub message: String,
    pub hint: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(class: Class, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self(Box::new(Report { class, message: message.into(), hint: hint.into() }))
    }

    #[cold]
    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Class::InvalidArgument, message, hint)
    }

    #[cold]
    pub fn null(argument: &str, hint: &str) -> Self {
        Self::new(Class::NullArgument, format!("{argument} must not be NULL"), hint)
    }

    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<TryReserveError> for Error {
    #[cold]
    fn from(_: TryReserveError) -> Self {
        Self::new(
            Class::OutOfMemory,
            "out of memory",
            "Give the server more memory, or pass fewer rows.",
        )
    }
}

/// Shortens user text for a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells a number for a message as PostgreSQL would.
pub fn spelled(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}
