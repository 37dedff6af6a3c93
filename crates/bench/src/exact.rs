//! The exact plan, beside a full scan and beside the usual ways to avoid one.

use anyhow::Result;

use crate::race::{Contender, Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::{HNSW, SKETCH, Server, Workload};

pub fn speed(server: &mut Server) -> Result<()> {
    let columns = [
        "workload",
        "alpha",
        "plain SQL, ms",
        "DecayScan, ms",
        "speed-up",
        "recall",
        "against reading the index",
    ];
    heading("The exact plan", &columns);
    let cases = [
        ("quiet", &[0.6][..]),
        ("busy", &[0.6, 0.8, 0.95]),
        ("wide", &[0.6]),
        ("big", &[0.6, 0.95]),
        ("e5", &[0.6, 0.95]),
    ];
    for (name, alphas) in cases {
        let workload = server.workload(name)?;
        server.index(&workload, "sketch", SKETCH)?;
        for &alpha in alphas {
            compare(server, &workload, name, &Search::of(&workload, alpha), Some("sketch"))?;
        }
    }
    for source in ["busy", "e5"] {
        let (source, name) = (server.workload(source)?, format!("{source}_8"));
        let workload = server.derived(
            &source,
            &name,
            &format!("CREATE TABLE {name} AS TABLE {}", source.table),
        )?;
        server.index(&workload, "sketch", "(note_type, ts, decay_sketch(embedding, 8))")?;
        compare(
            server,
            &workload,
            &format!("{}, 8 bits", source.table),
            &Search::of(&workload, 0.95),
            Some("sketch"),
        )?;
    }

    let busy = server.workload("busy")?;
    let tenants = server.derived(
        &busy,
        "tenants",
        "CREATE TABLE tenants AS TABLE busy; CREATE INDEX ON tenants (tenant)",
    )?;
    server.index(&tenants, "sketch", "(tenant, note_type, ts, decay_sketch(embedding))")?;
    let middling = server.texts("SELECT quote_literal(tenant) FROM tenants GROUP BY tenant ORDER BY abs(count(*) - 100000 / 6) LIMIT 1")?;
    let filter = format!("tenant = {}", middling[0]);
    compare(
        server,
        &tenants,
        "busy, one tenant of six",
        &Search { filter: &filter, ..Search::of(&tenants, 0.6) },
        None,
    )
}

fn compare(
    server: &mut Server,
    workload: &Workload,
    label: &str,
    search: &Search,
    index: Option<&str>,
) -> Result<()> {
    let slow = server.float(&format!("SELECT pg_table_size('{}')", workload.table))? > 5e8;
    let mut contenders = vec![Contender { sampled: slow, ..search.by_hand() }, search.exact()];
    // pg_prewarm copies each page of the index out of the kernel's cache, and does nothing with it.
    contenders.extend(index.map(|index| Contender {
        sql: format!(
            "SELECT pg_prewarm('{}_{index}', 'read')::int WHERE $1::vector IS NOT NULL",
            workload.table
        ),
        sampled: slow,
        ..search.exact()
    }));
    let outcomes = race(server, workload, &contenders)?;
    let (scan, ours) = (&outcomes[0], &outcomes[1]);
    let reading =
        outcomes.get(2).map_or(String::new(), |reading| ratio(ours.millis / reading.millis));
    let speed_up = ratio(scan.millis / ours.millis);
    row(&[
        label,
        &search.alpha.to_string(),
        &figure(scan.millis),
        &figure(ours.millis),
        &speed_up,
        &format!("{:.3}", ours.recall),
        &reading,
    ]);
    Ok(())
}

pub fn tradeoff(server: &mut Server) -> Result<()> {
    heading("Recall against latency on busy, alpha 0.6", &["method", "ms", "recall"]);
    let workload = server.workload("busy")?;
    server.index(&workload, "sketch", SKETCH)?;
    server.index(&workload, "hnsw", HNSW)?;
    server.index(&workload, "newest", "(note_type, ts)")?;
    let (search, types) =
        (Search::of(&workload, 0.6), server.texts("SELECT DISTINCT note_type FROM busy")?);
    let mut contenders = vec![search.by_hand()];
    contenders.extend([50, 200, 1000, 5000].map(|count| search.reranked(count)));
    contenders.extend([250, 500, 1000, 1500, 2000].map(|count| search.recipe(count, &types)));
    contenders.extend([search.exact(), search.approximate()]);
    let outcomes = race(server, &workload, &contenders)?;
    for (contender, outcome) in contenders.iter().zip(&outcomes) {
        row(&[&contender.name, &figure(outcome.millis), &format!("{:.3}", outcome.recall)]);
    }
    Ok(())
}

pub fn build(server: &mut Server) -> Result<()> {
    heading("Indexes on busy", &["index", "build, s", "MB", "insert, µs per row"]);
    server.workload("busy")?;
    server.run("SET max_parallel_maintenance_workers = 0")?;
    let eight = SKETCH.replace("embedding", "embedding, 8");
    for (name, definition) in [
        ("B-tree on type and time", "(note_type, ts)"),
        ("sketch, 4 bits", SKETCH),
        ("sketch, 8 bits", &eight),
        ("HNSW", HNSW),
    ] {
        server.run("DROP TABLE IF EXISTS built; CREATE TABLE built AS TABLE busy")?;
        server.run("VACUUM built")?;
        let seconds = server.timed(&format!("CREATE INDEX built_index ON built {definition}"))?;
        let megabytes = server.float("pg_relation_size('built_index') / 1e6")?;
        let insert = server.timed(
            "INSERT INTO built SELECT id, 'a', 'other', timestamptz '2027-01-02' + id * interval '1 second', NULL, embedding FROM busy_queries LIMIT 300",
        )?;
        row(&[name, &figure(seconds), &figure(megabytes), &figure(insert / 300.0 * 1e6)]);
    }
    server.run("DROP TABLE built; RESET max_parallel_maintenance_workers")
}
