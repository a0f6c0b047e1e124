//! Weights on the device, in groups of eight rows. `shaders/lib/weights*.wgsl` describe and read them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use wgpu::Buffer;

use super::context::Context;
use super::staging::{Route, Staging};
use crate::backend::{Pool, ROW_GRAIN, RowSource};
use crate::error::Result;
use crate::ir::Matrix;
use crate::quant::{BLOCK, Format, Layout, for_shape};

const GROUP: usize = 8;
const CHUNK_BYTES: usize = 16;

/// One chunk of each row of a group.
type GroupChunk = [[u8; CHUNK_BYTES]; GROUP];

/// Keeps every grid under the limit of 65,535 workgroups a side.
const MAX_PIECE_ROWS: usize = 65_528 * GROUP;

/// Some rows of a matrix. A matrix has several pieces if it is larger than one binding.
pub struct Piece {
    pub rows: Range<usize>,
    pub chunks: Buffer,
    /// All that a quantised matrix has besides its low plane.
    pub records: Buffer,
    /// Until the last row is written. So staging memory goes when no load needs it, however a load ends.
    staging: Mutex<Option<Arc<Staging>>>,
}

/// The bits of a weight that are in the chunks.
pub fn low_bits(format: Format) -> usize {
    format.layout().map_or(8 * format.row_bytes(1), |layout| layout.planes()[0])
}

/// The bytes that one group of rows takes: in chunks, and in records.
fn group_bytes(matrix: Matrix) -> (usize, usize) {
    let cols = matrix.cols.next_multiple_of(BLOCK);
    let all = GROUP * matrix.format.row_bytes(cols);
    let chunks = GROUP * cols * low_bits(matrix.format) / 8;
    (chunks, all - chunks)
}

/// The most that a piece holds, unless one expert or one run of rows is larger.
#[derive(Clone, Copy)]
pub struct PieceLimit {
    pub bytes: usize,
    pub weights: usize,
}

pub fn bytes(matrix: Matrix) -> u64 {
    let (chunk_bytes, record_bytes) = group_bytes(matrix);
    matrix.stored_rows().div_ceil(GROUP) as u64 * (chunk_bytes + record_bytes) as u64
}

/// The rows of each piece.
pub fn piece_rows(matrix: Matrix, limit: PieceLimit) -> Vec<Range<usize>> {
    let (grain, most) =
        if matrix.experts > 1 { (matrix.expert_stride(), usize::MAX) } else { (ROW_GRAIN, MAX_PIECE_ROWS) };
    let fitting = (limit.bytes / group_bytes(matrix).0 * GROUP).min(limit.weights / matrix.cols).min(most);
    let rows = (fitting / grain * grain).max(grain);
    let all = matrix.stored_rows();
    (0..all).step_by(rows).map(|first| first..all.min(first + rows)).collect()
}

pub fn allocate(context: &Context, matrix: Matrix, limit: PieceLimit) -> Result<Vec<Piece>> {
    let (chunk_bytes, record_bytes) = group_bytes(matrix);
    let piece = |rows: Range<usize>| {
        let groups = rows.len().div_ceil(GROUP);
        let chunks = context.storage("matrix", groups * chunk_bytes)?;
        let records = context.storage("matrix", groups * record_bytes)?;
        Ok(Piece { rows, chunks, records, staging: Some(context.staging()).into() })
    };
    piece_rows(matrix, limit).into_iter().map(piece).collect()
}

