//! After any statement that succeeds, `superseded_at` equals a recomputation: across writes, DDL,
//! policies and keys with equal hashes.

use std::collections::BTreeMap;

use rand::prelude::*;

use crate::generator::effort;
use crate::support::Db;

/// The arguments of `decay_track_supersession`.
#[derive(Clone, Copy, Debug)]
struct Tracking {
    key: Option<&'static str>,
    link: bool,
    version: bool,
    until: bool,
}

impl Tracking {
    fn random(random: &mut SmallRng) -> Self {
        let key =
            *[None, Some("doc"), Some("doc, owner"), Some("doc, owner")].choose(random).unwrap();
        let version = key.is_some() && random.random_bool(0.5);
        Self { key, link: random.random_bool(0.4), version, until: random.random_bool(0.5) }
    }

    fn call(self) -> String {
        let name = |is_used: bool, column: &str| {
            if is_used { format!("'{column}'") } else { "NULL".into() }
        };
        format!(
            "SELECT decay_track_supersession('t', 'ts', {}, {}, {}, {})",
            self.key.map_or("NULL".into(), |key| format!("'{{{key}}}'")),
            name(self.link, "replaces"),
            name(self.version, "rev"),
            name(self.until, "ends")
        )
    }

    /// The rows that break the rule, by the words of the manual and none of the extension's queries.
    fn wrong(self, primary_key: &str) -> String {
        let same_key = self.key.map_or("false".into(), |key| {
            key.split(", ")
                .map(|column| format!("n.{column} = r.{column}"))
                .collect::<Vec<_>>()
                .join(" AND ")
        });
        let (start, tie) = match self.version {
            true => (
                format!(
                    "(SELECT min(ts) FROM t n WHERE {same_key} AND n.rev IS NOT DISTINCT FROM r.rev)"
                ),
                "coalesce(rev, -1)",
            ),
            false => ("ts".into(), primary_key),
        };
        format!(
            "WITH placed AS MATERIALIZED (SELECT *, {start} AS start, ROW({tie}) AS tie FROM t r),
                 secured AS (SELECT FROM pg_class c JOIN pg_policy ON polrelid = c.oid WHERE relname = 't' AND relrowsecurity)
             SELECT r::text FROM placed r WHERE superseded_at IS DISTINCT FROM least(
                 (SELECT min(n.start) FROM placed n WHERE {same_key} AND (n.start > r.start OR n.start = r.start AND n.tie > r.tie)),
                 (SELECT min(n.ts) FROM placed n WHERE {} AND n.replaces = r.id AND (n.owner = r.owner OR NOT EXISTS (TABLE secured))),
                 CASE WHEN {} THEN ends END)
             UNION ALL SELECT 'a key that spans owners' FROM secured WHERE {}",
            self.link,
            self.until,
            self.key == Some("doc")
        )
    }
}

/// Each layout's partitioning, and the bounds of its partitions `p0` to `p2`.
const LAYOUTS: [(&str, [&str; 3]); 4] = [
    ("", ["DEFAULT"; 3]),
    (
        "PARTITION BY RANGE (ts)",
        [
            "FOR VALUES FROM ('2026-01-01') TO ('2026-01-03')",
            "FOR VALUES FROM ('2026-01-04') TO ('2026-01-06')",
            "DEFAULT",
        ],
    ),
    ("PARTITION BY LIST (owner)", ["FOR VALUES IN (0)", "FOR VALUES IN (1)", "DEFAULT"]),
    (
        "PARTITION BY HASH (id)",
        [
            "FOR VALUES WITH (MODULUS 3, REMAINDER 0)",
            "FOR VALUES WITH (MODULUS 3, REMAINDER 1)",
            "FOR VALUES WITH (MODULUS 3, REMAINDER 2)",
        ],
    ),
];

/// `hashint8` folds a number's halves together, so `n` and `n << 32` have one hash.
fn colliding(random: &mut SmallRng, count: i64) -> String {
    (random.random_range(1..=count) << if random.random() { 32 } else { 0 }).to_string()
}

fn or_null(
    random: &mut SmallRng,
    chance: f64,
    value: impl FnOnce(&mut SmallRng) -> String,
) -> String {
    if random.random_bool(chance) { "NULL".into() } else { value(random) }
}

fn day(random: &mut SmallRng) -> String {
    format!("'2026-01-0{}'", random.random_range(1..8))
}

