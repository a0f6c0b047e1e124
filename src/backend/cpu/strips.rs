//! Weights repacked into strips of 32 rows, each one unbroken stream of cache lines.
//!
//! A row is a lane, so products need no horizontal sums. A float strip is `[column][32 lanes]`. A quantised strip is
//! a list of blocks of 32 columns: pairs of lines (lanes 0–15, lanes 16–31) that give each lane four bytes of its
//! block, and then one line of the 32 scales. Quants are unsigned: a q8_0 quant has 128 added.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::isa::{LANES, Line};
use crate::backend::{Pool, ROW_GRAIN};
use crate::error::Result;
use crate::ir::{EXPERT_GRAIN, Graph, Matrix, MatrixId};
use crate::memory::Arena;
use crate::quant::{BLOCK, Format};

pub const STRIP: usize = 2 * LANES;
const _: () = assert!(ROW_GRAIN.is_multiple_of(STRIP) && EXPERT_GRAIN.is_multiple_of(STRIP));

pub const Q8_LINES: usize = 17;
pub const Q4_LINES: usize = 9;

/// The bits of a quant, in blocks of this many lines.
pub const fn quant_bits(lines: usize) -> u32 {
    (lines / 2) as u32
}

#[derive(Clone, Copy)]
pub enum Strip<'a> {
    F32(&'a [[f32; STRIP]]),
    F16(&'a [[f16; STRIP]]),
    Bf16(&'a [[bf16; STRIP]]),
    Q8(&'a [[Line; Q8_LINES]]),
    Q4(&'a [[Line; Q4_LINES]]),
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

    pub fn new(graph: &Graph) -> Result<Self> {
        let mut lines = 0usize;
        let mut matrices = Vec::new();
        for &matrix in &graph.matrices {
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
                    Format::Q8_0 => pack_blocks::<Q8_LINES>(bytes, lane, 0x8080_8080, lines),
                    Format::Q4_0 => pack_blocks::<Q4_LINES>(bytes, lane, 0, lines),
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
            Format::Q8_0 => Strip::Q8(lines.as_chunks().0),
            Format::Q4_0 => Strip::Q4(lines.as_chunks().0),
        }
    }

    /// Adds one row of a table to `sums`.
    pub fn add_row(&self, table: MatrixId, row: usize, sums: &mut [f32]) {
        fn add_each(sums: &mut [f32], weight: impl Fn(usize) -> f32) {
            for (col, sum) in sums.iter_mut().enumerate() {
                *sum += weight(col);
            }
        }
        fn add_blocks<const LINES: usize>(sums: &mut [f32], blocks: &[[Line; LINES]], lane: usize) {
            for (sums, block) in sums.chunks_mut(BLOCK).zip(blocks) {
                let scale = scales(block)[lane].to_f32();
                add_each(sums, |col| quant(block, lane, col) * scale);
            }
        }
        let lane = row % STRIP;
        match self.strip(table, row / STRIP) {
            Strip::F32(columns) => add_each(sums, |col| columns[col][lane]),
            Strip::F16(columns) => add_each(sums, |col| columns[col][lane].to_f32()),
            Strip::Bf16(columns) => add_each(sums, |col| columns[col][lane].to_f32()),
            Strip::Q8(blocks) => add_blocks(sums, blocks, lane),
            Strip::Q4(blocks) => add_blocks(sums, blocks, lane),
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

#[inline(always)]
pub fn scales<const LINES: usize>(block: &[Line; LINES]) -> &[f16] {
    cast_slice(&block[LINES - 1])
}

/// One signed quant of a block.
#[inline(always)]
pub fn quant<const LINES: usize>(block: &[Line; LINES], lane: usize, col: usize) -> f32 {
    let bytes = if LINES == Q8_LINES { BLOCK } else { BLOCK / 2 };
    let byte = block.as_flattened()[(col % bytes / 4 * STRIP + lane) * 4 + col % 4];
    if LINES == Q8_LINES { f32::from(byte) - 128.0 } else { f32::from(byte >> (col / bytes * 4) & 15) - 8.0 }
}

fn pack_floats<const BYTES: usize>(row: &[u8], lane: usize, lines: &mut [Line])
where
    [[u8; BYTES]; STRIP]: Pod,
{
    for (column, value) in cast_slice_mut::<_, [[u8; BYTES]; STRIP]>(lines).iter_mut().zip(row.as_chunks().0) {
        column[lane] = *value;
    }
}

fn pack_blocks<const LINES: usize>(row: &[u8], lane: usize, flip: u32, lines: &mut [Line]) {
    for (block, source) in lines.as_chunks_mut::<LINES>().0.iter_mut().zip(row.chunks_exact(2 * LINES)) {
        let (scale, quants) = source.split_at(2);
        let (words, scales) = block.split_at_mut(LINES - 1);
        scales[0][2 * lane..][..2].copy_from_slice(scale);
        for (words, quants) in cast_slice_mut::<_, [u32; STRIP]>(words).iter_mut().zip(quants.as_chunks().0) {
            words[lane] = u32::from_le_bytes(*quants) ^ flip;
        }
    }
}
