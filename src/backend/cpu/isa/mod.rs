//! Instruction sets, as vectors of 16 lanes. Each kernel is written once over [`Simd`].
//!
//! A value of an implementing type proves that the CPU has the instructions, which makes its methods safe.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(target_arch = "aarch64")]
pub mod neon_pairs;
pub mod portable;

use half::{bf16, f16};

pub const LANES: usize = 16;

/// A cache line: four bytes for each lane.
pub type Line = [u8; 4 * LANES];

/// An array of an unsafe expression's values for each index. A closure wouldn't be compiled for the instruction set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! each {
    ($name:ident in $($index:literal),+ => $value:expr) => {
        unsafe { [$({ let $name: usize = $index; $value }),+] }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use each;

/// What [`Simd::look_up`] flips in each byte.
#[inline(always)]
const fn top_bit(is_wide: bool) -> i8 {
    if is_wide { i8::MIN } else { 0 }
}

pub trait Simd: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    /// How many float sums stay in registers in a product's inner loop.
    const FLOAT_SUMS: usize;
    /// How many integer sums stay in registers in a product's inner loop.
    const INT_SUMS: usize;
    /// Whether products of many rows unpack their weights once, into memory.
    const UNPACKS_AHEAD: bool = false;

    type Floats: Copy;
    /// Four bytes a lane, or one integer sum a lane.
    type Ints: Copy;

    /// Compiles `work` for this instruction set. `work`, and all that it calls, must be `#[inline(always)]`.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::Floats;
    fn load_i8(self, values: &[i8; LANES]) -> Self::Floats;
    /// The low nibble of each byte, and the high one, each from 0 to 15.
    fn load_nibbles(self, bytes: &[u8; LANES]) -> [Self::Floats; 2];
    fn to_array(self, values: Self::Floats) -> [f32; LANES];
    fn to_f16(self, values: Self::Floats) -> [f16; LANES];
    /// For whole numbers from −127 to 127.
    fn to_i8(self, values: Self::Floats) -> [i8; LANES];

    fn add(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn sub(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn mul(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn div(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn min(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    fn max(self, left: Self::Floats, right: Self::Floats) -> Self::Floats;
    /// left × right + addend
    fn mul_add(self, left: Self::Floats, right: Self::Floats, addend: Self::Floats) -> Self::Floats;
    /// Shifts each lane's low bits up into the exponent.
    fn low_bits_to_exponent(self, values: Self::Floats) -> Self::Floats;
    fn reduce_sum(self, values: Self::Floats) -> f32;
    fn reduce_max(self, values: Self::Floats) -> f32;

    fn load_line(self, line: &Line) -> Self::Ints;
    /// `count` bits of each byte, moved from bit `from` to bit `to`.
    fn bit_field(self, bytes: Self::Ints, from: usize, count: usize, to: usize) -> Self::Ints;
    fn or(self, left: Self::Ints, right: Self::Ints) -> Self::Ints;
    /// Each byte's entry of the table, with 128 added if the weights are whole bytes.
    fn look_up(self, is_wide: bool, table: &[i8; 16], bytes: Self::Ints) -> Self::Ints;

    /// What [`Self::dot_start`] takes. `pairs` is minus the middle of the weights' range, times the sum of the first two
    /// inputs of every word, and times that of the last two.
    #[inline(always)]
    fn dot_offset(self, pairs: [i32; 2]) -> i32 {
        pairs[0].wrapping_add(pairs[1])
    }
    /// Begins some [`Self::dot`]s over unsigned weights, less the middle of their range. Unless the weights are whole
    /// bytes (`is_wide`), the sum over each pair of places in the words must fit 16 bits.
    fn dot_start(self, is_wide: bool, offset: i32) -> Self::Ints;
    /// Four bytes, copied to every lane.
    fn spread(self, inputs: &i32) -> Self::Ints;
    /// Adds to each lane the products of its four weights with its four inputs, which [`Self::spread`] gave.
    fn dot(self, is_wide: bool, sums: Self::Ints, weights: Self::Ints, inputs: Self::Ints) -> Self::Ints;
    /// What [`Self::dot_quad`] takes for one word of a block's inputs.
    #[inline(always)]
    fn load_quad(self, inputs: &[i32; 8], quad: usize) -> Self::Ints {
        self.spread(&inputs[quad])
    }
    /// As [`Self::dot`], for sets that can pick the word from a register and needn't spread it.
    #[inline(always)]
    fn dot_quad(
        self,
        is_wide: bool,
        sums: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        _quad: usize,
    ) -> Self::Ints {
        self.dot(is_wide, sums, weights, inputs)
    }
    fn dot_finish(self, is_wide: bool, sums: Self::Ints) -> Self::Floats;

    /// Has the compiler finish these sums before it loads anything more, where it would load too much and spill it.
    #[inline(always)]
    fn settle(self, _sums: Self::Ints) {}

    /// A hint: the address needn't be valid.
    fn prefetch(self, address: *const u8);
    /// The prefetch for every line of a long run.
    #[inline(always)]
    fn prefetch_stream(self, address: *const u8) {
        self.prefetch(address);
    }
}
