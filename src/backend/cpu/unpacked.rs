//! Products of many rows with a quantised strip, a stretch of which is unpacked once for all of them.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

use std::mem::MaybeUninit;

use super::blocks::{BlockWeights, InputBlock, Packed, STRETCH, add_block};
use super::isa::{Line, Simd};
use super::prefetch::Prefetch;
use super::product::{Inputs, Sums, load_tile, next_tile_rows, store_tile, unrolled};
use crate::quant::{BLOCK, Layout};

/// The most rows of a tile that takes both halves of the strip, and of one that takes either.
const WIDE_ROWS: usize = 6;
const NARROW_ROWS: usize = 4;

/// With fewer, unpacking costs more than it saves. From so many on, no tile is more than a row short of the tallest.
pub const fn min_rows<S: Simd>() -> usize {
    4 * tile_size::<S>()[0]
}

/// The most rows of a tile, and its halves of the strip.
const fn tile_size<S: Simd>() -> [usize; 2] {
    if S::INT_SUMS >= 2 * WIDE_ROWS { [WIDE_ROWS, 2] } else { [NARROW_ROWS, 1] }
}

/// One block, for half of the lanes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Unpacked<S: Simd> {
    levels: [S::Ints; BLOCK / 4],
    grids: [[S::Floats; 2]; 2],
}

impl<S: Simd, const HALVES: usize> BlockWeights<S> for [&Unpacked<S>; HALVES] {
    #[inline(always)]
    fn levels(self, _: S, quad: usize, half: usize) -> S::Ints {
        self[half].levels[quad]
    }

    #[inline(always)]
    fn grid(self, _: S, group: usize, half: usize) -> [S::Floats; 2] {
        self[half].grids[group]
    }
}

/// sums += inputs × strip
#[inline(never)]
pub fn add<S: Simd, const SHAPE: usize>(
    simd: S,
    strip: Packed<'_, SHAPE>,
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
) {
    let layout = const { Layout::SHAPES[SHAPE] };
    // Unpacked layouts differ only in their groups and offsets, so four kernels serve them all.
    let multiply = match (layout.group_len() == BLOCK, layout.has_offset) {
        (true, false) => multiply::<S, { Layout::Q4_0.shape() }>,
        (true, true) => multiply::<S, { Layout::Q4_1.shape() }>,
        (false, false) => multiply::<S, { Layout::Q6_K.shape() }>,
        (false, true) => multiply::<S, { Layout::Q2_K.shape() }>,
    };
    let mut room = [[MaybeUninit::uninit(); STRETCH]; 2];
    let [tile_rows, halves] = tile_size::<S>();
    let passes = sums.len().div_ceil(tile_rows) * 2 / halves;
    for first in (0..strip.blocks()).step_by(STRETCH) {
        let strip = strip.stretch(first, STRETCH);
        let count = strip.blocks();
        simd.enter(
            #[inline(always)]
            || {
                for index in 0..count {
                    for half in 0..2 {
                        // SAFETY: the strip has this block.
                        room[half][index].write(unpack::<S, SHAPE>(simd, unsafe { strip.block(index, half) }));
                    }
                }
            },
        );
        // SAFETY: so many were just written.
        let halves = room.each_ref().map(|half| unsafe { half[..count].assume_init_ref() });
        multiply(simd, halves, inputs.skip(0, first), sums, strip.prefetch(size_of_val(strip.lines), passes));
    }
}

#[inline(always)]
fn unpack<S: Simd, const SHAPE: usize>(simd: S, block: impl BlockWeights<S>) -> Unpacked<S> {
    let mut levels = [simd.dot_start(false, 0); BLOCK / 4];
    unrolled!(quad in 0..BLOCK / 4, 0 1 2 3 4 5 6 7 => { levels[quad] = block.levels(simd, quad, 0); });
    let last_group = const { BLOCK / Layout::SHAPES[SHAPE].group_len() - 1 };
    Unpacked { levels, grids: [block.grid(simd, 0, 0), block.grid(simd, last_group, 0)] }
}

#[inline(never)]
fn multiply<S: Simd, const SHAPE: usize>(
    simd: S,
    halves: [&[Unpacked<S>]; 2],
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    prefetch: Prefetch,
) {
    simd.enter(
        #[inline(always)]
        || match const { tile_size::<S>()[1] == 2 } {
            true => tiles::<S, SHAPE, WIDE_ROWS, { WIDE_ROWS - 1 }, 2>(simd, halves, inputs, sums, prefetch),
            false => tiles::<S, SHAPE, NARROW_ROWS, { NARROW_ROWS - 1 }, 1>(simd, halves, inputs, sums, prefetch),
        },
    );
}

#[inline(always)]
fn tiles<S: Simd, const SHAPE: usize, const TALL: usize, const SHORT: usize, const HALVES: usize>(
    simd: S,
    halves: [&[Unpacked<S>]; 2],
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    mut prefetch: Prefetch,
) {
    let mut first = 0;
    while first < sums.len() {
        let rows = next_tile_rows(sums.len() - first, TALL);
        let inputs = inputs.skip(first, 0);
        let sums = &mut sums[first..first + rows];
        for (half, &blocks) in halves.as_chunks::<HALVES>().0.iter().enumerate() {
            match rows == TALL {
                true => tile::<S, SHAPE, TALL, HALVES>(simd, blocks, half, inputs, sums, &mut prefetch),
                false => tile::<S, SHAPE, SHORT, HALVES>(simd, blocks, half, inputs, sums, &mut prefetch),
            }
        }
        first += rows;
    }
}

#[inline(always)]
fn tile<S: Simd, const SHAPE: usize, const ROWS: usize, const HALVES: usize>(
    simd: S,
    halves: [&[Unpacked<S>]; HALVES],
    first_half: usize,
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    prefetch: &mut Prefetch,
) {
    let count = halves[0].len();
    let rows = inputs.rows::<ROWS>(count);
    let mut tile = load_tile::<S, ROWS, HALVES>(simd, sums, first_half);
    for index in 0..count {
        // Few rows leave some lines to the CPU's own prefetcher.
        prefetch.advance(simd, HALVES * size_of::<Line>());
        // SAFETY: each half and each row has as many blocks.
        let (block, inputs) = unsafe {
            let block: [_; HALVES] = std::array::from_fn(|half| halves[half].get_unchecked(index));
            (block, std::array::from_fn(|row| rows[row].get_unchecked(index)))
        };
        add_block::<S, SHAPE, ROWS, HALVES>(simd, block, inputs, &mut tile);
    }
    store_tile(simd, tile, sums, first_half);
}
