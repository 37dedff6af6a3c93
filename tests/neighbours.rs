//! DecayScan beside the rest of the server: other extensions, statistics, dead rows, cursors and EXPLAIN.

use crate::generator::{Kind, ranking};
use crate::support::{Db, server, server_with, skip};

#[test]
fn union_gets_the_plan_that_explain_shows() {
    let mut db = Db::indexed(3000, 16);
    db.run("CREATE TABLE more (LIKE notes INCLUDING ALL); INSERT INTO more SELECT -id, tenant, note_type, ts - interval '1 hour', embedding FROM notes; ANALYZE more");
    let score = ranking(&db.embedding(1), "");
    let query = format!(
        "SELECT id, {score} AS s FROM notes UNION ALL SELECT id, {score} FROM more ORDER BY s DESC LIMIT 3"
    );
    db.same_rows(&query);
    let ran = db.notices(&format!("LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_level = notice; {query}"));
    assert_eq!(
        (ran.concat().matches("DecayScan").count(), db.plan(&query).matches("DecayScan").count()),
        (2, 2)
    );
}

#[test]
fn index_cannot_be_dropped_under_a_cursor() {
    for kind in Kind::ALL {
        let mut db = Db::with_index(kind, 3000, "");
        let declare = format!(
            "DECLARE c CURSOR FOR SELECT id FROM notes ORDER BY {} DESC LIMIT 5",
            ranking(&db.embedding(1), "")
        );
        assert!(db.plan(&declare).contains("DecayScan"));
        for change in ["DROP INDEX ranked", "REINDEX INDEX ranked"] {
            db.fails(
                &format!("BEGIN; {declare}; {change}"),
                "55006",
                "being used by active queries",
            );
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn statistics_count_every_page_that_is_read() {
    for kind in Kind::ALL {
        let mut db = Db::with_index(kind, 20_000, "");
        let query = format!(
            "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
            ranking(&db.embedding(1), ", alpha => 0.95")
        );
        let counted = "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname IN ('notes', 'ranked') OR relname LIKE 'decay\\_%'";
        db.run(&format!("{query}; BEGIN"));
        let before = db.float(counted);
        let plan = db.json(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}"));
        let (read, counted) =
            (plan[0]["Plan"]["Shared Hit Blocks"].as_f64().unwrap(), db.float(counted) - before);
        assert!(
            read > 30.0 && (counted - read).abs() < 10.0,
            "{kind:?} read {read} pages and counted {counted}"
        );
    }
}

#[test]
fn dead_rows_are_fetched_only_once() {
    // Its own server, so that no other test's snapshot keeps the rows alive.
    let cluster = server();
    for kind in Kind::ALL {
        let mut db = Db::on(&cluster);
        db.notes(20_000, 16);
        db.run(&format!("CREATE INDEX ON notes {}", kind.on("note_type, ts", "embedding")));
        let query = format!(
            "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
            ranking(&db.embedding(1), ", alpha => 0.3")
        );
        db.run("DELETE FROM notes WHERE id > 17000");
        let first = db.counter(&query, "Rows Fetched");
        db.same_rows(&query);
        assert!(
            first > 500 && db.counter(&query, "Rows Fetched") < first / 4,
            "{kind:?}: {first}, then {}",
            db.counter(&query, "Rows Fetched")
        );
    }
}

#[test]
fn threshold_of_one_outer_row_does_not_reach_the_next_through_a_hidden_sort() {
    let mut db = Db::indexed(6000, 16);
    db.run(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname '{}', extensions 'vector,pg_decay');
         CREATE USER MAPPING FOR postgres SERVER itself; CREATE TABLE far AS SELECT * FROM notes WHERE id <= 50;
         CREATE TABLE parted (LIKE notes) PARTITION BY RANGE (id); CREATE TABLE early PARTITION OF parted FOR VALUES FROM (51) TO (3000);
         CREATE TABLE late PARTITION OF parted FOR VALUES FROM (3000) TO (9000); INSERT INTO parted SELECT * FROM notes WHERE id > 50;
         CREATE INDEX ON parted (note_type, ts, decay_sketch(embedding)); CREATE TABLE queries AS SELECT embedding AS q FROM notes WHERE id % 300 = 0",
        db.cluster.home().display(),
        db.name
    ));
    db.run("CREATE FOREIGN TABLE remote PARTITION OF parted FOR VALUES FROM (0) TO (51) SERVER itself OPTIONS (table_name 'far'); ANALYZE parted");
    for (then, settings) in ["id", "id + 0 * random()"].into_iter().flat_map(|then| {
        ["", "SET enable_seqscan = off", "SET enable_incremental_sort = off"]
            .map(|settings| (then, settings))
    }) {
        db.run(settings);
        let query = format!(
            "SELECT count(*), sum(id) FROM queries, LATERAL (SELECT id FROM parted
             ORDER BY decay_score_with(1 - (embedding <=> q), ts, note_type, '2027-01-01Z', (SELECT decay_policy())) DESC, {then} LIMIT 5) best"
        );
        assert!(then != "id" || db.plan(&query).contains("DecayScan"));
        assert_eq!(db.rows(&query), db.unindexed(&query), "{settings}: {then}");
    }
}

#[test]
fn compressed_rows_of_a_hypertable_are_not_lost() {
    if Db::bare("")
        .rows("SELECT FROM pg_available_extensions WHERE name = 'timescaledb'")
        .is_empty()
    {
        return skip("the TimescaleDB test, because this server does not offer it");
    }
    let cluster = server_with(
        "shared_preload_libraries = 'timescaledb'\ntimescaledb.max_background_workers = 0",
    );
    for kind in Kind::ALL {
        let mut db = Db::on(&cluster);
        db.notes(12_000, 16);
        db.run(&format!(
            "CREATE EXTENSION timescaledb; ALTER TABLE notes DROP CONSTRAINT notes_pkey;
             SELECT create_hypertable('notes', 'ts', chunk_time_interval => interval '200 days', migrate_data => true); CREATE INDEX ON notes {}; ANALYZE notes",
            kind.on("note_type, ts", "embedding")
        ));
        let query = format!(
            "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
            ranking(&db.embedding(1), ", alpha => 0.95")
        );
        let expected = db.same_rows_by_any_means(&query);
        db.run("ALTER TABLE notes SET (timescaledb.compress, timescaledb.compress_segmentby = 'note_type'); SELECT compress_chunk(chunk) FROM show_chunks('notes') chunk");
        assert_eq!(db.rows(&query), expected);
        db.run("INSERT INTO notes SELECT -1, 0, 'other', range_start + interval '1 hour', NULL FROM timescaledb_information.chunks; ANALYZE notes");
        assert_eq!(db.rows(&query), expected);
    }
}
