//! One model's memory on the CPU, and the walk over a program's ops.

use std::sync::Arc;
use std::time::Instant;

use memmap2::Mmap;

use super::attention::{AttentionOp, AttentionScratch};
use super::blocks::IntegerKernels;
use super::isa::Simd;
use super::latent_attention::{self, LatentAttentionOp};
use super::linear::{LinearOp, LinearScratch, TILE_ROWS};
use super::pages::{Layout, Pages};
use super::recurrent::{self, ConvolveOp, DeltaRuleOp, SelectiveScanOp, UnfoldOp};
use super::slots::Slots;
use super::source::{self, WriteCacheOp};
use super::stages::{Cursor, Paused, Stages};
use super::strips::Strips;
use super::{experts, limits, math};
use crate::backend::{
    Executor, Footprint, Limits, OpProfile, PageReader, Pool, Profile, Progress, RowSource, Slice, StepLimit,
};
use crate::error::Result;
use crate::ir::{Batch, EMBEDDED, Graph, Id, MatrixId, Op, PageId, Part, PerStore, ProgramId, Store, ValueId};
use crate::memory::{self, Arena, SharedArena};

/// Each takes some tens of microseconds.
const ROTATED_ROWS: usize = 32;
const TOUCHED_BYTES: usize = 256 << 10;

pub fn footprint(graph: &Graph, threads: usize) -> Footprint {
    let layout = Layout::new(graph);
    // Biases are held a second time, in lane order.
    let vectors: usize = graph.vectors.iter().map(|vector| 2 * size_of_val(vector.as_slice())).sum();
    let scratch = LinearScratch::footprint(graph) + AttentionScratch::footprint(graph, threads);
    Footprint {
        weights: Strips::footprint(graph) + vectors as u64,
        activations: Slots::footprint(graph) + scratch + Arena::<f32>::footprint(rows_len(graph, threads)),
        page: PerStore::new(|store| Arena::<u8>::footprint(layout.page_bytes[store])),
    }
}

/// Room for a recurrent op's prepared rows, for latent attention, or for a normed row on each thread.
fn rows_len(graph: &Graph, threads: usize) -> usize {
    let norms_aside = |op: &&Op| matches!(op, Op::Norm { accumulate: true, .. } | Op::Modulate { .. });
    let widths = graph.ops().filter(norms_aside).map(|op| graph[op.output()].width);
    recurrent::scratch_len(graph)
        .max(latent_attention::scratch_len(graph, threads))
        .max(threads * widths.max().unwrap_or(0))
}

pub struct CpuExecutor<S> {
    simd: S,
    integers: Arc<dyn IntegerKernels>,
    pool: Arc<Pool>,
    graph: Arc<Graph>,
    strips: Strips,
    pages: Pages,
    slots: Slots,
    linear: LinearScratch,
    attention: AttentionScratch,
    rows: SharedArena<f32>,
    program: ProgramId,
    /// How far the step's preparation has come.
    copies_done: usize,
    rows_rotated: usize,
    cursor: Cursor,
    profile: Option<Profile>,
}

impl<S: Simd> Executor for CpuExecutor<S> {
    fn write_rows(&mut self, matrix: MatrixId, source: &dyn RowSource) -> Result<()> {
        self.strips.write_rows(&self.pool, matrix, source);
        Ok(())
    }

    fn commit_weights(&mut self) -> bool {
        self.strips.commit_page()
    }

    fn packed_weights(&self) -> Option<&[u8]> {
        Some(self.strips.lines().as_flattened())
    }

    fn map_weights(&mut self, packed: Mmap) {
        self.strips.map(packed);
    }

    fn resize(&mut self, store: Store, pages: usize) -> Result<()> {
        self.pages.resize(store, pages)
    }

    fn release_pages(&mut self, store: Store, pages: &[PageId]) -> Result<()> {
        pages.iter().try_for_each(|&page| self.pages.renew(store, page))
    }

    /// New arenas take no memory until they are touched.
    fn release_activations(&mut self) -> Result<()> {
        let graph = &*self.graph;
        let threads = self.pool.threads();
        self.slots = Slots::new(graph)?;
        self.linear = LinearScratch::new(graph)?;
        self.attention = AttentionScratch::new(graph, threads)?;
        self.rows = SharedArena::new(rows_len(graph, threads))?;
        Ok(())
    }

