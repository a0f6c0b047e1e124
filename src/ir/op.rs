//! The ops. They are coarse and already fused; the reference back end is their specification.

use std::ops::Range;

use super::{Cache, CacheId, MatrixId, RopeId, Segment, StateId, ValueId, VectorId};

#[derive(Debug, Clone, Copy)]
pub enum Op {
    /// Each token's row of `table` times `scale`, or the row that the batch gives in its place.
    Embed {
        table: MatrixId,
        scale: f32,
        output: ValueId,
    },
    /// A row for each token that the batch gives beside it. It can only be a program's first op.
    Given {
        output: ValueId,
    },
    /// Adds the row of `table` at each token's position, in place. The second text of a pair looks `pair_offset` on.
    AddPositions {
        table: MatrixId,
        pair_offset: usize,
        value: ValueId,
    },
    /// With `accumulate`, it adds to what the output holds.
    Norm {
        norm: Norm,
        accumulate: bool,
        input: ValueId,
        output: ValueId,
    },
    Linear {
        linear: Linear,
        input: ValueId,
        output: ValueId,
    },
    /// Column `j` of the output is column `order[j]` of the input.
    Reorder {
        order: VectorId,
        input: ValueId,
        output: ValueId,
    },
    /// `qkv` holds the query heads, the key heads, the value heads and then any gates.
    Attention {
        attention: Attention,
        qkv: ValueId,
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
    /// Picks each token's experts from their logits.
    Route {
        routing: Routing,
        logits: ValueId,
        routes: ValueId,
    },
    /// Adds to `residual` the weighted sum of the chosen experts' results, and of the shared expert's.
    Combine {
        routing: Routing,
        routes: ValueId,
        chosen: ValueId,
        shared: Option<ValueId>,
        residual: ValueId,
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

/// W x + bias
#[derive(Debug, Clone, Copy)]
pub struct Projection {
    pub matrix: MatrixId,
    /// In the order of the matrix's rows.
    pub bias: Option<VectorId>,
}

/// epilogue(projection(norm(x)))
#[derive(Debug, Clone, Copy)]
pub struct Linear {
    /// Only an RMS norm: its divisor is one number, which a kernel can apply after the product.
    pub norm: Option<Norm>,
    pub projection: Projection,
    pub epilogue: Epilogue,
    pub experts: Option<Experts>,
    /// The output's column at which its results begin. Several ops may fill one output.
    pub first_output: usize,
}

/// Makes a linear op run once for each of a token's choices, with that expert's rows. The results lie side by side.
#[derive(Debug, Clone, Copy)]
pub struct Experts {
    pub routing: Routing,
    pub routes: ValueId,
    /// Each choice has an input of its own, side by side too. Otherwise they all take the token's row.
    pub own_inputs: bool,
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
}

/// Turns queries and keys, writes keys and values to the cache, and attends over what the cache holds.
#[derive(Debug, Clone, Copy)]
pub struct Attention {
    pub cache: CacheId,
    /// Query heads: a multiple of the cache's heads.
    pub heads: usize,
    pub rope: Option<RopeId>,
    /// Multiplies the scores.
    pub scale: f32,
    /// A token sees those up to itself. Otherwise it sees its whole segment.
    pub causal: bool,
    /// It sees only tokens that are fewer than this many places away.
    pub window: Option<usize>,
    /// An RMS norm of each query and key, before it is turned. The gain is the queries' and then the keys'.
    pub head_norm: Option<Norm>,
    /// Each output element is multiplied by the sigmoid of its gate.
    pub gated: bool,
    pub bias: Option<DistanceBias>,
}

/// Added to the scores: `[head][key position − query position + reach]`. Farther keys get the nearest entry.
#[derive(Debug, Clone, Copy)]
pub struct DistanceBias {
    pub table: VectorId,
    pub reach: usize,
}

/// A causal convolution of each channel with itself. Its state is the last `taps − 1` inputs, oldest first.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    pub state: StateId,
    pub channels: usize,
    pub taps: usize,
    /// `[tap][channel]` with the oldest tap first, and then each channel's bias.
    pub weights: VectorId,
    pub form: ConvolutionForm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConvolutionForm {
    /// silu(convolve(x)), for an input that starts with x.
    Silu,
    /// c × convolve(b × x), for an input of b, c and x.
    Gated,
}

/// Gated DeltaNet. For each value head, with unit q and k and a state S of `[key_dim, value_dim]`:
///
/// ```text
/// S ← S × exp(rate × softplus(time step + offset))
/// S ← S + k (sigmoid(write strength) × (v − Sᵀk))ᵀ
/// output = norm(Sᵀq / √key_dim) × silu(gate)
/// ```
#[derive(Debug, Clone, Copy)]
pub struct DeltaRule {
    pub state: StateId,
    /// Neighbouring value heads share one.
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// Each value head's rate, and then each one's offset.
    pub decay: VectorId,
    /// An RMS norm of each head.
    pub norm: Norm,
}

/// A token's routes are its chosen experts' indices, best first, then their weights, then the shared expert's weight.
///
/// Weights are the softmax of the experts' logits. The shared expert's is the sigmoid of one more logit.
#[derive(Debug, Clone, Copy)]
pub struct Routing {
    pub experts: usize,
    pub choices: usize,
    /// The chosen weights are scaled to add up to 1.
    pub normalize: bool,
    pub has_shared: bool,
}

impl Linear {
    pub fn new(norm: Option<Norm>, projection: Projection, epilogue: Epilogue) -> Self {
        Self { norm, projection, epilogue, experts: None, first_output: 0 }
    }

    /// The products for each row of the input.
    pub fn choices(&self) -> usize {
        self.experts.map_or(1, |experts| experts.routing.choices)
    }
}

impl Attention {
    /// Causal attention over the whole sequence, with nothing added.
    pub fn new(cache: CacheId, heads: usize, scale: f32) -> Self {
        Self { cache, heads, rope: None, scale, causal: true, window: None, head_norm: None, gated: false, bias: None }
    }

    /// The heads in a row of the input, gates included.
    pub fn input_heads(&self, cache: Cache) -> usize {
        self.heads * (1 + usize::from(self.gated)) + 2 * cache.kv_heads
    }

    /// The positions that `row` attends to.
    pub fn visible(&self, segment: &Segment, row: usize) -> Range<usize> {
        let (position, window) = (segment.position_of(row), self.window.unwrap_or(usize::MAX));
        let end = if self.causal { position + 1 } else { segment.end().min(position.saturating_add(window)) };
        (position + 1).saturating_sub(window)..end
    }
}

impl DistanceBias {
    pub fn index(self, head: usize, query: usize, key: usize) -> usize {
        head * (2 * self.reach + 1) + (key + self.reach).saturating_sub(query).min(2 * self.reach)
    }
}

impl DeltaRule {
    /// Added to the squared length of a query or a key.
    pub const LENGTH_EPSILON: f32 = 1e-6;

    pub fn qkv_width(&self) -> usize {
        2 * self.key_heads * self.key_dim + self.output_width()
    }

    pub fn gates_width(&self) -> usize {
        self.output_width() + 2 * self.value_heads
    }

    pub fn output_width(&self) -> usize {
        self.value_heads * self.value_dim
    }
}

impl Routing {
    pub fn logits_width(self) -> usize {
        self.experts + usize::from(self.has_shared)
    }

    pub fn routes_width(self) -> usize {
        2 * self.choices + usize::from(self.has_shared)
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
            Self::Reorder { .. } => "reorder",
            Self::Attention { .. } => "attention",
            Self::Convolve { .. } => "convolve",
            Self::DeltaRule { .. } => "delta rule",
            Self::Route { .. } => "route",
            Self::Combine { .. } => "combine",
            Self::Pool { .. } => "pool",
        }
    }

    /// The values that the op reads, other than its output.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> + use<> {
        let inputs = match *self {
            Self::Embed { .. } | Self::Given { .. } | Self::AddPositions { .. } => [None; 3],
            Self::Norm { input, .. }
            | Self::Reorder { input, .. }
            | Self::Attention { qkv: input, .. }
            | Self::Convolve { input, .. }
            | Self::Route { logits: input, .. }
            | Self::Pool { input, .. } => [Some(input), None, None],
            Self::Linear { linear, input, .. } => [Some(input), linear.experts.map(|experts| experts.routes), None],
            Self::DeltaRule { qkv, gates, .. } => [Some(qkv), Some(gates), None],
            Self::Combine { routes, chosen, shared, .. } => [Some(routes), Some(chosen), shared],
        };
        inputs.into_iter().flatten()
    }

    pub fn output(&self) -> ValueId {
        match *self {
            Self::Embed { output, .. }
            | Self::Given { output }
            | Self::AddPositions { value: output, .. }
            | Self::Norm { output, .. }
            | Self::Linear { output, .. }
            | Self::Reorder { output, .. }
            | Self::Attention { output, .. }
            | Self::Convolve { output, .. }
            | Self::DeltaRule { output, .. }
            | Self::Route { routes: output, .. }
            | Self::Combine { residual: output, .. }
            | Self::Pool { output, .. } => output,
        }
    }
}
