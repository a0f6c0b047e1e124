//! The inner loop for a strip of floats, and the register tiles that it shares with the one for quantised strips.
//!
//! Each sum runs over the columns in order, whatever the number of rows. That is why one token alone and the same
//! token in any batch get the same bits.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

use bytemuck::Pod;
use half::{bf16, f16};

use super::isa::{LANES, Simd};
use super::prefetch::{Prefetch, STREAM_AHEAD};
use super::strips::STRIP;

/// One input row's results for the 32 lanes of a strip.
pub type Sums = [f32; STRIP];

/// Several passes take a strip in stretches of this size, which stay in the first-level cache.
const STRETCH_BYTES: usize = 16 << 10;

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
    pub fn rows<const ROWS: usize>(self, len: usize) -> [&'a [T]; ROWS] {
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

/// Makes tiles of equal height: a last one of a single row would wait on its own latency.
#[inline(always)]
pub fn next_tile_rows(rows_left: usize, most: usize) -> usize {
    rows_left.div_ceil(rows_left.div_ceil(most))
}

/// Whether a product of so many rows keeps all its sums in `registers`, and so reads its weights once.
#[inline(always)]
pub fn is_one_pass(rows: usize, registers: usize) -> bool {
    2 * rows <= registers
}

/// How often [`for_each_tile`] goes over a strip.
#[inline(always)]
pub fn passes(rows: usize, registers: usize, most_rows: usize) -> usize {
    let tiles = rows.div_ceil(registers.min(most_rows));
    // Tiles differ by a row at most, so these have too many to take both halves at once.
    let tall_tiles = rows.saturating_sub(tiles * (registers / 2)).min(tiles);
    tiles + tall_tiles
}

/// Covers `sums` with register tiles of at most `$most` rows. A tile takes both halves of the strip at once if
/// `$registers` sums allow it. `$prefetch` makes the [`Prefetch`] that they share from the count of their passes.
macro_rules! for_each_tile {
    ($tile:ident::<$isa:ty, $format:tt>($simd:expr, $strip:expr, $inputs:expr, $sums:expr), $prefetch:expr,
     $registers:expr, $most:literal: $($rows:literal)+) => {{
        let count = $sums.len();
        let prefetch = &mut $prefetch($crate::backend::cpu::product::passes(count, $registers, $most));
        let mut first = 0;
        while first < count {
            let rows = $crate::backend::cpu::product::next_tile_rows(count - first, $registers.min($most));
            let inputs = $inputs.skip(first, 0);
            let sums = &mut $sums[first..];
            match rows {
                $($rows if const { 2 * $rows <= $registers } => $tile::<$isa, $format, $rows, 2>($simd, $strip, 0, inputs, sums, prefetch),
                $rows if const { $rows <= $registers && 2 * $rows > $registers } => {
                    for half in 0..2 {
                        $tile::<$isa, $format, $rows, 1>($simd, $strip, half, inputs, sums, prefetch);
                    }
                })+
                _ => unreachable!(),
            }
            first += rows;
        }
    }};
}

/// A loop to a constant end, written out for the values that are listed. The compiler unrolls only short ones.
macro_rules! unrolled {
    ($index:ident in 0..$end:expr, $($value:literal)+ => $body:block) => {
        const { assert!($end <= [$($value),+].len()) };
        $(if const { $value < $end } {
            let $index: usize = $value;
            $body
        })+
    };
}

pub(super) use {for_each_tile, unrolled};

/// sums += inputs × strip. `ahead` is the distance, in bytes and wrapping, to what will be multiplied next.
#[inline(never)]
pub fn add_floats<S: Simd, T: Element>(
    simd: S,
    strip: &[[T; STRIP]],
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
    ahead: usize,
) {
    let prefetch = |passes| Prefetch::new(strip, ahead, size_of::<[T; STRIP]>().div_ceil(passes));
    simd.enter(
        #[inline(always)]
        || for_each_tile!(float_tile::<S, T>(simd, strip, inputs, sums), prefetch, S::FLOAT_SUMS, 8: 1 2 3 4 5 6 7 8),
    );
}

/// [`add_floats`] for a strip that comes from memory, and is followed by the next.
#[inline(always)]
pub fn add_streamed<S: Simd, T: Element>(simd: S, strip: &[[T; STRIP]], inputs: Inputs<'_, f32>, sums: &mut [Sums]) {
    if is_one_pass(sums.len(), S::FLOAT_SUMS) {
        return add_floats(simd, strip, inputs, sums, *STREAM_AHEAD);
    }
    let cols = STRETCH_BYTES / size_of::<[T; STRIP]>();
    for (index, stretch) in strip.chunks(cols).enumerate() {
        add_floats(simd, stretch, inputs.skip(0, index * cols), sums, STRETCH_BYTES);
    }
}

#[inline(always)]
fn float_tile<S: Simd, T: Element, const ROWS: usize, const HALVES: usize>(
    simd: S,
    strip: &[[T; STRIP]],
    first_half: usize,
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
    prefetch: &mut Prefetch,
) {
    let inputs = inputs.rows::<ROWS>(strip.len());
    let mut tile = load_tile::<S, ROWS, HALVES>(simd, sums, first_half);
    for col in 0..strip.len() {
        prefetch.advance(simd, HALVES * size_of::<[T; LANES]>());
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
pub fn load_tile<S: Simd, const ROWS: usize, const HALVES: usize>(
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
pub fn store_tile<S: Simd, const ROWS: usize, const HALVES: usize>(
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
