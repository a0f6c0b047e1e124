//! One model on the device: encoding and submitting its steps.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffers::Buffers;
use super::context::Context;
use super::dispatch::Kernel;
use super::low_rank::{GpuAdapter, Woven};
use super::pacer::Pacer;
use super::readback::Readback;
use super::step::{Step, StepShape};
use super::{Gpu, lower, tiles};
use crate::backend::{Executor, PageReader, Pool, Progress, RowSource, Slice};
use crate::error::Result;
use crate::ir::{Batch, Graph, MatrixId, PageId, Part, ProgramId, Rows, Store};

pub struct GpuExecutor {
    context: Arc<Context>,
    pool: Arc<Pool>,
    graph: Arc<Graph>,
    buffers: Buffers,
    programs: Programs,
    step: Step,
    /// Of the latest step.
    shape: Option<StepShape>,
    /// The commands for another step of that shape.
    encoded_ahead: Option<wgpu::CommandBuffer>,
    /// The step's kernels that have not been submitted.
    kernels_left: Range<usize>,
    /// When the submission in flight was made, and whether the host has been waiting for it ever since.
    in_flight: Option<(Instant, bool)>,
    pacer: Option<Pacer>,
    readback: Readback,
}

struct Programs {
    /// Each program's kernels, and how many of them each op has.
    plain: Vec<(Vec<Kernel>, Vec<usize>)>,
    woven: Option<Woven>,
    /// The latest step had adapters.
    is_woven: bool,
}

impl Programs {
    /// Returns whether the batch takes the same kernels as the step before, if it has the same program.
    fn choose(&mut self, graph: &Graph, batch: &Batch) -> bool {
        let was_woven = std::mem::replace(&mut self.is_woven, !batch.adapters.is_empty());
        self.woven.take_if(|woven| woven.is_stale() || self.is_woven && !woven.serves(batch));
        if self.is_woven && self.woven.is_none() {
            let (kernels, counts) = &self.plain[batch.program.index()];
            let mut rest = &kernels[..];
            let own = counts.iter().map(|&count| rest.split_off(..count).expect("the counts add up"));
            self.woven = Some(Woven::new(graph, batch, own));
            return false;
        }
        was_woven == self.is_woven
    }

    fn kernels(&mut self, program: ProgramId) -> &mut [Kernel] {
        match &mut self.woven {
            Some(woven) if self.is_woven => &mut woven.kernels,
            _ => &mut self.plain[program.index()].0,
        }
    }
}

impl Executor for GpuExecutor {
    fn write_rows(&mut self, matrix: MatrixId, source: &dyn RowSource) -> Result<()> {
        let (context, pieces) = (&self.context, &self.buffers.matrices[matrix.index()]);
        context.scoped(|| {
            tiles::write_rows(context, &self.pool, self.graph[matrix], pieces, source);
            // Otherwise the staged copies pile up until the first step.
            context.queue.submit([]);
            Ok(())
        })
    }

    fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        self.buffers.stores.resize(store, pages)?;
        self.drop_bind_groups();
        Ok(())
    }

    fn grown_size(&self, store: Store, needed: usize) -> usize {
        self.buffers.stores.grown_size(store, needed)
    }

    fn fetch(&mut self, store: Store, pages: &[PageId]) -> Result<Box<dyn PageReader>> {
        Ok(Box::new(self.buffers.stores.fetch(store, pages)?))
    }

    fn write_page(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()> {
        self.buffers.stores.write(part, page, plain)
    }

    fn row_limit(&self) -> usize {
        self.pacer.as_ref().map_or(usize::MAX, Pacer::row_limit)
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.buffers.stores.sizes);
        let shape = self.step.write(&self.graph, batch);
        let scratch = batch.adapters.iter().map(|adapter| adapter.held::<GpuAdapter>().scratch_bytes).max();
        if self.buffers.reserve_step(&self.context, size_of_val(self.step.words.as_slice()))? {
            self.drop_bind_groups();
        }
        if self.buffers.reserve_scratch(&self.context, scratch.unwrap_or(0))? {
            self.drop_bind_groups();
        }
        let is_repeat = self.programs.choose(&self.graph, batch) & (self.shape.replace(shape) == Some(shape));
        let kernels = self.programs.kernels(shape.program);
        self.kernels_left = 0..kernels.len();
        if let Some(pacer) = &mut self.pacer {
            pacer.begin(batch.tokens.len(), kernels.iter().map(|kernel| kernel.dispatch.work(&shape, self.step.depth)));
        }
        self.encoded_ahead.take_if(|_| !is_repeat);
        self.context.clone().scoped(|| {
            self.context.queue.write_buffer(&self.buffers.step, 0, bytemuck::cast_slice(&self.step.words));
            batch
                .adapters
                .iter()
                .for_each(|each| GpuAdapter::write_rows(each, &self.context.queue, &self.graph, batch));
            let copies = (!batch.copies.is_empty()).then(|| self.buffers.stores.copy(&batch.copies));
            self.submit(shape, copies);
            // Encoding takes nearly as long as a small model's step, so do the next one's while this one runs.
            if is_repeat && self.pacer.is_none() {
                self.encoded_ahead = Some(self.encode(shape, 0..self.kernels_left.end));
            }
            Ok(Progress::Waiting)
        })
    }

    fn advance(&mut self, _: &Batch, slice: Slice) -> Result<Progress> {
        self.context.clone().scoped(|| {
            let Some((submitted, is_watched)) = &mut self.in_flight else {
                self.submit(self.shape.expect("a step has begun"), None);
                return Ok(Progress::Waiting);
            };
            *is_watched &= slice.may_wait;
            if self.readback.poll(&self.context, slice)? == Progress::Waiting {
                return Ok(Progress::Waiting);
            }
            match &mut self.pacer {
                Some(pacer) if pacer.timestamps.is_some() => {
                    pacer.learn(self.readback.device_time(&self.context), true)
                }
                Some(pacer) => pacer.learn(submitted.elapsed(), *is_watched),
                None => {}
            }
            self.in_flight = None;
            Ok(if self.kernels_left.is_empty() { Progress::Done } else { Progress::Paused })
        })
    }

    fn result(&self, index: usize) -> &[f32] {
        self.readback.result(index)
    }

    fn take_submission_times(&mut self) -> Vec<Duration> {
        self.pacer.iter_mut().flat_map(|pacer| pacer.times.drain(..)).collect()
    }
}

