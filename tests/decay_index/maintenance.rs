//! Builds, inserts and VACUUM, alone and side by side.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{INDEX, indexed, insert};
use crate::support::Db;

#[test]
fn vacuum_makes_space_reusable() {
    let mut db = indexed(Db::new(), 6000);
    let mut sizes = Vec::new();
    for round in 0..8 {
        db.run(&format!("DELETE FROM notes WHERE id <= {}", 3000 * (round + 1)));
        db.run("VACUUM notes");
        db.run(&insert(6001 + 3000 * round, 9000 + 3000 * round));
        sizes.push(db.index_pages());
    }
    db.verify();
    // Other tests' transactions can keep a VACUUM from removing rows, and leave twice as many.
    assert!(sizes[7] <= 2.0 * sizes[1], "{sizes:?}");
}

#[test]
fn build_in_little_memory_holds_every_row() {
    let mut db = indexed(Db::new(), 20_000);
    let roomy = db.index_pages();
    db.run("SET maintenance_work_mem = '1MB'; REINDEX INDEX ranked");
    db.verify();
    assert!(db.index_pages() > roomy, "it should have made several runs");
    db.run("RESET maintenance_work_mem");
    db.run("VACUUM notes");
    db.verify();
}

#[test]
fn build_shows_its_progress_and_can_be_cancelled() {
    let mut db = indexed(Db::new(), 500);
    db.run(
        "CREATE FUNCTION held(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
                'BEGIN IF id = 301 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN id; END';
            SELECT pg_advisory_lock(1)",
    );
    let mut builder = db.session();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            builder.fails(
                "CREATE INDEX ON notes USING decay (held(id), embedding)",
                "57014",
                "cancel",
            )
        });
        db.await_blocking();
        let progress = "SELECT tuples_done, blocks_done > 0, pg_cancel_backend(pid)
                        FROM pg_stat_progress_create_index WHERE datname = current_database()";
        assert_eq!(db.one(progress), "300|t|t");
    });
}

#[test]
fn concurrent_builds_and_vacuums_beside_writers_lose_no_row() {
    let mut db = indexed(Db::new(), 2000);
    let (is_done, next) = (AtomicBool::new(false), AtomicUsize::new(2001));
    let writers = [db.session(), db.session()];
    std::thread::scope(|scope| {
        for mut writer in writers {
            let (is_done, next) = (&is_done, &next);
            scope.spawn(move || {
                while !is_done.load(Relaxed) && next.load(Relaxed) < 200_000 {
                    let first = next.fetch_add(50, Relaxed);
                    writer.run(&insert(first, first + 49));
                    writer.run(&format!("UPDATE notes SET tenant = tenant + 1 WHERE id BETWEEN {first} AND {first} + 9"));
                }
            });
        }
        let again = INDEX.replace("INDEX", "INDEX CONCURRENTLY");
        for chore in [
            "VACUUM notes",
            "REINDEX INDEX CONCURRENTLY ranked",
            "VACUUM notes",
            "DROP INDEX ranked",
            &again,
            "VACUUM notes",
        ] {
            db.run(chore);
            if !chore.starts_with("DROP") {
                db.verify();
            }
        }
        is_done.store(true, Relaxed);
    });
    db.verify();
}

#[test]
fn cancelled_inserts_and_vacuums_leave_a_sound_index() {
    let mut db = indexed(Db::new(), 5000);
    let mut victim = db.session();
    for (round, milliseconds) in [5, 10, 15, 20, 30, 45].into_iter().enumerate() {
        victim.run(&format!("SET statement_timeout = {milliseconds}"));
        victim.fails(&insert(10_000, 200_000), "57014", "timeout");
        db.run(&format!("DELETE FROM notes WHERE id % 7 = {round}"));
        // It may finish in time, and the timeout may strike the next statement too.
        victim.batch_execute("VACUUM notes").ok();
        victim = db.session();
        db.verify();
    }
    assert_eq!(db.one("SELECT count(*) FROM pg_locks WHERE locktype = 'page' AND relation = 'ranked'::regclass AND pid = pg_backend_pid()"), "0");
}
