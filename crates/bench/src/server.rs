//! The server under test, and the workloads in it.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use cluster::Cluster;
use pgvector::Vector;
use postgres::binary_copy::BinaryCopyInWriter;
use postgres::types::Type;
use postgres::{Client, Config, NoTls};

use crate::corpus::{Corpus, Note};

const SETTINGS: &str = "shared_buffers = 8GB\nmax_wal_size = 20GB\nautovacuum = off\nwal_level = minimal\nmax_wal_senders = 0";
const SESSION: &str = "SET max_parallel_workers_per_gather = 0; SET jit = off; SET maintenance_work_mem = '3GB';
    SET client_min_messages = warning; SET timezone = 'UTC'; CREATE SCHEMA IF NOT EXISTS decay_bench;
    SET search_path = decay_bench, public";
const HALF_LIVES: &str = r#"CREATE EXTENSION IF NOT EXISTS vector; CREATE EXTENSION IF NOT EXISTS pg_decay;
    CREATE EXTENSION IF NOT EXISTS pg_prewarm;
    SELECT decay_apply('{"types": {"fix": {"half_life_hours": 6}, "feature": {"half_life_hours": 72},
        "docs": {"half_life_hours": 2160}}}', 'bench');
    SELECT decay_apply(jsonb_build_object('alpha', 0.8, 'types', jsonb_object_agg(name,
        '{"half_life_hours": 720, "curve": "reciprocal"}'::jsonb)), 'fitted')
    FROM unnest('{other,fix,feature,docs,test,refactor,chore}'::text[]) name"#;

pub const SKETCH: &str = "(note_type, ts, decay_sketch(embedding))";
pub const HNSW: &str = "USING hnsw (embedding vector_cosine_ops)";

pub struct Server {
    pub client: Client,
    pub data: Option<PathBuf>,
    /// How many different queries each contender answers.
    pub query_count: usize,
    config: Config,
    _cluster: Option<Cluster>,
}

/// A loaded table, and the queries that go with it.
#[derive(Clone)]
pub struct Workload {
    pub table: String,
    pub queries: Vec<Vector>,
    /// For warming up.
    pub spare_queries: Vec<Vector>,
}

impl Workload {
    /// With no more than `count` queries.
    pub fn first(&self, count: usize) -> Self {
        Self { queries: self.queries.iter().take(count).cloned().collect(), ..self.clone() }
    }
}

impl Server {
    pub fn new(connect: Option<Config>, data: Option<PathBuf>, query_count: usize) -> Result<Self> {
        let (config, cluster) = match connect {
            Some(config) => (config, None),
            None => {
                let cluster = Cluster::from_env(SETTINGS)?;
                (cluster.config("postgres"), Some(cluster))
            }
        };
        let mut server =
            Self { client: session(&config)?, data, query_count, config, _cluster: cluster };
        server.run(HALF_LIVES)?;
        Ok(server)
    }

