//! Finds the versions whose time a statement may have changed, and refuses links to a later version.
//!
//! A link can come to point forwards only if one of its two rows was written, or if the version of
//! one of them has passed another version. So only those links are checked.

use std::ops::RangeInclusive;

use rank::Result;

use super::{read, undated_last};
use crate::pg::trigger::Row;
use crate::supersession::links::{self, Refusal};
use crate::supersession::push;
use crate::supersession::reader::Reader;

/// A version whose time may have changed.
pub struct Moved<'a> {
    row: &'a Row,
    /// Holds both its old time and its new one. `None` if it may have had no time.
    span: Option<RangeInclusive<i64>>,
}

/// A version keeps its time if the statement left a row of it alone, and wrote none that is earlier.
/// `written` are the changed rows of one key, sorted by the version `column`.
pub fn moved<'a>(
    reader: &Reader,
    column: usize,
    written: &[&'a Row],
    command: u32,
) -> Result<Vec<Moved<'a>>> {
    let (tracked, mut moved) = (reader.tracked, Vec::new());
    for rows in written.chunk_by(|a, b| tracked.agree(&[column], a, b)) {
        let kept = read::earliest(reader, rows[0], |row| row.predates(command))?
            .map(|row| tracked.time(&row));
        let first = rows.iter().filter_map(|row| tracked.time(row)).min();
        if kept.is_none_or(|kept| undated_last(first) < undated_last(kept)) {
            let span = first.zip(kept.flatten()).map(|(first, kept)| first..=kept);
            push(&mut moved, Moved { row: rows[0], span })?;
        }
    }
    Ok(moved)
}

/// Checks every link of the `moved` versions, unless just one moved and it passed no other. `nearby`
/// has the earliest row of the versions on either side of it.
pub fn check_moved<'a>(
    reader: &Reader,
    column: usize,
    moved: &[Moved],
    mut nearby: impl Iterator<Item = &'a Row>,
) -> Result<()> {
    let tracked = reader.tracked;
    let is_order_kept = match moved {
        [Moved { row, span: Some(span) }] => nearby.all(|other| {
            tracked.agree(&[column], other, row)
                || tracked.time(other).is_none_or(|time| !span.contains(&time))
        }),
        _ => false,
    };
    if tracked.link.is_none() || is_order_kept {
        return Ok(());
    }
    moved.iter().try_for_each(|version| {
        read::each_row(reader, version.row, |row| check_row(reader, column, &row).map(|()| true))
    })
}

/// Checks a row's link, and the links to it.
pub fn check_row(reader: &Reader, column: usize, row: &Row) -> Result<()> {
    let tracked = reader.tracked;
    let Some(link) = tracked.link.filter(|_| links::are_checked()) else { return Ok(()) };
    let start = |row: &Row| {
        Result::Ok(read::earliest(reader, row, |_| true)?.and_then(|row| tracked.time(&row)))
    };
    let check = |source: &Row, target: &Row| {
        let order = tracked.compare(&[column], source, target);
        if order.is_ne()
            && tracked.agree(&tracked.key, source, target)
            && start(source)?
                .zip(start(target)?)
                .is_some_and(|(own, other)| own.cmp(&other).then(order).is_lt())
        {
            return Err(Refusal::Backdated.of(tracked, &[link.id], source));
        }
        Ok(())
    };
    links::target(reader, link, row)?.map_or(Ok(()), |target| check(row, &target))?;
    links::sources(reader, link, row, |source| check(&source, row).map(|()| true))
}
