//! A model as a few short, static programs, and the ragged batch that one step of a program runs on.

mod batch;
mod builder;
mod id;
mod op;
mod plan;

pub use batch::{Batch, EMBEDDED, PAGE_TOKENS, PageCopy, PageId, Segment};
pub use builder::ProgramBuilder;
pub use id::{CacheId, Id, MatrixId, ProgramId, RopeId, ValueId, VectorId};
pub use op::{Activation, Attention, Epilogue, Linear, Norm, NormKind, Op, Projection};
pub use plan::Plan;

use crate::options::Kv;
use crate::quant::Format;

/// Everything that a back end needs to run a model, except the contents of its matrices.
#[derive(Debug, Clone)]
pub struct Graph {
    pub matrices: Vec<Matrix>,
    pub vectors: Vec<Vec<f32>>,
    pub ropes: Vec<Rope>,
    pub caches: Vec<Cache>,
    /// They share the weights and the activation slots.
    pub programs: Vec<Program>,
    pub values: Vec<Shape>,
    pub limits: Limits,
    pub kv: Kv,
    /// Activations must stay f32.
    pub exact: bool,
}

/// The most that one step holds.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub outputs: usize,
}

#[derive(Debug, Clone)]
pub struct Program {
    pub ops: Vec<Op>,
    /// What a step hands back. Each has one row for each of the batch's outputs.
    pub results: Vec<ValueId>,
}

/// Every value is a matrix of f32 whose row count alone varies from step to step.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub rows: Rows,
    pub width: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// One for each token of the batch.
    Tokens,
    /// One for each output that the batch asks for.
    Outputs,
}

/// Weights as `[rows, cols]`: one row for each output feature, or for each entry of a table.
#[derive(Debug, Clone, Copy)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub format: Format,
    /// Rows alternate between gate and up.
    pub gated: bool,
}

/// Keys and values of one attention layer. A page id addresses the same tokens in every cache of a model.
#[derive(Debug, Clone, Copy)]
pub struct Cache {
    pub kv_heads: usize,
    pub head_dim: usize,
}

/// Rotary positions: frequency `i` turns a head's elements `i` and `i + frequencies.len()` together.
#[derive(Debug, Clone)]
pub struct Rope {
    pub frequencies: Vec<f32>,
}

impl Rope {
    /// The cosine and sine for each frequency. The angle is rounded to f32, as in training.
    pub fn turns(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sine, cosine) = (position as f32 * frequency).sin_cos();
            [cosine, sine]
        })
    }
}

impl Limits {
    pub fn of(self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.rows,
            Rows::Outputs => self.outputs,
        }
    }
}

impl Graph {
    pub fn new(limits: Limits, kv: Kv, exact: bool) -> Self {
        Self {
            matrices: Vec::new(),
            vectors: Vec::new(),
            ropes: Vec::new(),
            caches: Vec::new(),
            programs: Vec::new(),
            values: Vec::new(),
            limits,
            kv,
            exact,
        }
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.programs.iter().flat_map(|program| &program.ops)
    }
}
