//! The dot products of a query with the signs of 64 rows at once, which is most of a search's
//! arithmetic. Four signs pick one of 16 sums that are worked out ahead, and one instruction looks
//! up 16 to 64 of them (FastScan: André, Kermarrec and Le Scouarnec, VLDB 2015).

use pulp::Arch;

use super::block::{Line, ROWS};
use super::query::Gain;

/// So many lines, with two look-ups each, cannot overflow a 16-bit sum.
const LINES_AT_ONCE: usize = 128;

/// The sums for the low half of a byte of signs, and for its high half.
type Pair = [[u8; 16]; 2];

pub(super) struct Tables {
    /// One for each line of signs.
    pairs: Vec<Pair>,
    pub gain: Gain,
}

impl Tables {
    #[inline(always)]
    pub fn new(query: &[f32]) -> Self {
        let lines = query.len() / 8;
        let four = |line: usize, half: usize| -> [f32; 4] {
            std::array::from_fn(|bit| query[line + (4 * half + 3 - bit) * lines])
        };
        let reach = |four: [f32; 4]| four.iter().map(|value| value.abs()).sum::<f32>();
        let widest = (0..2 * lines).map(|at| reach(four(at / 2, at % 2))).fold(0.0, f32::max);
        let step = 2.0 * widest / f32::from(u8::MAX);
        let (mut lowest, mut rounding) = (0.0, 0.0);
        let mut pairs = vec![Pair::default(); lines];
        for (at, table) in pairs.as_flattened_mut().iter_mut().enumerate() {
            let four = four(at / 2, at % 2);
            let mut exact = [reach(four); 16];
            for (bit, value) in four.into_iter().enumerate() {
                for (signs, sum) in exact.iter_mut().enumerate() {
                    *sum += if signs >> bit & 1 == 1 { value } else { -value };
                }
            }
            // From 2^23 on, the low bits of a float are the nearest integer.
            *table = exact.map(|sum| (sum / step + 12_582_912.0).to_bits() as u8);
            lowest -= f64::from(reach(four));
            // Each entry is off by half a step at most.
            rounding += step / 2.0;
        }
        let longest = (query.len() as f32).sqrt();
        Self { pairs, gain: Gain::new(step, lowest as f32, rounding, longest) }
    }

    /// Adds what `lines` contribute to each row's sum. They are the block's lines of signs from
    /// number `first` on. Meanwhile it prefetches as many lines from `ahead` on. Fast only when
    /// inlined into `compiled_for`.
    #[inline(always)]
    pub fn add(
        &self,
        arch: Arch,
        (first, lines): (usize, &[Line]),
        ahead: *const Line,
        sums: &mut [u32; ROWS],
    ) {
        let pairs = self.pairs[first..].chunks(LINES_AT_ONCE);
        for (at, (lines, pairs)) in lines.chunks(LINES_AT_ONCE).zip(pairs).enumerate() {
            let ahead = ahead.wrapping_add(at * LINES_AT_ONCE);
            let fetch = |line: usize| prefetch(arch, ahead.wrapping_add(line));
            let [both, odd] = match arch {
                #[cfg(target_arch = "x86_64")]
                Arch::V4(simd) => words::<_, 64, 1>(simd, lines, pairs, fetch),
                #[cfg(target_arch = "x86_64")]
                Arch::V3(simd) => words::<_, 32, 2>(simd, lines, pairs, fetch),
                #[cfg(target_arch = "aarch64")]
                Arch::Neon(simd) => words::<_, 16, 4>(simd, lines, pairs, fetch),
                _ => words::<_, 2, 32>(Portable, lines, pairs, fetch),
            };
            let (low, high) = sums.split_at_mut(ROWS / 2);
            for word in 0..ROWS / 2 {
                low[word] += u32::from(both[word].wrapping_sub(odd[word] << 8));
                high[word] += u32::from(odd[word]);
            }
        }
    }
}

/// Where a row's byte is in a line of signs. The first 32 rows take the even places.
pub(super) const fn place(row: usize) -> usize {
    row % (ROWS / 2) * 2 + row / (ROWS / 2)
}

