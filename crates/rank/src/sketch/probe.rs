//! A query, prepared to be held against many sketches.
//!
//! Let `u` be a row's direction, `y` its sketch's and `q` the query's. Angles obey the triangle
//! inequality, so `∠(q, u) ≥ ∠(q, y) - ∠(y, u)`. The first term is one integer dot product and the
//! second is stored, which bounds the cosine from above. Rounding `q` to integers moves it by a
//! measured distance, and by Cauchy-Schwarz moves any cosine by no more. The rest of the margin
//! covers single-precision rounding here and in pgvector.

use super::{Bits, HEADER_BYTES, VERSION, kernel, rotation};

/// Sums of 2,048 bytes of codes times weights of this size fit an `i32`.
const TOP_WEIGHT: f32 = 2047.0;

/// What "closer" means. Closeness is the cosine, the dot product, or minus the L2 distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cosine,
    Dot,
    L2,
}

pub struct Probe {
    metric: Metric,
    dimensions: usize,
    length: f64,
    /// The coordinates of the rotated query that a 4-bit sketch keeps.
    weights: Vec<i16>,
    weight_sum: i64,
    /// 1 / the length of the whole integer query.
    gain: f64,
    /// The relative error of a single-precision sum of `dimensions` terms, and of our rotation.
    rounding: f64,
    /// What a cosine may gain from all rounding together.
    margin: f64,
}

/// What one sketch says about its row.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The cosine between the query and the sketch.
    cosine: f64,
    /// The sine of the angle between the sketch and the row.
    sine: f64,
    length: f64,
}

impl Probe {
    /// `None` if the query has no usable direction.
    pub fn new(query: &[f32], metric: Metric) -> Option<Self> {
        let (length, direction) = rotation::direction(query);
        let direction = direction?;
        let scale = TOP_WEIGHT / kernel::largest(&direction);
        let rounded: Vec<f32> = direction
            .iter()
            .map(|value| f32::from((value * scale + 0.5f32.copysign(*value)) as i16))
            .collect();
        let gain = 1.0 / kernel::exact_dot(&rounded, &rounded).sqrt();
        let moved: Vec<f32> =
            rounded.iter().zip(&direction).map(|(new, old)| new * gain as f32 - old).collect();
        let weights: Vec<i16> =
            rounded[..Bits::Four.kept(rounded.len())].iter().map(|&weight| weight as i16).collect();
        let rounding = (query.len() as f64 + 200.0) * f64::from(f32::EPSILON) * 1.01;
        Some(Self {
            metric,
            dimensions: query.len(),
            length,
            weight_sum: weights.iter().map(|&weight| i64::from(weight)).sum(),
            weights,
            gain,
            rounding,
            margin: kernel::exact_dot(&moved, &moved).sqrt() + rounding,
        })
    }

    /// `None` if the sketch bounds nothing: it has other dimensions, say, or an unknown format.
    #[inline]
    pub fn read(&self, sketch: &[u8]) -> Option<Reading> {
        let (header, codes) = sketch.split_first_chunk::<HEADER_BYTES>()?;
        let ([VERSION, bits, low, high], floats) =
            header.split_first_chunk().map(|(start, rest)| (*start, rest.as_chunks().0))?
        else {
            return None;
        };
        if usize::from(u16::from_le_bytes([low, high])) != self.dimensions {
            return None;
        }
        let [length, gain, sine] = [0, 1, 2].map(|at| f64::from(f32::from_le_bytes(floats[at])));
        let (sum, bits) = match bits {
            4 if codes.len() * 2 == self.weights.len() => {
                (kernel::weigh::<true>(codes, &self.weights), Bits::Four)
            }
            8 if codes.len() == self.weights.len()
                && Bits::Eight.kept(codes.len()) == codes.len() =>
            {
                (kernel::weigh::<false>(codes, &self.weights), Bits::Eight)
            }
            0 if length == 0.0 => return Some(Reading { cosine: 0.0, sine: 0.0, length }),
            _ => return None,
        };
        let dot = 2 * i64::from(sum) - i64::from(bits.top_code()) * self.weight_sum;
        Some(Reading { cosine: dot as f64 * gain * self.gain, sine, length })
    }

    /// The likeliest closeness.
    pub fn estimate(&self, reading: Reading) -> f64 {
        self.closeness(reading, reading.cosine)
    }

    /// An upper bound on closeness as pgvector computes it, or NaN where pgvector gives NaN.
    #[inline]
    pub fn bound(&self, reading: Reading) -> f64 {
        let Reading { cosine, sine, .. } = reading;
        // `gain` is rounded, and near -1 the root below would magnify that.
        let cosine = cosine + 1e-6;
        let error_cosine = (1.0 - sine * sine).sqrt();
        let best = match cosine < error_cosine {
            true => cosine * error_cosine + (1.0 - cosine * cosine).sqrt() * sine,
            false => 1.0,
        };
        self.closeness(reading, best + self.margin)
    }

    /// Like [`Probe::bound`], but cheaper and a little looser.
    #[inline]
    pub fn rough_bound(&self, reading: Reading) -> f64 {
        self.closeness(reading, reading.cosine.max(0.0) + reading.sine + self.margin)
    }

    #[inline]
    fn closeness(&self, reading: Reading, cosine: f64) -> f64 {
        let (row, query) = (reading.length, self.length);
        match self.metric {
            Metric::Cosine if row == 0.0 => f64::NAN,
            Metric::Cosine => cosine,
            Metric::Dot => row * query * cosine,
            Metric::L2 => {
                let square = row * row + query * query - 2.0 * row * query * cosine;
                -(square - self.rounding * (row + query) * (row + query)).max(0.0).sqrt()
            }
        }
    }
}
