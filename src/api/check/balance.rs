//! Whether similarity or recency decides the ranking alone.

use rank::curve::{age_hours, is_finite};
use rank::name::fold;
use rank::score::Mix;
use rank::{Result, memory};
use tune::rounded;
use tune::searches::Outcome;

use super::{Evidence, Finding, warning};
use crate::pg::cursor::literal;

/// Recency drowns similarity when the results are seldom the nearest rows, and come from few of the
/// rows. Each of these is a pair of limits: either part may be moderate if the other is extreme.
const DROWNED: [Outcome; 2] =
    [Outcome { nearest: 0.05, freshest: 0.25 }, Outcome { nearest: 0.25, freshest: 0.04 }];
/// The fix takes the first of these under which half of the results are among the nearest.
const ALPHAS: [f64; 12] = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.96, 0.98, 0.99, 0.995, 0.999];
/// Recencies that differ by less move no row far.
const LEAST_RANGE: f64 = 0.02;

pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let finding = recency_drowns(evidence)
        .map_or_else(|| similarity_drowns(evidence), |found| Ok(Some(found)))?;
    Ok(finding.into_iter().collect())
}

/// SQL that changes one setting of the profile, and keeps the others.
fn set(evidence: &Evidence, setting: &str, value: f64) -> String {
    let (schema, profile) = (&evidence.layout.schema, &evidence.profile);
    format!(
        "SELECT {schema}.decay_apply({schema}.decay_policy({profile}) || '{{\"{setting}\": {value}}}', {profile});"
    )
}

fn recency_drowns(evidence: &Evidence) -> Option<Finding> {
    let (searches, mix) = (evidence.searches.as_ref()?, evidence.policy.mix);
    let Outcome { nearest, freshest } = searches.outcome(mix);
    if !DROWNED.iter().any(|limit| nearest < limit.nearest && freshest <= limit.freshest) {
        return None;
    }
    let is_balanced = |&alpha: &f64| searches.outcome(Mix { alpha, ..mix }).nearest >= 0.5;
    let alpha =
        ALPHAS.into_iter().filter(|&alpha| alpha > mix.alpha).find(is_balanced).unwrap_or(1.0);
    let finding = format!(
        "recency drowns similarity: in sample searches, it left only {:.0}% of the ten most similar rows in the top ten, \
         and nine results in ten came from the freshest {}% of the rows. Raise alpha, or let decay_suggest fit all the settings",
        100.0 * nearest,
        (100.0 * freshest).ceil()
    );
    Some(warning(
        finding,
        format!("{} /* or apply what decay_suggest gives */", set(evidence, "alpha", alpha)),
    ))
}

fn similarity_drowns(evidence: &Evidence) -> Result<Option<Finding>> {
    let Evidence { layout, sample, policy, fades, now, .. } = evidence;
    let dated = sample.rows.iter().filter(|row| is_finite(row.time));
    let rows = dated.map(|row| (age_hours(Some(row.time), *now), fades[row.note_type as usize]));
    let sorted = |values: &mut dyn Iterator<Item = f64>| {
        let mut values = memory::collect(values)?;
        values.sort_unstable_by(f64::total_cmp);
        Result::Ok(values)
    };
    let ages = sorted(&mut rows.clone().map(|row| row.0))?;
    let recencies = sorted(&mut rows.clone().map(|(age, fade)| fade.recency(age)))?;
    let half_lives =
        sorted(&mut rows.map(|row| row.1.half_life_hours).filter(|hours| hours.is_finite()))?;
    let range = |values: &[f64]| values[values.len() - 1] - values[0];
    if policy.mix.alpha == 1.0
        || half_lives.is_empty()
        || range(&ages) == 0.0
        || range(&recencies) >= LEAST_RANGE
    {
        return Ok(None);
    }

    // The typical half-life becomes the age of the newest tenth. Only this table's types change.
    let hours = ages[ages.len() / 10].max(range(&ages) / 10.0);
    let factor = rounded(hours / half_lives[half_lives.len() / 2]);
    let folded: foldhash::HashSet<&str> =
        sample.types.all.iter().map(|seen| seen.folded.as_str()).collect();
    let own = policy
        .types()
        .filter(|(name, _)| fold(name).is_ok_and(|name| folded.contains(name.as_str())));
    let mut names = memory::collect(own.map(|(name, _)| literal(name)))?;
    names.sort_unstable();
    let mut fix = set(evidence, "default_half_life_hours", rounded(hours));
    if !names.is_empty() {
        fix += &format!(
            " UPDATE {}.decay_half_lives SET half_life_hours = half_life_hours * {factor} WHERE note_type IN ({}) AND {};",
            layout.schema,
            names.join(", "),
            evidence.is_in_profile()
        );
    }
    let finding = "similarity drowns recency: under these half-lives all sampled rows have faded alike, or none has. \
        Rescale them, or let decay_suggest fit all the settings";
    Ok(Some(warning(finding.into(), fix)))
}