pub fn write_rows(
    route: &mut impl Route,
    pool: &Pool,
    matrix: Matrix,
    pieces: &[Piece],
    source: &dyn RowSource,
) -> Result<()> {
    let (chunk_bytes, record_bytes) = group_bytes(matrix);
    for piece in pieces {
        let rows = source.rows().start.max(piece.rows.start)..source.rows().end.min(piece.rows.end);
        if rows.is_empty() {
            continue;
        }
        let first_group = (rows.start - piece.rows.start) / GROUP;
        let groups = rows.len().div_ceil(GROUP);
        let place = |bytes: usize| first_group * bytes..(first_group + groups) * bytes;
        let targets = [(&piece.chunks, place(chunk_bytes)), (&piece.records, place(record_bytes))];
        route.write(targets, |[mut chunks, mut records]| {
            let share = |_| (chunks.split_off(..chunk_bytes), records.split_off(..record_bytes));
            pool.for_each_chunk(&mut Vec::from_iter((0..groups).map(share)), 1, |group, share| {
                let [(Some(staged_chunks), Some(staged_records))] = share else { unreachable!("each group has room") };
                // Packing writes here and there, which only the processor's cache takes well.
                let mut packed = vec![0; chunk_bytes + record_bytes];
                let (chunks, records) = packed.split_at_mut(chunk_bytes);
                for (index, row) in rows.clone().skip(group * GROUP).take(GROUP).enumerate() {
                    pack_row(matrix.format, &source.row(row), index, chunks, records);
                }
                staged_chunks.copy_from_slice(chunks);
                staged_records.copy_from_slice(records);
            });
        })?;
        if rows.end == piece.rows.end {
            piece.staging.lock().take();
        }
    }
    Ok(())
}

/// Stores row `index` of a group.
fn pack_row(format: Format, row: &[u8], index: usize, chunks: &mut [u8], records: &mut [u8]) {
    let chunks: &mut [GroupChunk] = bytemuck::cast_slice_mut(chunks);
    let Some(layout) = format.layout() else {
        let (whole, rest) = row.as_chunks();
        chunks.iter_mut().zip(whole).for_each(|(chunk, bytes)| chunk[index] = *bytes);
        if !rest.is_empty() {
            chunks[whole.len()][index][..rest.len()].copy_from_slice(rest);
        }
        return;
    };
    for_shape!(layout, SHAPE => pack_units::<SHAPE>(row, index, chunks, records));
}

/// With the layout a constant, each field is a move of a known size.
fn pack_units<const SHAPE: usize>(row: &[u8], index: usize, chunks: &mut [GroupChunk], records: &mut [u8]) {
    assert!(index < GROUP);
    let layout = const { Layout::SHAPES[SHAPE] };
    let low = 4 * layout.planes()[0];
    let blocks = layout.unit_len() / BLOCK;
    let block_steps = layout.steps() / blocks;
    let chunks = chunks.chunks_exact_mut(blocks * low / CHUNK_BYTES);
    let records = records.chunks_exact_mut(GROUP * (layout.unit_bytes() - blocks * low));
    for ((bytes, chunks), records) in row.chunks_exact(layout.unit_bytes()).zip(chunks).zip(records) {
        let (head, planes) = bytes.split_at(layout.quants_start());
        let (factors, steps) = head.split_at(layout.steps_start());
        let (own, records) = records.split_at_mut(GROUP * factors.len());
        own[index * factors.len()..][..factors.len()].copy_from_slice(factors);
        let step_bytes = steps.len() / blocks;
        for block in 0..blocks {
            let (low_plane, high_plane) = planes[block * 4 * layout.bits..][..4 * layout.bits].split_at(low);
            for (run, bytes) in low_plane.chunks_exact(low.min(CHUNK_BYTES)).enumerate() {
                let start = block * low + run * CHUNK_BYTES;
                chunks[start / CHUNK_BYTES][index][start % CHUNK_BYTES..][..bytes.len()].copy_from_slice(bytes);
            }
            let record_bytes = GROUP * (step_bytes + high_plane.len());
            let (own, words) = records[block * record_bytes..][..record_bytes].split_at_mut(GROUP * step_bytes);
            // The block's steps of the scales, and then any of the offsets.
            for step in 0..step_bytes {
                let kind = step / block_steps;
                own[index * step_bytes + step] =
                    steps[kind * layout.steps() + block * block_steps + step % block_steps];
            }
            for (word, bytes) in high_plane.as_chunks::<4>().0.iter().enumerate() {
                words.as_chunks_mut().0[word * GROUP + index] = *bytes;
            }
        }
    }
}
