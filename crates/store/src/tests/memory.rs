//! An index in memory, beside the table that it should agree with.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use bound::Reading;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rank::{Error, Result};
use topk::RowId;

use crate::{Build, Change, Column, Index, NewRow, Order, PAGE_BYTES, Page, Pages, Schema};

#[derive(Clone, Default)]
pub struct Memory {
    pub pages: RefCell<Vec<Page>>,
    /// If set, only so many more changes succeed, as if the server then crashed.
    pub changes_left: Cell<Option<usize>>,
    /// Whether another session seems to hold the maintenance lock.
    pub is_busy: Cell<bool>,
    /// The blocks that have been read, in order.
    pub reads: RefCell<Vec<u32>>,
}

struct Copies<'a>(&'a Memory, BTreeMap<u32, Page>);

impl Memory {
    /// PostgreSQL raises an error of its own for a block past the end.
    fn copy(&self, block: u32) -> Page {
        self.pages.borrow().get(block as usize).copied().unwrap_or([0; PAGE_BYTES])
    }
}

impl Change for Copies<'_> {
    fn page(&mut self, block: u32) -> &mut Page {
        self.1.entry(block).or_insert_with(|| self.0.copy(block))
    }

    fn blank(&mut self, block: u32) -> &mut Page {
        self.1.insert(block, [0; PAGE_BYTES]);
        self.page(block)
    }
}

impl Pages for Memory {
    fn read(&self, block: u32, reader: &mut dyn FnMut(&Page)) {
        // The borrow fails the test if the reader asks for another page.
        let mut reads = self.reads.borrow_mut();
        reads.push(block);
        reader(self.pages.borrow().get(block as usize).unwrap_or(&[0; PAGE_BYTES]));
    }

    fn prefetch(&self, _: u32, bytes: Range<usize>) -> Option<*const u8> {
        assert!(bytes.end <= PAGE_BYTES);
        None
    }

    fn change(&self, edit: &mut dyn FnMut(&mut dyn Change) -> Result<()>) -> Result<()> {
        let mut copies = Copies(self, BTreeMap::new());
        edit(&mut copies)?;
        assert!(copies.1.len() <= 4);
        if self.changes_left.get() == Some(0) || copies.1.keys().any(|&block| block >= self.count())
        {
            return Err(Error::invalid("crashed", ""));
        }
        self.changes_left.update(|left| left.map(|left| left - 1));
        for (block, page) in copies.1 {
            self.pages.borrow_mut()[block as usize] = page;
        }
        Ok(())
    }

    fn count(&self) -> u32 {
        self.pages.borrow().len() as u32
    }

    fn extend(&self, wanted: u32) -> Range<u32> {
        let added = self.count()..self.count() + wanted.min(3);
        self.pages.borrow_mut().resize(added.end as usize, [0; PAGE_BYTES]);
        added
    }

    fn exclusively(&self, waits: bool, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if self.is_busy.get() && !waits { Ok(()) } else { work() }
    }

    fn check_for_interrupts(&self) {}

    fn secret(&self) -> [u8; 32] {
        [self.count() as u8; 32]
    }
}

/// A row under `(tenant, time, vector) INCLUDE (weight)`.
#[derive(Clone, Debug)]
pub struct Note {
    pub tenant: Option<String>,
    pub time: i64,
    pub vector: Option<Vec<f32>>,
    pub weight: f64,
}

pub const TENANT: usize = 0;
pub const WEIGHT: usize = 3;

pub fn text(text: &str) -> Vec<u8> {
    [&((text.len() as u32 + 4) << 2).to_le_bytes(), text.as_bytes()].concat()
}

impl Note {
    pub fn with_row<T>(&self, id: RowId, work: impl FnOnce(&NewRow) -> T) -> T {
        let tenant = self.tenant.as_deref().map(text);
        let (time, weight) = (self.time.to_le_bytes(), self.weight.to_le_bytes());
        let columns = [tenant.as_deref(), Some(&time[..]), None, Some(&weight[..])];
        work(&NewRow { id, columns: &columns, vector: self.vector.as_deref() })
    }
}

/// Ignores letter case, so that equal keys can have different bytes.
pub struct Caseless;

impl Order for Caseless {
    fn compare(&self, _: usize, a: &[u8], b: &[u8]) -> Ordering {
        let letters = |text: &[u8]| text.get(4..).map(<[u8]>::to_ascii_lowercase);
        letters(a).cmp(&letters(b))
    }
}

