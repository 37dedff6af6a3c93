//! Fits a policy to judged queries, and reports how it does on queries that it was not fitted to.

mod options;
mod search;
mod survivors;
mod trial;

pub use options::Options;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::statistics::Moments;
use options::Setting;
use search::{FOLDS, NoteType, Search};
use survivors::{Row, Survivors};
use trial::{Query, Trial};

use crate::Interrupt;
use crate::note_types::{NoteTypes, UNTYPED};
use rank::curve::Fade;
use rank::error::{Error, Result};
use rank::evaluate::Evaluation;
use rank::memory;
use rank::metrics::{self, Metrics};
use rank::name::Keyword;
use rank::policy::Policy;
use rank::score::Mix;

const LEAST_QUERIES: usize = 10;
/// Roughly what a type takes, and a type within one query, before any rows.
const TYPE_BYTES: usize = 4000;
const CELL_BYTES: usize = 80;

pub struct Tuner {
    options: Options,
    start: Policy,
    /// The starting policy is measured on every row, since its alpha may be 0.
    current: Evaluation,
    types: NoteTypes,
    /// What the starting profile says of each type.
    configured: Vec<Option<Fade>>,
    /// By the positions of the query and of the type.
    survivors: HashMap<(usize, usize), Survivors>,
}

impl Tuner {
    pub fn new(options: Options, start: Policy) -> Result<Self> {
        if options.holds(Setting::Alpha) && start.mix.alpha < 0.001 {
            return Err(Error::invalid(
                format!("alpha cannot be held fixed at {}", start.mix.alpha),
                "Similarity must count for something: raise the profile's alpha to 0.001 or more, or let the search choose it.",
            ));
        }
        Ok(Self {
            current: Evaluation::new(options.k),
            types: NoteTypes::default(),
            configured: vec![None],
            survivors: HashMap::default(),
            options,
            start,
        })
    }

    /// What [`Tuner::add`] calls a type that is not NULL.
    pub fn type_position(&mut self, name: &str) -> Result<usize> {
        let position = self.types.number(name)?;
        if position == self.configured.len() {
            let configured = self.start.configured(&self.types.all[position].folded);
            memory::push(&mut self.configured, configured)?;
            self.current.grow(TYPE_BYTES + 3 * name.len());
        }
        Ok(position)
    }

    /// Takes one candidate of one query. `sim` is NaN where it is missing.
    #[inline]
    pub fn add(
        &mut self,
        query: &[u8],
        sim: f64,
        age_hours: f64,
        note_type: Option<usize>,
        gain: f64,
    ) -> Result<()> {
        let position = note_type.unwrap_or(UNTYPED);
        let fade = self.configured[position].unwrap_or(self.start.default);
        let query =
            self.current.add(query, self.start.mix.score(sim, fade.recency(age_hours)), gain)?;
        let row = match sim.is_nan() {
            true => Row { sim: f64::NEG_INFINITY, age_hours: f64::INFINITY, gain, count: 1 },
            // Adding 0 turns -0 into 0, which sorts as it compares.
            false => Row { sim: sim.clamp(-1.0, 1.0) + 0.0, age_hours, gain, count: 1 },
        };
        self.survivors.try_reserve(1)?;
        let survivors = self.survivors.entry((query, position)).or_default();
        let before = survivors.bytes();
        survivors.add(row, self.options.k)?;
        self.current.grow(survivors.bytes() - before + if before == 0 { CELL_BYTES } else { 0 });
        Ok(())
    }

