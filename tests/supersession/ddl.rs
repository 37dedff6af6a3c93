//! DDL on a tracked table is followed or refused.

use super::{TABLE, TRACK, insert, tracked};
use crate::support::{Db, server_with, skip};

/// Partitions `early`, up to 10 January, and `late`, with one version in each.
pub fn partitioned(mut db: Db) -> Db {
    db.run(&format!(
        "{} PARTITION BY RANGE (ts); CREATE TABLE early PARTITION OF notes FOR VALUES FROM (MINVALUE) TO ('2026-01-10'); {TRACK};
         CREATE TABLE late PARTITION OF notes FOR VALUES FROM ('2026-01-10') TO (MAXVALUE); {}; {}",
        TABLE.replace(" PRIMARY KEY", "").replace("body text", "body text, PRIMARY KEY (id, ts)"),
        insert(1, "'a'", 1, "NULL"),
        insert(2, "'a'", 20, "NULL")
    ));
    db
}

#[test]
fn predecessor_returns_when_its_successors_partition_goes() {
    let original = partitioned(Db::new());
    for mut db in [original.restored(), original] {
        for removal in [
            "TRUNCATE late",
            "DROP TABLE late",
            "ALTER TABLE notes DETACH PARTITION late",
            "CREATE SCHEMA s; ALTER TABLE late SET SCHEMA s; DROP SCHEMA s CASCADE",
        ] {
            for level in ["READ COMMITTED", "REPEATABLE READ"] {
                assert_eq!(
                    db.latest_after(&format!("BEGIN ISOLATION LEVEL {level}; {removal}")),
                    "1"
                );
                assert_eq!(db.latest_after("ROLLBACK"), "2");
            }
        }
        db.refuses("ALTER TABLE notes DETACH PARTITION late CONCURRENTLY", "0A000", "concurrently");
        db.refuses("ALTER TABLE late SET UNLOGGED", "0A000", "unlogged");
        assert_eq!(db.latest_after("TRUNCATE notes"), "");
    }
}

/// Dumps `db`, and restores it into `copy` with some options of pg_restore.
fn restore(db: &Db, copy: &Db, options: &[&str]) {
    let file = format!("{}.dump", db.name);
    cluster::run(db.cluster.tool("pg_dump").args(["-Fc", "-f", &file, &db.name])).unwrap();
    cluster::run(db.cluster.tool("pg_restore").args(options).args([
        "--exit-on-error",
        "-d",
        &copy.name,
        &file,
    ]))
    .unwrap();
}

#[test]
fn parallel_data_only_and_clean_restores_keep_tracking() {
    let (mut db, mut copy) = (partitioned(Db::new()), Db::bare(""));
    db.run(&format!(
        "{}; DELETE FROM notes WHERE id = 1; DELETE FROM decay_half_lives",
        insert(3, "'a'", 2, "1")
    ));
    for options in [&["--jobs=4"][..], &["--data-only"], &["--data-only", "--disable-triggers"]] {
        restore(&db, &copy, options);
        assert_eq!(copy.latest_after(""), "2");
        assert_eq!(copy.latest_after("TRUNCATE late"), "3");
        copy.run("TRUNCATE notes");
    }
    let mut db = tracked(Db::new());
    restore(&db, &db, &["--clean"]);
    assert_eq!(db.latest_after(&[1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";")), "2");
}

#[test]
fn partition_that_is_added_under_the_settings_of_a_dump_is_followed() {
    let mut db = partitioned(Db::new());
    db.run("DROP TABLE late; SET check_function_bodies = off; SET row_security = off; CREATE TABLE late PARTITION OF notes DEFAULT");
    assert_eq!(db.latest_after(&insert(2, "'a'", 20, "NULL")), "2");
    assert_eq!(db.latest_after("TRUNCATE late"), "1");
}

