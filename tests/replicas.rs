//! Hot standbys and logical replication.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::approximate::{HNSW, STRANGER, large, top};
use crate::docs::blocks_run_by;
use crate::support::{Db, server};

#[test]
fn both_modes_work_on_a_standby_during_replay() {
    let mut db = large(Db::on(&server()), 30_000, HNSW);
    let query = top(STRANGER, "true", ", id LIMIT 10");
    let mut standby = Db::connect(&Arc::new(db.cluster.standby().unwrap()), &db.name);
    assert!(standby.plan(&query).contains("DecayScan"));

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..12 {
                db.run(&format!(
                    "UPDATE notes SET ts = ts + interval '1 day' WHERE id % 200 = {round}"
                ));
                db.run(&format!("DELETE FROM notes WHERE id / 500 = {}", round + 1));
                db.run(if round % 4 == 3 {
                    "VACUUM (TRUNCATE false) notes"
                } else {
                    "UPDATE decay_half_lives SET half_life_hours = half_life_hours + 1"
                });
            }
            done.store(true, Relaxed);
        });
        let mut used_vector_index = false;
        while !done.load(Relaxed) || !used_vector_index {
            standby.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
            let exact = standby.rows(&query);
            standby.run("SET LOCAL decay.approximate = on");
            assert!(standby.rows(&query).iter().filter(|row| exact.contains(row)).count() >= 7);
            assert!(standby.counter(&query, "Rows from Vector Index") > 0);
            used_vector_index = true;
            assert_eq!(standby.unindexed(&query), exact);
            standby.run("COMMIT");
        }
    });
    db.await_replay(&mut standby);
    assert_eq!(standby.same_rows(&query), db.rows(&query));
}

#[test]
fn configuration_replicates_logically() {
    let mut publisher = Db::on(&server());
    let mut subscriber = Db::create(&server(), "");
    let [publication] = blocks_run_by("scaling.md", file!());
    publisher.run(&publication);
    subscriber.run("CREATE EXTENSION pg_decay");
    let source = format!(
        "host={} dbname={} user=postgres",
        publisher.cluster.home().display(),
        publisher.name
    );
    subscriber.run(&format!("CREATE SUBSCRIPTION decay CONNECTION '{source}' PUBLICATION decay"));
    let changes = [
        "SELECT",
        "UPDATE decay_half_lives SET half_life_hours = 1",
        r#"SELECT decay_apply('{"alpha": 0.2, "types": {"a": {}}}')"#,
    ];
    for change in changes {
        publisher.run(change);
        subscriber.await_rows("SELECT decay_policy()", &[&publisher.one("SELECT decay_policy()")]);
    }
}
