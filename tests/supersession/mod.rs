//! Supersession by key and by link, one writer at a time.

mod ddl;
mod documents;
pub mod load;
mod migration;
mod random;
mod replication;
mod rights;
mod scale;

use crate::generator::ranking;
use crate::support::{Db, NOW};

const TABLE: &str = "CREATE TABLE notes (id bigint PRIMARY KEY, patient int, topic text, ts timestamptz, replaces int, body text)";
pub const TRACK: &str = "SELECT decay_track_supersession('notes', ts => 'ts', key => ARRAY['patient', 'topic'], link => 'replaces')";

/// The ids whose `superseded_at` differs from one that is worked out from scratch.
pub const WRONG: &str = "SELECT id FROM (
        SELECT id, superseded_at, least(
            CASE WHEN (patient, topic, ts) IS NOT NULL THEN lead(ts) OVER (PARTITION BY patient, topic ORDER BY ts, id) END, linked_at) AS expected
        FROM notes LEFT JOIN (SELECT replaces AS id, min(ts) AS linked_at FROM notes GROUP BY 1) links USING (id)) checked
    WHERE superseded_at IS DISTINCT FROM expected";

pub fn tracked(mut db: Db) -> Db {
    db.run(&format!("{TABLE}; {TRACK}"));
    db
}

fn insert(id: u32, topic: &str, day: u32, replaces: &str) -> String {
    format!("INSERT INTO notes VALUES ({id}, 1, {topic}, '2026-01-{day}', {replaces})")
}

impl Db {
    /// Runs `sql`, checks every row, and returns the ids of the latest versions.
    #[track_caller]
    fn latest_after(&mut self, sql: &str) -> String {
        self.run(sql);
        assert_eq!(self.rows(WRONG), [""; 0], "{sql}");
        self.rows("SELECT id FROM notes WHERE superseded_at IS NULL ORDER BY id").join(" ")
    }
}

#[test]
fn correction_hides_the_better_worded_original_but_not_in_the_past() {
    let mut db = Db::indexed(3000, 2);
    db.run(&format!(
        "ALTER TABLE notes ADD topic text; UPDATE notes SET embedding = '[-1,0]', ts = CASE WHEN id > 3 THEN ts END;
         INSERT INTO notes VALUES (-1, 0, 'protocol', {NOW} - interval '90 days', '[0.95,0.31225]', 'dose'),
             (-2, 0, 'protocol', {NOW} - interval '30 days', '[0.6,0.8]', 'dose');
         SELECT decay_track_supersession('notes', key => '{{topic}}'); ANALYZE notes"
    ));
    let top = |filter: &str| {
        format!(
            "SELECT id FROM notes WHERE {filter} ORDER BY {} DESC, id LIMIT 2",
            ranking("'[1,0]'", "")
        )
    };
    assert_eq!(db.same_rows(&top("true")), ["-1", "-2"]);
    let as_of = |days| format!("decay_current(ts, superseded_at, {NOW} - interval '{days} days')");
    for (filter, best, other) in [
        ("superseded_at IS NULL".to_owned(), "-2", "-1"),
        (as_of(60), "-1", "-2"),
        (as_of(30), "-2", "-1"),
    ] {
        let rows = db.same_rows(&top(&filter));
        assert!(rows[0] == best && rows[1] != other, "{filter}: {rows:?}");
    }
    assert_eq!(db.same_rows(&top(&as_of(400))), ["1", "2"]);
    assert!(db.counter(&top(&as_of(400)), "Entries Read") < 10);
    db.refuses("SELECT decay_current(now(), NULL, NULL)", "22004", "as_of");
}

#[test]
fn latest_versions_come_from_a_partial_sketch_index() {
    let mut db = Db::new();
    db.notes(3000, 16);
    db.run("UPDATE notes SET tenant = id / 2; SELECT decay_track_supersession('notes', key => '{tenant}');
            CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)) WHERE superseded_at IS NULL; ANALYZE notes");
    let query = format!(
        "SELECT id FROM notes WHERE superseded_at IS NULL ORDER BY {} DESC LIMIT 10",
        ranking(&db.embedding(2), "")
    );
    db.run(crate::generator::FORCE);
    db.await_rows(&format!("SELECT EXISTS ({query})"), &["t"]);
    assert!(db.rows(&query).iter().all(|id| id == "3000" || id.parse::<i32>().unwrap() % 2 == 1));
}

