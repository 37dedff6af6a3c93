//! The sketch: a few bits per dimension that bound a vector's similarity to any query.
//!
//! A vector is normalised, rotated by a fixed orthogonal transform, and rounded to odd integers.
//! The sketch keeps those and the angle by which they miss; [`Probe`] turns them into a bound.
//!
//! Sketches are stored in indexes, and a B-tree finds an entry by its bytes. So [`encode`] uses
//! only arithmetic that IEEE 754 defines exactly, in a fixed order, and format 1 never changes:
//!
//! | bytes | content, little-endian |
//! |---|---|
//! | 0 | format version, 1 |
//! | 1 | bits per coordinate: 4 or 8, or 0 for a vector with no usable direction |
//! | 2..4 | dimensions |
//! | 4..8 | the vector's length: 0 for a zero vector, infinity where nothing is known |
//! | 8..12 | 1 / the length of the integer vector |
//! | 12..16 | the sine of the angle between the two, rounded up |
//! | 16.. | codes `c`, standing for `2c - (2^bits - 1)`. With 4 bits, `n` bytes hold coordinates `0..n` in their low halves and `n..2n` in their high halves |

mod probe;
#[cfg(test)]
mod tests;
mod weights;

pub use probe::{Metric, Probe, Reading};

use rank::error::{Error, Result};

use crate::{kernel, rotation};

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 16;
/// A B-tree entry holds about 2,700 bytes. Coordinates past this count as error.
const MAX_CODE_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    Four = 4,
    Eight = 8,
}

impl Bits {
    pub fn new(bits: i32) -> Result<Self> {
        match bits {
            4 => Ok(Self::Four),
            8 => Ok(Self::Eight),
            _ => Err(Error::invalid(
                format!("bits must be 4 or 8, got {bits}"),
                "Use 8 where similarities sit close together, as with e5 models.",
            )),
        }
    }

    fn top_code(self) -> i32 {
        (1 << self as u32) - 1
    }

    /// How many of `rotated` coordinates a sketch keeps.
    fn kept(self, rotated: usize) -> usize {
        rotated.min(MAX_CODE_BYTES * 8 / self as usize)
    }
}

/// The sketch of any vector. One that is not finite, or too long, gets a sketch that bounds nothing.
pub fn encode(vector: &[f32], bits: Bits) -> Vec<u8> {
    kernel::compiled_for(
        pulp::Arch::new(),
        #[inline(always)]
        |_| encode_portably(vector, bits),
    )
}

/// Inlined, with all that it calls, into one copy for each instruction set.
#[inline(always)]
fn encode_portably(vector: &[f32], bits: Bits) -> Vec<u8> {
    let (length, direction) = rotation::direction(vector);
    let header = |bits: u8, floats: [f32; 3]| {
        let dimensions = vector.len().min(u16::MAX.into()) as u16;
        let mut sketch = Vec::with_capacity(HEADER_BYTES + vector.len().min(MAX_CODE_BYTES) + 1);
        sketch.extend([VERSION, bits]);
        sketch.extend(dimensions.to_le_bytes());
        sketch.extend(floats.into_iter().flat_map(f32::to_le_bytes));
        sketch
    };
    let Some(direction) = direction else {
        return header(0, [if length == 0.0 { 0.0 } else { f32::INFINITY }, 0.0, 0.0]);
    };
    // Four bits of every coordinate say more than eight bits of some.
    let bits = if bits.kept(direction.len()) < direction.len() { Bits::Four } else { bits };
    let levels = quantise(&direction, bits);

    let square = kernel::exact_dot(&levels, &levels);
    let cosine = kernel::exact_dot(&levels, &direction)
        / (square * kernel::exact_dot(&direction, &direction)).sqrt();
    // The addend covers the rounding of `cosine`, which the root would magnify.
    let sine = (((1.0 - cosine * cosine).max(0.0) + 1e-11).sqrt() as f32).next_up().min(1.0);

    let mut sketch = header(bits as u8, [length as f32, (1.0 / square.sqrt()) as f32, sine]);
    // From 2^23 on, the low bits of a float are the integer. A cast would not vectorise.
    let code = |level: &f32| ((level + bits.top_code() as f32) / 2.0 + 8_388_608.0).to_bits() as u8;
    match bits {
        Bits::Eight => sketch.extend(levels.iter().map(code)),
        Bits::Four => {
            let (low, high) = levels.split_at(levels.len() / 2);
            sketch.extend(low.iter().zip(high).map(|(low, high)| code(low) | code(high) << 4));
        }
    }
    sketch
}

/// The kept coordinates as odd integers, each with the sign of its original.
#[inline(always)]
fn quantise(direction: &[f32], bits: Bits) -> Vec<f32> {
    let half_range = (bits.top_code() + 1) as f32 / 2.0;
    // Rotated coordinates are close to normal. Clipping them here loses the least.
    let deviations = if bits == Bits::Four { 2.68 } else { 3.94 };
    let clip = kernel::largest(direction).min(deviations / (direction.len() as f32).sqrt());
    let scale = half_range / clip;
    let mut levels = direction[..bits.kept(direction.len())].to_vec();
    for value in &mut levels {
        let step = (value.abs() * scale).min(half_range - 1.0).floor();
        *value = (2.0 * step + 1.0).copysign(*value);
    }
    levels
}
