//! Gathers (query, candidate) rows, in any order, into each query's metrics.

use foldhash::HashMap;
use serde_json::Value;

use crate::error::{Class, Error, Result};
use crate::memory;
use crate::metrics::{self, Ideal, Metrics, Ranking};

/// What one evaluation or one tuning may hold in memory.
const MEMORY_LIMIT_MB: usize = 400;
/// Roughly what a query takes before its rows, and each row that its ranking holds.
const QUERY_BYTES: usize = 400;
const RANKED_BYTES: usize = 48;

pub struct Evaluation {
    pub k: usize,
    positions: HashMap<Box<[u8]>, usize>,
    queries: Vec<Query>,
    /// Rows mostly come query by query.
    latest: usize,
    bytes: usize,
}

pub struct Query {
    id: Box<[u8]>,
    pub ideal: Ideal,
    ranking: Ranking,
}

impl Evaluation {
    pub fn new(k: usize) -> Self {
        Self { k, positions: HashMap::default(), queries: Vec::new(), latest: 0, bytes: 0 }
    }

    /// Returns the query's position, in order of arrival. A score of NaN ranks last.
    #[inline]
    pub fn add(&mut self, id: &[u8], score: f64, gain: f64) -> Result<usize> {
        if self.queries.get(self.latest).is_none_or(|query| *query.id != *id) {
            self.latest = self.position(id)?;
        }
        let query = &mut self.queries[self.latest];
        let size = |query: &Query| (query.ranking.tie_count() + query.ideal.size()) * RANKED_BYTES;
        let before = size(query);
        query.ranking.add(if score.is_nan() { f64::NEG_INFINITY } else { score }, 1, gain);
        query.ideal.add(gain, self.k);
        self.bytes = self.bytes + size(query) - before;
        if self.bytes > MEMORY_LIMIT_MB << 20 {
            return Err(Error::new(
                Class::LimitExceeded,
                format!(
                    "the rows that can reach the top {} of {} queries need more than {MEMORY_LIMIT_MB} MB",
                    self.k,
                    self.queries.len()
                ),
                "Use a sample of the queries with all of their candidates, a smaller k or fewer note types.",
            ));
        }
        Ok(self.latest)
    }

    fn position(&mut self, id: &[u8]) -> Result<usize> {
        if let Some(&position) = self.positions.get(id) {
            return Ok(position);
        }
        self.bytes += QUERY_BYTES + 2 * id.len();
        self.positions.try_reserve(1)?;
        self.queries.try_reserve(1)?;
        memory::room_for(2 * id.len())?;
        self.positions.insert(id.into(), self.queries.len());
        self.queries.push(Query {
            id: id.into(),
            ideal: Ideal::default(),
            ranking: Ranking::new(self.k),
        });
        Ok(self.queries.len() - 1)
    }

    /// Counts memory that the caller holds towards the limit.
    #[inline]
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Roughly what the evaluation and its caller hold.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The queries that have a relevant row, with their positions, in order of id.
    pub fn judged(&self) -> Result<Vec<(usize, &Query)>> {
        let judged = self.queries.iter().enumerate().filter(|(_, query)| query.ideal.is_judged());
        let mut judged = memory::collect(judged)?;
        judged.sort_unstable_by_key(|(_, query)| &query.id);
        Ok(judged)
    }

    /// The metrics of the queries that [`Evaluation::judged`] lists.
    pub fn metrics(&self) -> Result<Vec<Metrics>> {
        memory::collect(self.judged()?.iter().map(|(_, query)| query.ranking.metrics(&query.ideal)))
    }

    pub fn to_json(&self) -> Result<Value> {
        let judged = self.metrics()?;
        let mut report = metrics::means(&judged);
        report.insert("queries".into(), judged.len().into());
        report.insert("unjudged_queries".into(), (self.queries.len() - judged.len()).into());
        report.insert("k".into(), self.k.into());
        if judged.is_empty() {
            report.insert(
                "message".into(),
                "No row has a grade above 0, so there is nothing to measure.".into(),
            );
        }
        Ok(report.into())
    }
}