    fn fetch(&mut self, store: Store, pages: &[PageId]) -> Result<Box<dyn PageReader>> {
        Ok(Box::new(self.pages.reader(store, pages)))
    }

    fn write_page(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()> {
        assert_eq!(plain.len(), self.graph.plain_bytes(part));
        self.pages.write_plain(self.graph.store_of(part), part, page, plain);
        Ok(())
    }

    /// A job that arrives waits for the step in flight, so steps are kept short. Weights are read once for each tile of
    /// rows anyway, but an expert gets only its share of a step's rows.
    fn step_limit(&self) -> StepLimit {
        if self.graph.matrices.iter().any(|matrix| matrix.experts > 1) {
            StepLimit::NONE
        } else {
            StepLimit { rows: TILE_ROWS * self.pool.threads(), ..StepLimit::NONE }
        }
    }

    fn begin(&mut self, batch: &Batch) -> Result<Progress> {
        batch.assert_fits(&self.graph, self.pages.sizes());
        self.attention.begin(batch);
        self.program = batch.program;
        self.copies_done = 0;
        self.rows_rotated = 0;
        self.cursor = Cursor::default();
        Ok(Progress::Paused)
    }

    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress> {
        let ops = self.graph[self.program].ops.len();
        let rows = batch.tokens.len();
        loop {
            if let Some(&copy) = batch.copies.get(self.copies_done) {
                self.pages.copy(copy);
                self.copies_done += 1;
            } else if self.rows_rotated < rows {
                let rotated = self.rows_rotated..rows.min(self.rows_rotated + ROTATED_ROWS);
                self.rows_rotated = rotated.end;
                self.attention.prepare_rotations(&self.graph, batch, rotated);
            } else if self.run_timed(batch, slice.deadline).is_err() {
                return Ok(Progress::Paused);
            }
            if self.cursor.op == ops {
                return Ok(Progress::Done);
            }
            if slice.is_over() {
                return Ok(Progress::Paused);
            }
        }
    }

    fn result(&self, index: usize) -> &[f32] {
        // SAFETY: only a step writes to slots, and takes `&mut self`.
        unsafe { self.slots.get(self.program, self.graph[self.program].results[index]).read() }
    }

    fn touch(&mut self, index: usize) -> bool {
        let linear = &mut self.linear;
        let attention = &mut self.attention;
        let floats = [
            &mut self.slots.arena,
            &mut self.rows,
            &mut linear.floats,
            &mut attention.partials,
            &mut attention.workspaces,
        ];
        let arenas =
            floats.into_iter().map(|arena| arena.get_mut().bytes_mut()).chain([linear.blocks.get_mut().bytes_mut()]);
        arenas.flat_map(|bytes| bytes.chunks_mut(TOUCHED_BYTES)).nth(index).map(memory::touch).is_some()
    }

    fn check_guards(&self) -> Result<()> {
        self.slots.check_guards()
    }

    fn start_profile(&mut self) -> Result<()> {
        let [byte_products, nibble_products] = self.integers.limits(&self.pool);
        let bytes = limits::bytes(self.simd, &self.pool, self.strips.lines());
        let float_products = limits::float_products(self.simd, &self.pool);
        self.profile = Some(Profile::new(Limits { bytes, float_products, byte_products, nibble_products }));
        Ok(())
    }

    fn finish_profile(&mut self) -> Vec<OpProfile> {
        self.profile.take().map_or_else(Vec::new, |profile| profile.finish(&self.graph))
    }
}

impl<S: Simd> CpuExecutor<S> {
    pub fn new(simd: S, integers: &Arc<dyn IntegerKernels>, pool: &Arc<Pool>, graph: &Arc<Graph>) -> Result<Self> {
        Ok(Self {
            simd,
            integers: integers.clone(),
            pool: pool.clone(),
            graph: graph.clone(),
            strips: Strips::new(&graph.matrices)?,
            pages: Pages::new(graph),
            slots: Slots::new(graph)?,
            linear: LinearScratch::new(graph)?,
            attention: AttentionScratch::new(graph, pool.threads())?,
            rows: SharedArena::new(rows_len(graph, pool.threads()))?,
            program: Id::new(0),
            copies_done: 0,
            rows_rotated: 0,
            cursor: Cursor::default(),
            profile: None,
        })
    }