pub struct Table {
    pub memory: Memory,
    pub schema: Schema,
    pub notes: RefCell<BTreeMap<RowId, Note>>,
    pub random: RefCell<SmallRng>,
    pub dimensions: usize,
    /// Whether some notes have NULL, zero, extreme or shorter vectors.
    pub has_odd_vectors: bool,
    pub memory_bytes: usize,
    pub made: Cell<u32>,
}

impl Table {
    /// With no index yet.
    pub fn new(dimensions: usize, seed: u64) -> Self {
        let column = |length, reading| Column { length, reading };
        let columns = vec![
            column(None, None),
            column(Some(8), Some(Reading::Timestamp)),
            column(Some(0), None),
            column(Some(8), Some(Reading::Float8)),
        ];
        Self {
            memory: Memory::default(),
            schema: Schema::new(columns, 2),
            notes: RefCell::default(),
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
            dimensions,
            has_odd_vectors: true,
            memory_bytes: 1 << 20,
            made: Cell::new(0),
        }
    }

    pub fn index(&self) -> Index<'_> {
        Index { pages: &self.memory, schema: &self.schema, order: &Caseless }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().random_range(0..limit as u32) as usize
    }

    /// Vectors drift as more notes are made.
    pub fn vector(&self) -> Vec<f32> {
        let (mut random, angle) = (self.random.borrow_mut(), self.made.get() as f32 / 5000.0);
        // Plain arithmetic, so that every platform makes the same vectors.
        let wave = |phase: f32| (phase % 6.0 - 3.0).abs() - 1.5;
        let mut coordinate = |at| wave(at as f32 + angle) + random.random_range(-1.7..1.7);
        (0..self.dimensions).map(&mut coordinate).collect()
    }

    pub fn note(&self) -> (RowId, Note) {
        let number = self.made.replace(self.made.get() + 1);
        let tenant = match self.below(100) {
            0 => None,
            1 => Some("long".repeat(self.below(1900))),
            2..40 => Some(format!("small {}", self.below(200))),
            40..45 => Some("LARGE".to_owned()),
            _ => Some("large".to_owned()),
        };
        let vector = match self.below(300) {
            _ if !self.has_odd_vectors => Some(self.vector()),
            0 => None,
            1 => Some(vec![0.0; self.dimensions]),
            2 => Some(vec![1e-20; self.dimensions]),
            3 => Some(self.vector().split_off(1)),
            _ => Some(self.vector()),
        };
        let weight = if self.below(100) == 0 { 0.3 } else { self.below(100) as f64 / 1000.0 };
        let id = RowId::new(number / 50, (number % 50 + 1) as u16);
        (id, Note { tenant, time: (number as usize + self.below(100)) as i64, vector, weight })
    }

    /// Adds notes to the table, and builds the index anew.
    pub fn build(&self, rows: usize) {
        self.notes.borrow_mut().extend((0..rows).map(|_| self.note()));
        self.memory.pages.borrow_mut().clear();
        let mut build = Build::new(self.index(), self.memory_bytes).unwrap();
        for (&id, note) in self.notes.borrow().iter() {
            note.with_row(id, |row| build.add(row)).unwrap();
        }
        build.finish().unwrap();
    }

    pub fn insert(&self, rows: usize) -> Result<()> {
        for _ in 0..rows {
            let (id, note) = self.note();
            note.with_row(id, |row| self.index().insert(row, self.memory_bytes))?;
            self.notes.borrow_mut().insert(id, note);
        }
        Ok(())
    }

    /// Deletes the notes that `picks` picks, and vacuums. Returns how many rows the index has left.
    pub fn delete(&self, picks: impl Fn(RowId) -> bool) -> Result<usize> {
        self.notes.borrow_mut().retain(|&id, _| !picks(id));
        let is_removed = &mut |id| !self.notes.borrow().contains_key(&id);
        self.index().delete(self.memory_bytes, is_removed, &|| {})?;
        Ok(self.index().compact(self.memory_bytes, &|| {})?.rows)
    }

    pub fn verify(&self) -> Result<()> {
        self.index().verify(self.memory_bytes, false, &mut |contents| {
            for (&id, note) in self.notes.borrow().iter() {
                if contents.covers(id) {
                    note.with_row(id, |row| contents.check(row))?;
                }
            }
            Ok(())
        })
    }
}
