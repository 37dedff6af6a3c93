//! Prices a DecayScan.
//!
//! The planner's own prices leave out what dominates here, such as reading a vector. So the search
//! and the ordinary plan are both timed by the model that the executor goes by, [`topk::Budget`],
//! and the search gets that share of the ordinary plan's price.

use topk::{Budget, expected_fetches};

use super::goal::{Goal, GoalKind};
use super::indexes::Layout;
use crate::executor::SMALL_TABLE;
use crate::pg::planner::{Clause, IndexOptInfo, Path, RelOptInfo, RowCount};
use crate::pg::settings;
use crate::plan::{Estimates, IndexKind};
use crate::sources::HNSW_DEFAULT_SEARCH;

/// What a search spends on each entry and on each page of its index, in fetches. It leaves most pages
/// of a `decay` index unread.
const SKETCH_ENTRY_AND_PAGE: (f64, f64) = (0.008, 0.55);
const DECAY_ENTRY_AND_PAGE: (f64, f64) = (0.001, 0.1);
/// What setting a search up costs.
const SET_UP: f64 = 30.0;
/// Vectors of more dimensions are in the TOAST table, from which reading one costs this much more.
const TOASTED_DIMENSIONS: f64 = 500.0;
const TOASTED_VECTOR: f64 = 2.0;
/// The planner's price of a fetch, in operators. A costly function, such as `to_tsvector`, is priced at 100.
const OPERATORS_PER_FETCH: f64 = 25.0;
/// Sorting this many rows takes about as long as the shortest search.
const FEW_ROWS: f64 = 150.0;
/// The rows that a LIMIT with a parameter is taken to want.
const USUAL_LIMIT: f64 = 10.0;
/// The rows that a scan with no limit prepares at first: a little more than postgres_fdw's batch.
const FIRST_BATCH: f64 = 128.0;
/// The share of its rows that the planner takes a cursor, or a LIMIT with a parameter, to read.
const UNKNOWN_SHARE: f64 = 0.1;
/// The price of a scan that is expected to give up, against the ordinary plan's.
const NO_GAIN: f64 = 1.1;

#[derive(Clone, Copy)]
pub struct Price {
    pub rows: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
}

pub struct Costing<'a, 'p> {
    pub table: RelOptInfo<'p>,
    pub index: IndexOptInfo<'p>,
    pub layout: &'a Layout<'p>,
    pub goal: &'a Goal<'p>,
    pub ordinary: Path<'p>,
    pub bitmap: Option<Path<'p>>,
    pub matches: Option<Path<'p>>,
    /// The clauses that narrow the range of the index.
    pub in_range: &'a [Clause<'p>],
    /// The clauses that only a fetch can test.
    pub left: &'a [Clause<'p>],
    /// Whether the filter tests the distance. The planner cannot tell how few rows pass such a test.
    pub is_bounded_by_filter: bool,
}

impl Estimates {
    pub fn budget(&self, table_rows: f64) -> Budget {
        Budget {
            table_rows,
            entries: table_rows * self.entry_share,
            entry_cost: self.entry_cost,
            filter_cost: self.filter_cost,
            vector_cost: self.vector_cost,
            ordinary_rows: self.ordinary_share.map(|share| share * table_rows),
            bitmap_rows: None,
            starts_with_bitmap: self.starts_with_bitmap,
        }
    }
}

/// Whether other indexes pick so few rows that planning a search would take a good part of the query's time.
pub fn is_hopeless(table: RelOptInfo) -> bool {
    let ordinary = table.cheapest_path();
    let (rows, indexes) = (ordinary.selectivity() * table.pages_and_rows().1, ordinary.indexes());
    let is_ours = |index: IndexOptInfo| index.may_be_ours() && indexes.contains(&index.oid());
    !indexes.is_empty()
        && rows < FEW_ROWS
        && settings::sorts_allowed()
        && !table.indexes().any(is_ours)
}

impl Costing<'_, '_> {
    pub fn estimate(&self) -> (Estimates, Price) {
        let (table, (table_pages, table_rows)) = (self.table, self.table.pages_and_rows());
        let (index_pages, index_rows) = self.index.pages_and_rows();
        // An index takes about half a byte for each dimension.
        let dimensions = self
            .layout
            .vector
            .type_modifier()
            .map_or(2.0 * (index_pages - 2.0) * 8192.0 / index_rows, |count| count as f64);
        let limit = match self.goal.row_count {
            RowCount::Limited(rows) | RowCount::Numbered(rows) => Some(rows.unwrap_or(USUAL_LIMIT)),
            RowCount::Some | RowCount::All => None,
        };
        let reads_all = self.goal.row_count == RowCount::All && self.is_bounded_by_filter;
        let (per_entry, per_page) = if self.layout.kind == IndexKind::Sketch {
            SKETCH_ENTRY_AND_PAGE
        } else {
            DECAY_ENTRY_AND_PAGE
        };
        let mut estimates = Estimates {
            rows_per_page: table_rows / table_pages,
            entry_share: table.selectivity(self.in_range) * (index_rows / table_rows).min(1.0),
            ordinary_share: (!self.ordinary.is_table_scan()).then(|| self.ordinary_share()),
            entry_cost: per_entry + per_page * (index_pages / index_rows).min(0.3),
            filter_cost: table.filter_cost_per_row()
                / settings::operator_cost().max(f64::MIN_POSITIVE)
                / OPERATORS_PER_FETCH,
            vector_cost: if dimensions > TOASTED_DIMENSIONS { TOASTED_VECTOR } else { 0.0 },
            starts_with_bitmap: false,
            // A join is likely to discard a few rows.
            wanted: (!reads_all)
                .then(|| limit.map_or(FIRST_BATCH, |rows| 1.5 * rows + 4.0) as usize),
            is_limited: limit.is_some(),
        };
        if let Some(share) = self.bitmap.map(|bitmap| bitmap.selectivity().max(1.0 / table_rows)) {
            let wanted = limit.unwrap_or(FIRST_BATCH);
            let spared = expected_fetches(wanted / share) - expected_fetches(wanted);
            estimates.starts_with_bitmap =
                estimates.budget(table_rows).bitmap_is_cheaper(share, spared);
        }
        let price = self.price(&estimates, limit, reads_all);
        (estimates, price)
    }

