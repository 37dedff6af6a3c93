//! The Python package, installed outside the checkout. Its own tests are in python/tests.

use super::sh;
use crate::support::{Db, server_with};

/// The tests' environment already has the package's dependencies and its build backend.
const INSTALL: &str = "pip install --quiet --no-index --no-deps --no-build-isolation --target site";
const PYTEST: &str =
    r#"PYTHONPATH=site PG_DECAY_SERVER_LOG="$PGHOST/log" pytest -q --tb=short -p no:cacheprovider"#;

fn run(script: &str) {
    let db = Db::on(&server_with(
        "session_preload_libraries = auto_explain\nauto_explain.log_min_duration = 0
         auto_explain.log_analyze = on\nauto_explain.log_timing = off\nauto_explain.log_parameter_max_length = 0",
    ));
    assert!(sh(&db, tempfile::tempdir().unwrap().path(), script).contains(" passed"));
}

#[test]
fn once_wheel_passes_its_tests_on_real_stores() {
    // This builds the wheel from the source archive, so it checks both.
    run(&format!(
        r#"python -m build --no-isolation --outdir . "$REPOSITORY/python" > build.log
           {INSTALL} pg_decay-{}-py3-none-any.whl; test -f site/pg_decay/py.typed
           {PYTEST} "$REPOSITORY/python/tests""#,
        env!("CARGO_PKG_VERSION")
    ));
}

#[test]
fn once_package_from_a_git_url_runs_a_search() {
    // A new repository holds the files as they are now, committed or not.
    run(&format!(
        r#"git init --quiet source
           git() {{ command git --git-dir="$PWD/source/.git" --work-tree="$REPOSITORY" "$@"; }}
           git add python LICENSE
           git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit --quiet --message test
           {INSTALL} "pg-decay[langchain] @ git+file://$PWD/source#subdirectory=python"
           {PYTEST} "$REPOSITORY/python/tests/test_langchain.py::test_store_in_async_mode_works_from_its_first_call""#
    ));
}
