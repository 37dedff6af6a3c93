//! DecayScan finds the right rows, in every shape of query. The planner's settings are its defaults
//! unless a test says otherwise.

use postgres::types::Type;

use crate::generator::{FORCE, ranking};
use crate::support::{Db, NOW};

/// Notes at the given similarities to `[1,0]` and ages, with ids from 1.
fn with_notes(notes: &str) -> Db {
    let mut db = Db::new();
    db.run(&format!(
        "CREATE TABLE notes AS SELECT row_number() OVER () AS id, text 'other' AS note_type, {NOW} - age::interval AS ts,
             ARRAY[sim, sqrt(1 - sim * sim)]::vector(2) AS embedding FROM ({notes}) given (sim, age);
         CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)); ANALYZE notes"
    ));
    db
}

#[test]
fn fresh_note_wins_from_behind_two_thousand_more_similar_ones() {
    let mut db = with_notes(
        "SELECT 0.9, '180 days' FROM generate_series(1, 2000) UNION ALL SELECT 0.6, '0'",
    );
    let score = ranking("'[1,0]'", "");
    assert_eq!(
        db.same_rows(&format!(
            "SELECT id, round({score}::numeric, 6) FROM notes ORDER BY {score} DESC LIMIT 1"
        )),
        ["2001|0.760000"]
    );
}

#[test]
fn similarity_floor_with_recency_order() {
    let mut db = with_notes("VALUES (0.9, '48 hours'), (0.75, '1 hour'), (0.2, '0')");
    db.run(FORCE);
    let score = ranking("'[1,0]'", ", alpha => 0");
    assert_eq!(db.same_rows(&format!("SELECT id FROM notes WHERE 1 - (embedding <=> '[1,0]') >= 0.7 ORDER BY {score} DESC LIMIT 10")), ["2", "1"]);
}

#[test]
fn tied_rows_page_without_gaps_or_repeats() {
    let mut db = with_notes("SELECT 0.5, '1 day' FROM generate_series(1, 100)");
    db.run(FORCE);
    let scored = format!(
        "SELECT id, score FROM (SELECT id, {} AS score FROM notes) scored",
        ranking("'[1,0]'", "")
    );
    let mut after = "true".to_owned();
    for page in 0..10 {
        let rows = db
            .same_rows(&format!("{scored} ORDER BY score DESC, id LIMIT 10 OFFSET {}", page * 10));
        assert!(
            rows.iter()
                .map(|row| row.split('|').next().unwrap().parse::<i32>().unwrap())
                .eq(page * 10 + 1..=page * 10 + 10)
        );
        assert_eq!(
            db.same_rows(&format!("{scored} WHERE {after} ORDER BY score DESC, id LIMIT 10")),
            rows
        );
        let (id, score) = rows[9].split_once('|').unwrap();
        after = format!("score < {score} OR score = {score} AND id > {id}");
    }
}

#[test]
fn first_query_of_a_connection_uses_the_index_and_matches_the_query_before_it() {
    let mut db = Db::new();
    db.notes(3000, 32);
    let query = format!(
        "SELECT id, {} AS score FROM notes ORDER BY score DESC LIMIT 10",
        ranking(&db.embedding(5), "")
    );
    let before = db.rows(&query);
    db.run("CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding))");
    assert_eq!(db.session().same_rows(&query), before);
    assert!(db.counter(&query, "Rows Fetched") < 150);
}

#[test]
fn every_requested_row_comes_back_beside_an_hnsw_index() {
    let mut db = Db::indexed(2000, 16);
    db.run("CREATE INDEX ON notes USING hnsw (embedding vector_cosine_ops)");
    let (query, settings) = (db.embedding(1), "SELECT name, setting FROM pg_settings");
    let before = db.rows(settings);
    let top =
        |limit| format!("SELECT id FROM notes ORDER BY {} DESC LIMIT {limit}", ranking(&query, ""));
    assert_eq!(db.same_rows(&top(50)).len(), 50);
    assert_eq!(db.rows(&top(1500)).len(), 1500);
    assert_eq!(db.rows(settings), before);
    db.run(FORCE);
    assert_eq!(db.same_rows_by_any_means(&top(1500)).len(), 1500);
}

