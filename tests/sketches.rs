//! The sketch as stored data.

use crate::generator::FORCE;
use crate::support::Db;

#[test]
fn any_vector_can_be_inserted_and_found() {
    let mut db = Db::new();
    db.run(&format!(
        "CREATE TABLE notes (id int, note_type text DEFAULT repeat('type', 25), ts timestamptz DEFAULT '2026-01-01', embedding vector);
         CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding, 8)); {FORCE}"
    ));
    for dimensions in [1, 2, 3, 251, 1021, 2047, 2048, 2049, 4096, 4097, 15_999, 16_000] {
        db.run(&format!(
            "TRUNCATE notes; INSERT INTO notes (id, embedding)
             SELECT id, (SELECT array_agg(scale * sin(d * d * id)) FROM generate_series(1.0, {dimensions}) d)::vector
             FROM unnest(ARRAY[1, 1, 1, 0, 1e-30, 1e-3, 50, 1e30]::float8[]) WITH ORDINALITY given (scale, id);
             INSERT INTO notes (id) VALUES (9)"
        ));
        db.same_rows("SELECT id FROM notes ORDER BY decay_score(1 - (embedding <=> (SELECT embedding FROM notes WHERE id = 2)), ts, note_type) DESC, id LIMIT 3");
    }
}

#[test]
fn the_three_vector_types_give_one_sketch() {
    let mut db = Db::new();
    db.run("CREATE DOMAIN embedding AS vector(3)");
    let sketches = db.rows(
        "VALUES (decay_sketch('[1,-2,0.5]'::vector)), (decay_sketch('[1,-2,0.5]'::halfvec)), (decay_sketch('{1,-2,0.5}'::real[])),
             (decay_sketch('[1,-2,0.5]'::embedding, 4))",
    );
    assert!(
        sketches.iter().all(|sketch| *sketch == sketches[0] && sketch.starts_with("\\x0104")),
        "{sketches:?}"
    );
}

#[test]
fn odd_arrays_get_a_sketch_and_other_types_an_error() {
    let mut db = Db::new();
    for array in ["'{}'", "'{1,NULL}'", "'{NaN}'", "'{Infinity}'", "array_fill(1, ARRAY[70000])"] {
        assert_eq!(db.one(&format!("SELECT length(decay_sketch({array}::real[]))")), "16");
    }
    assert_eq!(db.one("SELECT decay_sketch(NULL::vector)"), "NULL");
    db.refuses("SELECT decay_sketch('[1]'::vector, 5)", "22023", "bits must be 4 or 8, got 5");
    db.refuses("SELECT decay_sketch('[1]'::text)", "42804", "got text");
    db.run("CREATE SCHEMA fake; CREATE TYPE fake.vector AS (x int)");
    db.refuses("SELECT decay_sketch(ROW(1)::fake.vector)", "42804", "fake.vector");
}
