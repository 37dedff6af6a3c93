//! The storage of a `decay` index, with no PostgreSQL in it. docs/decay-index.md has the format.
//!
//! An insert appends an *entry* to the *tail*. A full tail is sorted and sealed as a *run*, which
//! never changes but for marks on deleted rows. Small runs are merged into larger ones. The
//! *meta page* leads to all of them, and one write to it publishes each step, so a crash at any
//! point loses nothing. A page that it does not lead to is free.
//!
//! Readers take no lock that outlasts a page, and a free page is reused at once. So every page is
//! stamped with its owner, and a reader that finds another stamp goes on from the new meta page.

mod batch;
mod build;
mod bytes;
mod centres;
mod file;
mod maintain;
mod meta;
mod page;
mod row;
mod run;
mod scan;
mod tail;
#[cfg(test)]
mod tests;
mod verify;
mod view;
mod writer;

pub use build::{Build, empty_meta_page};
pub use maintain::Vacuumed;
pub use page::{Change, PAGE_BYTES, Page, Pages};
pub use row::{Column, NewRow, Order, Schema};
pub use scan::{KeyValues, Scan};
pub use verify::Contents;

/// An open index.
#[derive(Clone, Copy)]
pub struct Index<'a> {
    pub pages: &'a dyn Pages,
    pub schema: &'a Schema,
    pub order: &'a dyn Order,
}
