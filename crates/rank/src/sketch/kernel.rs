//! Inner loops.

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

/// The sum of codes times their weights, with the widest instructions that this CPU has.
/// With `NIBBLES` a byte holds two codes, and the second half of `weights` is for the high ones.
#[inline]
pub fn weigh<const NIBBLES: bool>(codes: &[u8], weights: &[i16]) -> i32 {
    let (low, high) = if NIBBLES { weights.split_at(codes.len()) } else { (weights, weights) };
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new() {
        return simd.vectorize(
            #[inline(always)]
            || weigh_avx2::<NIBBLES>(simd, codes, low, high),
        );
    }
    weigh_portably::<NIBBLES>(codes, low, high)
}

/// The compiler vectorises this for the baseline of each architecture, which on Arm is NEON.
#[inline(always)]
pub fn weigh_portably<const NIBBLES: bool>(codes: &[u8], low: &[i16], high: &[i16]) -> i32 {
    let term = |((&code, &low), &high): ((&u8, &i16), &i16)| match NIBBLES {
        true => i32::from(code & 15) * i32::from(low) + i32::from(code >> 4) * i32::from(high),
        false => i32::from(code) * i32::from(low),
    };
    codes.iter().zip(low).zip(high).map(term).sum()
}

/// Written out, because the compiler does not find the instruction that multiplies and adds pairs.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn weigh_avx2<const NIBBLES: bool>(
    simd: pulp::x86::V3,
    codes: &[u8],
    low: &[i16],
    high: &[i16],
) -> i32 {
    use pulp::cast;
    let avx2 = simd.avx2;
    let (chunks, rest) = codes.as_chunks::<16>();
    let mut sums = cast([0i32; 8]);
    for ((&chunk, &low), &high) in
        chunks.iter().zip(low.as_chunks::<16>().0).zip(high.as_chunks::<16>().0)
    {
        let wide = avx2._mm256_cvtepu8_epi16(cast(chunk));
        let products = match NIBBLES {
            true => avx2._mm256_add_epi32(
                avx2._mm256_madd_epi16(avx2._mm256_and_si256(wide, cast([15i16; 16])), cast(low)),
                avx2._mm256_madd_epi16(avx2._mm256_srli_epi16::<4>(wide), cast(high)),
            ),
            false => avx2._mm256_madd_epi16(wide, cast(low)),
        };
        sums = avx2._mm256_add_epi32(sums, products);
    }
    let done = codes.len() - rest.len();
    cast::<_, [i32; 8]>(sums).iter().sum::<i32>()
        + weigh_portably::<NIBBLES>(rest, &low[done..], &high[done..])
}
