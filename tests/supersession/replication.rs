//! Logical replication, and other writes under `session_replication_role = replica`.

use super::ddl::partitioned;
use super::{TABLE, WRONG, insert, tracked};
use crate::support::{Db, server_with};

#[test]
fn writes_and_ddl_of_a_replica_session_are_followed() {
    let original = partitioned(Db::new());
    for mut db in [original.restored(), original] {
        for setup in [
            "",
            "ALTER TABLE notes DISABLE TRIGGER USER; ALTER TABLE notes ENABLE TRIGGER USER",
            "ALTER TABLE late ENABLE TRIGGER ALL",
        ] {
            db.run(setup);
            for (sql, latest) in [
                (&*insert(3, "'a'", 25, "NULL"), "3"),
                ("UPDATE notes SET topic = 'b' WHERE id = 2", "1 2"),
                ("TRUNCATE late", "1"),
                ("DROP TABLE late", "1"),
                ("ALTER TABLE notes DETACH PARTITION late", "1"),
            ] {
                let sql = format!("BEGIN; SET LOCAL session_replication_role = replica; {sql}");
                assert_eq!(db.latest_after(&sql), latest, "{setup}");
                db.run("ROLLBACK");
            }
        }
    }
}

#[test]
fn tracked_subscriber_is_right_whether_or_not_its_publisher_is_tracked() {
    let server = server_with("max_worker_processes = 12\nwal_retrieve_retry_interval = '100ms'");
    for is_tracked in [false, true] {
        let (mut publisher, mut subscriber) = (Db::on(&server), tracked(Db::on(&server)));
        if is_tracked {
            publisher = tracked(publisher);
        } else {
            publisher.run(TABLE);
        }
        let (name, home) = (publisher.name.clone(), server.home().display());
        publisher.run("INSERT INTO notes SELECT i, 1, 'a', date '2025-01-01' + i FROM generate_series(100, 199) i; CREATE PUBLICATION everything FOR ALL TABLES");
        publisher.run(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
        subscriber.run("DELETE FROM decay_half_lives");
        subscriber.run(&format!(
            "CREATE SUBSCRIPTION {name} CONNECTION 'host={home} user=postgres dbname={name}' PUBLICATION everything WITH (create_slot = false)"
        ));
        subscriber.await_rows("SELECT DISTINCT srsubstate FROM pg_subscription_rel", &["r"]);
        // Row by row, the first statement names a row that is yet to come, and the second passes through a cycle.
        for (sql, latest) in [
            (
                "INSERT INTO notes VALUES (1, 1, NULL, '2026-01-02', 2), (2, 1, NULL, '2026-01-01', NULL)",
                &["1", "199"][..],
            ),
            (
                "WITH first AS (UPDATE notes SET replaces = NULL WHERE id = 1) UPDATE notes SET replaces = 1 WHERE id = 2",
                &["2", "199"],
            ),
            ("DELETE FROM notes WHERE id > 150", &["2", "150"]),
        ] {
            publisher.run(sql);
            subscriber
                .await_rows("SELECT id FROM notes WHERE superseded_at IS NULL ORDER BY 1", latest);
            assert_eq!(subscriber.rows(WRONG), [""; 0], "{sql}");
        }
    }
}
