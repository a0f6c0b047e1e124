//! An adapter on the CPU: its factors as strips, which the linear op multiplies on its way.

use std::ops::Range;

use super::isa::Simd;
use super::product::{Inputs, Sums};
use super::strips::{STRIP, Strips};
use crate::backend::Pool;
use crate::error::Result;
use crate::ir::{Graph, Id, LowRank, MatrixId};
use crate::memory::SharedArena;

/// The most rows that [`Change::shrink`] takes at once.
const SHRUNK_ROWS: usize = 8;

pub struct CpuLora {
    /// Each change's down factor, and then its up one.
    strips: Strips,
    /// For each matrix of the graph: the index of its change, and its rank.
    changes: Vec<Option<(usize, usize)>>,
    /// Each row's product with a down factor.
    shrunk: SharedArena<f32>,
    stride: usize,
}

/// What an adapter does to one matrix.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    lora: &'a CpuLora,
    index: usize,
    rank: usize,
}

impl CpuLora {
    pub fn new(graph: &Graph, changes: &[LowRank]) -> Result<Self> {
        let factors = changes.iter().flat_map(|change| &change.factors);
        let mut strips = Strips::new(&factors.clone().map(|(matrix, _)| *matrix).collect::<Vec<_>>())?;
        // The runtime's pool may be running steps.
        let pool = Pool::new(1, Default::default())?;
        factors.enumerate().for_each(|(index, factor)| strips.write_rows(&pool, Id::new(index), factor));
        let mut places = vec![None; graph.matrices.len()];
        for (index, change) in changes.iter().enumerate() {
            places[change.matrix.index()] = Some((index, change.rank()));
        }
        let stride = changes.iter().map(LowRank::rank).max().unwrap_or(0).next_multiple_of(STRIP);
        Ok(Self { strips, changes: places, shrunk: SharedArena::new(graph.max_rows * stride)?, stride })
    }

    #[inline(always)]
    pub fn change(&self, matrix: MatrixId) -> Option<Change<'_>> {
        self.changes[matrix.index()].map(|(index, rank)| Change { lora: self, index, rank })
    }
}

impl Change<'_> {
    /// Multiplies some rows, with which `inputs` begins, with the down factor.
    ///
    /// # Safety
    /// No other thread may be using the adapter for these rows.
    pub unsafe fn shrink<S: Simd>(self, simd: S, inputs: Inputs<'_, f32>, rows: Range<usize>) {
        let CpuLora { strips, shrunk, stride, .. } = self.lora;
        for first in rows.clone().step_by(SHRUNK_ROWS) {
            for strip in 0..self.rank.div_ceil(STRIP) {
                let sums = &mut [[0.0; STRIP]; SHRUNK_ROWS][..SHRUNK_ROWS.min(rows.end - first)];
                strips.strip(Id::new(2 * self.index), strip).add(simd, inputs.skip(first - rows.start, 0), sums);
                for (row, sums) in (first..).zip(sums) {
                    // SAFETY: the caller has the row to itself.
                    unsafe { shrunk.part(row * stride + strip * STRIP, STRIP) }.copy_from_slice(sums);
                }
            }
        }
    }

    /// Adds the change to one strip's sums, for the rows from `first` on.
    ///
    /// # Safety
    /// All shrinking must be over.
    pub unsafe fn expand<S: Simd>(self, simd: S, strip: usize, first: usize, sums: &mut [Sums]) {
        let CpuLora { strips, shrunk, stride, .. } = self.lora;
        // SAFETY: only shrinking writes there.
        let inputs = Inputs { data: unsafe { shrunk.all().read() }, stride: *stride }.skip(first, 0);
        strips.strip(Id::new(2 * self.index + 1), strip).add(simd, inputs, sums);
    }
}
