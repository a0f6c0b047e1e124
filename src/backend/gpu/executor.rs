//! One model on the device: encoding and submitting its steps.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffers::Buffers;
use super::context::Context;
use super::dispatch::Kernel;
use super::features::Features;
use super::half_range::{self, Watched};
use super::low_rank::{GpuAdapter, Woven};
use super::pacer::Pacer;
use super::pipelines::Compilation;
use super::readback::Readback;
use super::shortlist::{self, Parcels};
use super::step::{Step, StepShape};
use super::step_rows::step_rows;
use super::timer::Timer;
use super::waiter::Waiter;
use super::{AdapterKind, Gpu, lower, tiles};
use crate::backend::{Executor, OpProfile, PageReader, Pool, Progress, RowSource, ShortlistedRow, Slice};
use crate::error::{Result, ensure};
use crate::ir::{Batch, Graph, MatrixId, Op, PageId, Part, ProgramId, Rows, Store, ValueId};

pub struct GpuExecutor {
    pool: Arc<Pool>,
    graph: Arc<Graph>,
    buffers: Buffers,
    /// For each matrix, whether its weights must fit an f16.
    narrowed: Vec<bool>,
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
    parcels: Parcels,
    waiter: Waiter,
    step_rows: usize,
    compilers: usize,
    /// What the step waits for before it can be encoded.
    compilation: Option<Compilation>,
    /// The next step compiles those of all steps.
    wants_all_pipelines: bool,
    timer: Option<Timer>,
    context: Arc<Context>,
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

    fn all(&self) -> impl Iterator<Item = &Kernel> {
        self.plain.iter().flat_map(|(kernels, _)| kernels)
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
        let watched = Watched::new(source, self.graph[matrix].format);
        let source: &dyn RowSource = if self.narrowed[matrix.index()] { &watched } else { source };
        context.scoped(|| {
            tiles::write_rows(context, &self.pool, self.graph[matrix], pieces, source);
            // Otherwise the staged copies pile up until the first step.
            context.queue.submit([]);
            Ok(())
        })?;
        watched.check()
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
        self.pacer.as_ref().map_or(usize::MAX, Pacer::row_limit).min(self.step_rows)
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.buffers.stores.sizes);
        assert!(batch.ancestors.is_empty());
        // Adapters add to the logits after the shortlist would be made, and a paced host wants no more submissions.
        let is_shortlisted = batch.shortlisted_outputs == batch.outputs.len()
            && (1..=shortlist::MOST_ROWS).contains(&batch.outputs.len())
            && shortlist::logits(&self.graph, &self.graph[batch.program]).is_some()
            && batch.adapters.is_empty()
            && self.pacer.is_none();
        let shape = self.step.write(&self.graph, batch, is_shortlisted);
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
        // A step that was dropped may have left a compilation running.
        if self.compilation.is_none() {
            self.launch_if_compiled(batch, shape, is_repeat)?;
        }
        Ok(Progress::Waiting)
    }

    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress> {
        let shape = self.shape.expect("a step has begun");
        if let Some(mut compilation) = self.compilation.take() {
            match compilation.poll(slice)? {
                true => self.launch_if_compiled(batch, shape, false)?,
                false => self.compilation = Some(compilation),
            }
            return Ok(Progress::Waiting);
        }
        self.context.clone().scoped(|| {
            let Some((submitted, is_watched)) = &mut self.in_flight else {
                self.submit(shape, None);
                return Ok(Progress::Waiting);
            };
            *is_watched &= slice.may_wait;
            if self.readback.poll(&self.context, self.waiter.slice(*submitted, slice))? == Progress::Waiting {
                return Ok(Progress::Waiting);
            }
            self.waiter.learn(submitted.elapsed());
            match &mut self.pacer {
                Some(pacer) if pacer.timestamps.is_some() => {
                    pacer.learn(self.readback.device_time(&self.context), true)
                }
                Some(pacer) => pacer.learn(submitted.elapsed(), *is_watched),
                None => {}
            }
            if let Some(timer) = self.timer.as_mut().filter(|_| !self.programs.is_woven) {
                timer.record(&self.context, &self.graph, batch)?;
            }
            self.in_flight = None;
            Ok(if self.kernels_left.is_empty() { Progress::Done } else { Progress::Paused })
        })
    }

    fn is_compiling(&self) -> bool {
        self.compilation.is_some()
    }

    fn stop_compiling(&mut self) {
        self.compilation = None;
    }

    #[cfg(test)]
    fn lose_device(&mut self) {
        self.readback.drop_view();
        self.context.device.destroy();
        drop(self.context.device.poll(wgpu::PollType::wait_indefinitely()));
    }

    fn result(&self, index: usize) -> &[f32] {
        self.readback.result(index)
    }

    fn take_shortlisted(&mut self) -> Vec<Arc<dyn ShortlistedRow>> {
        let Some((shape, logits)) = self.shape.and_then(|shape| Some((shape, self.shortlisted(shape)?))) else {
            return Vec::new();
        };
        let lists = self.readback.result(self.graph[shape.program].results.len());
        self.parcels.rows(bytemuck::cast_slice(lists), self.graph[logits].width)
    }

    fn touch(&mut self, _: usize) -> bool {
        (self.wants_all_pipelines, self.encoded_ahead) = (true, None);
        false
    }

    fn start_profile(&mut self) -> Result<()> {
        ensure!(self.pacer.is_none(), Unsupported, "a profile needs whole steps: leave out `gpu_slice_us`");
        (self.timer, self.encoded_ahead) =
            (Some(self.context.scoped(|| Timer::new(&self.context, &self.graph))?), None);
        Ok(())
    }

    fn finish_profile(&mut self) -> Vec<OpProfile> {
        self.encoded_ahead = None;
        self.timer.take().map_or_else(Vec::new, |timer| timer.profile.finish(&self.graph))
    }

    fn take_submission_times(&mut self) -> Vec<Duration> {
        self.pacer.iter_mut().flat_map(|pacer| pacer.times.drain(..)).collect()
    }
}

