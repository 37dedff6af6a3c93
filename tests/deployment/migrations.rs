//! Each migration tool creates the index from its model, and later leaves all of pg_decay alone.

use std::path::Path;

use tempfile::TempDir;

use super::{sh, shell};
use crate::support::Db;

const SEARCH: &str = "SELECT id FROM notes WHERE superseded_at IS NULL
    ORDER BY decay_score(1 - (embedding <=> '[1,0,0]'), ts, note_type) DESC LIMIT 10";
/// What would change if an object were dropped, even if it were then created again.
const STATE: &str = "
    SELECT oid, relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
    SELECT oid, tgname FROM pg_trigger ORDER BY 1;
    SELECT decay_policy(), count(superseded_at) FROM notes";

/// A copy of an example, outside the checkout, and its database.
struct Project {
    db: Db,
    directory: TempDir,
}

impl Project {
    fn new(db: Db, example: &str) -> Self {
        let project = Self { db, directory: tempfile::tempdir().unwrap() };
        project.sh(&format!(r#"cp -R "$REPOSITORY/examples/{example}/." ."#));
        project
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        sh(&self.db, self.directory.path(), script)
    }

    fn edit(&self, file: impl AsRef<Path>, old: &str, new: &str) {
        let path = self.directory.path().join(file);
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{path:?} lacks {old}");
        std::fs::write(path, text.replacen(old, new, 1)).unwrap();
    }

    /// Runs `migrate`, and again after tracking has started and `field` has added the column `author`
    /// to the `model`, in front of `topic`. Returns the ids that a search finds.
    fn survives(&mut self, migrate: &str, model: &str, field: &str) -> String {
        self.sh(migrate);
        self.db.run(
            "SELECT decay_track_supersession('notes', key => '{topic}');
             INSERT INTO notes (id, topic, note_type, ts, embedding)
             SELECT i, i % 1500, 'acute_event', now() - i * interval '1 hour', ARRAY[sin(i), cos(i), 1]
             FROM generate_series(1, 2000) i;
             ANALYZE notes",
        );
        let state = self.db.rows(STATE);
        assert!(
            state.last().unwrap().contains("acute_event")
                && state.last().unwrap().ends_with("|500")
        );

        self.edit(model, "    topic", &format!("    {field}\n    topic"));
        self.sh(migrate);
        assert_eq!(self.db.rows(STATE), state);
        self.db.run("INSERT INTO notes (id, topic, note_type, ts, embedding, author) VALUES (0, '1', 'a', now(), '[1,0,0]', 'me')");
        assert_eq!(
            self.db.one("SELECT id FROM notes WHERE topic = '1' AND superseded_at IS NULL"),
            "0"
        );
        assert!(self.db.plan(SEARCH).contains("notes_decay"));
        self.db.same_rows(SEARCH).join(",")
    }
}

#[track_caller]
fn assert_searched(printed: &str, ids: &str) {
    assert!(printed.contains("Custom Scan (DecayScan)"), "{printed}");
    assert_eq!(printed.lines().last(), Some(ids));
}

#[test]
fn once_alembic_autogenerate_leaves_pg_decay_alone() {
    let mut project = Project::new(Db::bare(""), "python/with_alembic");
    project.sh("alembic upgrade head");
    let migrate = "alembic revision --autogenerate; alembic upgrade head";
    project.survives(migrate, "models.py", "author: Mapped[str | None]");
    project.sh("alembic check");

    project.edit("migrations/env.py", ", include_name=include_name", "");
    let unfiltered =
        cluster::run(&mut shell(&project.db, project.directory.path(), "alembic check"));
    assert!(
        unfiltered.unwrap_err().to_string().contains("('remove_table', Table('decay_half_lives'")
    );
}

#[test]
fn once_django_migrations_leave_pg_decay_alone() {
    let mut project = Project::new(Db::bare(""), "python/with_django");
    let django = |command: &str| format!("python -m django {command} --settings settings\n");
    let migrate = django("makemigrations notes") + &django("migrate");
    let ids = project.survives(&migrate, "notes/models.py", "author = models.TextField(null=True)");
    let search = r#"shell -c 'from notes.models import search; found = search([1, 0, 0])
print(found.explain()); print(*(note.pk for note in found), sep=",")'"#;
    assert_searched(&project.sh(&django(search)), &ids);
}

#[test]
fn once_drizzle_push_leaves_pg_decay_alone() {
    let mut project = Project::new(Db::new(), "node/drizzle");
    project.sh(r#"cd "$REPOSITORY/examples/node"; ln -s "$PWD/node_modules" "$PWD/package.json" "$OLDPWD""#);
    // drizzle-kit exits with 0 even when a statement fails.
    let push = "drizzle-kit push > printed 2>&1; cat printed; grep -q 'Changes applied' printed";
    let ids = project.survives(push, "schema.ts", "author: text(),");
    assert!(project.sh("drizzle-kit push").contains("No changes detected"));
    assert_searched(&project.sh("node search.ts"), &ids);
}
