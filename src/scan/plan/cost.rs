//! Prices a DecayScan in the planner's units.

use crate::pg::planner::{Estimates, Index};
use crate::pg::settings::Prices;
use crate::scan::exec::budget::{self, FIRST_BATCH};

/// Vectors of more bytes than this move to the TOAST table.
const TOAST_THRESHOLD: f64 = 2000.0;
const PAGE_BYTES: f64 = 8192.0;

pub struct Costing {
    pub prices: Prices,
    pub estimates: Estimates,
    pub index: Index,
    /// The share of the index that is within the keys and the time limits.
    pub selectivity: f64,
    pub score_cost: f64,
    pub dimensions: Option<usize>,
}

impl Costing {
    /// The start-up cost and the total one.
    pub fn costs(&self) -> (f64, f64) {
        let Self { prices, estimates, .. } = self;
        let rows = estimates.result_rows;
        let wanted = estimates.limit.unwrap_or(FIRST_BATCH as f64).min(rows);
        let sort = |kept: f64| 2.0 * prices.operator * rows * kept.max(2.0).log2();
        let ordinary = estimates.ordinary_cost + rows * self.score_cost;

        // The planner leaves out what it costs other plans to read each vector. Scaling ours by
        // the same share keeps the comparison fair.
        let vector_cost = self.vector_cost();
        let fair_share = ordinary / (ordinary + rows * vector_cost);

        let (index_pages, index_rows) = self.index.pages_and_rows();
        let entries = (index_rows * self.selectivity).max(rows);
        let fetches = budget::expected_fetches(wanted * entries / rows).min(entries);
        let scoring = self.score_cost + vector_cost;
        let row = prices.row + estimates.filter_cost_per_row;
        let walk = (index_pages * self.selectivity).ceil() * prices.sequential_page
            + entries * prices.operator
            + self.heap_cost(fetches)
            + fetches * (row + scoring * rows / entries);
        let sweep = estimates.table_pages * prices.sequential_page
            + estimates.table_rows * row
            + rows * scoring;
        // A walk turns into a sweep before it costs more. Where that is expected, the ordinary plan is as good.
        let first_rows =
            match fetches <= budget::fetches_worth_a_sweep(estimates.table_rows, rows / entries) {
                true => walk.min(sweep) * fair_share,
                false => (walk.min(sweep) * fair_share).max(1.1 * (ordinary + sort(2.0 * wanted))),
            };

        // Reading every row gains nothing. The planner prices a LIMIT on the line between the two
        // costs, so the start-up cost is the one that puts `first_rows` on it.
        let total = first_rows.max(1.1 * (ordinary + sort(rows)));
        let share = (wanted / rows).min(0.99);
        (((first_rows - share * total) / (1.0 - share)).max(0.0), total)
    }

    /// Pages get cheaper as more of the table is read, as in a bitmap scan.
    fn heap_cost(&self, fetches: f64) -> f64 {
        let (prices, pages) = (&self.prices, self.estimates.table_pages);
        let touched = (2.0 * pages * fetches / (2.0 * pages + fetches)).min(pages);
        touched
            * (prices.random_page
                - (prices.random_page - prices.sequential_page) * (touched / pages).sqrt())
    }

    fn vector_cost(&self) -> f64 {
        let (pages, rows) = self.index.pages_and_rows();
        let dimensions = self
            .dimensions
            .map_or(2.0 * (pages - 2.0).max(0.0) * PAGE_BYTES / rows, |count| count as f64);
        let bytes = 4.0 * dimensions;
        let toast = if bytes > TOAST_THRESHOLD {
            (1.0 + bytes / PAGE_BYTES) * self.prices.sequential_page
        } else {
            0.0
        };
        toast + dimensions / 32.0 * self.prices.operator
    }
}
