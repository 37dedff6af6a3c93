//! Each shard ranks its own rows, under one policy from the coordinator.

use std::sync::Arc;
use std::time::SystemTime;

use cluster::Cluster;
use postgres::types::Type;

use crate::docs::blocks_run_by;
use crate::generator::ranking;
use crate::support::{Db, HALF_LIVES, NOW, server_with};

/// Logs the plan of every statement, with its row counts.
const LOG_PLANS: &str = "session_preload_libraries = auto_explain
    auto_explain.log_min_duration = 0\nauto_explain.log_analyze = on\nauto_explain.log_timing = off";
const INDEX: &str = "CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding))";

/// The two statements of each block in the docs: for postgres_fdw, and for Citus.
fn documented() -> [[String; 2]; 2] {
    blocks_run_by("scaling.md", file!()).map(|block| {
        let (first, second) = block.split_once(";\n").unwrap();
        [first, second].map(str::to_owned)
    })
}

/// Fills the table `whole` with notes that end today, and returns a vector to search for.
fn unsharded(db: &mut Db) -> String {
    db.notes(8000, 32);
    let query = db.embedding(1);
    db.run(&format!(
        "ALTER TABLE notes RENAME TO whole; UPDATE whole SET ts = ts + (now() - {NOW})"
    ));
    query
}

fn expected(db: &mut Db, query: &str, filter: &str) -> Vec<String> {
    db.rows(&format!(
        "SELECT id FROM whole WHERE {filter} ORDER BY decay_score(1 - (embedding <=> {query}), ts, note_type) DESC LIMIT 10"
    ))
}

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
    let [[create_server, search], _] = documented();
    let mut db = Db::new();
    let query = unsharded(&mut db);
    db.run("CREATE EXTENSION postgres_fdw; CREATE TABLE notes (LIKE whole) PARTITION BY HASH (id)");
    let mut shards = [0, 1].map(|number| {
        // The shard's configuration tables stay empty.
        let mut shard = Db::create(&server_with(LOG_PLANS), "");
        shard.run(&format!(
            "CREATE EXTENSION vector; CREATE EXTENSION pg_decay;
             CREATE TABLE notes (id int, tenant int, note_type text, ts timestamptz, embedding vector(32)); {INDEX}"
        ));
        db.run(&format!(
            "{create_server}; ALTER SERVER shard_1 OPTIONS (SET host '{}', dbname '{}', batch_size '1000');
             ALTER SERVER shard_1 RENAME TO server_{number};
             CREATE USER MAPPING FOR PUBLIC SERVER server_{number};
             CREATE FOREIGN TABLE notes_{number} PARTITION OF notes FOR VALUES WITH (MODULUS 2, REMAINDER {number})
                 SERVER server_{number} OPTIONS (table_name 'notes')",
            shard.cluster.home().display(),
            shard.name
        ));
        shard
    });
    db.run("INSERT INTO notes TABLE whole");
    db.run("ANALYZE notes, notes_0, notes_1");
    let starts = shards.each_mut().map(|shard| {
        shard.run("ANALYZE notes");
        shard.cluster.log().len()
    });

    db.run("BEGIN");
    assert_eq!(db.rows(&search.replace("$1", &query)), expected(&mut db, &query, "true"));
    db.run("COMMIT");
    for (shard, start) in shards.iter().zip(starts) {
        assert_eq!(scans(&shard.cluster, start), [100.0], "{}", &shard.cluster.log()[start..]);
    }
}

/// Asserts that the docs' statements for Citus rank the rows of `notes` that pass `filter`.
fn search_with_bound_policy(db: &mut Db, query: &str, filter: Option<&str>) {
    let [_, [fetch_policy, mut search]] = documented();
    if let Some(filter) = filter {
        search = search.replace("ORDER BY", &format!("WHERE {filter} ORDER BY"));
    }
    db.run("BEGIN");
    let policy = db.json(&fetch_policy);
    let now: SystemTime = db.query_one("SELECT now()", &[]).unwrap().get(0);
    // This client has no binary form of a vector, so that one parameter goes into the text.
    let search = search.replace("$1", query).replace("$2", "$1").replace("$3", "$2");
    let got =
        db.query_typed(&search, &[(&now, Type::TIMESTAMPTZ), (&policy, Type::JSONB)]).unwrap();
    let got: Vec<String> = got.iter().map(|row| row.get::<_, i32>(0).to_string()).collect();
    assert_eq!(got, expected(db, query, filter.unwrap_or("true")));
    db.run("COMMIT");
}

#[test]
fn statements_for_citus_use_the_index_on_a_plain_server_too() {
    let mut db = Db::on(&server_with(LOG_PLANS));
    let query = unsharded(&mut db);
    db.run(&format!("CREATE TABLE notes AS TABLE whole; {INDEX}; ANALYZE notes"));
    search_with_bound_policy(&mut db, &query, None);
    assert_eq!(scans(&db.cluster, 0), [10.0]);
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
    let query = unsharded(&mut db);
    db.run(&format!("CREATE TABLE notes (LIKE whole); {INDEX}; SELECT create_distributed_table('notes', 'tenant', shard_count => 4)"));
    db.run("INSERT INTO notes TABLE whole");
    db.run("ANALYZE notes");

    let top = |filter: &str, score: &str| {
        format!("SELECT id FROM notes WHERE {filter} ORDER BY {score} DESC LIMIT 10")
    };
    for filter in [None, Some("tenant = 3")] {
        let starts = workers.each_ref().map(|worker| worker.cluster.log().len());
        search_with_bound_policy(&mut db, &query, filter);
        let scans: Vec<f64> = workers
            .iter()
            .zip(starts)
            .flat_map(|(worker, start)| scans(&worker.cluster, start))
            .collect();
        assert!(!scans.is_empty() && scans.iter().all(|&rows| rows <= 10.0), "{scans:?}");
        let unbound = top(filter.unwrap_or("true"), &ranking(&query, ""));
        assert!(db.refuses(&unbound, "55000", "worker").contains("decay_score_with"));
    }
    let score = format!(
        "decay_score_with(1 - (embedding <=> {query}), ts, note_type, {NOW}, (SELECT decay_policy()))"
    );
    db.refuses(&top("tenant = 3", &score), "55000", "worker");
    for call in ["decay_policy()", "decay_score(1, now(), 'a')", "decay_explain(1, now(), 'a')"] {
        workers[0].refuses(&format!("SELECT {call}"), "55000", "worker");
    }
}
