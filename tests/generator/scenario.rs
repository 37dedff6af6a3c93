//! A random table with its indexes, and random ways to change and query it.

use rand::prelude::*;
use serde_json::json;

use super::formulas::{Formulas, WEIGHTS};
use super::{Kind, TYPES};
use crate::support::NOW;

/// A random table `t`, its index, and ways to change and query it.
pub struct Scenario {
    pub random: SmallRng,
    /// The statements that made the scenario.
    pub setup: String,
    vector_type: &'static str,
    type_type: &'static str,
    time_type: &'static str,
    dimensions: usize,
    type_count: usize,
    span_hours: f64,
    unit_length: bool,
    pub rows: usize,
    partial: bool,
    kind: Kind,
    /// Whether the index holds all that formulas read.
    pub has_weights: bool,
}

macro_rules! pick {
    ($this:ident: $($choice:expr),+ $(,)?) => {{
        let choices = [$($choice),+];
        choices.choose(&mut $this.random).unwrap().clone()
    }};
}

impl Scenario {
    pub const PRELUDE: &str = "CREATE EXTENSION citext; CREATE TYPE kind AS ENUM ('fix', 'Fix ', 'docs', 'DOCS', 'feature', 'other', 'é');
        DO $$ BEGIN CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION loose (locale = 'C'); END $$";

    pub fn new(seed: u64, kind: Kind, has_weights: bool) -> Self {
        let mut this = Self {
            random: SmallRng::seed_from_u64(seed),
            setup: String::new(),
            vector_type: "",
            type_type: "",
            time_type: "",
            dimensions: 0,
            type_count: 0,
            span_hours: 0.0,
            unit_length: false,
            rows: 0,
            partial: false,
            kind,
            has_weights,
        };
        this.vector_type = pick!(this: "vector", "vector", "halfvec");
        this.type_type =
            pick!(this: "text", "text", "varchar(20)", "kind", "citext", "text COLLATE loose");
        this.time_type =
            pick!(this: "timestamptz", "timestamptz", "timestamptz", "timestamp", "date");
        this.dimensions = pick!(this: 1, 2, 3, 8, 17, 33, 64, 64, 130, 300, 1100);
        this.type_count =
            if this.type_type == "kind" { 7 } else { pick!(this: 1, 4, 7, 7, 40, 900) };
        this.span_hours = pick!(this: 0.0, 30.0, 2000.0, 2000.0, 90_000.0);
        this.unit_length = this.random.random_bool(0.7);
        this.rows = pick!(this: 0, 5, 100, 300, 300, 600, 600, 2500).min(200_000 / this.dimensions);
        this.partial = this.random.random_bool(0.15);
        this.setup = this.create(seed);
        this
    }

