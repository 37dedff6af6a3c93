//! Whether an index serves the table's ranking, as the planner sees it.

use rank::Result;

use super::{Evidence, Finding, info, warning};
use crate::api::suggest::layout::{Layout, partitions};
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
    let is_good =
        |index: &Indexed| layout.is_served_by(index) && index.is_valid && !is_blurred(index);

    let mut all = indexes::of_table(layout.oid);
    all.retain(|index| index.vector == layout.vector);
    if all.iter().any(is_good) {
        return Ok(Vec::new());
    }
    let best = all.iter().max_by_key(|index| (layout.is_served_by(index), index.is_valid));
    let name = best.map(|index| catalog::qualified_name(index.index)).unwrap_or_default();
    let finding = match best {
        None => format!(
            "no decay index and no sketch index on {}: every query scans the whole table",
            layout.vector
        ),
        Some(index) if !layout.is_served_by(index) => {
            format!("index {name} is unusable: the column before the vector is not {}", layout.time)
        }
        Some(index) if !index.is_valid => {
            format!("index {name} is unusable: its build did not finish")
        }
        Some(_) => format!(
            "sketch index {name} has 4 bits, too few for similarities this close together: replace it with a decay index"
        ),
    };
    let model = best.filter(|index| layout.is_served_by(index));
    let create = |table: &str, concurrently: bool| {
        let how = if concurrently { " CONCURRENTLY" } else { "" };
        format!("CREATE INDEX{how} ON {table} USING decay {};", columns(layout, model))
    };
    if layout.kind != "p" {
        let fix = match model {
            Some(index) if !index.is_valid => format!("REINDEX INDEX CONCURRENTLY {name};"),
            _ => create(&layout.table, !is_hypertable(layout)?),
        };
        return Ok(vec![warning(finding, fix)]);
    }

    // A partitioned table cannot be indexed concurrently, but it adopts its partitions' indexes.
    let leaves = partitions(layout.oid)?;
    let lacking = leaves.iter().filter(|&&leaf| !indexes::of_table(leaf).iter().any(is_good));
    let mut findings: Vec<Finding> = lacking
        .map(|&leaf| {
            let name = catalog::qualified_name(leaf);
            let finding = format!(
                "partition {name} needs an index: build it before its table's, so that writes go on"
            );
            warning(finding, create(&name, true))
        })
        .collect();
    findings.push(match findings.is_empty() && !leaves.is_empty() {
        true => info(
            "each partition has an index, but a new partition would not".into(),
            create(&layout.table, false),
        ),
        false => warning(finding, create(&layout.table, false)),
    });
    Ok(findings)
}

/// The columns of a new index. It keeps what `model` has besides the time and the vector.
fn columns(layout: &Layout, model: Option<&Indexed>) -> String {
    let list = |parts: Vec<&String>| {
        let element = |sql: &&String| {
            if layout.is_column(sql) { sql.to_string() } else { format!("({sql})") }
        };
        parts.iter().map(element).collect::<Vec<_>>().join(", ")
    };
    let (keys, note_type) =
        model.map_or((&layout.tenant, &layout.note_type), |index| (&index.keys, &index.note_type));
    let mut sql = format!(
        "({})",
        list(keys.iter().chain(note_type).chain([&layout.time, &layout.vector]).collect())
    );
    if let Some(index) = model.filter(|index| !index.included.is_empty()) {
        sql += &format!(" INCLUDE ({})", list(index.included.iter().collect()));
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