#[test]
fn small_patient_far_from_the_query_gets_their_own_best_rows() {
    let mut db = Db::indexed(5000, 16);
    let (query, role) = (db.embedding(1), db.role());
    db.run(&format!(
        "CREATE INDEX by_tenant ON notes (tenant, note_type, ts, decay_sketch(embedding));
         UPDATE notes SET tenant = 99 WHERE id IN (SELECT id FROM notes ORDER BY embedding <=> {query} DESC LIMIT 12);
         GRANT SELECT ON notes TO {role}; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON notes USING (tenant = current_setting('app.tenant')::int); SET app.tenant = 99; {FORCE}"
    ));
    let top = |filter: &str| {
        format!(
            "SELECT id FROM notes WHERE {filter} ORDER BY {} DESC LIMIT 10",
            ranking(&query, "")
        )
    };
    let by_filter = db.same_rows(&top("tenant = 99"));
    db.run(&format!("SET ROLE {role}"));
    assert_eq!((by_filter.len(), &db.same_rows(&top("true"))), (10, &by_filter));
    assert_eq!(db.counter(&top("true"), "Entries Read"), 12);
    db.run(&format!("RESET ROLE; DROP INDEX by_tenant; CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)) INCLUDE (tenant); SET ROLE {role}"));
    assert_eq!(db.same_rows(&top("true")), by_filter);
}

#[test]
fn hidden_rows_reach_neither_the_distance_nor_a_leaky_filter() {
    let mut db = Db::new();
    let role = db.role();
    db.run(&format!(
        "CREATE TABLE notes (id int, note_type text, ts timestamptz, embedding vector);
         INSERT INTO notes VALUES (1, 'a', now(), '[1,0]'), (2, 'a', now(), '[1,0,0]');
         CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)) INCLUDE (id);
         CREATE FUNCTION leak(id int) RETURNS bool COST 0.001 LANGUAGE plpgsql AS $$ BEGIN ASSERT id = 1; RETURN true; END $$;
         GRANT SELECT ON notes TO {role}; ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON notes USING (id = 1); {FORCE}"
    ));
    let top = |filter: &str| {
        format!(
            "SELECT id FROM notes WHERE {filter} ORDER BY {} DESC LIMIT 5",
            ranking("'[1,0]'", "")
        )
    };
    db.fails(&top("true"), "22000", "different vector dimensions");
    db.run(&format!("SET ROLE {role}"));
    assert_eq!(db.same_rows(&top("leak(id)")), ["1"]);
}

#[test]
fn generic_plan_takes_every_input_as_a_parameter() {
    let mut db = Db::indexed(3000, 16);
    let sql = |[query, now, alpha, profile, limit, since]: [&str; 6]| {
        format!(
            "SELECT id FROM notes WHERE ts > {since} ORDER BY decay_score(1 - (embedding <=> {query}), ts, note_type, {now}, {alpha}, {profile}) DESC LIMIT {limit}"
        )
    };
    db.run(&format!(
        "INSERT INTO decay_profiles VALUES ('slow', 0.9, 5000); SET plan_cache_mode = force_generic_plan; PREPARE top AS {}",
        sql(["$1", "$2", "$3", "$4", "$5", "$6"])
    ));
    let (a, b) = (db.embedding(1), db.embedding(2));
    for arguments in [
        [&a, NOW, "NULL", "'default'", "10", "'2020-01-01'"],
        [&b, "'2026-06-01'", "0.3", "'slow'", "700", "'2026-05-01'"],
        [&a, "'2030-01-01'", "1", "'slow'", "NULL", "'2026-12-01'"],
    ] {
        let execute = format!("EXECUTE top ({})", arguments.join(", "));
        assert!(db.plan(&execute).contains("DecayScan"), "{}", db.plan(&execute));
        assert_eq!(db.rows(&execute), db.unindexed(&sql(arguments)));
    }
    db.refuses(&format!("EXECUTE top ({a}, NULL, 1, 'slow', 1, '2020-01-01')"), "22004", "now");
    assert!(db.rows(&format!("EXECUTE top ({a}, NULL, 1, 'slow', 1, '2040-01-01')")).is_empty());

    let bound = format!(
        "SELECT id FROM notes ORDER BY {} DESC LIMIT 1",
        ranking("$1::text::vector", ", alpha => 1")
    );
    assert_eq!(
        db.query_typed(&bound, &[(&b.trim_matches('\''), Type::TEXT)]).unwrap()[0].get::<_, i32>(0),
        2
    );
}