    /// The share of the rows that the ordinary plan reads. Those that lie together on few pages count half.
    fn ordinary_share(&self) -> f64 {
        let (share, (pages, _)) = (self.ordinary.selectivity(), self.table.pages_and_rows());
        let is_clustered = self.ordinary.costs().1 < 2.0 * share * pages * settings::page_cost();
        if is_clustered { share / 2.0 } else { share }
    }

    fn price(&self, estimates: &Estimates, limit: Option<f64>, reads_all: bool) -> Price {
        let (table, table_rows, rows) =
            (self.table, self.table.pages_and_rows().1, self.table.result_rows());
        let (budget, wanted) =
            (estimates.budget(table_rows), limit.unwrap_or(FIRST_BATCH).min(rows));
        let bitmap_share =
            self.bitmap.filter(|_| estimates.starts_with_bitmap).map_or(1.0, Path::selectivity);
        let left_share = table.selectivity(self.left);
        let pass_rate = (left_share / bitmap_share.max(left_share)).max(1.0 / table_rows);
        let fetches = expected_fetches(wanted / pass_rate).min(budget.entries * bitmap_share);
        let matches =
            self.matches.map_or(0.0, |path| budget.index_scan(path.selectivity() * table_rows));
        let search = match estimates.starts_with_bitmap {
            true => budget.cost_with_bitmap(
                wanted.min(budget.entries * bitmap_share) / pass_rate,
                budget.entries,
            ),
            // A search often stops early.
            false => budget.cost(fetches, budget.entries / 2.0),
        };
        let search = SET_UP + search + matches;
        let share = search / budget.ordinary(rows / table_rows).max(1.0);
        // Where few rows are expected, the search costs little more than reading them, and far less
        // if there are many after all: the table may grow, and a range is often unknown when planned.
        let is_as_narrow = budget.ordinary_rows.unwrap_or(table_rows) >= 0.9 * budget.entries;
        let is_small = is_as_narrow
            && budget.entries < 10.0 * SMALL_TABLE
            && budget.affords(fetches, 0.0, 1.0);
        let share = if is_small { share.min(0.9) } else { share };

        let keys = self.goal.keys.iter().map(|key| table.cost_per_row(key.expr)).sum::<f64>();
        let unsorted = self.ordinary.costs().1 + rows * keys;
        let sorted =
            |kept: f64| unsorted + 2.0 * settings::operator_cost() * rows * kept.max(2.0).log2();
        let first_rows = if share < 1.0 {
            share * self.ordinary.costs().1
        } else {
            NO_GAIN * sorted(2.0 * wanted)
        };
        let is_streamed = matches!(self.goal.kind, GoalKind::Sorted)
            && !reads_all
            && !matches!(self.goal.row_count, RowCount::Numbered(_));
        if !is_streamed {
            let rows = if matches!(
                self.goal.kind,
                GoalKind::BestGroups(_) | GoalKind::BestForEachOuterRow
            ) && share < 1.0
            {
                wanted
            } else {
                rows
            };
            return Price { rows, startup_cost: first_rows, total_cost: first_rows };
        }

        // The planner prices a LIMIT on the line between a path's two costs. Reading every row
        // gains nothing, so the start-up cost is the one that puts `first_rows` on that line.
        let read = if matches!(self.goal.row_count, RowCount::Limited(Some(_))) {
            (wanted / rows).min(0.99)
        } else {
            UNKNOWN_SHARE
        };
        let nearest_neighbour = table
            .paths()
            .filter(|path| path.is_nearest_neighbour_scan() && search > HNSW_DEFAULT_SEARCH)
            .map(|path| {
                let (startup, total) = path.costs();
                startup + read * (total - startup)
            });
        let first_rows = nearest_neighbour
            .filter(|&theirs| theirs < unsorted)
            .fold(first_rows, |ours, theirs| ours.max(NO_GAIN * theirs));
        let total_cost = first_rows.max(NO_GAIN * sorted(rows));
        Price {
            rows,
            startup_cost: ((first_rows - read * total_cost) / (1.0 - read)).max(0.0),
            total_cost,
        }
    }
}
