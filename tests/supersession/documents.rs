//! Versions of many rows, rows that end by themselves, and corrections that are dated back.

use super::{insert, tracked};
use crate::generator::ranking;
use crate::support::{Db, NOW};

const CHUNKS: &str =
    "CREATE TABLE chunks (id serial PRIMARY KEY, doc text, rev int, ts date, ends date);
    SELECT decay_track_supersession('chunks', key => '{doc}', version => 'rev', until => 'ends')";

fn add(rev: u32, day: u32, count: u32) -> String {
    format!(
        "INSERT INTO chunks (doc, rev, ts) SELECT 'd', {rev}, '2026-01-{day}' FROM generate_series(1, {count})"
    )
}

/// Each revision with the day on which its chunks are superseded, and how many they are.
fn state(db: &mut Db, sql: &str) -> Vec<String> {
    db.rows(&format!("{sql}; SELECT rev, extract(day FROM superseded_at), count(*) FROM chunks GROUP BY 1, 2 ORDER BY 1, 2"))
}

#[test]
fn new_revision_retires_every_chunk_of_the_old_one_however_they_arrive() {
    let mut db = Db::new();
    db.run(CHUNKS);
    assert_eq!(state(&mut db, &[add(1, 1, 3), add(1, 2, 2)].join(";")), ["1|NULL|5"]);
    assert_eq!(state(&mut db, &add(2, 10, 1)), ["1|10|5", "2|NULL|1"]);
    assert_eq!(state(&mut db, &[add(2, 11, 1), add(1, 20, 1)].join(";")), ["1|10|6", "2|NULL|2"]);
    assert_eq!(
        state(&mut db, "DELETE FROM chunks WHERE ts = '2026-01-10'"),
        ["1|11|6", "2|NULL|1"]
    );
    assert_eq!(
        state(&mut db, "INSERT INTO chunks (doc, rev) VALUES ('d', 1)"),
        ["1|11|7", "2|NULL|1"]
    );
    assert_eq!(state(&mut db.restored(), &add(3, 11, 100)), ["1|11|7", "2|11|1", "3|NULL|100"]);
    assert_eq!(state(&mut db, "DELETE FROM chunks WHERE rev = 2"), ["1|NULL|7"]);
}

#[test]
fn until_withdraws_a_row_and_clearing_it_brings_the_row_back() {
    let mut db = Db::new();
    db.run(&format!("{CHUNKS}; {}", add(1, 1, 2)));
    assert_eq!(
        state(&mut db, "UPDATE chunks SET ends = '2026-01-05' WHERE id = 1"),
        ["1|5|1", "1|NULL|1"]
    );
    assert_eq!(state(&mut db, &add(2, 9, 1)), ["1|5|1", "1|9|1", "2|NULL|1"]);
    assert_eq!(state(&mut db, &add(3, 3, 1)), ["1|3|2", "2|NULL|1", "3|9|1"]);
    assert_eq!(
        state(&mut db, "DELETE FROM chunks WHERE rev > 1; UPDATE chunks SET ends = NULL"),
        ["1|NULL|2"]
    );
}

#[test]
fn retired_chunks_and_withdrawn_rows_leave_the_indexed_plan() {
    let mut db = Db::indexed(3000, 2);
    db.run(&format!(
        "ALTER TABLE notes ADD doc text, ADD rev int, ADD ends timestamptz; UPDATE notes SET embedding = '[-1,0]';
         SELECT decay_track_supersession('notes', key => '{{doc}}', version => 'rev', until => 'ends');
         INSERT INTO notes (id, note_type, ts, embedding, doc, rev, ends)
         SELECT id, 'protocol', {NOW} - age * interval '1 day', '[1,0]', doc, rev, {NOW} - ended * interval '1 day'
         FROM (VALUES (-1, 90, 'd', 1, NULL), (-2, 89, 'd', 1, NULL), (-3, 30, 'd', 2, NULL), (-4, 80, NULL, NULL, 40)) v (id, age, doc, rev, ended);
         ANALYZE notes"
    ));
    for (days, expected) in [(60, &["-4", "-2", "-1"][..]), (35, &["-2", "-1"]), (0, &["-3"])] {
        let rows = db.same_rows(&format!(
            "SELECT id FROM notes WHERE decay_current(ts, superseded_at, {NOW} - interval '{days} days') ORDER BY {} DESC, id LIMIT 4",
            ranking("'[1,0]'", "")
        ));
        assert_eq!(
            rows.iter().filter(|id| id.starts_with('-')).collect::<Vec<_>>(),
            expected.iter().collect::<Vec<_>>()
        );
    }
}

#[test]
fn bad_version_and_until_are_named() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id int PRIMARY KEY, doc text, rev int, meta json, ts timestamptz, day date, \"Valid To\" timestamptz)");
    for (arguments, code, message) in [
        ("version => 'rev'", "22023", "without key"),
        ("key => '{doc,rev}', version => 'rev'", "22023", "part of the key"),
        ("key => '{doc}', version => 'nope'", "42703", "version: "),
        ("key => '{doc}', version => 'meta'", "42804", "has type json"),
        ("until => 'day'", "42804", "has type date"),
        ("until => 'ts'", "22023", "also the time"),
    ] {
        db.refuses(&format!("SELECT decay_track_supersession('t', {arguments})"), code, message);
    }
    db.run("SELECT decay_track_supersession('t', until => ' valid to '); INSERT INTO t (id, \"Valid To\") VALUES (1, '2026-01-01')");
    assert_eq!(db.one("SELECT superseded_at::date FROM t"), "2026-01-01");
}

#[test]
fn correction_that_would_leave_its_key_with_no_current_row_is_refused() {
    let mut db = tracked(Db::new());
    db.run(&insert(5, "'a'", 10, "NULL"));
    for correction in [insert(6, "'a'", 9, "5"), insert(4, "'a'", 10, "5")] {
        db.refuses(&correction, "23514", "later version of its own key");
    }
    assert_eq!(db.latest_after(&insert(6, "'b'", 9, "5")), "6");
    db.refuses("UPDATE notes SET topic = 'b' WHERE id = 5", "23514", "later version");
    assert_eq!(db.latest_after("UPDATE notes SET topic = 'a', ts = '2026-01-09'"), "6");
    db.refuses("UPDATE notes SET ts = '2026-01-10' WHERE id = 5", "23514", "later version");

    db.run("ALTER TABLE notes ADD rev int; UPDATE notes SET rev = id;
            SELECT decay_track_supersession('notes', key => '{topic}', link => 'replaces', version => 'rev')");
    db.refuses(
        "INSERT INTO notes (id, topic, ts, rev) VALUES (7, 'a', '2026-01-01', 6)",
        "23514",
        "later version",
    );
}
