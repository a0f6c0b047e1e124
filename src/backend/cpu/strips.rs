//! Weights repacked into strips of 32 rows, each one unbroken stream of cache lines.
//!
//! A row is a lane, so products need no horizontal sums. A float strip is `[column][32 lanes]`. `blocks/` has
//! the quantised ones.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use memmap2::Mmap;

use super::blocks;
use super::isa::{LANES, Line, Simd};
use super::product::{Inputs, Sums, add_streamed};
use crate::backend::{Pool, ROW_GRAIN, RowSource};
use crate::error::Result;
use crate::ir::{EXPERT_GRAIN, Graph, Matrix, MatrixId};
use crate::memory::{Arena, HUGE_PAGE};
use crate::quant::{Format, Layout};

pub const STRIP: usize = 2 * LANES;
const _: () = assert!(ROW_GRAIN.is_multiple_of(STRIP) && EXPERT_GRAIN.is_multiple_of(STRIP));

const PAGE_LINES: usize = HUGE_PAGE / size_of::<Line>();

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
    pub fn add<S: Simd>(self, simd: S, inputs: Inputs<'_, f32>, sums: &mut [Sums]) {
        match self {
            Self::F32(strip) => add_streamed(simd, strip, inputs, sums),
            Self::F16(strip) => add_streamed(simd, strip, inputs, sums),
            Self::Bf16(strip) => add_streamed(simd, strip, inputs, sums),
            Self::Blocks(..) => unreachable!("the strip is quantised"),
        }
    }
}

/// All of a model's matrices, in one arena or one file.
pub struct Strips {
    lines: Lines,
    /// The lines whose pages were touched ahead of their rows.
    committed: usize,
    /// Each matrix, and its first line.
    matrices: Vec<(Matrix, usize)>,
}

enum Lines {
    Own(Arena<Line>),
    Mapped(Mmap),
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
        Ok(Self { lines: Lines::Own(Arena::new(lines)?), committed: 0, matrices })
    }

    pub fn write_rows(&mut self, pool: &Pool, id: MatrixId, source: &dyn RowSource) {
        let (matrix, start) = self.matrices[id.index()];
        let rows = source.rows();
        let strip_lines = strip_lines(matrix);
        let [first, end] = [rows.start, rows.end].map(|row| start + row.div_ceil(STRIP) * strip_lines);
        self.commit(pool, end);
        // For the lanes past a matrix's last row.
        let zeros = vec![0; matrix.format.row_bytes(matrix.cols)];
        pool.for_each_chunk(&mut self.own_lines()[first..end], strip_lines, |strip, lines| {
            let mut lanes: [Cow<'_, [u8]>; STRIP] = std::array::from_fn(|_| zeros.as_slice().into());
            for row in rows.clone().skip(strip * STRIP).take(STRIP) {
                lanes[lane_of(row, matrix.gated)] = source.row(row);
            }
            let lanes = lanes.each_ref().map(|row| &**row);
            match matrix.format {
                Format::F32 => pack_floats::<4>(lanes, 0, cast_slice_mut(lines)),
                Format::F16 | Format::Bf16 => pack_halves(lanes, lines),
                Format::Blocks(layout) => blocks::pack(layout, lanes, lines),
            }
        });
    }

    /// Has each thread touch a huge page of its own. Two that first touch the same one would both clear one.
    fn commit(&mut self, pool: &Pool, end: usize) {
        if end > self.committed {
            let lines = self.uncommitted(end, pool.threads_present());
            pool.for_each_chunk(lines, PAGE_LINES, |_, page| touch_page(page));
        }
    }

    /// Touches one more huge page. Returns whether there was one.
    pub fn commit_page(&mut self) -> bool {
        let is_left = self.committed < self.lines().len();
        if is_left {
            touch_page(self.uncommitted(self.committed + 1, 1));
        }
        is_left
    }

    /// The lines up to `end`, and on to a multiple of so many huge `pages`. They count as committed from now on.
    fn uncommitted(&mut self, end: usize, pages: usize) -> &mut [Line] {
        // The arena may begin within a huge page. From the second call on, the chunks are whole ones.
        let skew = self.lines().as_ptr().addr() % HUGE_PAGE / size_of::<Line>();
        let end = self.lines().len().min((end + skew).next_multiple_of(PAGE_LINES * pages) - skew);
        let start = std::mem::replace(&mut self.committed, end);
        &mut self.own_lines()[start..end]
    }

    pub fn map(&mut self, packed: Mmap) {
        assert_eq!(packed.len(), size_of_val(self.lines()));
        self.lines = Lines::Mapped(packed);
        self.committed = self.lines().len();
    }

    #[inline(always)]
    pub fn lines(&self) -> &[Line] {
        match &self.lines {
            Lines::Own(arena) => arena,
            Lines::Mapped(map) => map.as_chunks().0,
        }
    }

    fn own_lines(&mut self) -> &mut [Line] {
        let Lines::Own(arena) = &mut self.lines else { unreachable!("mapped matrices are not written") };
        arena
    }

    #[inline(always)]
    pub fn lines_of(&self, id: MatrixId, strips: Range<usize>) -> &[Line] {
        let (matrix, start) = self.matrices[id.index()];
        &self.lines()[start + strips.start * strip_lines(matrix)..][..strips.len() * strip_lines(matrix)]
    }

    #[inline(always)]
    pub fn strip(&self, id: MatrixId, index: usize) -> Strip<'_> {
        let lines = self.lines_of(id, index..index + 1);
        match self.matrices[id.index()].0.format {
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
            Strip::Blocks(layout, lines) => blocks::add_lane(layout, lines, lane, sums),
        }
    }
}

