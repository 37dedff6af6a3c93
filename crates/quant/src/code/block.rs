//! Blocks: the 1-bit codes of 64 rows, laid out so that one instruction serves all of them.
//!
//! A block is a sequence of 64-byte lines, and may be cut between any two.
//!
//! | lines | content, for each row in turn |
//! |---|---|
//! | 2, 2 and 2 | the three factors |
//! | one for every 8 coordinates | a byte of signs. Of `n` such lines, number `i` has coordinates `i + 3n`, `i + 2n`, `i + n` and `i` in bits 0 to 3, and those `4n` further in bits 4 to 7 |
//! | 2 | the number of the centre |
//! | 4 | the vector's length |
//!
//! The last two come last because most searches need neither.

use super::lookup::{place, prefetch};
use super::{Bounds, CentreTerms, Factors, HEADER_BYTES, Query, padded};
use crate::kernel;
use crate::sketch::Metric;

pub const ROWS: usize = 64;
pub const LINE_BYTES: usize = 64;
pub type Line = [u8; LINE_BYTES];

const FACTOR_LINES: usize = 6;
const CENTRE_LINES: usize = 2;
const LENGTH_LINES: usize = 4;

/// The size of a block of vectors of so many dimensions.
pub const fn block_bytes(dimensions: usize) -> usize {
    (FACTOR_LINES + padded(dimensions) / 8 + CENTRE_LINES + LENGTH_LINES) * LINE_BYTES
}

/// Fills `block` from the codes of up to 64 rows.
pub fn pack<'a>(codes: impl Iterator<Item = &'a [u8]>, block: &mut [u8]) {
    block.fill(0);
    let (factors, rest) = block.split_at_mut(FACTOR_LINES * LINE_BYTES);
    let (signs, rest) = rest.split_at_mut(rest.len() - (CENTRE_LINES + LENGTH_LINES) * LINE_BYTES);
    let (centres, lengths) = rest.split_at_mut(CENTRE_LINES * LINE_BYTES);
    let lines = signs.as_chunks_mut::<LINE_BYTES>().0;
    for (row, code) in codes.enumerate() {
        let pairs = code.as_chunks::<2>().0;
        for (factor, &pair) in pairs[..3].iter().enumerate() {
            factors.as_chunks_mut().0[factor * ROWS + row] = pair;
        }
        centres.as_chunks_mut().0[row] = pairs[3];
        lengths.as_chunks_mut().0[row] = code.as_chunks::<4>().0[2];
        // The top bit of a level is its sign. This gathers them for eight lines at a time.
        let (words, quarter) = (code[HEADER_BYTES..].as_chunks::<8>().0, lines.len() / 8);
        for (at, lines) in lines.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let tops = |part: usize| {
                (u64::from_le_bytes(words[at + part * quarter]) & 0x8888_8888_8888_8888) >> part
            };
            let bytes = (tops(0) | tops(1) | tops(2) | tops(3)).to_le_bytes();
            lines.iter_mut().zip(bytes).for_each(|(line, byte)| line[place(row)] = byte);
        }
    }
}

/// The centres that the rows of some blocks use: number `first`, and those that follow it.
#[derive(Clone, Copy)]
pub struct Centres<'a> {
    pub first: u16,
    pub terms: &'a [CentreTerms],
}

/// Reads one block after another, each in as many pieces as it is stored in.
pub struct Reader<'a> {
    query: &'a Query,
    centres: Centres<'a>,
    sign_lines: usize,
    sums: [u32; ROWS],
    factors: [Line; FACTOR_LINES],
    last: [Line; CENTRE_LINES + LENGTH_LINES],
    lower: [f32; ROWS],
    estimate: [f32; ROWS],
    upper: [f32; ROWS],
}

impl<'a> Reader<'a> {
    pub fn new(query: &'a Query, centres: Centres<'a>) -> Self {
        Self {
            query,
            centres,
            sign_lines: padded(query.dimensions()) / 8,
            sums: [0; ROWS],
            factors: [[0; LINE_BYTES]; _],
            last: [[0; LINE_BYTES]; _],
            lower: [0.0; ROWS],
            estimate: [0.0; ROWS],
            upper: [0.0; ROWS],
        }
    }

    /// How many of a block's lines this search needs.
    pub fn lines(&self) -> usize {
        let last = match (self.query.metric, self.centres.terms) {
            (Metric::Cosine, [_]) => 0,
            (Metric::Cosine, _) => CENTRE_LINES,
            _ => CENTRE_LINES + LENGTH_LINES,
        };
        FACTOR_LINES + self.sign_lines + last
    }

