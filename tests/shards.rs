//! Each shard ranks its own rows, under one policy from the coordinator.

use std::sync::Arc;

use cluster::Cluster;
use postgres::types::Type;

use crate::generator::ranking;
use crate::support::{Db, HALF_LIVES, NOW, server_with};

/// Logs the plan of every statement, with its row counts.
const LOG_PLANS: &str = "session_preload_libraries = auto_explain
    auto_explain.log_min_duration = 0\nauto_explain.log_analyze = on\nauto_explain.log_timing = off";
const INDEX: &str = "CREATE INDEX ON sharded (note_type, ts, decay_sketch(embedding))";

/// The rows that each DecayScan returned, from what a server logged after `start`.
fn scans(cluster: &Cluster, start: usize) -> Vec<f64> {
    let rows = |line: &str| line.split_once("actual rows=")?.1.split(' ').next()?.parse().ok();
    cluster.log()[start..]
        .lines()
        .filter(|line| line.contains("Custom Scan (DecayScan)"))
        .filter_map(rows)
        .collect()
}

#[test]
fn postgres_fdw_ships_the_order_and_one_batch_comes_back() {
    let mut db = Db::new();
    db.notes(8000, 32);
    db.run(
        "CREATE EXTENSION postgres_fdw; CREATE TABLE sharded (LIKE notes) PARTITION BY HASH (id)",
    );
    let mut shards = [0, 1].map(|number| {
        // The shard's configuration tables stay empty.
        let mut shard = Db::create(&server_with(LOG_PLANS), "");
        shard.run(&format!(
            "CREATE EXTENSION vector; CREATE EXTENSION pg_decay;
             CREATE TABLE sharded (id int, tenant int, note_type text, ts timestamptz, embedding vector(32)); {INDEX}"
        ));
        db.run(&format!(
            "CREATE SERVER shard_{number} FOREIGN DATA WRAPPER postgres_fdw
                 OPTIONS (host '{}', dbname '{}', extensions 'vector,pg_decay', batch_size '1000');
             CREATE USER MAPPING FOR PUBLIC SERVER shard_{number};
             CREATE FOREIGN TABLE sharded_{number} PARTITION OF sharded FOR VALUES WITH (MODULUS 2, REMAINDER {number})
                 SERVER shard_{number} OPTIONS (table_name 'sharded')",
            shard.cluster.home().display(),
            shard.name
        ));
        shard
    });
    db.run("INSERT INTO sharded TABLE notes");
    db.run("ANALYZE sharded, sharded_0, sharded_1");
    let starts = shards.each_mut().map(|shard| {
        shard.run("ANALYZE sharded");
        shard.cluster.log().len()
    });

    let query = db.embedding(1);
    let got = db.rows(&format!(
        "SELECT id FROM sharded ORDER BY decay_score_with(1 - (embedding <=> {query}), ts, note_type, (SELECT {NOW}), (SELECT decay_policy())) DESC LIMIT 10"
    ));
    assert_eq!(
        got,
        db.rows(&format!("SELECT id FROM notes ORDER BY {} DESC LIMIT 10", ranking(&query, "")))
    );
    for (shard, start) in shards.iter().zip(starts) {
        assert_eq!(scans(&shard.cluster, start), [100.0], "{}", &shard.cluster.log()[start..]);
    }
}

fn citus_node() -> Db {
    let cluster: Arc<Cluster> =
        server_with(&format!("shared_preload_libraries = citus\n{LOG_PLANS}"));
    let mut node = Db::connect(&cluster, "postgres");
    node.run("CREATE EXTENSION citus");
    node
}

#[test]
fn citus_ranks_on_workers_under_a_bound_policy_and_never_under_a_default() {
    if Db::bare("").rows("SELECT name FROM pg_available_extensions WHERE name = 'citus'").is_empty()
    {
        return crate::support::skip("the Citus test, because this server does not offer citus");
    }
    let (mut db, mut workers) = (citus_node(), [citus_node(), citus_node()]);
    db.run("SET auto_explain.log_min_duration = -1");
    db.run(&format!("SELECT citus_set_coordinator_host('{}', 5432)", db.cluster.home().display()));
    for worker in &workers {
        db.run(&format!("SELECT citus_add_node('{}', 5432)", worker.cluster.home().display()));
    }
    db.run(&format!("CREATE EXTENSION vector; CREATE EXTENSION pg_decay; {HALF_LIVES}"));
    db.notes(8000, 32);
    db.run(&format!("CREATE TABLE sharded (LIKE notes); {INDEX}; SELECT create_distributed_table('sharded', 'tenant', shard_count => 4)"));
    db.run("INSERT INTO sharded TABLE notes");
    db.run("ANALYZE sharded");

    let (query, policy) = (db.embedding(1), db.json("SELECT decay_policy()"));
    let top = |table: &str, filter: &str, score: &str| {
        format!("SELECT id FROM {table} WHERE {filter} ORDER BY {score} DESC LIMIT 10")
    };
    let with = |policy: &str| {
        format!("decay_score_with(1 - (embedding <=> {query}), ts, note_type, {NOW}, {policy})")
    };
    for filter in ["true", "tenant = 3"] {
        let starts = workers.each_ref().map(|worker| worker.cluster.log().len());
        let got = db
            .query_typed(&top("sharded", filter, &with("$1")), &[(&policy, Type::JSONB)])
            .unwrap();
        let got: Vec<String> = got.iter().map(|row| row.get::<_, i32>(0).to_string()).collect();
        assert_eq!(got, db.rows(&top("notes", filter, &ranking(&query, ""))));
        let scans: Vec<f64> = workers
            .iter()
            .zip(starts)
            .flat_map(|(worker, start)| scans(&worker.cluster, start))
            .collect();
        assert!(!scans.is_empty() && scans.iter().all(|&rows| rows <= 10.0), "{scans:?}");
        assert!(
            db.refuses(&top("sharded", filter, &ranking(&query, "")), "55000", "worker")
                .contains("decay_score_with")
        );
    }
    db.refuses(&top("sharded", "tenant = 3", &with("(SELECT decay_policy())")), "55000", "worker");
    for call in ["decay_policy()", "decay_score(1, now(), 'a')", "decay_explain(1, now(), 'a')"] {
        workers[0].refuses(&format!("SELECT {call}"), "55000", "worker");
    }
}
