//! Times and vectors that look like mistakes.

use rank::Result;
use rank::curve::{MICROS_PER_HOUR, Micros};

use super::{Evidence, Finding, info, warning};
use crate::api::suggest::layout::Layout;
use crate::pg::cursor;
use crate::pg::{catalog, types};

const DAY: Micros = 24 * MICROS_PER_HOUR;
/// PostgreSQL counts from 2000.
const YEAR_1970: Micros = -10_957 * DAY;
/// A length this near to 1 leaves inner product and L2 on the similarity scale.
const LENGTH_TOLERANCE: f32 = 0.05;

pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let mut findings = times(evidence);
    findings.extend(vectors(evidence)?);
    Ok(findings)
}

/// A query for rows that pass `test`, which may fail on rows outside a partial index.
fn listing(layout: &Layout, test: &str) -> String {
    let guarded =
        layout.predicate.as_ref().map(|predicate| format!("CASE WHEN {predicate} THEN {test} END"));
    format!(
        "SELECT * FROM {} WHERE {} LIMIT 100;",
        layout.table,
        guarded.as_deref().unwrap_or(test)
    )
}

/// Each fix repairs the rows whose unit was mistaken, and lists the rest, whose times only the user knows.
fn times(evidence: &Evidence) -> Vec<Finding> {
    let Evidence { layout, sample, now, time_type, .. } = evidence;
    let (table, ts) = (&layout.table, &layout.time);
    let is_writable = layout.is_writable(ts);
    // Epoch seconds from 2001 to a year from now are believable.
    let rescale = |scale: &str| {
        let seconds = format!("extract(epoch FROM {ts}) {scale}");
        format!(
            "UPDATE {table} SET {ts} = to_timestamp({seconds}) WHERE {seconds} BETWEEN 1e9 AND extract(epoch FROM now()) + 3e7; "
        )
    };
    let problems = [
        (
            Micros::MIN..=Micros::MIN,
            "have a NULL time, and rank as infinitely old",
            format!("ALTER TABLE {table} ALTER {ts} SET DEFAULT now(); "),
            format!("({ts}) IS NULL OR ({ts}) = '-infinity'"),
        ),
        (
            now + 366 * DAY..=Micros::MAX,
            "are dated far in the future, as when milliseconds are read as seconds",
            rescale("/ 1000"),
            format!("({ts}) > now() + interval '1 year'"),
        ),
        (
            YEAR_1970 - DAY..=YEAR_1970 + 31 * DAY,
            "are dated 1970, as when a time is 0 or seconds are read as milliseconds",
            rescale("* 1000"),
            format!("({ts}) BETWEEN '1969-12-31Z' AND '1970-02-01Z'"),
        ),
    ];
    let mut findings = Vec::new();
    for (times, problem, repair, test) in problems {
        let count = sample.rows.iter().filter(|row| times.contains(&row.time)).count();
        if count > 0 {
            findings.push(warning(
                format!("{count} of {} sampled rows {problem}", sample.rows.len()),
                format!("{}{}", if is_writable { &repair } else { "" }, listing(layout, &test)),
            ));
        }
    }
    if *time_type != types::TIMESTAMPTZ && is_writable {
        findings.push(warning(
            format!("{ts} is a {} column: it has no time zone, so scoring it fails in sessions outside UTC", catalog::type_name(*time_type)),
            format!("ALTER TABLE {table} ALTER {ts} TYPE timestamptz USING {ts}::timestamp AT TIME ZONE 'UTC';"),
        ));
    }
    findings
}

fn vectors(evidence: &Evidence) -> Result<Vec<Finding>> {
    let Evidence { layout, sample, .. } = evidence;
    let schemas = cursor::texts::<1>(
        "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'vector'",
    )?;
    let Some([pgvector]) = schemas.first() else { return Ok(Vec::new()) };
    let (table, column) = (&layout.table, &layout.vector);
    let vector = format!("({column})::{pgvector}.vector");
    let fix = |value: &str, length: &str| {
        let test = format!("{pgvector}.vector_norm({vector}) {length}");
        match layout.is_writable(column) {
            true => format!("UPDATE {table} SET {column} = {value} WHERE {test};"),
            false => listing(layout, &test),
        }
    };
    let mut lengths: Vec<f32> =
        sample.notes.iter().map(|note| note.length).filter(|&length| length > 0.0).collect();
    lengths.sort_unstable_by(f32::total_cmp);
    let zeros = sample.notes.len() - lengths.len();
    let zero = (zeros > 0).then(|| {
        let finding = format!(
            "{zeros} of {} sampled rows have a zero vector, and rank last",
            sample.notes.len()
        );
        warning(finding, fix("NULL", "= 0"))
    });
    let median =
        lengths.get(lengths.len() / 2).filter(|&length| (length - 1.0).abs() > LENGTH_TOLERANCE);
    let long = median.map(|length| {
        let finding = format!("vectors have a length of about {length:.3}: cosine works, but inner product and L2 are off the similarity scale");
        info(finding, fix(&format!("{pgvector}.l2_normalize({vector})"), "> 0"))
    });
    Ok(zero.into_iter().chain(long).collect())
}
