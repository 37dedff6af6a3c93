//! Nothing that a role can observe follows the vector of a row that is hidden from it.

use crate::generator::{Kind, ranking};
use crate::support::{Db, server};

/// One row in seven belongs to the role, by each of several columns.
fn owned(db: &mut Db, role: &str, index: &str) {
    db.run(&format!(
        "ALTER TABLE notes ADD owner name, ADD code text; UPDATE notes SET owner = CASE tenant WHEN 3 THEN '{role}' ELSE 'other' END, code = tenant;
         CREATE TABLE live AS TABLE notes; DROP TABLE notes; ALTER TABLE live RENAME TO notes;
         CREATE TABLE members AS SELECT name '{role}' AS member, 3 AS tenant; GRANT SELECT ON notes, members TO {role};
         CREATE FUNCTION may_read(tenant int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN tenant = 3; END';
         CREATE INDEX ranked ON notes {index}; ALTER TABLE notes ENABLE ROW LEVEL SECURITY; ANALYZE notes"
    ));
}

const POLICIES: [&str; 6] = [
    "owner = current_user",
    "tenant IN (SELECT tenant FROM members WHERE member = current_user)",
    "EXISTS (SELECT FROM members m WHERE m.tenant = notes.tenant AND member = current_user)",
    "may_read(tenant)",
    "code::int = 3",
    "owner = current_user OR tenant = (SELECT min(tenant) FROM members)",
];

#[test]
fn counts_are_the_same_whatever_the_hidden_vectors_are() {
    // Its own server, so that no other test's snapshot keeps old rows in the table.
    let mut db = Db::on(&server());
    let role = db.role();
    db.notes(7000, 16);
    owned(&mut db, &role, "(note_type, ts, decay_sketch(embedding)) INCLUDE (owner, tenant, code)");
    db.run("CREATE INDEX ON notes USING hnsw (embedding vector_cosine_ops) WITH (m = 4, ef_construction = 8); SET decay.approximate = on");
    let vector = db.embedding(1);
    let query = format!(
        "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
        ranking(&vector, ", alpha => 0.9")
    );
    let observe = |db: &mut Db| {
        POLICIES.map(|policy| {
            db.run(&format!(
                "BEGIN; CREATE POLICY own ON notes USING ({policy}); SET LOCAL ROLE {role}"
            ));
            let mut seen = db.rows(&format!(
                "EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) {query}"
            ));
            assert!(
                seen.concat().contains("Mode: exact")
                    && !seen.concat().contains("Rows Removed by Filter: 1"),
                "{seen:#?}"
            );
            seen.extend(db.same_rows(&query));
            db.run("ROLLBACK");
            seen
        })
    };
    db.run("VACUUM FULL notes");
    let before = observe(&mut db);
    db.run(&format!("UPDATE notes SET embedding = {vector} WHERE tenant <> 3"));
    db.run("VACUUM FULL notes");
    assert_eq!(observe(&mut db), before);
}

#[test]
fn no_hidden_row_is_fetched_under_any_policy() {
    for leading in ["note_type, ts", "owner, tenant, code, ts"] {
        let mut db = Db::new();
        let role = db.role();
        db.notes(5000, 16);
        owned(
            &mut db,
            &role,
            &format!(
                "{} {}",
                Kind::Sketch.on(leading, "embedding"),
                if leading.contains("owner") { "" } else { "INCLUDE (owner, tenant, code)" }
            ),
        );
        // The cast in a policy would fail on this dead row.
        db.run("INSERT INTO notes SELECT 0, 3, note_type, ts, embedding, owner, 'none' FROM notes WHERE id = 4998; DELETE FROM notes WHERE id = 0");
        let query = format!(
            "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
            ranking(&db.embedding(1), "")
        );
        for policy in POLICIES {
            db.run(&format!(
                "BEGIN; CREATE POLICY own ON notes USING ({policy}); SET LOCAL ROLE {role}"
            ));
            let plan = db.rows(&format!("EXPLAIN ANALYZE {query}"));
            let scan: Vec<_> = plan
                .iter()
                .take_while(|line| !line.contains("SubPlan") || line.contains("Filter"))
                .collect();
            assert!(!scan.iter().any(|line| line.contains("Rows Removed")), "{policy}: {plan:#?}");
            assert!(db.same_rows(&query).iter().all(|id| id.parse::<i32>().unwrap() % 7 == 3));
            db.run("ROLLBACK");
        }
    }
}

#[test]
fn policy_on_a_column_that_the_index_lacks_gets_the_ordinary_plan_and_a_hint() {
    for kind in Kind::ALL {
        let mut db = Db::new();
        let role = db.role();
        db.notes(3000, 16);
        owned(
            &mut db,
            &role,
            &format!("{} INCLUDE (tenant)", kind.on("note_type, ts", "embedding")),
        );
        let query = format!(
            "SELECT id FROM notes ORDER BY {} DESC LIMIT 10",
            ranking(&db.embedding(1), "")
        );
        let cases = [
            ("owner = current_user OR code = 'x' OR tenant = 1", "INCLUDE (code, owner)"),
            ("embedding IS NOT NULL", "embedding"),
            ("random() < tenant", "volatile"),
        ];
        let held = matches!(kind, Kind::Decay).then_some(("tenant = 3", ""));
        for (policy, remedy) in cases.into_iter().chain(held) {
            db.run(&format!("RESET ROLE; DROP POLICY IF EXISTS own ON notes; CREATE POLICY own ON notes USING ({policy})"));
            assert!(db.plan(&query).contains("DecayScan"));
            db.run(&format!("SET ROLE {role}"));
            assert!(!db.plan(&query).contains("DecayScan"));
            let notices = db.notices(&format!("SET ROLE {role}; EXPLAIN {query}"));
            // A decay index learns from hidden rows, so no column would help.
            let remedy =
                if matches!(kind, Kind::Decay) { "Create a sketch B-tree" } else { remedy };
            assert!(notices.len() == 1 && notices[0].contains(remedy), "{notices:?}");
        }
    }
}

#[test]
fn policies_of_a_parent_and_of_a_union_hold_too() {
    let mut db = Db::new();
    let role = db.role();
    db.notes(4000, 16);
    owned(&mut db, &role, "(note_type, ts, decay_sketch(embedding))");
    db.run(&format!(
        "CREATE TABLE parted (LIKE notes) PARTITION BY HASH (id); CREATE TABLE only_part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO parted TABLE notes; CREATE INDEX ON parted (note_type, ts, decay_sketch(embedding)); ANALYZE parted; GRANT SELECT ON parted TO {role};
         ALTER TABLE parted ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON parted USING (tenant = 3); CREATE POLICY own ON notes USING (tenant = 3)"
    ));
    let vector = db.embedding(1);
    for source in ["parted", "(TABLE parted UNION ALL TABLE notes) both_tables"] {
        let query =
            format!("SELECT id FROM {source} ORDER BY {} DESC LIMIT 10", ranking(&vector, ""));
        assert!(db.plan(&query).contains("DecayScan"));
        assert!(
            !db.rows(&format!("SET LOCAL ROLE {role}; EXPLAIN {query}"))
                .concat()
                .contains("DecayScan"),
            "{source}"
        );
    }
}
