//! Times and vectors that look like mistakes.

use std::ops::RangeInclusive;

use rank::Result;
use rank::curve::{MICROS_PER_HOUR, Micros};

use super::{Evidence, Finding, info, warning};
use crate::api::suggest::layout::Layout;
use crate::pg::cursor;
use crate::pg::{catalog, types};

const DAY: Micros = 24 * MICROS_PER_HOUR;
/// PostgreSQL counts from 2000.
const YEAR_1970: Micros = -10_957 * DAY;
const JANUARY_1970: RangeInclusive<Micros> = YEAR_1970 - DAY..=YEAR_1970 + 31 * DAY;
const DECADE: Micros = 3653 * DAY;
/// A length this near to 1 leaves inner product and L2 on the similarity scale.
const LENGTH_TOLERANCE: f32 = 0.05;

pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let mut findings = times(evidence)?;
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
fn times(evidence: &Evidence) -> Result<Vec<Finding>> {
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
            Micros::MAX..=Micros::MAX,
            "are dated infinity, and rank as infinitely old",
            String::new(),
            format!("({ts}) = 'infinity'"),
        ),
        (
            now + 366 * DAY..=Micros::MAX - 1,
            "are dated far in the future, as when milliseconds are read as seconds",
            rescale("/ 1000"),
            format!("({ts}) > now() + interval '1 year' AND isfinite({ts})"),
        ),
        (
            JANUARY_1970,
            "are dated 1970, as when a time is 0 or seconds are read as milliseconds",
            rescale("* 1000"),
            format!("({ts}) BETWEEN '1969-12-31Z' AND '1970-02-01Z'"),
        ),
    ];
    let mut findings = Vec::new();
    let count = |times: &RangeInclusive<Micros>| {
        sample.rows.iter().filter(|row| times.contains(&row.time)).count()
    };
    // A table of history has as many rows in the decades around January 1970, and means them all.
    let is_history = count(&(YEAR_1970 - DECADE..=YEAR_1970 + DECADE)) >= 2 * count(&JANUARY_1970);
    for (times, problem, repair, test) in problems {
        let count = count(&times);
        if count > 0 && !(is_history && times == JANUARY_1970) {
            findings.push(warning(
                format!("{count} of {} sampled rows {problem}", sample.rows.len()),
                format!("{}{}", if is_writable { &repair } else { "" }, listing(layout, &test)),
            ));
        }
    }
    if *time_type != types::TIMESTAMPTZ && is_writable {
        findings.push(warning(
            format!("{ts} is a {} column: it has no time zone, so scoring it fails in sessions outside UTC", catalog::type_name(*time_type)),
            zone_fix(layout)?,
        ));
    }
    Ok(findings)
}

/// PostgreSQL cannot change the type of a column that is inherited, or that a partition key, a view,
/// a policy, a trigger, a function or another column uses. Searches must then name the zone.
fn zone_fix(layout: &Layout) -> Result<String> {
    let (table, ts) = (&layout.table, &layout.time);
    let obstacles = cursor::texts::<1>(&format!(
        "SELECT attnum FROM pg_attribute WHERE attrelid = {}::oid AND quote_ident(attname) = {} AND (attinhcount > 0
             OR EXISTS (SELECT FROM pg_depend WHERE (classid, objid, objsubid, deptype) = ('pg_class'::regclass, attrelid, attnum, 'i'))
             OR EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
                 AND deptype = 'n' AND classid <> 'pg_constraint'::regclass))",
        layout.oid.to_u32(),
        cursor::literal(ts)
    ))?;
    let zoned = format!("{ts}::timestamp AT TIME ZONE 'UTC'");
    Ok(match obstacles.is_empty() {
        true => format!("ALTER TABLE {table} ALTER {ts} TYPE timestamptz USING {zoned};"),
        false => format!(
            "SELECT {zoned} FROM {table} LIMIT 1; /* other objects use the column, so its type cannot change: score and index this expression */"
        ),
    })
}

fn vectors(evidence: &Evidence) -> Result<Vec<Finding>> {
    let Evidence { layout, sample, is_array, .. } = evidence;
    let schemas = cursor::texts::<1>(
        "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'vector'",
    )?;
    let Some([pgvector]) = schemas.first() else { return Ok(Vec::new()) };
    let (table, column) = (&layout.table, &layout.vector);
    let vector = format!("({column})::{pgvector}.vector");
    // An array that is empty, or holds NULL, NaN or an infinity, cannot be cast. It has no direction.
    let length = match is_array {
        true => format!(
            "CASE WHEN cardinality({column}) = 0 OR ('-Infinity' < ALL ({column}) AND 'Infinity' > ALL ({column})) IS NOT TRUE \
             AND ({column}) IS NOT NULL THEN 0 ELSE {pgvector}.vector_norm({vector}) END"
        ),
        false => format!("{pgvector}.vector_norm({vector})"),
    };
    let fix = |value: Option<&str>, comparison: &str| {
        let test = format!("{length} {comparison}");
        match value.filter(|_| layout.is_writable(column)) {
            Some(value) => format!("UPDATE {table} SET {column} = {value} WHERE {test};"),
            None => listing(layout, &test),
        }
    };
    let mut lengths: Vec<f32> =
        sample.notes.iter().map(|note| note.length).filter(|&length| length > 0.0).collect();
    lengths.sort_unstable_by(f32::total_cmp);
    let zeros = sample.notes.len() - lengths.len();
    let zero = (zeros > 0).then(|| {
        let finding = format!(
            "{zeros} of {} sampled rows have a zero vector{}, and rank last",
            sample.notes.len(),
            if *is_array { ", or one with NULL, NaN or an infinity" } else { "" }
        );
        warning(finding, fix(Some("NULL").filter(|_| !layout.is_not_null(column)), "= 0"))
    });
    let median =
        lengths.get(lengths.len() / 2).filter(|&length| (length - 1.0).abs() > LENGTH_TOLERANCE);
    let long = median.map(|length| {
        let finding = format!("vectors have a length of about {length:.3}: cosine works, but inner product and L2 are off the similarity scale");
        info(finding, fix(Some(&format!("{pgvector}.l2_normalize({vector})")), "> 0"))
    });
    Ok(zero.into_iter().chain(long).collect())
}
