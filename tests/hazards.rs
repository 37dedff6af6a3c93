//! Queries in which a search could go wrong although their ranking can be bounded.

use crate::generator::{Kind, ranking};
use crate::support::Db;

/// Runs `test` with each kind of index, giving it a query vector.
fn with_each_kind(test: impl Fn(&mut Db, Kind, &str)) {
    for kind in Kind::ALL {
        let mut db = Db::new();
        db.notes(8000, 16);
        db.run(&format!(
            "CREATE INDEX ON notes {} INCLUDE (tenant); ANALYZE notes",
            kind.on("ts", "embedding")
        ));
        let vector = db.embedding(1);
        test(&mut db, kind, &vector);
    }
}

#[track_caller]
fn declined(db: &mut Db, query: &str, hint: &str) {
    assert!(!db.plan(query).contains("DecayScan"), "{query}");
    assert_eq!(db.rows(query), db.unindexed(query), "{query}");
    let notices = db.notices(&format!("EXPLAIN {query}"));
    assert!(notices.concat().contains(hint), "{notices:?}\nfor: {query}");
}

#[test]
fn siblings_whose_indexes_bound_different_keys_keep_their_own_thresholds() {
    with_each_kind(|db, kind, vector| {
        let index = kind.on("ts", "embedding");
        db.run(&format!(
            "CREATE TABLE even AS SELECT * FROM notes WHERE id % 2 = 0; CREATE TABLE odd AS SELECT * FROM notes WHERE id % 2 = 1;
             CREATE INDEX ON even {index} INCLUDE (id); CREATE INDEX ON odd {index}; ANALYZE even, odd"
        ));
        for tables in ["TABLE even UNION ALL TABLE odd", "TABLE odd UNION ALL TABLE even"] {
            for order in ["id", "id DESC"] {
                db.same_rows_by_any_means(&format!(
                    "SELECT id FROM ({tables}) both_tables WHERE embedding IS NOT NULL ORDER BY round((embedding <=> {vector})::numeric, 1), {order} LIMIT 10"
                ));
            }
        }
    });
}

#[test]
fn groups_over_partitions_are_searched_only_where_no_null_can_come_first() {
    with_each_kind(|db, kind, vector| {
        db.run(&format!(
            "CREATE TABLE chunks (doc int, LIKE notes) PARTITION BY LIST ((embedding IS NULL));
             CREATE TABLE embedded PARTITION OF chunks FOR VALUES IN (false); CREATE TABLE waiting PARTITION OF chunks DEFAULT;
             INSERT INTO chunks SELECT id / 4, * FROM notes WHERE embedding IS NOT NULL; INSERT INTO chunks (doc, id, ts) VALUES (777, 0, now());
             CREATE INDEX ON chunks {}; ANALYZE chunks",
            kind.on("note_type, ts", "embedding")
        ));
        let best = |key: &str, nulls: &str| {
            format!("SELECT doc FROM chunks GROUP BY doc ORDER BY max({key}) DESC {nulls} LIMIT 3")
        };
        let similarity = format!("1 - (embedding <=> {vector})");
        declined(db, &best(&similarity, ""), "NULLS LAST");
        db.same_rows_by_any_means(&best(&similarity, "NULLS LAST"));
        db.same_rows_by_any_means(&best(&ranking(vector, ""), ""));
    });
}

#[test]
fn limit_that_keeps_every_group_gets_the_ordinary_plan() {
    with_each_kind(|db, _, vector| {
        let query = format!(
            "SELECT tenant FROM notes GROUP BY 1 ORDER BY min(embedding <=> {vector}) LIMIT 10"
        );
        declined(db, &query, "keeps every group");
    });
}

#[test]
fn rows_for_one_query_vector_are_never_memoized_for_another() {
    with_each_kind(|db, _, _| {
        db.run(
            "CREATE TABLE requests AS SELECT jsonb_build_object('least', 0, 'vector', (SELECT embedding FROM notes WHERE id = 1 + n % 3)::text) AS body
             FROM generate_series(1, 6) n; ANALYZE requests",
        );
        declined(
            db,
            "SELECT id FROM notes JOIN requests ON tenant > (body ->> 'least')::int ORDER BY embedding <=> (body ->> 'vector')::vector, id LIMIT 6",
            "a join condition reads too",
        );
    });
}

#[test]
fn threshold_under_a_join_meets_no_vector_of_another_collection() {
    with_each_kind(|db, kind, vector| {
        db.run(&format!(
            "CREATE TABLE mixed AS SELECT id, tenant, ts, CASE tenant WHEN 0 THEN '[1,2,3]' ELSE embedding::text END::vector AS embedding FROM notes;
             CREATE TABLE collections AS SELECT n AS id, 'c' || n AS name FROM generate_series(0, 6) n;
             CREATE INDEX ON mixed (tenant); CREATE INDEX ON mixed {}; ANALYZE mixed, collections",
            kind.on("ts", "embedding")
        ));
        let query = format!(
            "SELECT mixed.id FROM mixed JOIN collections c ON c.id = tenant WHERE name = 'c1' AND embedding <=> {vector} < 0.5 ORDER BY embedding <=> {vector} LIMIT 3"
        );
        assert!(!db.plan(&query).contains("DecayScan"));
        assert!(db.notices(&format!("EXPLAIN {query}")).concat().contains("other dimensions"));
    });
}

#[test]
fn branch_that_no_row_takes_raises_no_error() {
    with_each_kind(|db, _, vector| {
        db.run("CREATE FUNCTION refuse() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'");
        let top = |filter: &str, term: &str| {
            format!(
                "SELECT id FROM notes WHERE {filter} ORDER BY (embedding <=> {vector}) + {term} LIMIT 3"
            )
        };
        for term in [
            "CASE WHEN tenant > 9 THEN (SELECT id FROM notes) ELSE 0 END",
            "CASE WHEN tenant > 9 THEN refuse() ELSE 0 END",
            "coalesce(tenant, (SELECT id FROM notes))",
        ] {
            declined(db, &top("true", term), "Pass the value as a parameter");
        }
        db.same_rows_by_any_means(&top(
            "true",
            "CASE WHEN tenant > 9 THEN current_setting('app.absent')::float8 ELSE 0 END",
        ));
        db.same_rows(&top(
            "true",
            "CASE WHEN tenant > 9 THEN 0 WHEN ts > (SELECT now()) THEN (SELECT 0.01) ELSE 0 END",
        ));
        db.same_rows(&top("tenant < 9 OR tenant > (SELECT id FROM notes)", "0"));
        db.same_rows(&format!(
            "SELECT id FROM notes ORDER BY CASE WHEN tenant > 9 THEN 0 ELSE embedding <=> (SELECT {vector}::vector) END LIMIT 3"
        ));
    });
}
