//! The packages. `cargo xtask test` installs the tarball, so every other test covers that.

use std::path::Path;
use std::process::Command;

use cluster::run;

use crate::support::{Db, skip};

#[test]
fn deb_installs_the_very_files_under_test() {
    if Command::new("dpkg").arg("--version").output().is_err() {
        return skip("the .deb test, because this machine has no dpkg");
    }
    let deb = std::env::var_os("PG_DECAY_DEB").expect("run this through `cargo xtask test`");
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("var/lib/dpkg/updates")).unwrap();
    let options = [
        format!("--root={}", root.path().display()),
        format!("--log={}/dpkg.log", root.path().display()),
    ];
    run(Command::new("dpkg")
        .args(options)
        .args(["--force-not-root", "--force-bad-path", "--install"])
        .arg(deb))
    .unwrap();
    let files =
        run(Command::new("find").arg(root.path()).args(["-type", "f", "-name", "pg_decay*"]))
            .unwrap();
    assert!(files.lines().count() >= 4, "{files}");
    for file in files.lines().map(Path::new) {
        let in_use = Path::new("/").join(file.strip_prefix(root.path()).unwrap());
        assert!(std::fs::read(file).unwrap() == std::fs::read(in_use).unwrap(), "{file:?}");
    }
}

#[test]
fn pgxn_metadata_has_the_version_of_the_extension() {
    let meta: serde_json::Value = serde_json::from_str(include_str!("../META.json")).unwrap();
    let version = Db::new().one("SELECT extversion FROM pg_extension WHERE extname = 'pg_decay'");
    assert!(meta["version"] == version && meta["provides"]["pg_decay"]["version"] == version);
}
