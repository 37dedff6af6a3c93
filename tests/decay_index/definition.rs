//! What an index can be made of, and what `decay_verify` says about it.

use super::{indexed, insert, random_vector};
use crate::support::Db;

#[test]
fn index_takes_real_arrays_of_any_size_without_pgvector() {
    let mut db = Db::bare("");
    let fill = format!(
        "INSERT INTO notes SELECT {} FROM unnest('{{1, 2, 63, 64, 65, 1536, 16000, 16001}}'::int[]) id;
         INSERT INTO notes VALUES (NULL), ('{{}}'), ('{{0, 0}}'), ('{{NaN}}'), ('{{1, NULL}}'), ('{{1e38, 1e38}}')",
        random_vector("id")
    );
    db.run(&format!(
        "CREATE EXTENSION pg_decay; CREATE TABLE notes (embedding real[]); {fill};
         CREATE INDEX ranked ON notes USING decay (embedding); {fill}"
    ));
    db.verify();
    db.run("VACUUM notes");
    db.verify();
    assert_eq!(db.one("SELECT reltuples FROM pg_class WHERE relname = 'ranked'"), "28");
}

#[test]
fn index_takes_columns_of_any_type_and_expressions_and_a_predicate() {
    let mut db = Db::new();
    let fill = format!(
        "INSERT INTO notes SELECT id % 3 - 1, md5((id % 5)::text)::uuid, (ARRAY['sad', 'glad'])[id % 3]::mood,
             ARRAY[id % 4, 1], id / 7.0, 'n' || id % 9, repeat('long ', id % 200 * (id % 7)), point(id, id),
             jsonb_build_object('at', id), id * interval '1 hour', '1 2', {}::halfvec
         FROM generate_series(1, 1500) id",
        random_vector("5")
    );
    db.run(&format!(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN embedding AS halfvec;
         CREATE TABLE notes (small smallint, owner uuid, mood mood, tags int[], price numeric, label name,
             body varchar, place point, more jsonb, span interval, plain int2vector, embedding embedding);
         {fill};
         CREATE INDEX ranked ON notes USING decay (small, owner, mood, tags, label, (more ->> 'at') COLLATE \"C\", embedding)
             INCLUDE (price, body, place, more, span, plain);
         CREATE INDEX ON notes USING decay (body, price, span, (embedding::vector(5))) WHERE small > 0;
         {fill}"
    ));
    let all =
        "SELECT count(decay_verify(indexrelid)) FROM pg_index WHERE indrelid = 'notes'::regclass";
    assert_eq!(db.one(all), "2");
    db.run("DELETE FROM notes WHERE mood = 'sad'");
    db.run("VACUUM notes");
    assert_eq!(db.one(all), "2");
    assert_eq!(db.restored().one(all), "2");
}

#[test]
fn index_works_on_partitioned_temporary_and_unlogged_tables() {
    for (kind, rest) in [
        ("TEMP", ""),
        ("UNLOGGED", ""),
        (
            "",
            "PARTITION BY LIST (tenant); CREATE TABLE one PARTITION OF notes FOR VALUES IN (1);
              CREATE TABLE others PARTITION OF notes DEFAULT",
        ),
    ] {
        let mut db = Db::new();
        db.run(&format!(
            "CREATE {kind} TABLE notes (id int, tenant int, note_type text, ts timestamptz, embedding vector) {rest};
             {}; {}",
            super::INDEX,
            insert(1, 3000)
        ));
        db.verify();
        db.run(&format!("ANALYZE notes; {}", crate::generator::FORCE));
        db.searches(&super::top("notes", "true"));
        db.run(&format!("TRUNCATE notes; {}", insert(1, 10)));
        db.verify();
    }
}

#[test]
fn wrong_definitions_are_refused_with_a_hint() {
    let mut db = indexed(Db::new(), 1);
    db.run("ALTER TABLE notes ADD place point, ADD body text, ADD sparse sparsevec");
    let create = |rest: &str| format!("CREATE INDEX ON notes USING decay {rest}");
    db.refuses(&create("(embedding, ts)"), "42804", "got timestamp with time zone");
    db.refuses(&create("(ts) INCLUDE (embedding)"), "42804", "last key column");
    db.refuses(&create("(sparse)"), "42804", "sparsevec");
    assert!(
        db.refuses(&create("(place, embedding)"), "42804", "point has none").contains("INCLUDE")
    );
    db.refuses(&create("(embedding) WITH (lists = 5)"), "22023", "no options");
    db.fails("CREATE UNIQUE INDEX ON notes USING decay (embedding)", "0A000", "unique");
    db.fails("CLUSTER notes USING ranked", "0A000", "clustering");
    db.run(&create("(embedding) INCLUDE (body)"));
    db.refuses("UPDATE notes SET body = repeat('x', 9000)", "54000", "at most 8000");
    assert_eq!(
        db.one("SELECT bool_and(amvalidate(oid)) FROM pg_opclass WHERE opcname = 'decay_ops'"),
        "t"
    );
}

#[test]
fn planner_never_makes_an_ordinary_scan_of_the_index() {
    let mut db = indexed(Db::new(), 100);
    db.run(
        "ALTER TABLE notes DROP CONSTRAINT notes_pkey; SET enable_seqscan = off;
            CREATE INDEX ON notes USING decay (embedding) WHERE tenant = 3",
    );
    for sql in [
        "SELECT count(*) FROM notes",
        "SELECT id FROM notes WHERE tenant = 3 ORDER BY ts",
        "SELECT 1 FROM notes WHERE tenant IS NULL",
    ] {
        assert!(db.plan(sql).contains("Seq Scan"), "{sql}");
    }
}

#[test]
fn verify_names_a_row_that_the_index_lacks_or_has_otherwise() {
    let mut db = indexed(Db::new(), 100);
    let ready = |is: bool| {
        format!("UPDATE pg_index SET indisready = {is} WHERE indexrelid = 'ranked'::regclass")
    };
    for sql in [ready(false), insert(101, 101), ready(true)] {
        db.run(&sql);
    }
    let address = db.one("SELECT ctid FROM notes WHERE id = 101");
    let expected = format!("index \"ranked\" is damaged: row {address} is missing");
    assert!(db.refuses("SELECT decay_verify('ranked')", "XX002", &expected).contains("REINDEX"));
    db.run("REINDEX INDEX ranked");
    db.verify();

    let shift = |by: i32| {
        format!("CREATE OR REPLACE FUNCTION shifted(n int) RETURNS int IMMUTABLE RETURN n + {by}")
    };
    db.run(&format!(
        "{}; CREATE INDEX other ON notes USING decay (shifted(tenant), embedding); {}",
        shift(0),
        shift(1)
    ));
    db.session().refuses(
        "SELECT decay_verify('other')",
        "XX002",
        "row (0,1) differs from its entry",
    );
}

#[test]
fn verify_takes_only_a_decay_index_and_only_from_its_owner() {
    let mut db = indexed(Db::new(), 10);
    for other in ["'notes'", "'notes_pkey'", "0"] {
        db.refuses(&format!("SELECT decay_verify({other})"), "42804", "is not a decay index");
    }
    db.refuses("SELECT decay_verify(NULL)", "22004", "index");
    let role = db.role();
    db.run(&format!("GRANT SELECT ON notes TO {role}; SET ROLE {role}"));
    db.refuses("SELECT decay_verify('ranked')", "42501", "must be owner");
    // An index's expression must not run with the rights of whoever verifies it.
    db.run(&format!(
        "RESET ROLE; ALTER TABLE notes OWNER TO {role};
         CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
         CREATE INDEX other ON notes USING decay (who(id), embedding); SELECT decay_verify('other')"
    ));
    assert_eq!(db.one("SELECT current_user"), "postgres");
}
