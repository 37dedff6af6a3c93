//! `decay_check` finds each problem, and its fix removes it.

use crate::support::Db;

const CHECK: &str = "SELECT * FROM decay_check('notes')";

/// A table in which the check finds nothing.
fn healthy() -> Db {
    let mut db = Db::indexed(1000, 32);
    db.run(&format!("UPDATE notes SET ts = ts + (now() - {}); INSERT INTO decay_half_lives VALUES ('other', 48)", crate::support::NOW));
    db
}

/// Asserts that just one finding holds `text`, and returns its fix.
#[track_caller]
fn fix_for(db: &mut Db, check: &str, text: &str) -> String {
    let findings = db.query(check, &[]).unwrap();
    let fixes: Vec<String> = findings
        .iter()
        .filter(|row| row.get::<_, &str>("finding").contains(text))
        .map(|row| row.get("fix"))
        .collect();
    assert_eq!(fixes.len(), 1, "{text} in {:#?}", db.rows(check));
    fixes[0].clone()
}

#[test]
fn each_problem_is_found_and_its_fix_removes_it() {
    let mut db = healthy();
    assert_eq!(db.rows(CHECK), [""; 0]);
    let cases = [
        ("DROP INDEX sketches", "no sketch index"),
        (
            "DROP INDEX sketches; CREATE INDEX ON notes (ts, note_type, decay_sketch(embedding))",
            "unusable: the column before",
        ),
        (
            "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'sketches'::regclass",
            "did not finish",
        ),
        ("UPDATE notes SET note_type = 'it''s new' WHERE id = 1", "\"it's new\" has no half-life"),
        (
            "UPDATE notes SET note_type = 'protocl' WHERE id = 1",
            "\"protocl\" has no half-life, but \"protocol\" has",
        ),
        (
            "UPDATE notes SET ts = to_timestamp(extract(epoch FROM ts) * 1000) WHERE id < 4",
            "3 of 1000 sampled rows are dated far in the future",
        ),
        (
            "UPDATE notes SET ts = to_timestamp(extract(epoch FROM ts) / 1000) WHERE id < 4",
            "dated 1970",
        ),
        ("UPDATE notes SET embedding = embedding - embedding WHERE id = 1", "zero vector"),
        ("UPDATE notes SET embedding = embedding + embedding", "length of about 2"),
        ("ALTER TABLE notes ALTER ts TYPE timestamp", "no time zone"),
        ("UPDATE notes SET ts = ts - interval '20 years'", "similarity drowns recency"),
    ];
    for (damage, finding) in cases {
        db.run(&format!("BEGIN; {damage}"));
        let fix = fix_for(&mut db, CHECK, finding);
        assert_eq!(db.rows(CHECK).len(), 1, "{damage}");
        db.run(&format!("SET LOCAL search_path = ''; {fix} RESET search_path"));
        assert_eq!(db.rows(CHECK), [""; 0], "{damage}; {fix}");
        db.run("ROLLBACK");
    }
    db.run("UPDATE notes SET ts = NULL WHERE id = 1");
    let fix = fix_for(&mut db, CHECK, "NULL time");
    assert_eq!(db.rows(&fix).len(), 1);
}

#[test]
fn close_similarities_get_eight_bits_and_a_higher_alpha() {
    let mut db = healthy();
    db.run(
        "UPDATE notes SET embedding = l2_normalize(embedding + array_fill(0.6, ARRAY[32])::vector)",
    );
    for finding in ["has 4 bits", "recency drowns similarity"] {
        let fix = fix_for(&mut db, CHECK, finding);
        db.run(&fix);
    }
    assert_eq!(db.rows(CHECK), [""; 0]);
    db.run("DROP INDEX notes_note_type_ts_decay_sketch_idx");
    assert!(fix_for(&mut db, CHECK, "no sketch index").contains("decay_sketch(embedding, 8)"));
}

#[test]
fn works_on_any_names_and_kinds_of_table() {
    let mut db = Db::new();
    db.run(r#"CREATE TABLE "a'; b" ("When" timestamptz, "%s" halfvec(2), j json) PARTITION BY RANGE ("When"); CREATE TABLE part PARTITION OF "a'; b" DEFAULT"#);
    let check = r#"SELECT * FROM decay_check('"a''; b"', 'when', NULL, '%s')"#;
    let fix = fix_for(&mut db, check, "no sketch index");
    db.run(&format!(r#"{fix} INSERT INTO "a'; b" VALUES (now(), '[1,0]')"#));
    assert_eq!(db.rows(check), [""; 0]);
    db.refuses("SELECT decay_check('part')", "42703", "no column \"ts\"");
    db.refuses("SELECT decay_check('part', 'j', NULL, '%s')", "42804", "\"j\" has type json");
    db.refuses("SELECT decay_check('part', 'When', NULL, 'j')", "42804", "\"j\" has type json");
}
