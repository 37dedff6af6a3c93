//! Python and Node.js with the libraries that the examples and the Python package use, and the
//! linters of all that is not Rust.

use anyhow::Result;
use cluster::Cluster;
use xshell::cmd;

use crate::toolchain::Toolchain;

const RUNTIMES: [&str; 3] = ["python ==3.12.15", "pip", "nodejs ==22.22.3"];
/// actionlint runs shellcheck on the scripts in a workflow.
const LINTERS: [&str; 2] = ["actionlint ==1.7.12", "shellcheck ==0.11.0"];

/// Puts `python` and `node` on the path, with their libraries installed.
pub fn install(tools: &Toolchain) -> Result<()> {
    let sh = &tools.shell;
    tools.prepend_path(&tools.packages("runtimes", &RUNTIMES)?.join("bin"))?;
    let requirements = "examples/python/requirements.txt";
    let python = tools.cached("python", &sh.read_file(requirements)?, |directory| {
        cmd!(sh, "python -m venv {directory}").run()?;
        Ok(cmd!(
            sh,
            "{directory}/bin/pip install --quiet --no-compile --requirement {requirements}"
        )
        .run()?)
    })?;
    tools.prepend_path(&python.join("bin"))?;
    Ok(cmd!(sh, "npm --prefix examples/node install --no-save --silent").run()?)
}

pub fn lint(tools: &Toolchain) -> Result<()> {
    let sh = &tools.shell;
    cmd!(sh, "npm --prefix examples/node run --silent lint").run()?;
    tools.prepend_path(&tools.packages("linters", &LINTERS)?.join("bin"))?;
    cmd!(sh, "actionlint .github/workflows/release.yml").run()?;
    cmd!(sh, "shellcheck .ci/run").run()?;
    for directory in ["python", "examples/python"] {
        let _inside = sh.push_dir(directory);
        cmd!(sh, "ruff check").run()?;
        cmd!(sh, "ruff format --check").run()?;
        cmd!(sh, "mypy .").run()?;
    }
    Ok(())
}

/// Times the Python package beside the stores that it wraps.
pub fn bench(tools: &Toolchain) -> Result<()> {
    install(tools)?;
    tools.install(&tools.server(18)?)?;
    let bin = tools.shell.var(cluster::BIN_VARIABLE)?;
    let cluster = Cluster::start(bin.as_ref(), "shared_buffers = 256MB")?;
    let benchmark = cmd!(tools.shell, "python python/benchmark.py").envs(cluster.variables());
    Ok(benchmark
        .env("PGDATABASE", "postgres")
        .env("PYTHONPATH", "python/src:python/tests:examples/python")
        .run()?)
}
