//! The inputs of a product with quantised weights, rounded to int8 block by block.

use bytemuck::{Pod, Zeroable};

use super::middle;
use crate::backend::cpu::isa::{LANES, Simd};
use crate::backend::cpu::math::{abs, load_some};
use crate::quant::{BLOCK, Layout, ROUNDER};

/// 32 inputs as int8.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputBlock {
    /// Four to a word.
    pub quants: [i32; BLOCK / 4],
    pub scale: f32,
    /// For each group of the weights: see [`Simd::dot_offset`].
    pub offsets: [i32; 2],
    /// The sum of each group's inputs, for weights that have offsets.
    pub sums: [f32; 2],
}

/// Of a small whole number. A cast would test it for NaNs and overflows.
#[inline(always)]
fn whole(value: f32) -> i32 {
    (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

#[inline(always)]
pub fn quantize<S: Simd>(simd: S, values: &[f32], layout: Layout, blocks: &mut [InputBlock]) {
    const FIRST_PAIRS: [f32; LANES] = [1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0.];
    for (values, block) in values.chunks(BLOCK).zip(blocks) {
        let low = load_some(simd, values);
        let high = load_some(simd, values.get(LANES..).unwrap_or_default());
        let peak = simd.reduce_max(simd.max(abs(simd, low), abs(simd, high))).max(1e-30);
        let inverse = simd.splat(127.0 / peak);
        let rounder = simd.splat(ROUNDER);
        let low = simd.sub(simd.mul_add(low, inverse, rounder), rounder);
        let high = simd.sub(simd.mul_add(high, inverse, rounder), rounder);
        block.quants = bytemuck::cast([simd.to_i8(low), simd.to_i8(high)]);
        block.scale = peak / 127.0 * layout.multiplier();
        let groups = if layout.group_len() == BLOCK { &[simd.add(low, high)][..] } else { &[low, high] };
        for (group, &quants) in groups.iter().enumerate() {
            let sum = simd.reduce_sum(quants);
            let first = simd.reduce_sum(simd.mul(quants, simd.load(&FIRST_PAIRS)));
            block.offsets[group] =
                simd.dot_offset([first, sum - first].map(|sum| whole(sum).wrapping_mul(-middle(layout))));
            // Zero, unless an input is not a number: then the product mustn't be one either.
            block.scale += sum * 0.0;
            block.sums[group] = sum * block.scale;
        }
    }
}
