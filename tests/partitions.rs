//! Partitioned tables. The differential test covers more shapes of them.

use crate::approximate::{HNSW, STRANGER, large, recall, top};
use crate::generator::ranking;
use crate::support::Db;

/// Moves `notes` into partitions with these bounds.
fn partition(db: &mut Db, key: &str, bounds: impl Iterator<Item = String>) {
    db.run(&format!("ALTER TABLE notes RENAME TO whole; DROP INDEX sketches; CREATE TABLE notes (LIKE whole) PARTITION BY {key}"));
    for (number, bound) in bounds.enumerate() {
        db.run(&format!("CREATE TABLE part_{number} PARTITION OF notes FOR VALUES {bound}"));
    }
    db.run("INSERT INTO notes TABLE whole; CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)); ANALYZE notes");
}

fn by_month() -> Db {
    let mut db = Db::indexed(12_000, 32);
    let month = |month: i32| {
        format!(
            "FROM ('2026-{month}-01') TO ({})",
            if month == 12 { "MAXVALUE".into() } else { format!("'2026-{}-01'", month + 1) }
        )
    };
    partition(&mut db, "RANGE (ts)", (1..=12).map(month));
    db
}

#[test]
fn months_that_cannot_win_fetch_nothing() {
    let mut db = by_month();
    let query = format!(
        "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
        ranking(&db.embedding(1), ", alpha => 0.3")
    );
    db.same_rows(&query);
    assert!(db.counter(&query, "Rows Fetched") < 150);
    assert!(db.counter(&query, "Entries Read") < 2500);
}

#[test]
fn partitions_are_pruned_when_planning_and_when_running() {
    let mut db = by_month();
    let embedding = db.embedding(1);
    let planned = top(&embedding, "ts >= '2026-11-15'", "LIMIT 10");
    let expected = db.same_rows(&planned);
    assert_eq!(db.plan(&planned).matches("DecayScan").count(), 2);
    db.run(&format!(
        "SET plan_cache_mode = force_generic_plan; PREPARE since AS {}",
        top(&embedding, "ts >= $1", "LIMIT 10")
    ));
    assert_eq!(db.plan("EXECUTE since ('2026-11-15')").matches("DecayScan").count(), 2);
    assert_eq!(db.rows("EXECUTE since ('2026-11-15')"), expected);
}

#[test]
fn scores_that_one_run_shares_do_not_reach_the_next() {
    let mut db = by_month();
    // A clause that reads no column of the partitions puts a node between them and their parent.
    for filter in ["true", "q.v IS NOT NULL"] {
        let rows = db.same_rows(&format!(
            "SELECT q.id, best.id FROM (SELECT id, embedding AS v, ts AS at FROM whole WHERE id % 700 = 0 ORDER BY md5(id::text)) q,
             LATERAL (SELECT id FROM notes WHERE {filter} AND ts BETWEEN q.at - interval '45 days' AND q.at ORDER BY {} DESC, id LIMIT 1 + q.id % 3) best",
            ranking("q.v", "")
        ));
        assert_eq!(rows.len(), 35);
    }
}

#[test]
fn tenant_partitions_work_in_both_modes() {
    let mut db = large(Db::new(), 40_000, "SELECT");
    partition(
        &mut db,
        "LIST (tenant)",
        ["IN (0, 1, 2)", "IN (3, 4, 5, 6)"].map(String::from).into_iter(),
    );
    db.run(HNSW);
    let embedding = db.embedding(1);
    let one_tenant = top(&embedding, "tenant = 1", "LIMIT 10");
    db.same_rows(&one_tenant);
    assert_eq!(db.plan(&one_tenant).matches("DecayScan").count(), 1);
    assert!(recall(&mut db, "true", "LIMIT 10") >= 0.95);
    assert!(db.counter(&top(STRANGER, "true", "LIMIT 10"), "Rows from Vector Index") > 0);
}

#[test]
fn recent_partition_is_searched_deeper_than_an_old_one() {
    let mut db = large(Db::new(), 50_000, "SELECT");
    let middle = db.one("SELECT quote_literal(ts) FROM notes WHERE id = 20000");
    let bounds =
        [format!("FROM (MINVALUE) TO ({middle})"), format!("FROM ({middle}) TO (MAXVALUE)")];
    partition(&mut db, "RANGE (ts)", bounds.into_iter());
    db.run(&format!("{HNSW}; SET decay.approximate = on"));
    let plan = db.rows(&format!("EXPLAIN ANALYZE {}", top(STRANGER, "true", "LIMIT 10")));
    let depths: Vec<usize> = plan
        .iter()
        .filter_map(|line| line.split_once("Rows from Vector Index: ")?.1.parse().ok())
        .collect();
    assert!(matches!(depths[..], [recent, old] if recent > old && old > 0), "{plan:#?}");
    assert!(recall(&mut db, "true", "LIMIT 10") >= 0.95);
}
