//! What supersession costs writers and readers, and what it gains.

use std::io::Write;
use std::time::Instant;

use anyhow::Result;

use crate::race::{Search, race};
use crate::report::{figure, heading, median, ratio, row};
use crate::server::{HNSW, SKETCH, Server};
use crate::tuning::{judged, mrr};

pub fn run(server: &mut Server) -> Result<()> {
    inserts(server)?;
    bulk(server)?;
    shapes(server)?;
    partitions(server)?;
    queries(server)?;
    effect(server)
}

fn inserts(server: &mut Server) -> Result<()> {
    heading(
        "Supersession: one insert",
        &["indexes", "tracked by", "versions of the key", "untracked, µs", "tracked, µs", "ratio"],
    );
    let vectors = server.workload("busy")?.spare_queries;
    let cases = [
        ("sketch", "key", 1),
        ("sketch", "key", 100_000),
        ("sketch", "link", 100_000),
        ("sketch and HNSW", "key", 1),
    ];
    for (indexes, by, history) in cases {
        let tables = ["untracked", "tracked"];
        for table in tables {
            let (rows, hnsw) = if indexes == "sketch" {
                (100_000, String::new())
            } else {
                (5000, format!("CREATE INDEX ON {table} {HNSW}"))
            };
            server.run(&format!(
                "DROP TABLE IF EXISTS {table};
                 CREATE TABLE {table} AS SELECT id, (id - 1) / {history} AS topic, nullif(id - 1, 0) AS replaces, note_type, ts, embedding FROM busy WHERE id <= {rows};
                 ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} {SKETCH}; {hnsw}"
            ))?;
        }
        let argument = if by == "key" { "key => '{topic}'" } else { "link => 'replaces'" };
        server.run(&format!(
            "SELECT decay_track_supersession('tracked', {argument}); ANALYZE tracked, untracked"
        ))?;
        let mut times = [Vec::new(), Vec::new()];
        let insert = |table| {
            format!(
                "INSERT INTO {table} VALUES ($1 + 1, $2, $3, 'other', timestamptz '2027-01-02' + $1 * interval '1 second', $4)"
            )
        };
        let statements = [
            server.client.prepare(&insert(tables[0]))?,
            server.client.prepare(&insert(tables[1]))?,
        ];
        for (step, vector) in (0i32..1000).zip(vectors.iter().cycle()) {
            let (last, topic) = (100_000 + step, if history == 1 { step } else { 0 });
            for (statement, times) in statements.iter().zip(&mut times) {
                let start = Instant::now();
                server.client.execute(
                    statement,
                    &[&last, &topic, &(by == "link").then_some(last), vector],
                )?;
                times.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
        let [untracked, tracked] = times.map(median);
        row(&[
            indexes,
            by,
            &history.to_string(),
            &figure(untracked),
            &figure(tracked),
            &ratio(tracked / untracked),
        ]);
    }
    server.run("DROP TABLE tracked, untracked")
}

fn bulk(server: &mut Server) -> Result<()> {
    heading(
        "Supersession: many rows, four versions of each key",
        &["rows", "untracked COPY, µs per row", "first fill", "tracked COPY"],
    );
    for rows in [10_000, 100_000, 1_000_000, 10_000_000] {
        let text: String = (0..rows)
            .map(|id| format!("{id}\t{}\t{}-01-01\n", id % (rows / 4), 2000 + id * 7 % 26))
            .collect();
        let copy = |server: &mut Server| -> Result<f64> {
            let start = Instant::now();
            let mut writer = server.client.copy_in("COPY copied (id, topic, ts) FROM STDIN")?;
            writer.write_all(text.as_bytes())?;
            writer.finish()?;
            Ok(start.elapsed().as_secs_f64())
        };
        server.run("DROP TABLE IF EXISTS copied; CREATE TABLE copied (id int PRIMARY KEY, topic int, ts timestamptz)")?;
        let untracked = copy(server)?;
        let fill = server.timed("SELECT decay_track_supersession('copied', key => '{topic}')")?;
        server.run("TRUNCATE copied")?;
        let [untracked, fill, tracked] =
            [untracked, fill, copy(server)?].map(|seconds| figure(seconds * 1e6 / f64::from(rows)));
        row(&[&rows.to_string(), &untracked, &fill, &tracked]);
    }
    server.run("DROP TABLE copied")
}

/// Statements whose work would be quadratic if each changed row walked over the others.
fn shapes(server: &mut Server) -> Result<()> {
    const SIZES: [u32; 2] = [20_000, 200_000];
    heading(
        "Supersession: one statement on n related rows, in µs per row",
        &["statement", "n = 20,000", "n = 200,000"],
    );
    let (later, delete) =
        ("timestamptz '2026-01-01' + i * interval '1 second'", "DELETE FROM shaped WHERE id > 0");
    let (key, link, version) =
        ("key => '{doc}'", "link => 'replaces'", "key => '{doc}', version => 'rev'");
    let insert = |values: &str| {
        format!("INSERT INTO shaped SELECT i, {values} FROM generate_series(1, $n) i")
    };
    let cases = [
        (
            "delete rows that link to one target",
            link,
            insert(&format!("0, 0, {later}, 0")),
            delete.to_owned(),
        ),
        (
            "delete most of an equal-time run",
            key,
            insert("0, 0, '2026-01-01'"),
            format!("{delete} AND id < $n"),
        ),
        ("insert a chain of links", link, String::new(), insert(&format!("0, 0, {later}, i - 1"))),
        ("insert one version of each key", key, String::new(), insert(&format!("-i, 0, {later}"))),
        (
            "insert revisions of 10 chunks",
            version,
            String::new(),
            insert(&format!("0, i / 10, {later}")),
        ),
        (
            "insert a chunk that retires a revision",
            version,
            insert(&format!("0, 1, {later}")),
            "INSERT INTO shaped VALUES (-1e9, 0, 2, '2027-01-01')".to_owned(),
        ),
    ];
    for (name, tracking, setup, statement) in cases {
        let mut cells = vec![name.to_owned()];
        for size in SIZES {
            // Five times as many other rows keep the statement from reading the whole table instead.
            let sized = |sql: &str| sql.replace("$n", &size.to_string());
            server.run(&sized(&format!(
                "DROP TABLE IF EXISTS shaped; CREATE TABLE shaped (id int PRIMARY KEY, doc int, rev int, ts timestamptz, replaces int);
                 INSERT INTO shaped SELECT -i, -i, 0, '2025-01-01' FROM generate_series(0, 5 * $n) i; {setup};
                 SELECT decay_track_supersession('shaped', {tracking}); ANALYZE shaped"
            )))?;
            cells.push(figure(server.timed(&sized(&statement))? * 1e6 / f64::from(size)));
        }
        row(&cells.iter().map(String::as_str).collect::<Vec<_>>());
    }
    server.run("DROP TABLE shaped")
}

fn partitions(server: &mut Server) -> Result<()> {
    heading(
        "Supersession: one insert into the newest of the daily partitions",
        &["partitions", "previous version", "untracked, µs", "tracked, µs", "locks held"],
    );
    for count in [1, 100, 1000] {
        let tables = ["untracked", "tracked"];
        for table in tables {
            server.run(&format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id int, topic int, ts date, PRIMARY KEY (id, ts)) PARTITION BY RANGE (ts)"))?;
            for day in 0..count {
                server.run(&format!(
                    "CREATE TABLE {table}_{day} PARTITION OF {table} FOR VALUES FROM (date '2024-01-01' + {day}) TO (date '2024-01-02' + {day})"
                ))?;
            }
            // Topic 0 has versions in every partition, and topics 1 to 200 have one in the first.
            server.run(&format!(
                "INSERT INTO {table} SELECT i, 0, date '2024-01-01' + i % {count} FROM generate_series(1, 10000) i;
                 INSERT INTO {table} SELECT -i, i, '2024-01-01' FROM generate_series(1, 200) i"
            ))?;
        }
        server.run("SELECT decay_track_supersession('tracked', key => '{topic}')")?;
        for (case, (previous, topic)) in [
            ("in the same partition", "0"),
            ("in the oldest partition", "$1"),
            ("none", "1000 + $1"),
        ]
        .into_iter()
        .enumerate()
        {
            let insert = |table| {
                format!(
                    "INSERT INTO {table} VALUES (20000 + 1000 * {case} + $1, {topic}, date '2023-12-31' + {count})"
                )
            };
            let statements = [
                server.client.prepare(&insert(tables[0]))?,
                server.client.prepare(&insert(tables[1]))?,
            ];
            let mut times = [Vec::new(), Vec::new()];
            for step in 1i32..200 {
                for (statement, times) in statements.iter().zip(&mut times) {
                    let start = Instant::now();
                    server.client.execute(statement, &[&step])?;
                    times.push(start.elapsed().as_secs_f64() * 1e6);
                }
            }
            let mut transaction = server.client.transaction()?;
            transaction.execute(&statements[1], &[&200i32])?;
            let locks: i64 = transaction
                .query_one("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()", &[])?
                .get(0);
            let [untracked, tracked] = times.map(median).map(figure);
            row(&[&count.to_string(), previous, &untracked, &tracked, &locks.to_string()]);
        }
    }
    server.run("DROP TABLE tracked; DROP TABLE untracked")
}

fn queries(server: &mut Server) -> Result<()> {
    heading(
        "Supersession: top 10 on busy",
        &["rows superseded", "sketch index", "ms", "against none"],
    );
    let busy = server.workload("busy")?;
    let cases = [("none", "whole", "NULL"), ("half", "whole", "ts"), ("half", "partial", "ts")];
    let mut workloads = Vec::new();
    for (share, index, time) in cases {
        let name = format!("superseded_{share}_{index}");
        let definition = format!(
            "CREATE TABLE {name} AS SELECT *, CASE WHEN id % 2 = 0 THEN {time}::timestamptz END AS superseded_at FROM busy"
        );
        let workload = server.derived(&busy, &name, &definition)?;
        server.index(
            &workload,
            "sketch",
            &format!(
                "{SKETCH} {}",
                if index == "partial" { "WHERE superseded_at IS NULL" } else { "" }
            ),
        )?;
        workloads.push(workload);
    }
    let contenders: Vec<_> = workloads
        .iter()
        .map(|workload| {
            Search { filter: "superseded_at IS NULL", ..Search::of(workload, 0.6) }.exact()
        })
        .collect();
    let outcomes = race(server, &busy, &contenders)?;
    for ((share, index, _), outcome) in cases.iter().zip(&outcomes) {
        row(&[share, index, &figure(outcome.millis), &ratio(outcome.millis / outcomes[0].millis)]);
    }
    Ok(())
}

fn effect(server: &mut Server) -> Result<()> {
    let Some(pairs) = judged(server, "timeqa")? else { return Ok(()) };
    heading(
        "Supersession: MRR@10 of similarity on the test queries of timeqa",
        &["all versions", "current versions by `fact_key`"],
    );
    server.run("BEGIN; SELECT decay_track_supersession('timeqa', key => '{fact_key}')")?;
    // A hidden row scores last and is not left out, so that hiding a relevant one counts as a miss.
    let current =
        mrr(server, &pairs, "CASE WHEN decay_current(ts, superseded_at, asked_at) THEN sim END")?;
    row(&[&mrr(server, &pairs, "sim")?, &current]);
    server.run("ROLLBACK")
}
