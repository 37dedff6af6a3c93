//! What stands around the server in production: migration tools, dumps, pools and images.

mod dumps;
mod image;
mod migrations;
mod pools;
mod python;

use std::path::Path;
use std::process::Command;

use crate::support::{Db, repository};

/// A shell script that runs in `directory`, and whose clients connect to `db`.
fn shell(db: &Db, directory: &Path, script: &str) -> Command {
    let path = std::env::var("PATH").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory);
    shell.env(
        "PATH",
        format!("{path}:{}", repository().join("examples/node/node_modules/.bin").display()),
    );
    shell.envs(db.cluster.variables()).env("PGDATABASE", &db.name);
    // This would send a client to another server, whatever PGHOST says.
    shell.env_remove("PGHOSTADDR").env_remove("PGSERVICE");
    shell.env("REPOSITORY", repository()).env("PYTHONDONTWRITEBYTECODE", "1");
    shell
}

/// Runs a script as [`shell`] describes, and returns what it printed.
#[track_caller]
fn sh(db: &Db, directory: &Path, script: &str) -> String {
    match cluster::run(&mut shell(db, directory, script)) {
        Ok(printed) => printed,
        Err(error) => panic!("{error}\nin: {script}"),
    }
}
