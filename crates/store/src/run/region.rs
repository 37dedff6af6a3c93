//! Regions: the stretches of a run that a search bounds, orders and skips as one.

use std::ops::{Range, RangeInclusive};

use bound::Interval;
use quant::code;
use rank::Result;
use topk::Summary;

use crate::batch::Entry;
use crate::bytes::{Bytes, Put};
use crate::page::{damaged, ensure};
use crate::row::{self, Schema};

/// Rows that share a key get regions of their own from this many on. Entering a region costs about
/// as much as reading their 1-bit codes.
const MIN_ROWS: usize = 256;
const MAX_ROWS: usize = 4096;
/// Regions stop growing at this share of their run, so that in a small table, too, each spans a
/// short time.
const REGIONS_WANTED: usize = 48;
/// A longer value is not worth its room in the directory.
const MAX_SAME_BYTES: usize = 128;

const UNKNOWN: u8 = 0;
const ALL_NULL: u8 = 1;
const SAME: u8 = 2;
/// Its two low bits say whether there are NULLs, and NaNs.
const RANGE: u8 = 4;

/// An entry of the directory.
pub(crate) struct Region<'a> {
    pub rows: Range<usize>,
    /// The numbers of its rows' centres.
    pub centres: RangeInclusive<u16>,
    summaries: &'a [u8],
}

impl<'a> Region<'a> {
    /// The directory's entry for some entries, of which the first is row `start`.
    pub fn encode<'e>(
        schema: &Schema,
        start: usize,
        entries: impl Iterator<Item = Entry<'e>> + Clone,
    ) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_size(start);
        bytes.put_size(start + entries.clone().count());
        let codes = entries.clone().map(|entry| entry.code).filter(|code| !code.is_empty());
        bytes.put(codes.clone().map(code::centre_of).min().unwrap_or(0));
        bytes.put(codes.map(code::centre_of).max().unwrap_or(0));
        for (at, column) in schema.columns.iter().enumerate() {
            let values = entries.clone().map(|entry| entry.row.value(at));
            let first = values.clone().next().flatten();
            let is_same = values.clone().all(|value| value == first);
            match (first, column.reading) {
                (None, _) if is_same => bytes.put(ALL_NULL),
                (Some(value), _) if is_same && value.len() <= MAX_SAME_BYTES => {
                    bytes.extend([SAME, value.len() as u8]);
                    bytes.extend(value);
                }
                (_, Some(reading)) => {
                    let range = values
                        .fold(Interval::EMPTY, |range, value| range.union(reading.read(value)));
                    bytes.put(RANGE | u8::from(range.null) | u8::from(range.nan) << 1);
                    bytes.put(range.low);
                    bytes.put(range.high);
                }
                _ => bytes.put(UNKNOWN),
            }
        }
        bytes
    }

    #[inline]
    pub fn decode(entry: &'a [u8]) -> Result<Self> {
        let mut bytes = Bytes(entry);
        let (rows, centres) = (bytes.size()?..bytes.size()?, bytes.get()?..=bytes.get()?);
        let is_sound = (1..=2 * MAX_ROWS).contains(&rows.len()) && !centres.is_empty();
        ensure(is_sound, "a region contradicts itself")?;
        Ok(Self { rows, centres, summaries: bytes.0 })
    }

    /// One for each column.
    #[inline]
    pub fn summaries(&self, schema: &Schema) -> Result<Vec<Summary<'a>>> {
        let mut bytes = Bytes(self.summaries);
        let mut summaries = Vec::with_capacity(schema.columns.len());
        for column in &schema.columns {
            summaries.push(match bytes.get()? {
                UNKNOWN => Summary::Unknown,
                ALL_NULL => Summary::Same(None),
                SAME => {
                    let length = bytes.get::<u8>()?.into();
                    let value = bytes.take(length)?;
                    let is_whole =
                        column.length.map_or(row::is_varlena(value), |own| own == length);
                    ensure(is_whole, "a region's value is garbled")?;
                    Summary::Same(Some(value))
                }
                tag if tag & !3 == RANGE => {
                    let (low, high): (f64, f64) = (bytes.get()?, bytes.get()?);
                    ensure(!low.is_nan() && !high.is_nan(), "a region's range is garbled")?;
                    Summary::Range(Interval { low, high, null: tag & 1 != 0, nan: tag & 2 != 0 })
                }
                _ => return Err(damaged("a region's summary is of no known kind")),
            });
        }
        Ok(summaries)
    }
}

/// Cuts the sorted rows of a run into regions.
pub(super) struct Cutter<'a> {
    /// For each row, how many leading keys it shares with the one before.
    shared: &'a [u8],
    max_rows: usize,
    pub regions: Vec<Range<usize>>,
}

impl<'a> Cutter<'a> {
    pub fn new(shared: &'a [u8]) -> Self {
        let max_rows = (shared.len() / REGIONS_WANTED).clamp(2 * MIN_ROWS, MAX_ROWS);
        Self { shared, max_rows, regions: Vec::new() }
    }

    /// `rows` share the keys that come before `keys`.
    pub fn cut(&mut self, rows: Range<usize>, keys: Range<usize>) {
        // Small groups pool their rows, up to the next large one.
        let (mut pooled, mut start) = (rows.start, rows.start);
        while !keys.is_empty() && start < rows.end {
            let differs = |&row: &usize| usize::from(self.shared[row]) <= keys.start;
            let end = (start + 1..rows.end).find(differs).unwrap_or(rows.end);
            if end - start >= MIN_ROWS {
                self.cut_by_size(pooled..start);
                self.cut(start..end, keys.start + 1..keys.end);
                pooled = end;
            }
            start = end;
        }
        self.cut_by_size(pooled..rows.end);
    }

    /// The newest rows of a key come first, and their scores fall fastest. So each region is twice
    /// as large as the one before.
    fn cut_by_size(&mut self, mut rows: Range<usize>) {
        let mut size = MIN_ROWS;
        while !rows.is_empty() {
            // A short remainder joins the last region.
            let end = if rows.len() < size + size / 2 { rows.end } else { rows.start + size };
            self.regions.push(rows.start..end);
            (rows.start, size) = (end, self.max_rows.min(2 * size));
        }
    }
}
