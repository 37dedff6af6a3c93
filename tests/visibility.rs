//! Scoring sees the configuration that a SELECT would see.

use std::sync::Arc;

use crate::support::{Db, score, server};

/// The half-life that scoring uses, from a call with constant arguments.
const USED: &str = "(decay_explain(0.5, NULL, 'protocol', '2027-01-01Z') ->> 'half_life_hours')";

fn set(hours: u32) -> String {
    format!("UPDATE decay_half_lives SET half_life_hours = {hours} WHERE note_type = 'protocol'")
}

#[test]
fn prepared_statement_sees_own_writes_and_rollbacks() {
    let mut db = Db::new();
    db.run(&format!("PREPARE used AS SELECT {USED}"));
    assert_eq!(db.one("EXECUTE used"), "2160");
    assert_eq!(db.one(&format!("BEGIN; {}; EXECUTE used", set(1))), "1");
    assert_eq!(db.one(&format!("SAVEPOINT s; {}; EXECUTE used", set(2))), "2");
    assert_eq!(db.one("ROLLBACK TO s; EXECUTE used"), "1");
    assert_eq!(db.one("ROLLBACK; EXECUTE used"), "2160");
}

/// PL/pgSQL keeps this function's call site for a whole transaction.
fn with_function() -> Db {
    let mut db = Db::new();
    db.run(&format!(
        "CREATE FUNCTION used() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN {USED}; END $$"
    ));
    db
}

#[test]
fn plpgsql_sees_own_writes_and_rollbacks() {
    let mut db = with_function();
    db.run(&format!(
        "CREATE FUNCTION trail() RETURNS text LANGUAGE plpgsql AS $$
         DECLARE seen text := used();
         BEGIN
             {}; seen := seen || ' ' || used();
             BEGIN {}; seen := seen || ' ' || used(); RAISE 'undo'; EXCEPTION WHEN raise_exception THEN END;
             RETURN seen || ' ' || used();
         END $$",
        set(1),
        set(2)
    ));
    assert_eq!(db.one("SELECT trail()"), "2160 1 2 1");
    assert_eq!(
        db.rows(&format!(
            "BEGIN; SAVEPOINT s; {}; SELECT used(); ROLLBACK TO s; SELECT used()",
            set(3)
        )),
        ["3", "1"]
    );
}

#[test]
fn other_sessions_commits_show_as_the_isolation_level_says() {
    for (level, during) in
        [("READ COMMITTED", "1"), ("REPEATABLE READ", "2160"), ("SERIALIZABLE", "2160")]
    {
        let mut db = with_function();
        let mut other = db.session();
        // The writer is older than a committed transaction, so its commit leaves `xmax` as it was.
        other.run(&format!("BEGIN; {}", set(1)));
        db.run("SELECT pg_current_xact_id()");
        assert_eq!(db.one(&format!("BEGIN ISOLATION LEVEL {level}; SELECT used()")), "2160");
        other.run("COMMIT");
        assert_eq!(db.one(&format!("SELECT used(), {USED}")), format!("{during}|{during}"));
        assert_eq!(db.one("COMMIT; SELECT used()"), "1");
    }
}

#[test]
fn cursor_keeps_the_configuration_of_its_snapshot() {
    let mut db = Db::new();
    db.run(&format!(
        "BEGIN; DECLARE c CURSOR FOR SELECT {USED} FROM generate_series(1, 2); {}",
        set(1)
    ));
    assert_eq!(db.rows("FETCH 1 FROM c; FETCH 1 FROM c"), ["2160", "2160"]);
}

#[test]
fn change_of_role_is_noticed_within_a_transaction() {
    let mut db = with_function();
    let role = db.role();
    db.run("REVOKE SELECT ON decay_half_lives FROM PUBLIC");
    db.run(&format!("BEGIN; SELECT used(); SET ROLE {role}"));
    db.refuses("SELECT used()", "42501", "decay_half_lives");
}

#[test]
fn parallel_workers_see_uncommitted_configuration() {
    let mut db = Db::new();
    db.run(&format!(
        "CREATE TABLE notes AS SELECT 0.8::float8 AS sim FROM generate_series(1, 5000);
         SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off;
         BEGIN; {}",
        set(24)
    ));
    let query = format!(
        "SELECT avg(s) FROM ({} AS s FROM notes) scored",
        score("sim", "1 day", "'protocol'", "")
    );
    assert!(db.plan(&query).contains("Partial Aggregate"));
    db.near(&query, 0.68);
}

#[test]
fn read_only_transaction_scores_without_a_transaction_id() {
    let mut db = Db::new();
    assert_eq!(
        db.rows(&format!(
            "BEGIN READ ONLY; SELECT {USED}; SELECT pg_current_xact_id_if_assigned()"
        )),
        ["2160", "NULL"]
    );
}

#[test]
fn standby_follows_the_primary() {
    let mut db = Db::on(&server());
    let mut standby = Db::connect(&Arc::new(db.cluster.standby().unwrap()), &db.name);
    assert_eq!(standby.one(&format!("SELECT {USED}")), "2160");
    db.run(&set(1));
    db.await_replay(&mut standby);
    assert_eq!(standby.one(&format!("SELECT {USED}")), "1");
}
