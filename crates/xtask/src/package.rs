//! The packages of the extension for one PostgreSQL installation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use xshell::cmd;

use crate::deb;
use crate::toolchain::Toolchain;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Packages {
    /// Holds the absolute paths of the installation that it was built for.
    pub tarball: PathBuf,
    /// Holds Debian's paths. Only Linux can build one.
    pub deb: Option<PathBuf>,
}

pub fn build(tools: &Toolchain, pg_config: &Path) -> Result<Packages> {
    let (sh, features, major) = (&tools.shell, tools.select(pg_config)?, tools.major(pg_config)?);
    let output = sh.current_dir().join(format!("target/packages/pg{major}"));
    let files = output.join("files");
    sh.remove_path(&output)?;
    cmd!(sh, "cargo pgrx package --pg-config {pg_config} --out-dir {files} {features...}").run()?;
    let staged = |option: &str| -> Result<PathBuf> {
        Ok(files.join(cmd!(sh, "{pg_config} {option}").read()?.trim_start_matches('/')))
    };
    let (libraries, scripts) = (staged("--pkglibdir")?, staged("--sharedir")?.join("extension"));

    let mut deb = None;
    if cfg!(target_os = "linux") {
        let library = libraries.join("pg_decay.so");
        cmd!(sh, "strip --strip-unneeded --remove-section=.comment {library}").run()?;
        deb = Some(deb::build(sh, &major, &library, &scripts, &output)?);
    }

    sh.copy_file("LICENSE", scripts.join("pg_decay.LICENSE"))?;
    let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
    let tarball = output.join(format!("pg_decay-{VERSION}-pg{major}-{system}-{machine}.tar.gz"));
    // Unpacking a directory would reset its owner and mode, so the tarball has only files.
    sh.write_file(&tarball, archive(&files, false)?)?;
    sh.remove_path(files)?;
    Ok(Packages { tarball, deb })
}

/// What is under `root`, as a .tar.gz whose files belong to root.
pub fn archive(root: &Path, with_directories: bool) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    tar.mode(tar::HeaderMode::Deterministic);
    for entry in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        if with_directories || entry.file_type().is_file() {
            tar.append_path_with_name(entry.path(), entry.path().strip_prefix(root)?)?;
        }
    }
    tar.into_inner()?.finish().context("cannot compress the archive")
}