    fn run_timed(&mut self, batch: &Batch, deadline: Instant) -> std::result::Result<(), Paused> {
        let op = self.cursor.op;
        let start = self.profile.is_some().then(Instant::now);
        let outcome = self.run_op(batch, deadline);
        if let Some((profile, start)) = self.profile.as_mut().zip(start) {
            profile.record(&self.graph, batch, op, start.elapsed(), outcome.is_ok());
        }
        outcome
    }

    /// Runs the op at the cursor, or what is left of it.
    fn run_op(&mut self, batch: &Batch, deadline: Instant) -> std::result::Result<(), Paused> {
        let _writing = self.pages.exclude_readers();
        let simd = self.simd;
        let graph = &*self.graph;
        let strips = &self.strips;
        let pages = &self.pages;
        let program = self.program;
        let slots = &self.slots;
        let scratch = &self.rows;
        let op = graph[program].ops[self.cursor.op];
        let rows = batch.count(graph[op.output()].rows);
        let width = graph[op.output()].width;
        let output = slots.get(program, op.output());
        // SAFETY: of the slots, an op writes only its output.
        let read = |value: ValueId| unsafe { slots.input(program, value, op.output()) };
        let row_of = |value: ValueId, row: usize| &read(value)[row * graph[value].width..][..graph[value].width];

        let mut stages = Stages::new(&self.pool, &mut self.cursor, deadline);
        // Runs `$body` for each row of the output, compiled for the instruction set.
        macro_rules! for_each_row {
            (|$row:ident, $output:ident, $thread:pat_param| $body:expr) => {
                stages.run_rows(rows, |rows, $thread| {
                    for $row in rows {
                        // SAFETY: each row belongs to one tile.
                        let $output = unsafe { output.part($row * width, width) };
                        simd.enter(
                            #[inline(always)]
                            || $body,
                        );
                    }
                })
            };
        }
        match op {
            Op::Embed { table, scale, .. } => for_each_row!(|row, output, _| {
                if batch.tokens[row] == EMBEDDED {
                    let earlier = batch.tokens[..row].iter().filter(|&&token| token == EMBEDDED).count();
                    output.copy_from_slice(&batch.embedded[earlier * width..][..width]);
                } else {
                    output.fill(0.0);
                    strips.add_row(table, batch.tokens[row] as usize, output);
                    output.iter_mut().for_each(|value| *value *= scale);
                }
            }),
            Op::Given { .. } => {
                for_each_row!(|row, output, _| output.copy_from_slice(&batch.given[row * width..][..width]))
            }
            Op::AddPositions { table, pair_offset, .. } => for_each_row!(|row, output, _| {
                let segment = batch.segment_of(row);
                let offset = if segment.is_second_text(row) { pair_offset } else { 0 };
                strips.add_row(table, segment.position_of(row) + offset, output);
            }),
            Op::Norm { norm, accumulate: false, input, .. } => {
                for_each_row!(|row, output, _| math::normalize(simd, graph, norm, row_of(input, row), output))
            }
            Op::Norm { norm, accumulate: true, factor, input, .. } => for_each_row!(|row, output, thread| {
                // SAFETY: a thread index serves one tile at a time.
                let normed = unsafe { scratch.part(thread * width, width) };
                math::normalize(simd, graph, norm, row_of(input, row), normed);
                math::add_to(output, normed);
                if let Some(factor) = factor.map(|factor| graph[factor][0]) {
                    output.iter_mut().for_each(|sum| *sum *= factor);
                }
            }),
            Op::Modulate { modulation, projected, embeddings, .. } => for_each_row!(|row, output, thread| {
                let first = graph[modulation.first_column][0] as usize;
                // SAFETY: a thread index serves one tile at a time.
                let factors = unsafe { scratch.part(thread * width, width) };
                math::normalize(simd, graph, modulation.norm, &row_of(projected, row)[first..][..width], factors);
                if let Some(embeddings) = embeddings {
                    for (factor, embedding) in factors.iter_mut().zip(&row_of(embeddings, row)[first..]) {
                        *factor += modulation.embedding_scale * embedding;
                    }
                }
                output.iter_mut().zip(factors).for_each(|(value, factor)| *value *= *factor);
            }),
            Op::Reorder { order, input, .. } => for_each_row!(|row, output, _| {
                let input = row_of(input, row);
                output.iter_mut().zip(&graph[order]).for_each(|(value, &col)| *value = input[col as usize]);
            }),
            Op::Reshape { input, .. } => {
                for_each_row!(|row, output, _| output.copy_from_slice(&read(input)[row * width..][..width]))
            }
            Op::Snake { parameters, input, .. } => {
                for_each_row!(|row, output, _| math::snake(simd, &graph[parameters], row_of(input, row), output))
            }
            Op::Unfold { unfolding, input, .. } => {
                UnfoldOp { pages, unfolding, batch, input: read(input), shape: graph[input], output }.run(&mut stages)
            }
            Op::Surround { stride, input, .. } => {
                for_each_row!(|row, output, _| source::surround(batch, read(input), graph[input], row * stride, output))
            }
            Op::WriteCache { cache, .. } => {
                // SAFETY: this op writes no slot.
                let input = unsafe { output.read() };
                WriteCacheOp { simd, graph, pages, cache, batch, input }.run(&mut stages)
            }
            Op::Route { routing, logits, .. } => {
                for_each_row!(|row, routes, _| experts::route(simd, graph, routing, row_of(logits, row), routes))
            }
            Op::Combine { routing, scales, accumulate, routes, chosen, shared, .. } => for_each_row!(|row, sums, _| {
                let scales = scales.map(|scales| &graph[scales][..]);
                let shared = shared.map_or(&[][..], |shared| row_of(shared, row));
                if !accumulate {
                    sums.fill(0.0);
                }
                experts::combine(routing, scales, row_of(routes, row), row_of(chosen, row), shared, sums);
            }),
            Op::Pool { input, .. } => for_each_row!(|row, output, _| {
                let pooled = batch.outputs[row].clone();
                output.fill(0.0);
                pooled.clone().for_each(|row| math::add_to(output, row_of(input, row)));
                output.iter_mut().for_each(|sum| *sum /= pooled.len() as f32);
            }),
            Op::Linear { linear, input, .. } => {
                if let Some(experts) = linear.experts.filter(|_| stages.is_at_start()) {
                    self.linear.group(experts.routing, rows, experts.routes.map(read));
                }
                let scratch = &self.linear;
                let kind = graph[input].rows;
                let input = read(input);
                let integers = &*self.integers;
                let output_stride = width / linear.choices();
                LinearOp { simd, integers, graph, strips, scratch, linear, batch, kind, input, output, output_stride }
                    .run(&mut stages)
            }
            Op::Attention { attention, qkv, .. } => {
                if stages.is_at_start() {
                    self.attention.plan(graph, &attention, graph[qkv].rows, batch, self.pool.threads());
                }
                let op = AttentionOp {
                    simd,
                    graph,
                    pages,
                    scratch: &self.attention,
                    attention,
                    batch,
                    qkv: read(qkv),
                    output,
                };
                op.run(&mut stages)
            }
            Op::LatentAttention { attention, queries, rotated, entries, .. } => {
                let [queries, rotated, entries] = [queries, rotated, entries].map(read);
                let rotations = &self.attention;
                LatentAttentionOp {
                    simd,
                    graph,
                    pages,
                    rotations,
                    scratch,
                    attention,
                    batch,
                    queries,
                    rotated,
                    entries,
                    output,
                }
                .run(&mut stages)
            }
            Op::SelectiveScan { scan, input, gates, .. } => {
                let (input, gates, gates_width) = (read(input), read(gates), graph[gates].width);
                SelectiveScanOp { simd, graph, pages, scratch, scan, batch, input, gates, gates_width, output }
                    .run(&mut stages)
            }
            Op::Convolve { convolution, input, .. } => {
                let (input, input_width) = (read(input), graph[input].width);
                let each = graph[op.output()].rows.each();
                ConvolveOp { simd, graph, pages, convolution, batch, input, input_width, each, output }.run(&mut stages)
            }
            Op::DeltaRule { rule, qkv, gates, .. } => {
                let (qkv, gates, gates_width) = (read(qkv), read(gates), graph[gates].width);
                DeltaRuleOp { simd, graph, pages, scratch, rule, batch, qkv, gates, gates_width, output }
                    .run(&mut stages)
            }
        }?;
        stages.finish_op();
        Ok(())
    }
}
