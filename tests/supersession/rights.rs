//! Row security, and what one role can do to another.

use super::{TABLE, TRACK, WRONG, insert, tracked};
use crate::support::{Db, server_with};

const SECURE: &str = "ALTER TABLE notes ENABLE ROW LEVEL SECURITY";

#[test]
fn key_that_lacks_a_policys_column_is_refused_whichever_comes_first() {
    let track = "SELECT decay_track_supersession('notes', key => '{topic}')";
    let tests = ["patient = 1", "EXISTS (SELECT FROM pg_class WHERE relpages = patient)"];
    for (test, last) in tests.into_iter().flat_map(|test| [0, 1, 2].map(|last| (test, last))) {
        let mut db = Db::new();
        let mut steps = vec![
            track.to_owned(),
            SECURE.to_owned(),
            format!("CREATE POLICY own ON notes USING ({test})"),
        ];
        let last = steps.remove(last);
        db.run(&format!("{TABLE}; {}", steps.join(";")));
        let hint = db.refuses(&last, "55000", "tests patient, which the supersession key lacks");
        assert!(hint.contains("key => ARRAY['topic', 'patient']"), "{hint}");
    }
    let mut db = super::ddl::partitioned(Db::new());
    db.run(&format!("{SECURE}; CREATE POLICY own ON notes USING (patient = 1) WITH CHECK (body <> ''); CREATE POLICY own ON late USING (body = '')"));
    db.refuses("ALTER TABLE late ENABLE ROW LEVEL SECURITY", "55000", "tests body");
    db.refuses("ALTER POLICY own ON notes USING (ts < now())", "55000", "tests ts");
    db.refuses(
        "ALTER POLICY own ON notes USING (notes::text <> '')",
        "55000",
        "differs between a row and its successor",
    );
}

