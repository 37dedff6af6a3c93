use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use super::block::{self, Centres, Reader};
use super::*;
use crate::sketch::Metric;

fn normal(random: &mut SmallRng, dimensions: usize) -> Vec<f32> {
    (0..dimensions).map(|_| random.sample(StandardNormal)).collect()
}

/// Kinds of data, among them those that Hadamard transforms mix worst.
const SHAPES: [&str; 9] = [
    "normal",
    "related",
    "narrow",
    "one-hot",
    "sparse",
    "constant",
    "duplicated",
    "drifting",
    "at one end",
];

fn vector(shape: &str, random: &mut SmallRng, dimensions: usize, turn: usize) -> Vec<f32> {
    let mut vector = normal(random, dimensions);
    let hot = random.random_range(0..dimensions);
    for (at, value) in vector.iter_mut().enumerate() {
        let usual = (at as f32).cos();
        *value = match shape {
            "related" => usual + 0.6 * *value,
            "narrow" => usual + 0.2 * *value,
            "one-hot" => f32::from(at == hot),
            "sparse" => f32::from(at == hot || at == hot / 2 || at == hot / 3) * *value,
            "constant" => 1.0 - 2.0 * f32::from(at < hot % 3 * dimensions / 4),
            "duplicated" => usual + f32::from(at == hot % 2),
            "drifting" => (at as f32 * (1.0 + turn as f32 * 1e-4)).cos() + 0.3 * *value,
            "at one end" => f32::from(at + 4 >= dimensions) * *value,
            _ => *value,
        };
    }
    vector
}

fn centre(shape: &str, random: &mut SmallRng, dimensions: usize, rotation: Rotation) -> Centre {
    let mut mean = Mean::new(dimensions);
    let directions: Vec<_> =
        (0..20).map(|_| Direction::new(&vector(shape, random, dimensions, 0)).unwrap()).collect();
    let samples: Vec<_> = directions.iter().map(Mean::sample).collect();
    while !mean.is_ready() {
        samples.iter().for_each(|sample| mean.add(sample));
    }
    mean.into_centre(1, rotation, random)
}

/// Closeness with pgvector's single-precision sums.
fn closeness(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let sum = |term: fn(f32, f32) -> f32| {
        f64::from(a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f32>())
    };
    match metric {
        Metric::Cosine => sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        Metric::Dot => sum(|a, b| a * b),
        Metric::L2 => -sum(|a, b| (a - b) * (a - b)).sqrt(),
    }
}

/// What the 1-bit codes say, with the block fed in pieces of `piece` lines.
fn block_bounds(query: &Query, codes: &[Vec<u8>], centres: Centres, piece: usize) -> Vec<Bounds> {
    let mut block = vec![0; block::block_bytes(query.dimensions())];
    block::pack(codes.iter().map(Vec::as_slice), &mut block);
    let mut reader = Reader::new(query, centres);
    for (at, lines) in block.as_chunks().0[..reader.lines()].chunks(piece).enumerate() {
        reader.feed(at * piece, lines, lines.as_ptr());
    }
    let outside = reader.finish(-0.3, 0.3);
    let bounds: Vec<_> = (0..codes.len()).map(|row| reader.bounds(row)).collect();
    for (row, bounds) in bounds.iter().enumerate() {
        assert_eq!(outside >> row & 1 == 0, bounds.lower > -0.3 && bounds.upper < 0.3);
    }
    bounds
}

