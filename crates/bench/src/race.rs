//! Ways to ask for the top rows, and their timing side by side.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Result;
use postgres::types::Type;

use crate::corpus::NOW_SQL as NOW;
use crate::report::median;
use crate::scoring::{CASE, by_hand};
use crate::server::{Server, Workload};

const SIM: &str = "1 - (embedding <=> $1)";
/// Contenders take turns this many times, each with its share of the queries.
const TURNS: usize = 5;

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    /// SET statements.
    pub settings: String,
    /// Takes the query vector as `$1`, and returns ids.
    pub sql: String,
    pub prepared: bool,
    /// Whether it answers only one query in each turn, being slow and the same for all.
    pub sampled: bool,
}

pub struct Outcome {
    /// The median.
    pub millis: f64,
    pub mean_millis: f64,
    /// The share of the first contender's rows that this one found.
    pub recall: f64,
}

/// One search, which each contender writes its own way.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub table: &'a str,
    pub filter: &'a str,
    pub alpha: f64,
    pub k: usize,
    pub profile: &'a str,
    /// Sort keys after the score.
    pub then: &'a str,
    pub prepared: bool,
}

impl<'a> Search<'a> {
    pub fn of(workload: &'a Workload, alpha: f64) -> Self {
        Self {
            table: &workload.table,
            filter: "true",
            alpha,
            k: 10,
            profile: "bench",
            then: "",
            prepared: false,
        }
    }

    fn score(&self) -> String {
        format!("decay_score({SIM}, ts, note_type, {NOW}, {}, '{}')", self.alpha, self.profile)
    }

    fn ranked(&self, name: &str, settings: &str, source: &str, score: &str) -> Contender {
        let Self { filter, then, k, .. } = self;
        let sql =
            format!("SELECT id FROM {source} WHERE {filter} ORDER BY {score} DESC{then} LIMIT {k}");
        Contender {
            name: name.to_owned(),
            settings: settings.to_owned(),
            sql,
            prepared: self.prepared,
            sampled: false,
        }
    }

    pub fn by_hand(&self) -> Contender {
        self.ranked("full scan in SQL", "", self.table, &by_hand(self.alpha, SIM, CASE))
    }

    /// The plan that `decay_score` gets without DecayScan.
    pub fn replaced(&self) -> Contender {
        self.ranked("without DecayScan", "", self.table, &self.score()).keeping(self.table, "none")
    }

    pub fn exact(&self) -> Contender {
        self.ranked("pg_decay, exact", "", self.table, &self.score())
    }

    pub fn approximate(&self) -> Contender {
        self.ranked(
            "pg_decay, approximate",
            "SET decay.approximate = on",
            self.table,
            &self.score(),
        )
    }

    fn nearest(&self, count: usize) -> (String, String) {
        let iterate = if count > 1000 { "SET hnsw.iterative_scan = relaxed_order" } else { "" };
        let settings = format!(
            "SET hnsw.ef_search = {}; SET enable_seqscan = off; {iterate}",
            count.min(1000)
        );
        (
            settings,
            format!("(SELECT * FROM {} ORDER BY embedding <=> $1 LIMIT {count})", self.table),
        )
    }

    /// Re-ranks the `count` nearest rows from HNSW.
    pub fn reranked(&self, count: usize) -> Contender {
        let (settings, nearest) = self.nearest(count);
        self.ranked(
            &format!("HNSW top {count}, re-ranked"),
            &settings,
            &format!("{nearest} hits"),
            &by_hand(self.alpha, SIM, CASE),
        )
    }

