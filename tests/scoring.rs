//! What `decay_score` and its relatives make of each kind of input.

use serde_json::json;

use crate::support::{Db, NOW, score};

#[test]
fn fresh_crisis_beats_stale_note_while_protocol_lasts() {
    let mut db = Db::new();
    db.near(&score("0.7", "90 minutes", "'acute_event'", ""), 0.756359);
    db.near(&score("0.9", "120 days", "'therapy'", ""), 0.54);
    db.near(&score("0.9", "120 days", "'protocol'", ""), 0.698740);
}

#[test]
fn null_or_unconfigured_type_gets_the_default_half_life() {
    let mut db = Db::new();
    db.near(&score("0.8", "48 hours", "NULL", ""), 0.68);
    db.near(&score("0.8", "48 hours", "'other'", ""), 0.68);
    db.near(&score("0.0", "48 hours", "''", ""), 0.2);
    db.near(&score("-0.2", "48 hours", "NULL", ""), 0.08);
}

#[test]
fn very_old_and_undated_notes_reach_the_limit_without_error() {
    let mut db = Db::new();
    for ts in ["'2026-01-01Z'", "'1109-01-01Z'", "'4713-01-01Z BC'", "'-infinity'", "NULL"] {
        db.near(&format!("SELECT decay_score(0.8, {ts}, 'acute_event', {NOW})"), 0.48);
    }
    db.near("SELECT decay_score(0.8, '4713-01-01Z BC', NULL, '294276-01-01Z')", 0.48);
}

#[test]
fn future_notes_decay_like_past_ones() {
    let mut db = Db::new();
    db.near(&score("0.8", "-1 second", "NULL", ""), 0.879998);
    for ts in ["'9999-01-01Z'", "'infinity'", "to_timestamp(1798799400000)"] {
        db.near(&format!("SELECT decay_score(0.8, {ts}, NULL, {NOW})"), 0.48);
    }
}

#[test]
fn zero_and_missing_vectors_sort_last() {
    let mut db = Db::new();
    let rows = db.rows(
        "SELECT v, decay_score(1 - (v <=> '[1,0]'), now(), NULL) AS score
         FROM (VALUES ('[0,0]'::vector), (NULL), ('[1,0]')) t (v) ORDER BY score DESC, v",
    );
    assert_eq!(rows, ["[1,0]|1", "[0,0]|-Infinity", "NULL|-Infinity"]);
}

#[test]
fn type_matches_in_any_spelling_and_column_type() {
    let mut db = Db::new();
    db.run("CREATE EXTENSION citext; CREATE TYPE kind AS ENUM ('Protocol', 'protocol ')");
    for spelling in ["'Protocol'", "'protocol '"] {
        for column in ["text", "varchar", "citext", "kind", "char(12)"] {
            let note_type = format!("{spelling}::{column}");
            db.near(&score("0.7", "30 days", &note_type, ""), 0.737480);
            let arguments = format!("0.7, {NOW} - interval '30 days', {note_type}, {NOW}");
            db.near(&format!("SELECT decay_score_with({arguments}, decay_policy())"), 0.737480);
            db.near(&format!("SELECT decay_explain({arguments}) -> 'score'"), 0.737480);
        }
    }
    db.near(&score("0.7", "30 days", "'Ｐｒｏｔｏｃｏｌ\u{3000}'", ""), 0.737480);
    db.run("INSERT INTO decay_half_lives VALUES ('Straße é', 2160)");
    db.near(&score("0.7", "30 days", "'\u{a0}STRASSE E\u{301}\t'", ""), 0.737480);
}

#[test]
fn infinite_half_life_never_fades_and_floor_applies_to_undated_notes() {
    let mut db = Db::new();
    db.run("INSERT INTO decay_half_lives VALUES ('law', 'infinity', 'exp', 0, 0), ('kept', 1, 'linear', 0, 0.25)");
    db.near(&score("0.8", "10 years", "'law'", ""), 0.88);
    db.near("SELECT decay_score(0.8, NULL, 'law')", 0.88);
    db.near("SELECT decay_score(0.8, NULL, 'kept')", 0.58);
}

#[test]
fn session_zone_does_not_change_a_score() {
    let mut db = Db::new();
    for zone in ["UTC", "Asia/Tokyo", "America/St_Johns"] {
        db.run(&format!("SET timezone = '{zone}'"));
        db.near(
            "SELECT decay_score(0.8, '2026-01-01 03:30+03:30', NULL, '2026-01-03 00:00Z')",
            0.68,
        );
    }
}

