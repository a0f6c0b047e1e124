//! Weights on the device, as tiles of 4 × 4. `shaders/lib/weights_*.wgsl` read them.

use std::ops::Range;

use wgpu::Buffer;

use super::context::Context;
use crate::backend::{Pool, ROW_GRAIN, RowSource};
use crate::error::Result;
use crate::ir::Matrix;
use crate::quant::{BLOCK, Format, Layout, Unit};

/// The rows of a tile.
const GROUP: usize = 4;

/// Keeps every grid under the limit of 65,535 workgroups a side.
const MAX_PIECE_ROWS: usize = 65_528 * GROUP;

/// Some rows of a matrix. A matrix has several pieces if it is larger than one binding.
pub struct Piece {
    pub rows: Range<usize>,
    pub tiles: Buffer,
    /// All that a quantised matrix has besides its low plane.
    pub scales: Buffer,
}

/// The bytes that one group of rows takes: in tiles, and in scales.
fn group_bytes(matrix: Matrix) -> (usize, usize) {
    let cols = matrix.cols.next_multiple_of(BLOCK);
    let all = GROUP * matrix.format.row_bytes(cols);
    let tiles = matrix.format.layout().map_or(all, |layout| GROUP * cols * layout.planes()[0] / 8);
    (tiles, all - tiles)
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

/// The rows of each piece.
pub fn piece_rows(matrix: Matrix, limit: PieceLimit) -> Vec<Range<usize>> {
    let (grain, most) =
        if matrix.experts > 1 { (matrix.expert_stride(), usize::MAX) } else { (ROW_GRAIN, MAX_PIECE_ROWS) };
    let fitting = (limit.bytes / group_bytes(matrix).0 * GROUP).min(limit.weights / matrix.cols).min(most);
    let (rows, all) = ((fitting / grain * grain).max(grain), matrix.stored_rows());
    (0..all).step_by(rows).map(|first| first..all.min(first + rows)).collect()
}

pub fn allocate(context: &Context, matrix: Matrix, limit: PieceLimit) -> Result<Vec<Piece>> {
    let (tile_bytes, scale_bytes) = group_bytes(matrix);
    let piece = |rows: Range<usize>| {
        let groups = rows.len().div_ceil(GROUP);
        let tiles = context.storage("matrix", groups * tile_bytes)?;
        Ok(Piece { rows, tiles, scales: context.storage("matrix", groups * scale_bytes)? })
    };
    piece_rows(matrix, limit).into_iter().map(piece).collect()
}

pub fn write_rows(context: &Context, pool: &Pool, matrix: Matrix, pieces: &[Piece], source: &dyn RowSource) {
    let (tile_bytes, scale_bytes) = group_bytes(matrix);
    for piece in pieces {
        let rows = source.rows().start.max(piece.rows.start)..source.rows().end.min(piece.rows.end);
        if rows.is_empty() {
            continue;
        }
        let first_group = (rows.start - piece.rows.start) / GROUP;
        let groups = rows.len().div_ceil(GROUP);
        let (mut tiles, mut scales) = (vec![0; groups * tile_bytes], vec![0; groups * scale_bytes]);
        let no_scales = std::iter::repeat_with(Default::default);
        let mut shares: Vec<_> =
            tiles.chunks_mut(tile_bytes).zip(scales.chunks_mut(scale_bytes.max(1)).chain(no_scales)).collect();
        pool.for_each_chunk(&mut shares, 1, |group, share| {
            let (tiles, scales) = &mut share[0];
            for (index, row) in rows.clone().skip(group * GROUP).take(GROUP).enumerate() {
                let row = &source.row(row);
                match matrix.format {
                    Format::F32 => interleave::<4>(row, index, tiles),
                    Format::F16 | Format::Bf16 => interleave::<2>(row, index, tiles),
                    Format::Blocks(layout) => pack_units(layout, row, index, tiles, scales),
                }
            }
        });
        for (buffer, packed) in [(&piece.tiles, tiles), (&piece.scales, scales)] {
            context.queue.write_buffer(buffer, (first_group * (packed.len() / groups)) as u64, &packed);
        }
    }
}

/// Interleaves the rows of a group in runs of `N` bytes.
fn interleave<const N: usize>(row: &[u8], index: usize, packed: &mut [u8]) {
    for (places, run) in packed.as_chunks_mut::<N>().0.as_chunks_mut::<GROUP>().0.iter_mut().zip(row.as_chunks().0) {
        places[index] = *run;
    }
}

/// `shaders/lib/weights_blocks.wgsl` has the layout.
fn pack_units(layout: Layout, row: &[u8], index: usize, tiles: &mut [u8], records: &mut [u8]) {
    let ([low, high], units, mut unit) = (layout.planes(), row.len() / layout.unit_bytes(), Unit::default());
    let (steps, quants) = (layout.steps_start(), layout.quants_start());
    let places = tiles.chunks_mut(tiles.len() / units).zip(records.chunks_mut(records.len() / units));
    for (bytes, (tiles, record)) in row.chunks(layout.unit_bytes()).zip(places) {
        layout.unpack(bytes, &mut unit);
        interleave::<2>(&bytes[..steps], index, record);
        interleave::<1>(&bytes[steps..quants], index, &mut record[GROUP * steps..]);
        for (bits, from, tiles) in [(low, 0, tiles), (high, low, &mut record[GROUP * quants..])] {
            match bits {
                0 => {}
                1 => pack_plane::<1>(&unit.quants, from, index, tiles),
                2 => pack_plane::<2>(&unit.quants, from, index, tiles),
                4 => pack_plane::<4>(&unit.quants, from, index, tiles),
                _ => pack_plane::<8>(&unit.quants, from, index, tiles),
            }
        }
    }
}

fn pack_plane<const BITS: usize>(quants: &[u8], from: usize, index: usize, tiles: &mut [u8]) {
    for (tile, quad) in tiles.chunks_exact_mut(2 * BITS).zip(quants.as_chunks::<4>().0) {
        let bits = quad.iter().rfold(0, |bits, &quant| bits << BITS | u32::from(quant >> from) & ((1 << BITS) - 1));
        match BITS {
            1 => tile[index / 2] |= (bits as u8) << (index % 2 * 4),
            _ => tile[index * BITS / 2..][..BITS / 2].copy_from_slice(&bits.to_le_bytes()[..BITS / 2]),
        }
    }
}