#[test]
fn rows_without_a_shared_key_or_link_both_stay() {
    let mut db = tracked(Db::new());
    let rows = [
        insert(1, "'a'", 1, "NULL"),
        insert(2, "'b'", 2, "NULL"),
        insert(3, "NULL", 3, "NULL"),
        insert(4, "NULL", 4, "NULL"),
    ];
    assert_eq!(
        db.latest_after(&format!("{}; INSERT INTO notes VALUES (5, 1, 'a', NULL)", rows.join(";"))),
        "1 2 3 4 5"
    );
}

#[test]
fn versions_may_arrive_in_any_order_and_predecessors_come_back() {
    let mut db = tracked(Db::new());
    assert_eq!(db.latest_after(&[3, 1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";")), "3");
    assert_eq!(db.latest_after("DELETE FROM notes WHERE id = 3"), "2");
    assert_eq!(db.latest_after("UPDATE notes SET ts = '2026-01-02' WHERE id = 1"), "2");
    assert_eq!(db.latest_after("UPDATE notes SET id = 7 WHERE id = 1"), "7");
    assert_eq!(db.latest_after("UPDATE notes SET topic = 'b' WHERE id = 7"), "2 7");
    assert_eq!(
        db.latest_after(&format!(
            "{} ON CONFLICT (id) DO UPDATE SET topic = 'a'",
            insert(7, "'a'", 1, "NULL")
        )),
        "7"
    );
    assert_eq!(
        db.latest_after(
            "UPDATE notes SET superseded_at = CASE WHEN superseded_at IS NULL THEN now() END"
        ),
        "7"
    );
    assert_eq!(db.latest_after("INSERT INTO notes (id, superseded_at) VALUES (8, now())"), "7 8");
    assert_eq!(db.latest_after("MERGE INTO notes USING (VALUES (7)) s (id) ON notes.id = s.id WHEN MATCHED THEN UPDATE SET ts = NULL"), "2 7 8");
}

#[test]
fn correction_in_the_same_transaction_shows_at_once() {
    let mut db = tracked(Db::new());
    let sql = "BEGIN; INSERT INTO notes VALUES (2, 1, 'a', now()); INSERT INTO notes VALUES (1, 1, 'a', clock_timestamp())";
    assert_eq!(db.latest_after(sql), "1");
}

