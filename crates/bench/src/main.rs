//! Times pg_decay beside its alternatives, and prints the figures as Markdown.

mod corpus;
mod report;
mod scoring;
mod server;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use server::Server;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to time [default: everything]
    suites: Vec<Suite>,
    /// A directory of corpora, in place of seeded data; docs/benchmarks.md gives the format
    #[arg(long)]
    data: Option<PathBuf>,
    /// A scratch database, in place of a private server. Loaded tables stay in its schema
    /// decay_bench, and later runs reuse them
    #[arg(long, value_name = "CONNINFO")]
    connect: Option<postgres::Config>,
    /// How many different queries each contender answers
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    queries: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Scoring per row and per statement
    Scoring,
    Load,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let server = &mut Server::new(options.connect, options.data, options.queries.into())?;
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    for suite in suites {
        match suite {
            Suite::Scoring => scoring::run(server)?,
            Suite::Load => {
                for n in ["busy", "e5", "wide", "big"] {
                    let w = server.workload(n)?;
                    if n.starts_with('b') {
                        server.index(&w, "hnsw", server::HNSW)?;
                    }
                }
            }
        }
    }
    Ok(())
}
