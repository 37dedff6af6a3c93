//! What `decay_check` cannot do in SQL.

use rank::Result;
use rank::name::fold;

use crate::pg::call::{Call, export};

export! {
    "decay_is_near_miss" => is_near_miss,
}

/// Longer names are compared by their starts, since the distance takes quadratic time.
const MAX_CHARACTERS: usize = 100;

/// Whether two names differ by no more than a slip of the keyboard.
pub fn is_near_miss(call: &Call) -> Result<bool> {
    let name = |position| -> Result<String> {
        Ok(fold(&call.required(position, "name")?.text())
            .unwrap_or_default()
            .chars()
            .take(MAX_CHARACTERS)
            .collect::<String>())
    };
    let (a, b): (String, String) = (name(0)?, name(1)?);
    let slips = if a.len().min(b.len()) < 8 { 1 } else { 2 };
    // "level 1" is no slip for "level 2".
    let digits = |name: &str| name.chars().filter(char::is_ascii_digit).collect::<String>();
    Ok(a != b && digits(&a) == digits(&b) && strsim::osa_distance(&a, &b) <= slips)
}