#[test]
fn settings_of_a_dump_leave_no_wrong_value_in_silence() {
    let mut db = Db::new();
    db.run("SET check_function_bodies = off; SET row_security = off;
            CREATE TABLE t (id int PRIMARY KEY, rank int NOT NULL, topic text, ts date); SELECT decay_track_supersession('t', key => '{topic}');
            INSERT INTO t VALUES (1, 2, 'dose', '2026-01-01'), (2, 1, 'dose', '2026-01-01'); CREATE TABLE other (LIKE t)");
    db.refuses("CREATE TABLE child () INHERITS (t)", "0A000", "child tables");
    db.refuses("ALTER TABLE other INHERIT t", "0A000", "child tables");
    db.refuses("ALTER TABLE t DROP CONSTRAINT t_pkey", "55000", "no primary key");
    let current = "SELECT id FROM t WHERE superseded_at IS NULL";
    assert_eq!(
        db.rows(&format!(
            "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (rank); {current}"
        )),
        ["1"]
    );

    db.run("DROP TRIGGER decay_supersession_update ON t; RESET ALL");
    db.refuses("UPDATE t SET topic = id", "55000", "incomplete");
    db.run("SET check_function_bodies = off; SET row_security = off; DROP TRIGGER decay_supersession ON t");
    let warning = "WARNING:  supersession needs the triggers and tracked columns of public.t\n";
    assert!(db.cluster.log().matches(warning).count() >= 2);
}

#[test]
fn concurrent_ddl_that_supersession_does_not_need_passes() {
    let mut db = tracked(Db::new());
    db.run("CREATE INDEX mine ON notes (body); CREATE TABLE other (id int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF other FOR VALUES IN (1)");
    for sql in [
        "DROP INDEX CONCURRENTLY mine",
        "REINDEX TABLE CONCURRENTLY notes",
        "ALTER TABLE other DETACH PARTITION one CONCURRENTLY",
    ] {
        db.run(sql);
    }
    assert_eq!(db.latest_after(&[1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";")), "2");
}

#[test]
fn attached_rows_take_their_places_and_their_links_are_checked() {
    let mut db = partitioned(Db::new());
    let attach =
        "ALTER TABLE notes ATTACH PARTITION late FOR VALUES FROM ('2026-01-10') TO (MAXVALUE)";
    db.run("ALTER TABLE notes DETACH PARTITION late; INSERT INTO late VALUES (3, 1, 'a', '2026-01-15', 3)");
    assert_eq!(db.one("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'late'::regclass"), "0");
    db.refuses(attach, "23514", "cycle");
    assert_eq!(db.latest_after(&format!("UPDATE late SET replaces = NULL; {attach}")), "2");
    assert_eq!(db.latest_after("TRUNCATE late"), "1");
    db.run("SELECT decay_untrack_supersession('notes')");
    assert_eq!(db.one("SELECT count(*) FROM pg_trigger"), "0");
}

#[test]
fn partition_ddl_waits_for_a_writer_and_sees_its_rows() {
    let mut db = partitioned(Db::new());
    let mut other = db.session();
    db.run(&format!("BEGIN; {}", insert(3, "'a'", 5, "NULL")));
    let truncating = std::thread::spawn(move || other.run("TRUNCATE late"));
    db.await_blocking();
    db.run("COMMIT");
    truncating.join().unwrap();
    assert_eq!(db.latest_after(""), "3");
}

#[test]
fn row_with_a_dangling_link_moves_to_another_partition() {
    let mut db = partitioned(Db::new());
    assert_eq!(
        db.latest_after(&format!("{}; DELETE FROM notes WHERE id = 1", insert(3, "NULL", 2, "1"))),
        "2 3"
    );
    assert_eq!(db.latest_after("UPDATE notes SET ts = '2026-01-25' WHERE id = 3"), "2 3");
}

#[test]
fn new_primary_key_orders_equal_times_and_none_is_refused() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id int PRIMARY KEY, tenant int NOT NULL, topic text, ts date); SELECT decay_track_supersession('t', key => '{topic}');
            INSERT INTO t VALUES (1, 2, 'dose', '2026-01-01'), (2, 1, 'dose', '2026-01-01')");
    db.refuses("ALTER TABLE t DROP CONSTRAINT t_pkey", "55000", "no primary key");
    let current = "SELECT id, topic FROM t WHERE superseded_at IS NULL ORDER BY 2";
    assert_eq!(db.rows(current), ["2|dose"]);
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tenant, id); INSERT INTO t VALUES (2, 3, 'allergy', '2026-01-01')");
    assert_eq!(db.rows(current), ["2|allergy", "1|dose"]);
}

#[test]
fn deferred_primary_key_may_repeat_while_the_order_stays_clear() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, topic text, ts date); SELECT decay_track_supersession('t', key => '{topic}');
            INSERT INTO t VALUES (1, 'dose', '2026-01-01')");
    db.refuses("INSERT INTO t VALUES (1, 'dose', '2026-01-01')", "23514", "same time and id = 1");
    db.run("INSERT INTO t VALUES (1, 'allergy', '2026-01-01'), (2, 'dose', '2026-02-01'); DELETE FROM t WHERE id = 1 AND topic = 'dose'");
    assert_eq!(
        db.rows("SELECT topic, superseded_at FROM t ORDER BY 1"),
        ["allergy|NULL", "dose|NULL"]
    );
}

#[test]
fn inheritance_children_are_refused_before_and_after_tracking() {
    let mut db = Db::new();
    db.run(&format!("{TABLE}; CREATE TABLE child () INHERITS (notes)"));
    db.refuses(TRACK, "0A000", "child tables");
    db.run(&format!("ALTER TABLE child NO INHERIT notes, ADD superseded_at timestamptz; {TRACK}"));
    db.refuses("ALTER TABLE child INHERIT notes", "0A000", "child tables");
    db.refuses("CREATE TABLE other () INHERITS (notes)", "0A000", "child tables");
}

