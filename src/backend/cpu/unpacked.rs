//! Products of many rows with a quantised strip, a stretch of which is unpacked once for all of them.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

use std::mem::MaybeUninit;

use super::blocks::{BlockWeights, InputBlock, Packed, add_block};
use super::isa::Simd;
use super::product::{Inputs, Sums, load_tile, next_tile_rows, store_tile, unrolled};
use crate::quant::{BLOCK, Layout};

/// With fewer, unpacking costs more than it saves.
pub const MIN_ROWS: usize = 16;

/// The blocks of a stretch. They stay in the first-level cache, beside the sums.
const STRETCH: usize = 16;

/// The most rows of a tile. From [`MIN_ROWS`] on, none has more than one fewer.
const TILE_ROWS: usize = 4;

/// One block, for half of the lanes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Unpacked<S: Simd> {
    levels: [S::Ints; BLOCK / 4],
    grids: [[S::Floats; 2]; 2],
}

impl<S: Simd> BlockWeights<S> for &Unpacked<S> {
    #[inline(always)]
    fn levels(self, _: S, quad: usize, _: usize) -> S::Ints {
        self.levels[quad]
    }

    #[inline(always)]
    fn grid(self, _: S, group: usize, _: usize) -> [S::Floats; 2] {
        self.grids[group]
    }
}

/// Whole bytes and plain nibbles have too little to unpack.
pub const fn pays_for(layout: Layout) -> bool {
    !layout.is_wide() && layout.shape() != Layout::Q4_0.shape()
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
    let stretch_bytes = size_of_val(strip.lines) / strip.blocks() * STRETCH;
    for first in (0..strip.blocks()).step_by(STRETCH) {
        let count = STRETCH.min(strip.blocks() - first);
        simd.enter(
            #[inline(always)]
            || {
                for index in 0..count {
                    for half in 0..2 {
                        // SAFETY: the strip has this block.
                        room[half][index].write(unpack::<S, SHAPE>(simd, unsafe { strip.block(first + index, half) }));
                    }
                }
            },
        );
        // SAFETY: so many were just written.
        let halves = room.each_ref().map(|half| unsafe { half[..count].assume_init_ref() });
        let end = size_of_val(strip.lines) * (first + count) / strip.blocks();
        let next = Prefetch { start: strip.lines.as_ptr().cast::<u8>().wrapping_add(end), bytes: stretch_bytes };
        multiply(simd, halves, inputs.skip(0, first), sums, next);
    }
}

/// Bytes that will be unpacked next.
#[derive(Clone, Copy)]
struct Prefetch {
    start: *const u8,
    bytes: usize,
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
    next: Prefetch,
) {
    simd.enter(
        #[inline(always)]
        || {
            let tiles = sums.len().div_ceil(TILE_ROWS);
            // The fetches are spread over all tiles, so that none waits for memory.
            let mut ahead = Prefetch { start: next.start, bytes: next.bytes.div_ceil(2 * tiles * halves[0].len()) };
            let mut first = 0;
            while first < sums.len() {
                let rows = next_tile_rows(sums.len() - first, TILE_ROWS);
                let inputs = inputs.skip(first, 0);
                let sums = &mut sums[first..first + rows];
                for half in 0..2 {
                    match rows {
                        TILE_ROWS => tile::<S, SHAPE, TILE_ROWS>(simd, halves[half], half, inputs, sums, &mut ahead),
                        _ => tile::<S, SHAPE, { TILE_ROWS - 1 }>(simd, halves[half], half, inputs, sums, &mut ahead),
                    }
                }
                first += rows;
            }
        },
    );
}

#[inline(always)]
fn tile<S: Simd, const SHAPE: usize, const ROWS: usize>(
    simd: S,
    blocks: &[Unpacked<S>],
    half: usize,
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    ahead: &mut Prefetch,
) {
    let rows = inputs.rows::<ROWS>(blocks.len());
    let mut tile = load_tile::<S, ROWS, 1>(simd, sums, half);
    for (index, block) in blocks.iter().enumerate() {
        simd.prefetch_stream(ahead.start);
        ahead.start = ahead.start.wrapping_add(ahead.bytes);
        // SAFETY: each row has as many blocks.
        let inputs = std::array::from_fn(|row| unsafe { rows[row].get_unchecked(index) });
        add_block::<S, SHAPE, ROWS, 1>(simd, block, inputs, &mut tile);
    }
    store_tile(simd, tile, sums, half);
}
