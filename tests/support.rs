//! A database for each test, and short ways to ask it things.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cluster::Cluster;
use postgres::error::DbError;
use postgres::{Client, SimpleQueryMessage};

/// The fixed `now` of most tests.
pub const NOW: &str = "timestamptz '2027-01-01 00:00Z'";

pub const HALF_LIVES: &str = "INSERT INTO decay_half_lives (note_type, half_life_hours)
    VALUES ('acute_event', 6), ('sleep_log', 72), ('protocol', 2160)";

const SETTINGS: &str = "wal_level = logical\nautovacuum = off\nshared_buffers = 256MB\njit = off";

static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(server);

/// A server for one test alone.
pub fn server() -> Arc<Cluster> {
    server_with("")
}

pub fn server_with(settings: &str) -> Arc<Cluster> {
    Arc::new(Cluster::from_env(&format!("{SETTINGS}\n{settings}")).unwrap())
}

/// A name that no other test uses, for a database or a role.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

pub struct Db {
    pub cluster: Arc<Cluster>,
    pub name: String,
    client: Client,
}

impl Db {
    /// With pgvector, pg_decay and three half-lives.
    pub fn new() -> Self {
        Self::on(&SHARED)
    }

    pub fn on(cluster: &Arc<Cluster>) -> Self {
        let mut db = Self::create(cluster, "");
        db.run(&format!("CREATE EXTENSION vector; CREATE EXTENSION pg_decay; {HALF_LIVES}"));
        db
    }

    /// With nothing in it. `options` follow CREATE DATABASE.
    pub fn bare(options: &str) -> Self {
        Self::create(&SHARED, options)
    }

    pub fn create(cluster: &Arc<Cluster>, options: &str) -> Self {
        let name = unique("db");
        Self::connect(cluster, "postgres")
            .run(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        Self::connect(cluster, &name)
    }

    pub fn connect(cluster: &Arc<Cluster>, name: &str) -> Self {
        Self {
            client: cluster.connect(name).unwrap(),
            cluster: cluster.clone(),
            name: name.to_owned(),
        }
    }

    /// Another connection to the same database.
    pub fn session(&self) -> Self {
        Self::connect(&self.cluster, &self.name)
    }

    /// Creates a role with no rights, and returns its name.
    pub fn role(&mut self) -> String {
        let role = unique("role");
        self.run(&format!("CREATE ROLE {role}"));
        role
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// Every row that the statements return, with `|` between columns.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) if error.as_db_error().is_some() => panic!("{error:?}\nin: {sql}"),
            Err(error) => panic!("{error:?}\nin: {sql}\n{}", self.crash_report()),
        }
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let messages = self.client.simple_query(sql)?;
        let line = |row: &postgres::SimpleQueryRow| {
            (0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(messages
            .iter()
            .filter_map(|message| {
                if let SimpleQueryMessage::Row(row) = message { Some(line(row)) } else { None }
            })
            .collect())
    }

    /// What the server logged about its latest crash. The log goes when the tests end.
    fn crash_report(&self) -> String {
        std::thread::sleep(Duration::from_secs(1));
        let log = self.cluster.log();
        let start = log.rfind("TRAP:").or_else(|| log.rfind("was terminated by"));
        log[start.unwrap_or(log.len())..].lines().take(30).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn one(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn float(&mut self, sql: &str) -> f64 {
        self.one(sql).parse().unwrap()
    }

    #[track_caller]
    pub fn json(&mut self, sql: &str) -> serde_json::Value {
        serde_json::from_str(&self.rows(sql).join("\n")).unwrap()
    }

    /// Asserts that a query gives `expected`, to six places.
    #[track_caller]
    pub fn near(&mut self, sql: &str, expected: f64) {
        let got = self.float(sql);
        assert!((got - expected).abs() < 1e-6, "{got} is not {expected}: {sql}");
    }

    /// Asserts that a statement fails with `code` and a message that holds `text`.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, code: &str, text: &str) -> DbError {
        let Err(error) = self.client.simple_query(sql) else { panic!("no error from: {sql}") };
        let Some(error) = error.as_db_error() else { panic!("{error:?}\nin: {sql}") };
        assert!(
            error.code().code() == code && error.message().contains(text),
            "{error:?}\nin: {sql}"
        );
        error.clone()
    }

    /// Like [`Db::fails`], for an error of ours, which must have a hint. Returns the hint.
    #[track_caller]
    pub fn refuses(&mut self, sql: &str, code: &str, text: &str) -> String {
        self.fails(sql, code, text).hint().expect("a hint").to_owned()
    }

    #[track_caller]
    pub fn plan(&mut self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN (COSTS OFF) {sql}")).join("\n")
    }

    /// Waits until a query gives `expected`.
    #[track_caller]
    pub fn await_rows(&mut self, sql: &str, expected: &[&str]) {
        let start = Instant::now();
        while self.rows(sql) != expected {
            assert!(
                start.elapsed() < Duration::from_secs(120),
                "never got {expected:?} from {sql}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits until another session waits for this one.
    pub fn await_blocking(&mut self) {
        self.await_rows("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))", &["t"]);
    }

    /// Waits until `standby` has replayed all that this server has written.
    pub fn await_replay(&mut self, standby: &mut Db) {
        let written = self.one("SELECT pg_current_wal_flush_lsn()");
        standby.await_rows(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'"), &["t"]);
    }

    /// Dumps this database and restores it into a new one.
    pub fn restored(&self) -> Self {
        let copy = Self::create(&self.cluster, "");
        let file = format!("{}.dump", self.name);
        cluster::run(self.cluster.tool("pg_dump").args(["-Fc", "-f", &file, &self.name])).unwrap();
        cluster::run(self.cluster.tool("pg_restore").args([
            "--exit-on-error",
            "-d",
            &copy.name,
            &file,
        ]))
        .unwrap();
        copy
    }
}

impl Deref for Db {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Db {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

/// A query for the score of one note that is `age` old. `rest` follows the `now` argument.
pub fn score(sim: &str, age: &str, note_type: &str, rest: &str) -> String {
    format!("SELECT decay_score({sim}, {NOW} - interval '{age}', {note_type}, {NOW}{rest})")
}

pub fn repository() -> std::path::PathBuf {
    std::path::Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).parent().unwrap().into()
}

/// Says that a test did not run. It writes past the test runner, which hides what passing tests print.
pub fn skip(what: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {what}\n").as_bytes())
        .unwrap();
}