/// Reading first would make some kernels fall back to small pages.
fn touch_page(page: &mut [Line]) {
    page[0][0] = 0;
}

/// A gated strip has its 16 gates in one vector, and their 16 ups in the other.
pub fn lane_of(row: usize, gated: bool) -> usize {
    if gated { row % 2 * LANES + row % STRIP / 2 } else { row % STRIP }
}

fn matrix_lines(matrix: Matrix) -> usize {
    matrix.stored_rows().div_ceil(STRIP) * strip_lines(matrix)
}

fn strip_lines(matrix: Matrix) -> usize {
    STRIP * matrix.format.row_bytes(matrix.cols) / size_of::<Line>()
}

fn pack_floats<const BYTES: usize>(lanes: [&[u8]; STRIP], first_col: usize, columns: &mut [[[u8; BYTES]; STRIP]]) {
    for (lane, row) in lanes.iter().enumerate() {
        for (column, value) in columns.iter_mut().zip(row.as_chunks().0).skip(first_col) {
            column[lane] = *value;
        }
    }
}

/// Packs a strip of 16-bit floats, four rows by four columns at a time.
fn pack_halves(lanes: [&[u8]; STRIP], lines: &mut [Line]) {
    /// Swaps the odd runs of `bits` in `upper` with the even ones in `lower`.
    fn swap(upper: u64, lower: u64, bits: u32) -> [u64; 2] {
        let difference = (upper >> bits ^ lower) & (u64::MAX / ((1 << bits) + 1));
        [upper ^ difference << bits, lower ^ difference]
    }
    let squares = lines.len() / 4;
    for (group, rows) in lanes.as_chunks::<4>().0.iter().enumerate() {
        let rows = rows.map(|row| &row.as_chunks().0[..squares]);
        for (square, lines) in lines.as_chunks_mut::<4>().0[..squares].iter_mut().enumerate() {
            let [a, b, c, d] = rows.map(|row| u64::from_le_bytes(row[square]));
            let [a, b] = swap(a, b, 16);
            let [c, d] = swap(c, d, 16);
            let [a, c] = swap(a, c, 32);
            let [b, d] = swap(b, d, 32);
            for (line, column) in lines.iter_mut().zip([a, b, c, d]) {
                line.as_chunks_mut().0[group] = column.to_le_bytes();
            }
        }
    }
    pack_floats::<2>(lanes, 4 * squares, cast_slice_mut(lines));
}