#[test]
fn tracked_partition_heeds_the_policies_of_the_table_above_it() {
    let mut db = Db::new();
    db.run("CREATE TABLE whole (id int PRIMARY KEY, owner name, k int, ts date, superseded_at date) PARTITION BY HASH (id);
            CREATE TABLE part PARTITION OF whole FOR VALUES WITH (MODULUS 1, REMAINDER 0);
            ALTER TABLE whole ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON whole USING (owner = current_user)");
    db.refuses("SELECT decay_track_supersession('part', key => '{k}')", "55000", "tests owner");
    db.run("DROP POLICY own ON whole; SELECT decay_track_supersession('part', key => '{k}')");
    let policy = "CREATE POLICY own ON whole USING (owner = current_user)";
    db.refuses(policy, "55000", "tests owner");
    db.run(&format!("ALTER TABLE whole DETACH PARTITION part; {policy}"));
    db.refuses(
        "ALTER TABLE whole ATTACH PARTITION part FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "55000",
        "tests owner",
    );

    db.run("CREATE TABLE parent (owner name); ALTER TABLE part INHERIT parent; CREATE POLICY own ON parent USING (owner = current_user)");
    db.refuses("ALTER TABLE parent ENABLE ROW LEVEL SECURITY", "55000", "tests owner");
}

#[test]
fn links_count_only_among_rows_that_the_same_roles_see() {
    let mut db = Db::new();
    let current = "SELECT id FROM notes WHERE superseded_at IS NULL ORDER BY 1";
    db.run(&format!(
        "{TABLE}; SELECT decay_track_supersession('notes', link => 'replaces'); CREATE POLICY own ON notes USING (patient = 1);
         INSERT INTO notes VALUES (1, 2, NULL, '2026-01-01', NULL), (2, 1, NULL, '2026-01-02', 1)"
    ));
    db.refuses(SECURE, "23514", "differs in patient");
    db.run(&format!("UPDATE notes SET patient = 1; {SECURE}"));
    db.refuses("UPDATE notes SET patient = 2 WHERE id = 1", "23514", "differs in patient");
    db.refuses("UPDATE notes SET patient = 2 WHERE id = 2", "23503", "names no row");
    assert_eq!(db.rows(&format!("UPDATE notes SET patient = 3; {current}")), ["2"]);
    // Another patient's row takes over the id that a dangling link names.
    db.run("DELETE FROM notes WHERE id = 1; INSERT INTO notes VALUES (1, 2, NULL, '2026-06-01')");
    assert_eq!(db.rows(current), ["1", "2"]);
    assert_eq!(db.restored().rows(current), ["1", "2"]);
    db.run("SELECT decay_track_supersession('notes', link => 'replaces')");
    assert_eq!(db.rows(current), ["1", "2"]);
}

#[test]
fn open_transaction_of_one_role_does_not_stall_anothers_tracking() {
    let mut db = tracked(Db::new());
    let mut other = db.session();
    db.run(&format!(
        "{}; DROP TABLE notes; {TABLE}; CREATE TABLE second (LIKE notes INCLUDING ALL)",
        insert(1, "'a'", 1, "NULL")
    ));
    db.run(&format!(
        "BEGIN; {TRACK}; {}; SELECT decay_untrack_supersession('notes')",
        insert(1, "'a'", 1, "NULL")
    ));
    other.run(&format!(
        "SET lock_timeout = '5s'; {}; SELECT decay_untrack_supersession('second')",
        TRACK.replace("notes", "second")
    ));
    assert_eq!(db.rows("COMMIT; TABLE _decay_locks"), [""; 0]);
}

#[test]
fn prepared_transaction_holds_its_key_through_a_crash() {
    let cluster = server_with("max_prepared_transactions = 1");
    let mut db = tracked(Db::on(&cluster));
    db.run(&format!("BEGIN; {}; PREPARE TRANSACTION 'x'", insert(1, "'a'", 1, "NULL")));
    cluster::run(
        cluster.tool("pg_ctl").args(["stop", "-m", "immediate", "-D"]).arg(cluster.data()),
    )
    .unwrap();
    cluster.control("start").unwrap();
    let mut db = Db::connect(&cluster, &db.name);
    db.fails(
        &format!("SET lock_timeout = '100ms'; {}", insert(2, "'a'", 2, "NULL")),
        "55P03",
        "lock timeout",
    );
    db.run("COMMIT PREPARED 'x'");
    assert_eq!(db.latest_after(&insert(2, "'a'", 2, "NULL")), "2");
}

#[test]
fn role_without_rights_on_the_extension_can_run_its_own_ddl() {
    let mut db = tracked(Db::new());
    let role = db.role();
    db.run(&format!("CREATE SCHEMA own AUTHORIZATION {role}; SET ROLE {role}"));
    db.refuses("SELECT _decay_fill('notes', false)", "42501", "must be owner");
    db.run(&format!(
        "RESET ROLE; REVOKE ALL ON SCHEMA public FROM PUBLIC; SET ROLE {role};
         CREATE TABLE own.t (id int PRIMARY KEY); ALTER TABLE own.t ADD x int; CREATE POLICY p ON own.t USING (true); DROP TABLE own.t"
    ));
}

#[test]
fn functions_and_operators_of_the_same_names_are_never_picked_up() {
    let mut db = Db::new();
    let function = |signature: &str, result: &str| {
        format!(
            "CREATE FUNCTION {signature} RETURNS {result} LANGUAGE plpgsql AS 'BEGIN RAISE ''picked up''; END';"
        )
    };
    let mut lookalikes = [
        function("_decay_column_type(regclass, text)", "regtype"),
        function("_decay_policy_columns(oid)", "jsonb"),
        function("_decay_follow_table(oid, boolean)", "boolean"),
        function("unnest(bigint[])", "bigint"),
        function("unnest(tid[])", "tid"),
        function("num_nulls(int, text)", "int"),
    ]
    .concat();
    for sql_type in ["tid", "oid", "bigint", "timestamptz", "xid8", "name"] {
        lookalikes += &function(&format!("trap({sql_type}, {sql_type})"), "boolean");
        for operator in ["=", "<>", "<"] {
            lookalikes += &format!(
                "CREATE OPERATOR {operator} (LEFTARG = {sql_type}, RIGHTARG = {sql_type}, FUNCTION = trap);"
            );
        }
    }
    db.run(&format!("{lookalikes} SET search_path = public, pg_catalog"));
    let mut db = super::ddl::partitioned(db);
    db.run(&format!("INSERT INTO notes SELECT i, 1, 'a', now() FROM generate_series(3, 99) i; TRUNCATE early; {SECURE}; CREATE POLICY p ON notes USING (patient > 0)"));
    assert_eq!(db.session().rows(WRONG), [""; 0]);
    db.run("SELECT decay_untrack_supersession('notes')");
}
