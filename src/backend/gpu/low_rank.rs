//! An adapter on the device: its factors, and the kernels that it adds to each linear op that it changes.
//!
//! The model's own kernels stay as they are. Two more products add the change to their results, for the rows in the
//! adapter's list. Where an activation comes first, the op is taken apart, and its sums wait in the scratch buffer.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use wgpu::Buffer;

use super::context::Context;
use super::dispatch::{Dispatch, Kernel};
use super::lower::adapted;
use super::pipelines::Compilation;
use super::programs::{Lowered, Lowering};
use super::{Gpu, tiles};
use crate::backend::Pool;
use crate::error::Result;
use crate::ir::{Batch, Graph, Linear, LoraWeights, LowRank, Op, ProgramId, Rows, ValueId};

pub struct GpuLora {
    /// By [`change_key`].
    changes: HashMap<[usize; 3], Change>,
    /// The token rows that have this adapter, after their count. Then likewise the outputs.
    rows: Buffer,
    /// What it needs of the model's scratch buffer.
    pub scratch_bytes: usize,
    _context: Arc<Context>,
}

struct Change {
    additions: Vec<Kernel>,
    is_taken_apart: bool,
}

/// Programs may multiply one matrix with different values: one for each token, and another only for the outputs.
fn change_key(linear: Linear, input: ValueId, output: ValueId) -> [usize; 3] {
    [linear.projection.matrix.index(), input.index(), output.index()]
}

impl GpuLora {
    pub fn new(gpu: &Gpu, graph: &Arc<Graph>, changes: &[LowRank]) -> Result<Self> {
        let context = &gpu.context;
        let limit = gpu.piece_limit();
        let pool = Pool::new(1, Default::default())?;
        let rank = changes.iter().map(LowRank::rank).max().unwrap_or(0);
        let matrices = changes.iter().flat_map(|change| &change.factors).map(|&(matrix, _)| matrix);
        context.spare_bytes("the LoRA adapter", matrices.map(tiles::bytes).sum())?;
        let (rows, shrunk, factors) = context.scoped(|| {
            let factors = changes.iter().flat_map(|change| &change.factors);
            let factors: Vec<_> =
                factors.map(|&(matrix, _)| tiles::allocate(context, matrix, limit)).collect::<Result<_>>()?;
            let rows = context.storage("adapter", 4 * 2 * (1 + graph.max_rows))?;
            Ok((rows, context.storage("adapter", 4 * graph.max_rows * rank)?, factors))
        })?;
        let mut lora = Self { changes: HashMap::new(), rows, scratch_bytes: 0, _context: context.clone() };
        let mut taken_apart = Vec::new();
        context.scoped(|| {
            for (change, pieces) in changes.iter().zip(factors.as_chunks::<2>().0) {
                // An errand loads an adapter, even while the runtime is paused and nothing may be submitted.
                for (factor, pieces) in change.factors.iter().zip(pieces) {
                    tiles::write_rows(&mut &context.queue, &pool, factor.0, pieces, factor)?;
                }
                for (program, &whole) in graph.placed_ops() {
                    let Op::Linear { linear, input, output } = whole else { continue };
                    if linear.projection.matrix != change.matrix {
                        continue;
                    }
                    let op = adapted::Op { graph, device: gpu.features, linear, input, output };
                    if op.is_taken_apart() {
                        let floats = graph.most(graph[input].rows, program) * graph[change.matrix].rows;
                        lora.scratch_bytes = lora.scratch_bytes.max(4 * floats);
                        taken_apart.push(whole);
                    }
                    let owning = |([factor, piece], dispatch): ([usize; 2], Dispatch)| {
                        dispatch.owning([&shrunk, &pieces[factor][piece].chunks, &lora.rows])
                    };
                    lora.changes.entry(change_key(linear, input, output)).or_insert_with(|| Change {
                        additions: Kernel::of_each(context, op.additions(change, limit).into_iter().map(owning)),
                        is_taken_apart: op.is_taken_apart(),
                    });
                }
            }
            Ok(())
        })?;
        lora.compile_ahead(gpu, graph, &taken_apart)?;
        Ok(lora)
    }

