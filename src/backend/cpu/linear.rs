//! The linear op: normalise and perhaps quantise the inputs, multiply strip by strip, apply the epilogue.

use std::ops::Range;

use super::isa::{LANES, Line, Simd};
use super::math::{activate, load_some, normalize, store_some};
use super::product::{self, InputBlock, Inputs, STREAM_AHEAD, Sums};
use super::stages::{Paused, Stages, even_part};
use super::strips::{Q4_LINES, Q8_LINES, STRIP, Strip, Strips, lane_of, quant_bits, strip_lines};
use crate::error::Result;
use crate::ir::{Epilogue, Graph, Linear, Matrix, Op};
use crate::memory::Arena;
use crate::quant::{BLOCK, Format};

/// The most input rows in a tile: a multiple of every register tile's height.
const TILE_ROWS: usize = 96;

/// Tiles are cut to about this many products, which take some tens of microseconds.
const TILE_PRODUCTS: usize = 4 << 20;

/// A product with few rows waits for memory, and takes as long as one with this many.
const MEMORY_BOUND_ROWS: usize = 8;

pub struct LinearScratch {
    floats: Arena<f32>,
    blocks: Arena<InputBlock>,
    /// By vector id: the vectors that serve as biases, in lane order.
    biases: Vec<Vec<Sums>>,
}

impl LinearScratch {
    pub fn new(graph: &Graph) -> Result<Self> {
        let (mut floats, mut blocks) = (0, 0);
        let mut biases = vec![Vec::new(); graph.vectors.len()];
        for op in graph.ops() {
            let Op::Linear { linear, input, .. } = *op else { continue };
            let (matrix, rows) = (graph[linear.projection.matrix], graph.limits.of(graph[input].rows));
            floats = floats.max(rows * float_stride(matrix));
            blocks = blocks.max(rows * matrix.cols.div_ceil(BLOCK));
            if let Some(bias) = linear.projection.bias {
                let mut strips = vec![[0.0; STRIP]; matrix.rows.div_ceil(STRIP)];
                for (row, &value) in graph[bias].iter().enumerate() {
                    strips[row / STRIP][lane_of(row, matrix.gated)] = value;
                }
                biases[bias.index()] = strips;
            }
        }
        Ok(Self { floats: Arena::new(floats)?, blocks: Arena::new(blocks)?, biases })
    }
}

/// An odd number of cache lines, so that the rows of a tile don't compete for the same cache sets.
fn float_stride(matrix: Matrix) -> usize {
    (matrix.cols.div_ceil(LANES) | 1) * LANES
}

pub struct LinearOp<'a, S> {
    pub simd: S,
    pub graph: &'a Graph,
    pub strips: &'a Strips,
    pub scratch: &'a LinearScratch,
    pub linear: Linear,
    pub rows: usize,
    pub input: &'a [f32],
    pub output: &'a Arena<f32>,
}