    /// Re-ranks the 50 nearest rows together with the `count` newest of each of `types`.
    pub fn recipe(&self, count: usize, types: &[String]) -> Contender {
        let (settings, nearest) = self.nearest(50);
        let ranked = |source: String| {
            format!(
                "(SELECT id, {} AS score FROM {source} hits ORDER BY score DESC LIMIT {})",
                by_hand(self.alpha, SIM, CASE),
                self.k
            )
        };
        let newest = format!(
            "(SELECT newest.* FROM unnest(ARRAY['{}']) wanted, LATERAL (SELECT * FROM {} WHERE note_type = wanted ORDER BY ts DESC LIMIT {count}) newest)",
            types.join("', '"),
            self.table
        );
        let source = format!("({} UNION {}) found", ranked(nearest), ranked(newest));
        self.ranked(
            &format!("HNSW top 50 and newest {count} of each type"),
            &settings,
            &source,
            "score",
        )
    }
}

impl Contender {
    pub fn of(name: &str, sql: &str) -> Self {
        Self {
            name: name.into(),
            settings: String::new(),
            sql: sql.into(),
            prepared: false,
            sampled: false,
        }
    }

    /// With only the table's index of one kind, which is `sketch`, `decay` or `none`. A race rolls the others' drop back.
    pub fn keeping(self, table: &str, kind: &str) -> Self {
        let others = ["sketch", "decay"].into_iter().filter(|other| *other != kind);
        let drops: String =
            others.map(|other| format!("DROP INDEX IF EXISTS {table}_{other};")).collect();
        Self { settings: format!("{drops} {}", self.settings), ..self }
    }

    pub fn sampled(self) -> Self {
        Self { sampled: true, ..self }
    }

    pub fn with_settings(self, name: &str, settings: &str) -> Self {
        Self { name: name.to_owned(), settings: format!("{}; {settings}", self.settings), ..self }
    }
}

/// Times each contender on each query of the workload. Every query is planned anew, unless the
/// contender is prepared.
pub fn race(
    server: &mut Server,
    workload: &Workload,
    contenders: &[Contender],
) -> Result<Vec<Outcome>> {
    let vector: Type = server.vector_type()?;
    let mut results = vec![(Vec::new(), Vec::new()); contenders.len()];
    let client = &mut server.client;
    for queries in workload.queries.chunks(workload.queries.len().div_ceil(TURNS)) {
        for (contender, (times, answers)) in contenders.iter().zip(&mut results) {
            client.batch_execute(&format!("BEGIN; {}", contender.settings))?;
            let statement =
                contender.prepared.then(|| client.prepare(&contender.sql)).transpose()?;
            let mut ask = |query| match &statement {
                Some(statement) => client.query(statement, &[query]),
                None => client.query_typed(&contender.sql, &[(query, vector.clone())]),
            };
            // A backend maps shared memory as it first touches it, so it meets every query once
            // beforehand.
            let warm_up = Instant::now();
            let spare = workload.spare_queries.iter().take(1);
            let all = workload
                .queries
                .iter()
                .filter(|_| times.is_empty() && !workload.spare_queries.is_empty());
            for query in all.chain(spare) {
                ask(query)?;
                if warm_up.elapsed().as_millis() > 1500 || contender.sampled {
                    break;
                }
            }
            for (position, query) in queries.iter().enumerate() {
                if contender.sampled && position > 0 {
                    answers.push(None);
                    continue;
                }
                let start = Instant::now();
                let rows = ask(query)?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
                answers.push(Some(rows.iter().map(|row| row.get(0)).collect::<HashSet<i32>>()));
            }
            client.batch_execute("ROLLBACK")?;
        }
    }
    let truth = results[0].1.clone();
    let recall = |answers: &[Option<HashSet<i32>>]| {
        let pairs = || {
            answers
                .iter()
                .zip(&truth)
                .filter_map(|(answer, truth)| answer.as_ref().zip(truth.as_ref()))
        };
        let found: usize = pairs().map(|(answer, truth)| answer.intersection(truth).count()).sum();
        found as f64 / pairs().map(|(_, truth)| truth.len()).sum::<usize>().max(1) as f64
    };
    Ok(results
        .into_iter()
        .map(|(times, answers)| Outcome {
            mean_millis: times.iter().sum::<f64>() / times.len() as f64,
            millis: median(times),
            recall: recall(&answers),
        })
        .collect())
}
