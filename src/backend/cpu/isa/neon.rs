//! 64-bit Arm. A vector is four registers. `sdot` came with Cortex-A55 and A75, and Apple's A13.

// SAFETY of every block here: every such CPU has NEON, a `Neon<true>` exists only where `sdot` does, and loads read
// whole arrays.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::{bf16, f16};

use super::{LANES, Line, Simd, each, top_bit};

pub type Floats = [float32x4_t; 4];
pub type Ints = [int8x16_t; 4];

#[derive(Clone, Copy)]
pub struct Neon<const HAS_DOT: bool>(());

impl<const HAS_DOT: bool> Neon<HAS_DOT> {
    pub fn detect() -> Option<Self> {
        (!HAS_DOT || is_aarch64_feature_detected!("dotprod")).then_some(Self(()))
    }
}

/// An expression's values for each of the four registers.
macro_rules! four {
    ($part:ident => $value:expr) => {
        each!($part in 0, 1, 2, 3 => $value)
    };
}

pub(super) use four;

macro_rules! binary {
    ($($name:ident => $intrinsic:ident),+) => {$(
        #[inline(always)]
        fn $name(self, left: Floats, right: Floats) -> Floats {
            four!(part => $intrinsic(left[part], right[part]))
        }
    )+};
}

// Rust 1.93 has no intrinsics for these three.

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const WORD: usize>(mut sums: int8x16_t, weights: int8x16_t, inputs: int8x16_t) -> int8x16_t {
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sums, in(vreg) weights, in(vreg) inputs, const WORD, options(pure, nomem, nostack),
        );
    }
    sums
}

#[inline(always)]
fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    floats
}

#[inline(always)]
fn narrow(floats: float32x4_t) -> uint16x4_t {
    let halves;
    unsafe { asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack)) };
    halves
}

#[inline(always)]
fn to_floats(bytes: int8x16_t) -> Floats {
    let words = unsafe { [vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)] };
    four!(part => {
        vcvtq_f32_s32(if part.is_multiple_of(2) { vmovl_s16(vget_low_s16(words[part / 2])) } else { vmovl_high_s16(words[part / 2]) })
    })
}

/// Adds to each lane the products of its four weights with one word of the inputs.
///
/// # Safety
/// The CPU has `sdot`.
#[inline(always)]
pub unsafe fn sdot_by_word(sums: int8x16_t, weights: int8x16_t, inputs: int8x16_t, word: usize) -> int8x16_t {
    unsafe {
        match word {
            0 => sdot::<0>(sums, weights, inputs),
            1 => sdot::<1>(sums, weights, inputs),
            2 => sdot::<2>(sums, weights, inputs),
            _ => sdot::<3>(sums, weights, inputs),
        }
    }
}

/// Both sides of Arm's products are signed. Small quants are already, and whole bytes lose their 128 here.
#[inline(always)]
pub fn signed(weights: Ints) -> Ints {
    four!(part => veorq_s8(weights[part], vdupq_n_s8(i8::MIN)))
}

/// What `sdot` does to two registers. Two products fit 16 bits, since no input is −128.
#[inline(always)]
fn dot_by_halves(sums: [int8x16_t; 2], weights: [int8x16_t; 2], inputs: int8x16_t) -> [int8x16_t; 2] {
    unsafe {
        let [left, right]: [int16x8_t; 2] = cast(weights);
        let [first, last]: [int8x16_t; 2] = cast([vuzp1q_s16(left, right), vuzp2q_s16(left, right)]);
        let [early, late]: [int8x16_t; 2] =
            cast([vdupq_laneq_s16::<0>(cast(inputs)), vdupq_laneq_s16::<1>(cast(inputs))]);
        let low = vmlal_s8(vmull_s8(vget_low_s8(first), vget_low_s8(early)), vget_low_s8(last), vget_low_s8(late));
        let high = vmlal_high_s8(vmull_high_s8(first, early), last, late);
        cast([vpadalq_s16(cast(sums[0]), low), vpadalq_s16(cast(sums[1]), high)])
    }
}

impl<const HAS_DOT: bool> Simd for Neon<HAS_DOT> {
    const NAME: &'static str = if HAS_DOT { "neon_dot" } else { "neon" };
    const FLOAT_SUMS: usize = 6;
    const INT_SUMS: usize = 3;

    type Floats = Floats;
    type Ints = Ints;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if HAS_DOT { unsafe { with_dot(work) } } else { work() }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        unsafe { [vdupq_n_f32(value); 4] }
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Floats {
        four!(part => vld1q_f32(values.as_ptr().add(4 * part)))
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        four!(part => widen(vld1_u16(values.as_ptr().add(4 * part).cast())))
    }

    #[inline(always)]
    fn load_bf16(self, values: &[bf16; LANES]) -> Floats {
        four!(part => cast(vshll_n_u16::<16>(vld1_u16(values.as_ptr().add(4 * part).cast()))))
    }

