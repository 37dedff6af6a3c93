//! What suggested and tuned settings gain on held-out queries, and what they cost.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::corpus::{Corpus, NOW_SQL as NOW, read_table};
use crate::report::{figure, heading, ratio, row};
use crate::scoring::take_turns;
use crate::server::Server;

#[derive(Deserialize)]
struct Query {
    asked_at: i64,
    tenant: String,
    split: String,
}

/// Loads a judged set from the data directory. Returns the join of its eligible pairs, or `None`
/// without such a directory.
pub fn judged(server: &mut Server, name: &str) -> Result<Option<String>> {
    let Some(directory) = server.data.as_ref().map(|data| data.join("judged")) else {
        return Ok(None);
    };
    server.table(name, || Corpus::read(&directory, name))?;
    let queries: Vec<Query> = read_table(&directory.join(format!("{name}.queries.tsv")))?;
    let judgments: Vec<(i32, i32, f64)> =
        read_table(&directory.join(format!("{name}.judgments.tsv")))?;
    let (asked_at, (tenants, splits)): (Vec<i64>, (Vec<String>, Vec<String>)) =
        queries.into_iter().map(|query| (query.asked_at, (query.tenant, query.split))).unzip();
    let (query_ids, (note_ids, grades)): (Vec<i32>, (Vec<i32>, Vec<f64>)) =
        judgments.into_iter().map(|(query, note, grade)| (query, (note, grade))).unzip();
    server.run(&format!("DROP TABLE IF EXISTS {name}_asked, {name}_judgments"))?;
    server.client.execute(
        &format!(
            "CREATE TABLE {name}_asked AS SELECT id, to_timestamp(at) AS asked_at, tenant, split, embedding
             FROM unnest($1::int8[], $2::text[], $3::text[]) WITH ORDINALITY given (at, tenant, split, id) JOIN {name}_queries USING (id)"
        ),
        &[&asked_at, &tenants, &splits],
    )?;
    server.client.execute(
        &format!("CREATE TABLE {name}_judgments AS SELECT * FROM unnest($1::int[], $2::int[], $3::float8[]) given (query_id, note_id, grade)"),
        &[&query_ids, &note_ids, &grades],
    )?;
    server.run(&format!("ANALYZE {name}_asked, {name}_judgments"))?;
    Ok(Some(format!(
        "(SELECT q.id AS query_id, 1 - (n.embedding <=> q.embedding) AS sim, n.*, asked_at, split, grade
          FROM {name}_asked q JOIN {name} n ON n.tenant = q.tenant AND n.ts <= q.asked_at
          LEFT JOIN {name}_judgments j ON (j.query_id, j.note_id) = (q.id, n.id)) pairs"
    )))
}

pub fn mrr(server: &mut Server, pairs: &str, score: &str) -> Result<String> {
    let mrr = server.float(&format!(
        "SELECT decay_evaluate(query_id, {score}, grade) -> 'mrr' FROM {pairs} WHERE split = 'test'"
    ))?;
    Ok(format!("{mrr:.3}"))
}

/// 1,500 queries of 200 candidates. The relevant one has the best noisy score under `half_lives`.
fn generated(
    server: &mut Server,
    name: &str,
    alpha: f64,
    half_lives: &[(&str, f64)],
) -> Result<String> {
    let types: Vec<String> =
        half_lives.iter().map(|(name, hours)| format!("('{name}', {hours})")).collect();
    server.run(&format!(
        "DROP TABLE IF EXISTS {name}; SELECT setseed(0);
         CREATE TABLE {name} AS
         SELECT query_id, sim, {NOW} - age * interval '1 hour' AS ts, note_type, {NOW} AS asked_at,
             CASE WHEN query_id % 3 = 0 THEN 'test' ELSE 'train' END AS split,
             (1 = row_number() OVER (PARTITION BY query_id ORDER BY {alpha} * sim + (1 - {alpha}) * 0.5 ^ least(age / hours, 999) + noise DESC))::int AS grade
         FROM (SELECT query_id, note_type, hours, least(1, random_normal(0.3, 0.15)) AS sim, 20000 ^ random() AS age, random_normal(0, 0.02) AS noise
               FROM generate_series(1, 1500) query_id, (VALUES {}) types (note_type, hours), generate_series(1, 200 / {})) candidates",
        types.join(", "),
        types.len()
    ))?;
    Ok(name.to_owned())
}

const JUDGED: [&str; 4] = ["irc", "curl", "situatedqa", "timeqa"];
const PLANTED: [(&str, f64); 4] =
    [("alert", 4.0), ("chat", 30.0), ("task", 300.0), ("guide", 2500.0)];

pub fn run(server: &mut Server) -> Result<()> {
    let mut sets = Vec::new();
    for name in JUDGED {
        sets.extend(judged(server, name)?.map(|pairs| (name, pairs)));
    }
    let suggested = suggestions(server, &sets)?;
    sets.push(("timeless", generated(server, "timeless", 1.0, &PLANTED[..2])?));
    sets.push(("planted", generated(server, "planted", 0.6, &PLANTED)?));
    tuning(server, &sets, &suggested)?;
    large_table(server)
}

fn under(policy: &Json) -> String {
    format!("decay_score_with(sim, ts, note_type, asked_at, $policy${policy}$policy$)")
}

/// The policy that `decay_suggest` gives for a table, and the seconds that it took.
fn suggest(server: &mut Server, table: &str) -> Result<(Json, f64)> {
    let start = Instant::now();
    let sql = format!("SELECT decay_suggest('{table}', tenant => 'tenant') -> 'policy'");
    Ok((server.client.query_one(&sql, &[])?.get(0), start.elapsed().as_secs_f64()))
}