#[test]
fn bounds_hold_for_every_metric_size_and_length() {
    let random = &mut SmallRng::seed_from_u64(1);
    for dimensions in [1, 2, 3, 63, 65, 384, 1100, MAX_DIMENSIONS] {
        for (turn, shape) in SHAPES.into_iter().enumerate() {
            let rotation = Rotation(random.random());
            let centres = [Centre::default(), centre(shape, random, dimensions, rotation)];
            let mut draw = || {
                let length = 10f32.powi(random.random_range(-1..=1) * 8);
                let vector = vector(shape, random, dimensions, 0);
                vector.iter().map(|value| value * length).collect::<Vec<_>>()
            };
            let rows: Vec<_> =
                (0..if dimensions > 2000 { 4 } else { 64 }).map(|_| draw()).collect();
            let encode = |(at, row): (usize, &Vec<f32>)| {
                Direction::new(row).unwrap().encode(rotation, &centres[at % 2]).unwrap()
            };
            let codes: Vec<_> = rows.iter().enumerate().map(encode).collect();
            let opposite = rows[1].iter().map(|value| -value).collect();
            for asked in [draw(), rows[0].clone(), rows[1].clone(), opposite] {
                for metric in [Metric::Cosine, Metric::Dot, Metric::L2] {
                    let query = Query::new(&Direction::new(&asked).unwrap(), metric, rotation);
                    let terms = centres.each_ref().map(|centre| query.centre_terms(centre));
                    let centres = Centres { first: 0, terms: &terms };
                    let rough = block_bounds(&query, &codes, centres, 1 + turn * turn * 5);
                    for (at, row) in rows.iter().enumerate() {
                        let truth = closeness(metric, row, &asked);
                        for bounds in [rough[at], query.bounds(&codes[at], terms[at % 2])] {
                            assert!(
                                (bounds.lower.into()..=bounds.upper.into()).contains(&truth),
                                "{shape}, {dimensions}, {metric:?}: {truth} and {bounds:?}"
                            );
                        }
                    }
                }
            }
        }
    }
}

/// Holds the errors of both codes, in standard deviations, against the normal distribution.
fn check_tails(sizes: &[usize], rotations: usize) {
    /// Deviations, and the chance that a normal variable is further from 0.
    const TAILS: [(f32, f64); 5] =
        [(2.0, 4.55e-2), (3.0, 2.7e-3), (4.0, 6.34e-5), (5.0, 5.74e-7), (DEVIATIONS, 3e-10)];
    let random = &mut SmallRng::seed_from_u64(2);
    for (&dimensions, shape) in sizes.iter().flat_map(|size| SHAPES.map(|shape| (size, shape))) {
        let mut errors = [Vec::new(), Vec::new()];
        for turn in 0..rotations {
            // The chance is over rotations, so each draws its own, and only a few rows.
            let rotation = Rotation(random.random());
            let mut draw = |turn| vector(shape, random, dimensions, turn);
            let (usual, row, asked) = (draw(0), draw(turn), draw(turn));
            let usual = Direction::new(&usual).unwrap().unit;
            let share = [0.0, 0.9][turn % 2];
            let rotated = rotation.apply(&usual).iter().map(|value| value * share).collect();
            let centre = Centre { number: 0, rotated };
            let code = [Direction::new(&row).unwrap().encode(rotation, &centre).unwrap()];
            let query = Query::new(&Direction::new(&asked).unwrap(), Metric::Cosine, rotation);
            let terms = [query.centre_terms(&centre)];
            let rough = block_bounds(&query, &code, Centres { first: 0, terms: &terms }, 127)[0];
            let truth = closeness(Metric::Cosine, &row, &asked) as f32;
            let [row, asked] = [row, asked].map(|vector| {
                let unit = Direction::new(&vector).unwrap().unit;
                unit.iter().zip(&usual).map(|(own, usual)| own - usual * share).collect::<Vec<_>>()
            });
            let sine = (1.0 - closeness(Metric::Cosine, &row, &asked).powi(2)).sqrt() as f32;
            for (errors, bounds) in errors.iter_mut().zip([rough, query.bounds(&code[0], terms[0])])
            {
                assert!((bounds.lower..=bounds.upper).contains(&truth), "{shape}, {dimensions}");
                let margin = (bounds.estimate - bounds.lower) * sine.max(query::LEAST_SINE);
                // This undoes the margin's formula, to give the `z` that would just cover the error.
                let freedom = padded(dimensions) as f32 - 2.0;
                let reach = -(-DEVIATIONS * DEVIATIONS / freedom).exp_m1();
                let square = ((truth - bounds.estimate) / margin).powi(2) * reach;
                errors.push((-freedom * (-square.min(1.0)).ln_1p()).sqrt());
            }
        }
        for (errors, (deviations, chance)) in
            errors.iter().flat_map(|errors| TAILS.map(|tail| (errors, tail)))
        {
            let seen = errors.iter().filter(|&&error| error > deviations).count() as f64;
            let expected = chance * rotations as f64;
            let luck = if deviations < DEVIATIONS { 4.0 * expected.sqrt() + 2.0 } else { 0.0 };
            assert!(
                seen <= expected + luck,
                "{shape}, {dimensions}: {seen} errors pass {deviations} deviations, not {expected}"
            );
        }
    }
}

