//! Rankings in plain SQL come from the index. The differential test generates many more.

use crate::generator::{FORCE, Kind, ranking};
use crate::support::{Db, NOW};

fn weighted(kind: Kind) -> Db {
    let mut db = Db::new();
    db.notes(6000, 32);
    db.run(&format!(
        "ALTER TABLE notes ADD importance float8, ADD stars int, ADD level text, ADD pinned bool, ADD uses int, ADD used_at timestamptz, ADD rate float8, ADD confidence numeric(3, 2);
         UPDATE notes SET ts = ts + (now() - {NOW}), importance = CASE WHEN id % 100 = 0 THEN 1 ELSE 0.1 + 0.3 * random() END, stars = 1 + id % 5,
             level = (ARRAY['high', 'normal', 'low'])[1 + id % 3], pinned = id % 1200 = 7, uses = floor(0.2 / (random() + 0.001)), rate = (ARRAY[0, 0.005, 0.02])[1 + id % 3],
             confidence = CASE WHEN id % 2000 <> 9 THEN 0.5 + random() / 2 END;
         UPDATE notes SET used_at = ts + random() * (now() - ts) WHERE uses > 0;
         CREATE TABLE live AS TABLE notes; DROP TABLE notes; ALTER TABLE live RENAME TO notes;
         CREATE INDEX ranked ON notes {} INCLUDE (importance, stars, level, pinned, uses, used_at, rate, confidence)",
        kind.on("note_type, ts", "embedding")
    ));
    db.run("ANALYZE notes");
    db
}

#[test]
fn usual_rankings_are_served_unchanged_from_a_few_fetches() {
    let keys = [
        "SIM * exp(-0.01 * DAYS) DESC",
        "0.7 * SIM + 0.3 * power(0.5, DAYS / 30) DESC",
        "SIM * exp(-0.02 * extract(day FROM now() - ts)) DESC",
        "0.8 * SIM + 0.2 / (1 + DAYS) DESC",
        "SIM * greatest(0.1, 1 - DAYS / 365) DESC",
        "SIM + CASE WHEN ts > now() - interval '1 day' THEN 0.2 WHEN ts > now() - interval '7 days' THEN 0.1 ELSE 0 END DESC",
        "DISTANCE + 0.001 * (current_date - ts::date)",
        "SIM - 0.02 * (12 * extract(year FROM age(ts)) + extract(month FROM age(ts))) DESC",
        "SCORE + 0.3 * importance DESC",
        "SCORE * (0.7 + 0.3 * importance) DESC",
        "0.6 * SIM + 0.2 * greatest(0, 1 - DAYS / 30) + 0.2 * stars / 5.0 DESC",
        "0.7 * SIM + 0.1 * exp(-DAYS / 14) + 0.2 * CASE level WHEN 'high' THEN 1 WHEN 'normal' THEN 0.5 ELSE 0.2 END DESC",
        "SIM * (1 + 0.1 * ln(1 + uses)) * decay_recency(coalesce(used_at, ts), 720) DESC",
        "SIM * exp(-rate * DAYS) DESC",
        "SCORE * confidence DESC, id",
        "SCORE * confidence DESC NULLS LAST",
        "pinned DESC, SCORE DESC",
        "ts::date DESC, DISTANCE",
        "1 - SCORE",
        "round(SCORE::numeric, 4) DESC, id",
        "(100 * SCORE)::real DESC",
        "decay_score(coalesce(greatest(SIM, 0), 0), ts, note_type) DESC",
        "decay_score(1 / (1 + (embedding <-> $1)), ts, note_type, alpha => 0.95) DESC",
        "decay_score(SIM, ts, note_type, alpha => importance) DESC",
        "DISTANCE",
        "DISTANCE DESC",
        "embedding <#> $1",
        "power(SIM, 2) DESC",
    ];
    for kind in Kind::ALL {
        let mut db = weighted(kind);
        let vector = db.embedding(1);
        db.run("SET timezone = 'America/New_York'; BEGIN");
        for key in keys {
            let key = key
                .replace("SCORE", "decay_score(SIM, ts, note_type, alpha => 0.8)")
                .replace("SIM", "(1 - DISTANCE)")
                .replace("DISTANCE", "(embedding <=> $1)")
                .replace("DAYS", "(extract(epoch FROM now() - ts) / 86400)");
            let query =
                format!("SELECT id FROM notes ORDER BY {} LIMIT 10", key.replace("$1", &vector));
            let fetched = db.counter(&query, "Rows Fetched");
            assert!(fetched < 250, "{kind:?} fetched {fetched} rows for {key}");
            assert_eq!(db.same_rows(&query).len(), 10);
        }
    }
}

