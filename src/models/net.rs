//! A model's layers as they are being written: each call declares some weights and appends their op.

use super::MatrixSource;
use super::scope::{Filter, Module, NormModule};
use crate::ir::{
    Convolution, ConvolutionForm, Epilogue, Experts, Graph, Matrix, MatrixId, Norm, NormKind, ProgramBuilder,
    Projection, Rope, RopeId, State, ValueId,
};
use crate::options::Weights;
use crate::quant::Format;

pub struct Net<'a> {
    pub program: ProgramBuilder<'a>,
    /// One for each of the graph's matrices.
    pub sources: Vec<MatrixSource>,
    /// For each layer: the number of ops up to its end, and its output.
    pub layer_ends: Vec<(usize, ValueId)>,
    weights: Weights,
}

impl<'a> Net<'a> {
    pub fn new(graph: &'a mut Graph, weights: Weights) -> Self {
        Self { program: ProgramBuilder::new(graph), sources: Vec::new(), layer_ends: Vec::new(), weights }
    }

    pub fn graph(&mut self) -> &mut Graph {
        self.program.graph
    }

    pub fn end_layer(&mut self, output: ValueId) {
        self.layer_ends.push((self.program.ops().len(), output));
    }

    /// A matrix with a row for each token: the embeddings, or the head.
    pub fn vocabulary(&mut self, source: MatrixSource) -> MatrixId {
        // Errors here go straight into the logits, so four bits are too few.
        let format = match self.format(&source) {
            Format::Q4_0 => Format::Q8_0,
            format => format,
        };
        self.add(Matrix::new(source.rows, source.cols, format), source)
    }

    pub fn add_positions(&mut self, value: ValueId, table: MatrixSource, pair_offset: usize) {
        let table = self.add(Matrix::new(table.rows, table.cols, table.stored_format()), table);
        self.program.add_positions(value, table, pair_offset);
    }

    /// Layers with the same RoPE share its turns.
    pub fn rope(&mut self, rope: &Rope) -> RopeId {
        let known = self.graph().ropes.iter().position(|known| known == rope);
        known.map_or_else(|| self.graph().add(rope.clone()), RopeId::new)
    }

    pub fn declare_norm(&mut self, NormModule { gain, bias, epsilon }: NormModule) -> Norm {
        let kind = bias.map_or(NormKind::Rms, |bias| NormKind::Layer { bias: self.graph().add(bias) });
        Norm { kind, gain: self.graph().add(gain), epsilon }
    }

    pub fn norm(&mut self, input: ValueId, norm: NormModule) -> ValueId {
        let norm = self.declare_norm(norm);
        self.program.norm(input, norm)
    }

    pub fn linear(&mut self, input: ValueId, norm: Option<Norm>, module: Module, epilogue: Epilogue) -> ValueId {
        let projection = self.projection(module, matches!(epilogue, Epilogue::Gate(_)));
        self.program.linear(input, norm, projection, epilogue)
    }

    /// residual += module(input)
    pub fn add_linear(&mut self, residual: ValueId, input: ValueId, module: Module) {
        let projection = self.projection(module, false);
        self.program.add_linear(residual, input, projection);
    }

    pub fn convolve(
        &mut self,
        input: ValueId,
        Filter { channels, taps, weights }: Filter,
        form: ConvolutionForm,
    ) -> ValueId {
        let (state, weights) =
            (self.graph().add(State { heads: 1, rows: taps - 1, cols: channels }), self.graph().add(weights));
        self.program.convolve(input, Convolution { state, channels, taps, weights, form })
    }

    /// `source` holds the rows of one expert after another.
    pub fn expert_linear(
        &mut self,
        input: ValueId,
        norm: Option<Norm>,
        source: MatrixSource,
        epilogue: Epilogue,
        experts: Experts,
    ) -> ValueId {
        let (count, gated) = (experts.routing.experts, matches!(epilogue, Epilogue::Gate(_)));
        let matrix =
            Matrix { gated, experts: count, ..Matrix::new(source.rows / count, source.cols, self.format(&source)) };
        let (rows, stride) = (matrix.rows, matrix.expert_stride());
        let padded = source
            .mapped(matrix.stored_rows(), move |row| (row % stride < rows).then(|| row / stride * rows + row % stride));
        let matrix = self.add(matrix, padded);
        self.program.expert_linear(input, norm, matrix, epilogue, experts)
    }

    fn projection(&mut self, Module { weights, bias, stays_float }: Module, gated: bool) -> Projection {
        let format = match self.format(&weights) {
            format if stays_float && format.is_quantized() => weights.stored_format(),
            format => format,
        };
        let matrix = self.add(Matrix { gated, ..Matrix::new(weights.rows, weights.cols, format) }, weights);
        Projection { matrix, bias: bias.map(|bias| self.graph().add(bias)) }
    }

    fn format(&self, source: &MatrixSource) -> Format {
        match self.weights {
            Weights::Stored => source.stored_format(),
            Weights::F32 => Format::F32,
            Weights::F16 => Format::F16,
            Weights::Bf16 => Format::Bf16,
            Weights::Q8_0 => Format::Q8_0,
            Weights::Q4_0 => Format::Q4_0,
        }
    }

    fn add(&mut self, matrix: Matrix, source: MatrixSource) -> MatrixId {
        self.sources.push(source);
        self.graph().add(matrix)
    }
}
