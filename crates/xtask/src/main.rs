//! `cargo xtask`: the project's commands. Each gets the programs that it needs.

mod clients;
mod conda;
mod deb;
mod package;
mod pure;
mod toolchain;
mod update_script;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use cluster::Cluster;
use xshell::cmd;

use toolchain::Toolchain;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rank a few notes on a private server, then open psql
    Demo,
    /// Run the linters and every test
    Test {
        #[command(flatten)]
        servers: Servers,
        /// Run only the server tests whose names hold this text, and no linters
        filter: Option<String>,
    },
    /// Run the long versions of the generated, concurrent and crash tests
    Soak {
        #[command(flatten)]
        servers: Servers,
        /// Run only the tests whose names hold this text
        filter: Option<String>,
    },
    /// Run the tests that need no server for 64-bit Arm, under qemu
    Arm,
    /// Generate the extension's update script from sql/update
    UpdateScript,
    /// Make a tarball and a .deb in target/packages
    Package {
        #[command(flatten)]
        servers: Servers,
    },
    /// Time pg_decay beside its alternatives (`cargo xtask bench --help` has the options)
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
    /// Time the Python package beside the stores that it wraps
    BenchPython,
}

#[derive(Args)]
struct Servers {
    /// Major versions of the private PostgreSQL, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "18")]
    pg: Vec<u32>,
    /// Use this installation instead; tests need pgvector and contrib in it
    #[arg(long, conflicts_with = "pg")]
    pg_config: Option<PathBuf>,
}

impl Servers {
    fn pg_configs(&self, tools: &Toolchain) -> Result<Vec<PathBuf>> {
        match &self.pg_config {
            Some(path) => Ok(vec![std::path::absolute(path)?]),
            None => self.pg.iter().map(|&major| tools.server(major)).collect(),
        }
    }
}

fn main() -> Result<()> {
    let task = Task::parse();
    let tools = Toolchain::new()?;
    match task {
        Task::Demo => demo(&tools),
        Task::Test { servers, filter } => test(&tools, &servers.pg_configs(&tools)?, filter),
        Task::BenchPython => clients::bench(&tools),
        Task::Arm => pure::test_on_arm(&tools),
        Task::UpdateScript => update_script::write(&tools.shell),
        Task::Soak { servers, filter } => {
            tools.shell.set_var("PG_DECAY_SOAK", "1");
            pure::test(&tools)?;
            test(
                &tools,
                &servers.pg_configs(&tools)?,
                Some(filter.unwrap_or_else(|| "soak".into())),
            )
        }
        Task::Package { servers } => servers.pg_configs(&tools)?.iter().try_for_each(|pg_config| {
            let package::Packages { tarball, deb } = package::build(&tools, pg_config)?;
            [tarball].iter().chain(&deb).for_each(|path| println!("{}", path.display()));
            Ok(())
        }),
        Task::Bench { options } => {
            tools.install(&tools.server(18)?)?;
            // Paths among the options are relative to where the user stands.
            let _here = tools.shell.push_dir(std::env::current_dir()?);
            Ok(cmd!(tools.shell, "cargo run --release --package bench -- {options...}").run()?)
        }
    }
}

fn step(title: &str) {
    eprintln!("\n==> {title}");
}

fn demo(tools: &Toolchain) -> Result<()> {
    let pg_config = tools.server(18)?;
    tools.install(&pg_config)?;
    step("Starting a private server");
    let cluster = Cluster::start(pg_config.parent().unwrap_or(Path::new(".")), "")?;
    let script = ["notes.sql", "demo.sql"].map(|name| Path::new("examples/demo").join(name));
    let script =
        script.iter().map(|path| tools.shell.read_file(path)).collect::<Result<String, _>>()?;
    let path = cluster.home().join("demo.sql");
    tools.shell.write_file(&path, script)?;
    let mut psql = cluster.tool("psql");
    psql.args(["-Xq", "-vON_ERROR_STOP=1", "-Ppager=off", "-f"]).arg(path);
    ensure!(psql.stdin(Stdio::null()).status()?.success(), "the demo failed");

    if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        step("Opening psql; \\q stops and removes the server");
        // Ctrl-C belongs to psql, where it cancels a query.
        ctrlc::set_handler(|| ())?;
        let terminal = std::env::var_os("TERM").map(|name| ("TERM", name));
        cluster
            .tool("psql")
            .envs(terminal)
            .env("PGCLIENTENCODING", "UTF8")
            .env("PSQL_HISTORY", "history")
            .status()?;
    }
    Ok(())
}

fn test(tools: &Toolchain, pg_configs: &[PathBuf], filter: Option<String>) -> Result<()> {
    let sh = &tools.shell;
    update_script::check(sh)?;
    clients::install(tools)?;
    if filter.is_none() {
        step("Linting");
        cmd!(sh, "cargo fmt --all --check").run()?;
        cmd!(sh, "cargo clippy --workspace --exclude pg_decay --all-targets -- -D warnings")
            .run()?;
        clients::lint(tools)?;
        cmd!(sh, "cargo test --package xtask").run()?;
        pure::test(tools)?;
        pure::test_on_arm(tools)?;
    }
    for (position, pg_config) in pg_configs.iter().enumerate() {
        step(&format!("Packaging for {}, and installing the tarball", pg_config.display()));
        let package::Packages { tarball, deb } = package::build(tools, pg_config)?;
        // Files from an earlier install must not stand in for ones that the package lacks.
        let [libraries, share] =
            ["--pkglibdir", "--sharedir"].map(|option| cmd!(sh, "{pg_config} {option}").read());
        let (libraries, share) = (libraries?, share?);
        cmd!(
            sh,
            "find {libraries} {share}/extension -maxdepth 1 -type f -name 'pg_decay[.-]*' -delete"
        )
        .run()?;
        cmd!(sh, "tar -xzf {tarball} -C /").run()?;
        sh.set_var("PG_DECAY_DEB", deb.unwrap_or_default());
        if let Some(previous) = pg_configs[..position].last().and_then(|previous| previous.parent())
        {
            sh.set_var("PG_DECAY_PREVIOUS_BIN", previous);
        }
        if filter.is_none() {
            let features = tools.select(pg_config)?;
            cmd!(sh, "cargo clippy --package pg_decay {features...} -- -D warnings").run()?;
        }
        step(&format!("Testing against {}", pg_config.display()));
        let filter = &filter;
        let counts = sh.var_os("PG_DECAY_SOAK").map(|_| "--nocapture");
        // Tests named once_* are slow and do not depend on the server's version.
        let skip = (position + 1 < pg_configs.len()).then_some("--skip=::once_");
        cmd!(sh, "cargo test --package server-tests -- {filter...} {counts...} {skip...}").run()?;
    }
    Ok(())
}
