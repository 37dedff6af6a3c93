//! `decay_evaluate` and `decay_tune`. The examples compare the metrics with an outside implementation.

use serde_json::{Value as Json, json};

use crate::support::{Db, NOW};

const TUNE: &str = "SELECT decay_tune(query_id, sim, ts, note_type, asked_at, grade";

/// Creates `pairs`. Each query's relevant row is its best under this alpha, with half-lives of 5,
/// 60 and 1,500 hours. The type `rare` is in a few queries only.
fn planted(queries: usize, alpha: f64) -> Db {
    let mut db = Db::new();
    db.run(&format!(
        "SELECT setseed(0.3); CREATE TABLE pairs AS
         SELECT query_id, sim, {NOW} - age * interval '1 hour' AS ts, note_type, {NOW} AS asked_at,
             nullif((1 = rank() OVER (PARTITION BY query_id ORDER BY {alpha} * sim + (1 - {alpha}) * 0.5 ^ least(age / hours, 999) + noise DESC))::int, 0) AS grade
         FROM (SELECT query_id, note_type, hours, random() * 0.8 AS sim, 20000 ^ random() AS age, random() * 0.02 AS noise
               FROM generate_series(1, {queries}) query_id, generate_series(1, 12),
                   (VALUES ('alert', 5), ('Chat', 60), ('guide', 1500), ('rare', 2)) types (note_type, hours)
               WHERE note_type <> 'rare' OR query_id < 5) candidates"
    ));
    db
}

fn number(json: &Json, path: &str) -> f64 {
    json.pointer(path).and_then(Json::as_f64).unwrap_or_else(|| panic!("no {path} in {json}"))
}

#[test]
fn metrics_of_a_worked_example() {
    let report = Db::new().json(
        "SELECT decay_evaluate(q, score, grade, 3) FROM (VALUES ('a', 0.9, NULL), ('a', 0.8, 1), ('a', 0.7, 3), ('a', NULL, 2), ('a', 0.1, 0),
             ('b', 5, 1), ('b', 'NaN'::float8, -1), ('c', 1, 0)) t (q, score, grade)",
    );
    let ndcg = (1.0 / 3f64.log2() + 1.5) / (3.0 + 2.0 / 3f64.log2() + 0.5);
    for (path, expected) in [
        ("/queries", 2.0),
        ("/unjudged_queries", 1.0),
        ("/mrr", 0.75),
        ("/recall", 5.0 / 6.0),
        ("/ndcg", (ndcg + 1.0) / 2.0),
    ] {
        assert!((number(&report, path) - expected).abs() < 1e-12, "{path}: {report}");
    }
}

#[test]
fn constant_score_is_worth_no_more_than_chance() {
    let mut db = Db::new();
    let report =
        db.json("SELECT decay_evaluate(1, 0.5, (n = 1)::int) FROM generate_series(1, 100) n");
    assert!(
        (number(&report, "/mrr") - (1..=10).map(|rank| 0.01 / f64::from(rank)).sum::<f64>()).abs()
            < 1e-12
    );
    let empty = db.json("SELECT decay_evaluate(1, 0.5, 0)");
    assert!(empty["queries"] == 0 && empty["mrr"].is_null() && empty["message"].is_string());
}

#[test]
fn planted_half_lives_are_recovered_and_the_policy_applies() {
    let mut db = planted(900, 0.6);
    let before = db.one("SELECT decay_policy()");
    let report = db.json(&format!("{TUNE}) FROM pairs"));
    assert_eq!(db.one("SELECT decay_policy()"), before);
    let policy = &report["policy"];
    let hours = |name: &str| {
        policy["types"][name]
            .get("half_life_hours")
            .unwrap_or(&policy["default_half_life_hours"])
            .as_f64()
            .unwrap()
    };
    for (name, planted) in [("alert", 5.0), ("Chat", 60.0), ("guide", 1500.0)] {
        assert!((0.5..=2.0).contains(&(hours(name) / planted)), "{name}: {policy}");
    }
    assert_eq!(
        (hours("rare"), hours("protocol")),
        (number(policy, "/default_half_life_hours"), 2160.0)
    );
    assert!(
        report["time_helps"] == true
            && number(&report, "/gain_over_similarity/low") > 0.2
            && number(&report, "/gain_over_current/low") > 0.0
    );

    let mut evaluate = |score: &str| {
        db.json(&format!("SELECT decay_evaluate(query_id, {score}, grade) FROM pairs"))
    };
    for (name, score) in
        [("similarity", "sim"), ("current", "decay_score(sim, ts, note_type, asked_at)")]
    {
        let measured = evaluate(score);
        assert!(
            ["mrr", "recall", "ndcg"].iter().all(|metric| measured[metric] == report[name][metric]),
            "{measured} {report}"
        );
    }
    db.execute("SELECT decay_apply($1)", &[policy]).unwrap();
    let applied = db.float("SELECT decay_evaluate(query_id, decay_score(sim, ts, note_type, asked_at), grade) -> 'mrr' FROM pairs");
    assert!(
        applied > 0.85 && (applied - number(&report, "/tuned/mrr")).abs() < 0.03,
        "{applied} {report}"
    );
}

