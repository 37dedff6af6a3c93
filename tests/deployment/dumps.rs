//! The docs' steps carry the half-lives into a copy of the database.

use cluster::run;

use super::shell;
use crate::docs::blocks_run_by;
use crate::support::{Db, server};

const SEARCH: &str = "SELECT id FROM notes
    ORDER BY decay_score(1 - (embedding <=> '[1,0,0]'), ts, note_type, '2027-01-01') DESC LIMIT 10";
const CONFIGURATION: &str = "SELECT decay_policy(), decay_policy('archive')";

/// Runs a script that copies `$SOURCE` to `$TARGET`, with the programs of their server.
fn copy(source: &Db, target: &Db, script: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    let script = format!("PATH='{}':$PATH\n{script}", source.cluster.bin().display());
    let mut shell = shell(source, directory.path(), &script);
    run(shell.env("SOURCE", &source.name).env("TARGET", &target.name))
        .map_err(|error| error.to_string())
}

#[test]
fn half_lives_survive_a_restore_by_an_ordinary_role_and_a_schema_only_dump() {
    let [prepare, restore, schema_only] = blocks_run_by("migrations.md", file!());
    let mut source = Db::on(&server());
    source.notes(2000, 3);
    source.run(
        "CREATE ROLE app LOGIN; INSERT INTO decay_profiles VALUES ('default', 0.7), ('archive', 0.9);
         GRANT INSERT, UPDATE, DELETE ON decay_half_lives TO app;
         CREATE INDEX ON notes USING decay (note_type, ts, embedding);
         SELECT decay_track_supersession('notes', key => '{tenant}')",
    );
    let configuration = source.one(CONFIGURATION);

    let mut target = Db::create(&source.cluster, "OWNER app");
    let (extensions, grant) = prepare.split_at(prepare.find("GRANT").unwrap());
    target.run(extensions);
    let refusal = copy(&source, &target, &restore).unwrap_err();
    assert!(refusal.contains("permission denied for table decay_"), "{refusal}");
    target.run(grant);
    copy(&source, &target, &restore).unwrap();
    assert_eq!(target.one(CONFIGURATION), configuration);
    target.run("ANALYZE notes; SET ROLE app");
    assert_eq!(target.same_rows(SEARCH), source.rows(SEARCH));
    target.run("INSERT INTO notes (id, tenant, ts) VALUES (0, 0, '2030-01-01')");
    assert_eq!(target.one("SELECT id FROM notes WHERE tenant = 0 AND superseded_at IS NULL"), "0");

    let mut target = Db::create(&source.cluster, "");
    copy(&source, &target, &schema_only).unwrap();
    assert_eq!(target.one(CONFIGURATION), configuration);
    assert_eq!(target.one("SELECT count(*) FROM notes"), "0");
}
