//! What the planner tells the executor. It holds no value of a parameter and no configuration, only
//! where to find them, so a cached plan stays right.

use rank::curve::Micros;
use serde::{Deserialize, Serialize};
use topk::Formula;

use crate::arguments::Source;
use crate::pg::executor::SortColumn;
use crate::pg::plan_data::ExprId;
use crate::pg::vector::{Distance, VectorType};
use crate::scorer::TypeColumn;

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub index: IndexSpec,
    pub distance: DistanceSpec,
    /// The keys that the scan sorts by. The formula bounds the first few.
    pub sort_keys: Vec<SortColumn>,
    pub formula: Formula,
    pub lookups: Vec<Lookup>,
    /// The row security policies, which read only columns of the index.
    pub policies: Vec<OnColumns>,
    /// The index columns that look-ups and policies read, each with the expression that it holds.
    pub columns: Vec<(usize, ExprId)>,
    pub narrowing: Narrowing,
    pub children: Children,
    /// Conditions of a CASE that the formula takes to be false, since `children.matches` has the rows for which one is true.
    pub matched: Vec<ExprId>,
    /// What the best rows are grouped by, if the best groups are wanted.
    pub group_keys: Vec<ExprId>,
    /// Whether it runs once for each row of the query's other tables.
    pub per_outer_row: bool,
    /// Whether a join may discard a row before the query would have ranked it.
    pub defers_errors: bool,
    pub vector_index: Option<VectorIndex>,
    pub estimates: Estimates,
}

#[derive(Serialize, Deserialize)]
pub struct IndexSpec {
    pub oid: u32,
    pub kind: IndexKind,
    /// How many columns it has, those of INCLUDE too.
    pub column_count: usize,
    /// The column before the vector, if that is a time.
    pub time: Option<(usize, TimeType)>,
    /// For each column before the time, whether values that sort as equal have equal bytes.
    pub equal_means_identical: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexKind {
    Sketch,
    Decay,
}

/// The one distance that the formula reads.
#[derive(Serialize, Deserialize)]
pub struct DistanceSpec {
    pub function: Distance,
    pub expr: ExprId,
    pub query: ExprId,
    pub vector_type: VectorType,
}

/// An expression, and a bit for each index column that it reads. With none it is fixed for the query.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OnColumns {
    pub expr: ExprId,
    pub columns: u32,
}

/// A part of a formula that PostgreSQL evaluates.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Lookup {
    /// Its parts are these readings of its value.
    Value(OnColumns, Vec<bound::Reading>),
    /// The curve that a text names.
    Curve(OnColumns),
    /// The kind of similarity that a text names.
    Kind(OnColumns),
    /// The settings that a scoring call gives a row. Its type is `None` where the index does not hold it.
    Settings {
        source: Source,
        schema: u32,
        policy: OnColumns,
        note_type: Option<(OnColumns, TypeColumn)>,
    },
}

/// The positions of the scan's child plans.
#[derive(Default, Serialize, Deserialize)]
pub struct Children {
    /// The best ordinary plan, unless that is a scan of the table.
    pub ordinary: Option<usize>,
    /// A bitmap scan for the clauses that the index cannot test.
    pub bitmap: Option<usize>,
    pub matches: Option<usize>,
    /// The indexes that these read.
    pub indexes: Vec<u32>,
}

/// The planner's estimates, as shares of the table so that they hold while it grows.
#[derive(Serialize, Deserialize)]
pub struct Estimates {
    pub rows_per_page: f64,
    /// The share of the table's rows that is in the index, and within the keys and the time limits.
    pub entry_share: f64,
    /// The share that the ordinary plan reads, if an index picks them.
    pub ordinary_share: Option<f64>,
    /// In the units of [`topk::Budget`].
    pub entry_cost: f64,
    pub filter_cost: f64,
    pub vector_cost: f64,
    pub starts_with_bitmap: bool,
    /// How many rows the query will read. `None` is all.
    pub wanted: Option<usize>,
    /// Whether a LIMIT or the like says so, though a join may read more.
    pub is_limited: bool,
}

/// Attached after the [`Spec`] where a LIMIT is sure to need no more than its rows.
#[derive(Serialize, Deserialize)]
pub struct HardLimit {
    pub count: ExprId,
    pub offset: Option<ExprId>,
    /// Whether rows that equal the last one in the scan's sort keys must be returned too.
    pub ties: bool,
    /// How many tables or partitions the rows come from.
    pub scans: usize,
    /// The executor parameter through which partitions hand on their threshold.
    pub shared: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeType {
    Timestamptz,
    Timestamp,
    Date,
}

const MICROS_PER_DAY: Micros = 24 * rank::curve::MICROS_PER_HOUR;

impl TimeType {
    /// A stored value as microseconds, reading it in UTC. The infinities stay the extremes.
    #[inline]
    pub fn micros(self, stored: i64) -> Micros {
        if self == Self::Date {
            i64::from(stored as i32).saturating_mul(MICROS_PER_DAY)
        } else {
            stored
        }
    }

    /// The latest stored value that is not after `time`.
    pub fn stored(self, time: Micros) -> i64 {
        if self == Self::Date { time.div_euclid(MICROS_PER_DAY) } else { time }
    }
}

/// The zone in which a time without one is read.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Zone {
    Utc,
    Session,
    Other,
}

/// What the WHERE clause rules out unread. Fetched rows still pass through all of it.
#[derive(Default, Serialize, Deserialize)]
pub struct Narrowing {
    /// At most one for each leading column, in column order.
    pub keys: Vec<Key>,
    pub time_limits: Vec<TimeLimit>,
    /// The time that the formula measures ages from, where the best rows are likely to be.
    pub now: Option<(ExprId, TimeType)>,
}

/// `column = value` or `column = ANY (value)`
#[derive(Serialize, Deserialize)]
pub struct Key {
    pub column: usize,
    pub value: ExprId,
    pub is_array: bool,
    /// The functions that order the column against a value, and two values.
    pub comparators: [u32; 2],
    pub collation: u32,
}

/// The time is not before `value`, or not after it.
#[derive(Serialize, Deserialize)]
pub struct TimeLimit {
    pub value: ExprId,
    pub value_type: TimeType,
    pub zone: Zone,
    pub is_upper: bool,
    /// Whether undated rows pass all the same.
    pub admits_undated: bool,
}

/// A pgvector index that orders rows by the same distance.
#[derive(Serialize, Deserialize)]
pub struct VectorIndex {
    pub oid: u32,
    pub is_hnsw: bool,
}
