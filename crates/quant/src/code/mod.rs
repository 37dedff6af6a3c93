//! The codes of the `decay` index, after RaBitQ (Gao and Long, SIGMOD 2024).
//!
//! A vector is kept as its length and its direction `u`. A [`Centre`] `c` is taken from `u`, and
//! the residual `r = u - c` is rotated at random and rounded to 16 levels. The signs alone are a
//! 1-bit code, which a search reads for every row; it reads all 4 bits for the few that survive.
//!
//! # The error
//!
//! Let `y` be either code, `s = |r|² / ⟨y, r⟩`, and `w = s y - r`, which makes `w` perpendicular
//! to `r`. The cosine between the row and a query of direction `q` is
//!
//! ```text
//! ⟨u, q⟩ = s ⟨y, q⟩ + (⟨r, c⟩ - s ⟨y, c⟩) + ⟨c, q⟩ - ⟨w, q - c⟩
//! ```
//!
//! A row stores `s`, the bracket and `|w|`, so only the last term is unknown. The code depends on
//! the rotation only through where it takes `r`. Given that, a uniformly random rotation leaves
//! `q - c` pointing anywhere around `r`, whatever the data. So the term is at most
//! `|w| |q - c| |T|`, where `T` is one coordinate of a random point on the unit sphere in `D - 1`
//! dimensions. Integrating its density, the chance that `T > a` is at most
//! `(1 - a²)^((D - 2) / 2) √((D - 1) / 2π) / (a (D - 2))`. The margin takes
//! `a² = 1 - exp(-z² / (D - 2))` with `z = 6.3`, about `z` standard deviations, for which that is
//! under 1.8e-10 from `D = 64` up. A row meets two codes with two tails each, so it is misjudged
//! with a chance under 7.2e-10.
//!
//! The rotation is made of Hadamard transforms, which only imitate a uniform one. The tests hold
//! its errors against the normal tail, on the vectors that it finds hardest.
//!
//! # The stored form
//!
//! Encoding uses only arithmetic that IEEE 754 defines exactly, so every CPU gives the same bytes.
//!
//! | bytes | content, little-endian |
//! |---|---|
//! | 0..6 | the [`Factors`] of the 1-bit code |
//! | 6..8 | the number of the centre |
//! | 8..12 | the vector's length |
//! | 12..18 | the [`Factors`] of the 4-bit code |
//! | 18.. | levels `l`, standing for `2l - 15`. `n` bytes hold coordinates `0..n` in their low halves and `n..2n` in their high halves |

pub mod block;
mod centre;
mod lookup;
mod query;
#[cfg(test)]
mod tests;

pub use centre::{Centre, Mean};
pub use pulp::Arch;
pub use query::{Bounds, CentreTerms, Query};

pub use crate::rotation::MAX_DIMENSIONS;
use crate::{kernel, rotation};

/// The margin, in standard deviations. The module's comment derives it.
const DEVIATIONS: f32 = 6.3;
/// One round leaves a sparse vector's coordinates on a few values, and two leave heavy tails.
const ROUNDS: u64 = 3;
/// Coordinates are padded to a multiple of this, so that no kernel has a remainder.
const STEP: usize = 64;
const HEADER_BYTES: usize = 18;
/// The highest odd integer that a level stands for.
const TOP_LEVEL: f32 = 15.0;
/// The distance between levels, in standard deviations, that loses the least of a normal variable.
const LEVEL_SPACING: f32 = 0.335;

/// How many coordinates a vector of so many dimensions is padded to.
pub const fn padded(dimensions: usize) -> usize {
    dimensions.next_multiple_of(STEP)
}

/// The size of the code of a vector of so many dimensions.
pub const fn code_bytes(dimensions: usize) -> usize {
    HEADER_BYTES + padded(dimensions) / 2
}

/// The number of the centre that a code was made with.
#[inline]
pub fn centre_of(code: &[u8]) -> u16 {
    u16::from_le_bytes([code[6], code[7]])
}

/// The random rotation of one index, named by its seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation(pub u64);

impl Rotation {
    #[inline(always)]
    fn apply(self, coordinates: &[f32]) -> Vec<f32> {
        let mut rotated = coordinates.to_vec();
        rotation::rotate(&mut rotated, self.0, ROUNDS);
        rotated
    }
}

/// Why a vector has no code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    Zero,
    /// It is not finite, or so long or short that single precision obeys no bound.
    Extreme,
}

/// A vector that can be encoded.
pub struct Direction {
    dimensions: usize,
    length: f64,
    /// Padded, and not rotated.
    unit: Vec<f32>,
}

