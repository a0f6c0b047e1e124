//! Where a matrix's rows come from: tensors of the checkpoint, joined and reordered.

use std::sync::Arc;

use crate::load::Tensor;
use crate::quant::Format;

#[derive(Clone)]
pub struct MatrixSource {
    pub rows: usize,
    pub cols: usize,
    origin: Origin,
}

type RowMap = Arc<dyn Fn(usize) -> Option<usize> + Send + Sync>;

#[derive(Clone)]
enum Origin {
    Tensor(Tensor),
    /// Each row is a column of the tensor.
    Transposed(Tensor),
    Computed(Arc<[f32]>),
    /// One after another, each with its first row.
    Stacked(Arc<[(usize, MatrixSource)]>),
    /// Each row is some row of another source, or zeros.
    Mapped(Arc<MatrixSource>, RowMap),
}

impl MatrixSource {
    pub fn tensor(tensor: Tensor) -> Self {
        Self { rows: tensor.rows, cols: tensor.cols, origin: Origin::Tensor(tensor) }
    }

    pub fn transposed(tensor: Tensor) -> Self {
        Self { rows: tensor.cols, cols: tensor.rows, origin: Origin::Transposed(tensor) }
    }

    pub fn computed(values: Vec<f32>, cols: usize) -> Self {
        Self { rows: values.len() / cols, cols, origin: Origin::Computed(values.into()) }
    }

    pub fn stacked(sources: impl IntoIterator<Item = Self>) -> Self {
        let mut rows = 0;
        let place = |source: Self| {
            rows += source.rows;
            (rows - source.rows, source)
        };
        let sources: Arc<[_]> = sources.into_iter().map(place).collect();
        assert!(sources.iter().all(|(_, source)| source.cols == sources[0].1.cols));
        Self { rows, cols: sources[0].1.cols, origin: Origin::Stacked(sources) }
    }

    pub fn mapped(self, rows: usize, map: impl Fn(usize) -> Option<usize> + Send + Sync + 'static) -> Self {
        Self { rows, cols: self.cols, origin: Origin::Mapped(Arc::new(self), Arc::new(map)) }
    }

    pub fn for_each_tensor(&self, visit: &mut impl FnMut(&Tensor)) {
        match &self.origin {
            Origin::Tensor(tensor) | Origin::Transposed(tensor) => visit(tensor),
            Origin::Computed(_) => {}
            Origin::Stacked(sources) => sources.iter().for_each(|(_, source)| source.for_each_tensor(visit)),
            Origin::Mapped(source, _) => source.for_each_tensor(visit),
        }
    }

    /// The format that holds it without loss.
    pub fn stored_format(&self) -> Format {
        let mut common = None;
        self.for_each_tensor(&mut |tensor| {
            common =
                Some(if common.is_none_or(|format| format == tensor.format) { tensor.format } else { Format::F32 });
        });
        common.unwrap_or(Format::F32)
    }

    pub fn read_row(&self, row: usize, format: Format, output: &mut [u8]) {
        match &self.origin {
            Origin::Tensor(tensor) => tensor.format.convert(tensor.row(row), self.cols, format, output),
            Origin::Transposed(tensor) => {
                let column = match tensor.format {
                    Format::F32 => column::<4>(tensor, row),
                    _ => column::<2>(tensor, row),
                };
                tensor.format.convert(&column, self.cols, format, output);
            }
            Origin::Computed(values) => format.encode(&values[row * self.cols..][..self.cols], output),
            Origin::Stacked(sources) => {
                let (first, source) = &sources[sources.partition_point(|(first, _)| *first <= row) - 1];
                source.read_row(row - first, format, output);
            }
            Origin::Mapped(source, map) => match map(row) {
                Some(row) => source.read_row(row, format, output),
                None => output.fill(0),
            },
        }
    }
}

fn column<const BYTES: usize>(tensor: &Tensor, col: usize) -> Vec<u8> {
    let elements = tensor.bytes().as_chunks::<BYTES>().0[col..].iter().step_by(tensor.cols);
    elements.copied().collect::<Vec<_>>().into_flattened()
}
