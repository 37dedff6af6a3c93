//! Queries with more than an ORDER BY: filters that other indexes serve, hybrid search, groups,
//! thresholds, joins and windows. The planner's settings are its defaults.

use crate::generator::{Kind, ranking};
use crate::support::Db;

/// Runs `test` with each kind of index, giving it a score. 3% of the notes mention a refund.
fn with_each_kind(test: impl Fn(&mut Db, &str)) {
    for kind in Kind::ALL {
        let mut db = Db::new();
        db.notes(20_000, 32);
        db.run(&format!(
            "ALTER TABLE notes ADD body text, ADD doc int; UPDATE notes SET doc = id / 20, body = 'an article ' || repeat('refund ', (id % 33 = 0)::int * (1 + id % 4)) || CASE WHEN id < 3000 THEN 'old' ELSE 'new' END;
             CREATE TABLE live AS TABLE notes; DROP TABLE notes; ALTER TABLE live RENAME TO notes; ALTER TABLE notes ADD PRIMARY KEY (id);
             CREATE INDEX words ON notes USING gin (to_tsvector('simple', body)); CREATE INDEX ranked ON notes {}",
            kind.on("note_type, ts", "embedding")
        ));
        db.run("ANALYZE notes");
        let score = ranking(&db.embedding(1), "");
        test(&mut db, &score);
    }
}

fn matches(word: &str) -> String {
    format!("to_tsvector('simple', body) @@ {word}::tsquery")
}

#[test]
fn bitmap_of_another_index_spares_fetches_and_is_the_fallback() {
    with_each_kind(|db, score| {
        let top = |word: &str, limit| {
            format!(
                "SELECT id FROM notes WHERE {} ORDER BY {score} DESC LIMIT {limit}",
                matches(word)
            )
        };
        // The oldest rows are many, and none is among those that a search fetches first.
        for word in ["'old'", "'old | refund'"] {
            assert_eq!(db.same_rows(&top(word, "10")).len(), 10);
            assert!(db.counter(&top(word, "10"), "Rows Fetched") < 250, "{word}");
        }
        db.run(&format!(
            "SET plan_cache_mode = force_generic_plan; PREPARE top AS {}",
            top("'old'", "$1")
        ));
        let plan = db.rows("EXPLAIN ANALYZE EXECUTE top (2500)").concat();
        assert!(
            plan.contains("Ordinary Plans: 1") && plan.contains("Bitmap Index Scan on words"),
            "{plan}"
        );
        assert_eq!(db.rows("EXECUTE top (2500)"), db.unindexed(&top("'old'", "2500")));
        let plan = db.rows(&format!("EXPLAIN ANALYZE {}", top("'refund'", "10"))).concat();
        assert!(!plan.contains("Seq Scan") && !plan.contains("Table Sweeps"), "{plan}");
    });
}

#[test]
fn hybrid_search_scores_the_matches_and_searches_the_rest() {
    with_each_kind(|db, score| {
        for word in ["'refund'", "'absent'"] {
            let boost = format!(
                "CASE WHEN {} THEN 3 * ts_rank(to_tsvector('simple', body), {word}::tsquery) ELSE 0 END",
                matches(word)
            );
            for key in [
                format!("{score} + {boost}"),
                score.replacen("1 - ", &format!("0.2 * {boost} + 0.5 - 0.5 * "), 1),
            ] {
                let query = format!(
                    "SELECT id, {key} FROM notes WHERE tenant <> 2 ORDER BY 2 DESC LIMIT 10"
                );
                db.same_rows(&query);
                assert!(db.counter(&query, "Rows Fetched") < 250);
            }
        }
    });
}

#[test]
fn best_documents_stop_early() {
    with_each_kind(|db, score| {
        let query = format!(
            "SELECT doc, max({score}) AS best FROM notes GROUP BY doc ORDER BY best DESC LIMIT 5"
        );
        assert_eq!(db.same_rows(&query).len(), 5);
        assert!(db.counter(&query, "Rows Fetched") < 400);
        // A count needs every row.
        assert!(!db.plan(&query.replace(" FROM", ", count(*) FROM")).contains("DecayScan"));

        // One document has a NULL among its similarities, and another has nothing else.
        db.run("UPDATE notes SET embedding = NULL WHERE id = 100 OR doc = 7");
        let nearest = format!(
            "SELECT doc, max(1 - (embedding <=> {})) FROM notes GROUP BY 1 ORDER BY 2 DESC",
            db.embedding(1)
        );
        assert_eq!(db.same_rows_by_any_means(&format!("{nearest} LIMIT 3"))[0], "7|NULL");
        db.same_rows(&format!("{nearest} NULLS LAST LIMIT 3"));
    });
}

