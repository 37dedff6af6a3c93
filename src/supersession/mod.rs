//! Keeps `superseded_at` equal to a recomputation from the table's other columns.
//!
//! The row trigger only collects a statement's changes (`batch`). When the statement ends, the keys
//! and ids that it touched are locked (`locks`), the rows whose stored time is now stale are found,
//! and those are updated (`update`). There are two ways to find them. `search` looks up the
//! neighbours of each changed row in the indexes, and `recompute` reads the whole table. The second
//! serves large statements, and DDL that adds or removes rows (`ddl`).
//!
//! Both read what is committed by now, past privileges and policies. That leaks nothing, since rows
//! affect each other only if they agree in every column that a policy tests (`tracked`). The update
//! runs with the writer's rights, and the statement fails unless each row took its time.

mod batch;
pub mod ddl;
mod links;
mod locks;
mod reader;
mod recompute;
mod search;
mod tracked;
mod update;
mod versions;

pub use batch::Site;
pub use recompute::{Checks, fill};
pub use tracked::Tracked;

/// Appends to a list that grows with the statement or the table.
fn push<T>(list: &mut Vec<T>, item: T) -> rank::Result<()> {
    list.try_reserve(1)?;
    list.push(item);
    Ok(())
}

fn commas(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
