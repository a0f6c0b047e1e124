//! Quantised strips, and the inner loop that multiplies them with int8 inputs.

#![allow(clippy::needless_range_loop, reason = "indices keep the register tiles readable")]

mod inputs;
mod packing;

use bytemuck::{cast_ref, cast_slice};

pub use inputs::InputBlock;
use inputs::quantize;
pub use packing::{add_lane, pack};
use packing::{blocks, dequantize, groups, places, unit_lines};

use super::isa::{LANES, Line, Simd};
use super::prefetch::{LEAST_AHEAD, Prefetch, STREAM_AHEAD};
use super::product::{Inputs, Sums, add_floats, for_each_tile, is_one_pass, load_tile, store_tile, unrolled};
use super::strips::STRIP;
use super::{limits, unpacked};
use crate::backend::Pool;
use crate::quant::{BLOCK, Layout, Levels, for_shape};

/// Several passes take a strip in stretches of so many blocks, which stay in the first-level cache beside the sums.
pub const STRETCH: usize = 16;

/// The kernel multiplies levels with this added, and takes it off again, which keeps its sums small.
const fn middle(layout: Layout) -> i32 {
    if matches!(layout.levels, Levels::Signs) { 1 } else { 1 << (layout.level_bits() - 1) }
}

/// A table's levels with the middle added. [`Simd::look_up`] adds that of wide ones itself.
#[inline(always)]
fn kernel_table(layout: Layout) -> [i8; 16] {
    let added = if layout.is_wide() { 0 } else { middle(layout) as i8 };
    layout.table().map_or([0; 16], |table| table.map(|level| level + added))
}

/// sums += inputs × strip, with float inputs, for `precision` = exact.
#[inline(never)]
pub fn add_dequantized<S: Simd>(
    simd: S,
    layout: Layout,
    strip: &[Line],
    cols: usize,
    inputs: Inputs<'_, f32>,
    sums: &mut [Sums],
) {
    for first in (0..cols).step_by(BLOCK) {
        let columns = dequantize::<STRIP>(layout, strip, first / BLOCK, 0);
        add_floats(simd, &columns[..BLOCK.min(cols - first)], inputs.skip(0, first), sums, 0);
    }
}

/// The kernels that take int8 inputs. They have tiers of their own, which share all other kernels.
pub trait IntegerKernels: Send + Sync {
    fn name(&self) -> &'static str;

    /// Quantises a row for a product with weights of this layout.
    fn quantize(&self, values: &[f32], layout: Layout, blocks: &mut [InputBlock]);

    /// sums += inputs × strip. It fetches the start of the strip that follows.
    fn add_blocks(&self, layout: Layout, strip: &[Line], inputs: Inputs<'_, InputBlock>, sums: &mut [Sums]);

    /// The same for one row and some strips that follow each other, with sums for each.
    fn add_strips(&self, layout: Layout, strips: &[Line], input: &[InputBlock], sums: &mut [Sums]);

    /// The most products in a second, for wide weights and for others.
    fn limits(&self, pool: &Pool) -> [f64; 2];
}

impl<S: Simd> IntegerKernels for S {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn quantize(&self, values: &[f32], layout: Layout, blocks: &mut [InputBlock]) {
        self.enter(
            #[inline(always)]
            || quantize(*self, values, layout, blocks),
        );
    }

    fn add_blocks(&self, layout: Layout, strip: &[Line], inputs: Inputs<'_, InputBlock>, sums: &mut [Sums]) {
        add_blocks(*self, layout, strip, inputs, sums);
    }

    fn add_strips(&self, layout: Layout, strips: &[Line], input: &[InputBlock], sums: &mut [Sums]) {
        for_shape!(layout, SHAPE => add_strips::<S, SHAPE>(*self, layout, strips, input, sums));
    }

