//! Whether the profile's types are those of the rows.

use foldhash::HashSet;
use rank::error::excerpt;
use rank::name::{Keyword, fold};
use rank::{Result, memory};

use super::{Evidence, Finding, info, warning};
use crate::pg::call::{Call, export};
use crate::pg::cursor::literal;
use crate::pg::error::check_for_interrupts;

export! {
    "decay_is_near_miss" => is_near_miss_in_sql,
}

/// How many types of each kind are listed.
const MAX_LISTED: usize = 50;
/// Longer names are compared by their starts, since the distance takes quadratic time.
const MAX_CHARACTERS: usize = 100;

pub fn findings(evidence: &Evidence) -> Result<Vec<Finding>> {
    let Evidence { layout, sample, policy, profile, .. } = evidence;
    if layout.note_type.is_none() || sample.rows.is_empty() {
        return Ok(Vec::new());
    }
    let counts = sample.types.by_count(sample.rows.iter().map(|row| row.note_type as usize))?;
    let seen = counts.iter().map(|&(number, _)| &sample.types.all[number]);
    let mut configured = memory::collect(
        policy.types().map(|(name, fade)| (name, fold(name).unwrap_or_default(), fade)),
    )?;
    configured.sort_unstable_by_key(|entry| entry.0);
    let mut in_use = HashSet::default();
    in_use.try_reserve(counts.len() + MAX_LISTED)?;
    in_use.extend(seen.clone().map(|seen| &seen.folded));

    let table = format!("{}.decay_half_lives", layout.schema);
    let mut findings = Vec::new();
    for seen in seen.filter(|seen| policy.configured(&seen.folded).is_none()).take(MAX_LISTED) {
        let near = configured.iter().find(|entry| is_near_miss(&seen.folded, &entry.1));
        let fade = near.map_or(policy.default, |near| near.2);
        let fix = format!(
            "INSERT INTO {table} (note_type, half_life_hours, curve, grace_hours, min_recency, profile) VALUES ({}, '{}', '{}', {}, {}, {profile});",
            literal(&seen.name),
            fade.half_life_hours,
            fade.curve.word(),
            fade.grace_hours,
            fade.min_recency
        );
        let start = format!("type \"{}\" has no half-life", excerpt(&seen.name));
        in_use.extend(near.map(|near| &near.1));
        findings.push(match near {
            Some(near) => {
                warning(format!("{start}, but \"{}\" has: one may be a typo", excerpt(near.0)), fix)
            }
            None => info(
                format!("{start}, and fades at the default of {} hours", fade.half_life_hours),
                fix,
            ),
        });
    }
    for (name, ..) in configured.iter().filter(|entry| !in_use.contains(&entry.1)).take(MAX_LISTED)
    {
        findings.push(info(
            format!(
                "type \"{}\" is configured, but no sampled row has it: another table may",
                excerpt(name)
            ),
            format!(
                "SELECT * FROM {table} WHERE note_type = {} AND {};",
                literal(name),
                evidence.is_in_profile()
            ),
        ));
    }
    Ok(findings)
}

/// Whether two folded names differ by no more than a slip of the keyboard.
fn is_near_miss(a: &str, b: &str) -> bool {
    check_for_interrupts();
    let [a, b] = [a, b].map(|name| name.chars().take(MAX_CHARACTERS).collect::<String>());
    let slips = if a.len().min(b.len()) < 8 { 1 } else { 2 };
    // "level 1" is no slip for "level 2".
    let digits = |name: &str| name.chars().filter(char::is_ascii_digit).collect::<String>();
    a != b && digits(&a) == digits(&b) && strsim::osa_distance(&a, &b) <= slips
}

/// The `decay_check` of 0.1.0 calls this.
fn is_near_miss_in_sql(call: &Call) -> Result<bool> {
    let name = |position| fold(&call.required(position, "name")?.text());
    Ok(is_near_miss(&name(0)?, &name(1)?))
}
