//! A model as a few short, static programs, and the ragged batch that one step of a program runs on.

mod batch;
mod builder;
mod cost;
mod id;
mod lora;
mod op;
mod plan;
mod rope;
mod store;

pub use batch::{Batch, EMBEDDED, PageCopy, QueryRun, Segment, StateMove};
pub use builder::ProgramBuilder;
pub use id::{CacheId, Id, MatrixId, ProgramId, RopeId, StateId, ValueId, VectorId};
pub use lora::{LoraWeights, LowRank};
pub use op::*;
pub use plan::Plan;
pub use rope::Rope;
pub use store::{Cache, PAGE_TOKENS, PageId, Part, PerStore, State, Store};

use crate::options::Kv;
use crate::quant::Format;

/// The rows of a usual step: enough to use most devices well, and few enough to keep activations small.
pub const STEP_ROWS: usize = 512;

/// Each expert of a matrix is padded with zeros to a multiple of this many rows.
pub const EXPERT_GRAIN: usize = 32;

/// Everything that a back end needs to run a model, except the contents of its matrices.
#[derive(Debug, Clone)]
pub struct Graph {
    pub matrices: Vec<Matrix>,
    pub vectors: Vec<Vec<f32>>,
    pub ropes: Vec<Rope>,
    pub caches: Vec<Cache>,
    pub states: Vec<State>,
    /// The programs share the weights and the activation slots, and may share values.
    pub programs: Vec<Program>,
    pub values: Vec<Shape>,
    /// The most token rows in one step.
    pub max_rows: usize,
    pub kv: Kv,
    /// Activations must stay f32.
    pub exact: bool,
    /// Canaries stand between the slots, on a back end that can check them.
    pub has_guards: bool,
}

#[derive(Debug, Clone)]
pub struct Program {
    pub name: &'static str,
    pub ops: Vec<Op>,
    /// What a step hands back. Each has one row for each of the batch's outputs.
    pub results: Vec<ValueId>,
    /// The result that tokens are picked from, if a shortlist of it may serve.
    pub logits: Option<ValueId>,
    /// The most outputs in one step.
    pub max_outputs: usize,
}

/// Every value is a matrix of f32 whose row count alone varies from step to step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub rows: Rows,
    pub width: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// One for each token of the batch.
    Tokens,
    /// Two or more for each token, which is a frame of audio.
    Samples(usize),
    /// One for each output that the batch asks for.
    Outputs,
}

impl Rows {
    pub fn for_each_token(count: usize) -> Self {
        if count == 1 { Self::Tokens } else { Self::Samples(count) }
    }

    /// The rows of one token, or of one output.
    pub fn each(self) -> usize {
        if let Self::Samples(count) = self { count } else { 1 }
    }

    pub fn count(self, tokens: usize, outputs: usize) -> usize {
        if self == Self::Outputs { outputs } else { tokens * self.each() }
    }
}

/// Weights as `[rows, cols]`: one row for each output feature, or for each entry of a table.
#[derive(Debug, Clone, Copy)]
pub struct Matrix {
    /// Of each expert, without its padding.
    pub rows: usize,
    pub cols: usize,
    pub format: Format,
    /// Rows alternate between gate and up.
    pub gated: bool,
    /// How many such matrices lie one after another. 1 but for a mixture of experts.
    pub experts: usize,
}

impl Matrix {
    pub const fn new(rows: usize, cols: usize, format: Format) -> Self {
        Self { rows, cols, format, gated: false, experts: 1 }
    }

    /// From one expert's first row to the next one's.
    pub fn expert_stride(self) -> usize {
        if self.experts == 1 { self.rows } else { self.rows.next_multiple_of(EXPERT_GRAIN) }
    }

    pub fn stored_rows(self) -> usize {
        self.experts * self.expert_stride()
    }

    pub fn stored_bytes(self) -> u64 {
        self.stored_rows() as u64 * self.format.row_bytes(self.cols) as u64
    }

    /// The width of its product with one row, after the epilogue.
    pub fn output_width(self) -> usize {
        if self.gated { self.rows / 2 } else { self.rows }
    }
}

impl Graph {
    pub fn new(max_rows: usize, kv: Kv, exact: bool) -> Self {
        Self {
            matrices: Vec::new(),
            vectors: Vec::new(),
            ropes: Vec::new(),
            caches: Vec::new(),
            states: Vec::new(),
            programs: Vec::new(),
            values: Vec::new(),
            max_rows,
            kv,
            exact,
            has_guards: false,
        }
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.programs.iter().flat_map(|program| &program.ops)
    }

    /// Each with its program.
    pub fn placed_ops(&self) -> impl Iterator<Item = (&Program, &Op)> {
        self.programs.iter().flat_map(|program| program.ops.iter().map(move |op| (program, op)))
    }

    /// The most rows of this kind in a step of `program`.
    pub fn most(&self, rows: Rows, program: &Program) -> usize {
        rows.count(self.max_rows, program.max_outputs)
    }

    /// The widest window over the caches of [`Store::Window`].
    pub fn window(&self) -> Option<usize> {
        let window = |op: &Op| match op {
            Op::Attention { attention, .. } if self[attention.cache].store == Store::Window => attention.window,
            _ => None,
        };
        self.ops().filter_map(window).max()
    }
}
