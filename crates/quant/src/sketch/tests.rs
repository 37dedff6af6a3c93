use pulp::Arch;
use rand::prelude::*;
use rand_distr::StandardNormal;

use super::*;

/// Dense, sparse, constant, one-hot and lopsided vectors, of very different lengths.
fn vector(random: &mut SmallRng, dimensions: usize) -> Vec<f32> {
    let (shape, hot) = (random.random_range(0..6), random.random_range(0..dimensions));
    let scale = [1.0, 1.0, 1e-6, 3e4, 1e-20, 1e18].choose(random).copied().unwrap();
    let value = |at: usize| match (shape, random.sample::<f32, _>(StandardNormal)) {
        (0, normal) if normal > 1.5 => normal,
        (0, _) => 0.0,
        (1, _) => 1.0,
        (2, _) => f32::from(at == hot),
        (3, normal) => normal / (1 + at) as f32,
        (_, normal) => normal,
    };
    (0..dimensions).map(value).map(|value| value * scale).collect()
}

/// Closeness with single-precision sums, as pgvector has them.
fn closeness(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let sum = |term: fn(f32, f32) -> f32| {
        f64::from(a.iter().zip(b).map(|(a, b)| term(*a, *b)).sum::<f32>())
    };
    match metric {
        Metric::Cosine => {
            (sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt()).clamp(-1.0, 1.0)
        }
        Metric::Dot => sum(|a, b| a * b),
        Metric::L2 => -sum(|a, b| (a - b) * (a - b)).sqrt(),
    }
}

#[test]
fn no_row_is_closer_than_its_bound() {
    let random = &mut SmallRng::seed_from_u64(1);
    let mut bounded = 0;
    for case in 0..30_000 {
        let dimensions = random
            .random_range(1..=[4, 40, 800][case % 3].max(if case % 100 == 0 { 16_000 } else { 0 }));
        let row = vector(random, dimensions);
        let sketch = encode(&row, [Bits::Four, Bits::Eight][case % 2]);
        assert!(sketch.len() <= HEADER_BYTES + MAX_CODE_BYTES);
        // The bound is tightest for queries near the row, and most fragile opposite it.
        let (noise, sign) =
            (random.random::<f32>().powi(4), [1.0, -1.0, 0.0].choose(random).copied().unwrap());
        let query: Vec<f32> = vector(random, dimensions)
            .iter()
            .zip(&row)
            .map(|(other, own)| sign * own + noise * other)
            .collect();
        for metric in [Metric::Cosine, Metric::Dot, Metric::L2] {
            let Some(probe) = Probe::new(&query, metric) else { continue };
            let Some(reading) = probe.read(&sketch) else { continue };
            let actual = closeness(metric, &row, &query);
            for bound in [probe.bound(reading), probe.rough_bound(reading)] {
                assert!(
                    actual <= bound || actual.is_nan() && bound.is_nan(),
                    "case {case} {metric:?}: {actual} > {bound}"
                );
            }
            let least = probe.lower_bound(reading);
            assert!(
                actual >= least || actual.is_nan() && least.is_nan(),
                "case {case} {metric:?}: {actual} < {least}"
            );
            bounded += 1;
        }
    }
    assert!(bounded > 30_000, "{bounded}");
}

#[test]
fn error_is_small_for_every_shape_and_size() {
    let random = &mut SmallRng::seed_from_u64(2);
    for dimensions in [64, 100, 255, 384, 511, 768, 1000, 1536, 2047] {
        for (bits, limit) in [(Bits::Four, 0.2), (Bits::Eight, 0.04)] {
            for _ in 0..20 {
                let sketch = encode(&vector(random, dimensions), bits);
                let sine = f32::from_le_bytes(sketch[12..16].try_into().unwrap());
                assert!(sine < limit, "{dimensions} {bits:?}: {sine}");
            }
        }
    }
}

#[test]
fn vector_instructions_give_the_bits_of_portable_code() {
    let random = &mut SmallRng::seed_from_u64(3);
    for count in (1..300).chain([384, 1536, 2048]) {
        let row = vector(random, count);
        for bits in [Bits::Four, Bits::Eight] {
            assert_eq!(encode(&row, bits), encode_portably(&row, bits));
        }
        let codes: Vec<u8> = (0..count).map(|_| random.random()).collect();
        let query: Vec<i8> = (0..count * 2).map(|_| random.random_range(-127..=127)).collect();
        let nibbles = codes.iter().map(|code| code & 15).chain(codes.iter().map(|code| code >> 4));
        for (bits, unpacked) in [(Bits::Four, nibbles.collect()), (Bits::Eight, codes.clone())] {
            let query = &query[..unpacked.len()];
            let expected = unpacked
                .iter()
                .zip(query)
                .map(|(&code, &weight)| (2 * i32::from(code) - bits.top_code()) * i32::from(weight))
                .sum();
            #[cfg(target_arch = "x86_64")]
            let narrower = pulp::x86::V3::try_new().map(Arch::V3);
            #[cfg(not(target_arch = "x86_64"))]
            let narrower = None;
            for arch in [Arch::Scalar, Arch::new()].into_iter().chain(narrower) {
                assert_eq!(weights::Weights::new(query, bits).dot(arch, &codes), Some(expected));
            }
        }
    }
}

#[test]
fn damaged_sketches_never_panic() {
    let random = &mut SmallRng::seed_from_u64(4);
    for _ in 0..rank::test_repetitions() {
        let row = vec![1.0; random.random_range(1..40)];
        let (probe, mut sketch) = (Probe::new(&row, Metric::L2).unwrap(), encode(&row, Bits::Four));
        let (at, intact) = (random.random_range(0..sketch.len()), sketch.clone());
        sketch[at] = random.random();
        sketch.resize(sketch.len() + random.random_range(0..3) - 1, 0);
        let bound = probe.read(&sketch).map(|reading| probe.bound(reading));
        assert!(bound.is_none() || sketch[0] == intact[0] && sketch[2..4] == intact[2..4]);
    }
}

/// Indexes hold these bytes. If this test fails, the change needs a new format version.
#[test]
fn format_one_is_frozen() {
    let vector = |dimensions: usize| {
        (0..dimensions)
            .map(|at| ((at * at * 7919 + 13) % 1009) as f32 / 64.0 - 8.0)
            .collect::<Vec<f32>>()
    };
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert_eq!(hex(encode(&vector(5), Bits::Four)), "0104050075be20416ea72e3d44445b3d8bc5ef");
    assert_eq!(
        hex(encode(&vector(5), Bits::Eight)),
        "0108050075be2041c5ab283b705e543bbb52ff8ac2ea"
    );
    assert_eq!(hex(encode(&[0.0; 3], Bits::Four)), "01000300000000000000000000000000");
    let sketches =
        [1, 2, 7, 64, 100, 384, 1023, 1536, 3072, 16_000].into_iter().flat_map(|dimensions| {
            [Bits::Four, Bits::Eight].map(|bits| encode(&vector(dimensions), bits))
        });
    let fnv1a = sketches.flatten().fold(0xCBF2_9CE4_8422_2325u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    });
    assert_eq!(format!("{fnv1a:016x}"), "59d45a70b8734088");
}
