//! Declaring a model's weights by their names in the checkpoint. Vectors are read at once, and matrices later.

use super::{Blueprint, Outline, Settings};
use crate::error::Result;
use crate::ir::{Graph, Limits, Matrix, MatrixId, Norm, NormKind, Projection, VectorId};
use crate::load::{Checkpoint, Tensor};
use crate::options::Weights;
use crate::quant::Format;

/// Where a matrix's rows come from.
pub enum MatrixSource {
    /// One tensor after another.
    Stacked(Vec<Tensor>),
    /// A row of each in turn.
    Interleaved(Vec<Tensor>),
    Computed(Vec<Vec<f32>>),
}

impl MatrixSource {
    pub fn read_row(&self, mut row: usize, format: Format, output: &mut [u8]) {
        let tensor = match self {
            Self::Computed(rows) => return format.encode(&rows[row], output),
            Self::Interleaved(tensors) => {
                let tensor = &tensors[row % tensors.len()];
                row /= tensors.len();
                tensor
            }
            Self::Stacked(tensors) => {
                let mut index = 0;
                while row >= tensors[index].rows {
                    row -= tensors[index].rows;
                    index += 1;
                }
                &tensors[index]
            }
        };
        tensor.format.convert(tensor.row(row), tensor.cols, format, output);
    }

    /// Call once every row was read.
    pub fn drop_pages(&self) {
        if let Self::Stacked(tensors) | Self::Interleaved(tensors) = self {
            tensors.iter().for_each(Tensor::drop_pages);
        }
    }
}

pub(super) struct ModelWeights<'a> {
    pub graph: Graph,
    checkpoint: &'a Checkpoint,
    sources: Vec<MatrixSource>,
    weights: Weights,
}

impl<'a> ModelWeights<'a> {
    pub fn new(checkpoint: &'a Checkpoint, settings: Settings, limits: Limits) -> Self {
        let graph = Graph::new(limits, settings.kv, settings.exact);
        Self { graph, checkpoint, sources: Vec::new(), weights: settings.weights }
    }

    pub fn finish(self, outline: Outline) -> Blueprint {
        Blueprint { graph: self.graph, sources: self.sources, outline }
    }

    /// A matrix with a row for each token: the embeddings, or the head.
    pub fn vocabulary(&mut self, module: &str, tokens: usize, width: usize) -> Result<MatrixId> {
        let tensor = self.checkpoint.tensor(&format!("{module}.weight"), &[tokens, width])?;
        // Errors here go straight into the logits, so four bits are too few.
        let format = match self.format(std::slice::from_ref(&tensor)) {
            Format::Q4_0 => Format::Q8_0,
            format => format,
        };
        Ok(self.add(Matrix { rows: tokens, cols: width, format, gated: false }, MatrixSource::Stacked(vec![tensor])))
    }

    /// A small table that is worked out while loading, and stays f32.
    pub fn computed_table(&mut self, rows: Vec<Vec<f32>>) -> MatrixId {
        let matrix = Matrix { rows: rows.len(), cols: rows[0].len(), format: Format::F32, gated: false };
        self.add(matrix, MatrixSource::Computed(rows))
    }

    /// Linear modules with the same input, each with its output width, fused into one.
    pub fn linear(&mut self, scope: &str, modules: &[(&str, usize)], cols: usize, biased: bool) -> Result<Projection> {
        self.fuse(scope, modules, cols, biased, false)
    }

    /// The gate and up modules of a gated feed-forward layer.
    pub fn gated(
        &mut self,
        scope: &str,
        modules: [&str; 2],
        rows: usize,
        cols: usize,
        biased: bool,
    ) -> Result<Projection> {
        self.fuse(scope, &modules.map(|module| (module, rows)), cols, biased, true)
    }

    pub fn rms_norm(&mut self, module: &str, width: usize, epsilon: f32) -> Result<Norm> {
        Ok(Norm { kind: NormKind::Rms, gain: self.vector(&format!("{module}.weight"), width)?, epsilon })
    }

    pub fn layer_norm(&mut self, module: &str, width: usize, epsilon: f32) -> Result<Norm> {
        // Checkpoints that began in TensorFlow keep its names.
        let (gain, bias) =
            if self.checkpoint.has(&format!("{module}.gamma")) { ("gamma", "beta") } else { ("weight", "bias") };
        let kind = NormKind::Layer { bias: self.vector(&format!("{module}.{bias}"), width)? };
        Ok(Norm { kind, gain: self.vector(&format!("{module}.{gain}"), width)?, epsilon })
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<VectorId> {
        Ok(self.graph.add(self.checkpoint.tensor(name, &[len])?.row_values(0)))
    }

    fn fuse(
        &mut self,
        scope: &str,
        modules: &[(&str, usize)],
        cols: usize,
        biased: bool,
        gated: bool,
    ) -> Result<Projection> {
        let (mut tensors, mut biases) = (Vec::new(), Vec::new());
        for &(module, rows) in modules {
            tensors.push(self.checkpoint.tensor(&format!("{scope}.{module}.weight"), &[rows, cols])?);
            if biased {
                biases.push(self.checkpoint.tensor(&format!("{scope}.{module}.bias"), &[rows])?.row_values(0));
            }
        }
        let rows = modules.iter().map(|(_, rows)| rows).sum();
        let bias = biased.then(|| {
            let in_row_order =
                if gated { (0..rows).map(|row| biases[row % 2][row / 2]).collect() } else { biases.concat() };
            self.graph.add(in_row_order)
        });
        let matrix = Matrix { rows, cols, format: self.format(&tensors), gated };
        let source = if gated { MatrixSource::Interleaved(tensors) } else { MatrixSource::Stacked(tensors) };
        Ok(Projection { matrix: self.add(matrix, source), bias })
    }

    fn format(&self, tensors: &[Tensor]) -> Format {
        match self.weights {
            Weights::Stored if tensors.iter().all(|tensor| tensor.format == tensors[0].format) => tensors[0].format,
            Weights::Stored | Weights::F32 => Format::F32,
            Weights::F16 => Format::F16,
            Weights::Bf16 => Format::Bf16,
            Weights::Q8_0 => Format::Q8_0,
            Weights::Q4_0 => Format::Q4_0,
        }
    }

    fn add(&mut self, matrix: Matrix, source: MatrixSource) -> MatrixId {
        self.sources.push(source);
        self.graph.add(matrix)
    }
}
