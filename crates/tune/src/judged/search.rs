//! Searches for the settings that rank a set of queries best.
//!
//! A grid over alpha, blend, curve and one shared half-life comes first. Then two steps take turns
//! until neither gains: each type with clear evidence gets a half-life of its own, and a small grid
//! moves alpha, curve and all half-lives together.

use super::options::{Options, Setting};
use super::trial::{Query, Trial};
use crate::statistics::Moments;
use crate::{Interrupt, rounded};
use rank::Result;
use rank::curve::{Curve, Fade};
use rank::name::Keyword;
use rank::policy::Policy;
use rank::score::{Blend, Mix};

pub const FOLDS: usize = 5;
const ALPHAS: [f64; 14] =
    [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96, 0.98];
/// A lower alpha with longer half-lives can rank much alike, so the scales reach far.
const SCALES: [f64; 9] = [0.0625, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 4.0, 16.0];
/// How far one turn moves alpha, in places of that list.
const ALPHA_STEPS: usize = 3;
const MAX_TURNS: usize = 6;
/// What must be gained for each query by a turn, by another curve than `exp`, and by each 0.1
/// that alpha moves from its start.
const LEAST_GAIN: f64 = 0.001;
/// A type is tried on its own if it has rows in this many queries, and is among so many commonest.
const LEAST_EVIDENCE: usize = 8;
const MAX_TRIED_TYPES: usize = 100;

/// A note type that the rows have. Position 0 is for rows with none.
pub struct NoteType {
    pub name: String,
    /// What the starting profile says of it.
    pub configured: Option<Fade>,
}

/// How every type fades.
#[derive(Clone)]
pub struct Fading {
    /// `None` leaves each type the curve that it started with.
    curve: Option<Curve>,
    shared_hours: f64,
    own_hours: Vec<Option<f64>>,
}

#[derive(Clone)]
pub struct Settings {
    pub mix: Mix,
    pub fading: Fading,
}

pub struct Search<'a> {
    queries: &'a [Query],
    types: &'a [NoteType],
    start: &'a Policy,
    options: &'a Options,
    mixes: Vec<Mix>,
    curves: Vec<Option<Curve>>,
    half_lives: Vec<f64>,
    trial: Trial,
    interrupt: Interrupt<'a>,
}

impl<'a> Search<'a> {
    pub fn new(
        queries: &'a [Query],
        types: &'a [NoteType],
        start: &'a Policy,
        options: &'a Options,
        interrupt: Interrupt<'a>,
    ) -> Self {
        fn choices<T>(held: bool, start: T, all: impl IntoIterator<Item = T>) -> Vec<T> {
            if held { vec![start] } else { all.into_iter().collect() }
        }
        let alphas = choices(options.holds(Setting::Alpha), start.mix.alpha, ALPHAS);
        let blends = choices(
            options.holds(Setting::Blend),
            start.mix.blend,
            Blend::WORDS.iter().map(|word| word.1),
        );
        Self {
            mixes: blends
                .iter()
                .flat_map(|&blend| alphas.iter().map(move |&alpha| Mix { alpha, blend }))
                .collect(),
            curves: choices(
                options.holds(Setting::Curve) || options.holds(Setting::Types),
                None,
                Curve::WORDS.iter().map(|word| Some(word.1)),
            ),
            half_lives: half_lives(queries),
            trial: Trial::new(options.k, options.metric),
            queries,
            types,
            start,
            options,
            interrupt,
        }
    }

    /// For each fold, the best settings for the queries outside it; then those for all queries.
    pub fn run(&mut self) -> Vec<Settings> {
        let held = [self.start.default.half_life_hours];
        let shared = if self.options.holds(Setting::DefaultHalfLife) {
            &held
        } else {
            self.half_lives.as_slice()
        };
        let fading = |&curve: &Option<Curve>, &shared_hours: &f64| Fading {
            curve,
            shared_hours,
            own_hours: vec![None; self.types.len()],
        };
        let grid: Vec<Fading> = self
            .curves
            .iter()
            .flat_map(|curve| shared.iter().map(move |hours| fading(curve, hours)))
            .collect();
        let mixes = self.mixes.clone();
        let totals = self.totals(&grid, &mixes, None);
        // No small step leads from one blend's best settings to the other's, so each gets a start.
        let blends: Vec<Blend> =
            self.mixes.chunk_by(|a, b| a.blend == b.blend).map(|run| run[0].blend).collect();
        let fit = |fold: usize| {
            let fits = blends
                .iter()
                .map(|&blend| self.refine(self.best(&grid, &mixes, &totals, blend, fold), fold));
            fits.reduce(|first, second| if second.1 > first.1 { second } else { first })
                .expect("there is a blend")
                .0
        };
        (0..=FOLDS).map(fit).collect()
    }

