//! Products of a quantised strip with pairs of rows, on Arm with `sdot` or i8mm.
//!
//! Arm's registers hold too few rows' sums to pay for unpacking. So here the weights stay in them instead: a block of 8
//! lanes is unpacked once, and meets every pair of rows while their sums stay in the first-level cache.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

use std::arch::aarch64::uint32x4_t;
use std::mem::{MaybeUninit, offset_of};

use bytemuck::{Zeroable, cast, cast_ref};

use super::blocks::{BlockWeights, InputBlock, IntegerKernels, Packed, PackedBlock, add_scaled};
use super::isa::neon::{Floats, Ints};
use super::isa::neon_pairs::{NeonPairs, PAIR_LANES, Words};
use super::isa::{Line, Simd};
use super::limits;
use super::prefetch::STREAM_AHEAD;
use super::product::{Inputs, Sums, unrolled};
use super::strips::STRIP;
use crate::backend::Pool;
use crate::quant::{BLOCK, Layout, for_shape};

/// The sums of fewer rows fit the registers, and one or three rows would waste too much of `smmla`.
const MIN_ROWS: usize = 4;

/// The most pairs in a pass over the strip. Their sums and inputs take 10 KB.
const PAIRS: usize = 24;

/// The vectors of sums that a pair has.
const QUARTERS: usize = STRIP / PAIR_LANES;

/// The columns in a vector of weights.
const OCTET: usize = 8;

/// Rows lie too far apart for the CPU to guess their next inputs, so they are fetched this many blocks ahead.
const INPUTS_AHEAD: usize = 3;

/// Two rows' [`InputBlock`]s. All but the quants are from [`NeonPairs::join_words`].
#[derive(Clone, Copy, Zeroable)]
struct PairInputs {
    quants: Ints,
    scale: uint32x4_t,
    offsets: [uint32x4_t; 2],
    sums: [uint32x4_t; 2],
}

/// A block of 8 lanes, unpacked.
struct Quarter {
    levels: [Ints; BLOCK / OCTET],
    grids: [[Floats; 2]; 2],
}

impl<const HAS_I8MM: bool> IntegerKernels for NeonPairs<HAS_I8MM> {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn quantize(&self, values: &[f32], layout: Layout, blocks: &mut [InputBlock]) {
        self.simd.quantize(values, layout, blocks);
    }

    fn add_blocks(&self, layout: Layout, strip: &[Line], inputs: Inputs<'_, InputBlock>, sums: &mut [Sums]) {
        for (pass, sums) in sums.chunks_mut(2 * PAIRS).enumerate() {
            let inputs = inputs.skip(pass * 2 * PAIRS, 0);
            match sums.len() {
                2 if const { HAS_I8MM } => {
                    for_shape!(layout, SHAPE => add_pairs::<HAS_I8MM, SHAPE, 1>(*self, layout, strip, inputs, sums))
                }
                ..MIN_ROWS => self.simd.add_blocks(layout, strip, inputs, sums),
                _ => {
                    for_shape!(layout, SHAPE => add_pairs::<HAS_I8MM, SHAPE, PAIRS>(*self, layout, strip, inputs, sums))
                }
            }
        }
    }

    /// One after another: taking turns would cost a fifth more instructions here.
    fn add_strips(&self, layout: Layout, strips: &[Line], input: &[InputBlock], sums: &mut [Sums]) {
        for (strip, sums) in strips.chunks_exact(strips.len() / sums.len()).zip(sums.chunks_mut(1)) {
            self.simd.add_blocks(layout, strip, Inputs { data: input, stride: 0 }, sums);
        }
    }

    fn limits(&self, pool: &Pool) -> [f64; 2] {
        [limits::pair_products(*self, pool); 2]
    }
}

/// sums += inputs × strip, for up to `MOST` pairs. A last row without a partner is paired with itself.
#[inline(never)]
fn add_pairs<const HAS_I8MM: bool, const SHAPE: usize, const MOST: usize>(
    isa: NeonPairs<HAS_I8MM>,
    layout: Layout,
    lines: &[Line],
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
) {
    let mut room = [MaybeUninit::uninit(); MOST];
    let tiles = join_sums(isa, sums, &mut room);
    isa.enter(
        #[inline(always)]
        || {
            let rows = if MOST == 1 { 2 } else { sums.len() };
            add_strip::<HAS_I8MM, SHAPE, MOST>(isa, Packed::new(layout, lines), inputs, rows, tiles);
        },
    );
    split_sums(isa, tiles, sums);
}

