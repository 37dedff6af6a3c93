//! The integer dot product of a query with a sketch's codes, which is most of a scan's arithmetic.
//!
//! The instruction set is chosen at run time. The x86 loops are written out, because the compiler
//! does not find the instruction that multiplies bytes and adds pairs.

use pulp::Arch;

use super::Bits;

const CHUNK: usize = 64;

/// The weights of one chunk's low nibbles and of its high ones.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Chunk([[i8; CHUNK]; 2]);

/// A query's coordinates, laid out for the codes of one width.
pub struct Weights {
    /// The last chunk is for the last bytes of the codes, with zeros where it overlaps the one before.
    chunks: Vec<Chunk>,
    code_bytes: usize,
    /// What a high nibble is worth: 16 where it is part of an 8-bit code.
    high_factor: i16,
    /// Takes the codes to the odd integers that they stand for.
    offset: i32,
}

impl Weights {
    pub fn new(query: &[i8], bits: Bits) -> Self {
        let query = &query[..bits.kept(query.len())];
        let ((low, high), high_factor) = if bits == Bits::Four {
            (query.split_at(query.len() / 2), 1)
        } else {
            ((query, query), 16)
        };
        let padded = |weights: &[i8]| {
            let mut chunk = [0; CHUNK];
            let start = if low.len() < CHUNK { 0 } else { CHUNK - weights.len() };
            chunk[start..start + weights.len()].copy_from_slice(weights);
            chunk
        };
        Self {
            chunks: low
                .chunks(CHUNK)
                .zip(high.chunks(CHUNK))
                .map(|(low, high)| Chunk([padded(low), padded(high)]))
                .collect(),
            code_bytes: low.len(),
            high_factor,
            offset: bits.top_code() * query.iter().map(|&weight| i32::from(weight)).sum::<i32>(),
        }
    }

    /// `None` if there are too few codes or too many. Fast only when inlined into `compiled_for`.
    #[inline(always)]
    pub fn dot(&self, arch: Arch, codes: &[u8]) -> Option<i32> {
        if codes.len() != self.code_bytes {
            return None;
        }
        let codes = if codes.len() < CHUNK { &whole_chunk(codes) } else { codes };
        let sum = match arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(simd) => self.sum_avx512(simd, codes),
            #[cfg(target_arch = "x86_64")]
            Arch::V3(simd) => self.sum_avx2(simd, codes),
            _ => self.sum_portably(codes),
        };
        Some(2 * sum - self.offset)
    }

    /// Folds each chunk of codes, with its weights, into `sums`.
    #[inline(always)]
    fn fold<S>(&self, codes: &[u8], mut sums: S, add: impl Fn(S, &[u8; CHUNK], &Chunk) -> S) -> S {
        let (Some((last_weights, weights)), Some(last_codes)) =
            (self.chunks.split_last(), codes.last_chunk())
        else {
            return sums;
        };
        for (codes, weights) in codes.as_chunks().0.iter().zip(weights) {
            sums = add(sums, codes, weights);
        }
        add(sums, last_codes, last_weights)
    }

    /// The compiler vectorises this for each architecture's baseline, which on Arm is NEON.
    #[inline(never)]
    fn sum_portably(&self, codes: &[u8]) -> i32 {
        self.fold(codes, 0, |sum, codes, Chunk([low, high])| {
            let term = |at: usize| {
                i32::from(i16::from(codes[at] & 15) * i16::from(low[at]))
                    + i32::from(i16::from(codes[at] >> 4) * self.high_factor * i16::from(high[at]))
            };
            sum + (0..CHUNK).map(term).sum::<i32>()
        })
    }
}

/// Out of line, since a call would make the scan's loop save its registers for every entry.
#[cold]
fn whole_chunk(codes: &[u8]) -> [u8; CHUNK] {
    let mut chunk = [0; CHUNK];
    chunk[..codes.len()].copy_from_slice(codes);
    chunk
}

/// The same loop for two register widths.
#[cfg(target_arch = "x86_64")]
macro_rules! sum_with {
    ($name:ident, $simd:ty, $bytes:literal, $base:ident, $words:ident: $and:ident, $add:ident, $shift:ident, $multiply_bytes:ident, $multiply_words:ident) => {
        impl Weights {
            #[inline(always)]
            fn $name(&self, simd: $simd, codes: &[u8]) -> i32 {
                use pulp::cast;
                let (base, words) = (simd.$base, simd.$words);
                let sums = self.fold(
                    codes,
                    cast([0u8; $bytes]),
                    #[inline(always)]
                    |mut sums, codes, Chunk(weights)| {
                        for (part, &codes) in codes.as_chunks::<$bytes>().0.iter().enumerate() {
                            let halves = [
                                (cast(codes), 1),
                                (words.$shift::<4>(cast(codes)), self.high_factor),
                            ];
                            for ((nibbles, factor), weights) in halves.into_iter().zip(weights) {
                                let nibbles = base.$and(nibbles, cast([15u8; $bytes]));
                                let pairs = words.$multiply_bytes(
                                    nibbles,
                                    cast(weights.as_chunks::<$bytes>().0[part]),
                                );
                                sums = base.$add(
                                    sums,
                                    words.$multiply_words(pairs, cast([factor; $bytes / 2])),
                                );
                            }
                        }
                        sums
                    },
                );
                cast::<_, [i32; $bytes / 4]>(sums).iter().sum()
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
sum_with!(sum_avx2, pulp::x86::V3, 32, avx2, avx2: _mm256_and_si256, _mm256_add_epi32, _mm256_srli_epi16, _mm256_maddubs_epi16, _mm256_madd_epi16);
#[cfg(target_arch = "x86_64")]
sum_with!(sum_avx512, pulp::x86::V4, 64, avx512f, avx512bw: _mm512_and_si512, _mm512_add_epi32, _mm512_srli_epi16, _mm512_maddubs_epi16, _mm512_madd_epi16);
