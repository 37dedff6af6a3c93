//! Bounds the score of each index entry, and keeps those that may still win.

use quant::sketch::Probe;
use rank::bound::{Envelope, Line, recency_bound};
use rank::curve::Fade;
use rank::score::Mix;

use crate::pg::buffer::Prefetcher;
use crate::pg::node::Tid;
use crate::pg::page::{Entries, Entry, Head};
use crate::scorer::Scorer;

/// What an index entry says about its row's type.
#[derive(Clone, Copy)]
pub enum Types {
    Column { position: usize, uniform: bool },
    Fixed(Fade),
    Unknown,
}

/// A row that is worth fetching unless better ones turn up.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub row: Tid,
    pub bound: f64,
    pub estimate: f64,
}

pub struct Sieve {
    pub mix: Mix,
    scorer: Scorer,
    types: Types,
    /// Covers every fade of the policy.
    envelope: Envelope,
    /// The query, and similarity as a function of closeness to it.
    probe: Option<(Probe, Line)>,
    /// The filter rejects rows that are less close.
    floor: f64,
    /// The score that a row must reach.
    pub least: f64,
    pub candidates: Vec<Candidate>,
    pub entries_read: usize,
}

impl Sieve {
    pub fn new(
        mix: Mix,
        scorer: Scorer,
        types: Types,
        probe: Option<(Probe, Line)>,
        floor: f64,
    ) -> Self {
        let envelope =
            scorer.policy.types().map(|(_, fade)| fade).chain([scorer.policy.default]).collect();
        Self {
            mix,
            scorer,
            types,
            envelope,
            probe,
            floor,
            least: f64::NEG_INFINITY,
            candidates: Vec::new(),
            entries_read: 0,
        }
    }

    /// How entries with this very head fade, if that is known.
    pub fn fade(&mut self, head: &Head) -> Option<Fade> {
        match self.types {
            Types::Column { position, .. } => Some(self.scorer.fade(head.value(position))),
            Types::Fixed(fade) => Some(fade),
            Types::Unknown => None,
        }
    }

    /// How all entries that sort as equal to this head fade, if that is known.
    pub fn group_fade(&mut self, head: &Head) -> Option<Fade> {
        self.fade(head).filter(|_| !matches!(self.types, Types::Column { uniform: false, .. }))
    }

    /// No note that fades so, and is this old or older, is more recent.
    #[inline]
    pub fn recency(&self, fade: Option<&Fade>, age_hours: f64) -> f64 {
        fade.map_or_else(|| self.envelope.recency(age_hours), |fade| recency_bound(fade, age_hours))
    }

    /// Whether a row with at most this similarity and recency can matter.
    #[inline]
    pub fn may_win(&self, sim: f64, recency: f64) -> bool {
        self.mix.score(sim, recency) >= self.least
    }

    /// A row that is less close cannot matter, if its recency is at most this.
    pub fn least_closeness(&self, recency: f64) -> f64 {
        let needed = |(_, line): &(Probe, Line)| {
            line.least_closeness(self.mix.least_similarity(self.least, recency))
        };
        self.probe.as_ref().map_or(f64::NEG_INFINITY, needed).max(self.floor)
    }

    /// Passes over entries that fit `head` and are plainly less close than `least_closeness`, and
    /// returns the next other one. Each entry prefetches its share of the page ahead.
    #[inline]
    pub fn screen<'a>(
        &mut self,
        head: &Head,
        source: &mut (Entries<'a>, Prefetcher),
        least_closeness: f64,
    ) -> Option<Entry<'a>> {
        let Some((probe, _)) = &self.probe else { return source.0.next() };
        let before = source.0.left();
        let survivor = probe.screen(
            least_closeness,
            source,
            #[inline(always)]
            move |(entries, ahead)| {
                let entry = entries.next()?;
                ahead.step();
                Some((entry, if head.fits(entry) { head.sketch(entry) } else { None }))
            },
        );
        self.entries_read += before - source.0.left() - usize::from(survivor.is_some());
        survivor
    }

    /// Keeps an entry's rows if they may win. NaN is under no floor: SQL takes it for the largest number.
    pub fn offer(&mut self, head: &Head, entry: Entry, recency: f64) {
        if !self.may_win(1.0, recency) {
            return;
        }
        self.entries_read += 1;
        let sketch = head.sketch(entry);
        let reading =
            self.probe.as_ref().zip(sketch).and_then(|((probe, _), sketch)| probe.read(sketch));
        let (bound, estimate) = match self.probe.as_ref().zip(reading) {
            Some(((probe, line), reading)) => {
                let closeness = probe.bound(reading);
                if closeness < self.floor {
                    return;
                }
                (line.at(closeness), line.at(probe.estimate(reading)))
            }
            None if sketch.is_some() => (1.0, 1.0),
            None => (f64::NAN, f64::NAN),
        };
        let [bound, estimate] = [bound, estimate].map(|sim| self.mix.score(sim, recency));
        if bound >= self.least {
            self.candidates.extend(entry.rows().map(|row| Candidate { row, bound, estimate }));
        }
    }
}
