//! When a search is worth its cost. The unit is one fetch: reading a row by its address, and scoring it.

/// The ordinary plan would be faster than the rest of the search.
#[derive(Debug)]
pub struct GaveUp;

/// How many rows a search fetches to prove which `rows` are best, as measured on MiniLM vectors.
pub fn expected_fetches(rows: f64) -> f64 {
    40.0 + 4.0 * rows
}

#[derive(Clone, Copy)]
pub struct Budget {
    pub table_rows: f64,
    /// About how many entries the source has.
    pub entries: f64,
    /// What reading one of them costs.
    pub entry_cost: f64,
    /// What the filter adds to each row that it is applied to.
    pub filter_cost: f64,
    /// What reading a vector adds to each row that is scored.
    pub vector_cost: f64,
    /// How many rows the ordinary plan reads, if an index picks them. Otherwise it reads the table.
    pub ordinary_rows: Option<f64>,
    /// How many rows the filter's bitmap holds, once that is known.
    pub bitmap_rows: Option<f64>,
    /// Whether to get the filter's bitmap at once, and not only after many rows have failed the filter.
    pub starts_with_bitmap: bool,
}

/// What a row costs in a scan of the table, what scoring it adds, and what it costs in a bitmap scan.
const SCANNED_ROW: f64 = 0.08;
const SCORING: f64 = 0.22;
const INDEXED_ROW: f64 = 0.6;
/// What each row adds to building a bitmap and reading it.
const BITMAP_ROW: f64 = 0.08;
/// What a bitmap adds to each entry: the threshold of few rows is low, so far more entries come near it.
const ENTRY_BESIDE_BITMAP: f64 = 0.007;
/// What it costs to have PostgreSQL evaluate an expression on an index entry.
pub(crate) const LOOKUP: f64 = 0.15;
/// A search may always cost this much, which is half a millisecond.
pub const ALLOWANCE: f64 = 500.0;

impl Budget {
    /// The cost of reading and scoring so many rows that an index picks.
    pub fn index_scan(&self, rows: f64) -> f64 {
        rows * (INDEXED_ROW + self.vector_cost)
    }

    fn table_scan(&self, pass_rate: f64) -> f64 {
        self.table_rows
            * (SCANNED_ROW + self.filter_cost + (SCORING + self.vector_cost) * pass_rate)
    }

    /// Whether a scan of the counted bitmap beats the planner's choice.
    pub fn bitmap_scan_is_cheapest(&self) -> bool {
        // The planner's index scan has the same clauses, and needs no bitmap.
        self.bitmap_rows.is_some_and(|rows| {
            self.ordinary_rows.is_none()
                && self.index_scan(rows) < self.table_scan(rows / self.table_rows)
        })
    }

    /// The cost of the best ordinary plan, if this share of the rows passes the filter.
    pub fn ordinary(&self, pass_rate: f64) -> f64 {
        let rows = match self.ordinary_rows {
            // The count corrects the planner's estimate, unless our own index narrows its plan further.
            Some(rows) if self.entries < 0.9 * self.table_rows => {
                Some(self.bitmap_rows.map_or(rows, |counted| counted.min(self.entries)))
            }
            rows => self.bitmap_rows.or(rows),
        };
        rows.map_or(f64::MAX, |rows| self.index_scan(rows)).min(self.table_scan(pass_rate))
    }

    pub fn cost(&self, fetches: f64, entries: f64) -> f64 {
        fetches * (1.0 + self.filter_cost + self.vector_cost) + entries * self.entry_cost
    }

    /// The cost of a search of so many entries for the best `wanted` rows, once it has the bitmap.
    pub fn cost_with_bitmap(&self, wanted: f64, entries: f64) -> f64 {
        self.cost(expected_fetches(wanted), entries) + entries * ENTRY_BESIDE_BITMAP
    }

    /// Whether the bitmap of a filter that passes this share of the rows costs less than so many fetches.
    pub fn bitmap_is_cheaper(&self, pass_rate: f64, fetches: f64) -> bool {
        self.table_rows * pass_rate * BITMAP_ROW < self.cost(fetches, 0.0)
    }

    /// Whether so many fetches and entries cost less than the ordinary plan.
    pub fn affords(&self, fetches: f64, entries: f64, pass_rate: f64) -> bool {
        self.cost(fetches, entries) <= self.ordinary(pass_rate).max(ALLOWANCE)
    }
}
