//! Searches through a newly built index.

use anyhow::Result;

use super::{KEYS, Kind, Policy, top_ten, with_both, with_tenants};
use crate::race::{Contender, Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::{HNSW, Server, Workload};

const HARD: [Policy; 3] = [Policy::Fitted, Policy::Alpha(0.95), Policy::Alpha(1.0)];
const COLUMNS: [&str; 8] = [
    "workload",
    "policy",
    "scan, ms",
    "sketch, ms",
    "decay, ms",
    "against the scan",
    "against the sketch",
    "recall",
];

pub fn speed(server: &mut Server) -> Result<()> {
    heading("The decay index", &COLUMNS);
    for name in ["busy", "e5", "wide", "big", "wide_500k"] {
        let workload =
            if name == "wide_500k" { wide_500k(server)? } else { server.workload(name)? };
        with_both(server, &workload, KEYS, |server| {
            let mut policies = HARD.into_iter().chain([Policy::Alpha(0.6)]);
            policies.try_for_each(|policy| compare(server, &workload, name, policy, "true"))
        })?;
    }
    Ok(())
}

/// `wide` five times over, each copy mixed with other rows and older than the last.
fn wide_500k(server: &mut Server) -> Result<Workload> {
    let wide = server.workload("wide")?;
    server.derived(
        &wide,
        "wide_500k",
        "CREATE TABLE wide_500k AS
         SELECT a.id + copy * 100000 AS id, a.note_type, a.ts - copy * interval '60 days' AS ts,
                l2_normalize(a.embedding + a.embedding + b.embedding)::vector(1536) AS embedding
         FROM generate_series(0, 4) copy, wide a, LATERAL (SELECT embedding FROM wide
              WHERE id = abs(hashint4(a.id * 5 + copy) % 100000) + 1 OFFSET 0) b",
    )
}

fn compare(
    server: &mut Server,
    workload: &Workload,
    label: &str,
    policy: Policy,
    filter: &str,
) -> Result<()> {
    let (table, search) = (&workload.table, Search { filter, ..policy.search(workload) });
    let scan = top_ten(&format!("{table} WHERE {filter}"), &format!("{} DESC", policy.by_hand()));
    // The sketch B-tree's answers are the truth, since the scan answers only a few queries.
    let contenders = [
        search.exact().keeping(table, "sketch"),
        search.exact().keeping(table, "decay"),
        scan.sampled().keeping(table, "none"),
    ];
    let outcomes = race(server, workload, &contenders)?;
    let [sketch, decay, scan] = [0, 1, 2].map(|at| outcomes[at].mean_millis);
    let times = [scan, sketch, decay].map(figure);
    let (gains, recall) =
        ([scan / decay, sketch / decay].map(ratio), format!("{:.3}", outcomes[1].recall));
    row(&[label, &policy.name(), &times[0], &times[1], &times[2], &gains[0], &gains[1], &recall]);
    Ok(())
}

pub fn tenants(server: &mut Server) -> Result<()> {
    heading("Tenants in a million rows", &COLUMNS);
    for count in [100, 10_000] {
        let workload = with_tenants(server, count)?;
        with_both(server, &workload, "tenant, note_type, ts", |server| {
            for policy in [Policy::Fitted, Policy::Alpha(0.6)] {
                compare(server, &workload, &format!("one of {count}"), policy, "tenant = 7")?;
            }
            compare(server, &workload.first(20), &format!("all {count}"), Policy::Fitted, "true")
        })?;
    }
    Ok(())
}

/// Re-ranks ever more of HNSW's nearest rows, until that finds 99% of the best.
pub fn against_hnsw(server: &mut Server) -> Result<()> {
    let columns = [
        "workload",
        "policy",
        "HNSW over",
        "rows re-ranked",
        "recall",
        "HNSW, ms",
        "decay, ms",
        "speed-up",
    ];
    heading("Against HNSW at a recall of 0.99", &columns);
    let bits = "binary_quantize(embedding)::bit(384)";
    let graphs = [
        ("vectors", "embedding <=> $1".to_owned()),
        ("bits", format!("{bits} <~> binary_quantize($1)")),
    ];
    for name in ["busy", "big"] {
        let workload = server.workload(name)?;
        server.index(&workload, "hnsw", HNSW)?;
        server.index(&workload, "binary", &format!("USING hnsw (({bits}) bit_hamming_ops)"))?;
        with_both(server, &workload, KEYS, |server| {
            for (policy, (graph, distance)) in
                HARD.iter().flat_map(|policy| graphs.iter().map(move |graph| (policy, graph)))
            {
                let decay = policy.search(&workload).exact().keeping(name, "decay");
                for count in [25, 50, 100, 200, 350, 500, 1000, 2000, 5000] {
                    let hnsw = reranked(name, distance, count, *policy).keeping(name, "none");
                    let [ours, theirs] = &race(server, &workload, &[decay.clone(), hnsw])?[..]
                    else {
                        unreachable!()
                    };
                    if theirs.recall >= 0.99 || count == 5000 {
                        let [hnsw, decay] = [theirs, ours].map(|outcome| outcome.mean_millis);
                        let (count, recall) = (count.to_string(), format!("{:.3}", theirs.recall));
                        row(&[
                            name,
                            &policy.name(),
                            graph,
                            &count,
                            &recall,
                            &figure(hnsw),
                            &figure(decay),
                            &ratio(hnsw / decay),
                        ]);
                        break;
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn reranked(table: &str, distance: &str, count: usize, policy: Policy) -> Contender {
    let nearest = format!("(SELECT * FROM {table} ORDER BY {distance} LIMIT {count}) hits");
    let iterate = if count > 1000 { "SET hnsw.iterative_scan = relaxed_order" } else { "" };
    let settings =
        format!("SET hnsw.ef_search = {}; SET enable_seqscan = off; {iterate}", count.min(1000));
    top_ten(&nearest, &format!("{} DESC", policy.by_hand())).with_settings("", &settings)
}

/// Ten million rows take 20 GB of disk, so the table goes afterwards.
pub fn growth(server: &mut Server) -> Result<()> {
    heading(
        "Ten times the rows",
        &["policy", "1,000,000 rows, ms", "10,000,000 rows, ms", "ratio"],
    );
    let big = server.workload("big")?;
    let huge = server.derived(
        &big,
        "huge",
        "CREATE UNLOGGED TABLE huge AS
         SELECT a.id * 10 + copy AS id, a.note_type, a.ts,
                (a.embedding + a.embedding + b.embedding)::vector(384) AS embedding
         FROM big a, generate_series(0, 9) copy, LATERAL (SELECT embedding FROM big
              WHERE id = abs(hashint4(a.id * 10 + copy) % 1000000) + 1 OFFSET 0) b",
    )?;
    server.index(&huge, "decay", &Kind::Decay.definition(KEYS))?;
    with_both(server, &big, KEYS, |server| {
        for policy in HARD {
            let contenders =
                [&big, &huge].map(|own| policy.search(own).exact().keeping(&own.table, "decay"));
            // A round to bring every row that is fetched into the buffer pool.
            race(server, &big.first(20), &contenders)?;
            let outcomes = race(server, &big.first(20), &contenders)?;
            let [small, large] = [0, 1].map(|at| outcomes[at].mean_millis);
            row(&[&policy.name(), &figure(small), &figure(large), &ratio(large / small)]);
        }
        Ok(())
    })?;
    server.run("DROP TABLE huge")
}
