//! Weights repacked into strips of 32 rows, each one unbroken stream of cache lines.
//!
//! A row is a lane, so products need no horizontal sums. A float strip is `[column][32 lanes]`. `blocks.rs` has
//! the quantised ones.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::blocks;
use super::isa::{LANES, Line, Simd};
use super::product::{Inputs, Sums, add_floats};
use crate::backend::{Pool, ROW_GRAIN};
use crate::error::Result;
use crate::ir::{EXPERT_GRAIN, Graph, Matrix, MatrixId};
use crate::memory::Arena;
use crate::quant::{BLOCK, Format, Layout};

pub const STRIP: usize = 2 * LANES;
const _: () = assert!(ROW_GRAIN.is_multiple_of(STRIP) && EXPERT_GRAIN.is_multiple_of(STRIP));

#[derive(Clone, Copy)]
pub enum Strip<'a> {
    F32(&'a [[f32; STRIP]]),
    F16(&'a [[f16; STRIP]]),
    Bf16(&'a [[bf16; STRIP]]),
    Blocks(Layout, &'a [Line]),
}

impl Strip<'_> {
    /// sums += inputs × strip, for a strip of floats.
    #[inline(always)]
    pub fn add<S: Simd>(self, simd: S, inputs: Inputs<'_, f32>, sums: &mut [Sums], ahead: usize) {
        match self {
            Self::F32(strip) => add_floats(simd, strip, inputs, sums, ahead),
            Self::F16(strip) => add_floats(simd, strip, inputs, sums, ahead),
            Self::Bf16(strip) => add_floats(simd, strip, inputs, sums, ahead),
            Self::Blocks(..) => unreachable!("the strip is quantised"),
        }
    }
}

/// All of a model's matrices, in one arena.
pub struct Strips {
    lines: Arena<Line>,
    /// Each matrix, and its first line.
    matrices: Vec<(Matrix, usize)>,
}

impl Strips {
    pub fn footprint(graph: &Graph) -> u64 {
        Arena::<Line>::footprint(graph.matrices.iter().map(|&matrix| matrix_lines(matrix)).sum())
    }

    pub fn new(all: &[Matrix]) -> Result<Self> {
        let mut lines = 0usize;
        let mut matrices = Vec::new();
        for &matrix in all {
            matrices.push((matrix, lines));
            lines = lines.saturating_add(matrix_lines(matrix));
        }
        Ok(Self { lines: Arena::new(lines)?, matrices })
    }

    pub fn write_rows(&mut self, pool: &Pool, id: MatrixId, first_row: usize, bytes: &[u8]) {
        let (matrix, start) = self.matrices[id.index()];
        let (row_bytes, strip_lines) = (matrix.format.row_bytes(matrix.cols), strip_lines(matrix));
        let strips = bytes.len().div_ceil(STRIP * row_bytes);
        let lines = &mut self.lines[start + first_row / STRIP * strip_lines..][..strips * strip_lines];
        pool.for_each_chunk(lines, strip_lines, |strip, lines| {
            for (row, bytes) in bytes.chunks(row_bytes).skip(strip * STRIP).take(STRIP).enumerate() {
                let lane = lane_of(row, matrix.gated);
                match matrix.format {
                    Format::F32 => pack_floats::<4>(bytes, lane, lines),
                    Format::F16 | Format::Bf16 => pack_floats::<2>(bytes, lane, lines),
                    Format::Blocks(layout) => blocks::pack(layout, bytes, lane, lines),
                }
            }
        });
    }

    #[inline(always)]
    pub fn strip(&self, id: MatrixId, index: usize) -> Strip<'_> {
        let (matrix, start) = self.matrices[id.index()];
        let lines = &self.lines[start + index * strip_lines(matrix)..][..strip_lines(matrix)];
        match matrix.format {
            Format::F32 => Strip::F32(cast_slice(lines)),
            Format::F16 => Strip::F16(cast_slice(lines)),
            Format::Bf16 => Strip::Bf16(cast_slice(lines)),
            Format::Blocks(layout) => Strip::Blocks(layout, lines),
        }
    }

    /// Adds one row of a table to `sums`.
    pub fn add_row(&self, table: MatrixId, row: usize, sums: &mut [f32]) {
        fn add_each(sums: &mut [f32], weight: impl Fn(usize) -> f32) {
            for (col, sum) in sums.iter_mut().enumerate() {
                *sum += weight(col);
            }
        }
        let lane = row % STRIP;
        match self.strip(table, row / STRIP) {
            Strip::F32(columns) => add_each(sums, |col| columns[col][lane]),
            Strip::F16(columns) => add_each(sums, |col| columns[col][lane].to_f32()),
            Strip::Bf16(columns) => add_each(sums, |col| columns[col][lane].to_f32()),
            Strip::Blocks(layout, lines) => {
                for (block, sums) in sums.chunks_mut(BLOCK).enumerate() {
                    let columns = blocks::dequantize::<1>(layout, lines, block, lane);
                    add_each(sums, |col| columns[col][0]);
                }
            }
        }
    }
}

/// A gated strip has its 16 gates in one vector, and their 16 ups in the other.
pub fn lane_of(row: usize, gated: bool) -> usize {
    if gated { row % 2 * LANES + row % STRIP / 2 } else { row % STRIP }
}

fn matrix_lines(matrix: Matrix) -> usize {
    matrix.stored_rows().div_ceil(STRIP) * strip_lines(matrix)
}

pub fn strip_lines(matrix: Matrix) -> usize {
    STRIP * matrix.format.row_bytes(matrix.cols) / size_of::<Line>()
}

fn pack_floats<const BYTES: usize>(row: &[u8], lane: usize, lines: &mut [Line])
where
    [[u8; BYTES]; STRIP]: Pod,
{
    for (column, value) in cast_slice_mut::<_, [[u8; BYTES]; STRIP]>(lines).iter_mut().zip(row.as_chunks().0) {
        column[lane] = *value;
    }
}
