//! The GPU back end, through wgpu. Weights and KV stay on the device, and a step is one submission.

mod adapters;
mod buffers;
mod context;
mod lower;
mod readback;
mod shader;
mod step;
mod tiles;

use std::sync::Arc;

pub use adapters::{Adapter, AdapterKind, adapters};
use buffers::Buffers;
use context::Context;
use lower::Dispatch;
use readback::Readback;
use step::{Step, StepShape};

use super::{Device, Executor, Pool, Progress, Slice};
use crate::error::{Result, ensure};
use crate::ir::{Batch, Graph, MatrixId, Rows};

pub struct Gpu {
    context: Arc<Context>,
    /// Repacks weights while they load.
    pool: Arc<Pool>,
    /// Larger matrices are split by rows.
    pub(super) part_bytes: usize,
}

impl Gpu {
    /// Opens the `wanted` adapter, or the best.
    pub fn open(wanted: Option<&str>, allow_software: bool, pool: &Arc<Pool>) -> Result<Self> {
        let (Adapter { name, kind }, adapter) = adapters::choose(wanted)?;
        ensure!(allow_software || kind != AdapterKind::Software, NoDevice, "{name} is a software adapter");
        let context = Arc::new(Context::open(name, &adapter)?);
        Ok(Self { part_bytes: context.binding_bytes, context, pool: pool.clone() })
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.context.name.clone()
    }

    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>> {
        let context = &self.context;
        let (buffers, readback) =
            context.scoped(|| Ok((Buffers::new(context, graph, self.part_bytes)?, Readback::new(context, graph)?)))?;
        let mut programs = Vec::new();
        context.scoped(|| {
            for program in &graph.programs {
                let mut kernels = Vec::new();
                for &op in &program.ops {
                    kernels.extend(lower::lower(graph, &buffers.matrices, op)?.into_iter().map(|dispatch| {
                        let pipeline = context.pipeline(dispatch.shader.name, dispatch.shader.source());
                        Kernel { dispatch, pipeline, bind_group: None }
                    }));
                }
                programs.push(kernels);
            }
            Ok(())
        })?;
        let (context, pool, graph) = (context.clone(), self.pool.clone(), graph.clone());
        Ok(Box::new(GpuExecutor {
            context,
            pool,
            graph,
            buffers,
            programs,
            step: Step::default(),
            last_shape: None,
            encoded_ahead: None,
            readback,
        }))
    }
}

struct Kernel {
    dispatch: Dispatch,
    pipeline: wgpu::ComputePipeline,
    /// Built when first needed, and again after a buffer has grown.
    bind_group: Option<wgpu::BindGroup>,
}

struct GpuExecutor {
    context: Arc<Context>,
    pool: Arc<Pool>,
    graph: Arc<Graph>,
    buffers: Buffers,
    programs: Vec<Vec<Kernel>>,
    step: Step,
    last_shape: Option<StepShape>,
    /// The commands for another step of that shape.
    encoded_ahead: Option<wgpu::CommandBuffer>,
    readback: Readback,
}

impl Executor for GpuExecutor {
    fn write_rows(&mut self, matrix: MatrixId, first_row: usize, bytes: &[u8]) -> Result<()> {
        let (context, parts) = (&self.context, &self.buffers.matrices[matrix.index()]);
        context.scoped(|| {
            tiles::write_rows(context, &self.pool, self.graph[matrix], parts, first_row, bytes);
            // Otherwise the staged copies pile up until the first step.
            context.queue.submit([]);
            Ok(())
        })
    }

    fn reserve_pages(&mut self, pages: usize) -> Result<()> {
        if self.buffers.reserve_pages(&self.context, pages)? {
            self.drop_bind_groups();
        }
        Ok(())
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.buffers.pages);
        let shape = self.step.write(&self.graph, batch);
        if self.buffers.reserve_step(&self.context, size_of_val(self.step.words.as_slice()))? {
            self.drop_bind_groups();
        }
        self.context.clone().scoped(|| {
            self.submit(batch, shape);
            Ok(Progress::Waiting)
        })
    }

    fn advance(&mut self, _: &Batch, slice: Slice) -> Result<Progress> {
        self.context.scoped(|| self.readback.poll(&self.context, slice))
    }

    fn result(&self, index: usize) -> &[f32] {
        self.readback.result(index)
    }
}

impl GpuExecutor {
    fn drop_bind_groups(&mut self) {
        self.encoded_ahead = None;
        for kernel in self.programs.iter_mut().flatten() {
            kernel.bind_group = None;
        }
    }

    fn encode(&mut self, shape: StepShape) -> wgpu::CommandBuffer {
        let (context, buffers) = (&self.context, &self.buffers);
        let mut encoder = context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for Kernel { dispatch, pipeline, bind_group } in &mut self.programs[shape.program.index()] {
            let Some([x, y, z]) = dispatch.grid(&shape) else { continue };
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &*bind_group.get_or_insert_with(|| buffers.bind(context, &dispatch.resources)), &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        drop(pass);
        let results = self.graph[shape.program].results.iter();
        let outputs = shape.count(Rows::Outputs);
        self.readback
            .encode(&mut encoder, results.map(|&result| (buffers.value(result), outputs * self.graph[result].width)));
        encoder.finish()
    }

    fn submit(&mut self, batch: &Batch, shape: StepShape) {
        let is_repeat = self.last_shape.replace(shape) == Some(shape);
        let commands = self.encoded_ahead.take().filter(|_| is_repeat).unwrap_or_else(|| self.encode(shape));
        let (context, buffers) = (&self.context, &self.buffers);
        let copies = (!batch.copies.is_empty()).then(|| buffers.copy_pages(context, &batch.copies));
        context.queue.write_buffer(&buffers.step, 0, bytemuck::cast_slice(&self.step.words));
        self.readback.submit(context, copies.into_iter().chain([commands]));

        // Encoding takes nearly as long as a small model's step, so do the next one's while this one runs.
        if is_repeat {
            self.encoded_ahead = Some(self.encode(shape));
        }
    }
}
