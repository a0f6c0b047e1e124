//! The ops. They are coarse and already fused; the reference back end is their specification.

mod attention;
mod experts;
mod recurrent;

pub use attention::{Attention, LatentAttention, OutputGate, QueryGrowth, ScoreBias};
pub use experts::{Experts, Grouping, Routing};
pub use recurrent::{Convolution, ConvolutionForm, DeltaRule, GatedNorm, SelectiveScan, Unfolding};

use super::{CacheId, MatrixId, ValueId, VectorId};

#[derive(Debug, Clone, Copy)]
pub enum Op {
    /// Each token's row of `table` times `scale`, or the row that the batch gives in its place.
    Embed {
        table: MatrixId,
        scale: f32,
        output: ValueId,
    },
    /// A row for each token that the batch gives beside it. Only a program's first op can be this.
    Given {
        /// The engine reads each token's row from the model's table of per-layer embeddings. Otherwise a task gives it.
        is_from_table: bool,
        output: ValueId,
    },
    /// Adds the row of `table` at each token's position, in place. The second text of a pair looks `pair_offset` on.
    AddPositions {
        table: MatrixId,
        pair_offset: usize,
        value: ValueId,
    },
    /// With `accumulate`, the norm is added to what the output holds.
    Norm {
        norm: Norm,
        accumulate: bool,
        /// One number, which multiplies that sum.
        factor: Option<VectorId>,
        input: ValueId,
        output: ValueId,
    },
    Linear {
        linear: Linear,
        input: ValueId,
        output: ValueId,
    },
    /// Multiplies `value`, in place, by a layer's own input: norm(`projected`) + scale × `embeddings`, in some of the
    /// columns of those two.
    Modulate {
        modulation: Modulation,
        projected: ValueId,
        embeddings: Option<ValueId>,
        value: ValueId,
    },
    /// Column `j` of the output is column `order[j]` of the input.
    Reorder {
        order: VectorId,
        input: ValueId,
        output: ValueId,
    },
    /// The input's elements, in rows of another width.
    Reshape {
        input: ValueId,
        output: ValueId,
    },
    /// x + size × sin²(frequency × x). `parameters` has each column's frequency, and then each one's size.
    Snake {
        parameters: VectorId,
        input: ValueId,
        output: ValueId,
    },
    Unfold {
        unfolding: Unfolding,
        input: ValueId,
        output: ValueId,
    },
    /// Puts each row between the one before and the one after, which are zeros outside its segment, so that a linear op
    /// on the result is a centred convolution. The output has every `stride`-th such row.
    Surround {
        stride: usize,
        input: ValueId,
        output: ValueId,
    },
    /// Writes the key heads and then the value heads of `value` to a cache, for [cross-attention](Attention::is_cross).
    WriteCache {
        cache: CacheId,
        value: ValueId,
    },
    /// `qkv` holds the query heads, any key heads and value heads, and then any gates.
    Attention {
        attention: Attention,
        qkv: ValueId,
        output: ValueId,
    },
    /// Each head's query is its part of `queries` and then its part of `rotated`.
    LatentAttention {
        attention: LatentAttention,
        queries: ValueId,
        rotated: ValueId,
        entries: ValueId,
        output: ValueId,
    },
    Convolve {
        convolution: Convolution,
        input: ValueId,
        output: ValueId,
    },
    /// `qkv` holds the query, key and value heads. `gates` ends with the output gates, the write strengths and the
    /// time steps.
    DeltaRule {
        rule: DeltaRule,
        qkv: ValueId,
        gates: ValueId,
        output: ValueId,
    },
    /// `input` holds the heads, then each group's b, then each one's c. `gates` ends with the gates and the time steps.
    SelectiveScan {
        scan: SelectiveScan,
        input: ValueId,
        gates: ValueId,
        output: ValueId,
    },
    /// Picks each token's experts from their logits.
    Route {
        routing: Routing,
        logits: ValueId,
        routes: ValueId,
    },
    /// The weighted sum of the chosen experts' results, and of the shared expert's.
    Combine {
        routing: Routing,
        /// A factor for each expert's weight.
        scales: Option<VectorId>,
        /// The sum is added to what the output holds.
        accumulate: bool,
        routes: ValueId,
        chosen: ValueId,
        shared: Option<ValueId>,
        output: ValueId,
    },
    /// For each output of the batch, the mean of its range of token rows. A range of one picks a row.
    Pool {
        input: ValueId,
        output: ValueId,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Norm {
    pub kind: NormKind,
    pub gain: VectorId,
    pub epsilon: f32,
}

#[derive(Debug, Clone, Copy)]
pub enum NormKind {
    /// x / √(mean(x²) + ε) × gain
    Rms,
    /// (x − mean(x)) / √(variance(x) + ε) × gain + bias
    Layer { bias: VectorId },
}

#[derive(Debug, Clone, Copy)]
pub struct Modulation {
    /// One number. As a constant, it would give each layer a shader of its own.
    pub first_column: VectorId,
    /// An RMS norm.
    pub norm: Norm,
    pub embedding_scale: f32,
}

/// W x + bias
#[derive(Debug, Clone, Copy)]
pub struct Projection {
    pub matrix: MatrixId,
    /// In the order of the matrix's stored rows. An op with experts can't have both this and a norm.
    pub bias: Option<VectorId>,
}

/// epilogue(factor × projection(norm(x)))
#[derive(Debug, Clone, Copy)]
pub struct Linear {
    /// Only an RMS norm: its divisor is one number, which a kernel can apply after the product.
    pub norm: Option<Norm>,
    pub projection: Projection,
    pub factor: f32,
    pub epilogue: Epilogue,
    pub experts: Option<Experts>,
    /// The output's column at which its results begin. Several ops may fill one output.
    pub first_output: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Epilogue {
    Store,
    /// Adds to what the output holds: the residual connection.
    Accumulate,
    Activate(Activation),
    /// activation(gate) × up, for a gated matrix. The output is half as wide as the product.
    Gate(Activation),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    Silu,
    /// With the error function.
    Gelu,
    /// With its tanh approximation.
    GeluTanh,
    Relu,
    /// cap × tanh(x / cap)
    Tanh {
        cap: f32,
    },
    /// g × sigmoid(slope × g), where g is at most the limit. As a gate, it multiplies 1 + the up within ± the limit.
    ClampedSilu {
        slope: f32,
        limit: f32,
    },
}

impl Linear {
    pub fn new(norm: Option<Norm>, projection: Projection, epilogue: Epilogue) -> Self {
        Self { norm, projection, factor: 1.0, epilogue, experts: None, first_output: 0 }
    }

    /// The products for each row of the input.
    pub fn choices(&self) -> usize {
        self.experts.map_or(1, |experts| experts.routing.choices)
    }
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Given { .. } => "given",
            Self::AddPositions { .. } => "add positions",
            Self::Norm { .. } => "norm",
            Self::Linear { .. } => "linear",
            Self::Modulate { .. } => "modulate",
            Self::Reorder { .. } => "reorder",
            Self::Reshape { .. } => "reshape",
            Self::Snake { .. } => "snake",
            Self::Unfold { .. } => "unfold",
            Self::Surround { .. } => "surround",
            Self::WriteCache { .. } => "write cache",
            Self::Attention { .. } => "attention",
            Self::LatentAttention { .. } => "latent attention",
            Self::Convolve { .. } => "convolve",
            Self::SelectiveScan { .. } => "selective scan",
            Self::DeltaRule { .. } => "delta rule",
            Self::Route { .. } => "route",
            Self::Combine { .. } => "combine",
            Self::Pool { .. } => "pool",
        }
    }

    /// Whether the op keeps nothing of a row, and so may run on the outputs' rows alone.
    pub fn is_skippable(mut self) -> bool {
        self.skippable_values().is_some()
    }

    /// Every value that a [skippable](Self::is_skippable) op names.
    pub(super) fn skippable_values(&mut self) -> Option<Vec<&mut ValueId>> {
        match self {
            Self::Norm { input, output, .. }
            | Self::Reorder { input, output, .. }
            | Self::Linear { linear: Linear { experts: None, .. }, input, output }
            | Self::Attention { attention: Attention { is_shared: true, .. }, qkv: input, output } => {
                Some(vec![input, output])
            }
            Self::Modulate { projected, embeddings, value, .. } => {
                Some(embeddings.iter_mut().chain([projected, value]).collect())
            }
            _ => None,
        }
    }

    /// The values that the op reads, other than its output.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> + use<> {
        let inputs = match *self {
            Self::Embed { .. } | Self::Given { .. } | Self::AddPositions { .. } | Self::WriteCache { .. } => [None; 3],
            Self::Norm { input, .. }
            | Self::Reorder { input, .. }
            | Self::Reshape { input, .. }
            | Self::Snake { input, .. }
            | Self::Unfold { input, .. }
            | Self::Surround { input, .. }
            | Self::Attention { qkv: input, .. }
            | Self::Convolve { input, .. }
            | Self::Route { logits: input, .. }
            | Self::Pool { input, .. } => [Some(input), None, None],
            Self::Linear { linear, input, .. } => {
                [Some(input), linear.experts.and_then(|experts| experts.routes), None]
            }
            Self::Modulate { projected, embeddings, .. } => [Some(projected), embeddings, None],
            Self::LatentAttention { queries, rotated, entries, .. } => [queries, rotated, entries].map(Some),
            Self::DeltaRule { qkv: input, gates, .. } | Self::SelectiveScan { input, gates, .. } => {
                [Some(input), Some(gates), None]
            }
            Self::Combine { routes, chosen, shared, .. } => [Some(routes), Some(chosen), shared],
        };
        inputs.into_iter().flatten()
    }

    pub fn output(&self) -> ValueId {
        match *self {
            Self::Embed { output, .. }
            | Self::Given { output, .. }
            | Self::AddPositions { value: output, .. }
            | Self::Norm { output, .. }
            | Self::Linear { output, .. }
            | Self::Modulate { value: output, .. }
            | Self::Reorder { output, .. }
            | Self::Reshape { output, .. }
            | Self::Snake { output, .. }
            | Self::Unfold { output, .. }
            | Self::Surround { output, .. }
            | Self::WriteCache { value: output, .. }
            | Self::Attention { output, .. }
            | Self::LatentAttention { output, .. }
            | Self::Convolve { output, .. }
            | Self::SelectiveScan { output, .. }
            | Self::DeltaRule { output, .. }
            | Self::Route { routes: output, .. }
            | Self::Combine { output, .. }
            | Self::Pool { output, .. } => output,
        }
    }
}
