//! Building blocks whose results are the same on every CPU.

use pulp::Arch;

/// A dot product in double precision and in a fixed order, so that every CPU gets the same bits.
/// It ends with the shorter argument.
#[inline(always)]
pub fn exact_dot(a: &[f32], b: &[f32]) -> f64 {
    let count = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..count].as_chunks::<8>(), b[..count].as_chunks::<8>());
    let mut lanes = [0.0; 8];
    let mut add = |a: &[f32], b: &[f32]| {
        for ((lane, a), b) in lanes.iter_mut().zip(a).zip(b) {
            *lane += f64::from(*a) * f64::from(*b);
        }
    };
    a.iter().zip(b).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    lanes.iter().sum()
}

/// The largest magnitude among finite values.
#[inline(always)]
pub fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

/// Runs `work`, and all that is inlined into it, compiled for `arch`. Each copy gets its `arch` as
/// a constant, so it keeps no code for the others. Asking for `FnOnce` matters: any other closure
/// is called through a shim that is compiled for the baseline.
#[inline(always)]
pub fn compiled_for<T>(arch: Arch, work: impl FnOnce(Arch) -> T) -> T {
    match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(simd) => simd.vectorize(
            #[inline(always)]
            || work(Arch::V4(simd)),
        ),
        #[cfg(target_arch = "x86_64")]
        Arch::V3(simd) => simd.vectorize(
            #[inline(always)]
            || work(Arch::V3(simd)),
        ),
        // NEON is part of the baseline.
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(simd) => work(Arch::Neon(simd)),
        _ => work(Arch::Scalar),
    }
}
