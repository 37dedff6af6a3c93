//! A query, prepared to be held against many codes.

use pulp::Arch;

use super::lookup::Tables;
use super::{Centre, DEVIATIONS, Direction, Factors, HEADER_BYTES, Rotation, TOP_LEVEL};
use crate::kernel;
use crate::sketch::Metric;

/// The largest weight. 16,000 such weights times the top level still fit 31 bits.
const TOP_WEIGHT: f32 = 8191.0;
/// The most that a row's angle to the query can shrink its margin to. That takes a cosine of two
/// thirds, at which few rows survive anyway.
pub(super) const LEAST_SINE: f32 = 0.75;

/// The closeness of a row as pgvector computes it: the cosine, the dot product, or minus the L2
/// distance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub lower: f32,
    pub estimate: f32,
    pub upper: f32,
}

/// What a query makes of one centre.
#[derive(Clone, Copy, Debug, Default)]
pub struct CentreTerms {
    /// `⟨c, q⟩`
    pub(super) overlap: f32,
    /// The margin for each unit of [`Factors::error`].
    pub(super) spread: f32,
    /// `|q - c|²`
    square: f32,
    /// The cosine of a row, less `⟨r, q - c⟩ - |r|² / 2`.
    base: f32,
}

/// How to read the integer dot product of the query with one kind of code.
#[derive(Clone, Copy)]
pub(super) struct Gain {
    /// The product times `slope`, plus `intercept`, is `s ⟨y, q⟩` for each unit of scale.
    slope: f32,
    intercept: f32,
    /// What rounding the query can move that by.
    rounding: f32,
}

impl Gain {
    /// For a code of at most the length `longest`, given the same three for `⟨y, q⟩` itself.
    pub(super) fn new(slope: f32, intercept: f32, rounding: f32, longest: f32) -> Self {
        let unit = Factors::UNIT / longest;
        Self { slope: slope * unit, intercept: intercept * unit, rounding: rounding * unit }
    }
}

pub struct Query {
    pub(super) arch: Arch,
    pub(super) metric: Metric,
    dimensions: usize,
    length: f32,
    rotated: Vec<f32>,
    pub(super) tables: Tables,
    weights: Vec<i16>,
    gain: Gain,
    /// The relative error of pgvector's single-precision sums, and of our rotation.
    rounding: f32,
}

impl Query {
    pub fn new(direction: &Direction, metric: Metric, rotation: Rotation) -> Self {
        Self::with_instructions(Arch::new(), direction, metric, rotation)
    }

