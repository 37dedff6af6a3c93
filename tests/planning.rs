//! When DecayScan is chosen, how much it reads, and what EXPLAIN says.

use crate::generator::{FORCE, Kind, ranking};
use crate::support::{Db, NOW, skip};

#[test]
fn ordinary_plans_win_where_they_are_better() {
    let mut db = Db::indexed(10_000, 64);
    let order = format!("ORDER BY {} DESC", ranking(&db.embedding(1), ""));
    assert!(
        db.plan(&format!("SELECT id FROM notes WHERE id < 30 {order} LIMIT 10"))
            .contains("notes_pkey")
    );
    for tail in ["", "LIMIT 9000"] {
        assert!(
            !db.plan(&format!("SELECT id FROM notes {order} {tail}")).contains("DecayScan"),
            "{tail}"
        );
    }
}

#[test]
fn toasted_vectors_count_against_the_full_scan() {
    let mut db = Db::indexed(1000, 1536);
    db.same_rows(&format!(
        "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
        ranking("(SELECT embedding FROM notes WHERE id = 1)", "")
    ));
}

#[test]
fn time_ranges_keys_and_floors_save_work() {
    let mut db = Db::indexed(10_000, 64);
    let query = db.embedding(1);
    let top = |filter: &str, alpha| {
        format!(
            "SELECT id FROM notes WHERE {filter} ORDER BY {} DESC LIMIT 10",
            ranking(&query, &format!(", alpha => {alpha}"))
        )
    };
    db.run(FORCE);
    // An entry on a page that two types share may be read for each.
    assert!((10_000..10_200).contains(&db.counter(&top("true", 0.95), "Entries Read")));
    assert!(db.counter(&top("true", 0.1), "Entries Read") < 1500);
    assert!((2500..2600).contains(&db.counter(&top("note_type = 'other'", 0.95), "Entries Read")));
    assert!(
        db.counter(&top("ts BETWEEN '2026-03-01' AND '2026-03-31'", 0.95), "Entries Read") < 1300
    );
    let floors = [
        format!("1 - (embedding <=> {query}) > 0.8"),
        format!("embedding <=> {query} < 0.2"),
        format!("{} >= 0.8", ranking(&query, ", alpha => 0.95")),
    ];
    for floor in floors {
        assert_eq!(db.same_rows(&top(&floor, 0.95)), ["1"]);
        assert_eq!(db.counter(&top(&floor, 0.95), "Rows Fetched"), 1);
    }
}

#[test]
fn hopeless_walk_turns_into_a_sweep() {
    let mut db = Db::indexed(10_000, 64);
    db.run(FORCE);
    let query = format!(
        "SELECT id FROM notes WHERE id % 5000 = 0 ORDER BY {} DESC LIMIT 10",
        ranking(&db.embedding(1), "")
    );
    assert_eq!(db.same_rows_by_any_means(&query).len(), 2);
    assert_eq!(db.counter(&query, "Table Sweeps"), 1);
    assert!(db.counter(&query, "Rows Fetched") < 300);
}

#[test]
fn scans_count_in_the_index_statistics() {
    let mut db = Db::indexed(2000, 16);
    let query =
        format!("SELECT id FROM notes ORDER BY {} DESC LIMIT 10", ranking(&db.embedding(1), ""));
    assert!(db.plan(&query).contains("Index: sketches"));
    db.run(&format!("{query}; SELECT pg_stat_force_next_flush()"));
    db.await_rows(
        "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'sketches'",
        &["1"],
    );
}

#[test]
fn explain_names_the_part_at_fault_and_the_remedy() {
    for kind in Kind::ALL {
        let mut db = Db::new();
        db.notes(100, 2);
        db.run(&format!(
            "ALTER TABLE notes ADD other vector(2), ADD seen timestamptz, ADD \"Weight\" float8; CREATE TABLE documents (id int, published timestamptz);
             CREATE FUNCTION boost(float8) RETURNS float8 IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
             CREATE INDEX ranked ON notes {} WHERE id > 0",
            kind.on("note_type, ts", "embedding")
        ));
        let score = ranking("'[1,0]'", "");
        let order = |key: &str| format!("WHERE notes.id > 0 ORDER BY {key} DESC");
        let cases = [
            (order(&format!("{score} * \"Weight\" + tenant")), "INCLUDE (\"Weight\", tenant)"),
            (order(&format!("tenant, {score}")), "INCLUDE (tenant)"),
            (order(&score.replace(" ts,", " seen,")), "INCLUDE (seen)"),
            (order(&format!("boost({score})")), "function boost(double precision)"),
            (order(&format!("sin({score})")), "function sin(double precision)"),
            (order(&format!("note_type, {score}")), "of type text"),
            (order(&score.replace(NOW, "clock_timestamp()")), "volatile"),
            (order(&score.replace("embedding", "other")), "another vector"),
            (order(&format!("{score} - (embedding <-> '[1,0]')")), "two different distances"),
            (
                format!(
                    "JOIN documents d USING (id) {}",
                    order(&score.replace(" ts,", " d.published,"))
                ),
                "Time and type on a parent table",
            ),
            (
                order(&score.replace(
                    " ts,",
                    " (SELECT published FROM documents d WHERE d.id = notes.id),",
                )),
                "a subquery that reads each row",
            ),
            (
                format!(
                    "JOIN documents d USING (id) WHERE notes.id > 0 GROUP BY d.id ORDER BY max({}) DESC",
                    score.replace(" ts,", " d.published,")
                ),
                "Time and type on a parent table",
            ),
            (format!("WHERE id > 0 GROUP BY tenant ORDER BY avg({score}) DESC"), "max(...) DESC"),
            (format!("TABLESAMPLE SYSTEM (50) {}", order(&score)), "sampled"),
            (format!("ORDER BY {score} DESC"), "partial"),
        ];
        for (tail, reason) in cases {
            let notices = db.notices(&format!("EXPLAIN SELECT 1 FROM notes {tail} LIMIT 5; SELECT 1 FROM notes {tail} LIMIT 0; EXPLAIN SELECT 1 FROM notes {} LIMIT 5", order(&score)));
            assert!(
                matches!(&notices[..], [notice] if notice.contains("\"ranked\"") && notice.contains(reason) && !notice.contains("NO HINT")),
                "{tail}: {notices:?}"
            );
        }
    }
}

#[test]
fn scan_gives_the_same_rows_with_compiled_expressions() {
    let mut db = Db::indexed(5000, 16);
    db.run(&format!("{}; SET jit = on; SET jit_above_cost = 0", FORCE));
    if db.one("SELECT pg_jit_available()") == "f" {
        return skip("the JIT test, because this server has no LLVM");
    }
    let score = ranking(&db.embedding(1), "");
    for outputs in ["id", "*", "id + 1, upper(note_type)"] {
        let query = format!(
            "SELECT {outputs} FROM notes WHERE id % 3 > 0 ORDER BY {score} DESC, id LIMIT 20"
        );
        assert!(db.rows(&format!("EXPLAIN ANALYZE {query}")).contains(&"JIT:".to_owned()));
        assert_eq!(db.same_rows(&query).len(), 20);
    }
}
