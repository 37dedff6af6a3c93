//! The SQL of docs/pools.md, from ordinary roles through PgBouncer in transaction mode.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::docs::blocks_run_by;
use crate::packages::installed;
use crate::support::{Db, server_with};

const PGBOUNCER: &str = "/usr/sbin/pgbouncer";
const PORT: u16 = 6432;
const VECTOR: &str = "'[1,0,0]'";
const SEARCH: &str = "SELECT id FROM notes ORDER BY decay_score(1 - (embedding <=> '[1,0,0]'), ts, note_type) DESC LIMIT 10";

/// A server that logs every plan, behind a pool with one connection for each role.
struct Pool {
    /// Stops PgBouncer once its standard input closes, which also happens if we are killed.
    keeper: Child,
    db: Db,
}

impl Pool {
    /// The role `owner` owns `notes`, which `app` may read.
    fn start() -> Self {
        let mut db = Db::on(&server_with(
            "session_preload_libraries = auto_explain
             auto_explain.log_min_duration = 0\nauto_explain.log_nested_statements = on",
        ));
        db.run(
            "CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO owner, app; SET ROLE owner;
             CREATE TABLE notes AS SELECT i::bigint AS id, i % 3 AS tenant_id, 'note ' || i AS body, 'protocol' AS note_type,
                 now() - i * interval '1 hour' AS ts, ARRAY[sin(i), cos(i), sin(i * 7)]::vector(3) AS embedding
             FROM generate_series(1, 3000) i;
             CREATE INDEX ON notes USING decay (note_type, ts, embedding);
             CREATE INDEX ON notes USING hnsw (embedding vector_cosine_ops);
             ANALYZE notes; GRANT SELECT ON notes TO app; RESET ROLE",
        );
        let home = db.cluster.home();
        let settings = format!(
            "[databases]\n* = host={0}\n[pgbouncer]\nunix_socket_dir = {0}\nlisten_port = {PORT}
             auth_type = trust\nauth_file = users\nadmin_users = owner\npool_mode = transaction\ndefault_pool_size = 1",
            home.display()
        );
        std::fs::write(home.join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(home.join("users"), "\"owner\" \"\"\n\"app\" \"\"\n").unwrap();
        let script = format!("{PGBOUNCER} --quiet pgbouncer.ini & read _; kill $!");
        let keeper =
            db.cluster.tool("/bin/sh").args(["-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
        Self { keeper, db }
    }

    fn connect(&self, role: &str, database: &str) -> Client {
        let (mut config, start) = (self.db.cluster.config(database), Instant::now());
        config.user(role).port(PORT);
        loop {
            match config.connect(NoTls) {
                Ok(client) => return client,
                Err(error) => assert!(start.elapsed() < Duration::from_secs(60), "{error:?}"),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn client(&self, role: &str) -> Client {
        self.connect(role, &self.db.name)
    }

    /// Closes the server connections, so that the next ones have not loaded pg_decay.
    fn reconnect(&self) {
        let mut console = self.connect("owner", "pgbouncer");
        for command in ["RECONNECT", "WAIT_CLOSE"] {
            console.batch_execute(command).unwrap();
        }
    }

    /// Runs `sql` from a new client. Returns the first column of its rows, and the plans that ran.
    #[track_caller]
    fn run(&self, role: &str, sql: &str) -> (Vec<String>, String) {
        let start = self.db.cluster.log().len();
        let messages = self.client(role).simple_query(&sql.replace("$1", VECTOR)).unwrap();
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        (messages.into_iter().filter_map(first).collect(), self.db.cluster.log().split_off(start))
    }

    #[track_caller]
    fn assert_mode(&self, role: &str, sql: &str, mode: &str) {
        let (rows, plans) = self.run(role, sql);
        assert!(rows.len() == 10 && plans.contains(&format!("Mode: {mode}")), "{plans}");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        let _ = self.keeper.wait();
    }
}

fn documented() -> [String; 6] {
    blocks_run_by("pools.md", file!())
}

#[test]
fn approximate_mode_reaches_only_the_transaction_function_or_role_that_sets_it() {
    if !installed(PGBOUNCER, "the test of settings behind a pool") {
        return;
    }
    let [in_transaction, in_function, in_role, grant, ..] = documented();
    let mut pool = Pool::start();
    // A plain SET reaches the next client, which shows that clients do share a connection.
    pool.run("app", "SET decay.approximate = on");
    pool.assert_mode("app", SEARCH, "approximate");

    pool.reconnect();
    pool.assert_mode("app", &in_transaction, "approximate");
    pool.assert_mode("app", SEARCH, "exact");

    let without_loading = |sql: &str| sql.replace("SELECT decay_policy();", "");
    for sql in [&in_function, &in_role] {
        pool.reconnect();
        let error = pool.client("owner").batch_execute(&without_loading(sql)).unwrap_err();
        assert!(
            error
                .as_db_error()
                .unwrap()
                .message()
                .starts_with("permission denied to set parameter")
        );
        pool.run("owner", sql);
    }
    pool.reconnect();
    pool.assert_mode("app", "SELECT quick_search($1)", "approximate");
    pool.assert_mode("app", SEARCH, "exact");
    pool.assert_mode("owner", SEARCH, "approximate");

    pool.db.run(&format!("DROP FUNCTION quick_search; {grant}"));
    pool.reconnect();
    pool.run("app", &without_loading(&in_function));
    pool.assert_mode("app", "SELECT quick_search($1)", "approximate");
}

#[test]
fn match_notes_ranks_only_the_callers_tenant_with_the_index() {
    if !installed(PGBOUNCER, "the test of row security behind a pool") {
        return;
    }
    let [.., definitions, request] = documented();
    let mut pool = Pool::start();
    pool.run("owner", &definitions);
    for tenant in ["1", "2"] {
        let (rows, plans) = pool.run("app", &request.replace(": 1}", &format!(": {tenant}}}")));
        assert!(
            plans.contains("Custom Scan (DecayScan)") && plans.contains("notes_by_tenant"),
            "{plans}"
        );
        let own = SEARCH.replace("ORDER", &format!("WHERE tenant_id = {tenant} ORDER"));
        assert_eq!(rows, pool.db.unindexed(&own)[..5]);
        assert_eq!(pool.run("app", "SELECT * FROM match_notes($1)").0, [""; 0]);
    }
}