#[inline(always)]
fn add_strip<const HAS_I8MM: bool, const SHAPE: usize, const MOST: usize>(
    isa: NeonPairs<HAS_I8MM>,
    strip: Packed<'_, SHAPE>,
    inputs: Inputs<'_, InputBlock>,
    rows: usize,
    tiles: &mut [[Floats; QUARTERS]],
) {
    assert!(rows >= 2);
    let tiles = &mut tiles[..rows.div_ceil(2)];
    let mut room = [MaybeUninit::uninit(); MOST];
    let room = &mut room[..tiles.len()];
    room.fill(MaybeUninit::new(PairInputs::zeroed()));
    // SAFETY: each was just written.
    let pairs = unsafe { room.assume_init_mut() };
    let last_row = (rows - 1) * inputs.stride;
    assert!(last_row + strip.blocks() <= inputs.data.len());
    let mut prefetch = strip.prefetch(*STREAM_AHEAD, 1);
    for index in 0..strip.blocks() {
        prefetch.advance(isa.simd, Packed::<SHAPE>::BLOCK_BYTES);
        // SAFETY: no row starts after the last, which has this block.
        let block = |row: usize| unsafe { inputs.data.get_unchecked(row + index) };
        for (number, pair) in pairs.iter_mut().enumerate() {
            let row = 2 * number * inputs.stride;
            join_inputs::<HAS_I8MM, SHAPE>(isa, [block(row), block(last_row.min(row + inputs.stride))], pair);
        }
        // SAFETY: the strip has this block.
        add_block::<HAS_I8MM, SHAPE, MOST>(isa, unsafe { strip.block(index, 0) }, pairs, tiles, rows);
    }
}

#[inline(never)]
fn join_sums<'a, const HAS_I8MM: bool>(
    isa: NeonPairs<HAS_I8MM>,
    sums: &[Sums],
    room: &'a mut [MaybeUninit<[Floats; QUARTERS]>],
) -> &'a mut [[Floats; QUARTERS]] {
    let tiles = &mut room[..sums.len().div_ceil(2)];
    for (tile, rows) in tiles.iter_mut().zip(sums.chunks(2)) {
        let [first, second]: [[Words; QUARTERS]; 2] = cast([rows[0], rows[rows.len() - 1]]);
        tile.write(std::array::from_fn(|quarter| isa.join(first[quarter], second[quarter])));
    }
    // SAFETY: each was just written.
    unsafe { tiles.assume_init_mut() }
}

#[inline(never)]
fn split_sums<const HAS_I8MM: bool>(isa: NeonPairs<HAS_I8MM>, tiles: &[[Floats; QUARTERS]], sums: &mut [Sums]) {
    for (tile, rows) in tiles.iter().zip(sums.chunks_mut(2)) {
        let quarters = tile.map(|quarter| isa.split(quarter));
        for (row, sums) in rows.iter_mut().enumerate() {
            *sums = cast(quarters.map(|quarter| quarter[row]));
        }
    }
}

/// Sets those of the pair's fields that the layout needs.
#[inline(always)]
fn join_inputs<const HAS_I8MM: bool, const SHAPE: usize>(
    isa: NeonPairs<HAS_I8MM>,
    blocks: [&InputBlock; 2],
    pair: &mut PairInputs,
) {
    const WORDS: usize = size_of::<InputBlock>() / 4;
    let layout = const { Layout::SHAPES[SHAPE] };
    for block in blocks {
        isa.simd.prefetch(std::ptr::from_ref(block).wrapping_add(INPUTS_AHEAD).cast());
    }
    // Fields are picked from whole registers, since single words would go by way of integer ones.
    let field = |offset: usize, group: usize| {
        let word = offset / 4 + group;
        let start = (word / 4 * 4).min(WORDS - 4);
        let around = |block| cast(cast_ref::<_, [u32; WORDS]>(block)[start..].as_chunks::<4>().0[0]);
        isa.join_words(around(blocks[0]), around(blocks[1]), word - start)
    };
    pair.quants = isa.join_inputs(&blocks[0].quants, &blocks[1].quants);
    pair.scale = field(offset_of!(InputBlock, scale), 0);
    for group in 0..BLOCK / layout.group_len() {
        if !is_signed::<HAS_I8MM>(layout) {
            pair.offsets[group] = field(offset_of!(InputBlock, offsets), group);
        }
        if layout.has_offset {
            pair.sums[group] = field(offset_of!(InputBlock, sums), group);
        }
    }
}

