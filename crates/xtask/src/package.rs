//! A tarball and a .deb for one PostgreSQL installation. Both hold its absolute paths.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::{Compression, write::GzEncoder};
use xshell::cmd;

use crate::toolchain::Toolchain;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn build(tools: &Toolchain, pg_config: &Path) -> Result<Packages> {
    let (sh, features, major) = (&tools.shell, tools.select(pg_config)?, tools.major(pg_config)?);
    let output = sh.current_dir().join(format!("target/packages/pg{major}"));
    let (files, control) = (output.join("files"), output.join("control"));
    sh.remove_path(&output)?;
    cmd!(sh, "cargo pgrx package --pg-config {pg_config} --out-dir {files} {features...}").run()?;
    let share = cmd!(sh, "{pg_config} --sharedir").read()?;
    sh.copy_file(
        "LICENSE",
        files.join(share.trim_start_matches('/')).join("extension/pg_decay.LICENSE"),
    )?;

    let machine = std::env::consts::ARCH;
    let tarball = output
        .join(format!("pg_decay-{VERSION}-pg{major}-{}-{machine}.tar.gz", std::env::consts::OS));
    // Unpacking a directory would reset its owner and mode, so the tarball has only files.
    sh.write_file(&tarball, archive(&files, false)?)?;

    let architecture = match machine {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("pg_decay does not run on {other}"),
    };
    let name = format!("postgresql-{major}-pg-decay");
    let fields = [
        format!("Package: {name}\nVersion: {VERSION}\nArchitecture: {architecture}"),
        "Maintainer: The pg_decay authors\nSection: database\nPriority: optional".to_owned(),
        format!("Enhances: postgresql-{major}\nSuggests: postgresql-{major}-pgvector"),
        "Description: rank by similarity and recency in PostgreSQL\n".to_owned(),
    ];
    sh.write_file(control.join("control"), fields.join("\n"))?;
    let mut deb = ar::Builder::new(Vec::new());
    for (member, bytes) in [
        ("debian-binary", b"2.0\n".to_vec()),
        ("control.tar.gz", archive(&control, true)?),
        ("data.tar.gz", archive(&files, true)?),
    ] {
        let mut header = ar::Header::new(member.into(), bytes.len() as u64);
        header.set_mode(0o100644);
        deb.append(&header, bytes.as_slice())?;
    }
    let path = output.join(format!("{name}_{VERSION}_{architecture}.deb"));
    sh.write_file(&path, deb.into_inner()?)?;
    [files, control].iter().try_for_each(|directory| sh.remove_path(directory))?;
    Ok(Packages { tarball, deb: path })
}

fn archive(root: &Path, with_directories: bool) -> Result<Vec<u8>> {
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