#[test]
fn threshold_join_and_window_come_from_the_index() {
    with_each_kind(|db, score| {
        let like = ranking("source.embedding", "")
            .replace("(embedding", "(n.embedding")
            .replace("ts, note_type", "n.ts, n.note_type");
        let queries = [
            format!("SELECT id FROM notes WHERE {score} > 0.62 ORDER BY id + 0"),
            format!("SELECT id FROM notes WHERE {score} > 0.62 ORDER BY {score} DESC"),
            format!("SELECT count(*) FROM notes WHERE {score} > 0.62"),
            format!(
                "SELECT n.id FROM notes n JOIN notes source ON source.id <> n.id WHERE source.id = 9 ORDER BY {like} DESC LIMIT 10"
            ),
            format!(
                "SELECT n.id, source.id FROM notes n, notes source WHERE source.id IN (9, 10) AND n.tenant <> source.tenant ORDER BY {like} DESC LIMIT 10"
            ),
            format!(
                "SELECT id, place FROM (SELECT id, row_number() OVER (ORDER BY {score} DESC) AS place FROM notes) ranked WHERE place <= 10"
            ),
        ];
        for query in queries {
            assert!(!db.same_rows(&query).is_empty());
            assert!(db.counter(&query, "Rows Fetched") < 600, "{query}");
        }
        // A volatile clause drops rows above the scan, which therefore cannot stop at the limit.
        let sampled = format!(
            "SELECT n.id FROM notes n, notes source WHERE source.id = 9 AND random() < 0.2 ORDER BY {like} DESC LIMIT 10"
        );
        assert_eq!(db.rows(&sampled).len(), 10);
    });
}

#[test]
fn generic_plan_with_a_floor_an_optional_filter_and_a_limit_is_served() {
    with_each_kind(|db, _| {
        let sql = |[vector, floor, tenant, limit]: [&str; 4]| {
            format!(
                "SELECT id FROM notes WHERE 1 - (embedding <=> {vector}) >= {floor} AND ({tenant} IS NULL OR tenant = {tenant}) ORDER BY {} DESC LIMIT {limit}",
                ranking(vector, "")
            )
        };
        db.run(&format!("SET plan_cache_mode = force_generic_plan; PREPARE search (vector, float8, int, int) AS {}", sql(["$1", "$2", "$3", "$4"])));
        let arguments = [&db.embedding(1), "0", "NULL::int", "10"];
        let execute = format!("EXECUTE search ({})", arguments.join(", "));
        assert!(db.counter(&execute, "Rows Fetched") < 200);
        assert_eq!(db.rows(&execute), db.unindexed(&sql(arguments)));
    });
}

#[test]
fn scan_runs_in_a_parallel_worker() {
    with_each_kind(|db, score| {
        db.run("SET debug_parallel_query = on");
        for filter in ["true".to_owned(), matches("'old'")] {
            let query =
                format!("SELECT id FROM notes WHERE {filter} ORDER BY {score} DESC LIMIT 10");
            assert!(db.plan(&query).starts_with("Gather"), "{}", db.plan(&query));
            db.same_rows(&query);
        }
    });
}

#[test]
fn recipe_keeps_the_copies_on_chunks_in_step_and_gives_one_hit_for_each_document() {
    let [tables, insert, best] = crate::docs::blocks_run_by("recipes.md", file!());
    let mut db = Db::new();
    db.run(&format!(
        "{tables} INSERT INTO documents SELECT id, 'other', now() - id * interval '1 day' FROM generate_series(1, 1000) id;
         INSERT INTO chunks SELECT documents.*, ARRAY[0.1, 1, random()]::vector FROM documents, generate_series(1, 5); ANALYZE"
    ));
    db.run(&insert.replace("$1", "'[1,0,0]'").replace("$2", "900").repeat(30));
    db.run(&insert.replace("$1", "'[1,1,0]'").replace("$2", "2"));
    let leaders = |db: &mut Db| {
        let rows = db.same_rows_by_any_means(&format!(
            "SELECT document_id FROM ({}) best",
            best.replace("$1", "'[1,0,0]'")
                .replace("note_type)", "note_type, date_trunc('day', now()) + interval '1 day')")
                .trim_end()
                .trim_end_matches(';')
        ));
        rows[..2].join(" ")
    };
    db.run("UPDATE documents SET published_at = now() WHERE id = 2");
    assert_eq!(leaders(&mut db), "2 900");
    db.run("UPDATE documents SET published_at = now(), note_type = 'protocol' WHERE id = 900");
    assert_eq!(leaders(&mut db), "900 2");
    db.fails(
        "UPDATE chunks SET published_at = '2020-01-01' WHERE document_id = 2",
        "23503",
        "foreign key",
    );
}