fn cell(random: &mut SmallRng, column: &str) -> String {
    match column {
        "id" => colliding(random, 15),
        "owner" => random.random_range(0..2).to_string(),
        "doc" => or_null(random, 0.1, |random| colliding(random, 1)),
        "rev" => or_null(random, 0.1, |random| random.random_range(0..4).to_string()),
        "ts" => or_null(random, 0.05, day),
        "replaces" => or_null(random, 0.75, |random| colliding(random, 15)),
        _ => or_null(random, 0.7, day),
    }
}

const COLUMNS: [&str; 8] = ["id", "owner", "doc", "rev", "ts", "replaces", "ends", "superseded_at"];

fn insert(random: &mut SmallRng, table: &str) -> String {
    let rows: Vec<String> = (0..random.random_range(1..4))
        .map(|_| format!("({})", COLUMNS.map(|column| cell(random, column)).join(", ")))
        .collect();
    format!(
        "INSERT INTO {table} ({}) VALUES {} ON CONFLICT DO NOTHING",
        COLUMNS.join(", "),
        rows.join(", ")
    )
}

/// A statement, and its kind.
fn statement(
    random: &mut SmallRng,
    bounds: [&str; 3],
    primary_keys: [&str; 2],
) -> (&'static str, String) {
    let at = random.random_range(0..3);
    let (part, bound) = (format!("p{at}"), bounds[at]);
    let filter = ["id", "id", "doc", "rev", "ts"].choose(random).unwrap();
    let filter = format!("{filter} = {}", cell(random, filter));
    let column = COLUMNS.choose(random).unwrap();
    let update = format!("UPDATE t SET {column} = {} WHERE {filter}", cell(random, column));
    match random.random_range(0..100) {
        0..35 => ("insert", insert(random, "t")),
        35..58 => ("update", update),
        58..64 => ("delete", format!("DELETE FROM t WHERE {filter}")),
        64..67 => ("two in one", format!("WITH added AS ({}) {update}", insert(random, "t"))),
        67..69 => (
            "bulk",
            format!(
                "INSERT INTO t (id, owner, doc, rev, ts) SELECT 100 + i, i % 2, 1 + i % 3, i % 4, date '2026-01-01' + (i * {}) % 7 FROM generate_series(1, 70) i",
                random.random_range(1..7)
            ),
        ),
        69..74 => ("bulk", "DELETE FROM t WHERE id BETWEEN 100 AND 200".into()),
        74..78 => ("partition insert", insert(random, &part)),
        78..80 => ("truncate", format!("TRUNCATE {part}")),
        80..82 => ("detach", format!("ALTER TABLE t DETACH PARTITION {part}")),
        82..88 => ("attach", format!("ALTER TABLE t ATTACH PARTITION {part} {bound}")),
        88 => ("drop", format!("DROP TABLE {part}")),
        89..92 => ("create", format!("CREATE TABLE {part} PARTITION OF t {bound}")),
        92..94 => (
            "primary key",
            format!(
                "ALTER TABLE t DROP CONSTRAINT pk, ADD CONSTRAINT pk PRIMARY KEY ({})",
                primary_keys.choose(random).unwrap()
            ),
        ),
        94..96 => (
            "security",
            format!(
                "ALTER TABLE t {} ROW LEVEL SECURITY",
                ["ENABLE", "ENABLE", "DISABLE"].choose(random).unwrap()
            ),
        ),
        96..98 => ("policy", "CREATE POLICY own ON t USING (owner = 0)".into()),
        98 => ("policy", "DROP POLICY own ON t".into()),
        _ => (
            "triggers off",
            format!(
                "ALTER TABLE t DISABLE TRIGGER USER; {update}; ALTER TABLE t ENABLE TRIGGER USER"
            ),
        ),
    }
}

