//! Notes and queries: read from a directory, generated from a seed, or derived from others.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rand::prelude::*;
use rand_distr::StandardNormal;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The dimensions of the vectors in a data directory.
const FILE_DIMENSIONS: usize = 384;
/// Every corpus ends here, in epoch seconds and in SQL.
const NOW: i64 = 1_798_761_600;
pub const NOW_SQL: &str = "timestamptz '2027-01-01 00:00Z'";
const DAY: i64 = 86_400;
const TYPES: [&str; 8] = ["other", "other", "other", "fix", "feature", "docs", "test", "refactor"];

pub type Vector = Vec<f32>;

#[derive(Clone, Deserialize)]
pub struct Note {
    pub ts: i64,
    pub note_type: String,
    pub tenant: String,
    #[serde(default)]
    pub fact_key: Option<String>,
    #[serde(skip)]
    pub embedding: Vector,
}

#[derive(Clone)]
pub struct Corpus {
    pub notes: Vec<Note>,
    pub queries: Vec<Vector>,
}

pub fn read_table<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let read = || {
        csv::ReaderBuilder::new()
            .delimiter(b'\t')
            .quoting(false)
            .from_path(path)?
            .deserialize()
            .collect::<Result<_, _>>()
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_vectors(path: &Path) -> Result<Vec<Vector>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let vector = |row: &[u8]| {
        row.as_chunks().0.iter().map(|&pair| half::f16::from_le_bytes(pair).to_f32()).collect()
    };
    Ok(bytes.chunks_exact(FILE_DIMENSIONS * 2).map(vector).collect())
}

impl Corpus {
    /// Reads `name.notes.tsv`, `name.notes.f16` and `name.queries.f16`.
    pub fn read(directory: &Path, name: &str) -> Result<Self> {
        let file = |ending: &str| directory.join(format!("{name}.{ending}"));
        let mut notes: Vec<Note> = read_table(&file("notes.tsv"))?;
        let vectors = read_vectors(&file("notes.f16"))?;
        ensure!(
            notes.len() == vectors.len(),
            "{name} has {} notes and {} vectors",
            notes.len(),
            vectors.len()
        );
        for (note, vector) in notes.iter_mut().zip(vectors) {
            note.embedding = vector;
        }
        Ok(Self { notes, queries: read_vectors(&file("queries.f16"))? })
    }

    /// Notes on nested topics, 34 a day. `shared` is the similarity of two unrelated ones.
    pub fn seeded(rows: usize, dimensions: usize, shared: f32) -> Self {
        let random = &mut SmallRng::seed_from_u64(rows as u64);
        let common = direction(random, dimensions);
        let topics: Vec<Vector> = (0..2000).map(|_| direction(random, dimensions)).collect();
        let embed = |random: &mut SmallRng| {
            let topic = random.random_range(40..topics.len());
            let own = blend(&topics[topic % 40], 0.6, &topics[topic], 0.8);
            let own =
                blend(&own, random.random_range(0.6..1.6), &direction(random, dimensions), 1.0);
            blend(&common, shared.sqrt(), &own, (1.0 - shared).sqrt())
        };
        let notes = (0..rows as i64).map(|row| Note {
            ts: NOW - (rows as i64 - 1 - row) * DAY / 34,
            note_type: TYPES[random.random_range(0..TYPES.len())].to_owned(),
            tenant: format!("tenant {}", random.random_range(0..6)),
            fact_key: None,
            embedding: embed(random),
        });
        Self { notes: notes.collect(), queries: (0..300).map(|_| embed(random)).collect() }
    }

    /// Divides every age by `factor`, and moves the newest note to [`NOW`].
    pub fn compressed(mut self, factor: i64) -> Self {
        let newest = self.notes.iter().map(|note| note.ts).max().unwrap_or(NOW);
        for note in &mut self.notes {
            note.ts = NOW - (newest - note.ts) / factor;
        }
        self
    }

    /// The same similarities in more dimensions, through a random orthonormal matrix.
    pub fn widened(mut self, dimensions: usize) -> Self {
        let random = &mut SmallRng::seed_from_u64(1);
        let mut basis: Vec<Vector> = Vec::new();
        for _ in 0..self.queries[0].len() {
            let project_out =
                |axis: Vector, other: &Vector| blend(&axis, 1.0, other, -dot(&axis, other));
            basis.push(basis.iter().fold(direction(random, dimensions), project_out));
        }
        for vector in self.notes.iter_mut().map(|note| &mut note.embedding).chain(&mut self.queries)
        {
            let mut wide = vec![0.0; dimensions];
            for (weight, axis) in vector.iter().zip(&basis) {
                wide.iter_mut().zip(axis).for_each(|(sum, value)| *sum += weight * value);
            }
            *vector = wide;
        }
        self
    }

    /// `rows` notes evenly over two years, each a mix of two of these.
    pub fn mixed(self, rows: usize) -> Self {
        let random = &mut SmallRng::seed_from_u64(2);
        let notes = (1..=rows as i64).map(|row| {
            let [a, b] = [(); 2].map(|()| &self.notes[random.random_range(0..self.notes.len())]);
            let ts = NOW - (rows as i64 - row) * 730 * DAY / rows as i64;
            Note { ts, embedding: blend(&a.embedding, 0.87, &b.embedding, 0.5), ..a.clone() }
        });
        Self { notes: notes.collect(), queries: self.queries }
    }
}

fn direction(random: &mut SmallRng, dimensions: usize) -> Vector {
    unit((0..dimensions).map(|_| random.sample(StandardNormal)).collect())
}

fn blend(a: &[f32], weight_a: f32, b: &[f32], weight_b: f32) -> Vector {
    unit(a.iter().zip(b).map(|(a, b)| a * weight_a + b * weight_b).collect())
}

fn unit(vector: Vector) -> Vector {
    let length = dot(&vector, &vector).sqrt();
    vector.into_iter().map(|value| value / length).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
