//! Bounds the score of each index entry, and keeps those that may still win.

use rank::bound::{Envelope, Line, recency_bound};
use rank::curve::Fade;
use rank::score::Mix;
use rank::sketch::{Probe, Reading};

use crate::pg::node::Tid;
use crate::pg::page::{Entry, Head};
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
    /// Functions of closeness, each with the value that the filter wants it to reach.
    floors: Vec<(Line, f64)>,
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
        floors: Vec<(Line, f64)>,
    ) -> Self {
        let envelope =
            scorer.policy.types().map(|(_, fade)| fade).chain([scorer.policy.default]).collect();
        Self {
            mix,
            scorer,
            types,
            envelope,
            probe,
            floors,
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

    /// Judges an entry whose recency is at most `recency`. Most fail on that alone, and the rest
    /// get a closer look with their own fade and age.
    #[inline]
    pub fn offer(
        &mut self,
        head: &Head,
        entry: Entry,
        recency: f64,
        fade: Option<&Fade>,
        age_hours: impl FnOnce() -> f64,
    ) {
        self.entries_read += 1;
        let sketch = head.sketch(entry);
        let reading =
            self.probe.as_ref().zip(sketch).and_then(|((probe, _), sketch)| probe.read(sketch));
        if let Some(((probe, line), reading)) = self.probe.as_ref().zip(reading) {
            let closeness = probe.rough_bound(reading);
            if !self.may_win(line.at(closeness), recency) || self.fails_a_floor(closeness) {
                return;
            }
        }
        self.look_closer(entry, sketch.is_some(), reading, self.recency(fade, age_hours()));
    }

    #[inline(never)]
    fn look_closer(
        &mut self,
        entry: Entry,
        has_vector: bool,
        reading: Option<Reading>,
        recency: f64,
    ) {
        let (bound, estimate) = match self.probe.as_ref().zip(reading) {
            Some(((probe, line), reading)) => {
                let closeness = probe.bound(reading);
                if self.fails_a_floor(closeness) {
                    return;
                }
                (line.at(closeness), line.at(probe.estimate(reading)))
            }
            None if has_vector => (1.0, 1.0),
            None => (f64::NAN, f64::NAN),
        };
        let [bound, estimate] = [bound, estimate].map(|sim| self.mix.score(sim, recency));
        if bound >= self.least {
            self.candidates.extend(entry.rows().map(|row| Candidate { row, bound, estimate }));
        }
    }

    /// NaN fails no floor, since SQL takes it for the largest number.
    #[inline]
    fn fails_a_floor(&self, closeness: f64) -> bool {
        self.floors.iter().any(|(line, floor)| line.at(closeness) < *floor)
    }
}
