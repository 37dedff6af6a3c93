//! Generated queries return the same with DecayScan as without.

use crate::generator::{FORCE, Scenario, assert_same_ranking, effort};
use crate::support::{Db, skip};

fn compare(seeds: impl Iterator<Item = usize>) {
    let mut db = Db::new();
    db.run(&format!("{}; {FORCE}", Scenario::PRELUDE));
    if db.one("SELECT collisdeterministic FROM pg_collation WHERE collname = 'loose'") == "t" {
        skip("the nondeterministic collation, because this server has no ICU");
    }
    let (mut compared, mut skipped) = (0, 0);
    for seed in seeds {
        let mut scenario = Scenario::new(seed as u64);
        db.run(&scenario.setup);
        let goal = compared + effort(100, 500);
        while compared < goal {
            if compared % effort(25, 100) == 0 {
                db.run(&scenario.change());
                db.run(&format!("SELECT decay_apply({})", scenario.policy()));
            }
            let (query, total) = scenario.query();
            // The planner may prove the result empty, or sort a row or two.
            if !db.plan(&query).contains("Custom Scan (DecayScan)") {
                skipped += 1;
                assert!(
                    skipped < compared / 4 + 100,
                    "seed {seed}: too few queries use DecayScan, such as {query}"
                );
                continue;
            }
            let (got, expected) = (db.rows(&query), db.unindexed(&query));
            let context = format!("seed {seed}: {query}");
            assert_same_ranking(&got, &expected, &context);
            assert!(!total || got == expected, "{context}");
            compared += 1;
        }
    }
    println!("{compared} queries compared, {skipped} without DecayScan skipped");
}

#[test]
fn soak_generated_queries_match_the_unindexed_plan_on_even_seeds() {
    compare((0..effort(120, 2000)).step_by(2));
}

#[test]
fn soak_generated_queries_match_the_unindexed_plan_on_odd_seeds() {
    compare((1..effort(120, 2000)).step_by(2));
}
