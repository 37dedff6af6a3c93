//! The `decay` index as a source of candidates. The `store` crate does the reading.

use std::cmp::Ordering;

use quant::code::Direction;
use store::Scan;
use topk::{RowId, Screen, Source, Summary};

use super::{KeyValues, Request};
use crate::pg::am::{Index, began_in_recovery};
use crate::pg::error::or_raise;
use crate::pg::executor::Failed;

pub fn with_source<T>(
    request: &Request,
    search: impl FnOnce(&mut dyn Source) -> T,
) -> Result<T, Failed> {
    let query = Direction::new(request.query).map_err(|_| Failed)?;
    let index = &or_raise(Index::of(request.index)).ok_or(Failed)?;
    index.lock_for_reading(request.node);
    let keys: Vec<_> = request.keys.iter().map(|allowed| Key { index, allowed }).collect();
    let keys: Vec<&dyn store::KeyValues> = keys.iter().map(|key| key as _).collect();
    let is_standby = began_in_recovery();
    let scan =
        Scan::new(index.store(), (&query, request.metric), &keys, request.memory_bytes, is_standby);
    let scan = or_raise(scan.map_err(|error| index.blame(error)));
    Ok(search(&mut DecaySource { index, scan, is_standby }))
}

struct Key<'a> {
    index: &'a Index<'a>,
    allowed: &'a KeyValues,
}

impl store::KeyValues for Key<'_> {
    fn column(&self) -> usize {
        self.allowed.column
    }

    fn count(&self) -> usize {
        self.allowed.values.len()
    }

    fn compare(&self, stored: &[u8], value: usize) -> Ordering {
        let stored = self.index.value(self.allowed.column, stored);
        self.allowed.comparator.compare(stored.get(), self.allowed.values[value].get())
    }
}

struct DecaySource<'a> {
    index: &'a Index<'a>,
    scan: Scan<'a>,
    is_standby: bool,
}

impl Source for DecaySource<'_> {
    fn advance(&mut self, screen: &mut Screen) -> bool {
        or_raise(self.scan.advance(screen).map_err(|error| self.index.blame(error)))
    }

    fn frontier(&self) -> Option<Vec<Summary<'_>>> {
        self.scan.frontier()
    }

    fn can_mark_dead(&self) -> bool {
        !self.is_standby
    }

    fn mark_dead(&mut self, rows: &mut [(u32, RowId)], _: &mut dyn FnMut(RowId) -> bool) {
        self.scan.mark_dead(rows);
    }
}