    fn limits(&self, pool: &Pool) -> [f64; 2] {
        [limits::integer_products::<S, true>(*self, pool), limits::integer_products::<S, false>(*self, pool)]
    }
}

#[inline(always)]
fn add_blocks<S: Simd>(simd: S, layout: Layout, strip: &[Line], inputs: Inputs<'_, InputBlock>, sums: &mut [Sums]) {
    #[inline(never)]
    fn add<S: Simd, const SHAPE: usize>(
        simd: S,
        layout: Layout,
        lines: &[Line],
        inputs: Inputs<'_, InputBlock>,
        sums: &mut [Sums],
    ) {
        let strip = Packed::<SHAPE>::new(layout, lines);
        if const { S::UNPACKS_AHEAD && !Layout::SHAPES[SHAPE].is_wide() } && sums.len() >= unpacked::min_rows::<S>() {
            return unpacked::add(simd, strip, inputs, sums);
        }
        let (blocks, ahead) = match is_one_pass(sums.len(), S::INT_SUMS) {
            true => (strip.blocks(), *STREAM_AHEAD),
            false => (STRETCH, STRETCH * Packed::<SHAPE>::BLOCK_BYTES),
        };
        simd.enter(
            #[inline(always)]
            || {
                for first in (0..strip.blocks()).step_by(blocks) {
                    let (strip, inputs) = (strip.stretch(first, blocks), inputs.skip(0, first));
                    let prefetch = |passes| strip.prefetch(ahead, passes);
                    for_each_tile!(block_tile::<S, SHAPE>(simd, strip, inputs, sums), prefetch, S::INT_SUMS, 6: 1 2 3 4 5 6);
                }
            },
        );
    }
    for_shape!(layout, SHAPE => add::<S, SHAPE>(simd, layout, strip, inputs, sums));
}

/// The strips take turns block by block, since a core reads several streams faster than one.
#[inline(never)]
fn add_strips<S: Simd, const SHAPE: usize>(
    simd: S,
    layout: Layout,
    lines: &[Line],
    input: &[InputBlock],
    sums: &mut [Sums],
) {
    let strips = Packed::<SHAPE>::new(layout, lines);
    let blocks = strips.blocks() / sums.len();
    let strip_lines = lines.len() / sums.len();
    let ahead = (*STREAM_AHEAD / sums.len()).max(LEAST_AHEAD);
    let block_bytes = Packed::<SHAPE>::BLOCK_BYTES;
    simd.enter(
        #[inline(always)]
        || {
            for (index, input) in input[..blocks].iter().enumerate() {
                for (lines, sums) in lines.chunks_exact(strip_lines).zip(sums.chunks_mut(1)) {
                    let strip = Packed::<SHAPE> { lines, ..strips };
                    strip.prefetch(index * block_bytes + ahead, 1).advance(simd, block_bytes);
                    let mut tile = load_tile::<S, 1, 2>(simd, sums, 0);
                    // SAFETY: each strip has so many blocks.
                    add_block::<S, SHAPE, 1, 2>(simd, unsafe { strip.block(index, 0) }, [input], &mut tile);
                    store_tile(simd, tile, sums, 0);
                }
            }
        },
    );
}

#[inline(always)]
fn block_tile<S: Simd, const SHAPE: usize, const ROWS: usize, const HALVES: usize>(
    simd: S,
    strip: Packed<'_, SHAPE>,
    first_half: usize,
    inputs: Inputs<'_, InputBlock>,
    sums: &mut [Sums],
    prefetch: &mut Prefetch,
) {
    let count = strip.blocks();
    let rows = inputs.rows::<ROWS>(count);
    let mut tile = load_tile::<S, ROWS, HALVES>(simd, sums, first_half);
    // One branch in this loop, and the compiler fetches the inputs by way of integer registers, at half the speed.
    let first_half = if HALVES == 2 { 0 } else { first_half % 2 };
    for index in 0..count {
        // SAFETY: `index` is below `count`, which the strip and the rows have.
        let (block, inputs) = unsafe {
            let inputs: [_; ROWS] = std::array::from_fn(|row| rows[row].get_unchecked(index));
            (strip.block(index, first_half), inputs)
        };
        prefetch.advance(simd, HALVES * Packed::<SHAPE>::BLOCK_BYTES / 2);
        add_block::<S, SHAPE, ROWS, HALVES>(simd, block, inputs, &mut tile);
    }
    store_tile(simd, tile, sums, first_half);
}

/// A strip as it is held.
#[derive(Clone, Copy)]
pub struct Packed<'a, const SHAPE: usize> {
    pub lines: &'a [Line],
    /// A copy can stay in a register, whereas a loop's volatile loads might have changed the original.
    table: [i8; 16],
}

#[derive(Clone, Copy)]
pub struct PackedBlock<'a, const SHAPE: usize> {
    factors: &'a [[u16; LANES]],
    steps: &'a [[i8; LANES]],
    planes: &'a [Line],
    table: &'a [i8; 16],
    first_half: usize,
}