impl Direction {
    pub fn new(vector: &[f32]) -> Result<Self, Unusable> {
        let (length, unit) = kernel::compiled_for(
            Arch::new(),
            #[inline(always)]
            |_| rotation::normalise(vector, STEP),
        );
        match unit {
            Some(unit) => Ok(Self { dimensions: vector.len(), length, unit }),
            None if length == 0.0 => Err(Unusable::Zero),
            None => Err(Unusable::Extreme),
        }
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The code, unless the rotation is so unlucky for this vector that a factor is out of range.
    pub fn encode(&self, rotation: Rotation, centre: &Centre) -> Option<Vec<u8>> {
        kernel::compiled_for(
            Arch::new(),
            #[inline(always)]
            |_| self.encode_portably(rotation, centre),
        )
    }

    #[inline(always)]
    fn encode_portably(&self, rotation: Rotation, centre: &Centre) -> Option<Vec<u8>> {
        let mut residual = rotation.apply(&self.unit);
        residual.iter_mut().zip(&centre.rotated).for_each(|(value, centre)| *value -= centre);
        let square = kernel::exact_dot(&residual, &residual);
        let deviation = (square / residual.len() as f64).sqrt().max(1e-20) as f32;
        let (mut signs, mut levels) = (residual.clone(), residual.clone());
        signs.iter_mut().for_each(|value| *value = 1f32.copysign(*value));
        let per_step = 1.0 / (deviation * LEVEL_SPACING);
        for value in &mut levels {
            *value = (2.0 * (value.abs() * per_step).floor() + 1.0).min(TOP_LEVEL).copysign(*value);
        }
        let along_centre = kernel::exact_dot(&residual, &centre.rotated);
        let residual = Residual { values: &residual, square, along_centre };

        let mut code = Vec::with_capacity(code_bytes(self.dimensions));
        code.extend(Factors::new(&signs, 1.0, &residual, centre)?.to_bytes());
        code.extend(centre.number.to_le_bytes());
        code.extend((self.length as f32).to_le_bytes());
        code.extend(Factors::new(&levels, TOP_LEVEL, &residual, centre)?.to_bytes());
        // From 2^23 on, the low bits of a float are the integer. A cast would not vectorise.
        let level = |odd: &f32| ((odd + TOP_LEVEL) / 2.0 + 8_388_608.0).to_bits() as u8;
        let (low, high) = levels.split_at(levels.len() / 2);
        code.extend(low.iter().zip(high).map(|(low, high)| level(low) | level(high) << 4));
        Some(code)
    }
}

struct Residual<'a> {
    values: &'a [f32],
    /// `|r|²`
    square: f64,
    /// `⟨r, c⟩`
    along_centre: f64,
}

/// What a row stores beside a code, in multiples of [`Factors::UNIT`].
#[derive(Clone, Copy)]
struct Factors {
    /// `s` times the greatest length that `y` can have.
    scale: u16,
    /// `⟨r, c⟩ - s ⟨y, c⟩`
    addend: i16,
    /// `|w|`, rounded up.
    error: u16,
}

impl Factors {
    /// `|r| ≤ 2`, so this leaves 16 bits room for a code that misses its residual by 75 degrees.
    const UNIT: f32 = 1.0 / 8192.0;
    /// What the factors' rounding can move a cosine by: half a unit of `scale` times
    /// `|q - c| ≤ 2`, and half a unit of `addend`. The last half unit covers single precision.
    const ROUNDING: f32 = 2.0 * Self::UNIT;

    /// `top` is the largest magnitude in `code`.
    #[inline(always)]
    fn new(code: &[f32], top: f32, residual: &Residual, centre: &Centre) -> Option<Self> {
        let unit = f64::from(Self::UNIT);
        let longest = f64::from(top) * (code.len() as f64).sqrt();
        let overlap = kernel::exact_dot(code, residual.values);
        let exact = if overlap > 0.0 { residual.square / overlap } else { 0.0 };
        let scale = (exact * longest / unit).round();
        let addend = residual.along_centre
            - scale * unit / longest * kernel::exact_dot(code, &centre.rotated);
        let error = (exact * exact * kernel::exact_dot(code, code) - residual.square).abs().sqrt();
        Some(Self {
            scale: (scale as i64).try_into().ok()?,
            addend: ((addend / unit).round() as i64).try_into().ok()?,
            error: ((error / unit).ceil() as i64).try_into().ok()?,
        })
    }

    fn to_bytes(self) -> impl Iterator<Item = u8> {
        [self.scale, self.addend as u16, self.error].into_iter().flat_map(u16::to_le_bytes)
    }

    #[inline(always)]
    fn from_bytes([scale, addend, error]: [[u8; 2]; 3]) -> Self {
        Self {
            scale: u16::from_le_bytes(scale),
            addend: i16::from_le_bytes(addend),
            error: u16::from_le_bytes(error),
        }
    }
}

/// The vector instructions that this CPU has, by name, for tests and benchmarks.
pub fn instruction_sets() -> Vec<(&'static str, Arch)> {
    #[cfg(target_arch = "x86_64")]
    let sets = [
        ("AVX-512", pulp::x86::V4::try_new().map(Arch::V4)),
        ("AVX2", pulp::x86::V3::try_new().map(Arch::V3)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let sets = [("NEON", Some(Arch::new()))];
    sets.into_iter().filter_map(|(name, arch)| Some((name, arch?))).collect()
}
