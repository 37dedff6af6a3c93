//! DecayScan: the true top k of `ORDER BY decay_score(...) DESC` from a B-tree of sketches.
//!
//! `plan` recognises the query and writes a `spec::Spec`, which `exec` carries out.

mod exec;
mod plan;
mod spec;

use crate::pg::{paths, settings};

pub fn install() {
    settings::define();
    paths::install::<exec::Scan>(plan::offer_paths, plan::bind_limit);
}
