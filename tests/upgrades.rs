//! What users have stored opens in later versions of pg_decay and of PostgreSQL.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use cluster::{Cluster, run};

use crate::approximate::top;
use crate::generator::FORCE;
use crate::support::{Db, HALF_LIVES, repository, skip, unique};

pub const UPDATE: &str = "ALTER EXTENSION pg_decay UPDATE";

/// Each object of the extension, with all that defines it.
const OBJECTS: &str = "
    SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
        (SELECT CASE prokind WHEN 'a' THEN (SELECT (aggtransfn, aggfinalfn, aggtransspace)::text FROM pg_aggregate WHERE aggfnoid = oid)
            ELSE pg_get_functiondef(oid) END || coalesce(proacl::text, '') FROM pg_proc WHERE oid = objid),
        (SELECT (relpersistence, relacl)::text FROM pg_class WHERE oid = objid),
        (SELECT array_agg((attname, atttypid, attnotnull, pg_get_expr(adbin, adrelid)) ORDER BY attnum)
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = objid AND attnum > 0 AND NOT attisdropped),
        (SELECT array_agg(pg_get_constraintdef(oid) ORDER BY conname) FROM pg_constraint WHERE conrelid = objid),
        (SELECT array_agg(pg_get_indexdef(indexrelid) ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = objid),
        objid = ANY (extconfig)
    FROM pg_depend JOIN pg_extension e ON e.oid = refobjid WHERE extname = 'pg_decay' AND deptype = 'e' ORDER BY 1";

/// Stores one of each thing that users keep, and returns a query and what it and the configuration give.
fn store(db: &mut Db) -> (String, Vec<String>) {
    db.notes(2000, 40);
    db.run("INSERT INTO decay_profiles VALUES ('default', 0.7, 100, 'product'); SELECT decay_track_supersession('notes', key => '{tenant}');
            CREATE INDEX sketches ON notes (note_type, ts, decay_sketch(embedding))");
    let query = top(&db.embedding(1), "true", "LIMIT 10");
    let rows = db.unindexed(&format!("{query}; SELECT decay_policy()"));
    (query, rows)
}

fn check(db: &mut Db, (query, rows): &(String, Vec<String>)) {
    db.run(&format!("CREATE EXTENSION amcheck; SELECT bt_index_check('sketches', heapallindexed => true); {FORCE}"));
    assert_eq!([db.same_rows(query), db.rows("SELECT decay_policy()")].concat(), *rows);
    db.run("INSERT INTO notes (id, tenant, ts) VALUES (0, 0, '2030-01-01')");
    assert_eq!(db.one("SELECT id FROM notes WHERE tenant = 0 AND superseded_at IS NULL"), "0");
}

/// A database with pgvector, and with the objects of a released version over today's library.
pub fn released(version: &str) -> Db {
    // Tests share the directory of extensions, so each has its own name for the frozen script.
    let (bin, frozen) = (std::env::var_os(cluster::BIN_VARIABLE).unwrap(), unique("frozen"));
    let shared = run(Command::new(PathBuf::from(bin).join("pg_config")).arg("--sharedir")).unwrap();
    let files = [format!("pg_decay--{frozen}.sql"), format!("pg_decay--{frozen}--{version}.sql")]
        .map(|name| PathBuf::from(shared.trim()).join("extension").join(name));
    std::fs::copy(repository().join(format!("sql/released/pg_decay--{version}.sql")), &files[0])
        .unwrap();
    std::fs::write(&files[1], "").unwrap();
    let mut db = Db::bare("");
    db.run(&format!(
        "CREATE EXTENSION vector; CREATE EXTENSION pg_decay VERSION '{frozen}';
         ALTER EXTENSION pg_decay UPDATE TO '{version}'; {HALF_LIVES}"
    ));
    files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
    db
}

#[test]
fn each_released_version_updates_to_the_objects_of_a_fresh_install() {
    let fresh = Db::new().rows(OBJECTS);
    let scripts = std::fs::read_dir(repository().join("sql/released")).unwrap();
    let scripts: Vec<PathBuf> = scripts.map(|entry| entry.unwrap().path()).collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        let version =
            script.file_stem().unwrap().to_str().unwrap().trim_start_matches("pg_decay--");
        let mut db = released(version);
        let stored = store(&mut db);
        db.run(UPDATE);
        let updated = db.rows(OBJECTS);
        let differing: Vec<_> = (fresh.iter().filter(|object| !updated.contains(object)))
            .chain(updated.iter().filter(|object| !fresh.contains(object)))
            .collect();
        assert!(differing.is_empty(), "{version} does not update to sql/: {differing:#?}");
        check(&mut db, &stored);
    }
}

#[test]
fn objects_of_0_1_0_work_before_the_update() {
    let mut db = released("0.1.0");
    let stored = store(&mut db);
    assert!(!db.rows("SELECT * FROM decay_check('notes')").is_empty());
    db.run("BEGIN; SELECT decay_apply(decay_tune(id % 20, 0.5, ts, NULL, '2027-01-01Z', (id > 1980)::int) -> 'policy') FROM notes; ROLLBACK");
    let hint =
        db.refuses(r#"SELECT decay_apply('{"default_curve": "gauss"}')"#, "55000", "default_curve");
    assert!(hint.contains("ALTER EXTENSION"));
    check(&mut db, &stored);
}

#[test]
fn update_computes_stored_times_again_as_their_owner() {
    let mut db = released("0.1.0");
    let owner = db.role();
    db.run(&format!(
        "CREATE EXTENSION amcheck; GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}; SET timezone = 'UTC';
         CREATE FUNCTION wrapped(text) RETURNS timestamptz IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.decay_timestamp($1); END';
         CREATE TABLE typed (at text, ts timestamptz GENERATED ALWAYS AS (decay_timestamp(at)) STORED);
         INSERT INTO typed VALUES ('2026-04'), ('2026093'), ('2026-04-03 12:30 (PST)'), ('2026-04-05');
         CREATE INDEX direct ON typed (decay_timestamp(at)); CREATE INDEX indirect ON typed (wrapped(at));
         ALTER TABLE typed ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE TABLE writers (name name);
         CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO writers VALUES (current_user); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER log AFTER UPDATE ON typed INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION log();
         CREATE TABLE parted (at text) PARTITION BY RANGE (decay_timestamp(at));
         CREATE TABLE early PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2026-02-01Z');
         CREATE TABLE late PARTITION OF parted DEFAULT; CREATE INDEX ON parted (decay_timestamp(at));
         RESET ROLE; INSERT INTO parted SELECT at FROM typed"
    ));
    // Until the update, the function agrees with what 0.1.0 stored.
    assert_eq!(db.one("SELECT ts FROM typed WHERE at = '2026-04'"), "2026-01-04 00:00:00+00");
    db.run(UPDATE);
    let times =
        ["01 00:00", "03 00:00", "03 20:30", "05 00:00"].map(|at| format!("2026-04-{at}:00+00"));
    assert_eq!(db.rows("SELECT ts FROM typed ORDER BY 1"), times);
    assert_eq!(db.rows("SELECT decay_timestamp(at) FROM late ORDER BY 1"), times);
    assert_eq!(db.rows("TABLE writers"), [owner.as_str(); 3]);
    db.run("SELECT bt_index_check('direct', true), bt_index_check('indirect', true)");
    assert_eq!(db.restored().one("SELECT count(*) FROM parted"), "4");
}

#[test]
fn update_stops_and_changes_nothing_where_it_cannot_keep_stored_results_right() {
    let mut db = released("0.1.0");
    db.run("CREATE TABLE typed (at text CHECK (decay_timestamp(at) IS NOT NULL)); INSERT INTO typed VALUES ('2026-04-03 12:30 (IST)');
            CREATE INDEX times ON typed (decay_timestamp(at));
            CREATE TYPE kind AS ENUM ('law');
            CREATE TABLE scored (k kind, s float8 GENERATED ALWAYS AS (decay_score_with(1, NULL, k, '2026-01-01Z', '{}')) STORED)");
    db.refuses(UPDATE, "2BP01", "column s of table public.scored");
    db.run("ALTER TABLE scored ALTER s DROP EXPRESSION");
    db.refuses(UPDATE, "22007", "index public.times: cannot read \"2026-04-03 12:30 (IST)\"");
    db.run("DROP INDEX times");
    db.refuses(UPDATE, "22007", "constraint typed_at_check");
    assert_eq!(db.one("SELECT count(decay_timestamp(at)) FROM typed"), "1");
    db.run("UPDATE typed SET at = '2026-04-03 12:30+05:30'");
    db.run(UPDATE);
}

#[test]
fn pg_upgrade_keeps_configuration_indexes_and_tracking() {
    let Some(previous) = std::env::var_os("PG_DECAY_PREVIOUS_BIN") else {
        return skip("the pg_upgrade test, which needs an older server too, as in `--pg 17,18`");
    };
    let old = Arc::new(Cluster::start(previous.as_ref(), "").unwrap());
    let mut db = Db::on(&old);
    let stored = store(&mut db);
    old.control("stop").unwrap();

    let new = Arc::new(
        Cluster::create(&PathBuf::from(std::env::var_os(cluster::BIN_VARIABLE).unwrap())).unwrap(),
    );
    new.configure("").unwrap();
    run(new
        .tool("pg_upgrade")
        .args(["--no-sync", "-b"])
        .arg(old.bin())
        .arg("-d")
        .arg(old.data())
        .arg("-D")
        .arg(new.data()))
    .unwrap();
    new.control("start").unwrap();
    check(&mut Db::connect(&new, &db.name), &stored);
}
