//! The extension in any schema and encoding, and through dump and restore.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::{Db, HALF_LIVES, repository, score};
use crate::upgrades::{UPDATE, released};

#[test]
fn works_without_pgvector_in_any_schema_and_search_path() {
    let mut db = Db::bare("");
    db.run(&format!(
        r#"CREATE SCHEMA "My Ext"; CREATE EXTENSION pg_decay SCHEMA "My Ext"; SET search_path = "My Ext"; {HALF_LIVES};
           CREATE TABLE public.decay_half_lives (LIKE decay_half_lives); CREATE TEMP TABLE decay_profiles (x int)"#
    ));
    for path in ["''", r#"public, "My Ext""#] {
        db.run(&format!(
            r#"SET search_path = {path}; SELECT "My Ext".decay_apply("My Ext".decay_policy())"#
        ));
        db.near(
            &score("0.9", "120 days", "'protocol'", "").replace("decay_", r#""My Ext".decay_"#),
            0.698740,
        );
    }
}

#[test]
fn dump_and_restore_keep_configuration_and_views() {
    let mut db = Db::new();
    db.run("INSERT INTO decay_profiles VALUES ('other', 0.1, 'infinity', 'product')");
    db.run(&format!(
        "CREATE MATERIALIZED VIEW ranked AS {}",
        score("0.9", "120 days", "'protocol'", "")
    ));
    let mut copy = db.restored();
    let rows = "TABLE decay_half_lives; TABLE decay_profiles";
    assert_eq!(copy.rows(rows), db.rows(rows));
    copy.near("TABLE ranked", 0.698740);
    copy.near("REFRESH MATERIALIZED VIEW ranked; TABLE ranked", 0.698740);
}

#[test]
fn works_in_databases_that_are_not_utf8() {
    for (encoding, name, other_case) in
        [("LATIN1", "été", "ÉTÉ"), ("EUC_JP", "急性a", "急性A"), ("SQL_ASCII", "été", "ÉTÉ")]
    {
        let mut db = Db::bare(&format!("ENCODING '{encoding}'"));
        db.run(&format!(
            "CREATE EXTENSION pg_decay; INSERT INTO decay_half_lives VALUES ('{name}', 6)"
        ));
        db.run("SELECT decay_apply(decay_policy())");
        assert_eq!(db.one("SELECT note_type FROM decay_half_lives"), name);
        db.near(&score("0.8", "6 hours", &format!("'{other_case}'"), ""), 0.68);
        db.refuses(&format!("SELECT decay_policy('{name}')"), "22023", "unknown profile");
    }
}

#[test]
fn every_object_has_a_comment() {
    let uncommented = Db::new().rows(
        "SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
         WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_decay') AND deptype = 'e'
           AND classid <> 'pg_type'::regclass AND obj_description(objid, classid::regclass::name) IS NULL",
    );
    assert_eq!(uncommented, [""; 0]);
}

/// Creates, in `public`, a look-alike of each function of `schema` in `names`, and perhaps of each
/// operator and type. One has the very signature, and the others differ in one argument, so as to fit
/// any call that needs a cast. Each fails when it runs.
const PLANT: &str = r#"
    CREATE FUNCTION pg_temp.plant(names text[], schema regnamespace, everything boolean) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog AS $$
    DECLARE
        common regtype[] := '{text, name, "char", varchar, int2, int4, int8, oid, regclass, regtype, regnamespace, float4, float8,
            numeric, boolean, jsonb, bytea, timestamptz, interval, text[], name[], int2[], int4[], oid[], regclass[], timestamptz[]}';
        planted record;
        function name;
    BEGIN
        FOR planted IN
            WITH real (name, types, is_operator) AS (
                SELECT proname, (proargtypes::oid[])[0:]::regtype[], false FROM pg_proc WHERE proname = ANY (names) AND pronamespace = schema AND provariadic = 0
                UNION SELECT proname, (proargtypes::oid[])[0:pronargs - 2]::regtype[] || array_fill('"any"'::regtype, ARRAY[count]), false
                    FROM pg_proc, generate_series(1, 6) count WHERE proname = ANY (names) AND pronamespace = schema AND provariadic <> 0
                UNION SELECT oprname, ARRAY[oprleft, oprright]::regtype[], true FROM pg_operator JOIN pg_type l ON l.oid = oprleft
                    WHERE everything AND oprnamespace = schema AND (oprleft = ANY (common) OR l.typname LIKE 'any%array')
            ), alike AS (
                SELECT name, types, is_operator FROM real
                UNION SELECT name, types[:place - 1] || other || types[place + 1:], is_operator
                FROM real, unnest(types) WITH ORDINALITY arguments (type, place), unnest(common) other
                WHERE CASE WHEN type = ANY ('{anyarray, anycompatiblearray}'::regtype[]) THEN other::text LIKE '%[]'
                    WHEN type = ANY ('{"\"any\"", anyelement, anynonarray, anycompatible}'::regtype[]) THEN place <= 2
                    ELSE other = 'text'::regtype OR is_operator AND other = ANY (types)
                        OR (other, type) IN (SELECT castsource, casttarget FROM pg_cast WHERE castcontext = 'i') END
            )
            SELECT name, array_to_string(types, ', ') AS list, types, is_operator FROM alike
            WHERE NOT types && '{internal}' AND (is_operator OR (name, array_to_string(types::oid[], ' ')) NOT IN (
                SELECT proname, proargtypes::text FROM pg_proc WHERE pronamespace = 'public'::regnamespace))
        LOOP
            function := CASE WHEN planted.is_operator THEN 'planted ' || md5(planted.list) ELSE planted.name END;
            EXECUTE format($sql$CREATE OR REPLACE FUNCTION public.%I(%s) RETURNS boolean LANGUAGE internal AS 'trigger_in'$sql$, function, planted.list);
            CONTINUE WHEN NOT planted.is_operator;
            EXECUTE format('CREATE OPERATOR public.%s (FUNCTION = public.%I, LEFTARG = %s, RIGHTARG = %s)', planted.name, function, planted.types[1], planted.types[2]);
        END LOOP;
        FOR planted IN SELECT typname FROM pg_type WHERE everything AND typnamespace = schema AND typtype IN ('b', 'p') AND typname NOT LIKE '\_%' LOOP
            EXECUTE format('CREATE DOMAIN public.%I AS pg_catalog.point CHECK (false)', planted.typname);
        END LOOP;
    END $$"#;