/// The weights of a block, for one or both halves of a strip's lanes.
pub trait BlockWeights<S: Simd>: Copy {
    /// Four columns' levels, with the middle added.
    fn levels(self, simd: S, quad: usize, half: usize) -> S::Ints;

    /// A group's scales, and any offsets of its levels less the middle.
    fn grid(self, simd: S, group: usize, half: usize) -> [S::Floats; 2];
}

impl<'a, const SHAPE: usize> Packed<'a, SHAPE> {
    /// With its share of its unit's factors.
    pub const BLOCK_BYTES: usize = STRIP * Layout::SHAPES[SHAPE].unit_bytes() / blocks(Layout::SHAPES[SHAPE]);

    #[inline(always)]
    pub fn new(layout: Layout, lines: &'a [Line]) -> Self {
        Self { lines, table: kernel_table(const { Layout::SHAPES[SHAPE] }.with_table_of(layout)) }
    }

    /// Up to `count` blocks from `first` on. Both make whole units.
    #[inline(always)]
    pub fn stretch(self, first: usize, count: usize) -> Self {
        let line_of = |block: usize| self.lines.len().min(block * Self::BLOCK_BYTES / size_of::<Line>());
        Self { lines: &self.lines[line_of(first)..line_of(first + count)], ..self }
    }

    /// Fetches what lies `ahead` bytes on, with a step for each block in each of the `passes`.
    #[inline(always)]
    pub fn prefetch(&self, ahead: usize, passes: usize) -> Prefetch {
        Prefetch::new(self.lines, ahead, Self::BLOCK_BYTES.div_ceil(passes))
    }

    #[inline(always)]
    pub fn blocks(&self) -> usize {
        let layout = const { Layout::SHAPES[SHAPE] };
        self.lines.len() / unit_lines(layout) * blocks(layout)
    }

    /// # Safety
    /// `index` is below [`Self::blocks`].
    #[inline(always)]
    pub unsafe fn block(&self, index: usize, first_half: usize) -> PackedBlock<'_, SHAPE> {
        let layout = const { Layout::SHAPES[SHAPE] };
        let lines = unit_lines(layout);
        // SAFETY: the strip has the block's unit.
        let unit =
            unsafe { std::slice::from_raw_parts(self.lines.as_ptr().add(index / blocks(layout) * lines), lines) };
        let (steps, planes) = places(layout, index % blocks(layout));
        PackedBlock {
            factors: cast_slice(unit),
            steps: &cast_slice(unit)[2 * steps..],
            planes: &unit[planes / 2..][..2 * layout.bits],
            table: &self.table,
            first_half,
        }
    }
}

impl<'a, const SHAPE: usize> PackedBlock<'a, SHAPE> {
    /// One word of the planes, for each half of the lanes.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    pub fn word(self, word: usize) -> &'a [Line; 2] {
        &self.planes.as_chunks().0[word]
    }

    /// As [`BlockWeights::levels`]. `load` takes the index of a word, and the bits of its plane.
    #[inline(always)]
    pub fn levels_from<S: Simd>(self, simd: S, quad: usize, load: impl Fn(usize, usize) -> S::Ints) -> S::Ints {
        let [low, high] = const { Layout::SHAPES[SHAPE].planes() };
        let mut levels = load(high + quad % low, low);
        if low < 8 {
            // Signs are 2 apart.
            let to = const { matches!(Layout::SHAPES[SHAPE].levels, Levels::Signs) as usize };
            levels = simd.bit_field(levels, quad / low * low, low, to);
        }
        if high > 0 {
            let line = load(quad % high, high);
            levels = simd.or(levels, simd.bit_field(line, quad / high * high, high, low));
        }
        if const { matches!(Layout::SHAPES[SHAPE].levels, Levels::Fp4 | Levels::Table(_)) } {
            levels = simd.look_up(const { Layout::SHAPES[SHAPE].is_wide() }, self.table, levels);
        }
        levels
    }
}

impl<S: Simd, const SHAPE: usize> BlockWeights<S> for PackedBlock<'_, SHAPE> {
    #[inline(always)]
    fn levels(self, simd: S, quad: usize, half: usize) -> S::Ints {
        let half = self.first_half + half;
        self.levels_from(
            simd,
            quad,
            #[inline(always)]
            |word, _| simd.load_line(&self.planes[2 * word + half]),
        )
    }

    #[inline(always)]
    fn grid(self, simd: S, group: usize, half: usize) -> [S::Floats; 2] {
        let layout = const { Layout::SHAPES[SHAPE] };
        let scales = grid(simd, self, 0, group, self.first_half + half);
        if !layout.has_offset {
            return [scales; 2];
        }
        let offsets = grid(simd, self, 1, group, self.first_half + half);
        [scales, simd.mul_add(scales, simd.splat(middle(layout) as f32), offsets)]
    }
}

