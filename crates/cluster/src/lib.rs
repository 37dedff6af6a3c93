//! Private, throw-away PostgreSQL servers.
//!
//! A server listens only on a socket in its own directory, which nobody else can enter.
//! It is stopped and removed when this process ends, however it ends.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use postgres::{Client, Config, NoTls};

/// The environment variable that names the `bin` directory of the PostgreSQL under test.
pub const BIN_VARIABLE: &str = "PG_DECAY_BIN";

/// One server and its files.
pub struct Cluster {
    bin: PathBuf,
    home: PathBuf,
    /// Who runs the server when we are root, which PostgreSQL refuses to be.
    owner: Option<User>,
    /// Cleans up once its standard input closes, which also happens if we are killed.
    janitor: Child,
}

impl Cluster {
    /// Starts a new server of the installation that `cargo xtask` chose.
    pub fn from_env(settings: &str) -> Result<Self> {
        let bin = env::var_os(BIN_VARIABLE).context("run this through `cargo xtask`")?;
        Self::start(bin.as_ref(), settings)
    }

    /// Starts a new server from `bin`, with `settings` added to `postgresql.conf`.
    pub fn start(bin: &Path, settings: &str) -> Result<Self> {
        let cluster = Self::create(bin)?;
        cluster.configure(settings)?;
        cluster.control("start")?;
        Ok(cluster)
    }

    /// Makes a data directory and leaves the server stopped.
    pub fn create(bin: &Path) -> Result<Self> {
        let cluster = Self::empty(bin)?;
        let options = ["-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync"];
        run(cluster.tool("initdb").args(options).arg("--data-checksums"))?;
        Ok(cluster)
    }

    /// Starts a hot standby that streams from this server.
    pub fn standby(&self) -> Result<Self> {
        let standby = Self::empty(&self.bin)?;
        let mut backup = self.tool("pg_basebackup");
        run(backup.args(["-R", "--no-sync", "-cfast", "-D"]).arg(standby.data()))?;
        standby.configure("hot_standby_feedback = on")?;
        standby.control("start")?;
        Ok(standby)
    }

    fn empty(bin: &Path) -> Result<Self> {
        // Socket paths are short, so this does not follow TMPDIR.
        let home = tempfile::Builder::new()
            .prefix("pg_decay-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?
            .keep();
        let owner = match Uid::effective().is_root() {
            true => Some(User::from_name("nobody")?.context("no user `nobody` to run as")?),
            false => None,
        };
        if let Some(owner) = &owner {
            std::os::unix::fs::chown(&home, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
        }
        let janitor = command("/bin/sh", owner.as_ref())
            .args(["-c", r#"read _; "$1/pg_ctl" stop -m immediate -D "$2/data"; rm -rf "$2""#])
            .args(["janitor".as_ref(), bin, &home])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { bin: bin.to_owned(), home, owner, janitor })
    }

    /// Adds `settings` to `postgresql.conf`, after those that keep the server private.
    pub fn configure(&self, settings: &str) -> Result<()> {
        let mut file =
            fs::File::options().append(true).open(self.data().join("postgresql.conf"))?;
        let home = self.home.display();
        writeln!(file, "listen_addresses = ''\nunix_socket_directories = '{home}'")?;
        Ok(writeln!(file, "timezone = 'UTC'\nfsync = off\n{settings}")?)
    }

    /// Runs `pg_ctl start`, `stop` or `restart`.
    pub fn control(&self, action: &str) -> Result<()> {
        run(self.tool("pg_ctl").args([action, "-l", "log"])).with_context(|| self.log())?;
        Ok(())
    }

    /// One of PostgreSQL's programs, aimed at this server and run as its owner.
    pub fn tool(&self, name: &str) -> Command {
        let mut tool = command(self.bin.join(name), self.owner.as_ref());
        tool.current_dir(&self.home).env("PGDATA", self.data()).envs(self.variables());
        tool
    }

    /// The environment with which any libpq-style client finds this server.
    pub fn variables(&self) -> [(&str, &OsStr); 3] {
        [
            ("PGHOST", self.home.as_ref()),
            ("PGPORT", "5432".as_ref()),
            ("PGUSER", "postgres".as_ref()),
        ]
    }

    /// Opens a superuser session.
    pub fn connect(&self, database: &str) -> Result<Client> {
        Ok(self.config(database).connect(NoTls)?)
    }

    /// How to open a superuser session.
    pub fn config(&self, database: &str) -> Config {
        Config::new().host_path(&self.home).user("postgres").dbname(database).clone()
    }

    /// The directory that holds the socket, the log and the data directory.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The data directory.
    pub fn data(&self) -> PathBuf {
        self.home.join("data")
    }

    /// The directory of this server's programs.
    pub fn bin(&self) -> &Path {
        &self.bin
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.join("log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes the janitor's input. There is nobody left to tell of a failure.
        let _ = self.janitor.wait();
    }
}

/// A command that sees none of the caller's `PG*` variables, so it cannot reach another server.
fn command(program: impl AsRef<OsStr>, owner: Option<&User>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
    if let Some(owner) = owner {
        command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
    }
    command
}

/// Runs a command to its end and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program:?} failed:\n{printed}{errors}");
    Ok(printed)
}
