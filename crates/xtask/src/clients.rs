//! Python and Node.js with the libraries that the examples use, and their linters.

use anyhow::Result;
use xshell::cmd;

use crate::toolchain::Toolchain;

const RUNTIMES: [&str; 3] = ["python ==3.12.15", "pip", "nodejs ==22.22.3"];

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
    let _python = sh.push_dir("examples/python");
    cmd!(sh, "ruff check").run()?;
    cmd!(sh, "ruff format --check").run()?;
    Ok(cmd!(sh, "mypy .").run()?)
}
