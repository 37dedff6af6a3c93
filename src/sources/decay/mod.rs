//! The `decay` index as a source of candidates.

use topk::Source;

use super::Request;
use crate::pg::executor::Failed;

pub fn with_source<T>(_: &Request, _: impl FnOnce(&mut dyn Source) -> T) -> Result<T, Failed> {
    Err(Failed)
}
