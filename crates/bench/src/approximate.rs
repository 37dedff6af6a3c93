//! Approximate mode: against the alternatives, as tables grow, over partitions, and under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::race::{Contender, Search, race};
use crate::report::{figure, heading, ratio, row};
use crate::server::{HNSW, SKETCH, Server, Workload};

fn with_both_indexes(server: &mut Server, name: &str) -> Result<Workload> {
    let workload = server.workload(name)?;
    server.index(&workload, "sketch", SKETCH)?;
    server.index(&workload, "hnsw", HNSW)?;
    Ok(workload)
}

pub fn run(server: &mut Server) -> Result<()> {
    alternatives(server)?;
    growth(server)?;
    throughput(server)
}

/// Prints each contender's time against that of the second, and its recall against the first.
fn table_rows(
    server: &mut Server,
    workload: &Workload,
    label: [&str; 2],
    contenders: &[Contender],
) -> Result<()> {
    let outcomes = race(server, workload, contenders)?;
    for (contender, outcome) in contenders.iter().zip(&outcomes) {
        let against = ratio(outcome.millis / outcomes[1].millis);
        row(&[
            label[0],
            label[1],
            &contender.name,
            &figure(outcome.millis),
            &against,
            &figure(outcome.mean_millis),
            &format!("{:.3}", outcome.recall),
        ]);
    }
    Ok(())
}

fn alternatives(server: &mut Server) -> Result<()> {
    heading(
        "Approximate mode",
        &["workload", "alpha", "method", "ms", "against approximate", "mean, ms", "recall"],
    );
    for name in ["busy", "big"] {
        let workload = with_both_indexes(server, name)?;
        for alpha in [0.6, 0.8, 0.95] {
            let search = Search::of(&workload, alpha);
            let mut contenders = vec![search.exact(), search.approximate()];
            if alpha == 0.6 {
                contenders.extend([search.reranked(50), search.by_hand().sampled()]);
            } else if alpha == 0.95 {
                contenders.extend([200, 1000].map(|count| search.reranked(count)));
            }
            table_rows(server, &workload, [name, &alpha.to_string()], &contenders)?;
        }
    }
    let busy = server.workload("busy")?;
    let listed = server.derived(&busy, "listed", "CREATE TABLE listed AS TABLE busy")?;
    server.index(&listed, "sketch", SKETCH)?;
    server.index(
        &listed,
        "ivfflat",
        "USING ivfflat (embedding vector_cosine_ops) WITH (lists = 300)",
    )?;
    for alpha in [0.6, 0.8] {
        let search = Search::of(&listed, alpha);
        table_rows(
            server,
            &listed,
            ["busy, IVFFlat", &alpha.to_string()],
            &[search.exact(), search.approximate()],
        )?;
    }
    Ok(())
}

fn growth(server: &mut Server) -> Result<()> {
    heading(
        "Growth over two years of notes, alpha 0.6, means",
        &["rows", "full scan, ms", "exact, ms", "approximate, ms", "its recall"],
    );
    for (rows, name) in [("10,000", "big_10k"), ("100,000", "big_100k"), ("1,000,000", "big")] {
        let workload = with_both_indexes(server, name)?;
        let search = Search::of(&workload, 0.6);
        let outcomes = race(
            server,
            &workload,
            &[search.exact(), search.approximate(), search.by_hand().sampled()],
        )?;
        let [exact, approximate, scan] = [0, 1, 2].map(|at| figure(outcomes[at].mean_millis));
        row(&[rows, &scan, &exact, &approximate, &format!("{:.3}", outcomes[1].recall)]);
    }
    Ok(())
}

pub fn partitions(server: &mut Server) -> Result<()> {
    heading(
        "24 monthly partitions, alpha 0.6",
        &[
            "workload",
            "planning",
            "method",
            "ms",
            "against one table, approximate",
            "mean, ms",
            "recall",
        ],
    );
    for name in ["big_100k", "big"] {
        let whole = with_both_indexes(server, name)?;
        let parted = server.by_month(&whole)?;
        server.index(&parted, "sketch", SKETCH)?;
        server.index(&parted, "hnsw", HNSW)?;
        let (one, many) = (Search::of(&whole, 0.6), Search::of(&parted, 0.6));
        for (planning, prepared) in [("each time", false), ("prepared", true)] {
            let contenders = [
                ("one table, exact", one.exact()),
                ("one table, approximate", one.approximate()),
                ("partitions, exact", many.exact()),
                ("partitions, approximate", many.approximate()),
            ];
            let contenders = contenders.map(|(name, contender)| Contender {
                prepared,
                ..contender.with_settings(name, "")
            });
            table_rows(server, &whole, [name, planning], &contenders)?;
        }
    }
    Ok(())
}

fn throughput(server: &mut Server) -> Result<()> {
    heading(
        "Two clients beside a writer on big, alpha 0.6",
        &["method", "queries per second", "inserts per second"],
    );
    let workload = with_both_indexes(server, "big")?;
    let search = Search::of(&workload, 0.6);
    for contender in [search.reranked(50), search.exact(), search.approximate()] {
        let (mut writer, mut readers, stop) =
            (server.session()?, [server.session()?, server.session()?], AtomicBool::new(false));
        let queries = || workload.queries.iter().cycle().take_while(|_| !stop.load(Relaxed));
        let start = Instant::now();
        let (queries, inserts) = std::thread::scope(|scope| {
            let readers = readers.each_mut().map(|client| {
                scope.spawn(|| {
                    client.batch_execute(&contender.settings)?;
                    let statement = client.prepare(&contender.sql)?;
                    queries().try_fold(0.0, |count, query| {
                        client.query(&statement, &[query]).map(|_| count + 1.0)
                    })
                })
            });
            // Each row is rolled back, so that the workload stays as it is.
            let writer = scope.spawn(|| {
                workload.spare_queries.iter().cycle().take_while(|_| !stop.load(Relaxed)).try_fold(0.0, |count, vector| {
                    std::thread::sleep(Duration::from_millis(20));
                    let sql = "INSERT INTO big SELECT 0, 'a', 'other', '2026-12-31', NULL, l2_normalize($1 + embedding) FROM big WHERE id = $2";
                    writer.transaction()?.execute(sql, &[vector, &(count as i32 + 1)]).map(|_| count + 1.0)
                })
            });
            std::thread::sleep(Duration::from_secs(5));
            stop.store(true, Relaxed);
            let join = |thread: std::thread::ScopedJoinHandle<Result<f64, postgres::Error>>| {
                thread.join().expect("a client panicked")
            };
            (readers.into_iter().map(join).sum::<Result<f64, _>>(), join(writer))
        });
        let seconds = start.elapsed().as_secs_f64();
        row(&[&contender.name, &figure(queries? / seconds), &figure(inserts? / seconds)]);
    }
    Ok(())
}
