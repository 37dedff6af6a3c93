//! The `decay` index: its definition, its storage, and searches through it.

mod definition;
mod faults;
mod maintenance;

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

impl Db {
    #[track_caller]
    fn verify(&mut self) {
        self.run("SELECT decay_verify('ranked')");
    }

    fn index_pages(&mut self) -> f64 {
        self.float("SELECT pg_relation_size('ranked') / 8192")
    }
}
