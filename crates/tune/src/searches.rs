//! Runs searches over a sample, with some of its notes as the queries, to see what a policy returns.

use rank::curve::{Fade, Micros, age_hours};
use rank::score::Mix;
use rank::{Result, memory};

use crate::Interrupt;
use crate::sample::{Note, Sample, spaced};
use crate::statistics::Moments;

const SEARCHES: usize = 50;
const RESULTS: usize = 10;
/// Among fewer notes, ten results are too large a part to show anything.
const LEAST_CANDIDATES: usize = 5 * RESULTS;

#[derive(Clone, Copy)]
struct Candidate {
    sim: f32,
    recency: f32,
}

/// Each search's candidates, most similar first. The query's own note is not among them.
pub struct Searches(Vec<Vec<Candidate>>);

/// What the searches return under one mix.
#[derive(Clone, Copy)]
pub struct Outcome {
    /// The share of results that similarity alone would return too, beyond what chance gives.
    pub nearest: f64,
    /// The smallest share of the rows, taken in order of recency, that holds nine in ten results.
    pub freshest: f64,
}

impl Searches {
    /// `None` if no tenant has enough notes. `fades` has one for each type of the sample.
    pub fn run(
        sample: &Sample,
        fades: &[Fade],
        now: Micros,
        interrupt: Interrupt,
    ) -> Result<Option<Self>> {
        let groups = sample.groups();
        let queries: Vec<(&Note, &[&Note])> =
            (groups.iter().filter(|notes| notes.len() > LEAST_CANDIDATES))
                .flat_map(|notes| notes.iter().map(|&note| (note, notes.as_slice())))
                .collect();
        let mut searches = Vec::new();
        for (query, notes) in spaced(queries.len(), SEARCHES).map(|at| queries[at]) {
            interrupt();
            let others = notes.iter().filter(|note| !std::ptr::eq(**note, query));
            let mut candidates = memory::collect(others.map(|note| Candidate {
                sim: query.similarity(note),
                recency:
                    fades[note.row.note_type as usize].recency(age_hours(Some(note.row.time), now))
                        as f32,
            }))?;
            // Of equally similar notes, any is among the nearest: take those that a policy would.
            candidates.sort_unstable_by(|a, b| {
                b.sim.total_cmp(&a.sim).then(b.recency.total_cmp(&a.recency))
            });
            searches.push(candidates);
        }
        Ok((!searches.is_empty()).then_some(Self(searches)))
    }

    /// The mean and the standard deviation of the similarity of two notes.
    pub fn similarities(&self) -> (f64, f64) {
        let mut moments = Moments::default();
        self.0.iter().flatten().for_each(|candidate| moments.add(candidate.sim.into()));
        (moments.mean(), moments.deviation())
    }

    pub fn outcome(&self, mix: Mix) -> Outcome {
        let (mut nearest, mut fresher) = (0.0, Vec::new());
        for candidates in &self.0 {
            let score =
                |at: usize| mix.score(candidates[at].sim.into(), candidates[at].recency.into());
            let mut order: Vec<usize> = (0..candidates.len()).collect();
            order.select_nth_unstable_by(RESULTS, |&a, &b| {
                score(b).total_cmp(&score(a)).then(a.cmp(&b))
            });
            let chance = RESULTS as f64 / candidates.len() as f64;
            for &at in &order[..RESULTS] {
                nearest += (f64::from(at < RESULTS) - chance) / (1.0 - chance);
                let count = candidates
                    .iter()
                    .filter(|other| other.recency >= candidates[at].recency)
                    .count();
                fresher.push(count as f64 / candidates.len() as f64);
            }
        }
        fresher.sort_unstable_by(f64::total_cmp);
        Outcome {
            nearest: (nearest / fresher.len() as f64).max(0.0),
            freshest: fresher[fresher.len() * 9 / 10],
        }
    }
}
