//! Supersession under concurrent writers.

use rand::prelude::*;

use crate::generator::effort;
use crate::supersession::{WRONG, tracked};
use crate::support::Db;

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

/// A random statement on few enough rows and keys for writers to meet.
pub fn operation(random: &mut SmallRng, ids: i32, with_links: bool) -> String {
    let mut maybe = |range: std::ops::Range<i32>, nulls: f64| {
        if random.random_bool(nulls) {
            "NULL".to_owned()
        } else {
            random.random_range(range).to_string()
        }
    };
    let (id, other, patient, day) =
        (maybe(0..ids, 0.0), maybe(0..ids, 0.0), maybe(0..4, 0.1), maybe(0..6, 0.05));
    let (link, ts) = (
        maybe(0..ids, if with_links { 0.6 } else { 1.0 }),
        format!("date '2026-01-01' + {day}::int"),
    );
    let insert = format!("INSERT INTO notes VALUES ({id}, {patient}, 'a', {ts}, {link})");
    let operations = [
        format!("{insert} ON CONFLICT DO NOTHING"),
        format!(
            "{insert} ON CONFLICT (id) DO UPDATE SET ts = excluded.ts, patient = excluded.patient"
        ),
        format!("{insert}, ({other}, {patient}, 'a', {ts}, NULL) ON CONFLICT DO NOTHING"),
        format!("UPDATE notes SET ts = {ts} WHERE id IN ({id}, {other})"),
        format!("UPDATE notes SET patient = {patient} WHERE id = {id}"),
        format!("UPDATE notes SET replaces = {link} WHERE id = {id}"),
        format!("UPDATE notes SET id = {other} WHERE id = {id}"),
        format!("DELETE FROM notes WHERE id IN ({id}, {other})"),
        format!("DELETE FROM notes WHERE patient = {patient} AND id % 2 = 0"),
    ];
    operations.choose(random).unwrap().clone()
}

const CYCLES: &str = "WITH RECURSIVE chain (start, id, steps) AS (SELECT id, replaces, 1 FROM notes
    UNION ALL SELECT start, replaces, steps + 1 FROM chain JOIN notes USING (id) WHERE steps < 40) SELECT DISTINCT start FROM chain WHERE id = start";

#[test]
fn soak_random_concurrent_writers_always_match_a_recomputation() {
    // With few ids, links often name a row that is gone, and that another writer brings back.
    for (ids, with_links) in [(30, false), (30, true), (6, true)] {
        let mut db = tracked(Db::new());
        if !with_links {
            db.run("SELECT decay_track_supersession('notes', key => '{patient,topic}')");
        }
        let committed: usize = std::thread::scope(|scope| {
            let writers = [1, 2, 3, 4].map(|seed| {
                let mut db = db.session();
                scope.spawn(move || {
                    let random = &mut SmallRng::seed_from_u64(seed);
                    db.run("SET deadlock_timeout = '10ms'");
                    let attempt = |_: &usize| {
                        let statements: Vec<String> = (0..random.random_range(1..3))
                            .map(|_| operation(random, ids, with_links))
                            .collect();
                        let outcome = db.batch_execute(&format!(
                            "BEGIN ISOLATION LEVEL {}; {}; COMMIT",
                            LEVELS.choose(random).unwrap(),
                            statements.join(";")
                        ));
                        if let Err(error) = &outcome {
                            // Retryable, or a refusal of the random statement itself.
                            assert!(
                                ["40001", "40P01", "23505", "23503", "23514"]
                                    .contains(&error.code().unwrap().code()),
                                "{error:?}"
                            );
                            db.run("ROLLBACK");
                        }
                        assert_eq!(
                            db.rows(&format!("{WRONG}; {CYCLES}")),
                            [""; 0],
                            "{statements:?}"
                        );
                        outcome.is_ok()
                    };
                    (0..effort(400, 20_000)).filter(attempt).count()
                })
            });
            writers.into_iter().map(|writer| writer.join().unwrap()).sum()
        });
        assert!(committed > 400, "{committed}");
    }
}

#[test]
fn first_two_versions_of_a_key_meet_at_every_isolation_level() {
    for level in LEVELS {
        let mut db = tracked(Db::new());
        let mut other = db.session();
        db.run("BEGIN; INSERT INTO notes VALUES (1, 1, 'a', '2026-01-02')");
        let second = std::thread::spawn(move || {
            other.batch_execute(&format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO notes VALUES (2, 1, 'a', '2026-01-01'); COMMIT"))
        });
        db.await_blocking();
        db.run("COMMIT");
        let code =
            second.join().unwrap().err().map(|error| error.code().unwrap().code().to_owned());
        assert_eq!(code.as_deref(), (level != LEVELS[0]).then_some("40001"));
        assert_eq!(
            db.rows(&format!("{WRONG}; SELECT id FROM notes WHERE superseded_at IS NULL")),
            ["1"]
        );
    }
}

#[test]
fn row_that_arrives_while_its_successor_leaves_ends_current() {
    let leavings = ["DELETE FROM notes WHERE id = 2", "UPDATE notes SET replaces = NULL"];
    for (level, leaving) in LEVELS.into_iter().flat_map(|level| leavings.map(|sql| (level, sql))) {
        let mut db = tracked(Db::new());
        let mut other = db.session();
        db.run("INSERT INTO notes (id, ts, replaces) VALUES (1, now(), NULL), (2, now(), 1); DELETE FROM notes WHERE id = 1");
        db.run("BEGIN; INSERT INTO notes (id, ts) VALUES (1, now())");
        let second = std::thread::spawn(move || {
            other.batch_execute(&format!("BEGIN ISOLATION LEVEL {level}; {leaving}; COMMIT"))
        });
        db.await_blocking();
        db.run("COMMIT");
        let code =
            second.join().unwrap().err().map(|error| error.code().unwrap().code().to_owned());
        assert_eq!(db.rows(WRONG), [""; 0], "{level}: {leaving}");
        assert_eq!(code.as_deref(), (level != LEVELS[0]).then_some("40001"));
    }
}

#[test]
fn two_writers_cannot_each_close_half_a_cycle() {
    let mut db = tracked(Db::new());
    let mut other = db.session();
    db.run("INSERT INTO notes (id, ts, replaces) VALUES (1, now(), NULL), (2, now(), 3), (3, now(), NULL), (4, now(), 1)");
    db.run("BEGIN; UPDATE notes SET replaces = 2 WHERE id = 1");
    let second = std::thread::spawn(move || {
        other.refuses("UPDATE notes SET replaces = 4 WHERE id = 3", "23514", "cycle")
    });
    db.await_blocking();
    db.run("COMMIT");
    second.join().unwrap();
    assert_eq!(db.rows(CYCLES), [""; 0]);
}

#[test]
fn snapshot_that_lacks_a_predecessor_which_took_no_lock_must_retry() {
    let mut db = Db::new();
    let mut other = db.session();
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    other = tracked(other);
    other.run("INSERT INTO notes VALUES (1, 1, 'a', '2026-01-01'); DELETE FROM _decay_locks");
    db.refuses(
        "INSERT INTO notes VALUES (2, 1, 'a', now())",
        "40001",
        "after the transaction began",
    );
    assert_eq!(other.rows("SELECT id FROM notes WHERE superseded_at IS NULL"), ["1"]);
}
