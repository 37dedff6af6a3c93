//! Profiles as values: `decay_policy`, `decay_apply` and `decay_score_with`.

use serde_json::json;

use crate::support::{Db, NOW, score, server};

#[test]
fn applied_policy_replaces_the_profile_and_reads_back() {
    let mut db = Db::new();
    let policy = json!({"alpha": 0.30000000000000004, "blend": "product", "default_half_life_hours": "infinity", "types": {
        "O'Brien \"é\"; --": {"half_life_hours": 1.5, "curve": "gauss", "grace_hours": 2, "min_recency": 0.1},
        "law": {"half_life_hours": "infinity"}}});
    db.execute("SELECT decay_apply($1)", &[&policy]).unwrap();
    assert_eq!(db.json("SELECT decay_policy()"), policy);
    db.run("SELECT decay_apply(decay_policy(), 'copy'); SELECT decay_apply('{}', ' Default')");
    assert_eq!(db.json("SELECT decay_policy('copy')"), policy);
    let defaults =
        json!({"alpha": 0.6, "blend": "sum", "default_half_life_hours": 48, "types": {}});
    assert_eq!(db.json("SELECT decay_policy()"), defaults);
}

#[test]
fn bad_policy_is_refused_and_changes_nothing() {
    let mut db = Db::new();
    let before = db.one("SELECT decay_policy()");
    let cases = [
        (r#"{"alfa": 1}"#, "unknown key \"alfa\""),
        (r#"{"alpha": 1, "Alpha": 0}"#, "repeated key"),
        (r#"{"alpha": null}"#, "alpha in the policy must be a number, got null"),
        (r#"{"blend": "max"}"#, "unknown blend \"max\""),
        (r#""{}""#, "must be a JSON object"),
        (r#"{"types": {"a": 6}}"#, "type \"a\" must be a JSON object, got 6"),
        (r#"{"types": {"a": {"half_life": 6}}}"#, "unknown key \"half_life\""),
        (
            r#"{"types": {"a": {"half_life_hours": -3}}}"#,
            "half-life of \"a\" must be positive, got -3",
        ),
        (r#"{"types": {"a": {}, "A": {}}}"#, "are the same type"),
    ];
    for (policy, message) in cases {
        db.refuses(&format!("SELECT decay_apply('{policy}')"), "22023", message);
        db.refuses(
            &format!("SELECT decay_score_with(1, now(), 'a', now(), '{policy}')"),
            "22023",
            message,
        );
    }
    db.refuses("SELECT decay_apply('{\"alpha\": 1e999}')", "22003", "out of range");
    db.refuses(
        "SELECT decay_apply((repeat('[', 999) || repeat(']', 999))::jsonb)",
        "22003",
        "recursion",
    );
    db.refuses("SELECT decay_apply(NULL)", "22004", "policy");
    db.refuses("SELECT decay_apply('{}', NULL)", "22004", "profile");
    assert_eq!(db.one("SELECT decay_policy()"), before);
}

#[test]
fn policy_may_differ_from_row_to_row() {
    let mut db = Db::new();
    let scores = db.rows(&format!(
        r#"SELECT round(decay_score_with(0.8, {NOW} - interval '1 day', 'a', {NOW}, policy::jsonb)::numeric, 6)
           FROM unnest(ARRAY['{{"alpha": 1}}', '{{"default_half_life_hours": 24, "types": {{"a": {{}}}}}}',
               '{{"alpha": 1}}', '{{" Types": {{"A": {{"half_life_hours": " Infinity"}}}}}}']) policy"#
    ));
    assert_eq!(scores, ["0.800000", "0.680000", "0.800000", "0.880000"]);
}

#[test]
fn policy_from_a_subquery_changes_whenever_the_subquery_does() {
    let mut db = Db::new();
    db.run(r#"SELECT decay_apply('{"alpha": 0.25}', 'a'), decay_apply('{"alpha": 0.75}', 'b');
        CREATE TABLE sims AS SELECT 1::float8 AS sim; CREATE TABLE names AS SELECT unnest('{a,b,a}'::text[]) AS name;
        CREATE DOMAIN stored_policy AS jsonb"#);
    let score = |policy: &str| format!("decay_score_with(sim, NULL, 'x', {NOW}, {policy})");
    for policy in [
        "(SELECT decay_policy(name))",
        "(SELECT decay_policy(name)::stored_policy)",
        "(SELECT decay_policy((SELECT name)))",
        "(SELECT policy FROM outer_policy)",
        "coalesce((SELECT decay_policy('a') WHERE name = 'a'), (SELECT decay_policy('b')))",
    ] {
        let inner = format!(
            "WITH outer_policy AS MATERIALIZED (SELECT decay_policy(name) AS policy) SELECT {} FROM sims",
            score(policy)
        );
        assert_eq!(
            db.rows(&format!("SELECT ({inner}) FROM names")),
            ["0.25", "0.75", "0.25"],
            "{policy}"
        );
    }
    db.run(&format!(
        "SET plan_cache_mode = force_generic_plan; PREPARE scored (text) AS SELECT {} FROM sims",
        score("(SELECT decay_policy($1))")
    ));
    assert_eq!(db.rows("EXECUTE scored('a'); EXECUTE scored('b')"), ["0.25", "0.75"]);
}

#[test]
fn concurrent_applies_leave_one_whole_policy() {
    let mut db = Db::new();
    let mut other = db.session();
    db.run(r#"BEGIN; SELECT decay_apply('{"alpha": 0.1, "types": {"a": {}}}', 'new')"#);
    let second = std::thread::spawn(move || {
        other.run(r#"SELECT decay_apply('{"types": {"b": {}}}', 'new')"#)
    });
    db.await_blocking();
    db.run("COMMIT");
    second.join().unwrap();
    let policy = db.json("SELECT decay_policy('new')");
    assert_eq!(
        (&policy["alpha"], &policy["types"]),
        (&json!(0.6), &json!({"b": {"half_life_hours": 48}}))
    );
}

#[test]
fn default_curve_applies_to_null_and_unconfigured_types() {
    let mut db = Db::new();
    let policy = json!({"alpha": 0, "blend": "sum", "default_half_life_hours": 24, "default_curve": "reciprocal",
        "types": {"alike": {"half_life_hours": 24}, "plain": {"half_life_hours": 24, "curve": "exp"}}});
    db.execute("SELECT decay_apply($1)", &[&policy]).unwrap();
    assert_eq!(db.restored().json("SELECT decay_policy()"), policy);
    for (note_type, recency) in
        [("NULL", 0.25), ("'new'", 0.25), ("'alike'", 0.25), ("'plain'", 0.125)]
    {
        db.near(&score("1", "3 days", note_type, ""), recency);
    }
    db.refuses(
        "UPDATE decay_profiles SET default_curve = 'flat'",
        "23514",
        "unknown curve \"flat\"",
    );
    db.run("SELECT decay_apply('{}')");
    assert_eq!(db.one("SELECT default_curve FROM decay_profiles"), "exp");
}

#[test]
fn score_of_an_enum_follows_its_label_and_cannot_be_stored() {
    let mut db = Db::new();
    let score = r#"decay_score_with(1, NULL, k, '2026-01-01Z', '{"types": {"law": {"half_life_hours": "infinity"}}}')"#;
    db.run(&format!(
        "CREATE TYPE kind AS ENUM ('law'); CREATE TABLE kinds AS SELECT kind 'law' AS k;
         CREATE FUNCTION scored(k kind) RETURNS float8 LANGUAGE plpgsql AS $$ BEGIN RETURN {score}; END $$"
    ));
    db.fails(
        &format!("ALTER TABLE kinds ADD s float8 GENERATED ALWAYS AS ({score}) STORED"),
        "42P17",
        "not immutable",
    );
    let both = format!("SELECT {score}, scored(k) FROM kinds");
    assert_eq!(
        db.rows(&format!("{both}; ALTER TYPE kind RENAME VALUE 'law' TO 'statute'; {both}")),
        ["1|1", "0.6|0.6"]
    );
}

#[test]
fn partitions_share_one_loaded_policy() {
    let mut db = Db::new();
    db.run("CREATE TABLE parted (id int, note_type text) PARTITION BY LIST (id);
            DO $$ BEGIN FOR i IN 1..100 LOOP EXECUTE format('CREATE TABLE part%s PARTITION OF parted FOR VALUES IN (%1$s)', i); END LOOP; END $$;
            INSERT INTO parted SELECT i, 'type' || i FROM generate_series(1, 100) i;
            INSERT INTO decay_half_lives (note_type, half_life_hours, profile) SELECT 'type' || i, i, 'many' FROM generate_series(1, 10000) i");
    // A copy for each partition would take 200 MB.
    db.limit_memory(90);
    for score in [
        "decay_score(1, '2026-01-01Z', note_type, '2026-01-02Z', profile => 'many')",
        "decay_score_with(1, '2026-01-01Z', note_type, '2026-01-02Z', (SELECT decay_policy('many')))",
    ] {
        assert_eq!(db.one(&format!("SELECT id FROM parted ORDER BY {score} DESC LIMIT 1")), "100");
    }
}

#[test]
fn overlong_name_is_refused_or_counts_as_unconfigured() {
    let mut db = Db::new();
    // Folding this name would take many seconds.
    db.run(r"CREATE TABLE long AS SELECT repeat(U&'\FDFA', 10000000) AS name; SET statement_timeout = '5s'");
    assert_eq!(db.one("SELECT decay_explain(1, now(), name) -> 'matched' FROM long"), "false");
    for call in [
        "decay_policy(name)",
        "decay_apply('{}', name)",
        "decay_apply(jsonb_build_object(left(name, 99999), 1))",
    ] {
        db.refuses(&format!("SELECT {call} FROM long"), "54000", "longer than 65536 bytes");
    }
    db.refuses("INSERT INTO decay_half_lives SELECT name, 1 FROM long", "23514", "longer than");
    db.refuses("SELECT decay_apply(to_jsonb(name)) FROM long", "54000", "limit of 16 MB");
}

impl Db {
    /// Lets this session's server process take only so much more memory.
    pub fn limit_memory(&mut self, megabytes: usize) {
        let status = self.one("SELECT pg_read_file('/proc/self/status')");
        let kilobytes = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
        let limit = (kilobytes.parse::<usize>().unwrap() << 10) + (megabytes << 20);
        let pid = self.one("SELECT pg_backend_pid()");
        self.run(&format!(
            "COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid {pid} --as={limit}'"
        ));
    }
}

#[test]
fn lack_of_memory_is_an_ordinary_error() {
    let mut db = Db::on(&server());
    db.run("CREATE TABLE large AS SELECT jsonb_build_object('types', jsonb_object_agg(n, '{\"grace_hours\": 1}'::jsonb)) AS policy FROM generate_series(1, 200000) n");
    let rows = "FROM (SELECT generate_series(1, 700000) AS n) numbers";
    for sql in [
        format!("SELECT decay_evaluate(n, 0.5, 1) {rows}"),
        format!("SELECT decay_evaluate(n / 1000, n, n, 1000) {rows}"),
        format!("SELECT decay_tune(n, 0.5, now(), 'a', now(), 1) {rows}"),
        format!("SELECT decay_tune(n % 20, 0.5, now(), n::text, now(), 1) {rows}"),
        "SELECT decay_score_with(1, now(), 'a', now(), policy) FROM large".to_owned(),
    ] {
        for megabytes in [4, 11, 18] {
            let mut session = db.session();
            session.run("SELECT decay_policy()");
            session.limit_memory(megabytes);
            session.fails(&sql, "53200", "out of memory");
            session.near(&score("0.8", "6 hours", "'acute_event'", ""), 0.68);
        }
    }
}