impl GpuExecutor {
    pub fn new(gpu: &Gpu, features: Features, graph: &Arc<Graph>) -> Result<Self> {
        let context = &gpu.context;
        let mut programs = Programs { plain: Vec::new(), woven: None, is_woven: false };
        for program in &graph.programs {
            let (mut kernels, mut counts) = (Vec::new(), Vec::new());
            for (done, &op) in (1..).zip(&program.ops) {
                let mut dispatches = lower::lower(graph, program, features, gpu.piece_limit(), op)?;
                if done == program.ops.len() {
                    dispatches.extend(shortlist::lower(graph, program));
                }
                counts.push(dispatches.len());
                kernels.extend(dispatches.into_iter().map(|dispatch| Kernel::new(context, dispatch)));
            }
            programs.plain.push((kernels, counts));
        }
        // A failed allocation must be seen before anything uses its buffer.
        let buffers = context.scoped(|| Buffers::new(context, graph, gpu.piece_limit()))?;
        // A driver that can't compile our kernels is found out here, while the model can still go to the CPU.
        let is_due = |kernel: &&Kernel| gpu.compilers == 0 || kernel.dispatch.grid(&StepShape::ONE_ROW).is_some();
        Compilation::finish(context, programs.all().filter(is_due).map(|kernel| &kernel.pipeline), gpu.compilers)?;
        context.scoped(|| {
            Ok(Self {
                context: context.clone(),
                pool: gpu.pool.clone(),
                graph: graph.clone(),
                buffers,
                narrowed: half_range::narrowed_matrices(graph, features),
                programs,
                step: Step::new(lower::attention_tile_rows(graph, &features)),
                shape: None,
                encoded_ahead: None,
                kernels_left: 0..0,
                in_flight: None,
                pacer: gpu.slice.map(|slice| Pacer::new(context, slice)),
                readback: Readback::new(context, graph),
                parcels: Parcels::new(context),
                waiter: Waiter::new(features.kind == AdapterKind::Discrete && gpu.slice.is_none()),
                step_rows: step_rows(graph),
                compilers: gpu.compilers,
                compilation: None,
                wants_all_pipelines: false,
                timer: None,
            })
        })
    }

    /// `None` if the step's pipelines are ready.
    fn compile(&mut self, shape: StepShape) -> Result<Option<Compilation>> {
        let needed =
            self.programs.kernels(shape.program).iter().filter(|kernel| kernel.dispatch.grid(&shape).is_some());
        let mut pipelines: Vec<_> = needed.map(|kernel| kernel.pipeline.clone()).collect();
        if std::mem::take(&mut self.wants_all_pipelines) {
            pipelines.extend(self.programs.all().map(|kernel| kernel.pipeline.clone()));
        }
        Compilation::start(&self.context, pipelines.iter(), self.compilers)
    }

