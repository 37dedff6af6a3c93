//! Centres. Taking a typical direction from both a row and a query shrinks the error of a code,
//! most of all for models whose vectors all point much the same way.
//!
//! Every role's search uses a centre, so it must not tell of any one row. It is the mean of many
//! directions, each of length 1, plus secret noise that is several times what one of them adds.

use rand::Rng;
use rand_distr::StandardNormal;

use super::{Direction, Rotation, padded};
use crate::kernel;

/// The deviation of the noise in each coordinate of a sum of directions. Whoever knew the centre
/// and every other row would have the last one under noise `4 √D` times its own length, which
/// says less about it than a random guess gets right.
const NOISE: f32 = 4.0;
/// The length of the noise in a centre. A residual of 0.45, as under e5, grows by 2%.
const NOISE_LENGTH: f32 = 0.1;
/// How far a mean must be from the centre in use, squared, to replace it. Two draws of noise
/// give 0.02, and the rest is what it takes to narrow a typical margin by a few percent.
const DRIFT: f64 = 0.05;

/// A point that residuals are measured from, at most 1 from the origin.
#[derive(Clone, Debug, Default)]
pub struct Centre {
    /// What codes call it. Number 0 is the origin, which has no coordinates.
    pub number: u16,
    pub rotated: Vec<f32>,
}

impl Centre {
    /// Whether rows around `newer` are far enough from here to be worth a centre of their own.
    pub fn is_far_from(&self, newer: &Self) -> bool {
        let (old, new) = (&self.rotated, &newer.rotated);
        kernel::exact_dot(old, old) + kernel::exact_dot(new, new)
            - 2.0 * kernel::exact_dot(old, new)
            > DRIFT
    }
}

/// A running mean of directions. It never sees a code, so the rotation has no part in a centre,
/// as the error bound requires.
#[derive(Clone, Debug, PartialEq)]
pub struct Mean {
    pub count: u32,
    /// One for each dimension.
    pub sums: Vec<f32>,
}

impl Mean {
    pub fn new(dimensions: usize) -> Self {
        Self { count: 0, sums: vec![0.0; dimensions] }
    }

    /// A direction in one byte for each dimension, which is precise enough for a mean.
    pub fn sample(direction: &Direction) -> Vec<u8> {
        let scale = f32::from(i8::MAX) / kernel::largest(&direction.unit);
        // From 2^23 on, the low bits of a float are the nearest integer, and a cast is slow.
        let byte = |value: &f32| (value * scale + 12_582_912.0).to_bits() as u8;
        direction.unit[..direction.dimensions].iter().map(byte).collect()
    }

    pub fn add(&mut self, sample: &[u8]) {
        let square: i32 = sample.iter().map(|&byte| i32::from(byte as i8).pow(2)).sum();
        let scale = 1.0 / (square.max(1) as f32).sqrt();
        for (sum, &byte) in self.sums.iter_mut().zip(sample) {
            *sum += f32::from(byte as i8) * scale;
        }
        self.count = self.count.saturating_add(1);
    }

    /// Whether there are enough rows to keep the noise short. Fewer make no centre.
    pub fn is_ready(&self) -> bool {
        self.count as f32 >= NOISE * (padded(self.sums.len()) as f32).sqrt() / NOISE_LENGTH
    }

    /// `secret` must be unpredictable.
    pub fn into_centre(self, number: u16, rotation: Rotation, secret: &mut impl Rng) -> Centre {
        let mut mean = vec![0.0; padded(self.sums.len())];
        for (mean, sum) in mean.iter_mut().zip(&self.sums) {
            *mean = (sum + NOISE * secret.sample::<f32, _>(StandardNormal)) / self.count as f32;
        }
        let length = kernel::exact_dot(&mean, &mean).sqrt().max(1.0) as f32;
        mean.iter_mut().for_each(|value| *value /= length);
        Centre { number, rotated: rotation.apply(&mean) }
    }
}
