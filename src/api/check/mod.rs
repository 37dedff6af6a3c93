//! `decay_check` takes one sample of a table, and each module looks at one side of it.
//!
//! A fix is SQL that users run. It must not remove a setting, since other tables may share it.

mod balance;
mod index;
mod policies;
mod rows;
mod types;

use rank::Result;
use rank::curve::{Fade, Micros};
use rank::memory;
use rank::policy::Policy;
use serde::Serialize;
use serde_json::{Value as Json, json};
use tune::sample::{Design, Sample};
use tune::searches::Searches;

use super::suggest::layout::{Layout, in_catalog, not_a_table};
use super::suggest::reading::{self, Reading};
use crate::config;
use crate::pg::call::{Call, export};
use crate::pg::cursor::{self, literal};
use crate::pg::error::check_for_interrupts;
use crate::pg::{Oid, session};

export! {
    "decay_check" => check,
}

const DESIGN: Design =
    Design { rows: 200_000, notes: 20_000, least_tenant_rows: 1, follows_time: false };
/// A larger table is sampled by its pages.
const ROWS: usize = 100_000;

#[derive(Serialize)]
struct Finding {
    severity: &'static str,
    finding: String,
    fix: String,
}

fn warning(finding: String, fix: String) -> Finding {
    Finding { severity: "warning", finding, fix }
}

fn info(finding: String, fix: String) -> Finding {
    Finding { severity: "info", finding, fix }
}

/// All that the checks look at.
struct Evidence {
    layout: Layout,
    sample: Sample,
    time_type: Oid,
    /// Whether the vectors are `real[]`.
    is_array: bool,
    /// The profile's name, as a literal of SQL.
    profile: String,
    policy: Policy,
    /// For each type of the sample.
    fades: Vec<Fade>,
    searches: Option<Searches>,
    now: Micros,
}

impl Evidence {
    /// SQL that tests whether a row of a configuration table belongs to the profile.
    fn is_in_profile(&self) -> String {
        let key = format!("{}._decay_name_key", self.layout.schema);
        format!("{key}(profile) = {key}({})", self.profile)
    }
}

fn check(call: &Call) -> Result<Json> {
    let layout = Layout::of(call, false)?;
    if !["r", "p", "m"].contains(&layout.kind.as_str()) {
        return Err(not_a_table(call));
    }
    let profile = call.required(4, "profile")?.text();
    let policy = config::read(call.schema(), &profile)?;
    let Reading { sample, time_type, is_array } =
        reading::read(&layout, DESIGN, percent(&layout)?)?;
    let fade = |folded: &str| policy.configured(folded).unwrap_or(policy.default);
    let mut fades = memory::collect(sample.types.all.iter().map(|seen| fade(&seen.folded)))?;
    fades[tune::note_types::UNTYPED] = policy.default;
    let now = cursor::now();
    let searches = Searches::run(&sample, &fades, now, &check_for_interrupts)?;
    let profile = literal(&profile);
    let evidence =
        Evidence { layout, sample, time_type, is_array, profile, policy, fades, searches, now };

    let mut findings = Vec::new();
    for side in
        [index::findings, policies::findings, types::findings, rows::findings, balance::findings]
    {
        findings.extend(in_catalog(|| side(&evidence))?);
    }
    Ok(json!(findings))
}

/// The share of a large table's pages that holds about [`ROWS`] rows.
fn percent(layout: &Layout) -> Result<Option<f64>> {
    // The caller may see only a few of the rows.
    if session::has_row_security(layout.oid) {
        return Ok(None);
    }
    // A table that was never analysed is taken to have 20 rows in a page.
    let sql = format!(
        "SELECT sum(pg_relation_size(oid) / 8192 * CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages ELSE 20 END)
         FROM pg_class WHERE oid = {0}::oid OR oid IN (SELECT relid FROM pg_partition_tree({0}::oid::regclass))",
        layout.oid.to_u32()
    );
    let rows: f64 =
        in_catalog(|| cursor::texts::<1>(&sql))?.concat().concat().parse().unwrap_or(0.0);
    Ok(Some(100.0 * ROWS as f64 / rows).filter(|&percent| percent < 100.0))
}