    fn create(&mut self, seed: u64) -> String {
        let Self { vector_type, type_type, time_type, dimensions, .. } = *self;
        let partitions = pick!(self: "", "", "", "", "RANGE (ts)", "HASH (tenant)");
        let children = match partitions {
            "" => String::new(),
            "RANGE (ts)" => "CREATE TABLE t0 PARTITION OF t DEFAULT;
                CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ('2026-11-01') TO ('2026-12-20');
                CREATE TABLE t2 PARTITION OF t FOR VALUES FROM ('2026-12-20') TO ('2027-01-02');"
                .to_owned(),
            _ => (0..3).map(|part| format!("CREATE TABLE t{part} PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER {part});")).collect(),
        };
        let mut columns = pick!(self: vec!["note_type"], vec!["note_type"], vec![], vec!["tenant"], vec!["tenant", "note_type"], vec!["note_type", "flag", "tenant"]);
        let included = ["flag", "tenant", "note_type"]
            .into_iter()
            .filter(|column| !columns.contains(column))
            .chain(WEIGHTS.map(|weight| weight.0));
        let include = if self.has_weights {
            format!("INCLUDE ({})", Vec::from_iter(included).join(", "))
        } else {
            String::new()
        };
        columns.push("ts");
        let columns: Vec<String> = columns
            .iter()
            .map(|column| {
                format!(
                    "{column} {}",
                    if self.kind == Kind::Decay {
                        ""
                    } else {
                        pick!(self: "", "", "", "DESC", "NULLS FIRST", "DESC NULLS LAST")
                    }
                )
            })
            .collect();
        let vector = if self.kind == Kind::Decay { "v" } else { pick!(self: "v, 4", "v, 8") };
        let weights: String = WEIGHTS
            .iter()
            .map(|(name, sql_type, value)| {
                format!(", {name} {sql_type} DEFAULT ({value})::{sql_type}")
            })
            .collect();
        let others = pick!(self: "", "CREATE INDEX ON t (other)", "CREATE INDEX ON t USING brin (other)", "CREATE INDEX ON t (other, id); CREATE INDEX ON t (id)");
        format!(
            "DROP TABLE IF EXISTS t; SET timezone = 'UTC'; SELECT setseed({});
             CREATE TABLE t (id serial, flag bool, tenant {}, note_type {type_type}, ts {time_type}, v {vector_type}({dimensions}),
                 other int DEFAULT floor(random() * 40), tags int[] DEFAULT ARRAY[floor(random() * 30)::int] {weights}) {};
             {children} {}; CREATE INDEX ON t {} {include} {}; CREATE INDEX ON t USING gin (tags); {others}; {}; ANALYZE t;
             SET timezone = '{}'; SET work_mem = '{}'",
            (seed % 1000) as f64 / 1000.0,
            pick!(self: "smallint", "int", "bigint", "numeric"),
            if partitions.is_empty() { String::new() } else { format!("PARTITION BY {partitions}") },
            self.insert(self.rows / 2),
            self.kind.on(&columns.join(", "), vector),
            if self.partial { "WHERE flag" } else { "" },
            self.insert(self.rows - self.rows / 2),
            pick!(self: "UTC", "UTC", "Pacific/Kiritimati", "America/Adak", "Australia/Lord_Howe"),
            pick!(self: "4MB", "4MB", "64kB"),
        )
    }

