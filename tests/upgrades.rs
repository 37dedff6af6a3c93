//! What users have stored opens in later versions of pg_decay and of PostgreSQL.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use cluster::{Cluster, run};

use crate::approximate::top;
use crate::generator::FORCE;
use crate::support::{Db, HALF_LIVES, repository, skip};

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

#[test]
fn each_released_version_updates_to_the_objects_of_a_fresh_install() {
    let fresh = Db::new().rows(OBJECTS);
    let bin = PathBuf::from(std::env::var_os(cluster::BIN_VARIABLE).unwrap());
    let extensions =
        PathBuf::from(run(Command::new(bin.join("pg_config")).arg("--sharedir")).unwrap().trim())
            .join("extension");
    let scripts: Vec<PathBuf> = std::fs::read_dir(repository().join("sql/released"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        // The frozen script goes in as a version of its own, with an empty step to the real one.
        let version =
            script.file_stem().unwrap().to_str().unwrap().trim_start_matches("pg_decay--");
        let files = [
            format!("pg_decay--frozen{version}.sql"),
            format!("pg_decay--frozen{version}--{version}.sql"),
        ]
        .map(|name| extensions.join(name));
        std::fs::copy(&script, &files[0]).unwrap();
        std::fs::write(&files[1], "").unwrap();

        let mut db = Db::bare("");
        db.run(&format!("CREATE EXTENSION vector; CREATE EXTENSION pg_decay VERSION 'frozen{version}'; {HALF_LIVES}"));
        let stored = store(&mut db);
        db.run("ALTER EXTENSION pg_decay UPDATE");
        files.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        assert!(
            db.rows(OBJECTS) == fresh,
            "{version} does not update to what sql/ defines: add an update script"
        );
        check(&mut db, &stored);
    }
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
