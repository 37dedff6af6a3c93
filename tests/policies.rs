//! Profiles as values: `decay_policy`, `decay_apply` and `decay_score_with`.

use serde_json::json;

use crate::support::{Db, NOW};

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