/// The text of every file under a directory of the repository.
fn sources(directory: &Path) -> String {
    let read = |path: PathBuf| match path.is_dir() {
        true => sources(&path),
        false => std::fs::read_to_string(path).unwrap(),
    };
    std::fs::read_dir(directory).unwrap().map(|entry| read(entry.unwrap().path())).collect()
}

/// Calls each function that holds or builds SQL, with exactly the declared types.
const USES: &str = "
    SET search_path = public, pg_catalog;
    SELECT decay_apply(decay_policy());
    SELECT decay_evaluate(id::bigint, 1::double precision, 1::double precision) FROM notes;
    SELECT * FROM decay_check('notes'::pg_catalog.regclass);
    SELECT decay_suggest('notes'::pg_catalog.regclass, tenant => 'tenant'::pg_catalog.text);
    CREATE INDEX ON notes USING decay (note_type, ts, embedding);
    SELECT decay_verify('notes_note_type_ts_embedding_idx'::pg_catalog.regclass);
    ALTER TABLE notes ADD replaces integer, ADD version integer, ADD until timestamp with time zone;
    SELECT decay_track_supersession('notes'::pg_catalog.regclass, key => '{tenant}'::pg_catalog.text[], link => 'replaces'::pg_catalog.text,
        version => 'version'::pg_catalog.text, until => 'until'::pg_catalog.text);
    INSERT INTO notes (id, tenant, ts, replaces) VALUES (0, 0, '2030-01-01', 1);
    UPDATE notes SET tenant = 1;
    SELECT decay_current(ts, superseded_at, ts), decay_suggest('notes'::pg_catalog.regclass) FROM notes LIMIT 1;
    ALTER TABLE notes RENAME tenant TO owner;
    DELETE FROM notes;
    TRUNCATE notes;
    SELECT decay_untrack_supersession('notes'::pg_catalog.regclass);
    RESET search_path";

#[test]
fn install_update_and_use_pass_over_look_alike_functions_operators_and_types() {
    let text = sources(&repository().join("sql")) + &sources(&repository().join("src"));
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let called: BTreeSet<&str> =
        text.split('(').filter_map(|before| before.rsplit(is_gap).next()).collect();
    let plant = |db: &mut Db, schema: &str, names: &[&str], everything: bool| {
        let call = format!("SELECT pg_temp.plant($1, '{schema}', {everything})");
        db.execute(&call, &[&names]).unwrap();
    };
    let words: Vec<&str> = called.into_iter().collect();
    let mut fresh = Db::bare("");
    fresh.run("CREATE EXTENSION vector");
    for (mut db, install) in [(fresh, "CREATE EXTENSION pg_decay"), (released("0.1.0"), UPDATE)] {
        db.notes(300, 8);
        db.run(&format!("SET statement_timeout = '1min'; {PLANT}"));
        plant(&mut db, "pg_catalog", &words, true);
        db.run(install);
        // The look-alikes do catch a call that needs a cast.
        db.fails("SELECT format('%s', 1)", "0A000", "trigger");
        db.run("CREATE INDEX ON notes (note_type, ts, decay_sketch(embedding))");
        plant(&mut db, "public", &words, false);
        db.run(USES);
        let bound = db.rows(
            "SET search_path = pg_catalog;
             SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
             WHERE classid <> 'pg_operator'::regclass AND (refclassid, refobjid) IN (
                 SELECT tableoid, oid FROM pg_proc WHERE prosrc = 'trigger_in'
                 UNION SELECT tableoid, oid FROM pg_operator WHERE oprcode IN (SELECT oid FROM pg_proc WHERE prosrc = 'trigger_in')
                 UNION SELECT tableoid, oid FROM pg_type WHERE typbasetype = 'point'::regtype)
               AND deptype = 'n' AND classid <> 'pg_type'::regclass",
        );
        assert_eq!(bound, [""; 0]);
    }
}
