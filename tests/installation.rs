//! The extension in any schema and encoding, and through dump and restore.

use crate::support::{Db, HALF_LIVES, score};

#[test]
fn works_without_pgvector_in_any_schema_and_search_path() {
    let mut db = Db::bare("");
    db.run(&format!(
        r#"CREATE SCHEMA "My Ext"; CREATE EXTENSION pg_decay SCHEMA "My Ext"; SET search_path = "My Ext"; {HALF_LIVES};
           CREATE TABLE public.decay_half_lives (LIKE decay_half_lives); CREATE TEMP TABLE decay_profiles (x int)"#
    ));
    for path in ["''", r#"public, "My Ext""#] {
        db.run(&format!(
            r#"SET search_path = {path}; SELECT "My Ext".decay_apply("My Ext".decay_policy())"#
        ));
        db.near(
            &score("0.9", "120 days", "'protocol'", "").replace("decay_", r#""My Ext".decay_"#),
            0.698740,
        );
    }
}

#[test]
fn dump_and_restore_keep_configuration_and_views() {
    let mut db = Db::new();
    db.run("INSERT INTO decay_profiles VALUES ('other', 0.1, 'infinity', 'product')");
    db.run(&format!(
        "CREATE MATERIALIZED VIEW ranked AS {}",
        score("0.9", "120 days", "'protocol'", "")
    ));
    let mut copy = db.restored();
    let rows = "TABLE decay_half_lives; TABLE decay_profiles";
    assert_eq!(copy.rows(rows), db.rows(rows));
    copy.near("TABLE ranked", 0.698740);
    copy.near("REFRESH MATERIALIZED VIEW ranked; TABLE ranked", 0.698740);
}

#[test]
fn works_in_databases_that_are_not_utf8() {
    for (encoding, name, other_case) in
        [("LATIN1", "été", "ÉTÉ"), ("EUC_JP", "急性a", "急性A"), ("SQL_ASCII", "été", "ÉTÉ")]
    {
        let mut db = Db::bare(&format!("ENCODING '{encoding}'"));
        db.run(&format!(
            "CREATE EXTENSION pg_decay; INSERT INTO decay_half_lives VALUES ('{name}', 6)"
        ));
        db.run("SELECT decay_apply(decay_policy())");
        assert_eq!(db.one("SELECT note_type FROM decay_half_lives"), name);
        db.near(&score("0.8", "6 hours", &format!("'{other_case}'"), ""), 0.68);
        db.refuses(&format!("SELECT decay_policy('{name}')"), "22023", "unknown profile");
    }
}

#[test]
fn every_object_has_a_comment() {
    let uncommented = Db::new().rows(
        "SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
         WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_decay') AND deptype = 'e'
           AND classid <> 'pg_type'::regclass AND obj_description(objid, classid::regclass::name) IS NULL",
    );
    assert_eq!(uncommented, [""; 0]);
}
