//! Rankings written in plain SQL, with each kind of index and with none.

use anyhow::Result;

use crate::corpus::NOW_SQL as NOW;
use crate::race::{Contender, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::{Server, Workload};

/// The shapes come from a survey of rankings in public repositories.
const FORMULAS: [&str; 25] = [
    "S DESC",
    "SIM * exp(-0.01 * DAYS) DESC",
    "0.7 * SIM + 0.3 * power(0.5, DAYS / 30) DESC",
    "SIM * exp(-0.02 * extract(day FROM now() - ts)) DESC",
    "0.8 * SIM + 0.2 / (1 + DAYS) DESC",
    "SIM * greatest(0.1, 1 - DAYS / 365) DESC",
    "SIM + CASE WHEN ts > now() - interval '1 day' THEN 0.2 WHEN ts > now() - interval '7 days' THEN 0.1 ELSE 0 END DESC",
    "(embedding <=> $1) + 0.001 * (current_date - ts::date)",
    "S + 0.3 * importance DESC",
    "S * (0.7 + 0.3 * importance) DESC",
    "0.6 * SIM + 0.2 * greatest(0, 1 - DAYS / 30) + 0.2 * stars / 5.0 DESC",
    "0.7 * SIM + 0.1 * exp(-DAYS / 14) + 0.2 * CASE level WHEN 'high' THEN 1 WHEN 'normal' THEN 0.5 ELSE 0.2 END DESC",
    "SIM * (1 + 0.1 * ln(1 + uses)) * decay_recency(coalesce(used_at, ts), 720, now()) DESC",
    "SIM * exp(-rate * DAYS) DESC",
    "S * confidence DESC",
    "S * confidence DESC NULLS LAST",
    "pinned DESC, S DESC",
    "1 - S",
    "round(S::numeric, 4) DESC, id",
    "(100 * S)::real DESC",
    "decay_score(coalesce(greatest(SIM, 0), 0), ts, note_type, now(), profile => 'bench') DESC",
    "decay_score(1 / (1 + (embedding <-> $1)), ts, note_type, now(), 0.95, 'bench') DESC",
    "embedding <=> $1",
    "embedding <#> $1",
    "SIM DESC",
];

const COLUMNS: &str = "
    SELECT setseed(0);
    CREATE TABLE weighted AS SELECT id, note_type, ts, embedding,
        CASE WHEN random() < 0.01 THEN 1 ELSE 0.1 + 0.3 * random() END AS importance, 1 + floor(5 * random())::int AS stars,
        (ARRAY['high', 'normal', 'normal', 'low'])[1 + floor(4 * random())] AS level, id % 20000 = 77 AS pinned,
        uses, CASE WHEN uses > 0 THEN ts + random() * (timestamptz '2027-01-01 00:00Z' - ts) END AS used_at,
        (ARRAY[0, 0.005, 0.02]::float8[])[1 + floor(3 * random())] AS rate,
        (CASE WHEN id % 33333 <> 5 THEN 0.5 + 0.5 * random() END)::numeric(3, 2) AS confidence
    FROM (SELECT *, floor(power(1 - random(), -1.0) / 5)::int AS uses FROM busy) notes";
const WEIGHTS: [&str; 8] =
    ["importance", "stars", "level", "pinned", "uses", "used_at", "rate", "confidence"];

/// The kinds of index, each with its definition up to INCLUDE.
pub const KINDS: [(&str, &str); 2] = [
    ("sketch", "(note_type, ts, decay_sketch(embedding))"),
    ("decay", "USING decay (note_type, ts, embedding)"),
];

/// One query with no index of ours, and then with only each kind in turn.
pub fn with_each_kind(workload: &Workload, sql: &str, sampled: bool) -> Vec<Contender> {
    let only = |kind: &str| Contender::of(kind, sql).keeping(&workload.table, kind);
    [Contender { sampled, ..only("none") }]
        .into_iter()
        .chain(KINDS.map(|kind| only(kind.0)))
        .collect()
}

pub fn run(server: &mut Server) -> Result<()> {
    heading(
        "Formulas on busy",
        &[
            "`ORDER BY`",
            "no index, ms",
            "sketch, ms",
            "speed-up",
            "decay, ms",
            "speed-up",
            "planning, µs more",
        ],
    );
    let busy = server.workload("busy")?.first(30);
    let workload = server.derived(&busy, "weighted", COLUMNS)?;
    let mut indexed = None;
    for formula in FORMULAS {
        let weights: Vec<&str> =
            WEIGHTS.into_iter().filter(|column| formula.contains(column)).collect();
        if indexed.replace(weights.clone()) != Some(weights.clone()) {
            let include = if weights.is_empty() {
                String::new()
            } else {
                format!("INCLUDE ({})", weights.join(", "))
            };
            for (kind, definition) in KINDS {
                server.run(&format!("DROP INDEX IF EXISTS weighted_{kind}"))?;
                server.index(&workload, kind, &format!("{definition} {include}"))?;
            }
        }
        let sql = format!("SELECT id FROM weighted ORDER BY {} LIMIT 10", spelled_out(formula));
        let contenders = with_each_kind(&workload, &sql, true);
        let outcomes = race(server, &workload, &contenders)?;
        anyhow::ensure!(
            outcomes.iter().all(|outcome| outcome.recall > 0.9),
            "other rows for {formula}"
        );
        let [none, sketch, decay] = [0, 1, 2].map(|at| outcomes[at].mean_millis);
        let planning = planning_micros(server, &workload, &contenders[1])?
            - planning_micros(server, &workload, &contenders[0])?;
        row(&[
            &format!("`{formula}`"),
            &figure(none),
            &figure(sketch),
            &ratio(none / sketch),
            &figure(decay),
            &ratio(none / decay),
            &format!("{planning:.0}"),
        ]);
    }
    Ok(())
}

/// The corpus ends at a fixed time, which a subquery keeps from the planner as `now()` would.
fn spelled_out(formula: &str) -> String {
    let words = formula.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(|word| {
        match word.trim_end_matches(|letter: char| !letter.is_alphanumeric()) {
            "S" => word.replacen('S', "decay_score(SIM, ts, note_type, now(), 0.8, 'bench')", 1),
            _ => word.to_owned(),
        }
    });
    words
        .collect::<String>()
        .replace("SIM", "(1 - (embedding <=> $1))")
        .replace("DAYS", "(extract(epoch FROM now() - ts) / 86400)")
        .replace("current_date", "now()::date")
        .replace("now()", &format!("(SELECT {NOW})"))
}

/// The median time that EXPLAIN reports for planning.
fn planning_micros(server: &mut Server, workload: &Workload, contender: &Contender) -> Result<f64> {
    server.run(&format!("BEGIN; {}", contender.settings))?;
    let sql = format!(
        "EXPLAIN (SUMMARY) {}",
        contender.sql.replace("$1", &format!("'{:?}'", workload.queries[0].as_slice()))
    );
    let mut times = Vec::new();
    for _ in 0..21 {
        let plan = server.texts(&sql)?;
        times.extend(plan.iter().find_map(|line| {
            line.strip_prefix("Planning Time: ")?.strip_suffix(" ms")?.parse::<f64>().ok()
        }));
    }
    server.run("ROLLBACK")?;
    Ok(1e3 * crate::report::median(times))
}
