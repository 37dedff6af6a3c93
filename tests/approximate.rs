//! `decay.approximate`: what it may lose, and what it may not.

use crate::generator::{FORCE, Kind, ranking};
use crate::support::Db;

pub const HNSW: &str = "CREATE INDEX nearest ON notes USING hnsw (embedding vector_cosine_ops) WITH (m = 12, ef_construction = 32)";
pub const IVFFLAT: &str =
    "CREATE INDEX nearest ON notes USING ivfflat (embedding vector_cosine_ops) WITH (lists = 200)";
const FROM_INDEX: &str = "Rows from Vector Index";

/// A table large enough for a vector index to pay. Its best recent rows score about 0.55, so an
/// old row wins if it is nearly the query.
pub fn large(mut db: Db, rows: usize, index: &str) -> Db {
    db.notes(rows, 32);
    db.run(&format!(
        "UPDATE notes SET ts = ts - ({rows} - id) * interval '2 hours' - interval '25 days'"
    ));
    db.run("CREATE TABLE fresh (LIKE notes); INSERT INTO fresh TABLE notes; DROP TABLE notes; ALTER TABLE fresh RENAME TO notes");
    db.run(&format!("SET maintenance_work_mem = '256MB'; CREATE INDEX sketches ON notes (note_type, ts, decay_sketch(embedding)); {index}; ANALYZE notes"));
    db
}

/// A query that is near no row.
pub const STRANGER: &str = "array_fill(1, ARRAY[32])::vector";

pub fn top(query: &str, filter: &str, tail: &str) -> String {
    format!(
        "SELECT {} AS score, id FROM notes WHERE {filter} ORDER BY score DESC {tail}",
        ranking(query, "")
    )
}

/// The recall of approximate mode over some queries, each of which must come in full and in order.
pub fn recall(db: &mut Db, filter: &str, tail: &str) -> f64 {
    let (mut found, mut wanted) = (0, 0);
    for id in 1..=15 {
        let sql = top(&db.embedding(id * 997), filter, tail);
        let exact = db.rows(&format!("SET decay.approximate = off; {sql}"));
        let approximate = db.rows(&format!("SET decay.approximate = on; {sql}"));
        let scores: Vec<f64> =
            approximate.iter().map(|row| row.split('|').next().unwrap().parse().unwrap()).collect();
        assert!(scores.len() == exact.len() && scores.is_sorted_by(|a, b| a >= b), "{sql}");
        assert_eq!(approximate.iter().collect::<std::collections::HashSet<_>>().len(), exact.len());
        found += exact.iter().filter(|row| approximate.contains(row)).count();
        wanted += exact.len();
    }
    found as f64 / wanted as f64
}

#[test]
fn hnsw_shortens_the_walk_only_when_asked_and_only_where_it_helps() {
    let mut db = large(Db::new(), 130_000, HNSW);
    let embedding = STRANGER;
    let query = top(embedding, "true", "LIMIT 10");
    db.run(&format!("PREPARE cached AS {query}; EXECUTE cached"));
    assert!(db.plan("EXECUTE cached").contains("Mode: exact"));
    let exact_entries = db.counter("EXECUTE cached", "Entries Read");

    db.run("SET decay.approximate = on; SET hnsw.ef_search = 7");
    let settings = db.rows("SELECT name, setting, source FROM pg_settings");
    let plan = db.plan("EXECUTE cached");
    assert!(plan.contains("Mode: approximate") && plan.contains("Vector Index: nearest"), "{plan}");
    assert!(db.counter("EXECUTE cached", FROM_INDEX) > 0);
    assert!(db.counter("EXECUTE cached", "Entries Read") < exact_entries / 10);
    // A row's own vector makes an old row win, so the search goes past its first 20 rows wherever HNSW finds that row.
    let went_deeper = |id: &usize| {
        let query = top(&db.embedding(*id), "true", "LIMIT 10");
        db.counter(&query, FROM_INDEX) > 60
            && db.counter(&query, "Entries Read") < exact_entries / 10
    };
    assert!((1..=20).filter(went_deeper).count() >= 10);
    // A near row that only the walk can find shows each search to be lost, until the whole walk is cheaper.
    db.run(&format!(
        "BEGIN; UPDATE pg_index SET indisready = false WHERE indexrelid = 'nearest'::regclass;
         INSERT INTO notes (id, note_type, ts, embedding) SELECT 0, 'protocol', max(ts), {STRANGER} FROM notes"
    ));
    assert!(db.counter(&query, "Entries Read") > exact_entries / 2);
    db.run("ROLLBACK");
    db.fails(&top(embedding, "1 / (id / 100000) >= 0", "LIMIT 10"), "22012", "division by zero");
    assert_eq!(db.rows("SELECT name, setting, source FROM pg_settings"), settings);
    assert!(recall(&mut db, "true", "LIMIT 10") >= 0.95);

    db.run(FORCE);
    for filter in ["id % 50 = 0", "note_type = 'other' AND ts > '2025-01-01'"] {
        assert_eq!(db.counter(&top(embedding, filter, "LIMIT 10"), FROM_INDEX), 0, "{filter}");
    }
    assert!(db.plan(&top(embedding, "true", "")).contains("Mode: exact"));
}