    fn refine(
        &mut self,
        (mut settings, mut total): (Settings, f64),
        fold: usize,
    ) -> (Settings, f64) {
        for _ in 0..MAX_TURNS {
            self.fit_types(&mut settings, fold);
            if settings.fading.own_hours.iter().all(Option::is_none) {
                break;
            }
            let variants = self.curves.iter().flat_map(|&curve| {
                SCALES.map(|factor| self.scaled(&settings.fading, curve, factor))
            });
            let variants: Vec<Fading> = variants.collect();
            let mixes = self.mixes_near(settings.mix);
            let totals = self.totals(&variants, &mixes, Some(fold));
            let before = total;
            (settings, total) = self.best(&variants, &mixes, &totals, settings.mix.blend, fold);
            if total < before + LEAST_GAIN * self.queries.len() as f64 {
                break;
            }
        }
        (settings, total)
    }

    fn mixes_near(&self, mix: Mix) -> Vec<Mix> {
        let at = self.mixes.iter().position(|&other| other == mix).unwrap_or(0);
        let near =
            self.mixes.iter().take(at + ALPHA_STEPS + 1).skip(at.saturating_sub(ALPHA_STEPS));
        near.filter(|other| other.blend == mix.blend).copied().collect()
    }

    fn scaled(&self, fading: &Fading, curve: Option<Curve>, factor: f64) -> Fading {
        let held = self.options.holds(Setting::DefaultHalfLife);
        Fading {
            curve,
            shared_hours: if held {
                fading.shared_hours
            } else {
                rounded(fading.shared_hours * factor)
            },
            own_hours: fading
                .own_hours
                .iter()
                .map(|hours| hours.map(|hours| rounded(hours * factor)))
                .collect(),
        }
    }

    /// How each type fades. Grace and floor stay as they started.
    pub fn fades(&self, fading: &Fading) -> Vec<Fade> {
        let fade = |(position, note_type): (usize, &NoteType)| match note_type.configured {
            Some(configured) if self.options.holds(Setting::Types) => configured,
            configured => {
                let start = configured.unwrap_or(self.start.default);
                let is_free = position > 0 || self.options.has_default_curve;
                let curve = fading.curve.filter(|_| is_free).unwrap_or(start.curve);
                Fade {
                    half_life_hours: fading.own_hours[position].unwrap_or(fading.shared_hours),
                    curve,
                    ..start
                }
            }
        };
        self.types.iter().enumerate().map(fade).collect()
    }