#[test]
fn soak_random_writes_ddl_and_policies_always_match_a_recomputation() {
    let (mut db, mut succeeded) = (Db::new(), BTreeMap::<&str, usize>::new());
    for seed in 0..effort(12, 400) {
        let random = &mut SmallRng::seed_from_u64(seed as u64);
        let (partitioning, bounds) = LAYOUTS[seed % LAYOUTS.len()];
        let primary_keys = [
            ["id", "owner, id"],
            ["id, ts", "ts, owner, id"],
            ["id, owner", "owner, id"],
            ["id", "ts, id"],
        ][seed % LAYOUTS.len()];
        db.run(&format!(
            "DROP TABLE IF EXISTS t, p0, p1, p2;
             CREATE TABLE t (id bigint, owner int, doc bigint, rev int, ts date, replaces bigint, ends date, CONSTRAINT pk PRIMARY KEY ({})) {partitioning}",
            primary_keys[0]
        ));
        for (at, bound) in bounds.iter().enumerate().filter(|_| !partitioning.is_empty()) {
            db.run(&format!("CREATE TABLE p{at} PARTITION OF t {bound}"));
        }
        let mut tracking = None;
        for _ in 0..250 {
            let next =
                (tracking.is_none() || random.random_bool(0.03)).then(|| Tracking::random(random));
            let (kind, sql) = next.map_or_else(
                || statement(random, bounds, primary_keys),
                |next| ("track", next.call()),
            );
            if let Err(error) = db.batch_execute(&sql) {
                // A refusal of ours, or PostgreSQL's own objection to a random statement.
                let known = [
                    "22023", "23502", "23503", "23505", "23514", "42710", "42704", "42804",
                    "42809", "42P01", "42P16", "42P07", "42P17", "55000", "0A000",
                ];
                assert!(
                    known.contains(&error.code().unwrap().code()),
                    "seed {seed}: {sql}: {error:?}"
                );
                continue;
            }
            tracking = next.or(tracking);
            *succeeded.entry(kind).or_default() += 1;
            let primary_key = db.one("SELECT substring(pg_get_constraintdef(oid) FROM '\\((.*)\\)') FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'");
            assert_eq!(
                db.rows(&tracking.unwrap().wrong(&primary_key)),
                [""; 0],
                "seed {seed}, {tracking:?}: {sql}"
            );
        }
    }
    assert!(succeeded.len() == 16 && succeeded.values().all(|&count| count >= 3), "{succeeded:?}");
}

#[test]
fn soak_key_with_many_versions_matches_a_recomputation() {
    const FORWARD_LINKS: &str =
        "WITH placed AS (SELECT *, min(ts) OVER (PARTITION BY rev) AS start FROM t)
        SELECT count(*) > 0 FROM placed s JOIN placed r ON r.id = s.replaces
        WHERE (s.start, coalesce(s.rev, -1)) < (r.start, coalesce(r.rev, -1))";
    let (mut db, mut refused) = (Db::new(), 0);
    let table = "CREATE TABLE t (id serial, owner int, doc bigint DEFAULT 1, rev int, ts date, replaces bigint, ends date, PRIMARY KEY";
    let partitioned = "(id, ts)) PARTITION BY RANGE (ts); CREATE TABLE p0 PARTITION OF t DEFAULT;
        CREATE TABLE p1 PARTITION OF t FOR VALUES FROM ('2026-01-10') TO ('2026-01-30'); CREATE TABLE p2 PARTITION OF t FOR VALUES FROM ('2026-02-05') TO (MAXVALUE)";
    let cases =
        [false, true].map(|link| [("(id))", 0.05, link), (partitioned, 0.0, link)]).concat();
    for (seed, (rest, undated, link)) in cases.into_iter().enumerate() {
        let tracking = Tracking { key: Some("doc"), link, version: true, until: true };
        let random = &mut SmallRng::seed_from_u64(seed as u64);
        db.run(&format!(
            "DROP TABLE IF EXISTS t; {table} {rest}; {}; INSERT INTO t (rev, ts) SELECT i, date '2026-01-01' + i / 2 FROM generate_series(0, 99) i",
            tracking.call()
        ));
        for _ in 0..effort(120, 5000) {
            let near = random.random_range(0..100);
            let rev = or_null(random, 0.03, |_| near.to_string());
            let [ts, ends] = [undated, 0.8].map(|nulls| {
                or_null(random, nulls, |random| {
                    format!("date '2026-01-01' + {}", near / 2 + random.random_range(-3..4))
                })
            });
            let one =
                format!("(SELECT min(id) FROM t WHERE rev = {})", near + random.random_range(0..2));
            let statements = [
                format!("INSERT INTO t (rev, ts, ends) VALUES ({rev}, {ts}, {ends})"),
                format!("INSERT INTO t (rev, ts) VALUES ({rev}, {ts}), ({rev} + 9, {ts})"),
                format!("UPDATE t SET ts = {ts}, ends = {ends} WHERE id = {one}"),
                format!("UPDATE t SET rev = {rev} WHERE id = {one}"),
                format!("DELETE FROM t WHERE id = {one}"),
                format!("DELETE FROM t WHERE rev = {rev}"),
                format!("INSERT INTO t (rev, ts, replaces) VALUES ({rev} + 2, {ts}, {one})"),
                format!(
                    "UPDATE t SET replaces = {one} WHERE rev BETWEEN {near} + 2 AND {near} + 4"
                ),
                format!(
                    "UPDATE t SET ts = ts + 3 - rev % 5 WHERE rev BETWEEN {near} AND {near} + 2"
                ),
            ];
            let sql = statements.choose(random).unwrap();
            let outcome =
                db.batch_execute(sql).map_err(|error| error.as_db_error().unwrap().clone());
            let is_forward =
                outcome.as_ref().is_err_and(|error| error.message().contains("later version"));
            assert!(
                outcome.is_ok() || link && outcome.as_ref().unwrap_err().code().code() == "23514",
                "{sql}: {outcome:?}"
            );
            // A replica checks no links, and so shows what the refused statement would have left.
            let again = if is_forward {
                format!("SET LOCAL session_replication_role = replica; {sql}")
            } else {
                String::new()
            };
            assert_eq!(
                db.rows(&format!("BEGIN; {again}; {}", tracking.wrong("id"))),
                [""; 0],
                "{sql}"
            );
            assert_eq!(link && db.one(FORWARD_LINKS) == "t", is_forward, "{sql}");
            db.run("ROLLBACK");
            refused += usize::from(is_forward);
        }
    }
    assert!(refused > 0);
}

