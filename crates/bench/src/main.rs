//! Times pg_decay beside its alternatives, and prints the figures as Markdown.

mod approximate;
mod breadth;
mod corpus;
mod decay_index;
mod exact;
mod formulas;
mod hard;
mod plot;
mod race;
mod report;
mod scoring;
mod server;
mod shapes;
mod supersession;
mod tuning;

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
    /// A directory to draw the documentation's pictures into
    #[arg(long)]
    plots: Option<PathBuf>,
    /// How many different queries each contender answers
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    queries: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Scoring per row and per statement
    Scoring,
    /// The decay index beside a scan, the sketch index and HNSW
    Decay,
    /// The exact plan against a full scan
    Exact,
    /// Rankings in plain SQL, with each kind of index
    Formulas,
    /// Filters that another index serves
    Filters,
    /// Hybrid search, groups, thresholds, joins, windows and generic plans
    Shapes,
    /// A cursor and partitions on a million rows
    Large,
    /// Recall against latency, for the exact plan and each alternative
    Tradeoff,
    /// Data and queries on which the index is of little help
    Hard,
    /// Building the index, and inserting into it
    Build,
    /// Approximate mode: alternatives, growth and throughput
    Approximate,
    /// Both modes over 24 partitions
    Partitions,
    /// What tuning gains, and what it costs
    Tuning,
    /// What supersession costs, and what it gains
    Supersession,
    /// Other sizes, shapes and functions
    Breadth,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let server = &mut Server::new(options.connect, options.data, options.queries.into())?;
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    if let Some(directory) = &options.plots {
        plot::curves(&directory.join("curves.svg"))?;
    }
    for suite in suites {
        match suite {
            Suite::Scoring => scoring::run(server)?,
            Suite::Decay => decay_index::run(server)?,
            Suite::Exact => exact::speed(server)?,
            Suite::Formulas => formulas::run(server)?,
            Suite::Filters => shapes::filters(server)?,
            Suite::Shapes => shapes::run(server)?,
            Suite::Large => shapes::large(server)?,
            Suite::Tradeoff => exact::tradeoff(server)?,
            Suite::Approximate => approximate::run(server)?,
            Suite::Partitions => approximate::partitions(server)?,
            Suite::Tuning => tuning::run(server)?,
            Suite::Supersession => supersession::run(server)?,
            Suite::Breadth => breadth::run(server)?,
            Suite::Hard => hard::run(server)?,
            Suite::Build => exact::build(server)?,
        }
    }
    Ok(())
}
