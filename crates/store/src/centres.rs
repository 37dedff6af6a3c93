//! The centres of an index, and the running means that become the next ones.
//!
//! A code can only be made from the vector itself, so a row keeps the centre that it was inserted
//! with, and a centre is never freed. New rows take the newest one of their dimensions.

use quant::code::{self, Centre, Mean};
use rank::Result;

use crate::bytes::{Bytes, Put};
use crate::file::File;
use crate::meta::Meta;
use crate::page::{Pages, damaged, ensure};

/// So many sizes of vector can be learning at once. A column rarely holds more than two.
const MAX_MEANS: usize = 8;

/// Centre number `n` is at position `n - 1`, with its dimensions.
#[derive(Default)]
pub(crate) struct Centres(pub Vec<(usize, File)>);

impl Centres {
    pub fn read(pages: &dyn Pages, meta: &Meta) -> Result<Self> {
        let list = meta.centres.read_all(pages)?;
        Bytes(&list).all(|bytes| Ok((bytes.size()?, File::decode(bytes)?))).map(Self)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (dimensions, file) in &self.0 {
            bytes.put_size(*dimensions);
            file.encode(&mut bytes);
        }
        bytes
    }

    /// `None` if the centre is of other dimensions.
    pub fn load(
        &self,
        pages: &dyn Pages,
        number: u16,
        dimensions: usize,
    ) -> Result<Option<Centre>> {
        let Some(at) = usize::from(number).checked_sub(1) else {
            return Ok(Some(Centre::default()));
        };
        let (own, file) = self.0.get(at).ok_or_else(|| damaged("a row's centre is missing"))?;
        if *own != dimensions {
            return Ok(None);
        }
        let rotated: Vec<f32> = Bytes(&file.read_all(pages)?).list()?;
        let is_sound = rotated.len() == code::padded(dimensions)
            && rotated.iter().fold(true, |is_short, value| is_short & (value.abs() <= 1.0));
        ensure(is_sound, "a centre is garbled")?;
        Ok(Some(Centre { number, rotated }))
    }

    /// The centre for new rows.
    pub fn newest(&self, pages: &dyn Pages, dimensions: usize) -> Result<Centre> {
        let number =
            self.0.iter().rposition(|centre| centre.0 == dimensions).map_or(0, |at| at + 1);
        Ok(self.load(pages, number as u16, dimensions)?.unwrap_or_default())
    }
}

#[derive(Default)]
pub(crate) struct Means(pub Vec<Mean>);

impl Means {
    pub fn read(pages: &dyn Pages, meta: &Meta) -> Result<Self> {
        let means = Bytes(&meta.means.read_all(pages)?).all(|bytes| {
            let mean = Mean { count: bytes.get()?, sums: bytes.list()? };
            let is_sound = (1..=code::MAX_DIMENSIONS).contains(&mean.sums.len())
                && mean.sums.iter().all(|sum| sum.abs() <= 2.0 * mean.count as f32);
            ensure(is_sound, "the mean for the next centre is garbled")?;
            Ok(mean)
        });
        means.map(Self)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mean in &self.0 {
            bytes.put(mean.count);
            bytes.put_list(&mean.sums);
        }
        bytes
    }

    pub fn add(&mut self, sample: &[u8]) {
        let known = self.0.iter().position(|mean| mean.sums.len() == sample.len());
        let at = known.unwrap_or_else(|| {
            self.0.sort_by_key(|mean| std::cmp::Reverse(mean.count));
            self.0.truncate(MAX_MEANS - 1);
            self.0.push(Mean::new(sample.len()));
            self.0.len() - 1
        });
        self.0[at].add(sample);
    }
}
