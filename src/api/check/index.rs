//! Whether an index serves the table's ranking, as the planner sees it.

use rank::Result;

use super::policies::{self, PolicyColumn};
use super::{Evidence, Finding, info, warning};
use crate::api::suggest::layout::{Layout, is_time, partitions};
use crate::pg::catalog;
use crate::pg::cursor;
use crate::plan::IndexKind;
use crate::planner::indexes::{self, Indexed};

/// Four bits blur a similarity by about this much, times the sine of its angle.
const FOUR_BIT_ERROR: f64 = 0.107;
/// A blur of more than this many deviations of similarity leaves few rows that can be skipped.
const TOLERABLE_DEVIATIONS: f64 = 2.5;

pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let layout = &evidence.layout;
    let needs_more_bits = evidence.searches.as_ref().is_some_and(|searches| {
        let (mean, deviation) = searches.similarities();
        FOUR_BIT_ERROR * (1.0 - mean * mean).sqrt() > TOLERABLE_DEVIATIONS * deviation
    });
    let is_blurred = |index: &Indexed| {
        needs_more_bits && index.kind == IndexKind::Sketch && index.bits == Some(4)
    };
    let policies = policies::columns(layout)?;
    let is_allowed = |index: &Indexed| policies.is_empty() || index.kind == IndexKind::Sketch;
    let decides_policies =
        |index: &Indexed| is_allowed(index) && unheld(&policies, Some(index)).is_empty();
    let is_good = |index: &Indexed| {
        layout.is_served_by(index)
            && decides_policies(index)
            && index.is_valid
            && !is_blurred(index)
    };

    let mut all = indexes::of_table(layout.oid);
    all.retain(|index| index.vector == layout.vector);
    let best = all.iter().max_by_key(|index| {
        (is_good(index), layout.is_served_by(index), decides_policies(index), index.is_valid)
    });
    let model = best.filter(|index| layout.is_served_by(index));
    let create = |table: &str, concurrently: bool| {
        let how = if concurrently { " CONCURRENTLY" } else { "" };
        let (method, vector) = if policies.is_empty() {
            ("decay", layout.vector.clone())
        } else {
            let bits = if needs_more_bits { ", 8" } else { "" };
            ("btree", format!("{}.decay_sketch({}{bits})", layout.schema, layout.vector))
        };
        format!(
            "CREATE INDEX{how} ON {table} USING {method} {};",
            columns(layout, &vector, model, &policies)
        )
    };

    // A partitioned table cannot be indexed concurrently, but it adopts its partitions' indexes. A
    // table that inherits gets none from its parent. TimescaleDB indexes its chunks by itself.
    let is_hypertable = is_hypertable(layout)?;
    let leaves = if is_hypertable { Vec::new() } else { partitions(layout.oid)? };
    let lacking = leaves.iter().filter(|&&leaf| !indexes::of_table(leaf).iter().any(is_good));
    let mut findings: Vec<Finding> = lacking
        .map(|&leaf| {
            let name = catalog::qualified_name(leaf);
            let finding = match layout.kind.as_str() {
                "p" => format!(
                    "partition {name} needs an index: build it before its table's, so that writes go on"
                ),
                _ => format!("{name} inherits from the table, and needs an index of its own"),
            };
            warning(finding, create(&name, true))
        })
        .collect();
    if best.is_some_and(is_good) {
        return Ok(findings);
    }

    let name = best.map(|index| catalog::qualified_name(index.index)).unwrap_or_default();
    let finding = match best {
        None => format!(
            "no decay index and no sketch index on {}: every query scans the whole table",
            layout.vector
        ),
        Some(index) if !layout.is_served_by(index) => {
            format!("index {name} is unusable: the column before the vector is not {}", layout.time)
        }
        Some(index) if !is_allowed(index) => format!(
            "index {name} is unusable under row security, which needs a sketch B-tree that holds what the policies read: {}",
            unheld(&policies, None).join(", ")
        ),
        Some(index) if !decides_policies(index) => format!(
            "index {name} is unusable under row security: a policy reads {}, which the index lacks. What a policy compares with = does best as the first column",
            unheld(&policies, Some(index)).join(", ")
        ),
        Some(index) if !index.is_valid => {
            format!("index {name} is unusable: its build did not finish")
        }
        Some(_) => format!(
            "sketch index {name} has 4 bits, too few for similarities this close together: replace it"
        ),
    };
    findings.push(match model {
        _ if layout.kind == "p" && findings.is_empty() && !leaves.is_empty() => info(
            "each partition has an index, but a new partition would not".into(),
            create(&layout.table, false),
        ),
        _ if layout.kind == "p" => warning(finding, create(&layout.table, false)),
        Some(index) if !index.is_valid && decides_policies(index) => {
            warning(finding, format!("REINDEX INDEX CONCURRENTLY {name};"))
        }
        _ => warning(finding, create(&layout.table, !is_hypertable)),
    });
    Ok(findings)
}

/// The columns that policies read and `index` lacks.
fn unheld(policies: &[PolicyColumn], index: Option<&Indexed>) -> Vec<String> {
    let beyond = policies.iter().filter(|column| column.is_beyond(index));
    let mut names: Vec<String> = beyond.map(|column| column.name.clone()).collect();
    names.dedup();
    names
}

/// The columns of a new index: all that `model` has, and what the ranking and the policies need.
fn columns(
    layout: &Layout,
    vector: &String,
    model: Option<&Indexed>,
    policies: &[PolicyColumn],
) -> String {
    let list = |parts: Vec<&String>| {
        let element = |sql: &&String| {
            if layout.is_column(sql) { sql.to_string() } else { format!("({sql})") }
        };
        parts.iter().map(element).collect::<Vec<_>>().join(", ")
    };
    // A time without a zone stays as the model has it, which is how searches read it.
    let time = model.and_then(|index| index.time.as_ref()).filter(|sql| is_time(sql, &layout.time));
    let mut keys: Vec<&String> = match model {
        Some(index) => index.keys.iter().chain(&index.note_type).chain(&index.time).collect(),
        None => layout.tenant.iter().collect(),
    };
    let last: Vec<&String> =
        layout.note_type.iter().chain([time.unwrap_or(&layout.time), vector]).collect();
    keys.retain(|sql| !last.contains(sql));
    keys.extend(last);
    let mut included = model.map(|index| index.included.clone()).unwrap_or_default();
    included.extend(unheld(policies, model));
    included.retain(|name| !keys.contains(&name));
    let mut sql = format!("({})", list(keys));
    if !included.is_empty() {
        sql += &format!(" INCLUDE ({})", included.join(", "));
    }
    if let Some(predicate) = model.and_then(|index| index.predicate.as_ref()) {
        sql += &format!(" WHERE {predicate}");
    }
    sql
}

/// TimescaleDB refuses to index its tables concurrently.
fn is_hypertable(layout: &Layout) -> Result<bool> {
    let chunks = cursor::texts::<1>(&format!(
        "SELECT oid FROM pg_inherits JOIN pg_class ON oid = inhrelid
         WHERE inhparent = {}::oid AND relnamespace = to_regnamespace('_timescaledb_internal') LIMIT 1",
        layout.oid.to_u32()
    ))?;
    Ok(!chunks.is_empty())
}