#[inline(always)]
fn add_block<const HAS_I8MM: bool, const SHAPE: usize, const MOST: usize>(
    isa: NeonPairs<HAS_I8MM>,
    block: PackedBlock<'_, SHAPE>,
    pairs: &[PairInputs],
    tiles: &mut [[Floats; QUARTERS]],
    rows: usize,
) {
    let last_group = const { BLOCK / Layout::SHAPES[SHAPE].group_len() - 1 };
    let ([scales, offsets], [last_scales, last_offsets]) = (grid(isa, block, 0), grid(isa, block, last_group));
    // In one array, those that the layout lacks would be stored too.
    let grids = [[&scales, &offsets], [&last_scales, &last_offsets]];
    if const { MOST == 1 } {
        // For a single pair, the loops would cost as much as `smmla` saves.
        unrolled!(quarter in 0..QUARTERS, 0 1 2 3 => {
            let weights = unpack(isa, block, grids, quarter);
            tiles[0][quarter] = add_pair::<HAS_I8MM, SHAPE>(isa, &weights, &pairs[0], tiles[0][quarter]);
            isa.simd.settle(cast(tiles[0][quarter]));
        });
        return;
    }
    // `sdot` has each row in registers of its own, so it can leave out a last row's partner.
    let whole = if HAS_I8MM { pairs.len() } else { rows / 2 };
    for quarter in 0..QUARTERS {
        let weights = unpack(isa, block, grids, quarter);
        for (pair, tile) in pairs[..whole].iter().zip(&mut *tiles) {
            tile[quarter] = add_pair::<HAS_I8MM, SHAPE>(isa, &weights, pair, tile[quarter]);
        }
        if whole < pairs.len() {
            let tile = &mut tiles[whole][quarter];
            [tile[0], tile[1], _, _] = add_pair::<HAS_I8MM, SHAPE>(isa, &weights, &pairs[whole], *tile);
        }
    }
}

/// A group's scales and offsets, for all lanes.
#[inline(always)]
fn grid<const HAS_I8MM: bool, const SHAPE: usize>(
    isa: NeonPairs<HAS_I8MM>,
    block: PackedBlock<'_, SHAPE>,
    group: usize,
) -> [[Words; QUARTERS]; 2] {
    let (low, high) = (block.grid(isa.simd, group, 0), block.grid(isa.simd, group, 1));
    [cast([low[0], high[0]]), cast([low[1], high[1]])]
}

/// Whether the middle is taken off the weights, rather than off their products. `usmmla` spares plain bytes that.
const fn is_signed<const HAS_I8MM: bool>(layout: Layout) -> bool {
    layout.is_wide() && !(HAS_I8MM && layout.bits == 8)
}

#[inline(always)]
fn unpack<const HAS_I8MM: bool, const SHAPE: usize>(
    isa: NeonPairs<HAS_I8MM>,
    block: PackedBlock<'_, SHAPE>,
    grids: [[&[Words; QUARTERS]; 2]; 2],
    quarter: usize,
) -> Quarter {
    let load = |word: usize| -> Words { cast(cast_ref::<_, [[u8; 32]; QUARTERS]>(block.word(word))[quarter]) };
    // Joining words before they are unpacked serves all the quads in them. In a plane of one bit, the next quad is in
    // the same word.
    let with_next_quad = |word: usize, bits: usize| {
        isa.join(load(word), if bits == 1 { isa.next_bits(load(word)) } else { load(word + 1) })
    };
    let mut levels = [isa.simd.dot_start(false, 0); BLOCK / OCTET];
    unrolled!(octet in 0..BLOCK / OCTET, 0 1 2 3 => {
        levels[octet] = block.levels_from(isa.simd, 2 * octet, with_next_quad);
        if const { is_signed::<HAS_I8MM>(Layout::SHAPES[SHAPE]) } {
            levels[octet] = isa.signed(levels[octet]);
        }
    });
    let for_both_rows = |group: usize, kind: usize| isa.join(grids[group][kind][quarter], grids[group][kind][quarter]);
    Quarter { levels, grids: [[for_both_rows(0, 0), for_both_rows(0, 1)], [for_both_rows(1, 0), for_both_rows(1, 1)]] }
}

#[inline(always)]
fn add_pair<const HAS_I8MM: bool, const SHAPE: usize>(
    isa: NeonPairs<HAS_I8MM>,
    weights: &Quarter,
    inputs: &PairInputs,
    mut sums: Floats,
) -> Floats {
    let (layout, is_signed) = const { (Layout::SHAPES[SHAPE], is_signed::<HAS_I8MM>(Layout::SHAPES[SHAPE])) };
    let octets = layout.group_len() / OCTET;
    unrolled!(group in 0..BLOCK / Layout::SHAPES[SHAPE].group_len(), 0 1 => {
        let mut dots = if is_signed { isa.simd.dot_start(true, 0) } else { isa.spread(inputs.offsets[group]) };
        unrolled!(step in 0..Layout::SHAPES[SHAPE].group_len() / OCTET, 0 1 2 3 => {
            let octet = group * octets + step;
            dots = isa.dot(layout.is_wide() && !is_signed, dots, weights.levels[octet], inputs.quants, octet);
        });
        let [scales, offsets] = weights.grids[group];
        sums = add_scaled(isa.simd, isa.simd.dot_finish(false, dots), scales, isa.spread(inputs.scale), sums);
        if layout.has_offset {
            sums = isa.simd.mul_add(offsets, isa.spread(inputs.sums[group]), sums);
        }
    });
    sums
}
