//! The ops. They are coarse and already fused; the reference back end is their specification.

use super::{CacheId, MatrixId, RopeId, ValueId, VectorId};

#[derive(Debug, Clone, Copy)]
pub enum Op {
    /// Each token's row of `table`, or the row that the batch gives in its place.
    Embed {
        table: MatrixId,
        output: ValueId,
    },
    /// Adds the row of `table` at each token's position, in place.
    AddPositions {
        table: MatrixId,
        value: ValueId,
    },
    Norm {
        norm: Norm,
        input: ValueId,
        output: ValueId,
    },
    Linear {
        linear: Linear,
        input: ValueId,
        output: ValueId,
    },
    /// `qkv` holds the query heads, then the key heads, then the value heads.
    Attention {
        attention: Attention,
        qkv: ValueId,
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Epilogue {
    Store,
    /// Adds to what the output holds: the residual connection.
    Accumulate,
    Activate(Activation),
    /// activation(gate) × up, for a gated matrix. The output is half as wide as the product.
    Gate(Activation),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// With the error function.
    Gelu,
    /// With its tanh approximation.
    GeluTanh,
    Relu,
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
}

impl Op {
    /// The value that the op reads, other than its output.
    pub fn input(&self) -> Option<ValueId> {
        match *self {
            Self::Embed { .. } | Self::AddPositions { .. } => None,
            Self::Norm { input, .. }
            | Self::Linear { input, .. }
            | Self::Attention { qkv: input, .. }
            | Self::Pool { input, .. } => Some(input),
        }
    }

    pub fn output(&self) -> ValueId {
        match *self {
            Self::Embed { output, .. }
            | Self::AddPositions { value: output, .. }
            | Self::Norm { output, .. }
            | Self::Linear { output, .. }
            | Self::Attention { output, .. }
            | Self::Pool { output, .. } => output,
        }
    }
}
