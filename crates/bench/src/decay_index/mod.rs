//! The decay index beside a scan, the sketch B-tree and HNSW. All times are means.

mod first_pass;
mod searches;
mod writes;

use anyhow::Result;

use crate::corpus::NOW_SQL as NOW;
use crate::race::{Contender, Search};
use crate::server::{Server, Workload};

const SIM: &str = "(1 - (embedding <=> $1))";
/// The columns before the vector, in most of these indexes.
const KEYS: &str = "note_type, ts";

pub fn run(server: &mut Server) -> Result<()> {
    type Part = fn(&mut Server) -> Result<()>;
    let parts: [(&str, Part); 8] = [
        ("speed", searches::speed),
        ("hnsw", searches::against_hnsw),
        ("tenants", searches::tenants),
        ("first_pass", first_pass::run),
        ("builds", writes::builds),
        ("inserts", writes::inserts),
        ("aging", writes::aging),
        ("growth", searches::growth),
    ];
    // For tuning one thing at a time: a list of these names.
    let only = std::env::var("PG_DECAY_BENCH_PARTS").ok();
    for (name, part) in parts {
        if only.as_ref().is_none_or(|only| only.split(',').any(|wanted| wanted == name)) {
            part(server)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sketch,
    Decay,
}

impl Kind {
    fn name(self) -> &'static str {
        if self == Self::Sketch { "sketch" } else { "decay" }
    }

    fn definition(self, keys: &str) -> String {
        match self {
            Self::Sketch => format!("({keys}, decay_sketch(embedding))"),
            Self::Decay => format!("USING decay ({keys}, embedding)"),
        }
    }
}

/// Runs `work` while the workload's table has both kinds of index. Other suites then find it as
/// they expect, without the decay index.
fn with_both(
    server: &mut Server,
    workload: &Workload,
    keys: &str,
    work: impl FnOnce(&mut Server) -> Result<()>,
) -> Result<()> {
    for kind in [Kind::Sketch, Kind::Decay] {
        server.index(workload, kind.name(), &kind.definition(keys))?;
    }
    work(server)?;
    server.run(&format!("DROP INDEX {}_decay", workload.table))
}

/// A ranking: the fitted policy, or the benchmark's half-lives at some alpha.
#[derive(Clone, Copy)]
enum Policy {
    Fitted,
    Alpha(f64),
}

impl Policy {
    fn name(self) -> String {
        match self {
            Self::Fitted => "fitted".to_owned(),
            Self::Alpha(alpha) => format!("alpha {alpha}"),
        }
    }

    fn search(self, workload: &Workload) -> Search<'_> {
        match self {
            Self::Fitted => Search { profile: "fitted", ..Search::of(workload, 0.8) },
            Self::Alpha(alpha) => Search::of(workload, alpha),
        }
    }

    /// The score in plain SQL.
    fn by_hand(self) -> String {
        match self {
            Self::Fitted => format!(
                "0.8::float8 * {SIM} + 0.2::float8 / (1 + abs(date_part('epoch', {NOW} - ts)) / (3600 * 720))"
            ),
            Self::Alpha(alpha) => crate::scoring::by_hand(alpha, SIM, crate::scoring::CASE),
        }
    }
}

/// The ten best rows of `source`.
fn top_ten(source: &str, order: &str) -> Contender {
    Contender::of("", &format!("SELECT id FROM {source} ORDER BY {order} LIMIT 10"))
}

/// `big`, with its rows dealt at random to so many tenants.
fn with_tenants(server: &mut Server, count: usize) -> Result<Workload> {
    let (big, name) = (server.workload("big")?, format!("big_{count}_tenants"));
    let definition = format!(
        "CREATE TABLE {name} AS SELECT id, abs(hashint4(id) % {count}) AS tenant, note_type, ts, embedding FROM big"
    );
    server.derived(&big, &name, &definition)
}
