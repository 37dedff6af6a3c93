//! The search for the best k rows, with no PostgreSQL in it.
//!
//! It is the threshold algorithm. A [`Source`] reads an index, the most promising rows first, and
//! shows them to a [`Screen`]. The screen bounds each row's rank from above, and keeps as
//! *candidates* those that may still reach the [`Threshold`]: the rank of the k-th best row so far.
//! [`Search`] fetches the likeliest candidates through [`Rows`], which raises the threshold, until
//! no unread row and no candidate can reach it.

mod approximate;
mod band;
mod budget;
mod inputs;
mod rank;
mod row_set;
mod screen;
mod search;
#[cfg(test)]
mod tests;
mod threshold;

pub use approximate::{Approximation, Nearest};
pub use band::Band;
pub use bound::Interval;
pub use budget::{ALLOWANCE, Budget, GaveUp, expected_fetches};
pub use inputs::{Columns, Lookups, Summary};
pub use rank::{Key, MAX_KEYS, Rank};
pub use row_set::{RowId, RowSet};
pub use screen::{Closeness, Formula, Region, Screen};
pub use search::{Ended, Fetched, Rows, Search, Source};
pub use threshold::Threshold;
