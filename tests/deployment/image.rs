//! The Dockerfile's commands, without a container engine.

use crate::packages::{assert_holds_the_extension, installed, major, with_empty_root};
use crate::support::repository;

#[test]
fn dockerfile_builds_the_package_under_test_and_installs_it() {
    let text =
        std::fs::read_to_string(repository().join("Dockerfile")).unwrap().replace("\\\n", "");
    let steps: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("RUN ")).collect();
    let [build, install] = steps[..] else { panic!("a step that no test runs: {steps:?}") };
    // `cargo xtask test` has just done this, so running it again would replace files in use.
    assert_eq!(build, r#"cargo xtask package --pg "$PG_MAJOR""#);
    let version = env!("CARGO_PKG_RUST_VERSION");
    assert!(text.contains(&format!("FROM rust:{version}-")) && text.contains("WORKDIR /src\n"));

    if installed("dpkg", "the Dockerfile's last step") {
        let mount = "--mount=from=build,source=/src/target/packages,target=/packages ";
        let mounted = format!("'{}'/target/packages", repository().display());
        let install = install.strip_prefix(mount).unwrap().replace("/packages", &mounted);
        let root = with_empty_root(&format!("PG_MAJOR={}; {install}", major()), "9").unwrap();
        assert_holds_the_extension(root.path());
    }
}
