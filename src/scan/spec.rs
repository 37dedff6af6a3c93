//! What the planner tells the executor. It holds no value and no configuration, only where to
//! find them, so a cached plan stays right.

use rank::curve::Micros;
use rank::similarity::Kind;
use serde::{Deserialize, Serialize};

use crate::arguments::Source;
use crate::pg::paths::ExprId;
use crate::pg::vector::{Distance, VectorType};
use crate::scorer::TypeColumn;

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub index: u32,
    /// The extension's schema.
    pub schema: u32,
    pub score: ExprId,
    pub sim: ExprId,
    pub query: ExprId,
    pub vector_type: VectorType,
    /// How `sim` follows from the distance to the query.
    pub formula: Formula,
    pub now: ExprId,
    pub alpha: Option<ExprId>,
    pub policy: ExprId,
    pub source: Source,
    pub note_type: NoteType,
    pub type_column: TypeColumn,
    /// The time follows the leading columns, and the sketch follows the time.
    pub time_column: usize,
    pub time_type: TimeType,
    /// The zone in which scoring reads the time column.
    pub zone: Zone,
    pub narrowing: Narrowing,
    pub vector_index: Option<VectorIndex>,
    pub rows_per_page: f64,
    /// The estimated share of the table's rows that is within the keys and the time limits.
    pub range_share: f64,
    /// How many rows the planner expects to be read.
    pub expected_rows: Option<usize>,
}

/// Attached after the [`Spec`] where a LIMIT is sure to read no more than its rows.
#[derive(Serialize, Deserialize)]
pub struct HardLimit {
    pub count: ExprId,
    pub offset: Option<ExprId>,
    /// Whether rows that tie with the last one must be returned too.
    pub ties: bool,
    /// How many tables or partitions the rows come from.
    pub scans: usize,
    /// The executor parameter through which partitions pass on their best scores.
    pub shared: Option<usize>,
}

/// A pgvector function, and the arithmetic around it from the inside out.
#[derive(Serialize, Deserialize)]
pub struct Formula {
    pub distance: Distance,
    /// Each operation, with its other operand.
    pub steps: Vec<(Operation, Option<ExprId>)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Operation {
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Divide,
    Negate,
    /// `decay_similarity`; the operand is its scale.
    Similarity(Kind),
}

/// Where a row's type is known from, before the row is fetched.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum NoteType {
    /// A leading column. Unless `uniform`, entries that sort as equal may spell it differently.
    Column {
        position: usize,
        uniform: bool,
    },
    Fixed(ExprId),
    Unknown,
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
    pub score_floors: Vec<ExprId>,
    pub closeness_floors: Vec<Floor>,
}

/// `column = value` or `column = ANY (value)`
#[derive(Serialize, Deserialize)]
pub struct Key {
    pub column: usize,
    pub value: ExprId,
    pub is_array: bool,
    /// The functions that order the column against a value, and two values.
    pub comparators: [u32; 2],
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

/// `sign * formula >= sign * value`
#[derive(Serialize, Deserialize)]
pub struct Floor {
    pub formula: Formula,
    pub value: ExprId,
    pub sign: f64,
}

/// A pgvector index that orders rows by the same distance.
#[derive(Serialize, Deserialize)]
pub struct VectorIndex {
    pub oid: u32,
    pub function: u32,
    pub is_hnsw: bool,
}