/// tile += inputs × block
#[inline(always)]
pub fn add_block<S: Simd, const SHAPE: usize, const ROWS: usize, const HALVES: usize>(
    simd: S,
    block: impl BlockWeights<S>,
    inputs: [&InputBlock; ROWS],
    tile: &mut [[S::Floats; HALVES]; ROWS],
) {
    add_group::<S, SHAPE, ROWS, HALVES>(simd, block, 0, inputs, tile);
    if const { Layout::SHAPES[SHAPE].group_len() < BLOCK } {
        add_group::<S, SHAPE, ROWS, HALVES>(simd, block, 1, inputs, tile);
    }
}

#[inline(always)]
fn add_group<S: Simd, const SHAPE: usize, const ROWS: usize, const HALVES: usize>(
    simd: S,
    block: impl BlockWeights<S>,
    group: usize,
    inputs: [&InputBlock; ROWS],
    tile: &mut [[S::Floats; HALVES]; ROWS],
) {
    let is_wide = const { Layout::SHAPES[SHAPE].is_wide() };
    let ([low, _], quads) = const { (Layout::SHAPES[SHAPE].planes(), Layout::SHAPES[SHAPE].group_len() / 4) };
    let mut dots = [[simd.dot_start(is_wide, 0); HALVES]; ROWS];
    for row in 0..ROWS {
        dots[row] = [simd.dot_start(is_wide, inputs[row].offsets[group]); HALVES];
    }
    // The quads that share a word of the low plane go together.
    let sharers = quads.div_ceil(low);
    unrolled!(round in 0..Layout::SHAPES[SHAPE].group_len() / 4, 0 1 2 3 4 5 6 7 => {
        let quad = group * quads + round % sharers * low + round / sharers;
        let mut weights = [simd.dot_start(is_wide, 0); HALVES];
        for half in 0..HALVES {
            weights[half] = block.levels(simd, quad, half);
        }
        for row in 0..ROWS {
            let input = simd.load_quad(&inputs[row].quants, quad);
            for half in 0..HALVES {
                dots[row][half] = simd.dot_quad(is_wide, dots[row][half], weights[half], input, quad);
            }
        }
        if const { Layout::SHAPES[SHAPE].planes()[1] > 0 } {
            for row in 0..ROWS {
                for half in 0..HALVES {
                    simd.settle(dots[row][half]);
                }
            }
        }
    });

    for half in 0..HALVES {
        let [scales, offsets] = block.grid(simd, group, half);
        for row in 0..ROWS {
            let input = inputs[row];
            let dot = simd.dot_finish(is_wide, dots[row][half]);
            tile[row][half] = add_scaled(simd, dot, scales, simd.splat(input.scale), tile[row][half]);
            if const { Layout::SHAPES[SHAPE].has_offset } {
                tile[row][half] = simd.mul_add(offsets, simd.splat(input.sums[group]), tile[row][half]);
            }
        }
    }
}

/// Adds a group's integer products to `sums`. All products with int8 inputs come here, and then add any offsets times
/// the inputs' sum, so they have the same bits.
#[inline(always)]
pub fn add_scaled<S: Simd>(
    simd: S,
    dots: S::Floats,
    scales: S::Floats,
    input_scale: S::Floats,
    sums: S::Floats,
) -> S::Floats {
    simd.mul_add(dots, simd.mul(scales, input_scale), sums)
}

/// One group's scales (`kind` 0) or offsets (1), for half of the lanes. The inputs' scale has the layout's multiplier.
#[inline(always)]
fn grid<S: Simd, const SHAPE: usize>(
    simd: S,
    block: PackedBlock<'_, SHAPE>,
    kind: usize,
    group: usize,
    half: usize,
) -> S::Floats {
    let layout = const { Layout::SHAPES[SHAPE] };
    let bits = &block.factors[2 * kind + half];
    let factors =
        if layout.has_bf16_factors() { simd.load_bf16(cast_ref(bits)) } else { simd.load_f16(cast_ref(bits)) };
    if !layout.has_steps() {
        return factors;
    }
    simd.mul(factors, simd.load_i8(&block.steps[2 * (kind * groups(layout) + group) + half]))
}
