//! `decay_check` finds each problem, and its fix removes it.

use crate::generator::FORCE;
use crate::support::{Db, NOW};

const CHECK: &str = "SELECT * FROM decay_check('notes')";

/// A table in which the check finds nothing.
fn healthy() -> Db {
    let mut db = Db::indexed(1000, 32);
    db.run(&format!("UPDATE notes SET ts = ts + (now() - {}); INSERT INTO decay_half_lives VALUES ('other', 48)", NOW));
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

/// Runs a fix as psql's `\gexec` would, with nothing on the search path.
#[track_caller]
fn apply(db: &mut Db, fix: &str) {
    db.run("SET search_path = ''");
    db.run(fix);
    db.run("RESET search_path");
}

#[test]
fn each_problem_is_found_and_its_fix_removes_it() {
    let mut db = healthy();
    assert_eq!(db.rows(CHECK), [""; 0]);
    let cases = [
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
        apply(&mut db, &fix);
        assert_eq!(db.rows(CHECK), [""; 0], "{damage}; {fix}");
        db.run("ROLLBACK");
    }
    db.run("UPDATE notes SET ts = NULL WHERE id = 1");
    let fix = fix_for(&mut db, CHECK, "NULL time");
    assert_eq!(db.rows(&fix).len(), 1);
}

#[test]
fn index_is_called_usable_just_where_the_planner_uses_it() {
    let mut db = healthy();
    db.run(&format!("DROP INDEX sketches; ALTER TABLE notes ADD used timestamptz; {FORCE}"));
    let query = db.embedding(1);
    let cases = [
        ("(ts)", "ts", Some("no sketch index")),
        ("(ts, note_type, decay_sketch(embedding))", "ts", Some("unusable: the column before")),
        ("(tenant, note_type, ts, decay_sketch(embedding, 8))", "ts", None),
        ("(note_type, greatest(ts, used), decay_sketch(embedding))", "greatest(ts, used)", None),
        ("USING decay (note_type, ts, embedding)", "ts", None),
        ("USING decay (ts, note_type, embedding)", "ts", None),
        ("USING decay (embedding) INCLUDE (ts, note_type)", "ts", None),
        ("USING decay (note_type, embedding)", "ts", Some("unusable: the column before")),
        ("USING decay (greatest(ts, used), embedding) INCLUDE (id)", "greatest(ts, used)", None),
        ("USING decay (ts, embedding)", "ts", None),
        ("(ts, decay_sketch(embedding))", "ts", None),
    ];
    for (index, time, finding) in cases {
        db.run(&format!("CREATE INDEX tried ON notes {index}"));
        let search = format!(
            "SELECT id FROM notes ORDER BY decay_score(1 - (embedding <=> {query}), {time}, note_type, {NOW}) DESC LIMIT 5"
        );
        assert_eq!(db.plan(&search).contains("DecayScan"), finding.is_none(), "{index}");
        if let Some(finding) = finding {
            let fix = fix_for(&mut db, CHECK, finding);
            assert!(
                fix.starts_with("CREATE INDEX CONCURRENTLY ON public.notes USING decay"),
                "{fix}"
            );
            apply(&mut db, &fix);
            db.same_rows(&search);
        }
        assert_eq!(db.rows(CHECK), [""; 0], "{index}");
        db.run("DROP INDEX tried; DROP INDEX IF EXISTS notes_note_type_ts_embedding_idx");
    }
}

#[test]
fn index_is_called_usable_under_row_security_just_where_the_planner_uses_it() {
    let mut db = healthy();
    let role = db.role();
    db.run(&format!(
        "DROP INDEX sketches; ALTER TABLE notes ADD meta jsonb DEFAULT '{{\"meta\": \"a\"}}', ENABLE ROW LEVEL SECURITY;
         CREATE TABLE members AS SELECT DISTINCT tenant FROM notes; GRANT SELECT ON notes, members TO {role};
         CREATE FUNCTION top_id() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 900; END'; {FORCE}"
    ));
    let search = format!(
        "SELECT id FROM notes ORDER BY decay_score(1 - (embedding <=> {}), ts, note_type) DESC LIMIT 5",
        db.embedding(1)
    );
    let member = "USING (EXISTS (SELECT FROM members WHERE members.tenant = notes.tenant))";
    let cases = [
        ("USING (tenant >= 0)", "", Some("reads tenant, which")),
        ("USING (tenant >= 0)", "tenant,", None),
        ("USING (tenant >= 0)", "USING decay", Some("needs a sketch B-tree")),
        ("USING (tenant >= 0 AND id > 0)", "tenant,", Some("reads id, which")),
        ("USING (tenant >= 0) WITH CHECK (id > 0)", "tenant,", None),
        (member, "", Some("reads tenant, which")),
        (member, "tenant,", None),
        ("USING (meta ->> 'meta' = 'a')", "(meta ->> 'meta'),", None),
        ("USING (meta ->> 'meta' = 'a')", "(meta ->> 'other'),", Some("reads meta, which")),
        ("USING (id < (SELECT top_id()))", "id,", None),
        ("USING (id < top_id())", "id,", Some("public.top_id(), which is volatile")),
    ];
    let is_planned = |db: &mut Db| {
        db.run(&format!("SET ROLE {role}"));
        let plan = db.plan(&search);
        db.run("RESET ROLE");
        plan.contains("DecayScan")
    };
    for (policy, keys, finding) in cases {
        let index = match keys {
            "USING decay" => "USING decay (tenant, note_type, ts, embedding)".into(),
            _ => format!("({keys} note_type, ts, decay_sketch(embedding))"),
        };
        db.run(&format!(
            "BEGIN; CREATE POLICY seen ON notes {policy}; CREATE POLICY written ON notes FOR DELETE USING (meta IS NULL);
             CREATE INDEX ON notes {index}"
        ));
        assert_eq!(is_planned(&mut db), finding.is_none(), "{policy} {keys}");
        if let Some(finding) = finding {
            let fix = fix_for(&mut db, CHECK, finding);
            apply(&mut db, &fix.replace(" CONCURRENTLY", ""));
            assert!(is_planned(&mut db), "{fix}");
        }
        assert_eq!(db.rows(CHECK), [""; 0], "{policy} {keys}");
        db.run("ROLLBACK");
    }
}

#[test]
fn dates_of_history_are_no_mistake_in_1970() {
    let mut db = healthy();
    db.run("UPDATE notes SET ts = timestamptz '1970-01-15Z' + (id - 5) * interval '1 year' WHERE id < 10");
    assert_eq!(db.rows(CHECK), [""; 0]);
}

#[test]
fn table_that_inherits_needs_its_own_index() {
    let mut db = healthy();
    db.run("CREATE TABLE heir () INHERITS (notes)");
    let fix = fix_for(&mut db, CHECK, "public.heir inherits");
    apply(&mut db, &fix);
    assert_eq!(db.rows(CHECK), [""; 0]);
}

#[test]
fn fixes_run_on_broken_arrays_and_on_columns_that_cannot_change() {
    let mut db = Db::new();
    db.run("CREATE TABLE notes (ts timestamp, embedding real[]) PARTITION BY RANGE (ts); CREATE TABLE part PARTITION OF notes DEFAULT;
            INSERT INTO notes SELECT now(), unnest('{\"{}\", \"{0,0}\", \"{1,NaN}\", \"{1,NULL}\", \"{1,-Infinity}\", \"{3,4}\", NULL}'::text[])::real[];
            CREATE TABLE strict (ts date, embedding vector NOT NULL); CREATE VIEW days AS SELECT ts FROM strict;
            INSERT INTO strict VALUES ('infinity', '[0,0]')");
    for finding in ["length of about 5", "5 of 6 sampled rows have a zero vector", "no time zone"] {
        let fix = fix_for(&mut db, CHECK, finding);
        apply(&mut db, &fix);
    }
    assert_eq!(db.rows("SELECT embedding FROM notes WHERE embedding IS NOT NULL"), ["{0.6,0.8}"]);
    for finding in ["zero vector", "no time zone", "dated infinity"] {
        let fix = fix_for(&mut db, "SELECT * FROM decay_check('strict')", finding);
        assert_eq!(db.rows(&fix).len(), 1, "{fix}");
    }
}

#[test]
fn names_stay_names_in_the_fixes_of_an_index() {
    let mut db = healthy();
    let name = r#""x ON notes (id); CREATE TABLE marker (); --""#;
    db.run(&format!(
        "DROP INDEX sketches; CREATE INDEX {name} ON notes (tenant, note_type, ts, decay_sketch(embedding)) INCLUDE (id) WHERE id > 0;
         UPDATE pg_index SET indisvalid = false WHERE indexrelid = '{name}'::regclass"
    ));
    let fix = fix_for(&mut db, CHECK, "did not finish");
    apply(&mut db, &fix);
    db.run(
        "UPDATE notes SET embedding = l2_normalize(embedding + array_fill(0.6, ARRAY[32])::vector)",
    );
    let fix = fix_for(&mut db, CHECK, "has 4 bits");
    assert!(
        fix.ends_with("decay (tenant, note_type, ts, embedding) INCLUDE (id) WHERE (id > 0);"),
        "{fix}"
    );
    apply(&mut db, &fix);
    assert!(db.rows(CHECK).iter().all(|finding| !finding.contains("index")));
    assert_eq!(db.one("SELECT to_regclass('marker')"), "NULL");
}

#[test]
fn no_fix_touches_the_half_lives_of_another_table() {
    let mut db = healthy();
    let others = "SELECT * FROM decay_half_lives WHERE note_type IN ('acute_event', 'sleep_log', 'protocol') ORDER BY 1";
    let before = db.rows(others);
    db.run("UPDATE notes SET note_type = (ARRAY['protocols', 'other'])[1 + id % 2], ts = ts - interval '20 years'");
    let fixes = db.rows("SELECT fix FROM decay_check('notes')");
    assert_eq!(fixes.len(), 4, "{fixes:#?}");
    fixes.iter().for_each(|fix| apply(&mut db, fix));
    assert_eq!(db.rows(others), before);
}

#[test]
fn recency_that_drowns_similarity_is_seen_at_any_alpha_and_blend() {
    let mut db = Db::new();
    db.topical_notes(5000, "random() * 1000");
    db.run("UPDATE notes SET ts = now() - (now() - ts) * 5, note_type = NULL");
    let check = format!("{CHECK} WHERE finding NOT LIKE '%index%'");
    let policies = [
        (r#"{"alpha": 0, "blend": "product", "default_half_life_hours": 554.5}"#, true),
        (r#"{"alpha": 0, "blend": "sum"}"#, true),
        (r#"{"alpha": 0.3, "default_half_life_hours": 200}"#, true),
        (r#"{"alpha": 0.9, "default_half_life_hours": 720, "default_curve": "reciprocal"}"#, false),
        (r#"{"alpha": 1}"#, false),
    ];
    for (policy, drowns) in policies {
        db.run(&format!("SELECT decay_apply('{policy}')"));
        if drowns {
            assert!(db.one(&check).contains("decay_suggest"));
            let fix = fix_for(&mut db, &check, "recency drowns similarity");
            apply(&mut db, &fix);
        }
        assert_eq!(db.rows(&check), [""; 0], "{policy}");
    }
}

#[test]
fn both_functions_take_expressions_and_tenants_from_the_index() {
    let mut db = Db::new();
    db.topical_notes(900, crate::suggest::PASSING);
    db.run("UPDATE notes SET tenant = id % 2;
            CREATE TABLE store AS SELECT tenant AS collection, jsonb_build_object('at', ts, 'kind', note_type) AS meta, embedding::vector AS v FROM notes;
            INSERT INTO store VALUES (9, '{\"at\": \"never\"}', '[1]');
            CREATE INDEX ON store (collection, (meta ->> 'kind'), decay_timestamp(meta ->> 'at'), decay_sketch(v)) WHERE collection < 9");
    let report = db.json("SELECT decay_suggest('store')");
    assert_eq!(report, db.json("SELECT decay_suggest('notes', tenant => 'tenant')"));
    assert_ne!(report, db.json("SELECT decay_suggest('store', tenant => NULL)"));
    db.run("SELECT decay_apply(decay_suggest('store') -> 'policy'); INSERT INTO store VALUES (0, '{}', NULL)");
    let check = "SELECT * FROM decay_check('store')";
    for (finding, rows) in
        [("\"note\" has no half-life", 0), ("1 of 901 sampled rows have a NULL time", 1)]
    {
        let fix = fix_for(&mut db, check, finding);
        assert_eq!(db.rows(&fix).len(), rows);
    }
    assert_eq!(db.rows(check).len(), 1, "{:#?}", db.rows(check));
}

#[test]
fn works_on_any_names_and_kinds_of_table() {
    let mut db = Db::new();
    db.run(r#"CREATE TABLE "a'; b" ("When" timestamptz, "%s" halfvec(2), j json) PARTITION BY RANGE ("When"); CREATE TABLE part PARTITION OF "a'; b" DEFAULT"#);
    let check = r#"SELECT fix FROM decay_check('"a''; b"', 'when', NULL, '%s')"#;
    let fixes = db.rows(check);
    assert!(fixes.len() == 2 && fixes[0].contains("CONCURRENTLY ON public.part"), "{fixes:?}");
    fixes.iter().for_each(|fix| apply(&mut db, fix));
    db.run(r#"INSERT INTO "a'; b" VALUES (now(), '[1,0]')"#);
    assert_eq!(db.rows(check), [""; 0]);
    assert_eq!(db.one("SELECT count(*) FROM pg_indexes WHERE tablename = 'part'"), "1");
    db.run("CREATE TABLE plain (LIKE part)");
    db.refuses("SELECT decay_check('plain')", "42703", "no column \"ts\"");
    db.refuses("SELECT decay_check('part', 'j', NULL, '%s')", "42804", "\"j\" has type json");
    db.refuses("SELECT decay_check('part', 'When', NULL, 'j')", "42804", "\"j\" has type json");
}
