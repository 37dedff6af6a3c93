//! Work and locks, counted and not timed.

use super::{WRONG, tracked};
use crate::support::Db;

/// How many index entries `sql` reads in `table`.
fn entries_read(db: &mut Db, table: &str, sql: &str) -> f64 {
    let read = format!(
        "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index WHERE indrelid = '{table}'::regclass"
    );
    let before = db.float(&format!("BEGIN; {read}"));
    db.float(&format!("{sql}; {read}; COMMIT")) - before
}

#[test]
fn work_grows_linearly_when_many_rows_of_one_key_or_target_change() {
    let hourly = "i, 1, 'a', timestamptz '2026-01-01' + i * interval '1 hour'";
    let (equal_times, one_target) = (
        "i, 1, 'a', '2026-01-01'",
        "i, NULL, NULL, timestamptz '2026-01-01' + i * interval '1 hour', nullif(1, i)",
    );
    for (rows, change) in [
        (hourly, "DELETE FROM notes WHERE id > 5"),
        (hourly, "UPDATE notes SET ts = ts + interval '9 years'"),
        (hourly, "DELETE FROM notes WHERE id % 900 <> 0"),
        (equal_times, "DELETE FROM notes WHERE id BETWEEN 5 AND 2900"),
        (one_target, "DELETE FROM notes WHERE id BETWEEN 2 AND 2900"),
        (one_target, "UPDATE notes SET replaces = NULL"),
        (one_target, "UPDATE notes SET replaces = nullif(id - 1, 0)"),
    ] {
        let mut db = tracked(Db::new());
        db.run(&format!("INSERT INTO notes SELECT {rows} FROM generate_series(1, 3000) i"));
        let read = entries_read(&mut db, "notes", change);
        assert!(read < 40.0 * 3000.0, "{read}: {change}");
        assert_eq!(db.rows(WRONG), [""; 0], "{change}");
    }
}

#[test]
fn one_more_chunk_or_revision_reads_little_of_a_large_document() {
    for (rev, added) in [("i / 1000", 2), ("i / 2", 9999)] {
        let mut db = Db::new();
        db.run(&format!(
            "CREATE TABLE t AS SELECT i AS id, 1 AS doc, {rev} AS rev, timestamptz '2026-01-01' + i * interval '1 s' AS ts FROM generate_series(0, 2999) i;
             ALTER TABLE t ADD PRIMARY KEY (id); SELECT decay_track_supersession('t', key => '{{doc}}', version => 'rev')"
        ));
        db.run("VACUUM t");
        let read = entries_read(
            &mut db,
            "t",
            &format!("INSERT INTO t VALUES (-1, 1, {added}, '2027-01-01')"),
        );
        assert!(read < 100.0, "{read}: {rev}");
        assert_eq!(
            db.rows("SELECT DISTINCT rev FROM t WHERE superseded_at IS NULL"),
            [added.to_string()]
        );
    }
}

#[test]
fn one_more_linked_chunk_reads_little_of_a_large_document() {
    for (rev, ts, link, added) in [
        ("i / 2", "i", "nullif(i - 1, -1)", "9999, '2027-01-01', 2999"),
        // Each chunk names its counterpart in the revision before.
        (
            "i / 1000",
            "i / 1000",
            "CASE WHEN i BETWEEN 1000 AND 2998 THEN i - 1000 END",
            "2, '2026-01-01 00:00:02', 1999",
        ),
        // All name one row.
        ("sign(i)::int", "i", "nullif(0, i)", "1, '2027-01-01', 0"),
    ] {
        let mut db = Db::new();
        db.run(&format!(
            "CREATE TABLE t AS SELECT i AS id, 1 AS doc, {rev} AS rev, timestamptz '2026-01-01' + {ts} * interval '1 s' AS ts, {link} AS replaces
             FROM generate_series(0, 2999) i;
             ALTER TABLE t ADD PRIMARY KEY (id); SELECT decay_track_supersession('t', key => '{{doc}}', version => 'rev', link => 'replaces')"
        ));
        db.run("VACUUM t");
        let read = entries_read(&mut db, "t", &format!("INSERT INTO t VALUES (-1, 1, {added})"));
        assert!(read < 200.0, "{read}: {rev}");
        assert_eq!(
            db.rows("SELECT count(DISTINCT rev), min(id) FROM t WHERE superseded_at IS NULL"),
            ["1|-1"]
        );
    }
}

#[test]
fn write_locks_only_the_partitions_that_it_changes() {
    let mut db = Db::new();
    db.run(
        "CREATE TABLE t (id int, topic int, ts date, PRIMARY KEY (id, ts)) PARTITION BY RANGE (ts)",
    );
    for day in 0..60 {
        db.run(&format!("CREATE TABLE t{day} PARTITION OF t FOR VALUES FROM (date '2026-01-01' + {day}) TO (date '2026-01-02' + {day})"));
    }
    db.run("SELECT decay_track_supersession('t', key => '{topic}'); INSERT INTO t VALUES (1, 1, '2026-01-01')");
    let locks = db.float("BEGIN; INSERT INTO t VALUES (2, 1, '2026-02-28'); SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()");
    assert!(locks < 16.0, "{locks}");
    assert_eq!(db.rows("SELECT id FROM t WHERE superseded_at IS NULL"), ["2"]);
}

#[test]
fn keys_and_ids_with_equal_hashes_stay_apart() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id bigint PRIMARY KEY, patient bigint, ts date, replaces bigint); SELECT decay_track_supersession('t', key => '{patient}', link => 'replaces');
            INSERT INTO t VALUES (11, 1, '2026-01-01'), (12, 1, '2026-02-01'), (13, 1, '2026-03-01'), (14, 4294967296, '2026-01-01'), (15, 4294967296, '2026-04-01');
            DELETE FROM t WHERE id IN (12, 13, 15);
            INSERT INTO t (id, replaces, ts) VALUES (8, 7, '2026-01-04'), (7, 4294967296, '2026-01-03'), (4294967296, 1, '2026-01-02'), (1, NULL, '2026-01-01')");
    assert_eq!(
        db.rows("SELECT id FROM t WHERE superseded_at IS NULL ORDER BY 1"),
        ["8", "11", "14"]
    );
    db.refuses("INSERT INTO t (id, replaces, ts) VALUES (2, 1, now()), (3, 2, now()), (8589934592, 12884901888, now()), (12884901888, 8589934592, now())", "23514", "cycle");
}