/// Starts to fetch a line, at any address. A CPU drops most of a burst of these, so the loop that
/// reads lines issues one for each. Arm has no safe way to, and relies on its own prefetcher.
#[inline(always)]
pub(super) fn prefetch(arch: Arch, line: *const Line) {
    #[cfg(target_arch = "x86_64")]
    if let Arch::V4(pulp::x86::V4 { sse, .. }) | Arch::V3(pulp::x86::V3 { sse, .. }) = arch {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (arch, line);
}

/// Adds up the looked-up bytes as 16-bit words, and the odd bytes alone. The even bytes' sums
/// follow from the two, which spares the loop from widening anything. A line fills `PARTS`
/// registers of `N` bytes.
#[inline(always)]
fn words<S: Simd<N>, const N: usize, const PARTS: usize>(
    simd: S,
    lines: &[Line],
    pairs: &[Pair],
    prefetch: impl Fn(usize),
) -> [[u16; 32]; 2] {
    let [mut both, mut odd] = [[S::load([0; N]); PARTS]; 2];
    for (at, (line, pair)) in lines.iter().zip(pairs).enumerate() {
        prefetch(at);
        for part in 0..PARTS {
            let [low, high] = simd.look_up(pair, S::load(line.as_chunks().0[part]));
            both[part] = simd.add(both[part], simd.add(low, high));
            odd[part] = simd.add(odd[part], simd.add(simd.odd_bytes(low), simd.odd_bytes(high)));
        }
    }
    let mut sums = [[0u8; ROWS]; 2];
    for part in 0..PARTS {
        sums[0].as_chunks_mut().0[part] = S::store(both[part]);
        sums[1].as_chunks_mut().0[part] = S::store(odd[part]);
    }
    pulp::cast(sums)
}

/// What [`words`] needs of an instruction set whose registers hold `N` bytes.
trait Simd<const N: usize>: Copy {
    type Register: pulp::bytemuck::Pod;

    /// The entries that the low halves of the bytes pick, and those that the high halves pick.
    fn look_up(self, pair: &Pair, signs: Self::Register) -> [Self::Register; 2];
    /// Adds 16-bit words, wrapping.
    fn add(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The high byte of each word, as a word.
    fn odd_bytes(self, words: Self::Register) -> Self::Register;

    #[inline(always)]
    fn load(bytes: [u8; N]) -> Self::Register {
        pulp::bytemuck::pod_read_unaligned(&bytes)
    }

    #[inline(always)]
    fn store(register: Self::Register) -> [u8; N] {
        pulp::bytemuck::bytes_of(&register).try_into().expect("a register holds N bytes")
    }
}

#[derive(Clone, Copy)]
struct Portable;

impl Simd<2> for Portable {
    type Register = u16;

    #[inline(always)]
    fn look_up(self, pair: &Pair, signs: u16) -> [u16; 2] {
        [0, 1].map(|half| {
            let entry = |byte: u8| pair[half][usize::from(byte >> (4 * half) & 15)];
            u16::from_le_bytes(signs.to_le_bytes().map(entry))
        })
    }

    #[inline(always)]
    fn add(self, a: u16, b: u16) -> u16 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn odd_bytes(self, words: u16) -> u16 {
        words >> 8
    }
}

/// The same instructions for two register widths.
#[cfg(target_arch = "x86_64")]
macro_rules! x86 {
    ($simd:ty, $bytes:literal, $register:ident, $base:ident, $words:ident: $and:ident, $repeat:ident, $shuffle:ident, $add:ident, $shift:ident) => {
        impl Simd<$bytes> for $simd {
            type Register = std::arch::x86_64::$register;

            #[inline(always)]
            fn look_up(self, [low, high]: &Pair, signs: Self::Register) -> [Self::Register; 2] {
                let (base, words, mask) = (self.$base, self.$words, Self::load([15; $bytes]));
                let shifted = words.$shift::<4>(signs);
                [
                    words.$shuffle(base.$repeat(pulp::cast(*low)), base.$and(signs, mask)),
                    words.$shuffle(base.$repeat(pulp::cast(*high)), base.$and(shifted, mask)),
                ]
            }

            #[inline(always)]
            fn add(self, a: Self::Register, b: Self::Register) -> Self::Register {
                self.$words.$add(a, b)
            }

            #[inline(always)]
            fn odd_bytes(self, words: Self::Register) -> Self::Register {
                self.$words.$shift::<8>(words)
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86!(pulp::x86::V3, 32, __m256i, avx2, avx2: _mm256_and_si256, _mm256_broadcastsi128_si256, _mm256_shuffle_epi8, _mm256_add_epi16, _mm256_srli_epi16);
#[cfg(target_arch = "x86_64")]
x86!(pulp::x86::V4, 64, __m512i, avx512f, avx512bw: _mm512_and_si512, _mm512_broadcast_i32x4, _mm512_shuffle_epi8, _mm512_add_epi16, _mm512_srli_epi16);

#[cfg(target_arch = "aarch64")]
impl Simd<16> for pulp::aarch64::Neon {
    type Register = [u8; 16];

    #[inline(always)]
    fn look_up(self, [low, high]: &Pair, signs: [u8; 16]) -> [[u8; 16]; 2] {
        use pulp::cast;
        let (neon, signs) = (self.neon, cast(signs));
        [
            cast(neon.vqtbl1q_u8(cast(*low), neon.vandq_u8(signs, cast([15u8; 16])))),
            cast(neon.vqtbl1q_u8(cast(*high), neon.vshrq_n_u8::<4>(signs))),
        ]
    }

    #[inline(always)]
    fn add(self, a: [u8; 16], b: [u8; 16]) -> [u8; 16] {
        pulp::cast(self.neon.vaddq_u16(pulp::cast(a), pulp::cast(b)))
    }

    #[inline(always)]
    fn odd_bytes(self, words: [u8; 16]) -> [u8; 16] {
        pulp::cast(self.neon.vshrq_n_u16::<8>(pulp::cast(words)))
    }
}
