//! Crashes, standbys and damaged pages.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{indexed, insert, top};
use crate::generator::{FORCE, effort};
use crate::support::{Db, server_with};

#[test]
fn soak_crash_during_merges_loses_no_committed_row() {
    // Replay compares each page that it makes with the primary's own.
    let cluster = server_with("wal_consistency_checking = generic");
    let mut db = indexed(Db::on(&cluster), 100);
    db.run("CREATE UNLOGGED TABLE fleeting AS TABLE notes; CREATE INDEX reset ON fleeting USING decay (ts, embedding)");
    let (name, random) = (db.name.clone(), &mut SmallRng::seed_from_u64(1));
    for round in 1..=effort(2, 30) {
        let (mut writer, first) = (db.session(), round * 1_000_000);
        // Rows of 2,000 dimensions fill the tail quickly, so that most of the time goes to merges.
        let writing = std::thread::spawn(move || {
            let step = |turn: &usize| {
                let rows =
                    insert(first + turn * 40, first + turn * 40 + 39).replace("1, 32)", "1, 2000)");
                writer.batch_execute(&rows).is_ok()
                    && (turn % 8 != 7 || writer.batch_execute("VACUUM notes").is_ok())
            };
            (0..).take_while(step).count()
        });
        db.await_rows(&format!("SELECT count(*) > 200 FROM notes WHERE id >= {first}"), &["t"]);
        db.run(&format!("DELETE FROM notes WHERE id < {first} + 100"));
        // Crash while somebody holds the maintenance lock.
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..200)));
        db.run("DO 'BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = ''page'') LOOP END LOOP; END'");
        cluster::run(cluster.tool("pg_ctl").args(["stop", "-m", "immediate"])).unwrap();
        let turns = writing.join().unwrap();
        cluster.control("start").unwrap();
        db = Db::connect(&cluster, &name);
        assert!(db.float("SELECT count(*) FROM notes") >= (turns * 40 - 100) as f64);
        db.verify();
        db.run("INSERT INTO fleeting SELECT * FROM notes LIMIT 9; SELECT decay_verify('reset')");
    }
}

#[test]
fn standby_searches_while_the_primary_reuses_its_pages() {
    let mut db = indexed(Db::on(&server_with("")), 4000);
    db.run(
        "CREATE FUNCTION slowly(int) RETURNS boolean STABLE LANGUAGE plpgsql COST 1
                AS 'BEGIN PERFORM pg_sleep($1 % 7 / 6 * 0.01); RETURN true; END'",
    );
    let mut standby = Db::connect(&Arc::new(db.cluster.standby().unwrap()), &db.name);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..6 {
                db.run(&insert(4001 + 2000 * round, 6000 + 2000 * round));
                db.run(&format!("DELETE FROM notes WHERE id <= {}", 2000 * (round + 1)));
                db.run("VACUUM (TRUNCATE false) notes");
            }
        });
        while !writer.is_finished() {
            standby.verify();
            // The filter sleeps, so that replay overtakes the search.
            let query = top("notes", "slowly(id)");
            standby.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {FORCE}"));
            assert!(standby.plan(&query).contains("DecayScan"));
            assert_eq!(standby.rows(&query), standby.unindexed(&top("notes", "true")));
            standby.run("COMMIT");
        }
    });
    db.await_replay(&mut standby);
    standby.verify();
}

#[test]
fn soak_damaged_pages_give_errors_and_never_a_crash() {
    let cluster = server_with("ignore_checksum_failure = on\nclient_min_messages = error");
    let mut db = indexed(Db::on(&cluster), 1500);
    let copies = effort(40, 1000);
    db.run("DROP INDEX ranked");
    // Each table gets one damaged index, and all are damaged in one stop of the server.
    let mut files = Vec::new();
    for copy in 0..copies {
        files.push(db.one(&format!(
            "CREATE TABLE notes_{copy} AS SELECT * FROM notes WHERE id <= 400;
             CREATE INDEX ranked_{copy} ON notes_{copy} USING decay (note_type, ts, embedding);
             INSERT INTO notes_{copy} SELECT * FROM notes WHERE id > 1450;
             SELECT pg_relation_filepath('ranked_{copy}')"
        )));
    }
    let (name, random) = (db.name.clone(), &mut SmallRng::seed_from_u64(2));
    drop(db);
    cluster.control("stop").unwrap();
    for path in files {
        let file = std::fs::File::options().write(true).open(cluster.data().join(path)).unwrap();
        let page = random.random_range(0..file.metadata().unwrap().len() / 8192);
        // PostgreSQL checks its own header, and ours is followed by what describes the rest.
        let reach = [60, 200, 8160][random.random_range(0..3)];
        let offset = page * 8192 + 24 + random.random_range(0..reach);
        file.write_all_at(&random.random::<[u8; 4]>(), offset).unwrap();
    }
    cluster.control("start").unwrap();
    let (mut db, mut found) = (Db::connect(&cluster, &name), 0);
    for copy in 0..copies {
        let statements = [
            format!("SELECT decay_verify('ranked_{copy}')"),
            format!("{FORCE}; {}", top(&format!("notes_{copy}"), "note_type <> ''")),
            format!("INSERT INTO notes_{copy} TABLE notes"),
            format!("DELETE FROM notes_{copy} WHERE id % 2 = 0"),
            format!("VACUUM notes_{copy}"),
        ];
        for (position, sql) in statements.iter().enumerate() {
            if let Err(error) = db.batch_execute(sql) {
                // The second is PostgreSQL's own, for a block that is past the end of the file.
                let code = error.code().map(|code| code.code());
                assert!(matches!(code, Some("XX002" | "XX001" | "58P01")), "{error:?}\nin: {sql}");
                found += usize::from(position == 0);
            }
        }
        db.run(&format!("REINDEX INDEX ranked_{copy}; SELECT decay_verify('ranked_{copy}')"));
    }
    assert!(found > copies / 3, "{found}");
}