#[test]
fn zoneless_column_is_refused_outside_utc() {
    let mut db = Db::new();
    db.run("CREATE TABLE t AS SELECT timestamp '2026-12-30' AS ts, date '2026-12-30' AS day");
    db.run(&format!("PREPARE cached AS SELECT decay_score(0.8, ts, NULL, {NOW}) FROM t"));
    db.near("EXECUTE cached", 0.68);
    db.near(
        &format!("SET timezone = 'Etc/UTC'; SELECT decay_score(0.8, day, NULL, {NOW}) FROM t"),
        0.68,
    );

    db.run("SET timezone = 'Asia/Tokyo'");
    assert!(db.refuses("EXECUTE cached", "22023", "Asia/Tokyo").contains("ts AT TIME ZONE 'UTC'"));
    db.refuses(
        "SELECT decay_score_with(0.8, day, NULL, now(), '{}') FROM t",
        "22023",
        "date column",
    );
    db.refuses("SELECT decay_recency(ts, 6) FROM t", "22023", "timestamp column");
    db.near(&format!("SELECT decay_score(0.8, ts AT TIME ZONE 'UTC', NULL, {NOW}) FROM t"), 0.68);
    db.near(&format!("SELECT decay_score(0.8, ts::timestamptz, NULL, {NOW}) FROM t"), 0.655625);
}

#[test]
fn distance_passed_as_similarity_is_refused_at_planning() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (v vector(2), h halfvec(2), ts timestamptz)");
    let sources = [
        "(SELECT v <=> '[1,0]' AS d, ts FROM t) s",
        "(SELECT h <=> '[1,0]' AS d, ts FROM t LIMIT 50) s",
        "(SELECT * FROM (SELECT cosine_distance(v, '[1,0]')::real AS d, ts FROM t LIMIT 9) a LIMIT 5) s",
        "(SELECT v <=> '[1,0]' AS d, ts FROM t LIMIT 5) a JOIN (SELECT 1) b ON true",
        "hits",
        "(SELECT v <=> '[1,0]' AS d, ts FROM t LIMIT 5) s GROUP BY d, ts",
    ];
    for source in sources {
        let sql = format!(
            "EXPLAIN WITH hits AS MATERIALIZED (SELECT v <=> '[1,0]' AS d, ts FROM t)
             SELECT decay_score(d, ts, NULL) FROM {source}"
        );
        assert!(
            db.refuses(&sql, "22023", "sim is a distance").contains("1 - (embedding <=> query)")
        );
    }
    assert!(
        db.refuses("SELECT decay_explain(v <#> '[1,0]', ts, NULL) FROM t", "22023", "<#>")
            .contains("-(embedding")
    );
    let l2 = "SELECT decay_score_with(v <-> '[1,0]', ts, NULL, now(), '{}') FROM t";
    assert!(db.refuses(l2, "22023", "<->").contains("l2_distance"));
    assert_eq!(
        db.one("SELECT count(decay_score(inner_product(v, '[1,0]'), ts, NULL)) FROM t"),
        "0"
    );
}

#[test]
fn similarity_is_clamped_when_rounding_and_refused_beyond() {
    let mut db = Db::new();
    assert_eq!(db.one(&score("1.0000001", "0", "NULL", "")), "1");
    assert_eq!(db.one(&score("-1.01", "0", "NULL", ", alpha => 1")), "-1");
    for sim in ["12.3", "-1.02", "Infinity"] {
        assert!(
            db.refuses(&score(&format!("'{sim}'"), "0", "NULL", ""), "22003", sim)
                .contains("decay_similarity")
        );
    }
}

#[test]
fn alpha_one_gives_the_similarity() {
    assert_eq!(Db::new().one(&score("0.123", "5 hours", "NULL", ", alpha => 1")), "0.123");
}

#[test]
fn product_blend_does_not_lift_an_irrelevant_new_note() {
    let mut db = Db::new();
    db.near(&score("0.25", "0", "NULL", ""), 0.55);
    db.run("INSERT INTO decay_profiles (blend) VALUES ('product')");
    db.near(&score("0.9", "180 days", "NULL", ""), 0.54);
    db.near(&score("0.25", "0", "NULL", ""), 0.25);
    db.near(&score("-0.25", "180 days", "NULL", ""), -0.25);
}

