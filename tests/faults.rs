//! DecayScan and supersession under load, crashes, cancels and changing schemas.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::prelude::*;

use crate::approximate::{HNSW, IVFFLAT, STRANGER, large, top};
use crate::generator::{FORCE, Kind, effort, ranking};
use crate::supersession::load::operation;
use crate::supersession::{WRONG, tracked};
use crate::support::{Db, NOW, server, server_with};

const RANDOM_VECTOR: &str =
    "(SELECT array_agg(random() - 0.5) FROM generate_series(1, 32) WHERE id IS NOT NULL)::vector";
const VACUUM: &str = "VACUUM (INDEX_CLEANUP on) notes";
const REINDEX: &str = "REINDEX INDEX CONCURRENTLY sketches";

/// Sets a flag when dropped, so that one thread's failure stops the others.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn soak_readers_beside_writers_match_the_unindexed_plan_with_hnsw() {
    // VACUUM repairs the graph around each dead row. Without a rebuild it falls ever further behind.
    let rebuild = "REINDEX INDEX CONCURRENTLY nearest";
    read_beside_writers(Kind::Sketch, HNSW, &[rebuild, VACUUM, REINDEX]);
}

/// IVFFlat is quick to vacuum, so here readers meet far more deleted pages.
#[test]
fn soak_readers_beside_writers_match_the_unindexed_plan_with_ivfflat() {
    read_beside_writers(Kind::Sketch, IVFFLAT, &[VACUUM, VACUUM, VACUUM, REINDEX]);
}

#[test]
fn soak_readers_beside_writers_match_the_unindexed_plan_with_a_decay_index() {
    read_beside_writers(Kind::Decay, IVFFLAT, &[VACUUM, VACUUM, VACUUM, REINDEX]);
}