    pub fn session(&self) -> Result<Client> {
        session(&self.config)
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql)?)
    }

    /// Runs `sql`, and returns the seconds that it took.
    pub fn timed(&mut self, sql: &str) -> Result<f64> {
        let start = Instant::now();
        self.run(sql)?;
        Ok(start.elapsed().as_secs_f64())
    }

    pub fn float(&mut self, sql: &str) -> Result<f64> {
        Ok(self.client.query_one(&format!("SELECT ({sql})::float8"), &[])?.get(0))
    }

    /// The one text column that `sql` returns.
    pub fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.client.query(sql, &[])?.iter().map(|row| row.get(0)).collect())
    }

    pub fn vector_type(&mut self) -> Result<Type> {
        Ok(self.client.prepare("SELECT NULL::vector")?.columns()[0].type_().clone())
    }

    /// Creates an index on the workload's table, unless an earlier suite did.
    pub fn index(&mut self, workload: &Workload, suffix: &str, definition: &str) -> Result<()> {
        let table = &workload.table;
        self.run(&format!("CREATE INDEX IF NOT EXISTS {table}_{suffix} ON {table} {definition}"))
    }

    /// One of the workloads that the benchmark page describes.
    pub fn workload(&mut self, name: &str) -> Result<Workload> {
        let data = self.data.clone();
        self.table(name, || {
            let corpus = match (&data, name) {
                (Some(data), "e5") => Corpus::read(data, "commits-e5")?,
                (Some(data), _) => Corpus::read(data, "commits")?,
                (None, "e5") => Corpus::seeded(20_000, 384, 0.77),
                (None, _) => Corpus::seeded(100_000, 384, 0.08),
            };
            Ok(match name {
                "quiet" => corpus.compressed(1),
                "wide" => corpus.compressed(8).widened(1536),
                "big" => corpus.mixed(1_000_000),
                "big_100k" => corpus.mixed(100_000),
                "big_10k" => corpus.mixed(10_000),
                _ => corpus.compressed(8),
            })
        })
    }

    /// Loads a corpus as the table `name`, unless it is there.
    pub fn table(
        &mut self,
        name: &str,
        corpus: impl FnOnce() -> Result<Corpus>,
    ) -> Result<Workload> {
        if !self.has(name)? {
            eprintln!("loading {name}");
            let Corpus { notes, queries } = corpus()?;
            self.run(&format!(
                "BEGIN; CREATE TABLE {name} (id int, tenant text, note_type text, ts timestamptz, fact_key text, embedding vector({}));
                 CREATE TABLE {name}_queries (id serial, embedding vector)",
                queries[0].len()
            ))?;
            self.copy(name, notes)?;
            let queries: Vec<Vector> = queries.into_iter().map(Vector::from).collect();
            self.client.execute(
                &format!("INSERT INTO {name}_queries (embedding) SELECT unnest($1::vector[])"),
                &[&queries],
            )?;
            self.run(&format!("ALTER TABLE {name} ADD PRIMARY KEY (id); COMMIT"))?;
            self.run(&format!("VACUUM ANALYZE {name}"))?;
        }
        let rows =
            self.client.query(&format!("SELECT embedding FROM {name}_queries ORDER BY id"), &[])?;
        let queries = || rows.iter().map(|row| row.get(0));
        let spare_queries = queries().rev().take(100).collect();
        Ok(Workload {
            table: name.to_owned(),
            queries: queries().take(self.query_count).collect(),
            spare_queries,
        })
    }

    /// A table `name` that `definition` creates and fills, with the queries of `source`.
    pub fn derived(&mut self, source: &Workload, name: &str, definition: &str) -> Result<Workload> {
        if !self.has(name)? {
            eprintln!("loading {name}");
            self.run(definition)?;
            self.run(&format!("VACUUM ANALYZE {name}"))?;
        }
        Ok(Workload { table: name.to_owned(), ..source.clone() })
    }

    /// The rows of a workload that spans two years, in 24 monthly partitions.
    pub fn by_month(&mut self, whole: &Workload) -> Result<Workload> {
        let name = &whole.table;
        let months = (0..24).map(|month| {
            let start = |month: i32| format!("'{}-{}-01'", 2025 + month / 12, 1 + month % 12);
            let end = if month == 23 { "MAXVALUE".to_owned() } else { start(month + 1) };
            format!("CREATE TABLE {name}_month_{month} PARTITION OF {name}_months FOR VALUES FROM ({}) TO ({end});", start(month))
        });
        let months: String = months.collect();
        let definition = format!(
            "CREATE TABLE {name}_months (LIKE {name}) PARTITION BY RANGE (ts); {months} INSERT INTO {name}_months TABLE {name}"
        );
        self.derived(whole, &format!("{name}_months"), &definition)
    }

    fn has(&mut self, table: &str) -> Result<bool> {
        Ok(self
            .client
            .query_one("SELECT to_regclass('decay_bench.' || $1) IS NOT NULL", &[&table])?
            .get(0))
    }

    fn copy(&mut self, table: &str, notes: Vec<Note>) -> Result<()> {
        let vector = self.vector_type()?;
        let types = [Type::INT4, Type::TEXT, Type::TEXT, Type::TIMESTAMPTZ, Type::TEXT, vector];
        let mut writer = BinaryCopyInWriter::new(
            self.client.copy_in(&format!("COPY {table} FROM STDIN BINARY"))?,
            &types,
        );
        for (id, note) in (1i32..).zip(notes) {
            let (epoch, offset) =
                (SystemTime::UNIX_EPOCH, Duration::from_secs(note.ts.unsigned_abs()));
            let ts = if note.ts < 0 { epoch - offset } else { epoch + offset };
            writer.write(&[
                &id,
                &note.tenant,
                &note.note_type,
                &ts,
                &note.fact_key,
                &Vector::from(note.embedding),
            ])?;
        }
        writer.finish()?;
        Ok(())
    }
}

fn session(config: &Config) -> Result<Client> {
    let mut client = config.connect(NoTls)?;
    client.batch_execute(SESSION)?;
    Ok(client)
}