#[test]
fn bad_arguments_are_named_with_their_value() {
    let mut db = Db::new();
    let cases = [
        ("decay_score(0.5, now(), 'a', NULL)", "22004", "now must not be NULL"),
        ("decay_score(NULL, now(), 'a', 'infinity')", "22023", "now must be finite, got infinity"),
        (
            "decay_score(0.5, now(), 'a', alpha => 1.5)",
            "22023",
            "alpha must be between 0 and 1, got 1.5",
        ),
        ("decay_score(0.5, now(), 'a', alpha => 'NaN')", "22023", "got NaN"),
        ("decay_score(0.5, now(), 'a', profile => 'nope')", "22023", "unknown profile \"nope\""),
        ("decay_score(0.5, now(), 'a', profile => NULL)", "22004", "profile"),
        ("decay_score_with(0.5, now(), 'a', now(), NULL)", "22004", "policy"),
        ("decay_recency(now(), 0)", "22023", "half-life must be positive, got 0"),
        ("decay_recency(now(), NULL)", "22004", "half_life_hours"),
        ("decay_recency(now(), 1, curve => 'expo')", "22023", "unknown curve \"expo\""),
        ("decay_recency(now(), 1, grace_hours => -1)", "22023", "got -1"),
        ("decay_similarity(1, 'cosine')", "22023", "unknown kind \"cosine\""),
        ("decay_similarity(1, 'rrf', 0)", "22023", "scale must be positive"),
        ("decay_similarity(-2, 'bm25')", "22023", "got -2"),
    ];
    for (call, code, message) in cases {
        db.refuses(&format!("SELECT {call}"), code, message);
    }
}

#[test]
fn each_kind_of_value_lands_on_the_similarity_scale() {
    let mut db = Db::new();
    db.near("SELECT decay_similarity(0.25, ' Cosine_Distance ')", 0.75);
    db.near("SELECT decay_similarity('[3,4]'::vector <-> '[5,0]', 'l2_distance', 5)", 0.6);
    db.near("SELECT decay_similarity(-3, 'negative_inner_product', 4)", 0.75);
    db.near("SELECT decay_similarity(12, 'bm25', 4)", 0.75);
    db.near("SELECT decay_similarity(0.015, 'rrf', 0.02)", 0.75);
    assert_eq!(db.one("SELECT decay_similarity(NULL, 'rrf')"), "NULL");
}

#[test]
fn explain_gives_the_parts_and_the_substitutions() {
    let mut db = Db::new();
    let explained = db.json(
        &score("0.5", "6 hours", "'acute_event'", "").replace("decay_score", "decay_explain"),
    );
    let expected = json!({"score": 0.5, "sim": 0.5, "recency": 0.5, "age_hours": 6, "half_life_hours": 6, "alpha": 0.6,
        "blend": "sum", "curve": "exp", "grace_hours": 0, "min_recency": 0, "matched": true, "substitutions": []});
    assert_eq!(explained, expected);
    let explained = db.json("SELECT decay_explain(NULL, NULL, 'other')");
    assert_eq!(
        (&explained["score"], &explained["age_hours"]),
        (&json!("-infinity"), &json!("infinity"))
    );
    assert_eq!((&explained["matched"], &explained["sim"]), (&json!(false), &json!(null)));
    assert_eq!(explained["substitutions"].as_array().unwrap().len(), 3);
}

#[test]
fn scores_match_the_formula_in_sql_for_every_curve_and_blend() {
    let mut db = Db::new();
    db.run(
        "SELECT setseed(0.1);
         INSERT INTO decay_profiles VALUES ('sum', 0.3, 48, 'sum'), ('product', 0.7, 48, 'product');
         INSERT INTO decay_half_lives SELECT 'type ' || i, 20 + random() * 500,
             (ARRAY['exp', 'gauss', 'linear', 'reciprocal'])[1 + i % 4], i % 3 * 10, i % 5 * 0.05, profile
         FROM generate_series(1, 200) i, decay_profiles",
    );
    let worst = db.float(&format!(
        "SELECT max(abs(decay_score(sim, {NOW} + age * interval '1 second', upper(note_type), {NOW}, NULL, profile)
             - CASE WHEN blend = 'sum' THEN alpha * sim + (1 - alpha) * recency
                    WHEN sim > 0 THEN sim * (alpha + (1 - alpha) * recency) ELSE sim END))
         FROM decay_half_lives JOIN decay_profiles USING (profile),
             (SELECT random() * 2 - 1 AS sim, round((random() - 0.5) * 3e6) AS age FROM generate_series(1, 100)) notes,
             LATERAL (SELECT greatest(0, abs(age) / 3600 - grace_hours) / half_life_hours AS x) scaled,
             LATERAL (SELECT greatest(min_recency, CASE curve WHEN 'exp' THEN 2 ^ -x WHEN 'gauss' THEN 2 ^ -(x * x)
                 WHEN 'linear' THEN 1 - x / 2 ELSE 1 / (1 + x) END) AS recency) faded"
    ));
    assert!(worst < 1e-12, "{worst}");
}
