//! What the configuration tables accept, and who may use them.

use crate::support::{Db, score};

#[test]
fn bad_settings_are_refused_at_insert() {
    let mut db = Db::new();
    let cases = [
        ("decay_half_lives VALUES ('a', 0)", "half-life of \"a\" must be positive, got 0"),
        ("decay_half_lives VALUES ('a', -1)", "got -1"),
        ("decay_half_lives VALUES ('a', 'NaN')", "got NaN"),
        ("decay_half_lives VALUES ('a', 1, 'expo')", "unknown curve \"expo\""),
        ("decay_half_lives VALUES ('a', 1, 'exp', 'infinity')", "grace_hours"),
        ("decay_half_lives VALUES ('a', 1, 'exp', 0, 2)", "min_recency"),
        ("decay_profiles (alpha) VALUES (60)", "alpha must be between 0 and 1, got 60"),
        ("decay_profiles (blend) VALUES ('mean')", "unknown blend \"mean\""),
        ("decay_profiles (default_half_life_hours) VALUES (0)", "default_half_life_hours"),
    ];
    for (insert, message) in cases {
        db.refuses(&format!("INSERT INTO {insert}"), "23514", message);
    }
    db.fails("INSERT INTO decay_half_lives VALUES ('a', NULL)", "23502", "half_life_hours");
    assert_eq!(db.one("SELECT count(*) FROM decay_half_lives"), "3");
}

#[test]
fn two_spellings_of_one_name_are_refused() {
    let mut db = Db::new();
    db.fails("INSERT INTO decay_half_lives VALUES (' Protocol', 1)", "23505", "duplicate key");
    db.fails("INSERT INTO decay_profiles (profile) VALUES ('a'), ('A ')", "23505", "duplicate key");
    db.run("INSERT INTO decay_half_lives VALUES ('protocol', 24)
            ON CONFLICT (profile, note_type) DO UPDATE SET half_life_hours = excluded.half_life_hours");
    db.near(&score("0.8", "1 day", "'protocol'", ""), 0.68);
}

#[test]
fn profiles_exist_through_either_table_and_do_not_inherit() {
    let mut db = Db::new();
    db.run("INSERT INTO decay_profiles (profile, alpha, blend) VALUES ('Strict', 0.5, ' SUM');
            INSERT INTO decay_half_lives (note_type, half_life_hours, curve, profile) VALUES ('a', 24, 'Linear ', 'short')");
    db.near(&score("0.8", "48 hours", "'protocol'", ", profile => ' strict'"), 0.65);
    db.near(&score("0.8", "48 hours", "'a'", ", profile => 'SHORT'"), 0.48);
    db.near(&score("0.8", "48 hours", "'protocol'", ", profile => 'short'"), 0.68);
}

#[test]
fn everyone_reads_and_one_grant_lets_a_role_write() {
    let mut db = Db::new();
    let role = db.role();
    db.run(&format!(
        "CREATE TABLE notes AS SELECT 0.8 AS sim; GRANT SELECT ON notes TO {role}; SET ROLE {role}"
    ));
    db.near(&format!("{} FROM notes", score("sim", "6 hours", "'acute_event'", "")), 0.68);
    db.fails("DELETE FROM decay_half_lives", "42501", "permission denied");
    db.fails("SELECT decay_apply('{}')", "42501", "permission denied");
    db.run(&format!(
        "RESET ROLE; GRANT INSERT, UPDATE, DELETE ON decay_half_lives, decay_profiles TO {role};
         SET ROLE {role}; SELECT decay_apply('{{\"alpha\": 1}}')"
    ));
    db.near(&score("0.8", "6 hours", "NULL", ""), 0.8);
}

#[test]
fn unreadable_configuration_is_an_error_not_a_default() {
    for table in ["decay_half_lives", "decay_profiles"] {
        for hide in ["REVOKE SELECT ON % FROM PUBLIC", "ALTER TABLE % ENABLE ROW LEVEL SECURITY"] {
            let mut db = Db::new();
            let role = db.role();
            db.run(&format!("{}; SET ROLE {role}", hide.replace('%', table)));
            db.refuses(&score("0.8", "1 day", "NULL", ""), "42501", table);
            db.refuses("SELECT decay_policy()", "42501", table);
        }
    }
}

#[test]
fn altered_tables_give_an_error_and_no_crash() {
    let mut db = Db::new();
    let changes = [
        "ALTER TABLE decay_half_lives RENAME curve TO shape",
        "ALTER TABLE decay_half_lives RENAME TO other",
        "ALTER TABLE decay_profiles RENAME alpha TO a; ALTER TABLE decay_profiles ADD alpha text",
        "DROP INDEX decay_half_lives_lookup",
        "DROP INDEX decay_profiles_lookup; CREATE INDEX decay_profiles_lookup ON decay_profiles (alpha)",
        "ALTER TABLE decay_half_lives ALTER curve DROP NOT NULL; UPDATE decay_half_lives SET curve = NULL",
    ];
    for change in changes {
        db.run(&format!("BEGIN; {change}"));
        db.refuses(&score("0.8", "1 day", "NULL", ""), "55000", "is not as pg_decay created it");
        db.run("ROLLBACK");
    }
    db.run("ALTER TABLE decay_half_lives ADD COLUMN remark text");
    db.near(&score("0.8", "6 hours", "'acute_event'", ""), 0.68);
}