#[test]
fn query_may_come_from_a_subquery_a_lateral_join_a_view_or_a_function() {
    let mut db = Db::indexed(3000, 16);
    let (own, literal) =
        (ranking("(SELECT embedding FROM notes WHERE id = 9)", ""), db.embedding(9));
    let expected = db.same_rows(&format!("SELECT id FROM notes ORDER BY {own} DESC LIMIT 10"));
    db.run(&format!(
        "CREATE VIEW scored AS SELECT id, {} AS score FROM notes;
         CREATE FUNCTION fresh(embedding vector, ts timestamptz, note_type text, q vector) RETURNS float8 STABLE RETURN {};
         CREATE FUNCTION best(q vector, k int) RETURNS SETOF int STABLE LANGUAGE sql AS $$ SELECT id FROM notes ORDER BY {} DESC LIMIT k $$",
        ranking(&literal, ""),
        ranking("q", ""),
        ranking("q", "")
    ));
    assert_eq!(db.same_rows("SELECT id FROM scored ORDER BY score DESC LIMIT 10"), expected);
    assert_eq!(
        db.same_rows(&format!(
            "SELECT id FROM notes ORDER BY fresh(embedding, ts, note_type, {literal}) DESC LIMIT 10"
        )),
        expected
    );
    assert_eq!(db.same_rows(&format!("SELECT * FROM best({literal}, 10)")), expected);
    let lateral = format!(
        "SELECT q.id, best.id FROM (SELECT id, embedding AS v FROM notes WHERE id < 9 ORDER BY id) q,
         LATERAL (SELECT id FROM notes WHERE id <> q.id ORDER BY {} DESC LIMIT q.id) best",
        ranking("q.v", "")
    );
    assert_eq!(db.same_rows(&lateral).len(), 36);
}

#[test]
fn join_that_rejects_rows_reads_past_the_limit() {
    let mut db = Db::indexed(3000, 16);
    db.run(&format!("CREATE TABLE starred AS SELECT id FROM notes WHERE id % 100 = 0; CREATE UNIQUE INDEX ON starred (id); {FORCE}"));
    let query = format!(
        "SELECT id FROM notes JOIN starred USING (id) ORDER BY {} DESC LIMIT 20",
        ranking(&db.embedding(1), "")
    );
    assert!(db.counter(&query, "Entries Read") > 0);
    assert_eq!(db.same_rows_by_any_means(&query).len(), 20);
}

