//! The two inner loops: a strip times rows of floats, and a quantised strip times rows of int8 blocks.
//!
//! Each sum runs over the columns in order, whatever the number of rows. That is why one token alone and the same
//! token in any batch get the same bits.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::isa::{LANES, Line, Simd};
use super::math::{ROUNDER, abs, load_some};
use super::strips::{self, STRIP, quant_bits};
use crate::quant::BLOCK;

/// One input row's results for the 32 lanes of a strip.
pub type Sums = [f32; STRIP];

/// How far ahead of a stream from memory to prefetch, in bytes.
pub const STREAM_AHEAD: usize = 2048;

/// Rows that start `stride` elements apart.
#[derive(Clone, Copy)]
pub struct Inputs<'a, T> {
    pub data: &'a [T],
    pub stride: usize,
}

impl<'a, T> Inputs<'a, T> {
    #[inline(always)]
    pub fn skip(self, rows: usize, cols: usize) -> Self {
        Self { data: &self.data[rows * self.stride + cols..], stride: self.stride }
    }

    #[inline(always)]
    fn rows<const ROWS: usize>(self, len: usize) -> [&'a [T]; ROWS] {
        let mut rows = [&self.data[..len]; ROWS];
        for row in 0..ROWS {
            rows[row] = &self.data[row * self.stride..][..len];
        }
        rows
    }
}

/// A type that a float strip holds.
pub trait Element: Pod {
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::Floats;
}

macro_rules! element {
    ($($type:ty => $load:ident),+) => {$(
        impl Element for $type {
            #[inline(always)]
            fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::Floats {
                simd.$load(values)
            }
        }
    )+};
}

element!(f32 => load, f16 => load_f16, bf16 => load_bf16);

/// Covers `sums` with register tiles of at most `$most` rows. A tile takes both halves of the strip at once if
/// `$registers` sums allow it. The last tile prefetches `$ahead` bytes on, and the others only a stream's distance.
macro_rules! for_each_tile {
    ($tile:ident::<$isa:ty, $format:tt>($simd:expr, $strip:expr, $inputs:expr, $sums:expr, $ahead:expr),
     $registers:expr, $most:literal: $($rows:literal)+) => {{
        let count = $sums.len();
        let mut first = 0;
        while first < count {
            // Tiles of equal height: a last one of a single row would wait on its own latency.
            let rows = (count - first).div_ceil((count - first).div_ceil($registers.min($most)));
            let ahead = if first + rows == count { $ahead } else { STREAM_AHEAD };
            let (inputs, sums) = ($inputs.skip(first, 0), &mut $sums[first..]);
            match rows {
                $($rows if 2 * $rows <= $registers => $tile::<$isa, $format, $rows, 2>($simd, $strip, 0, inputs, sums, ahead),
                $rows if $rows <= $registers => {
                    for half in 0..2 {
                        $tile::<$isa, $format, $rows, 1>($simd, $strip, half, inputs, sums, ahead);
                    }
                })+
                _ => unreachable!(),
            }
            first += rows;
        }
    }};
}

/// sums += inputs × strip. `ahead` is the distance, in bytes and wrapping, to what will be multiplied next.
#[inline(never)]
pub fn add_floats<S: Simd, T: Element>(
    simd: S,
    strip: &[[T; STRIP]],
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
    ahead: usize,
) {
    simd.enter(
        #[inline(always)]
        || for_each_tile!(float_tile::<S, T>(simd, strip, inputs, sums, ahead), S::FLOAT_SUMS, 8: 1 2 3 4 5 6 7 8),
    );
}

/// The same with int8 inputs, which were quantised for weights of this many bits.
#[inline(never)]
pub fn add_blocks<S: Simd, const LINES: usize>(
    simd: S,
    strip: &[[Line; LINES]],
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    ahead: usize,
) {
    simd.enter(
        #[inline(always)]
        || for_each_tile!(block_tile::<S, LINES>(simd, strip, inputs, sums, ahead), S::INT_SUMS, 6: 1 2 3 4 5 6),
    );
}

/// The same with float inputs, for `precision` = exact.
#[inline(always)]
pub fn add_dequantized<S: Simd, const LINES: usize>(
    simd: S,
    strip: &[[Line; LINES]],
    cols: usize,
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
) {
    let mut columns = [[0.0; STRIP]; BLOCK];
    for (index, block) in strip.iter().enumerate() {
        let scales = strips::scales(block).as_chunks().0;
        let scales: Sums =
            bytemuck::cast([simd.to_array(simd.load_f16(&scales[0])), simd.to_array(simd.load_f16(&scales[1]))]);
        for col in 0..BLOCK {
            for lane in 0..STRIP {
                columns[col][lane] = strips::quant(block, lane, col) * scales[lane];
            }
        }
        add_floats(simd, &columns[..BLOCK.min(cols - index * BLOCK)], inputs.skip(0, index * BLOCK), sums, 0);
    }
}

