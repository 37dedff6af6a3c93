//! Builds an index from a table's rows. It sorts as many as fit in memory into each run, so it
//! needs no temporary files.

use quant::code::{Centre, Mean, Rotation};
use rank::Result;

use crate::Index;
use crate::batch::{Batch, Entry, Unencoded};
use crate::centres::Means;
use crate::maintain::MAX_RUN_WEIGHT;
use crate::meta::{META_BLOCK, Meta};
use crate::page::{Page, Pages};
use crate::row::NewRow;
use crate::writer::Writer;

/// Rows wait until they fill this much memory, so that their centre is learnt from themselves. It
/// holds enough for a centre of up to 1,536 dimensions.
const WAITING_BYTES: usize = 12 << 20;

/// Fills the meta page of an empty index, with a rotation of its own.
pub fn empty_meta_page(pages: &dyn Pages, page: &mut Page) {
    let seed = u64::from_le_bytes(pages.secret().as_chunks().0[0]);
    Meta::new(Rotation(seed)).encode(page);
}

pub struct Build<'a> {
    writer: Writer<'a>,
    means: Means,
    waiting: Vec<Unencoded>,
    waiting_weight: usize,
    max_waiting_weight: usize,
    batch: Batch<'a>,
    max_run_weight: usize,
}

impl<'a> Build<'a> {
    /// Nobody else may use the index, which must have no pages yet.
    pub fn new(index: Index<'a>, memory_bytes: usize) -> Result<Self> {
        assert_eq!(index.pages.extend(1).start, META_BLOCK, "the index already has pages");
        index.pages.change(&mut |change| {
            empty_meta_page(index.pages, change.blank(META_BLOCK));
            Ok(())
        })?;
        let max_waiting_weight = WAITING_BYTES.min(memory_bytes / 4);
        Ok(Self {
            writer: Writer::new(index)?,
            means: Means::default(),
            waiting: Vec::new(),
            waiting_weight: 0,
            max_waiting_weight,
            batch: Batch::new(index.schema),
            max_run_weight: MAX_RUN_WEIGHT.min(memory_bytes - max_waiting_weight),
        })
    }

    pub fn add(&mut self, row: &NewRow) -> Result<()> {
        let row = Unencoded::new(self.batch.schema, row)?;
        if let Ok(direction) = &row.direction {
            self.means.add(&Mean::sample(direction));
        }
        self.waiting_weight += row.weight();
        self.waiting.try_reserve(1)?;
        self.waiting.push(row);
        if self.waiting_weight >= self.max_waiting_weight { self.encode_waiting() } else { Ok(()) }
    }

    fn encode_waiting(&mut self) -> Result<()> {
        self.writer.learn(&mut self.means)?;
        let (mut dimensions, mut centre) = (0, Centre::default());
        self.waiting_weight = 0;
        for row in self.waiting.drain(..) {
            if let Some(other) = row.direction.as_ref().ok().map(|direction| direction.dimensions())
                && other != dimensions
            {
                (dimensions, centre) = (other, self.writer.newest_centre(other)?);
            }
            let entry = row.encode(self.writer.meta.rotation, &centre);
            self.batch.push(Entry::whole(self.batch.schema, &entry)?)?;
            if self.batch.weight >= self.max_run_weight {
                self.writer.write_run(&mut self.batch, 0)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.encode_waiting()?;
        self.writer.write_run(&mut self.batch, 0)?;
        self.writer.keep_means(&self.means)?;
        self.writer.publish()
    }
}
