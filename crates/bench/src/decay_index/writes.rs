//! Builds and inserts, and searches through an index that has had many.

use std::time::Instant;

use anyhow::Result;

use super::{KEYS, Kind, Policy, with_tenants};
use crate::race::{Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::Server;

const TENANT_KEYS: &str = "tenant, note_type, ts";
/// Enough for several of the largest merges.
const INSERTS: usize = 200_000;
/// Maintenance is timed with the server's own setting, not the benchmark's.
const DEFAULTS: &str = "RESET maintenance_work_mem; SET max_parallel_maintenance_workers = 0";

pub fn builds(server: &mut Server) -> Result<()> {
    let columns = ["workload", "sketch, s", "decay, s", "time", "sketch, MB", "decay, MB", "size"];
    heading("Building the decay index", &columns);
    let tenants = with_tenants(server, 10_000)?.table;
    server.workload("busy")?;
    server.workload("wide")?;
    for (table, keys) in [("busy", KEYS), ("wide", KEYS), ("big", KEYS), (&tenants, TENANT_KEYS)] {
        let mut build = |kind: Kind| -> Result<_> {
            server.run(&format!("SELECT pg_prewarm('{table}'); BEGIN; {DEFAULTS}"))?;
            let seconds = server
                .timed(&format!("CREATE INDEX built ON {table} {}", kind.definition(keys)))?;
            let megabytes = server.float("pg_relation_size('built') / 1e6")?;
            server.run("ROLLBACK")?;
            Ok((seconds, megabytes))
        };
        let (sketch, decay) = (build(Kind::Sketch)?, build(Kind::Decay)?);
        let [a, b, c, d] = [sketch.0, decay.0, sketch.1, decay.1].map(figure);
        row(&[table, &a, &b, &ratio(decay.0 / sketch.0), &c, &d, &ratio(decay.1 / sketch.1)]);
    }
    Ok(())
}

/// Each client inserts its share of the rows one by one, in a transaction each.
pub fn inserts(server: &mut Server) -> Result<()> {
    let columns =
        ["clients", "sketch, µs", "decay, µs", "time", "sketch at most, ms", "decay at most, ms"];
    heading("Single inserts", &columns);
    let source = with_tenants(server, 10_000)?.table;
    for clients in [1, 2] {
        let mut load = |kind: Kind| -> Result<_> {
            server.run(&format!(
                "DROP TABLE IF EXISTS filled; CREATE TABLE filled (LIKE {source}); CREATE INDEX ON filled {}",
                kind.definition(TENANT_KEYS)
            ))?;
            let client = |number: usize| {
                let session = server.session();
                std::thread::spawn(move || -> Result<Vec<f64>> {
                    let mut session = session?;
                    session.batch_execute(DEFAULTS)?;
                    let insert = session.prepare(
                        "INSERT INTO filled SELECT id, abs(hashint4(id) % 10000), note_type, ts, embedding FROM big WHERE id = $1",
                    )?;
                    let timed = |id: usize| {
                        let start = Instant::now();
                        session.execute(&insert, &[&(id as i32)])?;
                        Ok(start.elapsed().as_secs_f64())
                    };
                    (number + 1..=INSERTS).step_by(clients).map(timed).collect()
                })
            };
            let mut seconds = Vec::new();
            for running in (0..clients).map(client).collect::<Vec<_>>() {
                seconds.extend(running.join().expect("a client does not panic")?);
            }
            Ok((
                seconds.iter().sum::<f64>() / INSERTS as f64,
                seconds.into_iter().fold(0.0, f64::max),
            ))
        };
        let (sketch, decay) = (load(Kind::Sketch)?, load(Kind::Decay)?);
        let [a, b, c, d] =
            [sketch.0 * 1e6, decay.0 * 1e6, sketch.1 * 1e3, decay.1 * 1e3].map(figure);
        row(&[&clients.to_string(), &a, &b, &ratio(decay.0 / sketch.0), &c, &d]);
    }
    server.run("DROP TABLE filled")
}

/// An index that was made on an empty table, beside a new build of it.
pub fn aging(server: &mut Server) -> Result<()> {
    heading(
        "After a million inserts",
        &["state", "tenants", "as it is, ms", "rebuilt, ms", "time", "size"],
    );
    let source = with_tenants(server, 10_000)?;
    let definition = Kind::Decay.definition(TENANT_KEYS);
    // The index takes rows one at a time, however they come.
    server.run(&format!(
        "DROP TABLE IF EXISTS aged; CREATE TABLE aged (LIKE {0}); CREATE INDEX aged_decay ON aged {definition};
         BEGIN; {DEFAULTS}; INSERT INTO aged TABLE {0}; ANALYZE aged; COMMIT",
        source.table
    ))?;
    let workload = crate::server::Workload { table: "aged".to_owned(), ..source };
    for state in ["inserted", "half deleted and vacuumed"] {
        if state != "inserted" {
            server.run("DELETE FROM aged WHERE id % 2 = 0")?;
            server.run("VACUUM ANALYZE aged")?;
        }
        server.index(&workload, "new", &definition)?;
        let size = server
            .float("pg_relation_size('aged_decay')::float8 / pg_relation_size('aged_new')")?;
        for (tenants, filter, queries) in
            [("one of 10,000", "tenant = 7", 100), ("all", "true", 20)]
        {
            let query = Search { filter, ..Policy::Fitted.search(&workload) }.exact();
            let contenders = ["new", "decay"]
                .map(|other| query.clone().with_settings("", &format!("DROP INDEX aged_{other}")));
            let outcomes = race(server, &workload.first(queries), &contenders)?;
            let [old, new] = [0, 1].map(|at| outcomes[at].mean_millis);
            row(&[state, tenants, &figure(old), &figure(new), &ratio(old / new), &ratio(size)]);
        }
        server.run("DROP INDEX aged_new")?;
    }
    server.run("DROP TABLE aged; SET maintenance_work_mem = '3GB'")
}
