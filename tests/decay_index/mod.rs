//! The `decay` index: its definition, its storage, and searches through it.

mod definition;
mod faults;
mod maintenance;
mod search;

use crate::generator::ranking;
use crate::support::{Db, NOW};

const INDEX: &str = "CREATE INDEX ranked ON notes USING decay (tenant, note_type, ts, embedding)";

/// A random vector of so many dimensions, drawn anew for each `id`.
fn random_vector(dimensions: &str) -> String {
    format!(
        "(SELECT array_agg(random() - 0.4) FROM generate_series(1, {dimensions}) WHERE id = id)::real[]"
    )
}

/// Inserts rows `first` to `last` into the `notes` of [`Db::notes`], with 32 dimensions.
fn insert(first: usize, last: usize) -> String {
    format!(
        "INSERT INTO notes SELECT id, id % 7, (ARRAY['acute_event', 'sleep_log', 'protocol'])[id % 3 + 1],
             {NOW} - random() * interval '300 days', {}::vector FROM generate_series({first}, {last}) id",
        random_vector("32")
    )
}

/// With `notes`, so many rows in it, and then the index `ranked`.
fn indexed(mut db: Db, rows: usize) -> Db {
    db.run(&format!(
        "SELECT setseed(0.25);
         CREATE TABLE notes (id int PRIMARY KEY, tenant int, note_type text, ts timestamptz, embedding vector);
         {}; {INDEX}; ANALYZE notes",
        insert(1, rows)
    ));
    db
}

/// The ten best rows of `table` that pass `filter`, for a query near the first dimension.
fn top(table: &str, filter: &str) -> String {
    let query = format!("'[3{}]'", ",0.1".repeat(31));
    format!(
        "SELECT id FROM {table} WHERE {filter} ORDER BY {} DESC, id LIMIT 10",
        ranking(&query, ", 0.95")
    )
}

impl Db {
    /// Asserts that the index answers `sql` rightly, with few fetches.
    #[track_caller]
    fn searches(&mut self, sql: &str) {
        self.same_rows(sql);
        let (entries, fetched) =
            (self.counter(sql, "Entries Read"), self.counter(sql, "Rows Fetched"));
        assert!(
            entries > 0 && fetched < 400 + entries / 8,
            "{entries} entries and {fetched} fetches for: {sql}"
        );
    }

    #[track_caller]
    fn verify(&mut self) {
        self.run("SELECT decay_verify('ranked')");
    }

    fn index_pages(&mut self) -> f64 {
        self.float("SELECT pg_relation_size('ranked') / 8192")
    }
}
