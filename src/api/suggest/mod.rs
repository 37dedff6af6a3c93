//! `decay_suggest`, and the reading of a table that it shares with `decay_check`.

pub mod layout;
pub mod reading;

use rank::Result;
use serde_json::Value as Json;
use tune::suggest::{self, DESIGN};

use crate::pg::call::{Call, export};
use crate::pg::cursor;
use crate::pg::error::check_for_interrupts;
use layout::Layout;

export! {
    "decay_suggest" => suggest,
}

fn suggest(call: &Call) -> Result<Json> {
    let mut layout = Layout::of(call, true)?;
    // An index of current rows must not hide the replaced ones, whose lives are evidence.
    layout.predicate.take_if(|predicate| predicate.contains("superseded_at"));
    let sample = reading::read(&layout, DESIGN, None)?.sample;
    suggest::suggest(&sample, cursor::now(), &check_for_interrupts)
}
