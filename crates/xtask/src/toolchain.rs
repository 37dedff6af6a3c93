//! The pinned, private programs that build and run the extension.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::{conda, step};

/// Each supported PostgreSQL, with the newest pgvector that conda-forge builds for it.
pub const SERVERS: [(u32, [&str; 2]); 3] = [
    (16, ["postgresql ==16.14", "pgvector ==0.7.4"]),
    (17, ["postgresql ==17.10", "pgvector ==0.8.1"]),
    (18, ["postgresql ==18.6", "pgvector ==0.8.1"]),
];
/// bindgen needs libclang and clang's own headers; cargo-pgrx links OpenSSL.
const BUILD_TOOLS: [&str; 3] = ["libclang ==20.1.8", "clang-20 ==20.1.8", "openssl 3.*"];
const CARGO_PGRX: &str = "0.18.1";

/// A shell in the repository's root, and a cache of programs for its path.
pub struct Toolchain {
    pub shell: Shell,
    cache: PathBuf,
    has_pgrx: Cell<bool>,
}

impl Toolchain {
    pub fn new() -> Result<Self> {
        let shell = Shell::new()?;
        // Asked at run time, since cargo does not rebuild a checkout that was moved or copied.
        let manifest = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        shell.change_dir(Path::new(&manifest).join("../..").canonicalize()?);
        Ok(Self { cache: shell.create_dir(cache_dir()?)?, shell, has_pgrx: Cell::new(false) })
    }

    /// Lets later commands build the extension. Gets libclang and cargo-pgrx unless they are cached.
    fn add_pgrx(&self) -> Result<()> {
        if self.has_pgrx.replace(true) {
            return Ok(());
        }
        let sh = &self.shell;
        let build = self.packages("build", &BUILD_TOOLS)?;
        let pgrx = self.cached("cargo-pgrx", CARGO_PGRX, |root| {
            cmd!(sh, "cargo install --debug --locked cargo-pgrx@{CARGO_PGRX} --root {root}")
                .env("OPENSSL_DIR", &build)
                .env("RUSTFLAGS", format!("-Clink-arg=-Wl,-rpath,{}/lib", build.display()))
                .env("CARGO_PROFILE_DEV_DEBUG", "false")
                .run()?;
            Ok(())
        })?;
        self.prepend_path(&pgrx.join("bin"))?;
        sh.set_var("LIBCLANG_PATH", build.join("lib"));
        sh.set_var("CLANG_PATH", build.join("bin/clang-20"));
        // Without this file, every build would generate pgrx's bindings anew.
        let home = self.cached("pgrx", CARGO_PGRX, |home| {
            Ok(sh.write_file(home.join("config.toml"), "[configs]\n")?)
        })?;
        sh.set_var("PGRX_HOME", home);
        Ok(())
    }

    /// Gets PostgreSQL `major` with pgvector, and returns the path of its `pg_config`.
    pub fn server(&self, major: u32) -> Result<PathBuf> {
        let Some((_, packages)) = SERVERS.iter().find(|server| server.0 == major) else {
            bail!("PostgreSQL {major} is not supported: use 16, 17 or 18");
        };
        let prefix = self.packages(&format!("pg{major}"), packages)?;
        // conda-forge's `c.h` includes this header, which current glibc lacks.
        let missing = prefix.join("include/server/xlocale.h");
        if cfg!(target_os = "linux") && !missing.exists() {
            fs::write(missing, "#include <locale.h>\n")?;
        }
        Ok(prefix.join("bin/pg_config"))
    }

    /// The major version of a server.
    pub fn major(&self, pg_config: &Path) -> Result<String> {
        let version = cmd!(self.shell, "{pg_config} --version").read()?;
        let major = version.split(|c: char| !c.is_ascii_digit()).find(|part| !part.is_empty());
        Ok(major.with_context(|| format!("no version in {version:?}"))?.to_owned())
    }

    /// Aims later cargo commands at one server, and returns the flags that select its version.
    pub fn select(&self, pg_config: &Path) -> Result<[String; 2]> {
        self.add_pgrx()?;
        let major = self.major(pg_config)?;
        self.shell.set_var("PGRX_PG_CONFIG_PATH", pg_config);
        self.shell.set_var(cluster::BIN_VARIABLE, cmd!(self.shell, "{pg_config} --bindir").read()?);
        Ok(["--no-default-features".to_owned(), format!("--features=pg{major}")])
    }

    /// Builds the extension and installs it into one server.
    pub fn install(&self, pg_config: &Path) -> Result<()> {
        let features = self.select(pg_config)?;
        step(&format!("Building pg_decay for {}", pg_config.display()));
        cmd!(self.shell, "cargo pgrx install --release --pg-config {pg_config} {features...}")
            .run()?;
        Ok(())
    }

    /// Gets conda-forge `packages` as the environment `name`, and returns its prefix.
    pub fn packages(&self, name: &str, packages: &[&str]) -> Result<PathBuf> {
        self.cached(name, &packages.join(", "), |prefix| {
            conda::install(&self.cache, prefix, packages)
        })
    }

    /// Fills the cache's directory `name`, unless an earlier run completed it with the same `pins`.
    pub fn cached(
        &self,
        name: &str,
        pins: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let directory = self.cache.join(name);
        let stamp = directory.join(".pins");
        if fs::read_to_string(&stamp).ok().as_deref() != Some(pins) {
            step(&format!("Getting {name} into {}", directory.display()));
            self.shell.remove_path(&directory)?;
            fill(&directory)?;
            self.shell.write_file(stamp, pins)?;
        }
        Ok(directory)
    }

    /// Lets later commands find the programs in `directory`.
    pub fn prepend_path(&self, directory: &Path) -> Result<()> {
        let path = self.shell.var_os("PATH").unwrap_or_default();
        let paths = [directory.to_owned()].into_iter().chain(env::split_paths(&path));
        self.shell.set_var("PATH", env::join_paths(paths)?);
        Ok(())
    }
}

/// Root's servers run as `nobody`, who cannot read root's home.
fn cache_dir() -> Result<PathBuf> {
    Ok(match env::var_os("PG_DECAY_CACHE") {
        Some(directory) => std::path::absolute(directory)?,
        None if nix::unistd::Uid::effective().is_root() => "/var/cache/pg_decay".into(),
        None => env::home_dir()
            .context("no home directory: set PG_DECAY_CACHE")?
            .join(".cache/pg_decay"),
    })
}
