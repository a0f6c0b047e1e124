//! The CPU back end: repacked weights, one set of kernels for every instruction set, and a pool of threads.

mod attention;
mod isa;
mod linear;
mod math;
mod pages;
mod product;
mod stages;
mod strips;

use std::sync::Arc;
use std::time::Instant;

use attention::{AttentionOp, AttentionScratch};
use half::f16;
use isa::Simd;
use linear::{LinearOp, LinearScratch};
use pages::Pages;
use stages::{Cursor, Paused, Stages};
use strips::Strips;

use super::reference::Reference;
use super::{Device, Executor, Pool, Progress, Slice};
use crate::error::{Result, error};
use crate::ir::{Batch, EMBEDDED, Graph, Id, MatrixId, Op, Plan, ProgramId};
use crate::memory::Arena;
use crate::options::{CpuKernels, Kv};

/// The device for a tier of kernels.
pub fn open(kernels: CpuKernels, pool: &Arc<Pool>) -> Result<Arc<dyn Device>> {
    fn device<S: Simd>(simd: S, pool: &Arc<Pool>) -> Arc<dyn Device> {
        Arc::new(Cpu { simd, pool: pool.clone() })
    }
    let found = match kernels {
        CpuKernels::Auto => {
            let fastest_first = [CpuKernels::Avx512, CpuKernels::Avx2, CpuKernels::Portable];
            fastest_first.into_iter().find_map(|tier| open(tier, pool).ok())
        }
        CpuKernels::Reference => Some(Arc::new(Reference) as _),
        CpuKernels::Portable => Some(device(isa::portable::Portable, pool)),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx2 => isa::avx2::Avx2::detect().map(|simd| device(simd, pool)),
        #[cfg(target_arch = "x86_64")]
        CpuKernels::Avx512 => isa::avx512::Avx512::detect().map(|simd| device(simd, pool)),
        #[cfg(not(target_arch = "x86_64"))]
        CpuKernels::Avx2 | CpuKernels::Avx512 => None,
    };
    found.ok_or_else(|| error!(Unsupported, "this CPU can't run `cpu_kernels` = {}: use auto", kernels.name()))
}

struct Cpu<S> {
    simd: S,
    pool: Arc<Pool>,
}

impl<S: Simd> Device for Cpu<S> {
    fn name(&self) -> String {
        S::NAME.into()
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        let plan = Plan::new(graph);
        Ok(Box::new(CpuExecutor {
            simd: self.simd,
            pool: self.pool.clone(),
            strips: Strips::new(graph)?,
            pages: Pages::new(graph),
            slots: plan.slot_lens.iter().map(|&len| Arena::new(len)).collect::<Result<_>>()?,
            linear: LinearScratch::new(graph)?,
            attention: AttentionScratch::new(graph, self.pool.threads())?,
            program: Id::new(0),
            cursor: Cursor::default(),
            plan,
            graph: graph.clone(),
        }))
    }
}

struct CpuExecutor<S> {
    simd: S,
    pool: Arc<Pool>,
    graph: Arc<Graph>,
    plan: Plan,
    strips: Strips,
    pages: Pages,
    slots: Vec<Arena<f32>>,
    linear: LinearScratch,
    attention: AttentionScratch,
    program: ProgramId,
    cursor: Cursor,
}

impl<S: Simd> Executor for CpuExecutor<S> {
    fn write_rows(&mut self, matrix: MatrixId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.strips.write_rows(&self.pool, matrix, first_row, bytes);
        Ok(())
    }

    fn reserve_pages(&mut self, pages: usize) -> Result<()> {
        self.pages.reserve(pages)
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.pages.len());
        for &copy in &batch.copies {
            self.pages.copy(copy);
        }
        self.attention.begin(&self.graph, batch);
        (self.program, self.cursor) = (batch.program, Cursor::default());
        Ok(Progress::Paused)
    }

    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress> {
        let ops = self.graph[self.program].ops.len();
        loop {
            let finished_op = self.run_op(batch, slice.deadline).is_ok();
            if self.cursor.op == ops {
                return Ok(Progress::Done);
            }
            if !finished_op || Instant::now() >= slice.deadline {
                return Ok(Progress::Paused);
            }
        }
    }

    fn result(&self, index: usize) -> &[f32] {
        &self.slots[self.plan.slot(self.graph[self.program].results[index])]
    }
}

impl<S: Simd> CpuExecutor<S> {
    /// Runs the op at the cursor, or what is left of it.
    fn run_op(&mut self, batch: &Batch, deadline: Instant) -> std::result::Result<(), Paused> {
        let (simd, graph, strips) = (self.simd, &*self.graph, &self.strips);
        let op = graph[self.program].ops[self.cursor.op];
        let (rows, width) = (batch.count(graph[op.output()].rows), graph[op.output()].width);
        let input: &[f32] = op.input().map_or(&[], |input| &self.slots[self.plan.slot(input)]);
        let output = &self.slots[self.plan.slot(op.output())];

        let mut stages = Stages::new(&self.pool, &mut self.cursor, deadline);
        let mut for_each_row = |work: &(dyn Fn(usize, &mut [f32]) + Sync)| {
            stages.run_rows(rows, |rows, _| {
                for row in rows {
                    // SAFETY: each row belongs to one tile, and the plan keeps an op's output apart from its input.
                    work(row, unsafe { output.part(row * width, width) });
                }
            })
        };
        match op {
            Op::Embed { table, .. } => for_each_row(&|row, output| {
                if batch.tokens[row] == EMBEDDED {
                    let earlier = batch.tokens[..row].iter().filter(|&&token| token == EMBEDDED).count();
                    output.copy_from_slice(&batch.embedded[earlier * width..][..width]);
                } else {
                    output.fill(0.0);
                    strips.add_row(table, batch.tokens[row] as usize, output);
                }
            }),
            Op::AddPositions { table, .. } => {
                for_each_row(&|row, output| strips.add_row(table, batch.segment_of(row).position_of(row), output))
            }
            Op::Norm { norm, .. } => for_each_row(&|row, output| {
                simd.enter(
                    #[inline(always)]
                    || math::normalize(simd, graph, norm, &input[row * width..][..width], output),
                );
            }),
            Op::Pool { .. } => for_each_row(&|row, output| {
                let pooled = batch.outputs[row].clone();
                output.fill(0.0);
                for values in input[pooled.start * width..pooled.end * width].chunks(width) {
                    math::add_to(output, values);
                }
                output.iter_mut().for_each(|sum| *sum /= pooled.len() as f32);
            }),
            Op::Linear { linear, .. } => {
                LinearOp { simd, graph, strips, scratch: &self.linear, linear, rows, input, output }.run(&mut stages)
            }
            Op::Attention { attention, .. } => {
                self.attention.plan(graph, &attention, batch, self.pool.threads());
                let (pages, scratch) = (&self.pages, &self.attention);
                let op = AttentionOp { simd, graph, pages, scratch, attention, batch, qkv: input, output };
                match graph.kv {
                    Kv::F16 => op.run::<f16>(&mut stages),
                    Kv::F32 => op.run::<f32>(&mut stages),
                }
            }
        }?;
        stages.finish_op();
        Ok(())
    }
}