    fn training(&self, fold: Option<usize>) -> impl Iterator<Item = (usize, &'a Query)> + use<'a> {
        self.queries
            .iter()
            .enumerate()
            .map(|(at, query)| (at % FOLDS, query))
            .filter(move |(own, _)| Some(*own) != fold)
    }

    /// The metric's sum within each fold but `except`, for each fading with each mix.
    fn totals(
        &mut self,
        fadings: &[Fading],
        mixes: &[Mix],
        except: Option<usize>,
    ) -> Vec<[f64; FOLDS]> {
        let mut totals = vec![[0.0; FOLDS]; fadings.len() * mixes.len()];
        let all_fades: Vec<Vec<Fade>> = fadings.iter().map(|fading| self.fades(fading)).collect();
        for (fold, query) in self.training(except) {
            for (fades, totals) in all_fades.iter().zip(totals.chunks_mut(mixes.len())) {
                (self.interrupt)();
                let values = self.trial.measure(query, fades, mixes);
                totals.iter_mut().zip(values).for_each(|(total, value)| total[fold] += value);
            }
        }
        totals
    }

    /// The best settings with one blend outside `fold`, and their total.
    fn best(
        &self,
        fadings: &[Fading],
        mixes: &[Mix],
        totals: &[[f64; FOLDS]],
        blend: Blend,
        fold: usize,
    ) -> (Settings, f64) {
        let handicap = LEAST_GAIN * self.queries.len() as f64;
        let values = totals.iter().enumerate().map(|(at, total)| {
            if mixes[at % mixes.len()].blend != blend {
                return f64::NEG_INFINITY;
            }
            let unusual = fadings[at / mixes.len()].curve.is_some_and(|curve| curve != Curve::Exp);
            let departure = f64::from(unusual)
                + 10.0 * (mixes[at % mixes.len()].alpha - self.start.mix.alpha).abs();
            (0..FOLDS).filter(|&other| other != fold).map(|other| total[other]).sum::<f64>()
                - handicap * departure
        });
        let values: Vec<f64> = values.collect();
        // Of equals, the middle one is the furthest from where the metric drops.
        let best = highest(&values);
        let at = best[best.len() / 2];
        (
            Settings { mix: mixes[at % mixes.len()], fading: fadings[at / mixes.len()].clone() },
            values[at],
        )
    }

    /// Tries other half-lives for each type in turn.
    fn fit_types(&mut self, settings: &mut Settings, fold: usize) {
        // A type that is never relevant counts too: it gains by fading out of the way.
        let mut evidence = vec![0; self.types.len()];
        for &position in self.training(Some(fold)).flat_map(|(_, query)| &query.types) {
            evidence[position] += usize::from(!self.options.holds(Setting::Types));
        }
        let mut positions: Vec<usize> = (1..self.types.len())
            .filter(|&position| evidence[position] >= LEAST_EVIDENCE)
            .collect();
        positions.sort_by_key(|&position| std::cmp::Reverse(evidence[position]));
        positions.truncate(MAX_TRIED_TYPES);
        // The more types are tried, the clearer a gain must be to be more than luck.
        let clear = (2.0 * (positions.len() as f64 + 2.0).ln()).sqrt() + 0.5;
        for position in positions {
            let (choices, gains) = self.try_half_lives(settings, position, fold);
            // Of equals, the one nearest to the shared half-life claims the least.
            let best = highest(&gains.iter().map(Moments::mean).collect::<Vec<_>>());
            let at = best
                .iter()
                .copied()
                .find(|&at| choices[at] >= settings.fading.shared_hours)
                .unwrap_or(best[best.len() - 1]);
            let own = &mut settings.fading.own_hours[position];
            if own.is_some() || gains[at].mean() > (clear * gains[at].standard_error()).max(1e-12) {
                *own = Some(choices[at]);
            }
        }
    }

    /// Half-lives for one type, and what each would gain.
    fn try_half_lives(
        &mut self,
        settings: &Settings,
        position: usize,
        fold: usize,
    ) -> (Vec<f64>, Vec<Moments>) {
        let mut fades = self.fades(&settings.fading);
        let current = fades[position];
        let mut choices = self.half_lives.clone();
        choices.extend([0.7, 1.0, 1.4].map(|factor| rounded(current.half_life_hours * factor)));
        choices.sort_by(f64::total_cmp);
        choices.dedup();
        let mut gains = vec![Moments::default(); choices.len()];
        for (_, query) in self.training(Some(fold)).filter(|(_, query)| query.has_type(position)) {
            (self.interrupt)();
            let Some(query) = self.trial.narrowed(query, &fades, settings.mix, position) else {
                gains.iter_mut().for_each(|gain| gain.add(0.0));
                continue;
            };
            let mut measure = |half_life_hours: f64| -> f64 {
                fades[position].half_life_hours = half_life_hours;
                self.trial.measure(&query, &fades, &[settings.mix]).sum()
            };
            let before = measure(current.half_life_hours);
            choices
                .iter()
                .zip(&mut gains)
                .for_each(|(&hours, gain)| gain.add(measure(hours) - before));
        }
        (choices, gains)
    }

    /// The settings as a policy. Types that the rows lack stay as they started.
    pub fn policy(&self, settings: &Settings) -> Result<Policy> {
        let mut policy = self.start.clone();
        policy.mix = settings.mix;
        let fades = self.fades(&settings.fading);
        policy.default = fades[0];
        for (note_type, fade) in self.types.iter().zip(fades).skip(1) {
            if note_type.configured.is_some() || fade != policy.default {
                policy.set_type(&note_type.name, fade)?;
            }
        }
        Ok(policy)
    }
}

/// The positions that share the highest value.
fn highest(values: &[f64]) -> Vec<usize> {
    let highest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    (0..values.len()).filter(|&at| values[at] >= highest - 1e-9).collect()
}

/// Doublings of a day that span the ages of the rows, and infinity.
fn half_lives(queries: &[Query]) -> Vec<f64> {
    let ages = queries.iter().flat_map(Query::ages);
    let mut ages: Vec<f32> =
        ages.map(|age| age as f32).filter(|age| *age > 0.0 && age.is_finite()).collect();
    let mut doublings = |share: f64| match ages.len() {
        0 => 0,
        count => (*ages.select_nth_unstable_by((count as f64 * share) as usize, f32::total_cmp).1
            / 24.0)
            .log2()
            .round() as i32,
    };
    let (shortest, longest) = (doublings(0.005).max(-16) - 1, doublings(0.995) + 2);
    (shortest..=longest)
        .map(|doublings| rounded(24.0 * 2f64.powi(doublings)))
        .chain([f64::INFINITY])
        .collect()
}
