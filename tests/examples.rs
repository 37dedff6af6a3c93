//! Each example runs against a real server with its real library, and makes its own assertions.

use std::process::Command;

use crate::support::{Db, repository};

fn run(program: &str, script: &str) {
    let db = Db::new();
    let mut command = Command::new(program);
    command
        .arg(repository().join("examples").join(script))
        .envs(db.cluster.variables())
        .env("PGDATABASE", &db.name);
    assert!(!cluster::run(&mut command).unwrap().is_empty());
}

#[test]
fn once_psycopg_answers_a_question_with_minilm() {
    run("python", "python/with_psycopg.py");
}

#[test]
fn once_asyncpg_gets_the_indexed_plan() {
    run("python", "python/with_asyncpg.py");
}

#[test]
fn once_sqlalchemy_gets_the_indexed_plan() {
    run("python", "python/with_sqlalchemy.py");
}

#[test]
fn once_node_postgres_gets_the_indexed_plan() {
    run("node", "node/search.ts");
}

#[test]
fn once_metrics_agree_with_trec_eval() {
    run("python", "python/compare_metrics.py");
}

#[test]
fn demo_moves_the_crisis_up_and_leaves_the_protocol_in_place() {
    let mut db = Db::bare("");
    let script = |name: &str| {
        std::fs::read_to_string(repository().join("examples/demo").join(name)).unwrap()
    };
    db.run(&script("notes.sql"));
    let sql: Vec<String> = script("demo.sql")
        .lines()
        .filter(|line| !line.starts_with('\\'))
        .map(String::from)
        .collect();
    let rows = db.rows(&sql.join("\n"));
    let types: Vec<&str> = rows.iter().filter_map(|row| row.split('|').nth(2)).collect();
    assert_eq!(
        types,
        ["therapy_note", "protocol", "acute_event", "acute_event", "protocol", "therapy_note"]
    );
}
