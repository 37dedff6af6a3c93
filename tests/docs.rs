//! The SQL in the docs runs. A page's blocks run in order, in one database.
//!
//! A comment on the line before a block changes that. `<!-- indexed -->` asks that its last
//! statement use DecayScan and match the unindexed query. `<!-- run by: file -->` names the test or
//! example that runs what needs other servers or libraries.

use std::path::Path;

use crate::support::{Db, repository};

/// What the pages under docs/ take for granted.
const TABLES: &str = "
    SELECT setseed(0);
    CREATE TABLE notes (id bigint PRIMARY KEY, tenant_id int, patient_id int, topic text, replaces bigint, body text,
        note_type text, ts timestamptz, embedding vector(3));
    INSERT INTO notes SELECT i, i % 3, i % 50, 'topic ' || i, NULL, (ARRAY['panic attack', 'slept well', 'new dose'])[1 + i % 3],
        (ARRAY['acute_event', 'sleep_log', 'protocol', 'admin'])[1 + i % 4], now() - i * interval '1 hour',
        l2_normalize(ARRAY[random() - 0.5, random() - 0.5, random() - 0.5]::vector)
    FROM generate_series(1, 3000) i;
    CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding));
    ANALYZE notes";
/// The pages leave loading these to the reader.
const JUDGMENTS: &str = "
    INSERT INTO queries SELECT id, embedding, ts FROM notes WHERE id % 100 = 0;
    INSERT INTO judgments SELECT id, id + 1, 1 FROM queries";

/// Each SQL block of a page, with the line before it.
pub fn blocks(page: &Path) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(page).unwrap();
    let parts: Vec<&str> = text.split("```sql\n").collect();
    let block = |pair: &[&str]| {
        (
            pair[0].lines().last().unwrap_or("").to_owned(),
            pair[1].split("```").next().unwrap().replace("$1", "'[1,0,0]'"),
        )
    };
    parts.windows(2).map(block).collect()
}

fn run_page(db: &mut Db, page: &Path) -> usize {
    let blocks = blocks(page);
    for (comment, sql) in &blocks {
        if let Some(file) =
            comment.strip_prefix("<!-- run by: ").and_then(|rest| rest.strip_suffix(" -->"))
        {
            assert!(repository().join(file).exists(), "{file}");
        } else if comment == "<!-- indexed -->" {
            let sql = sql.trim_end().trim_end_matches(';');
            let (before, query) = sql.rsplit_once(";\n").unwrap_or(("", sql));
            db.run(&format!("BEGIN; {before}"));
            assert!(!db.same_rows(query).is_empty(), "{query}");
            db.run("COMMIT");
        } else {
            db.run(sql);
            if sql.contains("CREATE TABLE judgments") {
                db.run(JUDGMENTS);
            }
        }
    }
    blocks.len()
}

#[test]
fn readme_gives_the_rows_that_it_shows_from_an_empty_database() {
    let (_, sql) = &blocks(&repository().join("README.md"))[0];
    let shown: Vec<&str> = sql.lines().filter_map(|line| line.strip_prefix("--  ")).collect();
    assert_eq!(shown.len(), 3);
    assert_eq!(Db::bare("").rows(sql), shown);
}

#[test]
fn every_page_runs() {
    let pages =
        std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let run = |page: std::path::PathBuf| {
        let mut db = Db::new();
        db.run(TABLES);
        run_page(&mut db, &page)
    };
    assert!(
        pages
            .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
            .map(run)
            .sum::<usize>()
            > 20
    );
}
