//! Arm's integer kernels, on one strip.

use std::hint::black_box;

use bytemuck::{Zeroable, cast_slice};

use super::blocks::{InputBlock, IntegerKernels, pack};
use super::isa::Line;
use super::isa::neon::Neon;
use super::isa::neon_pairs::NeonPairs;
use super::product::{Inputs, Sums};
use super::strips::STRIP;
use crate::quant::{BLOCK, Format, Layout};

/// Those that this CPU has, `neon` first.
fn tiers() -> Vec<Box<dyn IntegerKernels>> {
    fn boxed(tier: Option<impl IntegerKernels + 'static>) -> Option<Box<dyn IntegerKernels>> {
        Some(Box::new(tier?))
    }
    let tiers =
        [boxed(Neon::<false>::detect()), boxed(NeonPairs::<false>::detect()), boxed(NeonPairs::<true>::detect())];
    tiers.into_iter().flatten().collect()
}

fn empty_strip(layout: Layout, cols: usize) -> Vec<Line> {
    vec![[0; size_of::<Line>()]; STRIP * Format::Blocks(layout).row_bytes(cols) / size_of::<Line>()]
}

/// From −1 to 1, in no order.
fn scattered(seed: usize, len: usize) -> Vec<f32> {
    (seed * len..(seed + 1) * len).map(|index| (index.pow(2) % 1009) as f32 / 504.0 - 1.0).collect()
}

#[test]
fn arm_tiers_have_the_same_bits_for_any_rows() {
    const COLS: usize = 512;
    const ROWS: usize = 53;
    let tiers = tiers();
    for layout in Layout::all() {
        let format = Format::Blocks(layout);
        let lanes: [_; STRIP] = std::array::from_fn(|lane| {
            let mut bytes = vec![0; format.row_bytes(COLS)];
            format.encode(&scattered(lane, COLS), &mut bytes);
            bytes
        });
        let mut strip = empty_strip(layout, COLS);
        pack(layout, lanes.each_ref().map(Vec::as_slice), &mut strip);
        let mut blocks = vec![InputBlock::zeroed(); ROWS * COLS / BLOCK];
        tiers[0].quantize(&scattered(1, ROWS * COLS), layout, &mut blocks);
        let inputs = Inputs { data: &blocks, stride: COLS / BLOCK };
        let biases: Vec<Sums> = cast_slice(&scattered(2, ROWS * STRIP)).to_vec();

        let mut expected = biases.clone();
        for (row, sums) in expected.chunks_mut(1).enumerate() {
            tiers[0].add_blocks(layout, &strip, inputs.skip(row, 0), sums);
        }
        for tier in &tiers {
            for rows in [1, 2, 3, 4, 5, 8, 49, 50, ROWS] {
                let mut sums = biases[..rows].to_vec();
                tier.add_blocks(layout, &strip, inputs, &mut sums);
                let is_same = cast_slice::<_, u32>(&sums) == cast_slice::<_, u32>(&expected[..rows]);
                assert!(is_same, "{} differs in {rows} rows of {layout:?}", tier.name());
            }
        }
    }
}

/// `.ci/count-instructions` counts from one call of this to the next.
#[inline(never)]
fn instruction_mark() {
    black_box(());
}

/// Prints a line for each product: its tier, layout, rows and multiply-adds.
#[test]
#[ignore = "for `.ci/platforms arm-counts`"]
fn products_to_count() {
    const COLS: usize = 2048;
    for (name, layout) in
        [("Q4_0", Layout::Q4_0), ("Q4_K", Layout::Q4_K), ("Q6_K", Layout::Q6_K), ("Q8_0", Layout::Q8_0)]
    {
        // No branch depends on a weight or an input.
        let strip = empty_strip(layout, COLS);
        let blocks = vec![InputBlock::zeroed(); 96 * COLS / BLOCK];
        for tier in tiers() {
            for rows in [1, 2, 3, 4, 8, 96] {
                let mut sums = vec![[0.0; STRIP]; rows];
                instruction_mark();
                match rows {
                    1 => tier.add_strips(layout, &strip, &blocks, &mut sums),
                    _ => tier.add_blocks(layout, &strip, Inputs { data: &blocks, stride: COLS / BLOCK }, &mut sums),
                }
                instruction_mark();
                println!("product {} {name} {rows} {}", tier.name(), rows * STRIP * COLS);
            }
        }
    }
}