#[test]
fn hypertables_are_refused_before_and_after_tracking() {
    if Db::new().rows("SELECT FROM pg_available_extensions WHERE name = 'timescaledb'").is_empty() {
        return skip("supersession on a hypertable, which needs TimescaleDB");
    }
    let mut db = Db::on(&server_with(
        "shared_preload_libraries = 'timescaledb'\ntimescaledb.telemetry_level = off",
    ));
    db.run("CREATE EXTENSION timescaledb");
    let (track, convert) = (
        "SELECT decay_track_supersession('t', key => '{k}')",
        "SELECT create_hypertable('t', 'ts')",
    );
    let table = "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, k text, ts timestamptz NOT NULL, PRIMARY KEY (id, ts))";
    db.run(&format!("{table}; {convert}"));
    db.refuses(track, "0A000", "hypertable");
    db.run(&format!("{table}; {track}"));
    db.refuses(
        &format!("{convert}; INSERT INTO t VALUES (1, 'x', now())"),
        "0A000",
        "supersession cannot track",
    );
}

#[test]
fn parts_of_tracking_cannot_be_dropped_alone() {
    let mut db = partitioned(Db::new());
    let index =
        db.one("SELECT min(relname) FROM pg_class WHERE relname LIKE 'decay\\_supersession\\_%'");
    for drop in [
        "DROP TRIGGER decay_supersession ON notes",
        "DROP TRIGGER decay_supersession_update ON notes",
        "DROP TRIGGER decay_supersession_truncate ON late",
        "ALTER TABLE notes DROP topic CASCADE",
        "ALTER TRIGGER decay_supersession ON notes RENAME TO mine",
        "ALTER TRIGGER decay_supersession_truncate ON late RENAME TO mine",
        "CREATE OR REPLACE TRIGGER decay_supersession_update BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        &format!("DROP INDEX {index}"),
    ] {
        db.refuses(drop, "55000", "supersession needs");
    }
    db.run("BEGIN; DROP EXTENSION pg_decay CASCADE; ROLLBACK; DROP TABLE notes");
    assert_eq!(db.rows("TABLE _decay_locks"), [""; 0]);
}

#[test]
fn users_own_indexes_are_used() {
    let mut db = Db::new();
    db.run(&format!("{TABLE}; CREATE INDEX ON notes (patient, topic, ts, id); CREATE INDEX ON notes (replaces, ts); {TRACK}"));
    assert_eq!(db.one("SELECT count(*) FROM pg_index WHERE indrelid = 'notes'::regclass"), "3");
    assert_eq!(
        db.latest_after(
            &[insert(1, "'a'", 1, "NULL"), insert(2, "'a'", 2, "NULL"), insert(3, "NULL", 3, "2")]
                .join(";")
        ),
        "3"
    );
}

#[test]
fn rows_loaded_with_triggers_off_are_settled_when_they_come_back_on() {
    let mut db = tracked(Db::new());
    let rows = [1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";");
    assert_eq!(
        db.latest_after(&format!(
            "ALTER TABLE notes DISABLE TRIGGER ALL; {rows}; ALTER TABLE notes ENABLE TRIGGER ALL"
        )),
        "2"
    );
}

#[test]
fn before_trigger_that_skips_or_undoes_the_update_is_refused() {
    for result in ["NULL", "OLD"] {
        let mut db = Db::new();
        db.run(&format!(
            "{TABLE}; {}; CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN {result}; END';
             CREATE TRIGGER frozen BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION keep()",
            [1, 2].map(|id| insert(id, "'a'", id, "NULL")).join(";")
        ));
        db.refuses(TRACK, "42501", "cannot update superseded_at");
        db.run(&format!("DELETE FROM notes WHERE id = 2; {TRACK}"));
        db.refuses(&insert(2, "'a'", 2, "NULL"), "42501", "cannot update superseded_at");
        db.refuses(
            "INSERT INTO notes SELECT i, 1, 'a', now() FROM generate_series(2, 99) i",
            "42501",
            "cannot update superseded_at",
        );
    }
}

#[test]
fn triggers_that_write_the_table_during_our_update_leave_it_right() {
    let mut db = tracked(Db::new());
    db.run("CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                UPDATE notes SET superseded_at = '2000-01-01' WHERE id = 9; UPDATE notes SET body = 'moved'; DELETE FROM notes WHERE id = 3;
                RETURN NEW; END $$;
            CREATE TRIGGER meddle AFTER UPDATE OF superseded_at ON notes FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION meddle();
            INSERT INTO notes (id) VALUES (9)");
    assert_eq!(
        db.latest_after(
            "INSERT INTO notes SELECT i, 1, 'a', date '2026-01-01' + i FROM generate_series(1, 3) i"
        ),
        "2 9"
    );
}