    #[inline(always)]
    fn load_i8(self, values: &[i8; LANES]) -> Floats {
        to_floats(cast(*values))
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; LANES]) -> [Floats; 2] {
        let bytes = cast(*bytes);
        unsafe { [to_floats(cast(vandq_u8(bytes, vdupq_n_u8(15)))), to_floats(cast(vshrq_n_u8::<4>(bytes)))] }
    }

    #[inline(always)]
    fn to_array(self, values: Floats) -> [f32; LANES] {
        cast(values)
    }

    #[inline(always)]
    fn to_f16(self, values: Floats) -> [f16; LANES] {
        cast([narrow(values[0]), narrow(values[1]), narrow(values[2]), narrow(values[3])])
    }

    #[inline(always)]
    fn to_i8(self, values: Floats) -> [i8; LANES] {
        let [a, b, c, d]: [int16x8_t; 4] = cast(four!(part => vcvtq_s32_f32(values[part])));
        unsafe { cast(vuzp1q_s8(cast(vuzp1q_s16(a, b)), cast(vuzp1q_s16(c, d)))) }
    }

    binary!(add => vaddq_f32, sub => vsubq_f32, mul => vmulq_f32, div => vdivq_f32, min => vminq_f32, max => vmaxq_f32);

    #[inline(always)]
    fn mul_add(self, left: Floats, right: Floats, addend: Floats) -> Floats {
        four!(part => vfmaq_f32(addend[part], left[part], right[part]))
    }

    #[inline(always)]
    fn low_bits_to_exponent(self, values: Floats) -> Floats {
        four!(part => cast(vshlq_n_u32::<23>(cast(values[part]))))
    }

    #[inline(always)]
    fn reduce_sum(self, [a, b, c, d]: Floats) -> f32 {
        unsafe { vaddvq_f32(vaddq_f32(vaddq_f32(a, b), vaddq_f32(c, d))) }
    }

    #[inline(always)]
    fn reduce_max(self, [a, b, c, d]: Floats) -> f32 {
        unsafe { vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))) }
    }

    #[inline(always)]
    fn load_line(self, line: &Line) -> Ints {
        four!(part => vld1q_s8(line.as_ptr().add(16 * part).cast()))
    }

    #[inline(always)]
    fn bit_field(self, bytes: Ints, from: usize, count: usize, to: usize) -> Ints {
        four!(part => {
            let moved = vshlq_u8(cast(bytes[part]), vdupq_n_s8(to as i8 - from as i8));
            cast(vandq_u8(moved, vdupq_n_u8(((1 << count) - 1) << to)))
        })
    }

    #[inline(always)]
    fn or(self, left: Ints, right: Ints) -> Ints {
        four!(part => vorrq_s8(left[part], right[part]))
    }

    #[inline(always)]
    fn look_up(self, is_wide: bool, table: &[i8; 16], bytes: Ints) -> Ints {
        four!(part => veorq_s8(vqtbl1q_s8(cast(*table), cast(bytes[part])), vdupq_n_s8(top_bit(is_wide))))
    }

    #[inline(always)]
    fn dot_start(self, is_wide: bool, offset: i32) -> Ints {
        unsafe { [cast(vdupq_n_s32(if is_wide { 0 } else { offset })); 4] }
    }

    #[inline(always)]
    fn spread(self, inputs: &i32) -> Ints {
        unsafe { [cast(vdupq_n_s32(std::ptr::read_volatile(inputs))); 4] }
    }

    #[inline(always)]
    fn dot(self, is_wide: bool, sums: Ints, weights: Ints, inputs: Ints) -> Ints {
        self.dot_quad(is_wide, sums, weights, inputs, 0)
    }

    #[inline(always)]
    fn load_quad(self, inputs: &[i32; 8], quad: usize) -> Ints {
        if HAS_DOT { [cast(inputs.as_chunks::<4>().0[quad / 4]); 4] } else { self.spread(&inputs[quad]) }
    }

    #[inline(always)]
    fn dot_quad(self, is_wide: bool, sums: Ints, weights: Ints, [inputs, ..]: Ints, quad: usize) -> Ints {
        let weights = if is_wide { signed(weights) } else { weights };
        if HAS_DOT {
            return four!(part => sdot_by_word(sums[part], weights[part], inputs, quad % 4));
        }
        let [a, b] = dot_by_halves([sums[0], sums[1]], [weights[0], weights[1]], inputs);
        let [c, d] = dot_by_halves([sums[2], sums[3]], [weights[2], weights[3]], inputs);
        [a, b, c, d]
    }

    #[inline(always)]
    fn dot_finish(self, _: bool, sums: Ints) -> Floats {
        four!(part => vcvtq_f32_s32(cast(sums[part])))
    }

    #[inline(always)]
    fn settle(self, [a, b, c, d]: Ints) {
        if HAS_DOT {
            unsafe {
                asm!("/* {:v} {:v} {:v} {:v} */", in(vreg) a, in(vreg) b, in(vreg) c, in(vreg) d, options(nostack, preserves_flags))
            }
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags)) }
    }
}
