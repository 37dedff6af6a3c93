//! The tarball and the .deb install into a server that has never seen pg_decay.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use cluster::{Cluster, run};

use crate::docs::run_page;
use crate::support::{Db, repository};

fn package(ending: &str) -> PathBuf {
    let directory =
        std::env::var_os("PG_DECAY_PACKAGES").expect("run this through `cargo xtask test`");
    let mut files = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.to_str().unwrap().ends_with(ending)).unwrap()
}

/// Copies the installation under test below a new root, without pg_decay, lets `install` put it
/// back, and runs the README there. PostgreSQL finds its files relative to its programs.
fn readme_works_after(install: impl FnOnce(&Path)) {
    let bin = PathBuf::from(std::env::var_os(cluster::BIN_VARIABLE).unwrap());
    let root = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir_in("/tmp")
        .unwrap();
    for option in ["--bindir", "--libdir", "--pkglibdir", "--sharedir"] {
        let directory = run(Command::new(bin.join("pg_config")).arg(option)).unwrap();
        let copy = root.path().join(directory.trim().trim_start_matches('/'));
        std::fs::create_dir_all(&copy).unwrap();
        run(Command::new("cp").args(["-RP", &format!("{}/.", directory.trim())]).arg(copy))
            .unwrap();
    }
    run(Command::new("find").arg(root.path()).args([
        "-type",
        "f",
        "-name",
        "pg_decay*",
        "-delete",
    ]))
    .unwrap();
    let mut db = Db::create(
        &Arc::new(Cluster::start(&root.path().join(bin.strip_prefix("/").unwrap()), "").unwrap()),
        "",
    );
    assert!(db.rows("SELECT FROM pg_available_extensions WHERE name = 'pg_decay'").is_empty());
    install(root.path());
    assert!(run_page(&mut db, &repository().join("README.md")) > 0);
}

#[test]
fn tarball_installs() {
    readme_works_after(|root| {
        _ = run(Command::new("tar").arg("-xzf").arg(package(".tar.gz")).arg("-C").arg(root))
            .unwrap()
    });
}

#[test]
fn deb_installs() {
    if Command::new("dpkg").arg("--version").output().is_err() {
        return crate::support::skip("the .deb test, because this machine has no dpkg");
    }
    readme_works_after(|root| {
        let database = root.join("var/lib/dpkg");
        std::fs::create_dir_all(database.join("updates")).unwrap();
        let options =
            [format!("--root={}", root.display()), format!("--log={}/dpkg.log", root.display())];
        run(Command::new("dpkg")
            .args(options)
            .args(["--force-not-root", "--force-bad-path", "--install"])
            .arg(package(".deb")))
        .unwrap();
    });
}

#[test]
fn pgxn_metadata_has_the_version_of_the_extension() {
    let meta: serde_json::Value = serde_json::from_str(include_str!("../META.json")).unwrap();
    let version = Db::new().one("SELECT extversion FROM pg_extension WHERE extname = 'pg_decay'");
    assert!(meta["version"] == version && meta["provides"]["pg_decay"]["version"] == version);
}
