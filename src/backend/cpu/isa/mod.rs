//! Instruction sets, as vectors of 16 lanes. Each kernel is written once over [`Simd`].
//!
//! A value of an implementing type proves that the CPU has the instructions, which makes its methods safe.

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod portable;

use half::{bf16, f16};

pub const LANES: usize = 16;

/// A cache line: four bytes for each lane.
pub type Line = [u8; 4 * LANES];

pub trait Simd: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    /// How many float sums stay in registers in a product's inner loop.
    const FLOAT_SUMS: usize;
    /// The same for integer sums.
    const INT_SUMS: usize;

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
    /// The low nibble of each byte, and the high one.
    fn split_nibbles(self, bytes: Self::Ints) -> [Self::Ints; 2];

    /// Begins a block of eight [`Self::dot`]s over unsigned weights of `bits` bits, whose zero is half their range.
    /// `offset` is minus that zero times the sum of the block's inputs.
    fn dot_start(self, bits: u32, offset: i32) -> Self::Ints;
    /// Adds to each lane the products of its four weights with the four bytes of `inputs`.
    fn dot(self, bits: u32, sums: Self::Ints, weights: Self::Ints, inputs: &i32) -> Self::Ints;
    fn dot_finish(self, bits: u32, sums: Self::Ints, offset: i32) -> Self::Floats;

    /// A hint: the address needn't be valid.
    fn prefetch(self, address: *const u8);
}
