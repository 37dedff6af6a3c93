//! Fits the settings of pg_decay to judged queries, or to the notes alone.

pub mod judged;
pub mod note_types;
pub mod sample;
pub mod searches;
mod statistics;
pub mod suggest;

/// Called often during long work, so that the caller can end it by unwinding.
pub type Interrupt<'a> = &'a dyn Fn();

/// To three significant digits.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