#[test]
fn once_recall_is_high_with_either_kind_under_filters_offsets_and_dead_rows() {
    // Few dimensions, and pgvector's own options, make a graph as good as one of real embeddings.
    let mut db = Db::new();
    db.notes(150_000, 8);
    db.run("UPDATE notes SET embedding = NULL WHERE id % 997 = 1; CREATE TABLE aged AS SELECT id, note_type, ts - (150000 - id) * interval '2 hours' - interval '25 days' AS ts, embedding FROM notes;
            DROP TABLE notes; ALTER TABLE aged RENAME TO notes; SET maintenance_work_mem = '512MB'; CREATE INDEX nearest ON notes USING hnsw (embedding vector_cosine_ops)");
    db.run("DELETE FROM notes WHERE id % 5 = 2 AND id % 997 <> 0; ANALYZE notes");
    for kind in Kind::ALL {
        db.run(&format!(
            "DROP INDEX IF EXISTS ranked; CREATE INDEX ranked ON notes {}",
            kind.on("note_type, ts", "embedding")
        ));
        for (filter, tail) in [
            ("true", "LIMIT 10"),
            ("true", "LIMIT 1"),
            ("true", ", id LIMIT 5 OFFSET 5"),
            ("true", "LIMIT 1500"),
            ("id % 2 = 0", "LIMIT 3"),
            ("id % 9000 = 0", "LIMIT 10"),
        ] {
            let recall = recall(&mut db, filter, tail);
            assert!(recall >= 0.98, "{kind:?}: {recall} for {filter} {tail}");
        }
        let query = top("array_fill(1, ARRAY[8])::vector", "true", "LIMIT 1");
        // At this size an exact search of a decay index takes less time than one of the graph.
        assert_eq!(db.counter(&query, FROM_INDEX) > 0, matches!(kind, Kind::Sketch), "{kind:?}");
    }
}

#[test]
fn ivfflat_serves_too() {
    let mut db = large(Db::new(), 40_000, IVFFLAT);
    assert!(recall(&mut db, "true", "LIMIT 10") >= 0.95);
    let query = top(STRANGER, "true", "LIMIT 10");
    assert!(db.counter(&query, FROM_INDEX) > 0 && db.counter(&query, "Entries Read") < 4000);
    assert_eq!(db.one("SHOW ivfflat.probes"), "1");
}

#[test]
fn index_for_another_distance_is_left_alone() {
    let mut db = Db::indexed(1000, 8);
    db.run(
        "CREATE INDEX ON notes USING hnsw (embedding vector_l2_ops); SET decay.approximate = on",
    );
    let query = top(&db.embedding(1), "true", "LIMIT 10");
    assert!(db.plan(&query).contains("Mode: exact"));
    db.fails("SET decay.aproximate = on", "42602", "decay.aproximate");
}
