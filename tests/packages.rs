//! The packages. `cargo xtask test` installs the tarball, so every other test covers that.

use std::path::{Path, PathBuf};
use std::process::Command;

use cluster::run;

use crate::support::{Db, repository, skip};

/// Whether `program` is installed. If not, says that `test` is skipped.
pub fn installed(program: &str, test: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok();
    if !found {
        skip(&format!("{test}, because this machine has no {program}"));
    }
    found
}

pub fn deb() -> PathBuf {
    std::env::var_os("PG_DECAY_DEB").expect("run this through `cargo xtask test`").into()
}

/// Runs a shell command in which `dpkg` installs into a new directory, and returns that.
///
/// There the server and the C library count as installed, at the given version of the latter.
pub fn with_empty_root(command: &str, libc: &str) -> Result<tempfile::TempDir, String> {
    let root = tempfile::tempdir().unwrap();
    let database = root.path().join("var/lib/dpkg");
    std::fs::create_dir_all(database.join("updates")).unwrap();
    let present = [&format!("postgresql-{}", major()), "libc6", "libgcc-s1"].map(|package| {
        format!("Package: {package}\nStatus: install ok installed\nArchitecture: all\nVersion: {libc}\n\n")
    });
    std::fs::write(database.join("status"), present.concat()).unwrap();
    let dpkg = r#"dpkg() { command dpkg --root="$0" --log="$0/dpkg.log" --force-not-root --force-bad-path "$@"; }"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{dpkg}\n{command}")]).arg(root.path());
    run(&mut shell).map(|_| root).map_err(|error| error.to_string())
}

/// The major version of the server under test.
pub fn major() -> String {
    Db::bare("").one("SELECT current_setting('server_version_num')::int / 10000")
}

/// Asserts that Debian's directories under `root` hold the very files that the server under test uses.
pub fn assert_holds_the_extension(root: &Path) {
    let (mut db, major) = (Db::new(), major());
    let version = db.one("SELECT extversion FROM pg_extension WHERE extname = 'pg_decay'");
    let mut directory =
        |name: &str| db.one(&format!("SELECT setting FROM pg_config WHERE name = '{name}'"));
    let library = (format!("usr/lib/postgresql/{major}/lib"), directory("PKGLIBDIR"));
    let script =
        (format!("usr/share/postgresql/{major}/extension"), directory("SHAREDIR") + "/extension");
    for ((packaged, in_use), file) in [
        (&library, "pg_decay.so"),
        (&script, "pg_decay.control"),
        (&script, &format!("pg_decay--{version}.sql")),
        (&script, "pg_decay--0.1.0--0.2.0.sql"),
    ] {
        let read = |directory: &Path| std::fs::read(directory.join(file)).expect(file);
        assert!(read(&root.join(packaged)) == read(in_use.as_ref()), "{file}");
    }
}

#[test]
fn deb_installs_the_very_files_under_test_unless_glibc_is_too_old() {
    if installed("dpkg", "the .deb test") {
        let install = format!("dpkg --install '{}'", deb().display());
        assert_holds_the_extension(with_empty_root(&install, "9").unwrap().path());
        assert!(with_empty_root(&install, "2.2").unwrap_err().contains("depends on libc6 (>= 2."));
    }
}

#[test]
fn once_deb_passes_lintian() {
    if installed("lintian", "the lintian test") {
        let options = ["--allow-root", "--fail-on", "error,warning"];
        run(Command::new("lintian").args(options).arg(deb())).unwrap();
    }
}

#[test]
fn every_package_has_the_version_of_the_extension() {
    let read = |file: &str| std::fs::read_to_string(repository().join(file)).unwrap();
    let version = Db::new().one("SELECT extversion FROM pg_extension WHERE extname = 'pg_decay'");
    let meta: serde_json::Value = serde_json::from_str(&read("META.json")).unwrap();
    assert!(meta["version"] == version && meta["provides"]["pg_decay"]["version"] == version);
    assert!(read("python/pyproject.toml").contains(&format!("\nversion = \"{version}\"\n")));
    let changelog = read("packaging/debian/changelog");
    assert!(changelog.starts_with(&format!("postgresql-@MAJOR@-pg-decay ({version}) ")));
}