    /// Like [`Query::new`], which picks the best instructions that the CPU has.
    pub fn with_instructions(
        arch: Arch,
        direction: &Direction,
        metric: Metric,
        rotation: Rotation,
    ) -> Self {
        kernel::compiled_for(
            arch,
            #[inline(always)]
            |_| {
                let rotated = rotation.apply(&direction.unit);
                let step = kernel::largest(&rotated) / TOP_WEIGHT;
                let weights: Vec<i16> =
                    rotated.iter().map(|value| (value / step).round() as i16).collect();
                let total: i32 = weights.iter().map(|&weight| i32::from(weight)).sum();
                // A weight is off by half a step, and a level's magnitude averages under 8: it
                // is at most 1 + 2 |r| / spacing, and |r| averages at most one deviation.
                let count = rotated.len() as f32;
                let gain = Gain::new(
                    2.0 * step,
                    -TOP_LEVEL * total as f32 * step,
                    step / 2.0 * 8.0 * count,
                    TOP_LEVEL * count.sqrt(),
                );
                Self {
                    arch,
                    metric,
                    dimensions: direction.dimensions,
                    length: direction.length as f32,
                    tables: Tables::new(&rotated),
                    rotated,
                    weights,
                    gain,
                    rounding: (direction.dimensions as f32 + 200.0) * f32::EPSILON,
                }
            },
        )
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn centre_terms(&self, centre: &Centre) -> CentreTerms {
        let overlap = kernel::exact_dot(&centre.rotated, &self.rotated);
        let own = kernel::exact_dot(&centre.rotated, &centre.rotated);
        // The addend covers the rounding of both lengths, which the root would magnify.
        let square = ((1.0 - 2.0 * overlap + own).max(0.0) + 1e-5) as f32;
        let reach = -(-DEVIATIONS * DEVIATIONS / (self.rotated.len() as f32 - 2.0)).exp_m1();
        CentreTerms {
            overlap: overlap as f32,
            spread: (reach * square).sqrt() * Factors::UNIT,
            square,
            base: (overlap + (1.0 - own) / 2.0) as f32,
        }
    }

    /// What all 4 bits say. `code` must be that of a vector with the query's dimensions.
    pub fn bounds(&self, code: &[u8], centre: CentreTerms) -> Bounds {
        kernel::compiled_for(
            self.arch,
            #[inline(always)]
            |_| {
                let (header, levels) = code.split_at(HEADER_BYTES);
                let (low, high) = self.weights.split_at(levels.len());
                let mut product = 0i32;
                for ((&byte, &low), &high) in levels.iter().zip(low).zip(high) {
                    product += i32::from(byte & 15) * i32::from(low)
                        + i32::from(byte >> 4) * i32::from(high);
                }
                let pairs = header.as_chunks::<2>().0;
                let factors = Factors::from_bytes([pairs[6], pairs[7], pairs[8]]);
                let length = f32::from_le_bytes(header.as_chunks().0[2]);
                let cosine = self.cosine(self.gain, product as f32, factors, centre);
                self.closeness(self.metric, cosine, length)
            },
        )
    }

    /// The closeness of a zero vector. `None` for the cosine, which is NaN.
    pub fn bounds_of_zero(&self) -> Option<Bounds> {
        (self.metric != Metric::Cosine).then(|| self.closeness(self.metric, Bounds::default(), 0.0))
    }

    #[inline(always)]
    fn cosine(&self, gain: Gain, product: f32, factors: Factors, centre: CentreTerms) -> Bounds {
        let scale = f32::from(factors.scale);
        let estimate = scale * (product * gain.slope + gain.intercept)
            + (f32::from(factors.addend) * Factors::UNIT + centre.overlap);
        let margin = f32::from(factors.error) * centre.spread
            + (scale * gain.rounding + (Factors::ROUNDING + self.rounding));
        Bounds { lower: estimate - margin, estimate, upper: estimate + margin }
    }

    /// Like [`Query::cosine`] for a 1-bit code, with a tighter upper bound.
    ///
    /// Only the part of `q - c` that is perpendicular to `r` meets the error. A row that came near
    /// its upper bound would lie at a known small angle to the query, so the sine of that angle
    /// scales the margin. This spares about a third of the survivors.
    #[inline(always)]
    pub(super) fn cosine_by_signs(
        &self,
        product: f32,
        factors: Factors,
        centre: CentreTerms,
    ) -> Bounds {
        let plain = self.cosine(self.tables.gain, product, factors, centre);
        let margin = f32::from(factors.error) * centre.spread;
        let [scale, error] =
            [factors.scale, factors.error].map(|units| f32::from(units) * Factors::UNIT);
        // `|r|² = |s y|² - |w|²`, but for the rounding of the two.
        let (square, slack) = (scale * scale - error * error, 3.0 * Factors::UNIT * scale + 1e-5);
        // The least `⟨r, q - c⟩` of a row whose error passes the least sine's share of the margin.
        let along =
            plain.lower + (1.0 + LEAST_SINE) * margin - centre.base + (square - slack) / 2.0;
        let along = if along > 0.0 { along } else { 0.0 };
        let sine = 1.0 - along * along / ((square + slack) * centre.square);
        let sine =
            if sine > LEAST_SINE * LEAST_SINE { sine } else { LEAST_SINE * LEAST_SINE }.sqrt();
        Bounds { upper: plain.upper - (1.0 - sine) * margin, ..plain }
    }

    /// Turns bounds on the cosine into bounds under `metric`, for a row of the given length.
    #[inline(always)]
    pub(super) fn closeness(&self, metric: Metric, cosine: Bounds, length: f32) -> Bounds {
        let (Bounds { lower, estimate, upper }, lengths) = (cosine, length * self.length);
        match metric {
            Metric::Cosine => cosine,
            Metric::Dot => Bounds {
                lower: lower * lengths,
                estimate: estimate * lengths,
                upper: upper * lengths,
            },
            Metric::L2 => {
                let squares = length * length + self.length * self.length;
                let slack = 2.0 * self.rounding * squares;
                let closeness = |cosine: f32, slack: f32| {
                    let square = squares - 2.0 * lengths * cosine + slack;
                    -(if square > 0.0 { square } else { 0.0 }).sqrt()
                };
                Bounds {
                    lower: closeness(lower, slack),
                    estimate: closeness(estimate, 0.0),
                    upper: closeness(upper, -slack),
                }
            }
        }
    }
}
