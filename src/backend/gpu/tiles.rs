//! Weights on the device, as tiles of 4 × 4. `shaders/lib/weights_*.wgsl` read them.

use std::ops::Range;

use bytemuck::cast_slice;
use wgpu::Buffer;

use super::context::Context;
use crate::backend::{Pool, ROW_GRAIN};
use crate::error::Result;
use crate::ir::Matrix;
use crate::quant::{BLOCK, BlockQ4, BlockQ8, Format};

/// The rows of a tile.
const GROUP: usize = 4;

/// Keeps every grid under the limit of 65,535 workgroups a side.
const MAX_PIECE_ROWS: usize = 65_528 * GROUP;

/// Some rows of a matrix. A matrix has several pieces if it is larger than one binding.
pub struct Piece {
    pub rows: Range<usize>,
    pub tiles: Buffer,
    pub scales: Buffer,
}

/// The bytes that one group of rows takes: in tiles, and in scales.
fn group_bytes(matrix: Matrix) -> (usize, usize) {
    let blocks = matrix.cols.div_ceil(BLOCK);
    let scales = if matrix.format.is_quantized() { GROUP * blocks * 2 } else { 0 };
    (GROUP * matrix.format.row_bytes(blocks * BLOCK) - scales, scales)
}

/// The most that a piece holds, unless one expert or one run of rows is larger.
#[derive(Clone, Copy)]
pub struct PieceLimit {
    pub bytes: usize,
    pub weights: usize,
}

pub fn bytes(matrix: Matrix) -> u64 {
    let (tile_bytes, scale_bytes) = group_bytes(matrix);
    matrix.stored_rows().div_ceil(GROUP) as u64 * (tile_bytes + scale_bytes) as u64
}

pub fn allocate(context: &Context, matrix: Matrix, limit: PieceLimit) -> Result<Vec<Piece>> {
    let (tile_bytes, scale_bytes) = group_bytes(matrix);
    let (grain, most) =
        if matrix.experts > 1 { (matrix.expert_stride(), usize::MAX) } else { (ROW_GRAIN, MAX_PIECE_ROWS) };
    let piece_rows =
        ((limit.bytes / tile_bytes * GROUP).min(limit.weights / matrix.cols).min(most) / grain * grain).max(grain);
    let piece = |first: usize| {
        let rows = first..matrix.stored_rows().min(first + piece_rows);
        let groups = rows.len().div_ceil(GROUP);
        let tiles = context.storage("matrix", groups * tile_bytes)?;
        Ok(Piece { rows, tiles, scales: context.storage("matrix", groups * scale_bytes)? })
    };
    (0..matrix.stored_rows()).step_by(piece_rows).map(piece).collect()
}

pub fn write_rows(context: &Context, pool: &Pool, matrix: Matrix, pieces: &[Piece], first_row: usize, bytes: &[u8]) {
    let row_bytes = matrix.format.row_bytes(matrix.cols);
    let (tile_bytes, scale_bytes) = group_bytes(matrix);
    for piece in pieces {
        let rows = first_row.max(piece.rows.start)..piece.rows.end.min(first_row + bytes.len() / row_bytes);
        if rows.is_empty() {
            continue;
        }
        let bytes = &bytes[(rows.start - first_row) * row_bytes..][..rows.len() * row_bytes];
        let first_group = (rows.start - piece.rows.start) / GROUP;
        let upload = |buffer: &Buffer, group_bytes: usize, pack: fn(Format, &[u8], usize, &mut [u8])| {
            let mut packed = vec![0; rows.len().div_ceil(GROUP) * group_bytes];
            pool.for_each_chunk(&mut packed, group_bytes, |group, packed| {
                for (index, row) in bytes.chunks(row_bytes).skip(group * GROUP).take(GROUP).enumerate() {
                    pack(matrix.format, row, index, packed);
                }
            });
            context.queue.write_buffer(buffer, (first_group * group_bytes) as u64, &packed);
        };
        upload(&piece.tiles, tile_bytes, pack_tiles);
        if scale_bytes > 0 {
            upload(&piece.scales, scale_bytes, pack_scales);
        }
    }
}

/// Every format interleaves the rows of a group in runs of `N` bytes.
fn interleave<const N: usize>(runs: impl Iterator<Item = [u8; N]>, index: usize, packed: &mut [u8]) {
    for (place, run) in packed.as_chunks_mut().0.iter_mut().skip(index).step_by(GROUP).zip(runs) {
        *place = run;
    }
}

fn pack_tiles(format: Format, row: &[u8], index: usize, packed: &mut [u8]) {
    match format {
        Format::F32 => interleave::<4>(row.as_chunks().0.iter().copied(), index, packed),
        Format::F16 | Format::Bf16 => interleave::<2>(row.as_chunks().0.iter().copied(), index, packed),
        Format::Q8_0 => {
            let quads = cast_slice::<_, BlockQ8>(row).iter().flat_map(|block| block.quants.as_chunks::<4>().0);
            interleave(quads.map(|quad| quad.map(|quant| quant as u8 ^ 0x80)), index, packed);
        }
        Format::Q4_0 => {
            let quads = cast_slice::<_, BlockQ4>(row).iter().flat_map(|block| {
                let quant = |col: usize| block.nibbles[col % 16] >> (col / 16 * 4) & 15;
                (0..BLOCK).step_by(4).map(move |col| [col, col + 2].map(|col| quant(col) | quant(col + 1) << 4))
            });
            interleave(quads, index, packed);
        }
    }
}

fn pack_scales(format: Format, row: &[u8], index: usize, packed: &mut [u8]) {
    interleave(row.chunks(format.row_bytes(BLOCK)).map(|block| [block[0], block[1]]), index, packed);
}
