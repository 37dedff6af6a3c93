//! Generated queries return the same with DecayScan as without.

use crate::generator::{
    FORCE, Kind, Scenario, UNINDEXED, assert_same_ranking, effort, is_searched,
};
use crate::support::{Db, skip};

fn prepared() -> Db {
    let mut db = Db::new();
    db.run(&format!("{}; {FORCE}; INSERT INTO decay_profiles VALUES ('high', 0.9, 900), ('normal', 0.5, 9), ('low', 0, 90)", Scenario::PRELUDE));
    if db.one("SELECT collisdeterministic FROM pg_collation WHERE collname = 'loose'") == "t" {
        skip("the nondeterministic collation, because this server has no ICU");
    }
    db
}

impl Db {
    /// The unindexed rows, unless the data make the query fail, as a generated formula may.
    fn unindexed_unless_failing(&mut self, query: &str) -> Option<Vec<String>> {
        match self.try_rows(&format!("{UNINDEXED}; {query}")) {
            Ok(rows) => Some(rows),
            Err(error) if error.code().is_some_and(|code| code.code().starts_with("22")) => None,
            Err(error) => panic!("{error:?}\nin: {query}"),
        }
    }
}

/// Each seed makes a table, and compares so many queries on it.
fn compare(kind: Kind, has_weights: bool, seeds: usize, queries: usize) {
    let mut db = prepared();
    let (mut compared, mut skipped, mut searched) = (0, 0, 0);
    for seed in (0..seeds as u64).map(|seed| 2 * seed + u64::from(kind == Kind::Decay)) {
        let mut scenario = Scenario::new(seed, kind, has_weights);
        db.run(&scenario.setup);
        let is_loose = scenario.setup.contains("COLLATE loose")
            && db.one("SELECT 'e' = 'é' COLLATE loose") == "t";
        let accented = if is_loose { "e" } else { "é" };
        let goal = compared + queries;
        while compared < goal {
            if compared % (queries / 4) == 0 {
                db.run(&scenario.change());
                db.run(&format!("SELECT decay_apply({})", scenario.policy()));
            }
            let (query, total) = scenario.query();
            // The planner may prove the result empty, or sort a row or two. One run in four is watched.
            let is_watched = compared % 4 == 0;
            let expected = db.unindexed_unless_failing(&query);
            let plan = expected.as_ref().map(|_| {
                db.rows(&format!("EXPLAIN (ANALYZE {is_watched}, COSTS OFF) {query}")).join("\n")
            });
            let Some((expected, plan)) =
                expected.zip(plan.filter(|plan| plan.contains("Custom Scan (DecayScan)")))
            else {
                skipped += 1;
                assert!(
                    skipped < compared / 2 + 200,
                    "seed {seed}: too few queries use DecayScan, such as {query}"
                );
                continue;
            };
            let (got, context) = (db.rows(&query), format!("seed {seed}: {query}"));
            // A group shows whichever of its equal values it met first: 0 or -0, and e or é under a collation that equates them.
            let [got, expected] = [got, expected].map(|rows| match query.contains("GROUP BY") {
                true => {
                    rows.iter().map(|row| row.replace("-0|", "0|").replace('é', accented)).collect()
                }
                false => rows,
            });
            assert_same_ranking(&got, &expected, &context);
            let ids = |rows: &[String]| {
                Vec::from_iter(rows.iter().map(|row| row.rsplit('|').next().unwrap().to_owned()))
            };
            assert!(!total || ids(&got) == ids(&expected), "{context}");
            compared += 1;
            searched += 4 * usize::from(is_watched && is_searched(&plan));
        }
    }
    println!(
        "{kind:?}: {compared} queries compared, about {searched} of them answered by a search alone; {skipped} skipped"
    );
    assert!(
        searched > compared * 2 / 3,
        "only {searched} of {compared} queries were answered by a search"
    );
}

#[test]
fn soak_generated_scores_match_the_unindexed_plan_with_sketches() {
    compare(Kind::Sketch, false, effort(40, 500), effort(100, 500));
}

#[test]
fn soak_generated_scores_match_the_unindexed_plan_with_a_decay_index() {
    compare(Kind::Decay, false, effort(40, 500), effort(100, 500));
}

#[test]
fn soak_generated_formulas_match_the_unindexed_plan_with_sketches() {
    compare(Kind::Sketch, true, effort(40, 1000), effort(100, 500));
}

#[test]
fn soak_generated_formulas_match_the_unindexed_plan_with_a_decay_index() {
    compare(Kind::Decay, true, effort(40, 1000), effort(100, 500));
}

/// The filter `expression = value` drops a row unread unless its interval holds that very value.
#[test]
fn soak_every_interval_holds_the_value_that_postgresql_computes() {
    let mut db = prepared();
    let (mut checked, mut tight) = (0, 0);
    for seed in 0..effort(30, 400) {
        let mut scenario = Scenario::new(seed as u64, Kind::ALL[seed % 2], true);
        db.run(&scenario.setup);
        for round in (0..effort(100, 250))
            .filter(|_| (100..=600).contains(&scenario.rows))
            .collect::<Vec<_>>()
        {
            let (expression, query) = scenario.expression();
            let value = format!(
                "SELECT format('%L::%s', value, pg_typeof(value)) FROM (SELECT {expression} AS value FROM t WHERE id > {round} % 90 ORDER BY id LIMIT 1) one"
            );
            let Some(value) = db.unindexed_unless_failing(&value) else { continue };
            let query = query.replace("$1", &value[0]);
            let Some(expected) = db.unindexed_unless_failing(&query) else { continue };
            assert_eq!(db.rows(&query), expected, "seed {seed}: {query}");
            if round % 5 == 0 {
                let plan = db.rows(&format!("EXPLAIN ANALYZE {query}")).join("\n");
                checked += 1;
                tight +=
                    usize::from(is_searched(&plan) && !plan.contains("Rows Removed by Filter"));
            }
        }
    }
    println!("{tight} of {checked} watched filters were decided by their intervals alone");
    assert!(tight > checked / 3, "{tight} of {checked}");
}
