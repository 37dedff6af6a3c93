//! Seeded tables, policies and queries, and the comparison of a query with its unindexed self.

mod formulas;
mod scenario;

pub use scenario::Scenario;

use std::collections::HashSet;

use crate::support::{Db, NOW};

/// Makes the planner take DecayScan wherever it can.
pub const FORCE: &str =
    "SET enable_sort = off; SET enable_seqscan = off; SET enable_bitmapscan = off";

pub const UNINDEXED: &str =
    "SET LOCAL enable_indexscan = off; SET LOCAL enable_sort = on; SET LOCAL enable_seqscan = on";

pub const TYPES: [&str; 7] = ["fix", "Fix ", "docs", "DOCS", "feature", "other", "é"];

/// A number of repetitions: `quick`, or `long` under `cargo xtask soak`.
pub fn effort(quick: usize, long: usize) -> usize {
    if std::env::var_os("PG_DECAY_SOAK").is_some() { long } else { quick }
}

/// The kinds of index that DecayScan searches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sketch,
    Decay,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Sketch, Self::Decay];

    /// What follows the table's name in CREATE INDEX.
    pub fn on(self, columns: &str, vector: &str) -> String {
        match self {
            Self::Sketch => format!("({columns}, decay_sketch({vector}))"),
            Self::Decay => format!("USING decay ({columns}, {vector})"),
        }
    }
}

impl Db {
    /// The rows of `sql` with no DecayScan.
    #[track_caller]
    pub fn unindexed(&mut self, sql: &str) -> Vec<String> {
        let settings = ["enable_indexscan", "enable_sort", "enable_seqscan"];
        let before = self.rows(
            &settings
                .map(|name| {
                    format!("SELECT format('SET LOCAL {name} = %s;', current_setting('{name}'));")
                })
                .concat(),
        );
        self.rows(&format!("{UNINDEXED}; {sql}; {}", before.concat()))
    }

    /// Asserts that a search of the index answers `sql`, with just what it returns unindexed. Returns that.
    #[track_caller]
    pub fn same_rows(&mut self, sql: &str) -> Vec<String> {
        let plan = self.rows(&format!("EXPLAIN ANALYZE {sql}")).join("\n");
        assert!(is_searched(&plan), "{plan}\nfor: {sql}");
        self.same_rows_by_any_means(sql)
    }

    /// Like [`Db::same_rows`], but the DecayScan may turn to the ordinary plan.
    #[track_caller]
    pub fn same_rows_by_any_means(&mut self, sql: &str) -> Vec<String> {
        let plan = self.plan(sql);
        assert!(plan.contains("Custom Scan (DecayScan)"), "{plan}\nfor: {sql}");
        let rows = self.rows(sql);
        assert_eq!(rows, self.unindexed(sql), "{sql}");
        rows
    }

    /// The message and the hint of each NOTICE that `sql` sends in a new session.
    pub fn notices(&self, sql: &str) -> Vec<String> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let mut config = self.cluster.config(&self.name);
        config.notice_callback(move |notice| {
            sender
                .send(format!("{} {}", notice.message(), notice.hint().unwrap_or("NO HINT")))
                .unwrap()
        });
        config.connect(postgres::NoTls).unwrap().batch_execute(sql).unwrap();
        receiver.try_iter().collect()
    }

    /// The sum of one counter of EXPLAIN ANALYZE over the plan's DecayScans.
    #[track_caller]
    pub fn counter(&mut self, sql: &str, label: &str) -> usize {
        let plan = self.rows(&format!("EXPLAIN ANALYZE {sql}"));
        assert!(plan.iter().any(|line| line.contains("DecayScan")), "{plan:#?}");
        plan.iter()
            .filter_map(|line| {
                line.trim().strip_prefix(label)?.strip_prefix(": ")?.parse::<usize>().ok()
            })
            .sum()
    }

    /// Creates `notes` with unit vectors over a year up to [`NOW`], and no index but its key.
    pub fn notes(&mut self, rows: usize, dimensions: usize) {
        self.run(&format!(
            "SELECT setseed(0.5);
             CREATE TABLE notes (id int PRIMARY KEY, tenant int, note_type text, ts timestamptz, embedding vector({dimensions}));
             INSERT INTO notes SELECT i, i % 7, (ARRAY['acute_event', 'sleep_log', 'protocol', 'other'])[1 + i % 4],
                 {NOW} - ({rows} - i) * (interval '365 days' / greatest({rows}, 1)),
                 l2_normalize((SELECT array_agg(random() - 0.5) FROM generate_series(1, {dimensions}) WHERE i > 0)::vector)
             FROM generate_series(1, {rows}) i;
             ANALYZE notes"
        ));
    }

    /// [`Db::notes`] with the usual sketch index.
    pub fn indexed(rows: usize, dimensions: usize) -> Self {
        let mut db = Self::new();
        db.notes(rows, dimensions);
        db.run("CREATE INDEX sketches ON notes (note_type, ts, decay_sketch(embedding))");
        db
    }

    /// [`Db::notes`] with the index `ranked` of one kind. `rest` follows its columns.
    pub fn with_index(kind: Kind, rows: usize, rest: &str) -> Self {
        let mut db = Self::new();
        db.notes(rows, 16);
        db.run(&format!(
            "CREATE INDEX ranked ON notes {} {rest}",
            kind.on("note_type, ts", "embedding")
        ));
        db
    }

    /// The embedding of one note, as a literal.
    pub fn embedding(&mut self, id: usize) -> String {
        format!("'{}'", self.one(&format!("SELECT embedding FROM notes WHERE id = {id}")))
    }
}

/// Whether EXPLAIN ANALYZE shows a DecayScan whose searches did all its work.
pub fn is_searched(plan: &str) -> bool {
    plan.contains("Custom Scan (DecayScan)")
        && !plan.contains("Table Sweeps")
        && !plan.contains("Ordinary Plans")
}

/// The usual score of a row of `notes`.
pub fn ranking(query: &str, rest: &str) -> String {
    format!("decay_score(1 - (embedding <=> {query}), ts, note_type, {NOW}{rest})")
}

/// Asserts that two lists of sort keys and an id, as in `score|id`, differ at most in rows that tie, and that none repeats.
#[track_caller]
pub fn assert_same_ranking(got: &[String], expected: &[String], context: &str) {
    let key =
        |key: &str| key.parse::<f64>().map_or(key.to_owned(), |number| (number + 0.0).to_string());
    let score = |row: &String| row.rsplit('|').skip(1).map(key).collect::<Vec<_>>();
    assert!(
        got.iter().map(score).eq(expected.iter().map(score)),
        "{context}\ngot {got:?}\nnot {expected:?}"
    );
    // Rows that tie with the first or last may have been cut off by OFFSET or LIMIT.
    let ends = [got.first().map(score), got.last().map(score)];
    let inner = |rows: &[String]| {
        rows.iter().filter(|row| !ends.contains(&Some(score(row)))).cloned().collect::<HashSet<_>>()
    };
    assert_eq!(inner(got), inner(expected), "{context}");
    assert_eq!(got.iter().collect::<HashSet<_>>().len(), got.len(), "{context}");
}
