//! A query, prepared to be held against many sketches.
//!
//! Let `u` be a row's direction, `y` its sketch's and `q` the query's. Angles obey the triangle
//! inequality, so `∠(q, u) ≥ ∠(q, y) - ∠(y, u)`. The first term is one integer dot product and the
//! second is stored, which bounds the cosine from above. Rounding `q` to integers moves it by a
//! measured distance, and by Cauchy-Schwarz moves any cosine by no more. The rest of the margin
//! covers single-precision rounding here and in pgvector.

use pulp::Arch;

use super::weights::Weights;
use super::{Bits, HEADER_BYTES, VERSION, kernel, rotation};

/// What "closer" means. Closeness is the cosine, the dot product, or minus the L2 distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cosine,
    Dot,
    L2,
}

pub struct Probe {
    arch: Arch,
    metric: Metric,
    dimensions: usize,
    length: f64,
    four_bits: Weights,
    eight_bits: Weights,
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
        let arch = Arch::new();
        let (length, direction) = kernel::compiled_for(
            arch,
            #[inline(always)]
            |_| rotation::direction(query),
        );
        let direction = direction?;
        let scale = f32::from(i8::MAX) / kernel::largest(&direction);
        let integers: Vec<i8> =
            direction.iter().map(|value| (value * scale + 0.5f32.copysign(*value)) as i8).collect();
        let rounded: Vec<f32> = integers.iter().map(|&value| value.into()).collect();
        let gain = 1.0 / kernel::exact_dot(&rounded, &rounded).sqrt();
        let moved: Vec<f32> =
            rounded.iter().zip(&direction).map(|(new, old)| new * gain as f32 - old).collect();
        let rounding = (query.len() as f64 + 200.0) * f64::from(f32::EPSILON) * 1.01;
        Some(Self {
            arch,
            metric,
            dimensions: query.len(),
            length,
            four_bits: Weights::new(&integers, Bits::Four),
            eight_bits: Weights::new(&integers, Bits::Eight),
            gain,
            rounding,
            margin: kernel::exact_dot(&moved, &moved).sqrt() + rounding,
        })
    }

    /// `None` if the sketch bounds nothing: it has other dimensions, say, or an unknown format.
    pub fn read(&self, sketch: &[u8]) -> Option<Reading> {
        kernel::compiled_for(
            self.arch,
            #[inline(always)]
            |arch| self.read_inline(arch, sketch),
        )
    }

    /// Passes over items for which `loses` holds of a rough upper bound on their closeness, and
    /// returns the next other one, or one that has no sketch to show. This is the hot loop of a
    /// scan. It works on a copy of `source`, which can then stay in registers.
    #[inline]
    pub fn screen<'a, S: Clone, T>(
        &self,
        source: &mut S,
        next: impl Fn(&mut S) -> Option<(T, Option<&'a [u8]>)>,
        mut loses: impl FnMut(&T, f64) -> bool,
    ) -> Option<T> {
        kernel::compiled_for(
            self.arch,
            #[inline(always)]
            move |arch| {
                let mut rest = source.clone();
                let survivor = loop {
                    let Some((item, sketch)) = next(&mut rest) else { break None };
                    let Some(sketch) = sketch else { break Some(item) };
                    match self.read_inline(arch, sketch) {
                        Some(reading) if loses(&item, self.rough_bound(reading)) => {}
                        _ => break Some(item),
                    }
                };
                *source = rest;
                survivor
            },
        )
    }

    #[inline(always)]
    fn read_inline(&self, arch: Arch, sketch: &[u8]) -> Option<Reading> {
        let (header, codes) = sketch.split_first_chunk::<HEADER_BYTES>()?;
        let &[[VERSION, bits, low, high], length, gain, sine] = header.as_chunks::<4>().0 else {
            return None;
        };
        if usize::from(u16::from_le_bytes([low, high])) != self.dimensions {
            return None;
        }
        let float = |bytes: [u8; 4]| f64::from(f32::from_le_bytes(bytes));
        let (length, gain, sine) = (float(length), float(gain), float(sine));
        let weights = match bits {
            4 => &self.four_bits,
            8 => &self.eight_bits,
            _ => return (length == 0.0).then_some(Reading { cosine: 0.0, sine: 0.0, length }),
        };
        Some(Reading {
            cosine: f64::from(weights.dot(arch, codes)?) * (gain * self.gain),
            sine,
            length,
        })
    }

    /// Whether a sketch is of a vector that pgvector refuses to compare with the query.
    pub fn has_other_dimensions(&self, sketch: &[u8]) -> bool {
        matches!(*sketch, [VERSION, _, low, high, ..] if usize::from(u16::from_le_bytes([low, high])) != self.dimensions)
    }

    /// The likeliest closeness.
    pub fn estimate(&self, reading: Reading) -> f64 {
        self.closeness(reading, reading.cosine)
    }

    /// An upper bound on closeness as pgvector computes it, or NaN where pgvector gives NaN.
    #[inline]
    pub fn bound(&self, reading: Reading) -> f64 {
        self.closeness(reading, self.greatest_cosine(reading.cosine, reading.sine))
    }

    /// A lower bound, which is the upper one for the opposite query.
    #[inline]
    pub fn lower_bound(&self, reading: Reading) -> f64 {
        let cosine = -self.greatest_cosine(-reading.cosine, reading.sine);
        let (row, query) = (reading.length, self.length);
        match self.metric {
            Metric::L2 => -(row * row + query * query - 2.0 * row * query * cosine
                + self.rounding * (row + query) * (row + query))
                .sqrt(),
            _ => self.closeness(reading, cosine),
        }
    }

    #[inline]
    fn greatest_cosine(&self, cosine: f64, sine: f64) -> f64 {
        // `gain` is rounded, and near -1 the root below would magnify that.
        let cosine = cosine + 1e-6;
        let error_cosine = (1.0 - sine * sine).sqrt();
        let best = match cosine < error_cosine {
            true => cosine * error_cosine + (1.0 - cosine * cosine).max(0.0).sqrt() * sine,
            false => 1.0,
        };
        best + self.margin
    }

    /// Like [`Probe::bound`], but cheaper and a little looser.
    #[inline(always)]
    pub fn rough_bound(&self, reading: Reading) -> f64 {
        self.closeness(
            reading,
            if reading.cosine > 0.0 { reading.cosine } else { 0.0 } + (reading.sine + self.margin),
        )
    }

    #[inline(always)]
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
