//! Offers DecayScan to the planner, or tells EXPLAIN why it cannot.
//!
//! `indexes` recognises our indexes, `goal` what the query wants, and `formula` turns its sort keys
//! and filter into a tree that can be bounded. `offer` puts a plan together,
//! `hazards` turns down those that could go wrong, and `cost` prices the rest.

mod cost;
mod formula;
mod goal;
mod hazards;
pub mod indexes;
mod narrow;
mod offer;
mod refusal;

use goal::Goal;
use indexes::Layout;
use offer::Offer;

use crate::pg::executor::Provider;
use crate::pg::planner::{self, Limit, Planner, RelOptInfo};
use crate::pg::{catalog, error};
use crate::plan::{HardLimit, Spec};

pub fn install<P: Provider>() {
    planner::install::<P>(Planner { on_table: offer_paths::<P>, on_limit: bind_limit });
}

fn offer_paths<P: Provider>(table: RelOptInfo) {
    if cost::is_hopeless(table) {
        return;
    }
    let goals = Goal::all(table);
    if goals.is_empty() {
        return;
    }
    let (mut offers, mut refusals) = (Vec::new(), Vec::new());
    for (index, layout) in
        table.indexes().filter_map(|index| Some((index, Layout::of_planned(index)?)))
    {
        let mut first_refusal = None;
        // The first goal that the index can serve is the one that saves the most.
        let offer = goals.iter().find_map(|goal| {
            Offer::new(table, index, &layout, goal)
                .map_err(|refusal| _ = first_refusal.get_or_insert(refusal))
                .ok()
        });
        refusals.extend(first_refusal.map(|refusal| (index, refusal)));
        offers.extend(offer);
    }
    if offers.is_empty() && table.is_worth_a_notice() {
        for (index, refusal) in refusals {
            let (reason, hint) = refusal.explained(table);
            error::notice(
                &format!(
                    "DecayScan cannot use index \"{}\": {reason}",
                    catalog::relation_name(index.oid())
                ),
                &hint,
            );
        }
    }
    table.add_paths::<P>(&offers.iter().map(Offer::path).collect::<Vec<_>>());
}

/// Tells the scans under a LIMIT that it is all that will be read.
fn bind_limit(limit: &Limit) {
    if !limit.is_known_to_scans() {
        return;
    }
    let scans = limit.table_count();
    // Ranks of different numbers of keys do not compare.
    let mut key_counts = foldhash::HashSet::default();
    limit.amend_scans(|data| {
        let spec: Spec = data.document(0).expect("every plan has a spec");
        key_counts.insert((spec.formula.keys.len(), spec.sort_keys.len()));
    });
    let shared = (limit.scans_are_siblings && scans > 1 && key_counts.len() == 1)
        .then(|| limit.new_parameter());
    limit.amend_scans(|data| {
        let spec: Spec = data.document(0).expect("every plan has a spec");
        let (count, offset) =
            (data.keep(limit.count), limit.offset.map(|offset| data.keep(offset)));
        let ties = limit.with_ties || spec.sort_keys.len() < limit.sort_keys;
        data.attach(&HardLimit { count, offset, ties, scans, shared });
    });
}
