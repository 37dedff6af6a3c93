//! Samples a table in two passes. The first takes each row's tenant, time and type. Those decide
//! whose vectors are worth having, and the second pass takes them.
//!
//! Every choice is made by a fixed hash, so the same table gives the same sample.

use rank::curve::{Micros, is_finite};
use rank::{Result, memory};

use crate::note_types::NoteTypes;

/// Each chosen tenant gives at least this many notes, if it has them: enough to span many ages.
const TENANT_NOTES: usize = 3000;
/// A coordinate of 1 in a [`Note`]. A product of two unit vectors then fits 32 bits.
const UNIT: f32 = 32_000.0;

/// A row without its vector.
#[derive(Clone, Copy)]
pub struct Row {
    /// The row's place in the scan of the table.
    pub position: u64,
    /// A hash of the tenant.
    pub tenant: u64,
    /// Minus infinity where it is NULL.
    pub time: Micros,
    /// When the row was replaced, or infinity.
    pub end: Micros,
    pub note_type: u32,
    pub has_vector: bool,
}

pub struct Note {
    pub row: Row,
    /// The vector's length. It is 0 for a vector with no direction.
    pub length: f32,
    /// The vector at length [`UNIT`]. Integers halve the work, and every processor gives the same sums.
    direction: Vec<i16>,
}

impl Note {
    pub fn new(row: Row, vector: &[f32]) -> Result<Self> {
        let length = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
        let length = if length.is_finite() { length } else { 0.0 };
        let scale = if length > 0.0 { f64::from(UNIT) / length } else { 0.0 };
        let direction =
            memory::collect(vector.iter().map(|&x| (f64::from(x) * scale).round() as i16))?;
        Ok(Self { row, length: length as f32, direction })
    }

    /// The cosine, to about four places.
    pub fn similarity(&self, other: &Self) -> f32 {
        // The loop is compiled for each kind of vector instructions, and the best is chosen here.
        let dot = pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                let mut sum = 0;
                for (&a, &b) in self.direction.iter().zip(&other.direction) {
                    sum += i32::from(a) * i32::from(b);
                }
                sum
            },
        );
        dot as f32 / (UNIT * UNIT)
    }
}

/// How to sample.
#[derive(Clone, Copy)]
pub struct Design {
    /// The first pass keeps no more rows than this.
    pub rows: usize,
    /// The second keeps about this many vectors.
    pub notes: usize,
    /// A smaller tenant gives no vectors.
    pub least_tenant_rows: usize,
    /// Whether only dated rows count, and half of a large tenant's notes are its newest, with no
    /// gaps between them. An even sample of a large table has no two notes that are close in time.
    pub follows_time: bool,
}

pub struct Sample {
    design: Design,
    /// How many times the rows were thinned to a half.
    halvings: u32,
    pub rows: Vec<Row>,
    pub types: NoteTypes,
    pub notes: Vec<Note>,
}

impl Sample {
    pub fn new(design: Design) -> Self {
        Self {
            design,
            halvings: 0,
            rows: Vec::new(),
            types: NoteTypes::default(),
            notes: Vec::new(),
        }
    }

    /// Takes a row of the first pass.
    pub fn add(&mut self, row: Row) -> Result<()> {
        let stays = |row: &Row, halvings| mixed(row.position).leading_zeros() >= halvings;
        if self.rows.len() == self.design.rows {
            self.halvings += 1;
            self.rows.retain(|row| stays(row, self.halvings));
        }
        if stays(&row, self.halvings) { memory::push(&mut self.rows, row) } else { Ok(()) }
    }

    /// The rows whose vectors are wanted, in the order of the scan.
    pub fn chosen(&self) -> Result<Vec<Row>> {
        let Design { notes, least_tenant_rows, follows_time, .. } = self.design;
        let usable = |row: &&Row| row.has_vector && (is_finite(row.time) || !follows_time);
        let mut rows = memory::collect(self.rows.iter().filter(usable).copied())?;
        rows.sort_unstable_by_key(|row| (row.tenant, row.time, mixed(row.position)));
        let tenants = rows.chunk_by(|a, b| a.tenant == b.tenant);
        let mut tenants = memory::collect(tenants.filter(|rows| rows.len() >= least_tenant_rows))?;
        // A draw without replacement, in proportion to size (Efraimidis and Spirakis, 2006).
        let key = |rows: &[Row]| {
            -(mixed(rows[0].tenant) as f64 / u64::MAX as f64).ln() / rows.len() as f64
        };
        tenants.sort_unstable_by(|a, b| key(a).total_cmp(&key(b)));

        let total: usize = tenants.iter().map(|rows| rows.len()).sum();
        let mut chosen = Vec::new();
        for rows in tenants {
            if chosen.len() >= notes {
                break;
            }
            let count = rows.len().min((notes * rows.len() / total).max(TENANT_NOTES));
            let newest = if follows_time { count / 2 } else { 0 };
            let (older, newer) = rows.split_at(rows.len() - newest);
            chosen.extend(spaced(older.len(), count - newest).map(|at| older[at]));
            chosen.extend(newer);
        }
        chosen.sort_unstable_by_key(|row| row.position);
        Ok(chosen)
    }

    /// The notes that a search can compare with each other, oldest first: those of one tenant, with
    /// one number of dimensions. The order does not depend on that of the table.
    pub fn groups(&self) -> Vec<Vec<&Note>> {
        let group = |note: &Note| (note.row.tenant, note.direction.len());
        let mut notes: Vec<&Note> = self.notes.iter().filter(|note| note.length > 0.0).collect();
        notes.sort_unstable_by_key(|note| (group(note), note.row.time, &note.direction));
        notes.chunk_by(|a, b| group(a) == group(b)).map(Vec::from).collect()
    }
}

/// `count` positions below `length`, or all of them, one from each of so many equal stretches. Its
/// place in the stretch varies, since even steps could keep time with a pattern in the rows.
pub fn spaced(length: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(length);
    (0..count).map(move |at| {
        let (start, end) = (at * length / count, (at + 1) * length / count);
        start + mixed(at as u64) as usize % (end - start)
    })
}

/// SplitMix64, which spreads a number over all 64 bits.
pub fn mixed(number: u64) -> u64 {
    let x = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_table_gives_its_newest_notes_and_a_spread_of_the_rest() {
        let design = Design { rows: 50_000, notes: 4000, least_tenant_rows: 5, follows_time: true };
        let mut sample = Sample::new(design);
        for position in 0..120_000 {
            // Every tenth row is a tenant of its own.
            let tenant = if position % 10 == 0 { position + 1 } else { 0 };
            let time = position as Micros;
            let row =
                Row { position, tenant, time, end: Micros::MAX, note_type: 0, has_vector: true };
            sample.add(row).unwrap();
        }
        assert!((25_000..=50_000).contains(&sample.rows.len()));
        let chosen = sample.chosen().unwrap();
        assert!(chosen.len() == 4000 && chosen.iter().all(|row| row.tenant == 0));
        let count = |times: std::ops::Range<Micros>| {
            chosen.iter().filter(|row| times.contains(&row.time)).count()
        };
        assert!(count(110_000..120_000) >= 2000 && (1000..1200).contains(&count(0..60_000)));
    }
}
