//! Fits a policy to the notes alone.
//!
//! A note is much like a question about what it is about. If the most similar earlier note tends to
//! be a recent one, then so is the answer to a real question, and the size of that effect says what
//! recency is worth in similarity.

mod fit;
mod lives;
mod nearest;
#[cfg(test)]
mod tests;

use rank::Result;
use rank::curve::{Micros, is_finite};
use rank::error::excerpt;
use rank::policy::Policy;
use serde_json::{Value, json};

use crate::sample::{Design, Sample};
use crate::{Interrupt, rounded};
use fit::{CLEAR_GAIN, Fit, fade};
use lives::Survival;
use nearest::{LEAST_NOTES, Observations};

/// 24,000 vectors take about a second to compare with the queries, at 384 dimensions.
pub const DESIGN: Design =
    Design { rows: 2_000_000, notes: 24_000, least_tenant_rows: LEAST_NOTES, follows_time: true };
/// Only the commonest types have enough notes to show a half-life of their own.
const MAX_TYPES: usize = 16;
/// A gain this large for each query is a strong effect, and not a slight one in a large sample.
const STRONG_GAIN: f64 = 0.05;
/// With fewer queries, even a strong effect would not be clear.
const ENOUGH_QUERIES: usize = (CLEAR_GAIN / STRONG_GAIN) as usize;

/// The median lives of versions.
struct Lives {
    ended: usize,
    shared_hours: f64,
    /// For each tried type.
    own_hours: Vec<Option<f64>>,
}

impl Lives {
    fn of(
        sample: &Sample,
        types: &[usize],
        now: Micros,
        interrupt: Interrupt,
    ) -> Result<Option<Self>> {
        if sample.rows.iter().all(|row| row.end > now) {
            return Ok(None);
        }
        // A table that is no longer written shows no ends after its last write.
        let moments = sample.rows.iter().flat_map(|row| [row.time, row.end]);
        let until = moments.filter(|&time| time <= now).max().unwrap_or(now);
        let all = Survival::of(sample.rows.iter(), until)?;
        let Some(shared_hours) = all.median() else { return Ok(None) };
        let own = |&number: &usize| {
            interrupt();
            let rows = sample.rows.iter().filter(|row| row.note_type as usize == number);
            Ok(Survival::of(rows, until)?.own_median(shared_hours))
        };
        let own_hours = types.iter().map(own).collect::<Result<_>>()?;
        Ok(Some(Self { ended: all.ended(), shared_hours, own_hours }))
    }
}

/// The report of `decay_suggest`.
pub fn suggest(sample: &Sample, now: Micros, interrupt: Interrupt) -> Result<Value> {
    let counts =
        sample.types.by_count(sample.notes.iter().map(|note| note.row.note_type as usize))?;
    let types: Vec<usize> = counts.iter().take(MAX_TYPES).map(|&(number, _)| number).collect();
    let Observations { all, beyond_bursts, turns } =
        nearest::observe(&sample.groups(), &types, interrupt)?;
    let queries = all.len();

    // Whether time helps is decided without bursts. So is the half-life. Only where time
    // does a lot are they believed too, and add to the strength.
    let test = Fit::best(&beyond_bursts, interrupt);
    let is_clear = test.gain > CLEAR_GAIN;
    let is_strong = is_clear && test.gain > STRONG_GAIN * queries as f64;
    // People pick a topic up where they left it, and still ask about what they said long before.
    let is_conversation = 2 * turns > queries;
    let time_helps = is_strong || is_clear && !is_conversation;
    let observations = if is_strong { &all } else { &beyond_bursts };
    let mut fit = if is_strong { Fit::with_half_life(&all, test.half_life_hours) } else { test };

    // The lives of versions say directly how long a note stays true, unless the notes contradict it.
    let lives = Lives::of(sample, &types, now, interrupt)?.filter(|lives| {
        let by_lives = Fit::with_half_life(observations, lives.shared_hours);
        let is_believed = !time_helps || by_lives.gain > CLEAR_GAIN;
        fit = if is_believed { by_lives } else { fit };
        is_believed
    });

    let mut policy = Policy::default();
    policy.mix.alpha = 1.0;
    let mut message = if time_helps {
        // One standard deviation of similarity is taken to be worth a factor of e in the odds.
        let deviation =
            observations.iter().map(|seen| seen.deviation).sum::<f64>() / queries as f64;
        policy.mix.alpha = rounded(1.0 / (1.0 + fit.strength * deviation)).min(0.999);
        vec![format!(
            "Time helps, and the evidence is {}. For {queries} sampled notes, a new note was {} times as likely as an old one to be the most similar. Recency halves after {}.",
            if is_strong { "strong" } else { "clear, though the effect is slight" },
            rounded(fit.strength.exp()),
            duration(fit.half_life_hours)
        )]
    } else if is_clear {
        vec![format!(
            "Time does not clearly help, so this policy ranks by similarity alone. Of {queries} sampled notes, {turns} look like turns of a conversation. Topics carry over a little from one session to the next, which is no sign that older sessions are out of date."
        )]
    } else if queries < ENOUGH_QUERIES {
        vec![format!(
            "There is too little data to tell whether time helps, so this policy ranks by similarity alone. Only {queries} notes could be compared with {} earlier ones of their tenant, and about {ENOUGH_QUERIES} are needed. Notes that share a time or a session do not count as earlier. Ask again when there are more.",
            LEAST_NOTES - 1
        )]
    } else {
        vec![format!(
            "Time does not clearly help, so this policy ranks by similarity alone. For {queries} sampled notes, the most similar earlier note was recent no more often than chance allows. So many would have shown a strong effect."
        )]
    };
    if let Some(lives) = &lives {
        message.push(format!(
            "The half-life is the median life of a version, {}, from {} that were replaced.",
            duration(lives.shared_hours),
            lives.ended
        ));
    }
    if time_helps || lives.is_some() {
        policy.default = fade(fit.half_life_hours);
        for (class, &number) in types.iter().enumerate() {
            interrupt();
            let own_hours = match &lives {
                Some(lives) => lives.own_hours[class],
                None => test.own_half_life(&beyond_bursts, class),
            };
            let (Some(hours), name) = (own_hours, &sample.types.all[number].name) else { continue };
            policy.add_type(name, fade(hours))?;
            message.push(format!(
                "Type \"{}\" clearly differs, with a half-life of {}.",
                excerpt(name),
                duration(hours)
            ));
        }
    }
    let unusable = sample.rows.iter().filter(|row| !is_finite(row.time) || !row.has_vector).count();
    if unusable > 0 {
        message.push(format!(
            "{unusable} of {} rows have no time or no vector, and were left out.",
            sample.rows.len()
        ));
    }
    if queries >= ENOUGH_QUERIES || time_helps {
        message.push("This shows how topics cluster in time, not what people ask: with judged queries, decay_tune is surer.".into());
    }
    Ok(json!({"policy": policy.to_json()?, "time_helps": time_helps, "message": message.join(" ")}))
}

/// Hours, in the largest unit of which there are at least two.
fn duration(hours: f64) -> String {
    let units = [("years", 8766.0), ("days", 24.0), ("hours", 1.0), ("minutes", 1.0 / 60.0)];
    let (unit, size) = units
        .into_iter()
        .find(|(_, size)| hours >= 2.0 * size)
        .unwrap_or(("seconds", 1.0 / 3600.0));
    format!("{} {unit}", rounded(hours / size))
}