    /// The judged queries and the types, each in an order that does not depend on that of the rows.
    fn take_queries(&mut self) -> Result<(Vec<Query>, Vec<NoteType>)> {
        let named = std::mem::take(&mut self.types).all.into_iter().zip(&self.configured);
        let types = named.map(|(seen, &configured)| NoteType { name: seen.name, configured });
        let mut types: Vec<(usize, NoteType)> = types.enumerate().collect();
        types[1..].sort_by(|a, b| a.1.name.cmp(&b.1.name));
        let sorted: HashMap<usize, usize> =
            types.iter().enumerate().map(|(new, (old, _))| (*old, new)).collect();
        let mut rows: HashMap<usize, Vec<(usize, Vec<Row>)>> = HashMap::default();
        for ((query, position), survivors) in std::mem::take(&mut self.survivors) {
            rows.entry(query)
                .or_default()
                .push((sorted[&position], survivors.finish(self.options.k)));
        }
        let queries = self.current.judged()?.into_iter().map(|(position, query)| {
            Query::new(query.ideal.clone(), rows.remove(&position).unwrap_or_default())
        });
        Ok((queries.collect(), types.into_iter().map(|(_, note_type)| note_type).collect()))
    }

    /// Runs the search.
    pub fn finish(mut self, interrupt: Interrupt) -> Result<Value> {
        // The search copies the rows at most once, and keeps less than that for queries and types.
        memory::room_for(2 * self.current.bytes())?;
        let (queries, types) = self.take_queries()?;
        if queries.len() < LEAST_QUERIES {
            return Err(too_few_queries(queries.len()));
        }
        let Self { options, start, .. } = &self;
        let mut search = Search::new(&queries, &types, start, options, interrupt);
        let fitted = search.run();

        let fades: Vec<_> = fitted.iter().map(|settings| search.fades(&settings.fading)).collect();
        let mut trial = Trial::new(options.k, options.metric);
        let mut held_out = |alpha: Option<f64>| -> Vec<Metrics> {
            let measure = |(at, query): (usize, &Query)| {
                let mix = fitted[at % FOLDS].mix;
                let mix = Mix { alpha: alpha.unwrap_or(mix.alpha), ..mix };
                interrupt();
                trial.rank(query, &fades[at % FOLDS], mix).metrics(&query.ideal)
            };
            queries.iter().enumerate().map(measure).collect()
        };
        let (mut tuned, similarity) = (held_out(None), held_out(Some(1.0)));
        let current = self.current.metrics()?;
        let gain = |better: &[Metrics], worse: &[Metrics]| {
            let mut gain = Moments::default();
            better.iter().zip(worse).for_each(|(better, worse)| {
                gain.add(better[options.metric as usize] - worse[options.metric as usize])
            });
            gain
        };

        let best = gain(&tuned, &similarity);
        let (low, high) = best.interval();
        let time_helps = low > 0.0;
        let mut policy = search.policy(&fitted[FOLDS])?;
        let verdict = if time_helps {
            "Time helps"
        } else if options.holds(Setting::Alpha) {
            "Time does not clearly help, but alpha is held fixed"
        } else {
            policy = start.clone();
            policy.mix.alpha = 1.0;
            tuned.clone_from(&similarity);
            "Time does not clearly help, so this policy ranks by similarity alone"
        };
        let metric = options.metric.word();
        Ok(json!({
            "policy": policy.to_json()?,
            "time_helps": time_helps,
            "message": format!(
                "{verdict}. Against similarity alone, the best blend changes {metric}@{} by {:+.3} (95% interval {low:+.3} to {high:+.3}) on held-out queries.",
                options.k,
                best.mean()
            ),
            "queries": queries.len(),
            "metric": metric,
            "k": options.k,
            "tuned": metrics::means(&tuned),
            "current": metrics::means(&current),
            "similarity": metrics::means(&similarity),
            "gain_over_current": gain(&tuned, &current).to_json(),
            "gain_over_similarity": gain(&tuned, &similarity).to_json(),
        }))
    }
}

pub fn too_few_queries(judged: usize) -> Error {
    Error::invalid(
        format!(
            "too few judged queries: {judged} have a row with a grade above 0, and tuning needs {LEAST_QUERIES}"
        ),
        "Give each query's relevant rows a positive grade, and check that the join keeps them. A few hundred queries give a reliable result.",
    )
}