#[test]
fn time_that_a_before_trigger_changes_is_noticed() {
    let mut db = tracked(Db::new());
    db.run(&[1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";"));
    db.run("CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.ts = now(); RETURN NEW; END $$;
            CREATE TRIGGER touch BEFORE UPDATE OF body ON notes FOR EACH ROW EXECUTE FUNCTION touch()");
    assert_eq!(db.latest_after("UPDATE notes SET body = 'edited' WHERE id = 1"), "1");
}

#[test]
fn links_retire_their_targets_and_bad_ones_are_refused() {
    let mut db = tracked(Db::new());
    assert_eq!(
        db.latest_after(
            &[insert(1, "NULL", 1, "NULL"), insert(2, "NULL", 2, "1"), insert(3, "NULL", 3, "2")]
                .join(";")
        ),
        "3"
    );
    db.refuses(&insert(4, "NULL", 4, "4"), "23514", "cycle");
    db.refuses("UPDATE notes SET replaces = 3 WHERE id = 1", "23514", "id = 1 into a cycle");
    db.refuses(
        "INSERT INTO notes (id, ts, replaces) VALUES (5, now(), 6), (6, now(), 5)",
        "23514",
        "cycle",
    );
    db.refuses("UPDATE notes SET ts = NULL WHERE id = 2", "23514", "no time");
    db.refuses(&insert(4, "NULL", 4, "99"), "23503", "id = 99");
    assert_eq!(db.latest_after("DELETE FROM notes WHERE id = 2"), "1 3");
    db.refuses(&insert(2, "NULL", 2, "3"), "23514", "cycle");
    assert_eq!(db.latest_after(&insert(2, "NULL", 2, "NULL")), "1 3");
    assert_eq!(db.latest_after("UPDATE notes SET replaces = 1 WHERE id = 3; INSERT INTO notes VALUES (1e10, 1, NULL, now())"), "2 3 10000000000");
}

#[test]
fn existing_rows_are_filled_or_their_bad_links_refused() {
    let mut db = Db::new();
    db.run(&format!("{TABLE}; INSERT INTO notes SELECT i, i % 3, 'a', {NOW} + i % 7 * interval '1 day', nullif(i % 5, 0) FROM generate_series(1, 200) i"));
    db.refuses(TRACK, "23514", "cycle");
    db.run(
        "UPDATE notes SET replaces = NULL WHERE id < 5; UPDATE notes SET ts = NULL WHERE id = 6",
    );
    db.refuses(TRACK, "23514", "id = 6");
    db.run("UPDATE notes SET replaces = NULL WHERE id = 6");
    db.refuses(TRACK, "23514", "later version of its own key");
    let latest = db.latest_after(&format!("UPDATE notes SET topic = id WHERE id < 5; {TRACK}"));
    let objects = "SELECT indexrelid FROM pg_index WHERE indrelid = 'notes'::regclass UNION ALL SELECT oid FROM pg_trigger ORDER BY 1";
    let before = db.rows(objects);
    assert_eq!((db.latest_after(TRACK), db.rows(objects)), (latest, before));
}

#[test]
fn large_copy_takes_no_locks_of_shared_memory() {
    let mut db = tracked(Db::new());
    db.run("BEGIN");
    let mut copy = db.copy_in("COPY notes (id, patient, topic, ts, replaces) FROM STDIN").unwrap();
    for id in (1..=15_000).rev() {
        let link = if id > 1 && id < 5000 { (id - 1).to_string() } else { "\\N".into() };
        std::io::Write::write_all(
            &mut copy,
            format!("{id}\t{}\ta\t2026-01-01\t{link}\n", id.min(10_000)).as_bytes(),
        )
        .unwrap();
    }
    copy.finish().unwrap();
    assert!(db.float("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()") < 30.0);
    assert_eq!(db.latest_after("COMMIT").split(' ').count(), 5002);
}

#[test]
fn partitions_are_tracked_however_rows_reach_them() {
    let mut db = Db::new();
    db.run(&format!(
        "{} PARTITION BY RANGE (ts); CREATE TABLE early PARTITION OF notes FOR VALUES FROM (MINVALUE) TO ('2026-01-10'); {TRACK};
         CREATE TABLE late (body text, superseded_at timestamptz, replaces int, ts timestamptz NOT NULL, topic text, patient int, id bigint NOT NULL);
         ALTER TABLE notes ATTACH PARTITION late DEFAULT",
        TABLE.replace(" PRIMARY KEY", "").replace("body text", "body text, PRIMARY KEY (id, ts)")
    ));
    assert_eq!(
        db.latest_after(&format!(
            "{}; INSERT INTO late (id, patient, topic, ts) VALUES (2, 1, 'a', '2026-01-20')",
            insert(1, "'a'", 1, "NULL")
        )),
        "2"
    );
    assert_eq!(db.latest_after("UPDATE notes SET ts = '2026-01-25' WHERE id = 1"), "1");
    assert_eq!(db.latest_after(&insert(3, "NULL", 2, "1")), "3");
    assert_eq!(db.restored().latest_after("DELETE FROM early"), "1");
}

#[test]
fn tracking_survives_renames_dump_and_restore_under_any_name() {
    let mut db = Db::new();
    db.run(r#"CREATE EXTENSION citext; CREATE SCHEMA "a'b"; CREATE TABLE "a'b"."x""; --" ("%s" uuid PRIMARY KEY DEFAULT gen_random_uuid(), "When" date, "é $1" citext);
              SELECT decay_track_supersession('"a''b"."x""; --"', ' WHEN ', ARRAY['"é $1"']);
              SET search_path = ''; INSERT INTO "a'b"."x""; --" ("When", "é $1") VALUES ('2026-01-01', 'Dose'), ('2026-01-02', 'DOSE');
              ALTER TABLE "a'b"."x""; --" RENAME TO t; ALTER TABLE "a'b".t RENAME "é $1" TO k; ALTER TABLE "a'b".t RENAME "When" TO day"#);
    let check = r#"INSERT INTO "a'b".t (day, k) VALUES ('2026-01-03', 'dose'); SELECT day, superseded_at FROM "a'b".t ORDER BY 1"#;
    let expected = ["2026-01-01|2026-01-02", "2026-01-02|2026-01-03", "2026-01-03|NULL"];
    assert_eq!(db.restored().rows(check), expected);
    assert_eq!(db.rows(check), expected);
    db.run(r#"DROP TABLE "a'b".t"#);
}

#[test]
fn bad_arguments_are_named() {
    let mut db = Db::new();
    db.run(&format!(
        r#"{TABLE}; ALTER TABLE notes ADD meta json, ADD "Ab" int, ADD "AB" int; CREATE VIEW v AS TABLE notes; CREATE TABLE keyless (ts timestamptz);
           CREATE TABLE own AS SELECT 1 AS id, now() AS ts, now() AS superseded_at; ALTER TABLE own ADD PRIMARY KEY (id)"#
    ));
    let cases = [
        ("'notes'", "22023", "neither key nor link"),
        ("'notes', 'at', '{topic}'", "42703", "no column \"at\""),
        ("'notes', key => '{topic,nope}'", "42703", "no column \"nope\""),
        ("'notes', key => '{ab}'", "42702", "several columns"),
        ("'notes', key => '{NULL}'", "22004", "key"),
        ("'notes', 'body', '{topic}'", "42804", "\"body\" has type text"),
        ("'notes', key => '{meta}'", "42804", "\"meta\" has type json"),
        ("'notes', link => 'body'", "42804", "\"body\""),
        ("'v', key => '{topic}'", "42809", "not a table"),
        ("'keyless', key => '{ts}'", "55000", "no primary key"),
        ("'own', key => '{id}'", "42701", "superseded_at"),
    ];
    for (arguments, code, message) in cases {
        db.refuses(&format!("SELECT decay_track_supersession({arguments})"), code, message);
    }
    db.refuses(
        &format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {TRACK}"),
        "25000",
        "repeatable read",
    );
}

#[test]
fn untracking_restores_the_table_and_spares_what_uses_the_column() {
    let mut db = Db::new();
    let state = "TABLE notes; SELECT count(*) FROM pg_index WHERE indrelid = 'notes'::regclass; SELECT count(*) FROM pg_trigger; TABLE _decay_locks";
    db.run(&format!("{TABLE}; {}", insert(1, "'a'", 1, "NULL")));
    let before = db.rows(state);
    db.run(&format!("{TRACK}; {}; DELETE FROM notes WHERE id = 2", insert(2, "'a'", 2, "NULL")));
    db.run(
        "SELECT decay_untrack_supersession('notes'); SELECT decay_untrack_supersession('notes')",
    );
    assert_eq!(db.rows(state), before);

    db.run(&format!(
        "{TRACK}; {}; CREATE INDEX mine ON notes (ts) WHERE superseded_at IS NULL",
        insert(2, "'a'", 2, "NULL")
    ));
    db.run(&format!(
        "SELECT decay_untrack_supersession('notes'); {}; REINDEX INDEX mine",
        insert(3, "'a'", 3, "NULL")
    ));
    assert_eq!(db.latest_after(TRACK), "3");
}

#[test]
fn writers_cannot_retire_or_detect_rows_that_are_hidden_from_them() {
    let mut db = tracked(Db::new());
    let role = db.role();
    db.run(&format!(
        "INSERT INTO notes VALUES (1, 2, 'a', '2026-01-01'), (2, 1, 'fixed', '2026-01-01'); GRANT SELECT, INSERT, UPDATE ON notes TO {role};
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (patient = 1);
         CREATE POLICY fixed ON notes AS RESTRICTIVE FOR UPDATE USING (topic <> 'fixed'); SET ROLE {role}"
    ));
    db.refuses(TRACK, "42501", "must be owner");
    db.refuses("SELECT decay_untrack_supersession('notes')", "42501", "must be owner");
    db.fails("TABLE _decay_locks", "42501", "permission denied");
    let [hidden, missing] = ["1", "9"].map(|id| {
        db.fails(&insert(3, "NULL", 3, id), "23503", "names no row").message().replace(id, "")
    });
    assert_eq!(hidden, missing);
    db.refuses(&insert(3, "'fixed'", 3, "NULL"), "42501", "cannot update superseded_at");
    assert_eq!(
        db.latest_after(&format!(
            "{}; {}; RESET ROLE",
            insert(3, "'a'", 3, "NULL"),
            insert(4, "'a'", 4, "NULL")
        )),
        "1 2 4"
    );
}

#[test]
fn trigger_that_stamps_every_update_is_refused_before_it_loses_a_time() {
    let mut db = Db::new();
    db.run(&format!(
        "{TABLE}; {}; {}; CREATE TABLE audit (id bigint);
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (NEW.id); NEW.ts = now(); RETURN NEW; END $$;
         CREATE TRIGGER touch BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION touch()",
        insert(1, "'a'", 1, "NULL"),
        insert(2, "'a'", 2, "NULL")
    ));
    db.refuses(TRACK, "55000", "a trigger changes ts");
    assert_eq!(db.one("SELECT max(ts)::date FROM notes"), "2026-01-02");
    db.run("CREATE OR REPLACE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$");
    assert_eq!((db.latest_after(TRACK), db.one("TABLE audit")), ("2".into(), "1".into()));
    db.run("ALTER TABLE notes ADD CONSTRAINT pinned CHECK (id <> 2 OR superseded_at IS NULL)");
    assert_eq!(
        db.fails(&insert(3, "'a'", 3, "NULL"), "23514", "pinned").constraint(),
        Some("pinned")
    );
}

#[test]
fn cascade_that_cannot_see_the_predecessor_fails_and_forced_security_allows_tracking() {
    let mut db = Db::new();
    let role = db.role();
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}; CREATE TABLE sources (body text PRIMARY KEY); INSERT INTO sources VALUES ('s');
         {TABLE}; ALTER TABLE notes ADD FOREIGN KEY (body) REFERENCES sources ON DELETE CASCADE;
         INSERT INTO notes VALUES (1, 2, 'a', '2026-01-01', NULL, NULL), (2, 2, 'a', '2026-01-02', NULL, 's');
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (patient = 1); {TRACK}; {TRACK}"
    ));
    db.refuses("DELETE FROM sources", "42501", "cannot update superseded_at");
    assert_eq!(db.latest_after("RESET ROLE"), "2");
}

#[test]
fn domains_collations_and_repeated_ids() {
    let mut db = Db::new();
    db.run(r#"CREATE TYPE kind AS ENUM ('a'); CREATE DOMAIN topic AS kind; CREATE DOMAIN code AS char(3) COLLATE "C"; CREATE DOMAIN moment AS timestamptz;
              CREATE TABLE t (id code COLLATE "POSIX", topic topic, ts moment, price money DEFAULT 1, other code, prev code COLLATE "POSIX", PRIMARY KEY (id, ts));
              SELECT decay_track_supersession('t', key => '{topic,price}', link => 'prev');
              INSERT INTO t VALUES ('one', 'a', '2026-01-01'), ('two', 'a', '2026-01-02'); INSERT INTO t (id, ts, prev) VALUES ('six', '2026-01-03', 'two')"#);
    assert_eq!(db.rows("SELECT id FROM t WHERE superseded_at IS NULL"), ["six"]);
    db.refuses(
        "INSERT INTO t (id, ts) VALUES ('one', '2026-02-01')",
        "23514",
        "several rows have id = one",
    );
    db.refuses("SELECT decay_track_supersession('t', link => 'other')", "42P21", "collation");
}