    /// Makes the step's first submission, or else starts compiling what it lacks.
    fn launch_if_compiled(&mut self, batch: &Batch, shape: StepShape, is_repeat: bool) -> Result<()> {
        if self.encoded_ahead.is_none() {
            self.compilation = self.compile(shape)?;
        }
        if self.compilation.is_some() {
            return Ok(());
        }
        self.context.clone().scoped(|| {
            let queue = &self.context.queue;
            queue.write_buffer(&self.buffers.step, 0, bytemuck::cast_slice(&self.step.words));
            if let Op::Given { output } = self.graph[batch.program].ops[0] {
                queue.write_buffer(self.buffers.value(batch.program, output), 0, bytemuck::cast_slice(&batch.given));
            }
            batch.adapters.iter().for_each(|each| GpuAdapter::write_rows(each, queue, &self.graph, batch));
            let copies = (!batch.copies.is_empty()).then(|| self.buffers.stores.copy(&batch.copies));
            self.submit(shape, copies);
            if let Some(logits) = self.shortlisted(shape) {
                let floats = batch.outputs.len() * self.graph[logits].width;
                self.parcels.send(self.buffers.value(shape.program, logits), floats)?;
            }
            if let Some(timer) = self.timer.as_mut().filter(|_| !self.programs.is_woven) {
                timer.fetch(&self.context, self.graph[shape.program].ops.len());
            }
            // Encoding takes nearly as long as a small model's step, so do the next one's while this one runs.
            if is_repeat && self.pacer.is_none() {
                self.encoded_ahead = Some(self.encode(shape, 0..self.kernels_left.end));
            }
            Ok(())
        })
    }

    /// The logits, if such a step reads only the largest.
    fn shortlisted(&self, shape: StepShape) -> Option<ValueId> {
        self.graph[shape.program].logits.filter(|_| shape.is_shortlisted)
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
        let shortlisted = self.shortlisted(shape);
        let (context, buffers, program) = (&self.context, &self.buffers, shape.program);
        let timestamps = self.pacer.as_ref().and_then(|pacer| pacer.timestamps.as_ref());
        let timestamp_writes = timestamps.map(|(query_set, _)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        let mut encoder = context.device.create_command_encoder(&Default::default());
        let is_last = kernels.end == self.programs.kernels(program).len();
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        let timer = self.timer.as_ref().filter(|_| !self.programs.is_woven);
        let runs = timer.map_or(vec![kernels.len()], |_| self.programs.plain[program.index()].1.clone());
        let mut left = &mut self.programs.kernels(program)[kernels];
        timer.inspect(|timer| timer.stamp(&mut pass, 0));
        for (ops, count) in (1..).zip(runs) {
            for Kernel { dispatch, pipeline, bind_group } in left.split_off_mut(..count).expect("the counts add up") {
                let Some([x, y, z]) = dispatch.grid(&shape) else { continue };
                pass.set_pipeline(pipeline.compiled().expect("the step waited for it"));
                pass.set_bind_group(
                    0,
                    &*bind_group.get_or_insert_with(|| buffers.bind(context, program, dispatch)),
                    &[],
                );
                pass.dispatch_workgroups(x, y, z);
            }
            timer.inspect(|timer| timer.stamp(&mut pass, ops));
        }
        drop(pass);
        if let Some((queries, resolved)) = timestamps {
            encoder.resolve_query_set(queries, 0..2, resolved, 0);
        }
        let (results, outputs) = (self.graph[program].results.iter().filter(|_| is_last), shape.count(Rows::Outputs));
        let floats = |result| if shortlisted == Some(result) { 0 } else { outputs * self.graph[result].width };
        let lists = shortlisted.map(|_| (&buffers.scratch, outputs * shortlist::ROW_WORDS));
        let results = results.map(|&result| (buffers.value(program, result), floats(result))).chain(lists);
        self.readback.encode(&mut encoder, timestamps.map(|(_, resolved)| resolved), results);
        encoder.finish()
    }
}
