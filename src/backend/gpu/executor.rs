//! One model on the device: encoding and submitting its steps.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::buffers::Buffers;
use super::context::Context;
use super::dispatch::Kernel;
use super::features::Features;
use super::half_range::{self, Watched};
use super::in_flight::InFlight;
use super::late_rows::RowTransfers;
use super::low_rank::GpuLora;
use super::pacer::Pacer;
use super::pipelines::Compilation;
use super::programs::{Lowering, Programs};
use super::readback::Readback;
use super::step::{Step, StepShape};
use super::timer::Timer;
use super::uploads::{self, Uploads};
use super::waiter::Waiter;
use super::{AdapterKind, Gpu, parts, shortlist, tiles};
use crate::backend::{
    Executor, OpProfile, PageReader, Pool, Progress, RowSource, ShortlistedRow, Slice, StepLimit, TableRows,
};
use crate::error::{Error, Result, ensure};
use crate::ir::{Batch, Graph, MatrixId, PageId, Part, Rows, Store, ValueId};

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
    /// The commands for another step of that shape, and the depth at which the pacer found them short enough.
    encoded_ahead: Option<(wgpu::CommandBuffer, usize)>,
    /// The step's kernels that have not been submitted.
    kernels_left: Range<usize>,
    in_flight: Option<InFlight>,
    pacer: Pacer,
    readback: Readback,
    transfers: RowTransfers,
    /// Made by the first step that has many of a table's rows.
    uploads: Option<Uploads>,
    waiter: Waiter,
    compilers: usize,
    /// What the step waits for before it can be encoded.
    compilation: Option<Compilation>,
    /// The next step compiles those of all steps.
    wants_all_pipelines: bool,
    timer: Option<Timer>,
    context: Arc<Context>,
}

impl Executor for GpuExecutor {
    fn write_rows(&mut self, matrix: MatrixId, source: &dyn RowSource) -> Result<()> {
        let context = &self.context;
        let pieces = &self.buffers.matrices[matrix.index()];
        let watched = Watched::new(source, self.graph[matrix].format);
        let source: &dyn RowSource = if self.narrowed[matrix.index()] { &watched } else { source };
        context.scoped(|| {
            context.stage(|copies| tiles::write_rows(copies, &self.pool, self.graph[matrix], pieces, source))
        })?;
        if watched.overflows() {
            self.narrowed[matrix.index()] = false;
            self.programs.avoid_narrowing(matrix)?;
            self.programs.compile_ahead(self.compilers)?;
        }
        Ok(())
    }

    fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        self.buffers.stores.resize(store, pages)?;
        self.drop_bind_groups();
        Ok(())
    }

    fn release_activations(&mut self) -> Result<()> {
        self.uploads = None;
        self.transfers.release();
        Ok(())
    }

    fn grown_size(&self, store: Store, needed: usize) -> Result<usize> {
        self.buffers.stores.grown_size(store, needed)
    }

    fn fetch(&mut self, store: Store, pages: &[PageId]) -> Result<Box<dyn PageReader>> {
        Ok(Box::new(self.buffers.stores.fetch(store, pages)?))
    }

    fn write_page(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()> {
        self.buffers.stores.write(part, page, plain)
    }

    fn step_limit(&self) -> StepLimit {
        let limit = self.programs.step_limit;
        StepLimit { rows: limit.rows.min(self.pacer.row_limit()), ..limit }
    }

    fn take_table_rows(
        &mut self,
        table: TableRows<'_>,
        batch: &mut Batch,
        next: usize,
        slice: Slice,
        pool: &Pool,
    ) -> Result<usize> {
        let rows = batch.tokens.len();
        if rows < uploads::LEAST_ROWS {
            return table.give(batch, next, slice, pool);
        }
        let context = &self.context;
        let uploads = self.uploads.get_or_insert_with(|| Uploads::new(table.cols, self.graph.max_rows, pool));
        context.scoped(|| {
            let next = uploads.write(context, pool, table, &batch.tokens, next..rows, slice)?;
            batch.is_given_ahead = next == rows;
            if next < rows {
                let target = self.buffers.given(&self.graph, batch.program).expect("the program takes the rows");
                uploads.send_full(context, target, next);
            }
            Ok(next)
        })
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.buffers.stores.sizes);
        assert!(batch.ancestors.is_empty());
        let (shape, is_repeat) = self.prepare(batch)?;
        if self.encoded_ahead.is_none() {
            // A step that was dropped may have left a compilation running.
            if self.compilation.is_none() {
                self.compilation = self.compile(shape)?;
            }
            if self.compilation.is_some() {
                return Ok(Progress::Waiting);
            }
            if self.programs.avoid_refused()? {
                return self.begin_again(batch);
            }
            self.wants_all_pipelines = false;
        }
        self.context.clone().scoped(|| self.launch(batch, shape, is_repeat))?;
        Ok(Progress::Waiting)
    }

    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress> {
        let shape = self.shape.expect("a step has begun");
        if let Some(mut compilation) = self.compilation.take() {
            if compilation.poll(slice)? {
                return self.begin_again(batch);
            }
            self.compilation = Some(compilation);
            return Ok(Progress::Waiting);
        }
        self.context.clone().scoped(|| {
            let Some(in_flight) = &mut self.in_flight else {
                self.submit(shape, None)?;
                return Ok(Progress::Waiting);
            };
            if self.readback.poll(&self.context, self.waiter.slice(in_flight.submitted, slice))? == Progress::Waiting {
                in_flight.note_unfinished(slice);
                return Ok(Progress::Waiting);
            }
            self.waiter.learn(in_flight.submitted.elapsed());
            let on_device = self.pacer.timestamps.as_ref().and_then(|_| self.readback.device_time(&self.context));
            self.pacer.learn(in_flight.time(slice, on_device));
            self.in_flight = None;
            if !self.kernels_left.is_empty() {
                return Ok(Progress::Paused);
            }
            if let Some(timer) = step_timer(&mut self.timer, &self.programs) {
                timer.record(&self.context, &self.graph, batch)?;
            }
            Ok(Progress::Done)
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
        self.transfers.rows(bytemuck::cast_slice(lists), self.graph[logits].width)
    }

    fn touch(&mut self, _: usize) -> bool {
        self.wants_all_pipelines = true;
        self.encoded_ahead = None;
        false
    }

    fn start_profile(&mut self) -> Result<()> {
        ensure!(!self.pacer.is_sliced, Unsupported, "a profile needs whole steps: leave out `gpu_slice_us`");
        self.timer = Some(self.context.scoped(|| Timer::new(&self.context, &self.graph))?);
        self.encoded_ahead = None;
        Ok(())
    }

    fn finish_profile(&mut self) -> Vec<OpProfile> {
        self.encoded_ahead = None;
        self.timer.take().map_or_else(Vec::new, |timer| timer.profile.finish(&self.graph))
    }

    fn take_submission_times(&mut self) -> Vec<Duration> {
        self.pacer.times.drain(..).collect()
    }
}

impl GpuExecutor {
    pub fn new(gpu: &Gpu, features: Features, graph: &Arc<Graph>) -> Result<Self> {
        let context = &gpu.context;
        let mut programs = Programs::new(Lowering::new(gpu, features, graph))?;
        // A failed allocation must be seen before anything uses its buffer.
        let buffers = context.scoped(|| Buffers::new(context, graph, gpu.piece_limit()))?;
        // A driver that can't compile our kernels is found out here, while the model can still go to the CPU.
        programs.compile_ahead(gpu.compilers)?;
        context.scoped(|| {
            Ok(Self {
                context: context.clone(),
                pool: gpu.pool.clone(),
                graph: graph.clone(),
                buffers,
                narrowed: half_range::narrowed_matrices(graph, features),
                programs,
                step: Step::default(),
                shape: None,
                encoded_ahead: None,
                kernels_left: 0..0,
                in_flight: None,
                pacer: Pacer::new(context, gpu.slice),
                readback: Readback::new(context, graph),
                transfers: RowTransfers::new(gpu, features.kind),
                uploads: None,
                waiter: Waiter::new(features.kind == AdapterKind::Discrete && gpu.slice.is_none()),
                compilers: gpu.compilers,
                compilation: None,
                wants_all_pipelines: false,
                timer: None,
            })
        })
    }

    /// Why an op has left its fastest path, if the driver made one do so.
    pub fn refusal(&self) -> Option<Error> {
        self.programs.refusal.clone()
    }

    /// Writes the step and chooses its kernels. Returns its shape, and whether the last step had the same commands.
    fn prepare(&mut self, batch: &Batch) -> Result<(StepShape, bool)> {
        // Adapters add to the logits after the shortlist would be made, and a paced host wants no more submissions.
        let is_shortlisted = batch.shortlisted_outputs == batch.outputs.len()
            && (1..=shortlist::MOST_ROWS).contains(&batch.outputs.len())
            && self.programs.plain(batch.program).has_shortlist
            && batch.loras.is_empty()
            && !self.pacer.is_sliced;
        let shape = self.step.write(&self.graph, batch, self.programs.attention_tiles, is_shortlisted, &self.pool);
        let scratch = batch.loras.iter().map(|lora| lora.held::<GpuLora>().scratch_bytes).max();
        if self.buffers.reserve_step(&self.context, size_of_val(self.step.words.as_slice()))? {
            self.drop_bind_groups();
        }
        if self.buffers.reserve_scratch(&self.context, scratch.unwrap_or(0))? {
            self.drop_bind_groups();
        }
        let last_shape = self.shape.take();
        let encoded_ahead = self.encoded_ahead.take();
        let is_repeat = self.programs.choose(batch)? && last_shape == Some(shape);
        self.shape = Some(shape);

        let kernels = self.programs.kernels(shape.program);
        let depth = self.step.depth;
        self.kernels_left = 0..kernels.len();
        self.pacer.begin(batch.tokens.len(), kernels.iter().map(|kernel| kernel.dispatch.work(&shape, depth)));
        let is_short =
            |&(_, paced_at): &(_, usize)| self.pacer.may_repeat(depth.max(paced_at) as f64 / paced_at as f64);
        self.encoded_ahead = encoded_ahead.filter(|ahead| is_repeat && is_short(ahead));
        Ok((shape, is_repeat))
    }

    /// After a step's kernels have changed, or been compiled.
    fn begin_again(&mut self, batch: &Batch) -> Result<Progress> {
        self.shape = None;
        self.begin(batch)
    }

    /// `None` if the driver has seen all of the step's pipelines.
    fn compile(&mut self, shape: StepShape) -> Result<Option<Compilation>> {
        let needed =
            self.programs.kernels(shape.program).iter().filter(|kernel| kernel.dispatch.grid(&shape).is_some());
        let mut pipelines: Vec<_> = needed.map(|kernel| kernel.pipeline.clone()).collect();
        if self.wants_all_pipelines {
            pipelines.extend(self.programs.all().map(|kernel| kernel.pipeline.clone()));
        }
        Compilation::start(&self.context, pipelines.iter(), self.compilers)
    }

    /// Makes the step's first submission.
    fn launch(&mut self, batch: &Batch, shape: StepShape, is_repeat: bool) -> Result<()> {
        self.transfers.make_way(shape);
        let queue = &self.context.queue;
        queue.write_buffer(&self.buffers.step, 0, bytemuck::cast_slice(&self.step.words));
        batch.loras.iter().for_each(|each| GpuLora::write_rows(each, queue, &self.graph, batch));
        let mut copies = (!batch.copies.is_empty()).then(|| self.buffers.stores.copy(&batch.copies));
        match self.buffers.given(&self.graph, batch.program) {
            Some(target) if batch.is_given_ahead => {
                let encoder = copies.get_or_insert_with(|| self.context.encoder());
                self.uploads.as_mut().expect("it has the rows").encode(encoder, target, batch.tokens.len());
            }
            Some(target) => queue.write_buffer(target, 0, bytemuck::cast_slice(&batch.given)),
            None => {}
        }
        let paced_at = self.encoded_ahead.as_ref().map_or(self.step.depth, |&(_, depth)| depth);
        self.submit(shape, copies)?;
        self.uploads.iter_mut().for_each(Uploads::map_again);
        // Encoding takes nearly as long as a small model's step, so do the next one's while this one runs.
        if is_repeat && self.kernels_left.is_empty() && !self.pacer.is_sliced {
            self.encoded_ahead = Some((self.encode(shape, 0..self.kernels_left.end), paced_at));
        }
        Ok(())
    }

    /// The logits, if such a step reads only the largest.
    fn shortlisted(&self, shape: StepShape) -> Option<ValueId> {
        self.graph[shape.program].logits.filter(|_| shape.is_shortlisted)
    }

    fn drop_bind_groups(&mut self) {
        self.encoded_ahead = None;
        self.programs.drop_bind_groups();
    }

    /// Submits the rest of the step, or as much of it as the pacer allows.
    fn submit(&mut self, shape: StepShape, mut copies: Option<wgpu::CommandEncoder>) -> Result<()> {
        let Range { start, mut end } = self.kernels_left;
        let mut in_flight = None;
        let commands = self.encoded_ahead.take().map(|(commands, _)| commands).unwrap_or_else(|| {
            let left = &self.programs.kernels(shape.program)[start..];
            end = start + self.pacer.take(left.iter().map(|kernel| kernel.dispatch.work(&shape, self.step.depth)));
            // Timestamps would count the gaps between parts.
            let is_timed = self.pacer.is_sliced || self.timer.is_some();
            let runs = left[..end - start].iter().map(|kernel| kernel.dispatch.grid(&shape).is_some());
            let mut next = start;
            for part_end in if is_timed { Vec::new() } else { parts::ends(runs) } {
                let part = self.encode_pass(shape, next..start + part_end).finish();
                in_flight.get_or_insert_with(InFlight::from_now);
                self.context.receipts().submit(&self.context.queue, copies.take(), [part]);
                next = start + part_end;
            }
            self.encode(shape, next..end)
        });
        self.kernels_left.start = end;
        self.in_flight = Some(in_flight.unwrap_or_else(InFlight::from_now));
        self.readback.submit(&self.context, copies, commands);
        if !self.kernels_left.is_empty() {
            return Ok(());
        }
        if let Some(logits) = self.shortlisted(shape) {
            self.transfers.send(shape, self.buffers.value(shape.program, logits), self.graph[logits].width)?;
        }
        if let Some(timer) = step_timer(&mut self.timer, &self.programs) {
            timer.fetch(&self.context, self.graph[shape.program].ops.len());
        }
        Ok(())
    }

    /// Runs some kernels, and signs.
    fn encode_pass(&mut self, shape: StepShape, kernels: Range<usize>) -> wgpu::CommandEncoder {
        let context = &self.context;
        let buffers = &self.buffers;
        let program = shape.program;
        let timestamps = self.pacer.timestamps.as_ref();
        let timestamp_writes = timestamps.map(|(query_set, _)| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: Some(0),
            end_of_pass_write_index: Some(1),
        });
        let mut encoder = context.encoder();
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        let timer = step_timer(&mut self.timer, &self.programs).map(|timer| &*timer);
        let op_ends = timer.map_or_else(Vec::new, |_| self.programs.plain(program).ends.clone());
        let stamp = |pass: &mut wgpu::ComputePass<'_>, kernels_done| {
            timer.inspect(|timer| timer.stamp(pass, &op_ends, kernels_done))
        };
        if kernels.start == 0 {
            stamp(&mut pass, 0);
        }
        for (done, kernel) in (kernels.start + 1..).zip(&mut self.programs.kernels(program)[kernels]) {
            let Kernel { dispatch, pipeline, bind_group } = kernel;
            if let Some([x, y, z]) = dispatch.grid(&shape) {
                pass.set_pipeline(pipeline.compiled().expect("the step waited for it"));
                pass.set_bind_group(
                    0,
                    &*bind_group.get_or_insert_with(|| buffers.bind(context, program, dispatch)),
                    &[],
                );
                pass.dispatch_workgroups(x, y, z);
            }
            stamp(&mut pass, done);
        }
        context.receipts().sign(&mut pass);
        drop(pass);
        encoder
    }

    /// Also brings back what the host waits for: the receipt, and after the last kernel the results.
    fn encode(&mut self, shape: StepShape, kernels: Range<usize>) -> wgpu::CommandBuffer {
        let program = shape.program;
        let is_last = kernels.end == self.programs.kernels(program).len();
        let shortlisted = self.shortlisted(shape);
        let mut encoder = self.encode_pass(shape, kernels);
        let Self { context, buffers, .. } = self;
        let timestamps = self.pacer.timestamps.as_ref();
        if let Some((queries, resolved)) = timestamps {
            encoder.resolve_query_set(queries, 0..2, resolved, 0);
        }
        let results = self.graph[program].results.iter().filter(|_| is_last);
        let outputs = shape.count(Rows::Outputs);
        let floats = |result| if shortlisted == Some(result) { 0 } else { outputs * self.graph[result].width };
        let lists = shortlisted.filter(|_| is_last).map(|_| (&buffers.scratch, outputs * shortlist::ROW_WORDS));
        let results = results.map(|&result| (buffers.value(program, result), floats(result))).chain(lists);
        self.readback.encode(context, &mut encoder, timestamps.map(|(_, resolved)| resolved), results);
        encoder.finish()
    }
}

/// The profile's timer, unless the step has adapters: only the plain kernels are known by their ops.
fn step_timer<'a>(timer: &'a mut Option<Timer>, programs: &Programs) -> Option<&'a mut Timer> {
    timer.as_mut().filter(|_| !programs.has_loras)
}
