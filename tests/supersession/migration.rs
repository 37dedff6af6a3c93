//! Tables that pg_decay 0.1.0 tracked: before the update, through it, and from a dump.

use super::ddl::partitioned;
use super::{TABLE, TRACK, WRONG, insert, tracked};
use crate::support::Db;
use crate::upgrades::released;

const UPDATE: &str = "ALTER EXTENSION pg_decay UPDATE";

/// Partitions as 0.1.0 could leave them: the one row left is superseded by a row that is gone.
fn stale_partitions() -> Db {
    let mut db = partitioned(released("0.1.0"));
    assert_eq!(db.latest_after(&insert(3, "'a'", 25, "2")), "3");
    db.run("TRUNCATE late");
    assert_eq!(db.rows(WRONG), ["1"]);
    db
}

fn assert_is_settled_and_follows_ddl(db: &mut Db) {
    assert_eq!(db.latest_after(""), "1");
    assert_eq!(db.latest_after(&insert(2, "'a'", 20, "NULL")), "2");
    assert_eq!(db.restored().latest_after("TRUNCATE late"), "1");
    assert_eq!(db.latest_after("TRUNCATE late"), "1");
}

#[test]
fn update_works_tracked_tables_out_afresh() {
    let mut db = stale_partitions();
    let indexes = "SELECT indexrelid FROM pg_index WHERE indrelid = 'notes'::regclass ORDER BY 1";
    let before = db.rows(indexes);
    assert_eq!(db.rows(&format!("{UPDATE}; {indexes}")), before);
    assert_is_settled_and_follows_ddl(&mut db);
}

#[test]
fn dump_of_the_old_version_is_taken_over_when_it_is_restored() {
    assert_is_settled_and_follows_ddl(&mut stale_partitions().restored());
}

#[test]
fn dump_of_the_old_version_takes_the_primary_key_that_replaced_the_tracked_one() {
    let mut db = released("0.1.0");
    db.run("CREATE TABLE t (id int PRIMARY KEY, rank int, topic text, ts date); SELECT decay_track_supersession('t', key => '{topic}');
            INSERT INTO t VALUES (1, 2, 'dose', '2026-01-01'), (2, 1, 'dose', '2026-01-01');
            ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (rank)");
    assert_eq!(db.restored().rows("SELECT id FROM t WHERE superseded_at IS NULL"), ["1"]);
}

#[test]
fn old_functions_track_and_untrack_with_the_new_library() {
    let mut db = tracked(released("0.1.0"));
    assert_eq!(db.latest_after("INSERT INTO notes SELECT i, 1, 'a', now(), nullif(i - 1, 0) FROM generate_series(1, 99) i"), "99");
    assert_eq!(db.latest_after(&format!("DELETE FROM notes WHERE id > 5; {TRACK}")), "5");
    db.run(
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (body = '')",
    );
    db.refuses("DELETE FROM notes", "55000", "tests body");
    db.run("SELECT decay_untrack_supersession('notes'); DELETE FROM notes");
}

#[test]
fn links_work_at_each_stage_where_the_primary_key_starts_with_the_time() {
    let mut db = released("0.1.0");
    db.run(&format!(
        "{}; ALTER TABLE notes ADD PRIMARY KEY (ts, id); {TRACK}",
        TABLE.replace(" PRIMARY KEY", "")
    ));
    assert_eq!(
        db.latest_after(&[insert(1, "NULL", 1, "NULL"), insert(2, "NULL", 2, "1")].join(";")),
        "2"
    );
    let restored = db.restored();
    db.run(UPDATE);
    for mut db in [restored, db] {
        assert_eq!(db.one("SELECT count(*) FROM pg_indexes WHERE tablename = 'notes' AND indexdef LIKE '%(id)'"), "1");
        assert_eq!(db.latest_after(&insert(3, "NULL", 3, "2")), "3");
    }
}

/// `notes` is tracked by a key that lacks its policy's column, and `parent` has a child.
fn unkeepable() -> Db {
    let mut db = tracked(released("0.1.0"));
    db.run(&format!(
        "{}; ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (body = '');
         CREATE TABLE parent (id int PRIMARY KEY, k int, ts date); SELECT decay_track_supersession('parent', key => '{{k}}');
         CREATE TABLE child () INHERITS (parent)",
        [1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";")
    ));
    db
}

#[test]
fn update_names_each_table_that_it_must_refuse_and_changes_nothing() {
    let mut db = unkeepable();
    let before = db.rows("TABLE notes");
    let message = db.fails(UPDATE, "55000", "cannot be kept right").message().to_owned();
    for part in [
        "public.notes tests body",
        "ARRAY['patient', 'topic', 'body']",
        "public.parent, which has child tables",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(db.rows("TABLE notes"), before);
    db.run(&format!("SELECT decay_untrack_supersession('parent'); SELECT decay_track_supersession('notes', key => '{{topic,body}}'); {UPDATE}"));
    assert_eq!(
        db.rows("UPDATE notes SET body = ''; SELECT id FROM notes WHERE superseded_at IS NULL"),
        ["2"]
    );
}

#[test]
fn restore_keeps_the_rows_and_policies_of_a_table_that_must_be_refused() {
    let mut original = unkeepable();
    let mut db = original.restored();
    let state = "TABLE notes; SELECT relrowsecurity, polname FROM pg_policy JOIN pg_class c ON c.oid = polrelid";
    assert_eq!(db.rows(state), original.rows(state));
    db.refuses("DELETE FROM notes", "55000", "tests body");
    db.run("SELECT decay_track_supersession('notes', key => '{topic,body}'); DELETE FROM notes");
}

#[test]
fn restore_keeps_row_security_where_the_primary_key_starts_with_the_time() {
    let mut db = released("0.1.0");
    db.run(&format!(
        "{}; ALTER TABLE notes ADD PRIMARY KEY (ts, id), ENABLE ROW LEVEL SECURITY; {TRACK}; CREATE POLICY own ON notes USING (body = '')",
        TABLE.replace(" PRIMARY KEY", "")
    ));
    let state = "SELECT relrowsecurity FROM pg_policy JOIN pg_class c ON c.oid = polrelid";
    assert_eq!(db.restored().rows(state), ["t"]);
}

#[test]
fn update_runs_a_tables_triggers_as_its_owner() {
    let mut db = released("0.1.0");
    let role = db.role();
    db.run(&format!(
        "GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}; {TABLE}; {TRACK}; CREATE TABLE seen (who name);
         ALTER TABLE notes DISABLE TRIGGER USER; INSERT INTO notes (id, superseded_at) VALUES (1, now()); ALTER TABLE notes ENABLE TRIGGER USER;
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (current_user); RETURN NEW; END';
         CREATE TRIGGER note BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION note(); RESET ROLE"
    ));
    assert_eq!(db.latest_after(UPDATE), "1");
    assert_eq!(db.one("TABLE seen"), role);
}