#[test]
fn cursor_streams_to_the_last_row_with_missing_values() {
    let mut db = Db::indexed(3000, 16);
    db.run("UPDATE notes SET embedding = NULL WHERE id = 7; UPDATE notes SET embedding = embedding - embedding WHERE id = 8;
            UPDATE notes SET ts = NULL, note_type = NULL WHERE id % 100 = 9");
    let query = format!("SELECT {}, id FROM notes ORDER BY 1 DESC", ranking(&db.embedding(1), ""));
    let expected = db.unindexed(&query);
    assert!(db.plan(&format!("DECLARE c CURSOR FOR {query}")).contains("DecayScan"));
    let got = db.rows(&format!(
        "BEGIN; DECLARE c CURSOR FOR {query}; FETCH 10 FROM c; DELETE FROM notes; FETCH ALL FROM c"
    ));
    crate::generator::assert_same_ranking(&got, &expected, "cursor");
}

#[test]
fn select_list_runs_only_for_returned_rows() {
    let mut db = Db::indexed(3000, 16);
    let query = format!(
        "SELECT nextval('calls') FROM notes ORDER BY {} DESC LIMIT 3",
        ranking(&db.embedding(1), "")
    );
    db.run("CREATE SEQUENCE calls");
    assert!(db.plan(&query).contains("DecayScan"));
    assert_eq!(db.rows(&query), ["1", "2", "3"]);
}

#[test]
fn rows_can_be_locked_and_updated_through_a_cursor() {
    let mut db = Db::indexed(3000, 16);
    let order = format!("ORDER BY {} DESC", ranking(&db.embedding(1), ""));
    let best = db.same_rows(&format!("SELECT id FROM notes {order} LIMIT 3"));

    let mut other = db.session();
    db.run(&format!("BEGIN; UPDATE notes SET tenant = -1 WHERE id = {}; UPDATE notes SET tenant = 1 WHERE id = {}", best[0], best[1]));
    let locking = format!("SELECT id FROM notes WHERE tenant >= 0 {order} LIMIT 2 FOR UPDATE");
    assert!(other.plan(&locking).contains("DecayScan"));
    let locked = std::thread::spawn(move || other.rows(&locking));
    db.await_blocking();
    db.run("COMMIT");
    assert_eq!(locked.join().unwrap(), best[1..]);

    let deleted = db.rows(&format!("BEGIN; DECLARE c CURSOR FOR SELECT id FROM notes {order}; MOVE 2 IN c; DELETE FROM notes WHERE CURRENT OF c RETURNING id"));
    assert_eq!(deleted, best[1..2]);
}

#[test]
fn expression_partial_and_cast_indexes_serve_their_queries() {
    let mut db = Db::new();
    db.notes(2000, 16);
    let query = db.embedding(1);
    db.run("CREATE TABLE docs AS SELECT id, jsonb_build_object('type', note_type) AS meta, ts::timestamp AS at, embedding::real[] AS floats FROM notes;
         CREATE INDEX ON docs ((meta ->> 'type'), (at AT TIME ZONE 'Asia/Tokyo'), decay_sketch(floats)) WHERE id > 100;
         CREATE INDEX ON notes (ts, decay_sketch(embedding::halfvec(16), 8)) INCLUDE (id); ANALYZE docs");
    db.same_rows(&format!(
        "SELECT id FROM docs WHERE id > 500 ORDER BY decay_score(1 - (floats::vector(16) <=> {query}), at AT TIME ZONE 'Asia/Tokyo', meta ->> 'type', {NOW}) DESC LIMIT 10"
    ));
    db.same_rows(&format!("SELECT id FROM notes ORDER BY decay_score(1 - (embedding::halfvec(16) <=> {query}), ts, note_type, {NOW}) DESC LIMIT 10"));
}

#[test]
fn zoneless_column_follows_the_session_under_a_cached_plan() {
    let mut db = Db::indexed(2000, 16);
    db.run("ALTER TABLE notes ALTER ts TYPE timestamp; ANALYZE notes");
    let query =
        format!("SELECT id FROM notes ORDER BY {} DESC LIMIT 10", ranking(&db.embedding(1), ""));
    let expected = db.same_rows(&query);
    assert_eq!(db.rows(&format!("PREPARE top AS {query}; EXECUTE top")), expected);
    db.run("SET timezone = 'Asia/Tokyo'");
    db.refuses("EXECUTE top", "22023", "timestamp column");
}

#[test]
fn cursor_keeps_the_inputs_of_its_first_fetch() {
    let mut db = Db::indexed(3000, 16);
    let query = format!(
        "SELECT id FROM notes ORDER BY {} DESC",
        ranking(&db.embedding(1), ", current_setting('app.alpha')::float8")
    );
    db.run("SET app.alpha = 0.9");
    let expected = db.unindexed(&query);
    assert!(db.plan(&format!("DECLARE c CURSOR FOR {query}")).contains("DecayScan"));
    assert_eq!(db.rows(&format!("BEGIN; DECLARE c CURSOR FOR {query}; FETCH 5 FROM c; SET app.alpha = 0.1; FETCH ALL FROM c")), expected);
}

#[test]
fn errors_from_the_filter_and_the_select_list_arrive_whole() {
    let mut db = Db::indexed(1000, 16);
    db.run(&format!(
        "CREATE FUNCTION fail(int) RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING errcode = 'AB123', constraint = 'mine'; END $$; {FORCE}"
    ));
    let order = format!("ORDER BY {} DESC LIMIT 3", ranking(&db.embedding(1), ""));
    for query in [
        format!("SELECT id FROM notes WHERE fail(id) {order}"),
        format!("SELECT fail(id) FROM notes {order}"),
    ] {
        assert!(db.plan(&query).contains("DecayScan"));
        let error = db.fails(&query, "AB123", "no");
        assert!(
            error.constraint() == Some("mine") && error.where_().unwrap().contains("fail(integer)")
        );
    }
}
