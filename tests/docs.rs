//! The SQL in the docs runs. A page's blocks run in order, in one database.
//!
//! A comment on the line before a block changes that. `<!-- indexed -->` asks that its last
//! statement use DecayScan and match the unindexed query. `<!-- run by: file -->` hands a block
//! that needs other servers or programs to a test, which gets it from [`blocks_run_by`].
//! `<!-- from: file -->` marks an excerpt of an example.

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

/// A fenced block of a page.
pub struct Block {
    /// The line before it.
    comment: String,
    pub language: String,
    pub code: String,
}

impl Block {
    /// The file that a comment `<!-- label: file -->` names.
    fn file(&self, label: &str) -> Option<&str> {
        self.comment.strip_prefix(&format!("<!-- {label}: "))?.strip_suffix(" -->")
    }

    /// Its SQL, with a vector for the query's parameter.
    fn sql(&self) -> String {
        self.code.replace("$1", "'[1,0,0]'")
    }
}

pub fn blocks(page: &Path) -> Vec<Block> {
    let text = std::fs::read_to_string(page).unwrap();
    let parts: Vec<&str> = text.split("```").collect();
    let block = |pair: &[&str]| {
        let (language, code) = pair[1].split_once('\n').unwrap();
        let comment = pair[0].lines().last().unwrap_or("");
        Block { comment: comment.into(), language: language.into(), code: code.into() }
    };
    parts.chunks_exact(2).map(block).collect()
}

/// The code of all the blocks that a page under docs/ hands to the test file `file`.
#[track_caller]
pub fn blocks_run_by<const COUNT: usize>(page: &str, file: &str) -> [String; COUNT] {
    let blocks = blocks(&repository().join("docs").join(page)).into_iter();
    let handed = blocks.filter(|block| block.file("run by") == Some(file));
    Vec::from_iter(handed.map(|block| block.code)).try_into().expect("another number of blocks")
}

fn run_page(db: &mut Db, page: &Path) -> usize {
    let read = |file: &str| std::fs::read_to_string(repository().join(file)).unwrap();
    let blocks = blocks(page);
    for block in &blocks {
        let sql = block.sql();
        if let Some(file) = block.file("run by") {
            let call = format!("blocks_run_by({:?}, file!())", page.file_name().unwrap());
            assert!(read(file).contains(&call), "{file} does not call {call}");
        } else if let Some(file) = block.file("from") {
            assert!(read(file).contains(&block.code), "{file} does not hold:\n{}", block.code);
        } else if block.comment == "<!-- indexed -->" {
            let sql = sql.trim_end().trim_end_matches(';');
            let (before, query) = sql.rsplit_once(";\n").unwrap_or(("", sql));
            db.run(&format!("BEGIN; {before}"));
            assert!(!db.same_rows(query).is_empty(), "{query}");
            db.run("COMMIT");
        } else if block.language == "sql" {
            db.run(&sql);
            if sql.contains("CREATE TABLE judgments") {
                db.run(JUDGMENTS);
            }
        }
    }
    blocks.len()
}

#[test]
fn readme_gives_the_rows_that_it_shows_from_an_empty_database() {
    let readme = blocks(&repository().join("README.md"));
    let sql = &readme.iter().find(|block| block.language == "sql").unwrap().sql();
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
