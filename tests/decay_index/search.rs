//! Searches, where they depend on how the index stores its rows.

use super::{indexed, insert, random_vector, top};
use crate::generator::FORCE;
use crate::support::{Db, server};

#[test]
fn search_reads_built_merged_and_newly_inserted_rows() {
    let mut db = indexed(Db::new(), 5000);
    for change in
        [insert(5001, 5010), insert(5011, 12_000), "DELETE FROM notes WHERE id % 2 = 0".into()]
    {
        db.run(&change);
        db.run("VACUUM ANALYZE notes");
        db.run(&insert(20_000, 20_050));
        for filter in [
            "true",
            "tenant = 3",
            "tenant = ANY ('{5, 1, 5, 99}'::bigint[]) AND note_type = 'protocol'",
            "note_type = 'protocol'",
        ] {
            db.searches(&top("notes", filter));
        }
        db.run("DELETE FROM notes WHERE id >= 20000");
    }
}

#[test]
fn one_index_serves_every_metric_with_null_zero_and_extreme_vectors() {
    for (column, cast) in [("vector", ""), ("halfvec", ""), ("real[]", "::vector")] {
        let mut db = Db::new();
        let extreme = if column == "halfvec" { "6e4" } else { "1e30" };
        let fill = |first: usize| {
            format!(
                "INSERT INTO notes SELECT id, CASE id % 400 WHEN 0 THEN NULL WHEN 1 THEN array_fill(0::real, '{{70}}')
                     WHEN 2 THEN array_fill({extreme}::real, '{{70}}') ELSE {} END::{column}
                 FROM generate_series({first}, {first} + 1500) id",
                random_vector("70")
            )
        };
        db.run(&format!(
            "CREATE TABLE notes (id int, embedding {column}); {}; CREATE INDEX ON notes USING decay (embedding);
             {}; ANALYZE notes; {FORCE}",
            fill(0),
            fill(2000)
        ));
        let query = db.one(&format!("SELECT embedding{cast} FROM notes WHERE id = 7"));
        for (operator, order) in ["<=>", "<->", "<#>"]
            .iter()
            .flat_map(|operator| ["", "DESC"].map(|order| (operator, order)))
        {
            db.searches(&format!("SELECT id FROM notes ORDER BY embedding{cast} {operator} '{query}' {order}, id LIMIT 25"));
        }
    }
}

#[test]
fn rows_of_other_dimensions_fail_a_search_just_when_they_fail_a_scan() {
    let mut db = indexed(Db::new(), 3000);
    db.run(
        "INSERT INTO notes SELECT id + 3000, 9, note_type, ts, '[1,2,3]' FROM notes WHERE id < 40",
    );
    db.searches(&top("notes", "tenant < 9"));
    db.fails(&top("notes", "true"), "22000", "different vector dimensions");
}

#[test]
fn one_tenant_of_many_is_found_in_a_few_pages() {
    let mut db = indexed(Db::new(), 0);
    db.run(&format!(
        "{}; REINDEX INDEX ranked; ANALYZE notes; {FORCE}",
        insert(1, 40_000).replace("id % 7", "id % 2000")
    ));
    let query = top("notes", "tenant = 1234");
    db.searches(&query);
    assert_eq!(db.counter(&query, "Entries Read"), 20);
    let visits = "SELECT pg_stat_get_xact_blocks_fetched('ranked'::regclass)";
    db.run("BEGIN");
    let before = db.float(visits);
    db.run(&query);
    let pages = db.float(visits) - before;
    assert!((5.0..60.0).contains(&pages) && db.index_pages() > 500.0, "{pages}");
}

#[test]
fn paused_search_outlasts_merges_and_the_reuse_of_its_pages() {
    let mut db = indexed(Db::new(), 0);
    db.run(&format!(
        "{}; ANALYZE notes; SELECT pg_advisory_lock(1);
         CREATE FUNCTION held(int) RETURNS boolean STABLE LANGUAGE plpgsql COST 1
             AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END'",
        insert(1, 9000)
    ));
    let (expected, query) = (db.unindexed(&top("notes", "true")), top("notes", "held(id)"));
    let mut reader = db.session();
    reader.run(FORCE);
    assert!(reader.plan(&query).contains("DecayScan"));
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| reader.rows(&query));
        db.await_blocking();
        for round in 1..4 {
            db.run(&insert(round * 10_000, round * 10_000 + 9000));
            db.run("VACUUM notes");
        }
        db.run("SELECT pg_advisory_unlock(1)");
        assert_eq!(reading.join().unwrap(), expected);
    });
}

#[test]
fn dead_rows_are_fetched_only_once() {
    // On a server of its own, no other test's transaction keeps the rows alive.
    let mut db = indexed(Db::on(&server()), 5000);
    db.run(&format!("DELETE FROM notes WHERE (embedding::real[])[1] > 0.4; {FORCE}"));
    let query = top("notes", "true");
    let first = db.counter(&query, "Rows Fetched");
    db.searches(&query);
    assert!(first > 3 * db.counter(&query, "Rows Fetched"), "{first}");
    db.verify();
}

#[test]
fn serializable_detects_write_skew_through_the_index() {
    let mut db = indexed(Db::new(), 3000);
    let mut other = db.session();
    for session in [&mut db, &mut other] {
        session.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {FORCE}"));
        assert!(session.counter(&top("notes", "true"), "Entries Read") > 0);
    }
    let locked = "SELECT DISTINCT relation::regclass FROM pg_locks
                  WHERE mode = 'SIReadLock' AND locktype = 'relation' AND pid = pg_backend_pid()";
    assert!(db.rows(locked).contains(&"ranked".to_owned()));
    db.run(&insert(4000, 4000));
    other.run(&insert(4001, 4001));
    db.run("COMMIT");
    other.fails("COMMIT", "40001", "could not serialize");
}