#[test]
fn soak_errors_have_no_heavier_tails_than_a_normal_variable() {
    match std::env::var_os("PG_DECAY_SOAK") {
        Some(_) => check_tails(&[64, 128, 384, 960, 1536], 100_000),
        None => check_tails(&[64, 384], 1500),
    }
}

#[test]
fn margins_are_as_narrow_as_the_theory_says() {
    let random = &mut SmallRng::seed_from_u64(3);
    let rotation = Rotation(3);
    let mut margins = |shape, centre: &Centre| {
        let mut draw = || Direction::new(&vector(shape, random, 384, 0)).unwrap();
        let code = [draw().encode(rotation, centre).unwrap()];
        let query = Query::new(&draw(), Metric::Cosine, rotation);
        let terms = [query.centre_terms(centre)];
        let rough = block_bounds(&query, &code, Centres { first: 0, terms: &terms }, 127)[0];
        [rough, query.bounds(&code[0], terms[0])].map(|bounds| bounds.upper - bounds.estimate)
    };
    let [one_bit, four_bits] = margins("normal", &Centre::default());
    assert!(one_bit < 0.28 && four_bits < 0.045, "{one_bit}, {four_bits}");
    let centre = centre("narrow", &mut SmallRng::seed_from_u64(4), 384, rotation);
    let [one_bit, four_bits] = margins("narrow", &centre);
    assert!(one_bit < 0.03 && four_bits < 0.005, "{one_bit}, {four_bits}");
}

#[test]
fn every_instruction_set_gives_the_same_bounds() {
    let random = &mut SmallRng::seed_from_u64(5);
    for dimensions in [5, 384, 2100] {
        let mut draw = || Direction::new(&normal(random, dimensions)).unwrap();
        let codes: Vec<_> =
            (0..64).map(|_| draw().encode(Rotation(5), &Centre::default()).unwrap()).collect();
        let asked = draw();
        let bounds = |arch| {
            let query = Query::with_instructions(arch, &asked, Metric::L2, Rotation(5));
            let terms = [query.centre_terms(&Centre::default())];
            let rough = block_bounds(&query, &codes, Centres { first: 0, terms: &terms }, 999);
            format!("{rough:?} {:?}", query.bounds(&codes[0], terms[0]))
        };
        for (name, arch) in instruction_sets() {
            assert_eq!(bounds(arch), bounds(Arch::Scalar), "{name}");
        }
    }
}

#[test]
fn centre_does_not_point_at_any_one_row() {
    let random = &mut SmallRng::seed_from_u64(6);
    let (rotation, hidden) = (Rotation(6), Direction::new(&normal(random, 384)).unwrap());
    // The other rows cancel out, which is the most that anyone could know about them.
    let mut mean = Mean::new(384);
    mean.add(&Mean::sample(&hidden));
    assert!(!mean.is_ready());
    mean.count = 1000;
    let centre = mean.into_centre(1, rotation, random).rotated;
    let cosine = closeness(Metric::Cosine, &centre, &rotation.apply(&hidden.unit));
    assert!(cosine.abs() < 0.2, "{cosine}");
}

#[test]
fn vectors_without_a_usable_direction_are_told_apart() {
    let reason = |vector: &[f32]| Direction::new(vector).err();
    assert_eq!(reason(&[0.0, -0.0]), Some(Unusable::Zero));
    for vector in [&[f32::NAN][..], &[f32::INFINITY], &[1e-30], &[1e30], &[1.0; 16_001]] {
        assert_eq!(reason(vector), Some(Unusable::Extreme));
    }
}
