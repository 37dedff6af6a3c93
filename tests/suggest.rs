//! `decay_suggest`. The crate `tune` tests the statistics.

use serde_json::{Value as Json, json};

use crate::support::Db;

impl Db {
    /// Creates `notes`, one an hour up to now. `topic` is SQL over `hour`, which counts from the oldest.
    pub fn topical_notes(&mut self, rows: usize, topic: &str) {
        self.run(&format!(
            "SELECT setseed(0.1);
             CREATE TABLE notes (id int PRIMARY KEY, tenant int, topic int, note_type text, ts timestamptz, embedding vector(16));
             INSERT INTO notes SELECT hour, 0, topic, 'note', now() - ({rows} - hour) * interval '1 hour',
                 l2_normalize(ARRAY(SELECT hashint4(topic * 16 + d) / 2e9 + random() - 0.5 FROM generate_series(1, 16) d)::vector)
             FROM (SELECT hour, ({topic})::int AS topic FROM generate_series(1, {rows}) hour OFFSET 0) hours;
             ANALYZE notes"
        ));
    }
}

/// Ten topics are current at a time, each for about 100 hours.
pub const PASSING: &str = "hour / 10 + floor(random() * 10)";
const SUGGEST: &str = "SELECT decay_suggest('notes')";

fn with_notes(rows: usize, topic: &str) -> Db {
    let mut db = Db::new();
    db.topical_notes(rows, topic);
    db
}

#[track_caller]
fn assert_similarity_alone(report: &Json, words: &str) {
    assert!(report["time_helps"] == false && report["policy"]["alpha"] == 1, "{report}");
    assert!(report["message"].as_str().unwrap().contains(words), "{report}");
}

#[test]
fn suggestion_applies_and_ranks_better_than_similarity_or_the_defaults() {
    let mut db = with_notes(1500, PASSING);
    // Topics now last for months, which the default half-life does not suit.
    db.run("UPDATE notes SET ts = now() - (now() - ts) * 50");
    let before = db.one("SELECT decay_policy()");
    let report = db.json(&format!("BEGIN READ ONLY; {SUGGEST}; COMMIT"));
    assert!(report["time_helps"] == true && db.one("SELECT decay_policy()") == before, "{report}");

    let mut ndcg = |setup: &str, score: &str| {
        db.run(setup);
        db.float(&format!(
            "SELECT decay_evaluate(id, {score}, grade) -> 'ndcg' FROM (
                 SELECT q.id, 1 - (n.embedding <=> q.embedding) AS sim, n.ts, q.ts AS asked_at, (n.topic = q.topic)::int AS grade
                 FROM (SELECT id, topic, ts, embedding + l2_normalize(ARRAY(SELECT hashint4(-id * 16 - d) FROM generate_series(1, 16) d)::vector) AS embedding
                       FROM notes WHERE id % 10 = 0 OFFSET 0) q JOIN notes n ON n.ts < q.ts) pairs"
        ))
    };
    let score = "decay_score(sim, ts, NULL, asked_at)";
    let (similarity, defaults) = (ndcg("", "sim"), ndcg("", score));
    let suggested = ndcg("SELECT decay_apply(decay_suggest('notes') -> 'policy')", score);
    assert!(
        suggested > similarity + 0.1 && suggested > defaults + 0.1,
        "{similarity} {defaults} {suggested}"
    );
    assert_eq!(db.json("SELECT decay_policy()"), report["policy"]);
}

