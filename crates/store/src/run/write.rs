//! Sorts a batch, and writes it as a run.

use std::cmp::Ordering;

use quant::code::block;
use rank::Result;

use super::region::{Cutter, Region};
use super::{FENCE_ROWS, Layout, MIN_SLOT_BYTES};
use crate::Index;
use crate::batch::{Batch, Entry, Kind, Place};
use crate::file::Sink;
use crate::row::{self, Row};

/// A batch with its order and its layout worked out.
pub(crate) struct Plan<'a> {
    batch: &'a Batch<'a>,
    sorted: Vec<Place>,
    directory: Vec<Vec<u8>>,
    layout: Layout,
}

impl<'a> Plan<'a> {
    pub fn new(index: Index, batch: &'a Batch) -> Result<Self> {
        let (schema, mut sorted) = (batch.schema, Vec::new());
        sorted.try_reserve_exact(batch.places.len())?;
        sorted.extend(&batch.places);
        let mut comparisons = 0u16;
        // The sort is stable, and takes the sorted stretches of a merge as they are.
        sorted.sort_by(|a: &Place, b| {
            comparisons = comparisons.wrapping_add(1);
            if comparisons == 0 {
                index.pages.check_for_interrupts();
            }
            let (row, other) = (batch.get(*a).row, batch.get(*b).row);
            let by = |key| schema.compare(index.order, key, row.value(key), other.value(key));
            let by_keys = || (0..schema.keys).map(by).find(|order| order.is_ne());
            a.kind.cmp(&b.kind).then_with(|| by_keys().unwrap_or(Ordering::Equal))
        });

        let shared = |at: usize| {
            let (row, other) = (batch.get(sorted[at - 1]).row, batch.get(sorted[at]).row);
            (0..schema.keys).take_while(|&key| row.value(key) == other.value(key)).count()
        };
        let mut shares = Vec::new();
        shares.try_reserve_exact(sorted.len())?;
        shares.extend((0..sorted.len()).map(|at| if at == 0 { 0 } else { shared(at) as u8 }));
        let (mut cutter, mut counts, mut start) = (Cutter::new(&shares), Vec::new(), 0);
        for section in sorted.chunk_by(|a, b| a.kind == b.kind) {
            let (rows, before) = (start..start + section.len(), cutter.regions.len());
            start = rows.end;
            cutter.cut(rows, 0..schema.keys);
            counts.push((section[0].kind, section.len(), cutter.regions.len() - before));
        }
        let summarise = |rows: std::ops::Range<usize>| {
            index.pages.check_for_interrupts();
            Region::encode(schema, rows.start, sorted[rows].iter().map(|&place| batch.get(place)))
        };
        let directory: Vec<_> = cutter.regions.into_iter().map(summarise).collect();

        // A few long records do not make every slot long.
        let lengths = || batch.entries().map(|entry| entry.row.record.len());
        let mean = lengths().sum::<usize>() / sorted.len();
        let slot_bytes =
            lengths().filter(|&length| length <= 2 * mean).fold(MIN_SLOT_BYTES, usize::max);
        let overflow_bytes = lengths().filter(|&length| length > slot_bytes).sum();
        let region_bytes = directory.iter().map(Vec::len).max().unwrap_or(0);
        let layout = Layout::new([slot_bytes, region_bytes, overflow_bytes], &counts);
        Ok(Self { batch, sorted, directory, layout })
    }

    pub fn bytes(&self) -> usize {
        self.layout.end
    }

    pub fn write(&self, sink: &mut impl Sink) -> Result<()> {
        let layout = &self.layout;
        sink.write(&layout.encode())?;
        for entry in &self.directory {
            let end = sink.position() + layout.region_bytes;
            sink.write(entry)?;
            sink.pad_to(end)?;
        }
        self.write_slots(sink, FENCE_ROWS)?;
        self.write_slots(sink, 1)?;
        for entry in self.entries(&self.sorted) {
            if entry.row.record.len() > layout.slot_bytes {
                // Only the flags in the slot count.
                let mut record = entry.row.record.to_vec();
                record[row::FLAGS_AT] = 0;
                sink.write(&record)?;
            }
        }
        for section in &layout.sections {
            sink.pad_to(section.blocks)?;
            let Kind::Coded(dimensions) = section.kind else { continue };
            let places = &self.sorted[section.rows.clone()];
            let mut bytes = vec![0; block::block_bytes(dimensions.into())];
            for places in places.chunks(block::ROWS) {
                block::pack(self.entries(places).map(|entry| entry.code), &mut bytes);
                sink.write(&bytes)?;
            }
            self.entries(places).try_for_each(|entry| sink.write(entry.code))?;
        }
        assert_eq!(sink.position(), layout.end, "a run fills its file");
        Ok(())
    }

    fn entries(&self, places: &[Place]) -> impl Iterator<Item = Entry<'a>> {
        places.iter().map(|&place| self.batch.get(place))
    }

    /// Writes the slot of every `step`th row.
    fn write_slots(&self, sink: &mut impl Sink, step: usize) -> Result<()> {
        let (slot_bytes, mut overflow) = (self.layout.slot_bytes, 0u32);
        for (at, entry) in self.entries(&self.sorted).enumerate() {
            let Row { record, .. } = entry.row;
            let overflows = record.len() > slot_bytes;
            if at % step == 0 {
                let end = sink.position() + slot_bytes;
                sink.write(if overflows { &record[..row::HEADER_BYTES] } else { record })?;
                if overflows {
                    sink.write(&overflow.to_le_bytes())?;
                }
                sink.pad_to(end)?;
            }
            overflow += if overflows { record.len() as u32 } else { 0 };
        }
        Ok(())
    }
}