    /// Takes in a block's lines from number `first` on, up to [`Reader::lines`] in all. Meanwhile
    /// it prefetches as many lines from `ahead` on, and those that it skips. Any address will do.
    pub fn feed(&mut self, first: usize, lines: &[Line], ahead: *const Line) {
        kernel::compiled_for(
            self.query.arch,
            #[inline(always)]
            |arch| {
                let signs_end = FACTOR_LINES + self.sign_lines;
                let before = |end: usize| end.saturating_sub(first).min(lines.len());
                let (rest, last) = lines.split_at(before(signs_end));
                let (factors, signs) = rest.split_at(before(FACTOR_LINES));
                self.factors.iter_mut().skip(first).zip(factors).for_each(|(to, from)| *to = *from);
                (0..factors.len()).for_each(|line| prefetch(arch, ahead.wrapping_add(line)));
                if !signs.is_empty() {
                    let first = first.saturating_sub(FACTOR_LINES);
                    let ahead = ahead.wrapping_add(factors.len());
                    self.query.tables.add(arch, (first, signs), ahead, &mut self.sums);
                }
                for line in rest.len()..rest.len() + CENTRE_LINES + LENGTH_LINES {
                    prefetch(arch, ahead.wrapping_add(line));
                }
                let places = self.last.iter_mut().skip(first.saturating_sub(signs_end));
                places.zip(last).for_each(|(to, from)| *to = *from);
            },
        );
    }

    /// Ends a block. Bit `i` of the result is set unless row `i` lies strictly between `low` and
    /// `high`.
    pub fn finish(&mut self, low: f32, high: f32) -> u64 {
        kernel::compiled_for(
            self.query.arch,
            #[inline(always)]
            |_| {
                self.bound_cosines();
                match self.query.metric {
                    Metric::Cosine => {}
                    Metric::Dot => self.convert(Metric::Dot),
                    Metric::L2 => self.convert(Metric::L2),
                }
                self.sums = [0; ROWS];
                let mut outside = [0u8; ROWS];
                for (row, outside) in outside.iter_mut().enumerate() {
                    *outside = u8::from(!((self.lower[row] > low) & (self.upper[row] < high)));
                }
                // The product has the low bits of eight bytes in its top byte.
                let bits = |eight: [u8; 8]| {
                    (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
                };
                u64::from_le_bytes(std::array::from_fn(|at| bits(outside.as_chunks().0[at])))
            },
        )
    }

    /// What the block that was last finished says of a row.
    #[inline(always)]
    pub fn bounds(&self, row: usize) -> Bounds {
        Bounds { lower: self.lower[row], estimate: self.estimate[row], upper: self.upper[row] }
    }

    #[inline(always)]
    fn set(&mut self, row: usize, bounds: Bounds) {
        (self.lower[row], self.estimate[row], self.upper[row]) =
            (bounds.lower, bounds.estimate, bounds.upper);
    }

    #[inline(always)]
    fn bound_cosines(&mut self) {
        let Centres { first, terms } = self.centres;
        if let &[only] = terms {
            return (0..ROWS).for_each(
                #[inline(always)]
                |row| self.bound_cosine(row, only),
            );
        }
        // A row with any other centre belongs to a neighbour, which shares the block.
        let mut own = [CentreTerms::default(); ROWS];
        for (own, &number) in own.iter_mut().zip(self.last.as_flattened().as_chunks().0) {
            let at = usize::from(u16::from_le_bytes(number).wrapping_sub(first));
            *own = terms.get(at).copied().unwrap_or_default();
        }
        for (row, centre) in own.into_iter().enumerate() {
            self.bound_cosine(row, centre);
        }
    }

    #[inline(always)]
    fn bound_cosine(&mut self, row: usize, centre: CentreTerms) {
        let pairs = self.factors.as_flattened().as_chunks().0;
        let factors = Factors::from_bytes([pairs[row], pairs[ROWS + row], pairs[2 * ROWS + row]]);
        let product = self.sums[row] as i32 as f32;
        self.set(row, self.query.cosine_by_signs(product, factors, centre));
    }

    #[inline(always)]
    fn convert(&mut self, metric: Metric) {
        for row in 0..ROWS {
            let length = self.last[CENTRE_LINES..].as_flattened().as_chunks().0[row];
            let length = f32::from_le_bytes(length);
            self.set(row, self.query.closeness(metric, self.bounds(row), length));
        }
    }
}
