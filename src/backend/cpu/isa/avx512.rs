//! x86-64 with AVX-512 and its integer dot products (VNNI): Ice Lake, Zen 4 and later.

// SAFETY of every block here: an `Avx512` exists only where the features do, and loads read whole arrays.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::{LANES, Line, Simd, top_bit};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }
}

macro_rules! binary {
    ($($name:ident => $intrinsic:ident),+) => {$(
        #[inline(always)]
        fn $name(self, left: __m512, right: __m512) -> __m512 {
            unsafe { $intrinsic(left, right) }
        }
    )+};
}

/// Left to itself the compiler loads a whole block's weights first, and runs out of registers.
#[inline]
#[target_feature(enable = "avx512f")]
fn in_order(mut sums: __m512i) -> __m512i {
    unsafe { asm!("/* {0} */", inout(zmm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

impl Simd for Avx512 {
    const NAME: &'static str = "avx512";
    const FLOAT_SUMS: usize = 16;
    const INT_SUMS: usize = 12;
    const UNPACKS_AHEAD: bool = true;

    type Floats = __m512;
    type Ints = __m512i;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { with_features(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> __m512 {
        unsafe { _mm512_loadu_ps(values.as_ptr()) }
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> __m512 {
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(values.as_ptr().cast())) }
    }

    #[inline(always)]
    fn load_bf16(self, values: &[bf16; LANES]) -> __m512 {
        unsafe { cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(values.as_ptr().cast())))) }
    }

    #[inline(always)]
    fn load_i8(self, values: &[i8; LANES]) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(cast(*values))) }
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; LANES]) -> [__m512; 2] {
        unsafe {
            let wide = _mm512_cvtepu8_epi32(cast(*bytes));
            let low = _mm512_and_si512(wide, _mm512_set1_epi32(15));
            let high = _mm512_srli_epi32::<4>(wide);
            [_mm512_cvtepi32_ps(low), _mm512_cvtepi32_ps(high)]
        }
    }

    #[inline(always)]
    fn to_array(self, values: __m512) -> [f32; LANES] {
        cast(values)
    }

    #[inline(always)]
    fn to_f16(self, values: __m512) -> [f16; LANES] {
        unsafe { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values)) }
    }

    #[inline(always)]
    fn to_i8(self, values: __m512) -> [i8; LANES] {
        unsafe { cast(_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(values))) }
    }

    binary!(add => _mm512_add_ps, sub => _mm512_sub_ps, mul => _mm512_mul_ps, div => _mm512_div_ps);
    binary!(min => _mm512_min_ps, max => _mm512_max_ps);

    #[inline(always)]
    fn mul_add(self, left: __m512, right: __m512, addend: __m512) -> __m512 {
        unsafe { _mm512_fmadd_ps(left, right, addend) }
    }

    #[inline(always)]
    fn low_bits_to_exponent(self, values: __m512) -> __m512 {
        unsafe { cast(_mm512_slli_epi32::<23>(cast(values))) }
    }

    #[inline(always)]
    fn reduce_sum(self, values: __m512) -> f32 {
        unsafe { _mm512_reduce_add_ps(values) }
    }

    #[inline(always)]
    fn reduce_max(self, values: __m512) -> f32 {
        unsafe { _mm512_reduce_max_ps(values) }
    }

    #[inline(always)]
    fn load_line(self, line: &Line) -> __m512i {
        unsafe { _mm512_loadu_si512(line.as_ptr().cast()) }
    }

    #[inline(always)]
    fn bit_field(self, bytes: __m512i, from: usize, count: usize, to: usize) -> __m512i {
        unsafe {
            let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from < to { _mm512_sll_epi32(bytes, distance) } else { _mm512_srl_epi32(bytes, distance) };
            _mm512_and_si512(moved, _mm512_set1_epi8(((1 << count) - 1) << to))
        }
    }

    #[inline(always)]
    fn or(self, left: __m512i, right: __m512i) -> __m512i {
        unsafe { _mm512_or_si512(left, right) }
    }

    #[inline(always)]
    fn look_up(self, is_wide: bool, table: &[i8; 16], bytes: __m512i) -> __m512i {
        unsafe { _mm512_shuffle_epi8(_mm512_xor_si512(cast([*table; 4]), _mm512_set1_epi8(top_bit(is_wide))), bytes) }
    }

    #[inline(always)]
    fn dot_start(self, _: bool, offset: i32) -> __m512i {
        unsafe { _mm512_set1_epi32(offset) }
    }

    #[inline(always)]
    fn spread(self, inputs: &i32) -> __m512i {
        unsafe { _mm512_set1_epi32(std::ptr::read_volatile(inputs)) }
    }

    #[inline(always)]
    fn dot(self, _: bool, sums: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
        unsafe { in_order(_mm512_dpbusd_epi32(sums, weights, inputs)) }
    }

    #[inline(always)]
    fn dot_finish(self, _: bool, sums: __m512i) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(sums) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    /// Into the second-level cache. Fetches into the first upset Zen 4's own, which are better.
    #[inline(always)]
    fn prefetch_stream(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