#[test]
fn result_does_not_depend_on_the_order_of_rows() {
    let mut db = planted(150, 0.6);
    db.run("UPDATE pairs SET sim = round(sim::numeric, 1); UPDATE pairs SET note_type = ' CHAT' WHERE note_type = 'Chat' AND query_id % 2 = 0;
            UPDATE pairs SET sim = NULL WHERE sim = 0; UPDATE pairs SET ts = NULL, note_type = NULL WHERE sim = 0.1");
    let reports = ["query_id", "ts DESC", "random()"].map(|order| {
        db.one(&format!("{TUNE}, '{{\"metric\": \"ndcg\"}}' ORDER BY {order}) FROM pairs"))
    });
    assert!(reports[0] == reports[1] && reports[0] == reports[2]);
}

#[test]
fn says_so_when_time_does_not_help() {
    let report = planted(300, 1.0)
        .json(&format!("{TUNE}) FROM pairs").replace("query_id", "query_id::text"));
    assert_eq!(
        (&report["time_helps"], &report["policy"]["alpha"], &report["tuned"]),
        (&json!(false), &json!(1), &report["similarity"])
    );
    assert!(report["message"].as_str().unwrap().contains("similarity alone"));
}

#[test]
fn settings_can_be_held_at_those_of_a_profile() {
    let mut db = planted(200, 0.6);
    let start = json!({"alpha": 0.45, "blend": "product", "default_half_life_hours": 7, "types": {"guide": {"half_life_hours": 9, "curve": "linear"}}});
    db.execute("SELECT decay_apply($1, 'start')", &[&start]).unwrap();
    let mut tuned = |fixed: &str| {
        db.json(&format!(r#"{TUNE}, '{{"profile": "start", "K": 3, "fixed": [{fixed}]}}') -> 'policy' FROM pairs"#))
    };
    assert_eq!(tuned(r#""alpha", "Blend", "default_half_life_hours", "types""#), start);
    let policy = tuned(r#""alpha", "curve""#);
    assert!(
        policy["alpha"] == 0.45
            && policy["types"]["guide"]["curve"] == "linear"
            && number(&policy, "/types/guide/half_life_hours") > 100.0,
        "{policy}"
    );
}

#[test]
fn unusable_input_is_named() {
    let mut db = planted(20, 0.6);
    let cases = [
        (") FROM pairs WHERE false", "22023", "too few judged queries: 0"),
        (" * 0) FROM pairs", "22023", "too few judged queries: 0"),
        (") FROM pairs WHERE query_id < 4", "22023", "too few judged queries: 3"),
        (" * 'NaN'::float8) FROM pairs", "22003", "grade"),
        (r#", '{"metric": "map"}') FROM pairs"#, "22023", "unknown metric \"map\""),
        (r#", '{"k": 0}') FROM pairs"#, "22023", "got 0"),
        (r#", '{"folds": 3}') FROM pairs"#, "22023", "unknown key \"folds\""),
        (r#", '{"fixed": "alpha"}') FROM pairs"#, "22023", "an array"),
        (r#", '{"fixed": ["beta"]}') FROM pairs"#, "22023", "\"beta\""),
        (r#", '{"profile": "nope"}') FROM pairs"#, "22023", "unknown profile"),
        (", jsonb_build_object('k', query_id)) FROM pairs", "22023", "differs from row to row"),
    ];
    for (rest, code, message) in cases {
        db.refuses(&format!("{TUNE}{rest}"), code, message);
    }
    db.refuses("SELECT decay_tune(1, 0.5, now(), 'a', NULL, 1)", "22004", "asked_at");
    db.refuses("SELECT decay_tune(1, v <=> '[1]', now(), 'a', now(), 1) FROM (SELECT '[1]'::vector AS v OFFSET 0) t", "22023", "distance");
    db.refuses("SELECT decay_evaluate(NULL, 1, 1)", "22004", "query_id");
    db.refuses(
        "SELECT decay_evaluate(n, 1, 1, n) FROM generate_series(1, 2) n",
        "22023",
        "k differs",
    );
}

#[test]
fn memory_follows_the_survivors_and_is_limited() {
    let mut db = Db::new();
    let rows = |count: &str| format!("FROM (SELECT generate_series(1, {count}) AS n) rows");
    // Kept whole, these rows would be over the limit.
    let report = db.json(&format!("SELECT decay_tune(n % 20, random(), to_timestamp(random() * 1e9), NULL, {NOW}, (n <= 20)::int) {}", rows("14000000")));
    assert_eq!(report["queries"], 20);
    db.refuses(
        &format!("SELECT decay_tune(n, 0.5, now(), NULL, now(), 1) {}", rows("2000000")),
        "54000",
        "400 MB",
    );
}

#[test]
fn search_can_be_cancelled() {
    let mut db = planted(20, 0.6);
    // These rows are read at once, and would take minutes to search.
    db.run("SET statement_timeout = '1s'");
    db.fails(
        "SELECT decay_tune(n % 40, n / 1e6, to_timestamp(1e9 - 1.0001 ^ (n / 2)), 'type ' || n % 997, to_timestamp(1e9), (n % 7 = 0)::int) FROM generate_series(1, 200000) n",
        "57014",
        "statement timeout",
    );
}

#[test]
fn hashed_aggregate_gives_its_result_again_on_a_rescan() {
    let mut db = Db::new();
    db.run("CREATE TABLE judged AS SELECT n % 2 AS half, n FROM generate_series(1, 400) n; SET enable_sort = off");
    let query = "SELECT (SELECT report -> 'queries' FROM (SELECT half, decay_evaluate(n, 1, 1) AS report FROM judged GROUP BY half OFFSET 0) halves
                     WHERE half = x % 2) FROM generate_series(1, 4) x";
    assert!(db.plan(query).contains("HashAggregate"));
    assert_eq!(db.rows(query), ["200"; 4]);
}

#[test]
fn query_id_may_be_a_uuid() {
    let mut db = planted(40, 0.6);
    let as_uuid = |sql: &str| sql.replace("(query_id", "(lpad(query_id::text, 32, '0')::uuid");
    for sql in [
        &format!("{TUNE}) FROM pairs"),
        "SELECT decay_evaluate(query_id, sim, grade, 3) FROM pairs",
    ] {
        assert_eq!(db.one(&as_uuid(sql)), db.one(sql));
    }
}

/// Simulates 500 users, whose right note is the best under `truth` with some noise. Returns the gain
/// over similarity that tuning on their clicks reports, and the true gain of its policy.
fn gains_from_clicks(truth: &str, as_advised: bool) -> (f64, f64) {
    let [setup, tune] = crate::docs::blocks_run_by("tuning.md", file!());
    let mut db = Db::new();
    db.topical_notes(300, "hour");
    db.run(&format!(
        "UPDATE notes SET ts = now() - (now() - ts) * 10; {setup} CREATE INDEX ON shown (search_id);
         CREATE TABLE searches AS SELECT md5(n::text)::uuid AS search_id,
             ARRAY(SELECT random() - 0.5 + 0 * n FROM generate_series(1, 16))::vector AS query FROM generate_series(1, 500) n;
         CREATE TABLE pairs AS SELECT *, 1 = rank() OVER (PARTITION BY search_id ORDER BY {truth} + noise DESC) AS is_right
         FROM (SELECT search_id, id, 1 - (embedding <=> query) AS sim, ts, random() * 0.05 AS noise FROM searches, notes OFFSET 0) pairs"
    ));
    db.run(if as_advised {
        "CREATE TABLE places AS SELECT search_id, id, place FROM searches, explore(search_id, query) WITH ORDINALITY results (id, place)"
    } else {
        "CREATE TABLE places AS SELECT * FROM (SELECT *, rank() OVER (PARTITION BY search_id ORDER BY decay_score(sim, ts, NULL, alpha => 0.4) DESC) AS place FROM pairs) ranked WHERE place <= 10;
         INSERT INTO shown SELECT search_id, id, sim, ts FROM places"
    });
    // A user looks at a result less often the lower it is, and also clicks some wrong ones.
    db.run("UPDATE shown SET clicked = random() < CASE WHEN pairs.is_right THEN 0.95 ELSE 0.25 END / place
            FROM places JOIN pairs USING (search_id, id) WHERE (shown.search_id, note_id) = (places.search_id, id)");
    let report = db.json(&tune);
    let mrr = |score: &str| {
        format!("(decay_evaluate(search_id, {score}, is_right::int) -> 'mrr')::float8")
    };
    let tuned = format!("decay_score_with(sim, ts, NULL, now(), '{}')", report["policy"]);
    let true_gain = db.float(&format!("SELECT {} - {} FROM pairs", mrr(&tuned), mrr("sim")));
    (number(&report, "/gain_over_similarity/mean"), true_gain)
}

#[test]
fn clicks_mislead_unless_they_are_logged_as_the_docs_advise() {
    let (reported, truly) = gains_from_clicks("sim", false);
    assert!(reported > 0.05 && truly < -0.2, "{reported} {truly}");
    let (reported, truly) = gains_from_clicks("sim", true);
    assert!(reported < 0.02 && truly > -0.02, "{reported} {truly}");
    let (reported, truly) = gains_from_clicks("0.5 * sim + 0.5 * decay_recency(ts, 150)", true);
    assert!(reported > 0.0 && truly > 0.3, "{reported} {truly}");
}