impl GpuExecutor {
    pub fn new(gpu: &Gpu, graph: &Arc<Graph>) -> Result<Self> {
        let context = &gpu.context;
        // A failed allocation must be seen before anything uses its buffer.
        let buffers = context.scoped(|| Buffers::new(context, graph, gpu.piece_limit()))?;
        context.scoped(|| {
            let mut programs = Programs { plain: Vec::new(), woven: None, is_woven: false };
            for program in &graph.programs {
                let (mut kernels, mut counts) = (Vec::new(), Vec::new());
                for &op in &program.ops {
                    let dispatches = lower::lower(graph, &buffers.matrices, op)?;
                    counts.push(dispatches.len());
                    kernels.extend(dispatches.into_iter().map(|dispatch| Kernel::new(context, dispatch)));
                }
                programs.plain.push((kernels, counts));
            }
            Ok(Self {
                context: context.clone(),
                pool: gpu.pool.clone(),
                graph: graph.clone(),
                buffers,
                programs,
                step: Step::default(),
                shape: None,
                encoded_ahead: None,
                kernels_left: 0..0,
                in_flight: None,
                pacer: gpu.slice.map(|slice| Pacer::new(context, slice)),
                readback: Readback::new(context, graph),
            })
        })
    }

    fn drop_bind_groups(&mut self) {
        self.encoded_ahead = None;
        self.programs.woven = None;
        for kernel in self.programs.plain.iter_mut().flat_map(|(kernels, _)| kernels) {
            kernel.bind_group = None;
        }
    }

    /// Submits the rest of the step, or as much of it as the pacer allows.
    fn submit(&mut self, shape: StepShape, first: Option<wgpu::CommandBuffer>) {
        let left = &self.programs.kernels(shape.program)[self.kernels_left.clone()];
        let works = left.iter().map(|kernel| kernel.dispatch.work(&shape, self.step.depth));
        let count = self.pacer.as_mut().map_or(left.len(), |pacer| pacer.take(works));
        let kernels = self.kernels_left.start..self.kernels_left.start + count;
        self.kernels_left.start = kernels.end;
        let commands = self.encoded_ahead.take().unwrap_or_else(|| self.encode(shape, kernels));
        self.readback.submit(&self.context, first.into_iter().chain([commands]));
        self.in_flight = Some((Instant::now(), true));
    }

    fn encode(&mut self, shape: StepShape, kernels: Range<usize>) -> wgpu::CommandBuffer {
        let (context, buffers, program) = (&self.context, &self.buffers, shape.program);
        let timestamps = self.pacer.as_ref().and_then(|pacer| pacer.timestamps.as_ref());
        let timestamp_writes = timestamps.map(|(query_set, _)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        let mut encoder = context.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        let is_last = kernels.end == self.programs.kernels(program).len();
        for Kernel { dispatch, pipeline, bind_group } in &mut self.programs.kernels(program)[kernels] {
            let Some([x, y, z]) = dispatch.grid(&shape) else { continue };
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &*bind_group.get_or_insert_with(|| buffers.bind(context, program, dispatch)), &[]);
            pass.dispatch_workgroups(x, y, z);
        }
        drop(pass);
        if let Some((queries, resolved)) = timestamps {
            encoder.resolve_query_set(queries, 0..2, resolved, 0);
        }
        let (results, outputs) = (self.graph[program].results.iter().filter(|_| is_last), shape.count(Rows::Outputs));
        let results = results.map(|&result| (buffers.value(program, result), outputs * self.graph[result].width));
        self.readback.encode(&mut encoder, timestamps.map(|(_, resolved)| resolved), results);
        encoder.finish()
    }
}