    /// SQL for each column's random value in a row numbered `id`.
    fn values(&self) -> [String; 3] {
        let Self { vector_type, time_type, dimensions, type_count, span_hours, .. } = *self;
        let cast = if self.type_type == "kind" { "::kind" } else { "" };
        let note_type = format!(
            "(SELECT CASE WHEN n > 0 THEN coalesce((ARRAY['{}'])[n], CASE n WHEN 8 THEN 'e' ELSE 'type ' || n END) END{cast}
              FROM (SELECT floor(random() * {})::int + id * 0 AS n) picked)",
            TYPES.join("', '"),
            type_count + 1
        );
        let ts = format!(
            "CASE floor(random() * 60) WHEN 0 THEN NULL WHEN 1 THEN 'infinity' WHEN 2 THEN '-infinity'
             ELSE {NOW} - round((random() - 0.1) * {span_hours}) * interval '1 hour' END::{time_type}"
        );
        let filled = |value: &str| {
            format!(
                "(SELECT array_agg({value}) FROM generate_series(1, {dimensions}) d WHERE id > 0)::vector"
            )
        };
        let random = filled("random() - 0.4");
        let random = if self.unit_length {
            format!("l2_normalize({random})")
        } else {
            format!("{random} * {}", filled("1.0 / (1 + id % 5 + d * 0)"))
        };
        let vector = format!(
            "CASE floor(random() * 40) WHEN 0 THEN NULL WHEN 1 THEN {} WHEN 2 THEN l2_normalize({}) ELSE {random} END::{vector_type}",
            filled("0"),
            filled("1")
        );
        [note_type, ts, vector]
    }

    pub fn insert(&self, rows: usize) -> String {
        format!(
            "INSERT INTO t (flag, tenant, note_type, ts, v) SELECT random() < 0.8, nullif(floor(random() * 6) - 1, 4), {} FROM generate_series(1, {rows}) id",
            self.values().join(", ")
        )
    }

    /// A statement that changes some rows.
    pub fn change(&mut self) -> String {
        let [note_type, ts, vector] = self.values();
        let some = format!("WHERE id % 11 = {}", self.random.random_range(0..11));
        pick!(self: self.insert(self.rows / 10 + 1), format!("DELETE FROM t {some}"), format!("UPDATE t SET v = {vector} {some}"),
            format!("UPDATE t SET ts = {ts}, note_type = {note_type} {some}"), format!("UPDATE t SET flag = NOT flag, weight = DEFAULT {some}"), "VACUUM t".to_owned())
    }

    pub fn policy(&mut self) -> String {
        let mut types = serde_json::Map::new();
        for name in ["FIX", "docs", "feature", "e", "type 9"] {
            let settings = json!({
                "half_life_hours": pick!(self: "0.01", "6", "72", "2160", "1e5", "infinity"),
                "curve": pick!(self: "exp", "gauss", "linear", "reciprocal"),
                "grace_hours": pick!(self: 0, 0, 0, 50),
                "min_recency": pick!(self: 0.0, 0.0, 0.0, 0.3, 1.0),
            });
            types.extend(self.random.random_bool(0.6).then(|| (name.to_owned(), settings)));
        }
        let policy = json!({
            "alpha": pick!(self: 0.0, 0.2, 0.6, 0.6, 0.8, 0.95, 1.0),
            "blend": pick!(self: "sum", "product"),
            "default_half_life_hours": pick!(self: "1", "48", "48", "5000", "infinity"),
            "types": types,
        });
        format!("'{policy}'")
    }

    fn time(&mut self) -> String {
        let hours = (self.random.random_range(-0.3..1.2) * self.span_hours).round();
        pick!(self: NOW.to_owned(), format!("({NOW} - interval '{hours} hours')"))
    }

    fn similarity(&mut self) -> String {
        let length = (self.dimensions as f64).sqrt();
        let zero = self.random.random_bool(0.02);
        let query: Vec<String> = (0..self.dimensions)
            .map(|_| {
                format!(
                    "{:.3}",
                    if zero { 0.0 } else { self.random.random_range(-0.8..0.98) / length }
                )
            })
            .collect();
        let q = format!("'[{}]'::{}", query.join(","), self.vector_type);
        // The longest row is this long, and the query is shorter than 1.
        let scale = if self.unit_length { 1.0 } else { length.max(1.0) };
        pick!(self: format!("1 - (v <=> {q})"), format!("1 - (v <=> {q})"), format!("1 - cosine_distance({q}, v) / 2"),
            format!("decay_similarity(v <=> {q}, 'cosine_distance')"), format!("-(v <#> {q}) / {scale}"), format!("(v <#> {q}) * -0.9 / {scale}"),
            format!("inner_product(v, {q}) / {scale} / 2 + 0.1"), format!("decay_similarity(v <#> {q}, 'negative_inner_product', {scale})"),
            format!("decay_similarity(v <-> {q}, 'l2_distance', {scale})"), format!("1 - (v <-> {q}) / {scale}"), format!("(v <=> {q}) - 1"))
    }

    fn filter(&mut self, sim: &str, score: &str, ts: &str) -> String {
        let (time, other_time, level) =
            (self.time(), self.time(), self.random.random_range(-0.2..0.9));
        let level = if level > 0.88 {
            pick!(self: "'NaN'", "'Infinity'", "'-Infinity'").to_owned()
        } else {
            level.to_string()
        };
        let (tenant, note_type) =
            (self.random.random_range(-1..5), pick!(self: "fix", "DOCS", "é"));
        let cast = pick!(self: "", "", "::timestamp", "::date");
        pick!(self: format!("tenant = {tenant}"), format!("{tenant} = tenant"), format!("tenant IN ({tenant}, 2, 2, NULL, 0)"), "tenant IS NULL".to_owned(),
            format!("note_type = '{note_type}'"), format!("note_type IN ('{note_type}', 'other', 'Fix ')"), "note_type <> 'docs'".to_owned(),
            format!("ts >= {time}{cast}"), format!("{time}{cast} > ts"), format!("ts = {time}{cast}"), format!("ts BETWEEN {time} AND {other_time}"),
            format!("{ts} <= {time}"), "ts IS NULL".to_owned(), "ts >= 'infinity'".to_owned(), "ts <= '-infinity'".to_owned(),
            format!("{sim} >= {level}"), format!("{level} > {sim}"), format!("-({sim}) <= {level}"), "now() IS NOT NULL".to_owned(), format!("{score} > {level}"), format!("{score} <= {level}"),
            format!("id % {} = 0", pick!(self: 2, 10, 200)), "(flag OR tenant = 1)".to_owned(),
            format!("other < {}", pick!(self: 1, 5, 30)), "other = (SELECT 3)".to_owned(), "tags && '{1,2,3}'".to_owned(), "(tags @> '{7}' OR other = 7)".to_owned(), "other IN (SELECT generate_series(1, 9)) IS TRUE".to_owned(),
            "tenant = (SELECT 1)".to_owned(), format!("decay_current({ts}, NULL, {time})"))
    }

    /// The time column as a `timestamptz`.
    fn ts(&mut self) -> &'static str {
        match self.time_type {
            "timestamptz" => "ts",
            "timestamp" => {
                pick!(self: "ts::timestamptz", "ts AT TIME ZONE 'UTC'", "ts AT TIME ZONE 'Asia/Tokyo'")
            }
            _ => pick!(self: "ts::timestamptz", "ts::timestamp AT TIME ZONE 'utc'"),
        }
    }

    fn score(&mut self, sim: &str, ts: &str) -> String {
        let now = self.time();
        let arguments = format!(
            "{sim}, {ts}, {}, {now}",
            pick!(self: "note_type", "note_type", "note_type", "note_type::text", "'docs'", "lower(note_type::text)")
        );
        match self.random.random_range(0..3) {
            0 => format!("decay_score({arguments})"),
            1 => format!("decay_score({arguments}, alpha => {})", self.random.random::<f32>()),
            _ => format!("decay_score_with({arguments}, {})", self.policy()),
        }
    }

    /// An expression whose values the index can bound, and a query that finds the rows with a value `$1`.
    pub fn expression(&mut self) -> (String, String) {
        let (sim, ts) = (self.similarity(), self.ts());
        let formulas = &mut Formulas { random: &mut self.random, ts };
        let expression =
            if formulas.random.random_bool(0.3) { formulas.key(&sim) } else { formulas.other() };
        let partial = if self.partial { "flag" } else { "true" };
        let query = format!(
            "SELECT id FROM t WHERE {partial} AND {expression} IS NOT DISTINCT FROM $1 ORDER BY {sim} DESC, id LIMIT 20"
        );
        (expression, query)
    }

    /// A query for its sort keys and then an id, and whether its order is total.
    pub fn query(&mut self) -> (String, bool) {
        let (sim, ts) = (self.similarity(), self.ts());
        let score = self.score(&sim, ts);
        let mut filters: Vec<String> =
            (0..pick!(self: 0, 0, 1, 1, 2, 3)).map(|_| self.filter(&sim, &score, ts)).collect();
        filters.push(if self.partial { "flag" } else { "true" }.to_owned());
        let mut keys = vec![(score.clone(), "DESC")];
        if self.has_weights {
            let (base, place) =
                (pick!(self: sim.clone(), sim.clone(), score), self.random.random_range(0..9));
            let mut order = || pick!(self: "DESC", "DESC", "DESC NULLS LAST", "DESC NULLS LAST", "", "NULLS FIRST");
            let (order, other_order) = (order(), order());
            let formulas = &mut Formulas { random: &mut self.random, ts };
            keys = vec![(formulas.key(&base), order)];
            match place {
                0 | 1 => keys.insert(0, (formulas.other(), other_order)),
                2 => keys.push((formulas.other(), other_order)),
                3 => filters.push(formulas.condition()),
                _ => {}
            }
        }
        if self.random.random_bool(0.08) {
            let matches = pick!(self: "tags && '{4}'", "tags @> '{5}' OR tags @> '{6}'");
            let key = keys.last_mut().filter(|_| !self.has_weights).into_iter();
            key.for_each(|key| {
                key.0 = format!("{} + CASE WHEN {matches} THEN id % 7 / 20.0 ELSE 0 END", key.0)
            });
        }
        let (filter, total) = (filters.join(" AND "), self.random.random_bool(0.4));
        let (count, offset) = (pick!(self: 1, 3, 10, 10, 10, 40, 300), pick!(self: 0, 0, 0, 7));
        let limit = match self.random.random_range(0..12) {
            0 => String::new(),
            1 => format!("OFFSET {offset} FETCH FIRST {count} ROWS WITH TIES"),
            // A volatile limit makes the scan work in batches.
            2 | 3 => format!("LIMIT {count} + (random() * 0)::int OFFSET {offset}"),
            _ => format!("LIMIT {count} OFFSET {offset}"),
        };
        let outputs = Vec::from_iter(keys.iter().map(|key| key.0.as_str())).join(", ");
        let order =
            Vec::from_iter((1..).zip(&keys).map(|(position, key)| format!("{position} {}", key.1)))
                .join(", ");
        let (id, tie_break) = (
            pick!(self: "id", "id", "id + 0"),
            if total { format!(", {}", keys.len() + 1) } else { String::new() },
        );
        let (key, direction) = &keys[0];
        let is_one_number = keys.len() == 1 && !key.ends_with("> 0.3)");
        let query = match self.random.random_range(0..20) {
            0 | 1 if is_one_number => {
                let (best, group) = (
                    if direction.starts_with("DESC") { "max" } else { "min" },
                    pick!(self: "id / 4", "other", "tenant", "lower(note_type::text)"),
                );
                format!(
                    "SELECT {best}({key}), {group} FROM t WHERE {filter} GROUP BY 2 ORDER BY {order}{tie_break} LIMIT {count} OFFSET {offset}"
                )
            }
            2 if is_one_number => {
                return (
                    format!(
                        "SELECT {key}, id FROM t WHERE {filter} AND {key} > 0.5 ORDER BY id + 0"
                    ),
                    true,
                );
            }
            3 if keys.len() == 1 => {
                let numbered = format!(
                    "SELECT {key} AS key, id, row_number() OVER (ORDER BY {key} {direction}, id) AS place FROM t WHERE {filter}"
                );
                return (
                    format!("SELECT key, id FROM ({numbered}) numbered WHERE place <= {count}"),
                    true,
                );
            }
            4 if !key.contains("SELECT") => {
                let (start, end) = (sim.find("'[").unwrap(), sim.find("]'").unwrap() + 2);
                let (vector, from) = (
                    &sim[start..end],
                    format!(
                        "t, (SELECT id AS source, v AS q FROM t WHERE id <= {}) sources",
                        pick!(self: 1, 3)
                    ),
                );
                let query = format!(
                    "SELECT {outputs}, id * 10 + source FROM {from} WHERE {filter} AND id <> source ORDER BY {order}{tie_break} LIMIT {count}"
                );
                query.replace(vector, "q")
            }
            5 => format!(
                "SELECT {outputs}, id FROM t JOIN generate_series(1, 2000, 3) kept (id) USING (id) WHERE {filter} ORDER BY {order}{tie_break} {limit}"
            ),
            _ => format!(
                "SELECT {outputs}, {id} FROM t WHERE {filter} ORDER BY {order}{tie_break} {limit}"
            ),
        };
        (query, total)
    }
}
