//! Data and queries on which the index is of little help, beside the plan that DecayScan replaces.

use anyhow::Result;

use crate::corpus::NOW_SQL as NOW;
use crate::race::{Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::{SKETCH, Server, Workload};

pub const COLUMNS: [&str; 5] =
    ["case", "plan", "without DecayScan, ms", "with, ms", "time with / without"];

pub fn run(server: &mut Server) -> Result<()> {
    heading("Hard cases, from busy", &COLUMNS);
    let busy = server.workload("busy")?.first(20);
    server.index(&busy, "sketch", SKETCH)?;
    server.run(
        "SELECT decay_apply(jsonb_build_object('types', jsonb_object_agg('type ' || t, jsonb_build_object('half_life_hours', 6 + 2 * t))), 'many')
         FROM generate_series(0, 999) t",
    )?;
    let tables = [
        (
            "shuffled heap",
            "shuffled",
            "note_type, ts, embedding FROM busy ORDER BY md5(id::text)".to_owned(),
            "bench",
        ),
        (
            "all rows equally old",
            "same_age",
            format!("note_type, {NOW} - interval '1 day' AS ts, embedding FROM busy"),
            "bench",
        ),
        (
            "all vectors equal",
            "same_vector",
            "note_type, ts, (SELECT embedding FROM busy WHERE id = 1) FROM busy".to_owned(),
            "bench",
        ),
        (
            "1,000 types",
            "many_types",
            "'type ' || id % 1000 AS note_type, ts, embedding FROM busy".to_owned(),
            "many",
        ),
        (
            "a type for each row",
            "own_types",
            "'type ' || id AS note_type, ts, embedding FROM busy".to_owned(),
            "many",
        ),
    ];
    for (label, name, rest, profile) in tables {
        let workload =
            server.derived(&busy, name, &format!("CREATE TABLE {name} AS SELECT id, {rest}"))?;
        server.index(&workload, "sketch", SKETCH)?;
        let search = Search { profile, ..Search::of(&workload, 0.6) };
        compare(server, &workload, label, &search)?;
        if name == "same_age" {
            compare(
                server,
                &workload,
                "the same, alpha 0, tie-break by id",
                &Search { alpha: 0.0, then: ", id", ..search },
            )?;
        }
    }
    let search = Search::of(&busy, 0.6);
    let searches = [
        ("filter rejects 99%", Search { filter: "id % 100 = 0", ..search }),
        ("filter rejects 99.9%", Search { filter: "id % 1000 = 0", ..search }),
        (
            "filter rejects 99.9%, unknown to the planner",
            Search { filter: "id % 1000 < 1", ..search },
        ),
        ("filter rejects all, unknown to the planner", Search { filter: "id + 0 < 0", ..search }),
        ("an ordinary index serves the filter", Search { filter: "id < 100", ..search }),
        ("LIMIT 1,000", Search { k: 1000, ..search }),
        ("LIMIT 5,000", Search { k: 5000, ..search }),
        ("LIMIT 10,000", Search { k: 10_000, ..search }),
    ];
    for (label, search) in searches {
        compare(server, &busy, label, &search)?;
    }
    cursor(server)
}

pub fn compare(
    server: &mut Server,
    workload: &Workload,
    label: &str,
    search: &Search,
) -> Result<()> {
    let ours = search.exact();
    let plan = server
        .texts(&format!(
            "EXPLAIN ANALYZE {}",
            ours.sql.replace("$1", &format!("'{:?}'", workload.queries[0].as_slice()))
        ))?
        .concat();
    let outcomes = race(server, workload, &[search.replaced(), ours])?;
    report(label, &plan, outcomes[0].millis, outcomes[1].millis);
    Ok(())
}

fn report(label: &str, plan: &str, without: f64, with: f64) {
    let kinds = [("Table Sweeps", "sweep"), ("DecayScan", "walk"), ("", "ordinary")];
    let kind = kinds.iter().find(|kind| plan.contains(kind.0)).map_or("", |kind| kind.1);
    row(&[label, kind, &figure(without), &figure(with), &ratio(with / without)]);
}

fn cursor(server: &mut Server) -> Result<()> {
    let score = format!(
        "decay_score(1 - (embedding <=> (SELECT embedding FROM busy_queries WHERE id = 1)), ts, note_type, {NOW}, 0.6, 'bench')"
    );
    let declare =
        |score: &str| format!("DECLARE c CURSOR FOR SELECT id FROM busy ORDER BY {score} DESC");
    let plan = server.texts(&format!("EXPLAIN ANALYZE {}", declare(&score)))?.concat();
    let statements = ["DROP INDEX busy_sketch;", ""]
        .map(|drop| format!("BEGIN; {drop} {}; FETCH ALL FROM c; ROLLBACK", declare(&score)));
    let times = crate::scoring::take_turns(server, &statements, 15)?;
    report("cursor read to the end", &plan, times[0] * 1e3, times[1] * 1e3);
    Ok(())
}