#[test]
fn soak_concurrent_writers_of_versions_and_partitions_match_a_recomputation() {
    for (layout, link, version) in
        [(0, false, true), (1, true, true), (1, false, false), (3, true, false)]
    {
        let (mut db, (partitioning, bounds)) = (Db::new(), LAYOUTS[layout]);
        let tracking = Tracking { key: Some("doc"), link, version, until: true };
        db.run(&format!("CREATE TABLE t (id bigint, owner int, doc bigint, rev int, ts date, replaces bigint, ends date, PRIMARY KEY (id, ts)) {partitioning}"));
        for (at, bound) in bounds.iter().enumerate().filter(|_| !partitioning.is_empty()) {
            db.run(&format!("CREATE TABLE p{at} PARTITION OF t {bound}"));
        }
        db.run(&tracking.call());
        let write = |seed: u64, mut db: Db| {
            let random = &mut SmallRng::seed_from_u64(seed);
            db.run("SET deadlock_timeout = '10ms'");
            let kinds = ["insert", "update", "delete", "two in one", "bulk", "truncate"];
            let attempt = |_: &usize| {
                let (_, sql) = std::iter::repeat_with(|| statement(random, bounds, [""; 2]))
                    .find(|(kind, _)| kinds.contains(kind))
                    .unwrap();
                let level = ["READ COMMITTED", "REPEATABLE READ"].choose(random).unwrap();
                let outcome =
                    db.batch_execute(&format!("SET TRANSACTION ISOLATION LEVEL {level}; {sql}"));
                let known = ["40001", "40P01", "23502", "23503", "23505", "23514", "42P01"];
                assert!(
                    outcome
                        .as_ref()
                        .err()
                        .is_none_or(|error| known.contains(&error.code().unwrap().code())),
                    "{sql}: {outcome:?}"
                );
                // TRUNCATE does not honour snapshots, so the check takes its locks before its snapshot.
                let check = db.simple_query(&format!(
                    "BEGIN; LOCK t IN ACCESS SHARE MODE; {}",
                    tracking.wrong("id")
                ));
                let is_row = |message: &postgres::SimpleQueryMessage| {
                    matches!(message, postgres::SimpleQueryMessage::Row(_))
                };
                match check {
                    Ok(messages) => assert!(!messages.iter().any(is_row), "{tracking:?}: {sql}"),
                    Err(error) => assert_eq!(error.code().unwrap().code(), "40P01"),
                }
                db.run("ROLLBACK");
                outcome.is_ok()
            };
            (0..effort(80, 3000)).filter(attempt).count()
        };
        let committed: usize = std::thread::scope(|scope| {
            let writers = [1, 2, 3]
                .map(|seed| (seed, db.session()))
                .map(|(seed, db)| scope.spawn(move || write(seed, db)));
            writers.into_iter().map(|writer| writer.join().unwrap()).sum()
        });
        assert!(committed > 60, "{committed}");
    }
}
