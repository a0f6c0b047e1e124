//! Reading runs of a tensor's rows into any format, with no more of the files in memory than they need.

use std::ops::Range;
use std::sync::Arc;

use super::tensor::{Encoding, Leaf};
use super::{Holding, Stored, Tensor, View};
use crate::backend::Pool;
use crate::error::{Result, bail};
use crate::quant::{FileType, Format};

const TILE_ROWS: usize = 8;

#[derive(Default)]
pub struct RowReader {
    /// The leaves whose rows are spread over all their bytes, which are kept for as long as runs need them.
    whole: Vec<(Arc<Leaf>, Vec<View>)>,
    /// Tensors of the files that were read, each with how far. The caller takes them, to drop their pages.
    pub passed: Vec<(Stored, u64)>,
}

/// Consecutive rows of a leaf that is stored row after row.
struct Run<'a> {
    leaf: &'a Arc<Leaf>,
    rows: Range<usize>,
    bytes: View,
}

impl RowReader {
    /// Only the calling thread reads from a host's reader. The pool converts.
    pub fn read(
        &mut self,
        tensor: &Tensor,
        rows: Range<usize>,
        holding: &Holding,
        pool: Option<&Pool>,
        output: &mut [u8],
    ) -> Result<()> {
        let places: Vec<_> = rows.map(|row| tensor.leaf_row(row)).collect();
        let runs = self.fetch(places.iter().flatten().copied().collect(), tensor.cols)?;
        let (whole, row_bytes) = (&self.whole, holding.format.row_bytes(tensor.cols).max(1));
        let convert_tile = |tile: usize, output: &mut [u8]| {
            let mut values = Vec::new();
            for (place, output) in places[tile * TILE_ROWS..].iter().zip(output.chunks_mut(row_bytes)) {
                let Some((leaf, row)) = *place else {
                    output.fill(0);
                    continue;
                };
                let key = (Arc::as_ptr(leaf), row);
                let run = runs.get(runs.partition_point(|run| (Arc::as_ptr(run.leaf), run.rows.end) <= key));
                let parts =
                    whole.iter().find(|(other, _)| Arc::ptr_eq(other, leaf)).map_or(&[][..], |(_, parts)| parts);
                Row { leaf, row, cols: tensor.cols, run, parts }.convert(holding, &mut values, output);
            }
        };
        match pool {
            Some(pool) => pool.for_each_chunk(output, TILE_ROWS * row_bytes, convert_tile),
            None => convert_tile(0, output),
        }
        Ok(())
    }

    /// Brings the bytes of some rows into memory.
    fn fetch<'a>(&mut self, mut places: Vec<(&'a Arc<Leaf>, usize)>, cols: usize) -> Result<Vec<Run<'a>>> {
        places.sort_unstable_by_key(|&(leaf, row)| (Arc::as_ptr(leaf), row));
        let is_needed = |leaf: &Arc<Leaf>| places.iter().any(|(other, _)| Arc::ptr_eq(other, leaf));
        for (leaf, _) in self.whole.extract_if(.., |(leaf, _)| !is_needed(leaf)) {
            leaf.for_each_stored(&mut |stored| self.passed.push((stored.clone(), stored.blob.len())));
        }
        let mut runs = Vec::new();
        for run in places.chunk_by(|left, right| Arc::ptr_eq(left.0, right.0) && right.1 <= left.1 + 1) {
            let (leaf, rows) = (run[0].0, run[0].1..run[run.len() - 1].1 + 1);
            let parts = match &leaf.encoding {
                Encoding::Rows(stored, kind) => {
                    let [start, end] = [rows.start, rows.end].map(|row| row as u64 * kind.row_bytes(cols) as u64);
                    runs.push(Run { leaf, rows, bytes: stored.blob.read(start..end)? });
                    self.passed.push((stored.clone(), end));
                    continue;
                }
                _ if self.whole.iter().any(|(other, _)| Arc::ptr_eq(other, leaf)) => continue,
                Encoding::Computed(_) | Encoding::Absent => continue,
                Encoding::Packed(parts, _) => parts.iter().map(|part| part.blob.read_all()).collect::<Result<_>>()?,
                Encoding::Transposed(inner) => match inner.as_stored() {
                    Some((stored, kind)) if !kind.format().is_quantized() => vec![stored.blob.read_all()?],
                    _ => bail!(Unsupported, "the model has a quantised matrix that is stored transposed: use floats"),
                },
            };
            self.whole.push((leaf.clone(), parts));
        }
        Ok(runs)
    }
}

struct Row<'a> {
    leaf: &'a Leaf,
    row: usize,
    cols: usize,
    run: Option<&'a Run<'a>>,
    parts: &'a [View],
}

impl Row<'_> {
    fn convert(&self, holding: &Holding, values: &mut Vec<f32>, output: &mut [u8]) {
        let own = &self.leaf.holding;
        let is_done = match &self.leaf.encoding {
            _ if own != holding => false,
            Encoding::Rows(_, kind) => {
                kind.import(self.bytes(*kind), output);
                true
            }
            Encoding::Packed(_, packing) => packing.repack(self.parts, self.row, output),
            _ => false,
        };
        if is_done {
            return;
        }
        values.resize(2 * self.cols, 0.0);
        let (values, spare) = values.split_at_mut(self.cols);
        self.decode(values);
        if own.columns != holding.columns {
            if let Some(order) = &own.columns {
                spare.copy_from_slice(values);
                order.iter().zip(&*spare).for_each(|(&col, &value)| values[col as usize] = value);
            }
            if let Some(order) = &holding.columns {
                spare.copy_from_slice(values);
                order.iter().zip(&mut *values).for_each(|(&col, value)| *value = spare[col as usize]);
            }
        }
        holding.format.encode(values, output);
    }

    fn bytes(&self, kind: FileType) -> &[u8] {
        let (run, len) = (self.run.expect("it was fetched"), kind.row_bytes(self.cols));
        &run.bytes[(self.row - run.rows.start) * len..][..len]
    }

    fn decode(&self, values: &mut [f32]) {
        match &self.leaf.encoding {
            Encoding::Rows(_, kind) => kind.decode(self.bytes(*kind), values),
            Encoding::Packed(_, packing) => packing.decode(self.parts, self.row, values),
            Encoding::Transposed(inner) => {
                let column = match self.leaf.holding.format {
                    Format::F32 => column::<4>(&self.parts[0], inner.cols, self.row),
                    _ => column::<2>(&self.parts[0], inner.cols, self.row),
                };
                self.leaf.holding.format.decode(&column, values);
            }
            Encoding::Computed(all) => values.copy_from_slice(&all[self.row * self.cols..][..self.cols]),
            Encoding::Absent => values.fill(0.0),
        }
    }
}

fn column<const BYTES: usize>(bytes: &[u8], cols: usize, col: usize) -> Vec<u8> {
    bytes.as_chunks::<BYTES>().0[col..].iter().step_by(cols).copied().collect::<Vec<_>>().into_flattened()
}
