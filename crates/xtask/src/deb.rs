//! A .deb for the `postgresql-N` package of Debian, Ubuntu or apt.postgresql.org.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::{Compression, write::GzEncoder};
use xshell::{Shell, cmd};

use crate::package::{VERSION, archive};

/// Writes the package into `output`. `scripts` is the directory of the control and SQL files.
pub fn build(
    sh: &Shell,
    major: &str,
    library: &Path,
    scripts: &Path,
    output: &Path,
) -> Result<PathBuf> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("pg_decay does not run on {other}"),
    };
    let values = [
        ("@MAJOR@", major),
        ("@VERSION@", VERSION),
        ("@ARCHITECTURE@", architecture),
        ("@GLIBC@", &newest_glibc(sh, library)?),
        ("@LICENSE@", &sh.read_file("LICENSE")?),
        ("@CRATES@", &linked_crates(sh)?),
    ];
    let filled = |name: &str| -> Result<String> {
        let template = sh.read_file(Path::new("packaging/debian").join(name))?;
        Ok(values.iter().fold(template, |text, (name, value)| text.replace(name, value)))
    };

    let (package, staging) = (format!("postgresql-{major}-pg-decay"), sh.create_temp_dir()?);
    let (data, control) = (staging.path().join("data"), staging.path().join("control"));
    let directory = |path: String| sh.create_dir(data.join(path));
    let libraries = directory(format!("usr/lib/postgresql/{major}/lib"))?;
    sh.write_file(libraries.join("pg_decay.so"), sh.read_binary_file(library)?)?;
    let extension = directory(format!("usr/share/postgresql/{major}/extension"))?;
    sh.read_dir(scripts)?.iter().try_for_each(|script| sh.copy_file(script, &extension))?;
    let documents = directory(format!("usr/share/doc/{package}"))?;
    sh.write_file(documents.join("copyright"), filled("copyright")?)?;
    sh.write_file(documents.join("changelog.gz"), gzip(&filled("changelog")?)?)?;
    sh.write_file(documents.join("NEWS.gz"), gzip(&sh.read_file("CHANGELOG.md")?)?)?;

    let inside = sh.push_dir(&data);
    let checksums = cmd!(sh, "find usr -type f -exec md5sum '{}' +").read()?;
    let usage = cmd!(sh, "du --summarize --apparent-size -k usr").read()?;
    drop(inside);
    let kibibytes = usage.trim_end_matches("usr").trim();
    sh.write_file(control.join("md5sums"), checksums + "\n")?;
    sh.write_file(control.join("control"), filled("control")?.replace("@SIZE@", kibibytes))?;

    let mut deb = ar::Builder::new(Vec::new());
    for (member, bytes) in [
        ("debian-binary", b"2.0\n".to_vec()),
        ("control.tar.gz", archive(&control, true)?),
        ("data.tar.gz", archive(&data, true)?),
    ] {
        let mut header = ar::Header::new(member.into(), bytes.len() as u64);
        header.set_mode(0o100644);
        deb.append(&header, bytes.as_slice())?;
    }
    let path = output.join(format!("{package}_{VERSION}_{architecture}.deb"));
    sh.write_file(&path, deb.into_inner()?)?;
    Ok(path)
}

/// The newest version of glibc that has added a symbol which the library needs.
fn newest_glibc(sh: &Shell, library: &Path) -> Result<String> {
    let headers = cmd!(sh, "objdump --private-headers {library}").read()?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse::<u32>().ok();
    let newest = headers.split_whitespace().filter_map(minor).max();
    Ok(format!("2.{}", newest.context("the library does not link to glibc")?))
}

/// A line for each crate of others that is compiled into the library, with its licence.
fn linked_crates(sh: &Shell) -> Result<String> {
    let options = ["--edges=normal,no-proc-macro", "--prefix=none", "--format={p}: {l}"];
    let tree = cmd!(sh, "cargo tree --package pg_decay --no-dedupe {options...}").read()?;
    // Cargo prints the directory of each crate of ours.
    let lines: BTreeSet<&str> = tree.lines().filter(|line| !line.contains(" (/")).collect();
    Ok(Vec::from_iter(lines).join("\n"))
}

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}
