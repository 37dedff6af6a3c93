//! A ranking formula as a tree, evaluated on intervals.
//!
//! An index knows little about a row that it has not fetched: a range for its distance to the
//! query, and exact values or ranges for a few columns. Interval arithmetic carries that knowledge
//! through the formula, and gives a range that is sure to hold what PostgreSQL would compute. The
//! search only uses it to rule rows out, so it has to be safe, and need not be tight.
//!
//! Every value is an `f64` here. A boolean is 0 or 1, a date counts days from 2000, and a timestamp
//! counts microseconds from 2000. Where PostgreSQL would raise an error, any interval is right.

mod arithmetic;
mod evaluator;
mod interval;
mod logic;
mod score;
mod stored;
#[cfg(test)]
mod tests;
mod time;
mod tree;

pub use evaluator::Evaluator;
pub use interval::Interval;
pub use score::{POLICY_PARTS, PolicyBounds, position};
pub use stored::Reading;
pub use time::{DAY, FURTHEST_ZONE, Utc, Zone};
pub use tree::{Binary, Id, Input, Node, Tree, Unary};