impl<S: Simd> LinearOp<'_, S> {
    pub fn run(&self, stages: &mut Stages<'_>) -> std::result::Result<(), Paused> {
        stages.run_rows(self.rows, |rows, _| {
            self.simd.enter(
                #[inline(always)]
                || self.prepare(rows),
            );
        })?;

        let (matrix, threads) = (self.matrix(), stages.threads());
        let (strips, row_parts) = (matrix.rows.div_ceil(STRIP), self.rows.div_ceil(TILE_ROWS));
        let products = matrix.rows * matrix.cols * self.rows.clamp(MEMORY_BOUND_ROWS, TILE_ROWS);
        let strip_parts = products.div_ceil(TILE_PRODUCTS).next_multiple_of(threads).min(strips);
        stages.run(row_parts * strip_parts, |tile, _| {
            let first_row = tile / strip_parts * TILE_ROWS;
            let rows = first_row..self.rows.min(first_row + TILE_ROWS);
            self.simd.enter(
                #[inline(always)]
                || self.multiply(rows, even_part(strips, strip_parts, tile % strip_parts)),
            );
        })
    }

    #[inline(always)]
    fn matrix(&self) -> Matrix {
        self.graph[self.linear.projection.matrix]
    }

    /// The weights' bits, if the product runs on integers.
    #[inline(always)]
    fn integer_bits(&self) -> Option<u32> {
        match self.matrix().format {
            Format::Q8_0 if !self.graph.exact => Some(quant_bits(Q8_LINES)),
            Format::Q4_0 if !self.graph.exact => Some(quant_bits(Q4_LINES)),
            _ => None,
        }
    }

    #[inline(always)]
    fn prepare(&self, rows: Range<usize>) {
        let (cols, blocks) = (self.matrix().cols, self.matrix().cols.div_ceil(BLOCK));
        for row in rows {
            let mut input = &self.input[row * cols..][..cols];
            // SAFETY: in this stage only the tile that owns a row touches that row's scratch.
            let (floats, blocks) = unsafe {
                let floats = self.scratch.floats.part(row * float_stride(self.matrix()), cols);
                (floats, self.scratch.blocks.part(row * blocks, blocks))
            };
            if let Some(norm) = self.linear.norm {
                normalize(self.simd, self.graph, norm, input, floats);
                input = floats;
            } else if self.integer_bits().is_none() {
                floats.copy_from_slice(input);
            }
            if let Some(bits) = self.integer_bits() {
                product::quantize(self.simd, input, bits, blocks);
            }
        }
    }

    #[inline(always)]
    fn multiply(&self, rows: Range<usize>, strips: Range<usize>) {
        let (simd, matrix, projection) = (self.simd, self.matrix(), self.linear.projection);
        let floats = Inputs { data: &self.scratch.floats, stride: float_stride(matrix) }.skip(rows.start, 0);
        let blocks = Inputs { data: &self.scratch.blocks, stride: matrix.cols.div_ceil(BLOCK) }.skip(rows.start, 0);
        // Many rows make several passes over a strip, which leaves time to fetch all of the next one.
        let ahead = if rows.len() > MEMORY_BOUND_ROWS { strip_lines(matrix) * size_of::<Line>() } else { STREAM_AHEAD };

        let mut sums = AlignedSums::new();
        for strip in strips {
            let bias = projection.bias.map_or([0.0; STRIP], |bias| self.scratch.biases[bias.index()][strip]);
            let sums = sums.filled(rows.len(), bias);
            match (self.strips.strip(projection.matrix, strip), self.graph.exact) {
                (Strip::F32(strip), _) => product::add_floats(simd, strip, floats, sums, ahead),
                (Strip::F16(strip), _) => product::add_floats(simd, strip, floats, sums, ahead),
                (Strip::Bf16(strip), _) => product::add_floats(simd, strip, floats, sums, ahead),
                (Strip::Q8(strip), false) => product::add_blocks(simd, strip, blocks, sums, ahead),
                (Strip::Q4(strip), false) => product::add_blocks(simd, strip, blocks, sums, ahead),
                (Strip::Q8(strip), true) => product::add_dequantized(simd, strip, matrix.cols, floats, sums),
                (Strip::Q4(strip), true) => product::add_dequantized(simd, strip, matrix.cols, floats, sums),
            }
            for (row, sums) in rows.clone().zip(sums) {
                self.finish(row, strip, sums);
            }
        }
    }

    #[inline(always)]
    fn finish(&self, row: usize, strip: usize, sums: &Sums) {
        let (simd, matrix) = (self.simd, self.matrix());
        let (width, strip_width) = if matrix.gated { (matrix.rows / 2, LANES) } else { (matrix.rows, STRIP) };
        let first_col = strip * strip_width;
        // SAFETY: each pair of row and strip belongs to one tile, and nothing reads the output in this stage.
        let output = unsafe { self.output.part(row * width + first_col, strip_width.min(width - first_col)) };
        let halves = sums.as_chunks().0;
        for (output, half) in output.chunks_mut(LANES).zip(halves) {
            let sum = simd.load(half);
            let result = match self.linear.epilogue {
                Epilogue::Store => sum,
                Epilogue::Accumulate => simd.add(sum, load_some(simd, output)),
                Epilogue::Activate(function) => activate(simd, function, sum),
                Epilogue::Gate(function) => simd.mul(activate(simd, function, sum), simd.load(&halves[1])),
            };
            store_some(simd.to_array(result), output);
        }
    }
}

/// A tile's sums, on the stack. Clearing all of them would cost a decoding tile more than its own row does.
#[repr(align(64))]
struct AlignedSums([std::mem::MaybeUninit<Sums>; TILE_ROWS]);

impl AlignedSums {
    #[inline(always)]
    fn new() -> Self {
        Self([const { std::mem::MaybeUninit::uninit() }; TILE_ROWS])
    }

    #[inline(always)]
    fn filled(&mut self, rows: usize, value: Sums) -> &mut [Sums] {
        let sums = &mut self.0[..rows];
        sums.fill(std::mem::MaybeUninit::new(value));
        // SAFETY: every element was just written.
        unsafe { sums.assume_init_mut() }
    }
}