#[test]
fn result_does_not_depend_on_the_order_of_rows_or_on_how_they_are_stored() {
    let mut db = with_notes(800, PASSING);
    let report = db.json(SUGGEST);
    db.run(r#"CREATE TABLE "a; b" AS SELECT ts AT TIME ZONE 'UTC' AS "When", embedding::real[] AS v FROM notes ORDER BY random();
              CREATE TEMP VIEW viewed AS TABLE notes; SET timezone = 'Asia/Tokyo'"#);
    assert_eq!(db.json(r#"SELECT decay_suggest('"a; b"', ' when', embedding => 'V')"#), report);
    assert_eq!(db.json("SELECT decay_suggest('viewed', note_type => NULL)"), report);
}

#[test]
fn says_why_it_ranks_by_similarity_alone() {
    let mut db = with_notes(1000, "random() * 100");
    assert_similarity_alone(&db.json(SUGGEST), "does not clearly help");
    db.run("DROP TABLE notes");
    db.topical_notes(1000, PASSING);
    let cases = [
        ("DELETE FROM notes", "", "too little data"),
        ("DELETE FROM notes WHERE id > 45", "", "too little data"),
        ("UPDATE notes SET ts = now()", "", "share a time"),
        ("UPDATE notes SET ts = now() + id * interval '10 ms'", "", "share a time"),
        ("UPDATE notes SET ts = NULL", "", "1000 of 1000 rows have no time"),
        ("UPDATE notes SET embedding = embedding - embedding", "", "too little data"),
        ("UPDATE notes SET tenant = id % 50", ", tenant => 'tenant'", "of their tenant"),
        (
            "UPDATE notes SET ts = now() - random() * interval '40 days'",
            "",
            "does not clearly help",
        ),
        // Each tenant has its own time and topics, and none of its topics pass.
        (
            "UPDATE notes SET tenant = id / 250, ts = now() - (id / 250 + random()) * interval '1 year'",
            ", tenant => 'tenant'",
            "does not clearly help",
        ),
    ];
    for (change, arguments, words) in cases {
        let sql = format!("BEGIN; {change}; SELECT decay_suggest('notes'{arguments}); ROLLBACK");
        assert_similarity_alone(&db.json(&sql), words);
    }
}

#[test]
fn odd_rows_and_a_bulk_import_do_not_hide_the_effect_of_time() {
    let mut db = with_notes(1000, PASSING);
    db.run("ALTER TABLE notes ALTER embedding TYPE vector;
            INSERT INTO notes SELECT -id, 0, 0, NULL, now() - interval '60 days', embedding * embedding - embedding FROM notes;
            UPDATE notes SET ts = (ARRAY[NULL, 'infinity', '-infinity', '4713-01-01 BC', '294276-01-01'])[id]::timestamptz WHERE id BETWEEN 1 AND 5;
            UPDATE notes SET embedding = (ARRAY[NULL, '[0]', '[1,2]'])[id - 5]::vector WHERE id BETWEEN 6 AND 8");
    let report = db.json(SUGGEST);
    assert!(report["time_helps"] == true, "{report}");
    assert!(report["message"].as_str().unwrap().contains("4 of 2000 rows"), "{report}");
}

#[test]
fn hidden_rows_have_no_effect() {
    let mut db = with_notes(1200, PASSING);
    let role = db.role();
    db.run(&format!(
        "UPDATE notes SET tenant = id % 2; CREATE TABLE own AS SELECT * FROM notes WHERE tenant = 1;
         UPDATE notes SET note_type = 'secret' WHERE tenant = 0;
         CREATE TABLE members AS SELECT 1 AS tenant; GRANT SELECT ON notes, own, members TO {role};
         CREATE FUNCTION my_tenant() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (TABLE members); END';
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY mine ON notes USING (tenant = (SELECT my_tenant()));
         SET ROLE {role}"
    ));
    assert_eq!(db.json(SUGGEST), db.json("SELECT decay_suggest('own')"));
    db.run(&format!("RESET ROLE; REVOKE SELECT ON own FROM {role}; SET ROLE {role}"));
    db.fails("SELECT decay_suggest('own')", "42501", "permission denied");
}

#[test]
fn tracked_versions_give_each_type_the_half_life_that_it_lives() {
    // Each of 60 facts is restated every 80 hours, and each of 100 others every 400.
    let mut db =
        with_notes(2000, "CASE WHEN hour % 4 > 0 THEN hour % 80 ELSE 1000 + hour % 400 END");
    db.run("UPDATE notes SET note_type = 'law' WHERE topic >= 1000; SELECT decay_track_supersession('notes', key => '{topic}')");
    let report = db.json(SUGGEST);
    assert_eq!(report["policy"]["default_half_life_hours"], 80, "{report}");
    assert_eq!(report["policy"]["types"], json!({"law": {"half_life_hours": 400}}));
    assert!(report["message"].as_str().unwrap().contains("median life"));
}

#[test]
fn unusable_arguments_are_named() {
    let mut db = with_notes(1, "0");
    let cases = [
        ("NULL", "22004", "table"),
        ("'notes', NULL", "22004", "ts"),
        ("'notes_pkey'", "42804", "notes_pkey is not a table"),
        ("'notes', tenant => 'x''; --'", "42703", "no column \"x'; --\""),
        ("'notes', 'id'", "42804", "\"id\" has type integer"),
        ("'notes', embedding => 'ts'", "42804", "\"ts\" has type timestamp"),
    ];
    for (arguments, code, message) in cases {
        db.refuses(&format!("SELECT decay_suggest({arguments})"), code, message);
    }
}
