//! Sizes and shapes that nothing was tuned to, each beside its plain alternative.

use anyhow::Result;

use crate::corpus::{Corpus, NOW_SQL as NOW};
use crate::hard::{COLUMNS, compare};
use crate::race::{Contender, Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::scoring::take_turns;
use crate::server::{SKETCH, Server};

pub fn run(server: &mut Server) -> Result<()> {
    shapes(server)?;
    functions(server)?;
    bystanders(server)?;
    cold(server)
}

fn shapes(server: &mut Server) -> Result<()> {
    heading("Other shapes, on seeded data", &COLUMNS);
    for (rows, dimensions) in [
        (100, 384),
        (1000, 384),
        (100, 3),
        (50_000, 3),
        (50_000, 64),
        (10_000, 768),
        (10_000, 3072),
    ] {
        let workload = server
            .table(&format!("shape_{rows}_{dimensions}"), || {
                Ok(Corpus::seeded(rows, dimensions, 0.08).compressed(8))
            })?
            .first(30);
        server.index(&workload, "sketch", SKETCH)?;
        let (search, label) =
            (Search::of(&workload, 0.8), format!("{rows} rows, {dimensions} dimensions"));
        compare(server, &workload, &label, &search)?;
        if rows == 100 {
            compare(server, &workload, "the same, prepared", &Search { prepared: true, ..search })?;
        }
        for k in [1, 100, 1000, 10_000].into_iter().filter(|_| dimensions == 64) {
            compare(server, &workload, &format!("the same, LIMIT {k}"), &Search { k, ..search })?;
        }
    }
    let source = server.table("shape_50000_64", || unreachable!("loaded above"))?.first(30);
    for tenants in [1, 100, 10_000] {
        let name = format!("tenants_{tenants}");
        let definition = format!(
            "CREATE TABLE {name} AS SELECT id, id % {tenants} AS tenant, 'other' AS note_type, ts, embedding FROM {}; CREATE INDEX ON {name} (tenant)",
            source.table
        );
        let workload = server.derived(&source, &name, &definition)?;
        server.index(&workload, "sketch", "(tenant, note_type, ts, decay_sketch(embedding))")?;
        let search = Search::of(&workload, 0.8);
        compare(
            server,
            &workload,
            &format!("one type, one tenant of {tenants}"),
            &Search { filter: "tenant = 0", ..search },
        )?;
        if tenants > 1 {
            compare(server, &workload, "the same, across all tenants", &search)?;
        }
    }
    Ok(())
}

fn functions(server: &mut Server) -> Result<()> {
    heading("Other functions", &["function", "ms", "plain SQL", "ms", "ratio"]);
    let big = server.workload("big")?;
    server.index(&big, "sketch", SKETCH)?;
    server.run(&format!(
        "DROP TABLE IF EXISTS inputs; CREATE TABLE inputs AS SELECT n % 1000 AS query_id, random() AS sim, ts, to_json(ts) #>> '{{}}' AS written, (n < 1000)::int AS grade
         FROM generate_series(1, 200000) n, LATERAL (SELECT {NOW} - n * interval '1 minute' AS ts) dated"
    ))?;
    server.run("VACUUM ANALYZE inputs")?;
    let each = |expression: &str| format!("SELECT count({expression}) FROM inputs");
    let mrr = "SELECT avg(1.0 / rank) FROM (SELECT grade, rank() OVER (PARTITION BY query_id ORDER BY sim DESC) FROM inputs) ranked WHERE grade > 0 AND rank <= 10";
    let pairs = [
        (
            "`decay_timestamp`, 200,000 rows",
            each("decay_timestamp(written)"),
            "a cast",
            each("written::timestamptz"),
        ),
        (
            "`decay_recency`",
            each(&format!("decay_recency(ts, 48, {NOW})")),
            "`power`",
            each(&format!("0.5::float8 ^ (date_part('epoch', {NOW} - ts) / 172800)")),
        ),
        (
            "`decay_similarity`",
            each("decay_similarity(sim, 'l2_distance')"),
            "arithmetic",
            each("1 - sim * sim / 2"),
        ),
        (
            "`decay_current`",
            each(&format!("decay_current(ts, ts, {NOW})")),
            "comparisons",
            each(&format!("(ts IS NULL OR ts <= {NOW}) AND (ts IS NULL OR ts > {NOW})")),
        ),
        (
            "`decay_evaluate`",
            "SELECT decay_evaluate(query_id, sim, grade) FROM inputs".to_owned(),
            "MRR by a window",
            mrr.to_owned(),
        ),
        (
            "`decay_explain`, 10,000 rows",
            each("decay_explain(sim, ts, 'fix')") + " WHERE query_id < 50",
            "`jsonb_build_object`",
            each(
                "jsonb_build_object('score', decay_score(sim, ts, 'fix'), 'sim', sim, 'recency', decay_recency(ts, 6), 'age_hours', date_part('epoch', now() - ts) / 3600, 'half_life_hours', 6, 'alpha', 0.6::float8, 'blend', 'sum', 'curve', 'exp', 'matched', true, 'grace_hours', 0::float8, 'min_recency', 0::float8, 'substitutions', jsonb_build_array())",
            ) + " WHERE query_id < 50",
        ),
        (
            "`decay_check` on big",
            "SELECT * FROM decay_check('big', profile => 'bench')".to_owned(),
            "counting by type",
            "SELECT count(*) FROM big GROUP BY note_type".to_owned(),
        ),
    ];
    for (name, ours, alternative, theirs) in pairs {
        let times = take_turns(server, &[ours, theirs], 7)?;
        row(&[
            name,
            &figure(times[0] * 1e3),
            alternative,
            &figure(times[1] * 1e3),
            &ratio(times[0] / times[1]),
        ]);
    }
    server.run("DROP TABLE inputs")
}

/// One backend's speed depends on its memory layout, so many fresh ones take turns.
fn bystanders(server: &mut Server) -> Result<()> {
    heading(
        "Queries that do not use pg_decay, planned each time",
        &["query", "library not loaded, µs", "loaded, µs", "ratio"],
    );
    for (name, query) in [
        ("by key", "id FROM busy WHERE id = 7"),
        ("ordered, on a table with a sketch index", "id FROM busy ORDER BY id LIMIT 1"),
    ] {
        let sql =
            format!("DO $$ BEGIN FOR i IN 1..300 LOOP EXECUTE 'SELECT {query}'; END LOOP; END $$");
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..20 {
            let mut sessions = [server.session()?, server.session()?];
            sessions[1].batch_execute("LOAD 'pg_decay'")?;
            for turn in 0..20 {
                let start = std::time::Instant::now();
                sessions[turn % 2].batch_execute(&sql)?;
                times[turn % 2].push(start.elapsed().as_secs_f64() / 300.0 * 1e6);
            }
        }
        let [without, with] = times.map(crate::report::median);
        row(&[name, &figure(without), &figure(with), &format!("{:.3}x", with / without)]);
    }
    Ok(())
}

/// Pages come from the kernel's cache, which only root could empty.
fn cold(server: &mut Server) -> Result<()> {
    heading("With nothing in shared buffers, on busy", &COLUMNS);
    let busy = server.workload("busy")?.first(5);
    server.index(&busy, "sketch", SKETCH)?;
    let evict = "CREATE EXTENSION IF NOT EXISTS pg_buffercache; SELECT pg_buffercache_evict_relation('busy'), pg_buffercache_evict_relation('busy_sketch')";
    let search = Search::of(&busy, 0.6);
    let contenders: [Contender; 2] =
        [search.replaced(), search.exact()].map(|contender| contender.with_settings("", evict));
    let outcomes =
        race(server, &crate::server::Workload { spare_queries: Vec::new(), ..busy }, &contenders)?;
    row(&[
        "top 10",
        "walk",
        &figure(outcomes[0].millis),
        &figure(outcomes[1].millis),
        &ratio(outcomes[1].millis / outcomes[0].millis),
    ]);
    Ok(())
}