    /// Compiles what has no slower path, so that no step can fail for a refusal. With no threads it compiles all.
    fn compile_ahead(&self, gpu: &Gpu, graph: &Arc<Graph>, taken_apart: &[Op]) -> Result<()> {
        let lowering = Lowering::new(gpu, gpu.features, graph);
        loop {
            let apart: Vec<_> = taken_apart.iter().map(|&op| lowering.apart(op)).collect::<Result<_>>()?;
            let additions = || self.changes.values().flat_map(|change| &change.additions);
            let due = || {
                apart.iter().flatten().flatten().filter(|kernel| gpu.compilers == 0 || kernel.dispatch.is_essential())
            };
            Compilation::finish(&gpu.context, additions().chain(due()).map(|kernel| &kernel.pipeline), gpu.compilers)?;
            additions().try_for_each(|kernel| kernel.pipeline.check())?;
            if due().all(|kernel| kernel.pipeline.check().is_ok()) {
                return Ok(());
            }
        }
    }

    /// Tells its kernels which rows of this step are theirs.
    pub fn write_rows(lora: &LoraWeights, queue: &wgpu::Queue, graph: &Graph, batch: &Batch) {
        for (index, kind) in [Rows::Tokens, Rows::Outputs].into_iter().enumerate() {
            let runs = batch.adapted_rows(kind, 0..batch.count(kind)).filter(|(_, other)| *other == lora);
            let mut words: Vec<u32> =
                [0].into_iter().chain(runs.flat_map(|(rows, _)| rows)).map(|row| row as u32).collect();
            words[0] = words.len() as u32 - 1;
            let offset = 4 * index * (1 + graph.max_rows);
            queue.write_buffer(&lora.held::<Self>().rows, offset as u64, bytemuck::cast_slice(&words));
        }
    }
}

/// A program's kernels, with those of some adapters among them.
pub struct LoraKernels {
    program: ProgramId,
    loras: Vec<Weak<dyn Any + Send + Sync>>,
    pub kernels: Vec<Kernel>,
}

impl LoraKernels {
    /// `apart` takes the op with an index apart.
    pub fn new(
        graph: &Graph,
        batch: &Batch,
        plain: &Lowered,
        mut apart: impl FnMut(usize) -> Result<[Vec<Kernel>; 2]>,
    ) -> Result<Self> {
        let mut kernels = Vec::new();
        for (index, (op, own)) in graph[batch.program].ops.iter().zip(plain.by_op()).enumerate() {
            let key = match *op {
                Op::Linear { linear, input, output } => Some(change_key(linear, input, output)),
                _ => None,
            };
            let loras = batch.loras.iter().map(LoraWeights::held::<GpuLora>);
            let changes: Vec<_> = loras.filter_map(|lora| lora.changes.get(&key?)).collect();
            let is_taken_apart = changes.first().is_some_and(|change| change.is_taken_apart);
            let [before, after] = if is_taken_apart { apart(index)? } else { [own.to_vec(), Vec::new()] };
            let additions = changes.iter().flat_map(|change| &change.additions).cloned();
            kernels.extend(before.into_iter().chain(additions).chain(after));
        }
        let loras = batch.loras.iter().map(|lora| Arc::downgrade(&lora.0)).collect();
        Ok(Self { program: batch.program, loras, kernels })
    }

    pub fn serves(&self, batch: &Batch) -> bool {
        let is_included = |lora: &LoraWeights| self.loras.iter().any(|own| own.ptr_eq(&Arc::downgrade(&lora.0)));
        self.program == batch.program && self.loras.len() == batch.loras.len() && batch.loras.iter().all(is_included)
    }

    /// Whether the kernels hold the buffers of an adapter that was released.
    pub fn is_stale(&self) -> bool {
        self.loras.iter().any(|lora| lora.strong_count() == 0)
    }
}