/// Prints what `decay_suggest` does on each set and on two variants of it. Returns the first MRR.
fn suggestions<'a>(
    server: &mut Server,
    sets: &[(&'a str, String)],
) -> Result<HashMap<&'a str, String>> {
    let columns = [
        "set",
        "alpha",
        "half-life, hours",
        "own types",
        "MRR@10",
        "with supersession",
        "alpha with shuffled times",
        "seconds",
    ];
    heading("Suggested from the notes alone", &columns);
    let mut suggested = HashMap::new();
    for (name, pairs) in sets {
        let (policy, seconds) = suggest(server, name)?;
        server.run(&format!(
            "BEGIN; SELECT setseed(0);
             CREATE TABLE shuffled AS SELECT tenant, note_type, other.ts, embedding
             FROM (SELECT *, row_number() OVER (PARTITION BY tenant ORDER BY id) FROM {name}) notes
             JOIN (SELECT tenant, ts, row_number() OVER (PARTITION BY tenant ORDER BY random()) FROM {name}) other USING (tenant, row_number);
             CREATE TABLE tracked (LIKE {name} INCLUDING ALL); INSERT INTO tracked TABLE {name};
             SELECT decay_track_supersession('tracked', key => '{{fact_key}}')"
        ))?;
        let (shuffled, tracked) = (suggest(server, "shuffled")?.0, suggest(server, "tracked")?.0);
        server.run("ROLLBACK")?;
        let plain = mrr(server, pairs, &under(&policy))?;
        let with_lives =
            if tracked == policy { plain.clone() } else { mrr(server, pairs, &under(&tracked))? };
        row(&[
            name,
            &policy["alpha"].to_string(),
            &policy["default_half_life_hours"].to_string(),
            &policy["types"].as_object().map_or(0, |types| types.len()).to_string(),
            &plain,
            &with_lives,
            &shuffled["alpha"].to_string(),
            &figure(seconds),
        ]);
        suggested.insert(*name, plain);
    }
    Ok(suggested)
}

fn tuning(
    server: &mut Server,
    sets: &[(&str, String)],
    suggested: &HashMap<&str, String>,
) -> Result<()> {
    let columns = [
        "set",
        "similarity",
        "defaults",
        "suggested",
        "tuned",
        "pairs in train",
        "tuning, s",
        "reading the pairs, s",
        "memory, MB",
    ];
    heading("Tuned on train, MRR@10 on test", &columns);
    let mut policies = HashMap::new();
    for (name, pairs) in sets {
        let train = format!("FROM {pairs} WHERE split = 'train'");
        let count = server.float(&format!("SELECT count(*) {train}"))?;
        let reading = server.timed(&format!("SELECT sum(sim), count(grade) {train}"))?;
        let (mut session, start) = (server.session()?, Instant::now());
        let pid: i32 = session.query_one("SELECT pg_backend_pid()", &[])?.get(0);
        let sql = format!(
            "SELECT decay_tune(query_id, sim, ts, note_type, asked_at, grade) -> 'policy' {train}"
        );
        let (policy, megabytes) = with_peak_memory(pid, || session.query_one(&sql, &[]));
        let (policy, seconds): (Json, f64) = (policy?.get(0), start.elapsed().as_secs_f64());
        row(&[
            name,
            &mrr(server, pairs, "sim")?,
            &mrr(server, pairs, &under(&json!({})))?,
            suggested.get(name).map_or("", String::as_str),
            &mrr(server, pairs, &under(&policy))?,
            &count.to_string(),
            &figure(seconds),
            &figure(reading),
            &figure(megabytes),
        ]);
        policies.insert(*name, policy);
    }

    heading("Planted half-lives", &["type", "planted, hours", "recovered"]);
    let policy = &policies["planted"];
    for (name, hours) in PLANTED {
        let recovered = policy["types"][name]
            .get("half_life_hours")
            .unwrap_or(&policy["default_half_life_hours"]);
        row(&[name, &hours.to_string(), &recovered.to_string()]);
    }
    Ok(())
}

fn large_table(server: &mut Server) -> Result<()> {
    let table = server.workload("big")?.table;
    heading("Advice on a million rows", &["statement", "seconds", "against a scan"]);
    let (names, statements): (Vec<_>, Vec<_>) = [
        ("one unindexed search", format!("SELECT min(embedding <=> (SELECT embedding FROM {table}_queries LIMIT 1)) FROM {table}")),
        ("`decay_suggest`", format!("SELECT decay_suggest('{table}', tenant => NULL)")),
        ("`decay_suggest` by tenant", format!("SELECT decay_suggest('{table}', tenant => 'tenant')")),
        ("`decay_check`", format!("SELECT * FROM decay_check('{table}')")),
    ]
    .into_iter()
    .unzip();
    let times = take_turns(server, &statements, 3)?;
    for (name, time) in names.iter().zip(&times) {
        row(&[name, &figure(*time), &ratio(time / times[0])]);
    }
    Ok(())
}

/// Runs `work`, and returns the most private memory that a local process had meanwhile, in MB.
fn with_peak_memory<T: Send>(pid: i32, work: impl FnOnce() -> T + Send) -> (T, f64) {
    let megabytes = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(
            status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<f64>().ok()?
                / 1024.0,
        )
    };
    std::thread::scope(|scope| {
        let (working, mut peak) = (scope.spawn(work), f64::NAN);
        while !working.is_finished() {
            peak = peak.max(megabytes().unwrap_or(f64::NAN));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        (working.join().expect("the client panicked"), peak)
    })
}
