//! The cost of scoring, per row and per statement.

use anyhow::{Result, ensure};

use crate::corpus::NOW_SQL as NOW;
use crate::report::{figure, heading, median, ratio, row};
use crate::server::Server;

const ROWS: f64 = 2e6;

/// The blend in plain SQL. `least` keeps `power` from underflowing.
pub fn by_hand(alpha: f64, sim: &str, half_life: &str) -> String {
    format!(
        "{alpha}::float8 * ({sim}) + (1 - {alpha})::float8 *
         power(0.5::float8, least(abs(date_part('epoch', {NOW} - ts)) / 3600 / {half_life}, 1000))"
    )
}

pub const CASE: &str = "CASE note_type WHEN 'fix' THEN 6::float8 WHEN 'feature' THEN 72 WHEN 'docs' THEN 2160 ELSE 48 END";

pub fn run(server: &mut Server) -> Result<()> {
    agreement(server)?;
    per_row(server)?;
    per_statement(server)
}

/// The median seconds of each statement, taking turns.
pub fn take_turns(server: &mut Server, statements: &[String], rounds: usize) -> Result<Vec<f64>> {
    let mut times = vec![Vec::new(); statements.len()];
    for _ in 0..rounds {
        for (times, statement) in times.iter_mut().zip(statements) {
            times.push(server.timed(statement)?);
        }
    }
    Ok(times.into_iter().map(median).collect())
}

fn agreement(server: &mut Server) -> Result<()> {
    let table = server.workload("busy")?.table;
    let worst = server.float(&format!(
        "SELECT max(abs(decay_score(sim, ts, note_type, {NOW}, profile => 'bench') - ({})))
         FROM (SELECT 1 - (n.embedding <=> q.embedding) AS sim, ts, note_type FROM {table} n, {table}_queries q WHERE q.id <= 10) pairs",
        by_hand(0.6, "sim", CASE)
    ))?;
    println!("\nLargest difference from the formula in SQL, over 10 queries on {table}: {worst:e}");
    ensure!(worst < 1e-12, "scores disagree");
    Ok(())
}

fn per_row(server: &mut Server) -> Result<()> {
    heading("Scoring, per row", &["types", "query", "ns per row", "against `decay_score`"]);
    let three = "(ARRAY['fix', 'feature', 'docs'])[1 + floor(random() * 3)]";
    for (types, note_type) in [("3", three), ("1,000", "'type ' || floor(random() * 1000)")] {
        server.run(&format!(
            "DROP TABLE IF EXISTS scored, hand_config; SELECT setseed(0);
             CREATE TABLE scored AS SELECT random() AS sim, {NOW} - random() * interval '365 days' AS ts, {note_type} AS note_type
                 FROM generate_series(1, {ROWS});
             CREATE TABLE hand_config AS SELECT note_type, coalesce(nullif({CASE}, 48), 6 + 2000 * random()) AS hours FROM scored GROUP BY 1;
             SELECT decay_apply(jsonb_build_object('types', jsonb_object_agg(note_type, jsonb_build_object('half_life_hours', hours))), 'rows')
                 FROM hand_config"
        ))?;
        server.run("VACUUM ANALYZE scored, hand_config")?;
        let sum = |expression: &str| format!("SELECT sum({expression}) FROM scored");
        let mut contenders = vec![
            (
                "`decay_score`",
                sum(&format!("decay_score(sim, ts, note_type, {NOW}, profile => 'rows')")),
            ),
            (
                "reading the columns",
                "SELECT sum(sim), count(ts), count(note_type) FROM scored".to_owned(),
            ),
            (
                "join to a table",
                sum(&by_hand(0.6, "sim", "coalesce(hours, 48)"))
                    + " LEFT JOIN hand_config USING (note_type)",
            ),
            (
                "`decay_score_with`",
                sum(&format!(
                    "decay_score_with(sim, ts, note_type, {NOW}, (SELECT decay_policy('rows')))"
                )),
            ),
        ];
        if types == "3" {
            contenders.extend([
                ("inline `CASE`", sum(&by_hand(0.6, "sim", CASE))),
                ("`decay_recency`", sum(&format!("decay_recency(ts, 48, {NOW})"))),
                ("`decay_similarity`", sum("decay_similarity(sim, 'l2_distance')")),
            ]);
        }
        let (names, statements): (Vec<_>, Vec<_>) = contenders.into_iter().unzip();
        let times = take_turns(server, &statements, 9)?;
        for (name, time) in names.iter().zip(&times) {
            row(&[types, name, &figure(time / ROWS * 1e9), &ratio(time / times[0])]);
        }
    }
    server.run("DROP TABLE scored, hand_config")
}

fn per_statement(server: &mut Server) -> Result<()> {
    heading("Scoring, set-up per statement with ten types", &["other profiles", "µs"]);
    let repeated = |expression: &str| {
        format!(
            "DO $$ BEGIN FOR i IN 1..20000 LOOP PERFORM {expression} FROM one_note; END LOOP; END $$"
        )
    };
    let statements = [
        repeated("decay_score(sim, ts, note_type, profile => 'setup 0')"),
        repeated("sim, ts, note_type"),
    ];
    server.run("BEGIN; CREATE TABLE one_note AS SELECT 0.5::float8 AS sim, now() AS ts, text 'type 1' AS note_type")?;
    for others in [0, 10_000] {
        server.run(&format!(
            "INSERT INTO decay_half_lives (note_type, half_life_hours, profile)
             SELECT 'type ' || t, t, 'setup ' || p FROM generate_series(0, {others}) p, generate_series(1, 10) t ON CONFLICT DO NOTHING;
             INSERT INTO decay_profiles SELECT 'setup ' || p FROM generate_series(0, {others}) p ON CONFLICT DO NOTHING"
        ))?;
        let times = take_turns(server, &statements, 5)?;
        row(&[&others.to_string(), &figure((times[0] - times[1]) / 20_000.0 * 1e6)]);
    }
    server.run("ROLLBACK")
}
