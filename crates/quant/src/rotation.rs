//! Rotations that spread a vector's weight evenly over its coordinates. Both kinds of index store
//! their results, so the arithmetic here never changes.

use crate::kernel;

/// The most that pgvector's types hold.
pub const MAX_DIMENSIONS: usize = 16_000;
/// Outside these lengths pgvector's single-precision sums overflow or vanish, and obey no bound.
const LENGTHS: std::ops::RangeInclusive<f64> = 1e-12..=1e12;

/// The vector's length and, if that is usable, its direction, padded with zeros to a multiple of
/// `step` coordinates.
#[inline(always)]
pub fn normalise(vector: &[f32], step: usize) -> (f64, Option<Vec<f32>>) {
    let length = kernel::exact_dot(vector, vector).sqrt();
    if !LENGTHS.contains(&length) || vector.len() > MAX_DIMENSIONS {
        return (length, None);
    }
    let scale = (1.0 / length) as f32;
    let mut unit = vec![0.0; vector.len().next_multiple_of(step)];
    unit.iter_mut().zip(vector).for_each(|(unit, value)| *unit = value * scale);
    (length, Some(unit))
}

/// The vector's length and, if that is usable, its direction under the sketch's fixed rotation.
#[inline(always)]
pub fn direction(vector: &[f32]) -> (f64, Option<Vec<f32>>) {
    let (length, mut unit) = normalise(vector, 2);
    if let Some(unit) = &mut unit {
        rotate(unit, 0, 2);
    }
    (length, unit)
}

/// Rotates an even number of coordinates. Each round flips signs that `seed` picks, and mixes.
///
/// Hadamard transforms need a power of two, so two of them overlap to cover any length.
/// Pairing the two halves afterwards mixes what a small overlap would leave apart.
#[inline(always)]
pub fn rotate(values: &mut [f32], seed: u64, rounds: u64) {
    let count = values.len();
    let block = 1 << count.ilog2();
    for round in 0..rounds {
        for (side, start) in [0, count - block].into_iter().enumerate() {
            let values = &mut values[start..start + block];
            let pass = round * 2 + side as u64;
            flip_and_scale(values, seed ^ pass << 32, 1.0 / (block as f32).sqrt());
            hadamard(values);
        }
        butterflies(values);
        values.iter_mut().for_each(|value| *value *= std::f32::consts::FRAC_1_SQRT_2);
    }
}

/// The signs come from a hash that is written out here, since it is part of the stored format.
#[inline(always)]
fn flip_and_scale(values: &mut [f32], key: u64, scale: f32) {
    for (position, chunk) in values.chunks_mut(32).enumerate() {
        let mut hash = (key ^ (position as u64 + 1)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        hash = (hash ^ hash >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let signs = (hash >> 32) as u32;
        for (bit, value) in chunk.iter_mut().enumerate() {
            *value = f32::from_bits((*value * scale).to_bits() ^ (signs >> bit << 31));
        }
    }
}

#[inline(always)]
fn hadamard(values: &mut [f32]) {
    let mut span = 2;
    // Spans of a known size let the compiler keep the first three passes in registers.
    if values.len() >= 8 {
        for eight in values.as_chunks_mut::<8>().0 {
            eight.as_chunks_mut::<2>().0.iter_mut().for_each(|part| butterflies(part));
            eight.as_chunks_mut::<4>().0.iter_mut().for_each(|part| butterflies(part));
            butterflies(eight);
        }
        span = 16;
    }
    while span <= values.len() {
        for part in values.chunks_exact_mut(span) {
            butterflies(part);
        }
        span *= 2;
    }
}

/// Replaces the two halves by their sum and their difference.
#[inline(always)]
fn butterflies(values: &mut [f32]) {
    let (left, right) = values.split_at_mut(values.len() / 2);
    for (left, right) in left.iter_mut().zip(right) {
        (*left, *right) = (*left + *right, *left - *right);
    }
}