#[test]
fn first_query_of_a_connection_is_served_though_it_calls_nothing_of_ours() {
    for kind in Kind::ALL {
        let mut db = Db::with_index(kind, 3000, "");
        let query = format!(
            "SELECT id FROM notes WHERE tenant = 3 ORDER BY embedding <=> {} LIMIT 10",
            db.embedding(1)
        );
        assert_eq!(db.session().same_rows(&query).len(), 10);
    }
}

#[test]
fn faster_hnsw_plan_is_not_displaced() {
    let mut db = Db::new();
    db.notes(120_000, 3);
    db.run("CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding))");
    let query = "SELECT id FROM notes ORDER BY embedding <=> '[1,2,3]' LIMIT 10";
    assert!(db.plan(query).contains("DecayScan"));
    db.run("SET maintenance_work_mem = '256MB'; CREATE INDEX nearest ON notes USING hnsw (embedding vector_cosine_ops) WITH (m = 4, ef_construction = 8)");
    assert!(db.plan(query).contains("Index Scan using nearest"), "{}", db.plan(query));
}

#[test]
fn index_adds_no_error_for_rows_that_a_join_or_a_filter_discards() {
    for kind in Kind::ALL {
        let mut db = Db::new();
        db.notes(4000, 3);
        db.run(&format!(
            "ALTER TABLE notes ALTER embedding TYPE vector, ADD code text DEFAULT '1'; CREATE TABLE tenants AS SELECT generate_series(0, 6) AS tenant;
             INSERT INTO notes VALUES (-1, 8, 'protocol', {NOW}, '[1,2,3,4]', '1'), (-2, 9, 'protocol', {NOW}, '[1,0,0]', '0'), (-3, 9, 'protocol', {NOW}, '[1,0,0]', 'one');
             CREATE INDEX ON notes {} INCLUDE (code); ANALYZE notes, tenants",
            kind.on("note_type, ts", "embedding")
        ));
        let score = ranking("'[1,0,0]'", "");
        for key in [
            score.clone(),
            format!("{score} / code::int"),
            format!("{score} + ln(code::float8) DESC, 1 / code::int"),
        ] {
            for source in ["notes JOIN tenants USING (tenant)", "notes WHERE tenant < 7"] {
                let query = |limit| {
                    format!("SELECT id FROM {source} ORDER BY {key} DESC, id LIMIT {limit}")
                };
                db.run("RESET ALL");
                db.same_rows(&query(3));
                db.run(FORCE);
                assert_eq!(db.same_rows_by_any_means(&query(9000)).len(), 4000);
            }
        }
        // A row that the join keeps raises its error, once it is reached.
        db.run("INSERT INTO tenants VALUES (8)");
        db.fails(
            &format!(
                "SELECT {score} FROM notes JOIN tenants USING (tenant) ORDER BY 1 DESC LIMIT 9000"
            ),
            "22000",
            "different vector dimensions",
        );
        // A bad value that no row needs raises none.
        db.run(&format!("SET plan_cache_mode = force_generic_plan; PREPARE top (int) AS SELECT id FROM notes WHERE tenant = 99 ORDER BY {score} + 1 / $1 DESC LIMIT 3"));
        assert!(
            db.plan("EXECUTE top (0)").contains("DecayScan")
                && db.rows("EXECUTE top (0)").is_empty()
        );
    }
}

#[test]
fn cursor_keeps_the_time_zone_of_its_first_fetch() {
    let mut db = Db::indexed(3000, 16);
    let query = format!(
        "SELECT id FROM notes ORDER BY (embedding <=> {}) + extract(hour FROM ts) / 24",
        db.embedding(1)
    );
    let expected = db.unindexed(&query);
    assert!(db.plan(&format!("DECLARE c CURSOR FOR {query}")).contains("DecayScan"));
    assert_eq!(db.rows(&format!("BEGIN; DECLARE c CURSOR FOR {query}; FETCH 5 FROM c; SET timezone = 'Asia/Tokyo'; FETCH ALL FROM c")), expected);
}

#[test]
fn very_deep_or_long_formula_gets_the_ordinary_plan() {
    let mut db = Db::indexed(400, 3);
    for terms in [50, 1000] {
        let key: String =
            (0..terms).map(|term| format!(" + {term} * date_part('epoch', ts) / 1e15")).collect();
        let query =
            format!("SELECT id FROM notes ORDER BY (embedding <=> '[1,0,0]') {key} LIMIT 3");
        assert_eq!(db.plan(&query).contains("DecayScan"), terms == 50);
        assert_eq!(db.rows(&query), db.unindexed(&query));
    }
}