/// Two readers, one writer, and a session that runs the `chores` in turn.
fn read_beside_writers(kind: Kind, vector_index: &str, chores: &[&str]) {
    // Its own server, so that no other test's snapshot keeps VACUUM from deleting pages.
    let mut db = large(Db::on(&server()), 25_000, vector_index);
    db.run(&format!(
        "CREATE SEQUENCE ids START 100000; DROP INDEX sketches; CREATE INDEX sketches ON notes {}",
        kind.on("note_type, ts", "embedding")
    ));
    let (stop, end) =
        (AtomicBool::new(false), Instant::now() + Duration::from_secs(effort(8, 600) as u64));
    let write = |random: &mut SmallRng| {
        let (age, kind) = (
            random.random_range(600..50_000),
            ["acute_event", "protocol", "other", "new"].choose(random).unwrap(),
        );
        let span = format!(
            "note_type = '{kind}' AND ts BETWEEN {NOW} - interval '{} hours' AND {NOW} - interval '{age} hours'",
            age + 3000
        );
        // Inserts crowd one time, to split pages; deletes take whole spans, to empty them.
        let insert = |ts: &str| {
            format!(
                "INSERT INTO notes SELECT id, 0, '{kind}', {ts}, {RANDOM_VECTOR} FROM (SELECT nextval('ids') id FROM generate_series(1, 150)) new"
            )
        };
        let changes = [
            insert(&format!("{NOW} - interval '{age} hours' - random() * interval '1 hour'")),
            insert(&format!("{NOW} - interval '{age} hours' - random() * interval '3000 hours'")),
            format!("DELETE FROM notes WHERE {span} AND (SELECT count(*) FROM notes) > 22000"),
            format!("UPDATE notes SET embedding = {RANDOM_VECTOR} WHERE {span} AND id % 9 = 0"),
            format!("UPDATE notes SET tenant = tenant + 1 WHERE {span} AND id % 9 = 0"),
            format!(
                "UPDATE decay_half_lives SET half_life_hours = {} WHERE note_type = '{kind}'",
                random.random_range(1..3000)
            ),
        ];
        changes.choose(random).unwrap().clone()
    };
    let read = |db: &mut Db, random: &mut SmallRng| {
        let (alpha, age) =
            ([0.2, 0.6, 0.95].choose(random).unwrap(), random.random_range(-20_000..50_000).max(0));
        // The filter's sleep keeps the scan between two pages while others change them.
        let slow = if random.random_bool(0.3) { "pg_sleep(0.0005) IS NOT NULL" } else { "true" };
        let query = |filter: &str| {
            format!(
                "SELECT id FROM notes WHERE {filter} ORDER BY decay_score(1 - (embedding <=> {STRANGER}), ts, note_type, {NOW} - interval '{age} hours', {alpha}) DESC, id LIMIT 10"
            )
        };
        db.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {FORCE}"));
        // Another session's newest index may be too new for this snapshot.
        let indexed = db.plan(&query(slow)).contains("DecayScan");
        let (exact, approximate) = (
            db.rows(&query(if indexed { slow } else { "true" })),
            db.rows(&format!("SET LOCAL decay.approximate = on; {}", query("true"))),
        );
        assert_eq!((approximate.len(), exact), (10, db.unindexed(&query("true"))));
        db.run("ROLLBACK");
        usize::from(indexed)
    };
    let [writes, chores_done, compared, also_compared] = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|role| {
            let (mut db, stop) = (db.session(), &stop);
            scope.spawn(move || {
                let (_stop, random, mut count) =
                    (Stop(stop), &mut SmallRng::seed_from_u64(role), 0);
                while !stop.load(Relaxed) && Instant::now() < end {
                    count += match role {
                        0 => {
                            db.run(&write(random));
                            1
                        }
                        1 => {
                            db.run(chores[count % chores.len()]);
                            1
                        }
                        _ => read(&mut db, random),
                    };
                }
                count
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    let compared = compared + also_compared;
    println!(
        "{compared} indexed queries compared, beside {writes} writes and {chores_done} chores"
    );
    assert!(compared > 0);
    db.run(match kind {
        Kind::Sketch => "CREATE EXTENSION amcheck; SELECT bt_index_parent_check('sketches', heapallindexed => true)",
        Kind::Decay => "SELECT decay_verify('sketches')",
    });
}

#[test]
fn walk_survives_splits_and_deleted_pages_while_it_is_paused() {
    let mut db = Db::on(&server());
    db.notes(6000, 128);
    db.run("CREATE INDEX sketches ON notes (note_type, ts, decay_sketch(embedding)); DELETE FROM notes WHERE id % 1000 BETWEEN 100 AND 900;
         CREATE FUNCTION pause() RETURNS bool LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL'; ANALYZE notes");
    let vector = db.embedding(1);
    let query = |filter: &str| {
        format!(
            "SELECT id FROM notes WHERE {filter} ORDER BY {} DESC LIMIT 30",
            ranking(&vector, ", 1").replace(NOW, "'2026-07-03'")
        )
    };
    let (expected, mut reader) = (db.unindexed(&query("true")), db.session());
    reader.run(FORCE);
    assert!(reader.plan(&query("pause()")).contains("DecayScan"));
    db.run("SELECT pg_advisory_lock(1)");
    let paused = query("pause()");
    let reading = std::thread::spawn(move || reader.rows(&paused));
    db.await_blocking();
    db.run("VACUUM (INDEX_CLEANUP on, TRUNCATE false) notes");
    db.run(&format!("INSERT INTO notes SELECT 10000 * n + id, 0, note_type, ts + n * interval '1 day', {vector} FROM notes, generate_series(-4, 4) n WHERE n <> 0"));
    db.run("SELECT pg_advisory_unlock(1)");
    assert_eq!(reading.join().unwrap(), expected);
}

#[test]
fn serializable_detects_write_skew_through_the_scan() {
    for rows in [0, 2000] {
        let mut db = Db::new();
        db.notes(rows, 16);
        db.run("CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding))");
        let (mut other, vector) = (db.session(), "array_fill(1, ARRAY[16])::vector");
        let query = top(vector, "true", "LIMIT 1");
        for session in [&mut db, &mut other] {
            session.run(&format!("{FORCE}; BEGIN ISOLATION LEVEL SERIALIZABLE"));
            assert_eq!(session.counter(&query, "Table Sweeps"), 0);
        }
        let insert = |id: i32| {
            format!(
                "INSERT INTO notes VALUES ({id}, 0, 'a type that no row had', {NOW}, {vector}); COMMIT"
            )
        };
        db.run(&insert(-1));
        other.fails(&insert(-2), "40001", "could not serialize");
    }
}

#[test]
fn soak_killed_server_loses_no_committed_row() {
    let cluster = server_with("restart_after_crash = off");
    let mut db = tracked(Db::on(&cluster));
    db.run("CREATE EXTENSION amcheck; CREATE TABLE receipts (id int); ALTER TABLE notes ADD embedding vector(32) DEFAULT array_fill(random(), ARRAY[32]);
         CREATE INDEX sketches ON notes (topic, ts, decay_sketch(embedding))");
    let (name, random, mut next) = (db.name.clone(), &mut SmallRng::seed_from_u64(1), 1000);
    for _ in 0..effort(2, 20) {
        let (mut writer, seed) = (db.session(), random.random());
        let writing = std::thread::spawn(move || {
            let random = &mut SmallRng::seed_from_u64(seed);
            let mut committed = Vec::new();
            for id in next.. {
                let sql = format!(
                    "INSERT INTO notes VALUES ({id}, {}, 'kept', {NOW} - random() * interval '9 days'); {}",
                    id % 50 + 10,
                    operation(random, 30, true)
                );
                match writer.batch_execute(&sql) {
                    Ok(()) => committed.push(id),
                    Err(error)
                        if error.code().is_some_and(|code| code.code().starts_with("23")) => {}
                    Err(_) => return (committed, id + 1),
                }
            }
            unreachable!("the server is killed long before the ids run out")
        });
        db.await_rows(&format!("SELECT count(*) > 20 FROM notes WHERE id >= {next}"), &["t"]);
        std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
        let postmaster = std::fs::read_to_string(cluster.data().join("postmaster.pid")).unwrap();
        let children = db.rows("SELECT pid FROM pg_stat_activity");
        // Some children notice the postmaster's death and exit before their turn.
        std::process::Command::new("sh")
            .args(["-c", r#"kill -9 "$@""#, "kill"])
            .args(postmaster.lines().next())
            .args(children)
            .output()
            .unwrap();
        let committed;
        (committed, next) = writing.join().unwrap();

        // The dead processes must be reaped before their lock file counts as stale.
        let start = Instant::now();
        while let Err(error) = cluster.control("start") {
            assert!(start.elapsed() < Duration::from_secs(60), "{error:?}");
        }
        db = Db::connect(&cluster, &name);
        assert_eq!(
            db.one(&format!("SELECT count(*) FROM notes WHERE id = ANY (ARRAY{committed:?})")),
            committed.len().to_string()
        );
        assert_eq!(db.rows(WRONG), [""; 0]);
        db.run(&format!("SELECT bt_index_parent_check(indexrelid, heapallindexed => true) FROM pg_index WHERE indrelid = 'notes'::regclass; {FORCE}"));
        db.same_rows(&format!("SELECT id FROM notes ORDER BY decay_score(1 - (embedding <=> {STRANGER}), ts, topic, {NOW}) DESC, id LIMIT 10"));
    }
}

/// The backend's private memory in kB, which unlike its memory contexts includes Rust's heap.
fn private_memory(db: &mut Db) -> f64 {
    db.float(r"SELECT substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')")
}

#[test]
#[cfg(target_os = "linux")]
fn soak_memory_stays_flat_through_queries_errors_and_rescans() {
    let mut db = Db::indexed(2000, 16);
    let vector = db.embedding(1);
    db.run(&format!("CREATE TYPE kind AS ENUM ('protocol'); {FORCE}"));
    let (good, failing) = (
        top(&vector, "note_type IN ('other', 'protocol')", "LIMIT 3"),
        top(&vector, "1 / (id - id) >= 0", "LIMIT 3"),
    );
    let work = |db: &mut Db, count: usize| {
        for round in 0..count {
            db.run(&good);
            if round % 5 == 0 {
                db.fails(&failing, "22012", "division");
                db.run(&format!(
                    "BEGIN; DECLARE c CURSOR FOR {}; FETCH 1 FROM c; ROLLBACK",
                    top(&vector, "true", "")
                ));
            }
        }
        // Memory that a rescan leaks comes back when the statement ends, so this one measures itself.
        db.float(&format!(
            r"SELECT max(substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')::int) FILTER (WHERE n % 100 = 0) FROM (SELECT generate_series(1, {count}) n) runs,
              LATERAL (SELECT FROM notes WHERE note_type IN ('other', n::text) ORDER BY {} DESC LIMIT 1 + (n % 2 * random())::int) best",
            ranking(&vector, ", 0.1").replace("note_type", "'protocol'::kind")
        ))
    };
    let before = work(&mut db, 500).max(private_memory(&mut db));
    let after = work(&mut db, effort(4000, 100_000)).max(private_memory(&mut db));
    assert!(after - before < 600.0, "{before} kB grew to {after} kB");
}

#[test]
fn cancelled_and_failed_scans_leave_no_pins_locks_or_files() {
    let mut db = Db::on(&server());
    db.notes(30_000, 32);
    db.run(&format!("CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding)); {FORCE}; SET work_mem = '64kB'"));
    for tail in ["LIMIT 10", "LIMIT 20000", ""] {
        let endless = format!(
            "SELECT count(*) FROM (SELECT generate_series(1, 1000000000) n) runs, LATERAL ({}) best",
            top(STRANGER, "tenant <> -n", tail)
        );
        assert!(db.plan(&endless).contains("DecayScan"));
        for millis in [3, 7, 11, 29] {
            db.fails(
                &format!("SET LOCAL statement_timeout = {millis}; {endless}"),
                "57014",
                "timeout",
            );
        }
    }
    let failing = top(STRANGER, "1 / (id % 50) >= 0", "LIMIT 100");
    db.run(&format!("DO $$ BEGIN FOR i IN 1..50 LOOP BEGIN PERFORM FROM ({failing}) q; ASSERT false; EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$"));
    // VACUUM FREEZE would wait for a pin, and LOCK for a lock.
    let mut other = db.session();
    other.run("SET statement_timeout = '30s'; BEGIN; LOCK notes NOWAIT; DELETE FROM notes WHERE id % 2 = 0; COMMIT");
    other.run("VACUUM (FREEZE, INDEX_CLEANUP on) notes");
    assert_eq!(other.one("SELECT count(*) FROM pg_ls_tmpdir()"), "0");
    assert!(!db.cluster.log().contains("WARNING"), "{}", db.cluster.log());
}

#[test]
fn prepared_statement_outlives_its_index_its_columns_and_the_extension() {
    let mut db = Db::indexed(2000, 16);
    let query = top(&db.embedding(1), "true", "LIMIT 5");
    let expected = db.same_rows(&query);
    db.run(&format!("PREPARE top AS {query}; EXECUTE top"));
    let create = "CREATE INDEX sketches ON notes (note_type, ts, decay_sketch(embedding))";
    let changes = [
        ("REINDEX INDEX CONCURRENTLY sketches", true),
        ("DROP INDEX CONCURRENTLY sketches", false),
        (create, true),
        (
            "ALTER TABLE notes DROP tenant, ADD extra int DEFAULT 7, ALTER note_type TYPE varchar(30); ANALYZE notes",
            true,
        ),
        ("CLUSTER notes USING sketches", true),
        (
            &format!(
                "DROP EXTENSION pg_decay CASCADE; CREATE EXTENSION pg_decay; {}",
                crate::support::HALF_LIVES
            ),
            false,
        ),
        (create, true),
    ];
    for (change, indexed) in changes {
        db.session().run(change);
        assert_eq!(
            (db.plan("EXECUTE top").contains("DecayScan"), &db.rows("EXECUTE top")),
            (indexed, &expected),
            "{change}"
        );
    }
    db.session().run("DROP EXTENSION pg_decay CASCADE");
    db.fails("EXECUTE top", "42883", "decay_score");
}

#[test]
fn scan_works_on_temporary_tables_repeated_rows_and_long_names_in_latin1() {
    let mut db = Db::bare("ENCODING 'LATIN1'");
    db.run("CREATE EXTENSION vector; CREATE EXTENSION pg_decay; INSERT INTO decay_half_lives VALUES ('été', 5000), (repeat('é', 900), 9000)");
    db.notes(1500, 700);
    // Repeats share one index entry. Long names, and the sketches of constant vectors, are compressed.
    db.run(&format!(
        "CREATE TEMP TABLE copies AS SELECT id * 10 + n AS id, (ARRAY['ÉTÉ', repeat('É', 900), NULL])[1 + id % 3] AS note_type, ts,
             CASE WHEN id % 5 = 0 THEN ('[1' || repeat(',0', 699) || ']')::vector ELSE embedding END AS embedding FROM notes, generate_series(1, 3) n;
         CREATE INDEX ON copies (note_type, ts, decay_sketch(embedding, 8)); ANALYZE copies; {FORCE}"
    ));
    let query = top(&db.embedding(1), "true", ", id LIMIT 20").replace("FROM notes", "FROM copies");
    db.same_rows(&query);
    assert_eq!(db.counter(&query, "Table Sweeps"), 0);
}
