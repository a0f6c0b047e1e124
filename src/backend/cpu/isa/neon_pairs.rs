//! Arm's integer products for two rows at once, by `sdot` or by i8mm's `smmla`.
//!
//! A vector of sums has 8 lanes of both rows, and one of weights or inputs has 8 columns. `smmla` multiplies 2 lanes by
//! 2 rows in a register, so it wants them interleaved. `sdot` takes them as they are held.

// SAFETY of every block here: a `NeonPairs` exists only where `sdot` does, and a `NeonPairs<true>` where i8mm does too.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{Pod, cast};

use super::neon::{Floats, Ints, Neon, four, sdot_by_word, signed};
use super::{Simd, each};

/// The lanes in a vector of sums.
pub const PAIR_LANES: usize = 8;

/// A word for each of those lanes.
pub type Words = [uint32x4_t; 2];

#[derive(Clone, Copy)]
pub struct NeonPairs<const HAS_I8MM: bool> {
    pub simd: Neon<true>,
}

// Rust 1.93 has no intrinsics for these.
macro_rules! matrix_products {
    ($($name:ident),+) => {$(
        #[inline]
        #[target_feature(enable = "i8mm")]
        fn $name(mut sums: int8x16_t, weights: int8x16_t, inputs: int8x16_t) -> int8x16_t {
            unsafe {
                asm!(
                    concat!(stringify!($name), " {:v}.4s, {:v}.16b, {:v}.16b"),
                    inout(vreg) sums, in(vreg) weights, in(vreg) inputs, options(pure, nomem, nostack),
                );
            }
            sums
        }
    )+};
}

matrix_products!(smmla, usmmla);

impl<const HAS_I8MM: bool> NeonPairs<HAS_I8MM> {
    pub const NAME: &'static str = if HAS_I8MM { "neon_i8mm" } else { Neon::<true>::NAME };

    /// On Windows the standard library finds no i8mm.
    pub fn detect() -> Option<Self> {
        let simd = Neon::detect()?;
        (!HAS_I8MM || is_aarch64_feature_detected!("i8mm")).then_some(Self { simd })
    }

    /// As [`Simd::enter`].
    #[inline(always)]
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if HAS_I8MM { unsafe { with_i8mm(work) } } else { self.simd.enter(work) }
    }

    /// A vector of two words for each lane: two rows' sums, or two quads of weights.
    #[inline(always)]
    pub fn join<T: Pod>(self, [a, b]: Words, [c, d]: Words) -> T {
        if !HAS_I8MM {
            return cast([a, b, c, d]);
        }
        unsafe { cast([vzip1q_u32(a, c), vzip2q_u32(a, c), vzip1q_u32(b, d), vzip2q_u32(b, d)]) }
    }

    /// Undoes [`Self::join`].
    #[inline(always)]
    pub fn split(self, sums: Floats) -> [Words; 2] {
        let [a, b, c, d] = cast(sums);
        if !HAS_I8MM {
            return [[a, b], [c, d]];
        }
        unsafe { [[vuzp1q_u32(a, b), vuzp1q_u32(c, d)], [vuzp2q_u32(a, b), vuzp2q_u32(c, d)]] }
    }

    /// Both rows' inputs of a block.
    #[inline(always)]
    pub fn join_inputs(self, first: &[i32; 8], second: &[i32; 8]) -> Ints {
        let [a, b, c, d] = four!(part => vld1q_s8([first, second][part / 2].as_ptr().add(part % 2 * 4).cast()));
        if !HAS_I8MM {
            return [a, b, c, d];
        }
        let [a, b, c, d] = cast([a, b, c, d]);
        unsafe { cast([vzip1q_u64(a, c), vzip2q_u64(a, c), vzip1q_u64(b, d), vzip2q_u64(b, d)]) }
    }

    /// One word of each row, twice over.
    #[inline(always)]
    pub fn join_words(self, first: uint32x4_t, second: uint32x4_t, word: usize) -> uint32x4_t {
        unsafe {
            let two = cast(if word < 2 { vzip1q_u32(first, second) } else { vzip2q_u32(first, second) });
            cast(if word.is_multiple_of(2) { vdupq_laneq_u64::<0>(two) } else { vdupq_laneq_u64::<1>(two) })
        }
    }

    /// From [`Self::join_words`] to a vector of sums that has each row's word in all of its lanes.
    #[inline(always)]
    pub fn spread<T: Pod>(self, words: uint32x4_t) -> T {
        if HAS_I8MM {
            return cast([words; 4]);
        }
        let [first, second] = unsafe { [vdupq_laneq_u32::<0>(words), vdupq_laneq_u32::<1>(words)] };
        cast([first, first, second, second])
    }

    /// Moves each byte's bits down by one.
    #[inline(always)]
    pub fn next_bits(self, words: Words) -> Words {
        each!(part in 0, 1 => cast(vshrq_n_u8::<1>(cast(words[part]))))
    }

    /// Takes the 128 off whole bytes.
    #[inline(always)]
    pub fn signed(self, weights: Ints) -> Ints {
        signed(weights)
    }

    /// Adds the products of 8 columns, which are the `octet`th of the inputs. Only i8mm can take weights of 128 or more.
    #[inline(always)]
    pub fn dot(self, is_unsigned: bool, sums: Ints, weights: Ints, inputs: Ints, octet: usize) -> Ints {
        match (HAS_I8MM, is_unsigned) {
            (true, true) => four!(part => usmmla(sums[part], weights[part], inputs[octet])),
            (true, false) => four!(part => smmla(sums[part], weights[part], inputs[octet])),
            (false, _) => four!(part => {
                let (inputs, word) = (inputs[part / 2 * 2 + octet / 2], octet % 2 * 2);
                let sums = sdot_by_word(sums[part], weights[part % 2], inputs, word);
                sdot_by_word(sums, weights[2 + part % 2], inputs, word + 1)
            }),
        }
    }
}