#[inline(always)]
fn float_tile<S: Simd, T: Element, const ROWS: usize, const HALVES: usize>(
    simd: S,
    strip: &[[T; STRIP]],
    first_half: usize,
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
    ahead: usize,
) {
    let inputs = inputs.rows::<ROWS>(strip.len());
    let mut tile = load_tile::<S, ROWS, HALVES>(simd, sums, first_half);
    for col in 0..strip.len() {
        prefetch(simd, &strip[col], ahead);
        for half in 0..HALVES {
            let weights = T::load(simd, &strip[col].as_chunks().0[first_half + half]);
            for row in 0..ROWS {
                tile[row][half] = simd.mul_add(weights, simd.splat(inputs[row][col]), tile[row][half]);
            }
        }
    }
    store_tile(simd, tile, sums, first_half);
}

#[inline(always)]
fn block_tile<S: Simd, const LINES: usize, const ROWS: usize, const HALVES: usize>(
    simd: S,
    strip: &[[Line; LINES]],
    first_half: usize,
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    ahead: usize,
) {
    let bits = quant_bits(LINES);
    let inputs = inputs.rows::<ROWS>(strip.len());
    let mut tile = load_tile::<S, ROWS, HALVES>(simd, sums, first_half);
    for index in 0..strip.len() {
        let block = &strip[index];
        let mut dots = [[simd.dot_start(bits, 0); HALVES]; ROWS];
        for row in 0..ROWS {
            dots[row] = [simd.dot_start(bits, inputs[row][index].offset); HALVES];
        }
        for word in 0..LINES / 2 {
            for half in 0..HALVES {
                let line = &block[2 * word + first_half + half];
                prefetch(simd, line, ahead);
                let bytes = simd.load_line(line);
                let parts = if bits == 8 { [bytes; 2] } else { simd.split_nibbles(bytes) };
                for part in 0..8 / bits as usize {
                    for row in 0..ROWS {
                        let quants = &inputs[row][index].quants[word + 4 * part];
                        dots[row][half] = simd.dot(bits, dots[row][half], parts[part], quants);
                    }
                }
            }
        }
        prefetch(simd, &block[LINES - 1], ahead);
        for half in 0..HALVES {
            let scales = simd.load_f16(&strips::scales(block).as_chunks().0[first_half + half]);
            for row in 0..ROWS {
                let input = &inputs[row][index];
                let dot = simd.dot_finish(bits, dots[row][half], input.offset);
                tile[row][half] = simd.mul_add(dot, simd.mul(scales, simd.splat(input.scale)), tile[row][half]);
            }
        }
    }
    store_tile(simd, tile, sums, first_half);
}

#[inline(always)]
fn prefetch<S: Simd, T>(simd: S, current: &T, ahead: usize) {
    for line in 0..size_of::<T>() / size_of::<Line>() {
        simd.prefetch(
            std::ptr::from_ref(current).cast::<u8>().wrapping_add(ahead).wrapping_add(line * size_of::<Line>()),
        );
    }
}

#[inline(always)]
fn load_tile<S: Simd, const ROWS: usize, const HALVES: usize>(
    simd: S,
    sums: &[Sums],
    first_half: usize,
) -> [[S::Floats; HALVES]; ROWS] {
    let mut tile = [[simd.splat(0.0); HALVES]; ROWS];
    for row in 0..ROWS {
        for half in 0..HALVES {
            tile[row][half] = simd.load(&sums[row].as_chunks().0[first_half + half]);
        }
    }
    tile
}

#[inline(always)]
fn store_tile<S: Simd, const ROWS: usize, const HALVES: usize>(
    simd: S,
    tile: [[S::Floats; HALVES]; ROWS],
    sums: &mut [Sums],
    first_half: usize,
) {
    for row in 0..ROWS {
        for half in 0..HALVES {
            sums[row].as_chunks_mut().0[first_half + half] = simd.to_array(tile[row][half]);
        }
    }
}

/// 32 inputs as int8.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputBlock {
    /// Four to a word.
    quants: [i32; BLOCK / 4],
    scale: f32,
    /// See [`Simd::dot_start`].
    offset: i32,
}

/// Quantises a row for a product with weights of `bits` bits.
#[inline(always)]
pub fn quantize<S: Simd>(simd: S, values: &[f32], bits: u32, blocks: &mut [InputBlock]) {
    for (values, block) in values.chunks(BLOCK).zip(blocks) {
        let low = load_some(simd, values);
        let high = load_some(simd, values.get(LANES..).unwrap_or_default());
        let peak = simd.reduce_max(simd.max(abs(simd, low), abs(simd, high))).max(1e-30);
        let (inverse, rounder) = (simd.splat(127.0 / peak), simd.splat(ROUNDER));
        let low = simd.sub(simd.mul_add(low, inverse, rounder), rounder);
        let high = simd.sub(simd.mul_add(high, inverse, rounder), rounder);
        let sum = simd.reduce_sum(simd.add(low, high));
        *block = InputBlock {
            quants: bytemuck::cast([simd.to_i8(low), simd.to_i8(high)]),
            // Zero, unless an input is not a number: then the product mustn't be one either.
            scale: peak / 127.0 + sum * 0.0,
            offset: -(sum as i32) << (bits - 1),
        };
    }
}
