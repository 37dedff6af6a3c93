//! The planner: its hooks, what it knows about a table and its indexes, and the paths that we add.

mod hooks;
mod index;
mod limit;
mod paths;
mod query;
mod table;

pub use hooks::{Planner, install};
pub use index::{IndexOptInfo, with_indexes_of};
pub use limit::Limit;
pub use paths::{NewPath, Path};
pub use query::{RowCount, SortKey};
pub use table::{Clause, RelOptInfo};
