//! When a walk is worth its fetches. The planner and the executor go by the same rules.

/// The rows that a scan with no limit prepares at first: a little more than postgres_fdw's batch.
pub const FIRST_BATCH: usize = 128;

/// A table with fewer rows is read sooner than a walk is set up.
pub const SMALL_TABLE: f64 = 300.0;

/// How many rows a walk fetches to prove which `rows` are best.
pub fn expected_fetches(rows: f64) -> f64 {
    40.0 + 4.0 * rows
}

/// Past this many fetches, reading the table in order is faster. That reading is cheapest where
/// few rows pass the filter, since the others are never scored.
pub fn fetches_worth_a_sweep(table_rows: f64, pass_rate: f64) -> f64 {
    (table_rows * (0.08 + 0.22 * pass_rate)).max(500.0)
}
