//! The linear op: normalise and perhaps quantise the inputs, multiply strip by strip, apply the epilogue.

use std::ops::Range;

use super::blocks::{self, InputBlock, IntegerKernels};
use super::experts::Groups;
use super::isa::{LANES, Simd};
use super::low_rank::{Change, CpuLora};
use super::math::{activate, gate, load_some, normalize, store_some};
use super::product::{Inputs, Sums, next_tile_rows};
use super::stages::{MEMORY_BOUND_ROWS, Paused, Stages, TILE_PRODUCTS, even_part, tapered_part};
use super::strips::{STRIP, Strip, Strips, lane_of};
use crate::error::Result;
use crate::ir::{Batch, Epilogue, Graph, Linear, Matrix, Op, Routing, Rows};
use crate::memory::{Arena, Shared, SharedArena};
use crate::quant::{BLOCK, Layout};

/// The most input rows in a tile: a multiple of every register tile's height.
pub const TILE_ROWS: usize = 96;

/// A thread has several parts, so that a faster or freer core can take more than its share.
const PARTS_PER_THREAD: usize = 3;

/// The most strips that one row is multiplied with at a time.
const STREAMS: usize = 4;

/// Floats so far apart share a set of the first-level cache.
const CACHE_WAY_FLOATS: usize = 1024;

pub struct LinearScratch {
    pub floats: SharedArena<f32>,
    pub blocks: SharedArena<InputBlock>,
    /// By vector id: the vectors that serve as biases, in lane order.
    biases: Vec<Vec<Sums>>,
    groups: Groups,
}

/// The most that any linear op of a graph needs.
#[derive(Default)]
struct Sizes {
    floats: usize,
    blocks: usize,
    choices: usize,
    experts: usize,
}

impl Sizes {
    fn of(graph: &Graph) -> Self {
        let mut most = Self::default();
        for (program, op) in graph.placed_ops() {
            let Op::Linear { linear, input, .. } = *op else { continue };
            let matrix = graph[linear.projection.matrix];
            let mut rows = graph.most(graph[input].rows, program);
            if let Some(experts) = linear.experts {
                rows *= experts.routing.choices;
                (most.choices, most.experts) = (most.choices.max(rows), most.experts.max(matrix.experts));
            }
            if copies_input(graph, linear) {
                most.floats = most.floats.max(rows * float_stride(matrix));
            }
            if integer_layout(graph, matrix).is_some() {
                most.blocks = most.blocks.max(rows * matrix.cols.div_ceil(BLOCK));
            }
        }
        most
    }
}

impl LinearScratch {
    pub fn footprint(graph: &Graph) -> u64 {
        let Sizes { floats, blocks, choices, experts } = Sizes::of(graph);
        Arena::<f32>::footprint(floats) + Arena::<InputBlock>::footprint(blocks) + (28 * choices + 8 * experts) as u64
    }

    pub fn new(graph: &Graph) -> Result<Self> {
        let mut biases = vec![Vec::new(); graph.vectors.len()];
        for op in graph.ops() {
            let Op::Linear { linear: Linear { projection, .. }, .. } = *op else { continue };
            let (matrix, Some(bias)) = (graph[projection.matrix], projection.bias) else { continue };
            let mut strips = vec![[0.0; STRIP]; matrix.stored_rows().div_ceil(STRIP)];
            for (row, &value) in graph[bias].iter().enumerate() {
                strips[row / STRIP][lane_of(row, matrix.gated)] = value;
            }
            biases[bias.index()] = strips;
        }
        let Sizes { floats, blocks, choices, experts } = Sizes::of(graph);
        let groups = Groups::with_room(choices, experts);
        Ok(Self { floats: SharedArena::new(floats)?, blocks: SharedArena::new(blocks)?, biases, groups })
    }

    /// Call before an op with experts.
    pub fn group(&mut self, routing: Routing, rows: usize, routes: Option<&[f32]>) {
        self.groups.sort(routing, rows, routes, TILE_ROWS);
    }
}

/// The weights' layout, if the product runs on integers.
#[inline(always)]
fn integer_layout(graph: &Graph, matrix: Matrix) -> Option<Layout> {
    matrix.format.layout().filter(|_| !graph.exact)
}

/// Whether rows pass through the scratch as floats. Without a norm, only those that would compete for cache sets do, and
/// those of experts, which are put in order.
#[inline(always)]
fn copies_input(graph: &Graph, linear: Linear) -> bool {
    let matrix = graph[linear.projection.matrix];
    let is_awkward = linear.experts.is_some() || matrix.cols.is_multiple_of(CACHE_WAY_FLOATS);
    linear.norm.is_some() || is_awkward && integer_layout(graph, matrix).is_none()
}

/// An odd number of cache lines, so that the rows of a tile don't compete for the same cache sets.
fn float_stride(matrix: Matrix) -> usize {
    (matrix.cols.div_ceil(LANES) | 1) * LANES
}

pub struct LinearOp<'a, S> {
    pub simd: S,
    pub integers: &'a dyn IntegerKernels,
    pub graph: &'a Graph,
    pub strips: &'a Strips,
    pub scratch: &'a LinearScratch,
    pub linear: Linear,
    pub batch: &'a Batch,
    /// Of the input's rows.
    pub kind: Rows,
    pub input: &'a [f32],
    pub output: Shared<'a, f32>,
    /// From one row of results to the next.
    pub output_stride: usize,
}

/// A row here is a row of the scratch. With experts there is one for each choice, in the order of the groups.
impl<S: Simd> LinearOp<'_, S> {
    pub fn run(&self, stages: &mut Stages<'_>) -> std::result::Result<(), Paused> {
        let groups = self.linear.experts.map(|_| &self.scratch.groups);
        let rows = groups.map_or(self.batch.count(self.kind), |groups| groups.order.len());
        let is_ready = !copies_input(self.graph, self.linear)
            && integer_layout(self.graph, self.matrix()).is_none()
            && self.batch.loras.is_empty();
        stages.run_rows(if is_ready { 0 } else { rows }, |rows, _| {
            self.simd.enter(
                #[inline(always)]
                || self.prepare(rows.clone()),
            );
            self.shrink(rows);
        })?;

        let matrix = self.matrix();
        let threads = stages.threads();
        let runs = groups.map_or(rows.div_ceil(TILE_ROWS), |groups| groups.runs.len());
        let run_rows = groups.map_or(rows, |_| rows.div_ceil(runs)).clamp(MEMORY_BOUND_ROWS, TILE_ROWS);
        let strips = matrix.rows.div_ceil(STRIP);
        let products = matrix.rows * matrix.cols * run_rows;
        let fewest =
            products.div_ceil(TILE_PRODUCTS).min(strips.div_ceil(self.strips_at_once(rows.div_ceil(runs.max(1)))));
        let wanted = PARTS_PER_THREAD * threads;
        // The first of tapered parts is twice the mean, and must still be short.
        let strip_parts = fewest.max(wanted).min(strips);
        let part = if 2 * fewest <= wanted { tapered_part } else { even_part };
        stages.run(runs * strip_parts, |tile, _| {
            let run = tile / strip_parts;
            let (expert, rows) = match groups {
                Some(groups) => groups.runs[run].clone(),
                None => (0, run * TILE_ROWS..rows.min((run + 1) * TILE_ROWS)),
            };
            self.simd.enter(
                #[inline(always)]
                || self.multiply(expert, rows, part(strips, strip_parts, tile % strip_parts)),
            );
        })
    }

    #[inline(always)]
    fn matrix(&self) -> Matrix {
        self.graph[self.linear.projection.matrix]
    }

    #[inline(always)]
    fn strips_at_once(&self, rows: usize) -> usize {
        if rows == 1 && integer_layout(self.graph, self.matrix()).is_some() { STREAMS } else { 1 }
    }

    /// A row's place in the input, and in the output.
    #[inline(always)]
    fn places(&self, row: usize) -> (usize, usize) {
        let Some(experts) = self.linear.experts else { return (row, row) };
        let choice = self.scratch.groups.order[row] as usize;
        (if experts.own_inputs { choice } else { choice / experts.routing.choices }, choice)
    }

    #[inline(always)]
    fn prepare(&self, rows: Range<usize>) {
        let matrix = self.matrix();
        let layout = integer_layout(self.graph, self.matrix());
        let cols = matrix.cols;
        let blocks = matrix.cols.div_ceil(BLOCK);
        for row in rows {
            let mut input = &self.input[self.places(row).0 * cols..][..cols];
            if copies_input(self.graph, self.linear) {
                // SAFETY: in this stage only the tile that owns a row touches that row's scratch.
                let floats = unsafe { self.scratch.floats.part(row * float_stride(matrix), cols) };
                match self.linear.norm {
                    Some(norm) => normalize(self.simd, self.graph, norm, input, floats),
                    None => floats.copy_from_slice(input),
                }
                input = floats;
            }
            if let Some(layout) = layout {
                // SAFETY: likewise.
                self.integers.quantize(input, layout, unsafe { self.scratch.blocks.part(row * blocks, blocks) });
            }
        }
    }

    /// The runs among `rows` whose adapters change this matrix.
    fn changes(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, Change<'_>)> {
        let runs = self.batch.adapted_rows(self.kind, if self.linear.experts.is_some() { 0..0 } else { rows });
        runs.filter_map(|(rows, lora)| Some((rows, lora.held::<CpuLora>().change(self.linear.projection.matrix)?)))
    }

    /// The first half of the adapters' products, for rows that were just prepared.
    fn shrink(&self, rows: Range<usize>) {
        let matrix = self.matrix();
        for (rows, change) in self.changes(rows) {
            let inputs = match self.linear.norm {
                None => Inputs { data: self.input, stride: matrix.cols }.skip(rows.start, 0),
                Some(_) => {
                    let stride = float_stride(matrix);
                    // SAFETY: this tile owns these rows of the scratch.
                    let data = unsafe { self.scratch.floats.read(rows.start * stride, rows.len() * stride) };
                    Inputs { data, stride }
                }
            };
            // SAFETY: and of the adapter.
            unsafe { change.shrink(self.simd, inputs, rows) };
        }
    }

    #[inline(always)]
    fn multiply(&self, expert: usize, rows: Range<usize>, strips: Range<usize>) {
        let simd = self.simd;
        let matrix = self.matrix();
        let projection = self.linear.projection;
        let (float_row, block_row) =
            if integer_layout(self.graph, matrix).is_some() { (0, rows.start) } else { (rows.start, 0) };
        // SAFETY: only the stage before writes to the scratch.
        let (floats, blocks) = unsafe { (self.scratch.floats.all().read(), self.scratch.blocks.all().read()) };
        let floats = match copies_input(self.graph, self.linear) {
            true => Inputs { data: floats, stride: float_stride(matrix) },
            false => Inputs { data: self.input, stride: matrix.cols },
        };
        let floats = floats.skip(float_row, 0);
        let blocks = Inputs { data: blocks, stride: matrix.cols.div_ceil(BLOCK) }.skip(block_row, 0);
        let first_strip = expert * matrix.expert_stride() / STRIP;

        let mut room = AlignedSums::new();
        let mut rest = strips;
        while !rest.is_empty() {
            let strips = rest.start..rest.start + next_tile_rows(rest.len(), self.strips_at_once(rows.len()));
            rest.start = strips.end;
            let stored = first_strip + strips.start..first_strip + strips.end;
            let bias =
                |strip: usize| projection.bias.map_or([0.0; STRIP], |bias| self.scratch.biases[bias.index()][strip]);
            let sums = room.filled(rows.len(), stored.clone().map(bias));
            match (self.strips.strip(projection.matrix, stored.start), self.graph.exact) {
                (Strip::Blocks(layout, _), false) if rows.len() == 1 => {
                    self.integers.add_strips(layout, self.strips.lines_of(projection.matrix, stored), blocks.data, sums)
                }
                (Strip::Blocks(layout, strip), false) => self.integers.add_blocks(layout, strip, blocks, sums),
                (Strip::Blocks(layout, strip), true) => {
                    blocks::add_dequantized(simd, layout, strip, matrix.cols, floats, sums)
                }
                (strip, _) => strip.add(simd, floats, sums),
            }
            for (strip, sums) in strips.zip(sums.chunks_mut(rows.len())) {
                self.expand(rows.clone(), strip, sums);
                self.finish(rows.clone(), strip, sums);
            }
        }
    }

    /// The second half of the adapters' products.
    #[inline(always)]
    fn expand(&self, rows: Range<usize>, strip: usize, sums: &mut [Sums]) {
        if self.batch.loras.is_empty() {
            return;
        }
        for (run, change) in self.changes(rows.clone()) {
            let sums = &mut sums[run.start - rows.start..run.end - rows.start];
            // SAFETY: the stage before did the shrinking.
            unsafe { change.expand(self.simd, strip, run.start, sums) };
        }
    }

    #[inline(always)]
    fn finish(&self, rows: Range<usize>, strip: usize, sums: &[Sums]) {
        let simd = self.simd;
        let matrix = self.matrix();
        let epilogue = self.linear.epilogue;
        let factor = simd.splat(self.linear.factor);
        let strip_width = if matrix.gated { LANES } else { STRIP };
        let first_col = self.linear.first_output + strip * strip_width;
        let stride = self.output_stride;
        let width = strip_width.min(matrix.output_width() - strip * strip_width);
        for (row, sums) in rows.zip(sums) {
            // SAFETY: each pair of row and strip belongs to one tile, and nothing reads the output in this stage.
            let output = unsafe { self.output.part(self.places(row).1 * stride + first_col, width) };
            let halves = sums.as_chunks().0;
            for (output, half) in output.chunks_mut(LANES).zip(halves) {
                // The next strip's results go there, and rows are too far apart for the CPU to guess that.
                simd.prefetch(output.as_ptr().wrapping_add(strip_width).cast());
                let sum = simd.mul(simd.load(half), factor);
                let result = match epilogue {
                    Epilogue::Store => sum,
                    Epilogue::Accumulate => simd.add(sum, load_some(simd, output)),
                    Epilogue::Activate(function) => activate(simd, function, sum),
                    Epilogue::Gate(function) => gate(simd, function, sum, simd.mul(simd.load(&halves[1]), factor)),
                };
                store_some(simd.to_array(result), output);
            }
        }
    }
}

/// A tile's sums, on the stack. Clearing all of them would cost a decoding tile more than its own row does.
#[repr(align(64))]
struct AlignedSums([std::mem::MaybeUninit<Sums>; TILE_ROWS]);

impl AlignedSums {
    #[inline(always)]
    fn new() -> Self {
        Self([const { std::mem::MaybeUninit::uninit() }; TILE_ROWS])
    }

    /// So many `rows` for each strip, which start as its bias.
    #[inline(always)]
    fn filled(&mut self, rows: usize, biases: impl Iterator<Item = Sums>) -> &mut [Sums] {
        let mut len = 0;
        for bias in biases {
            self.0[len..len + rows].fill(std::mem::MaybeUninit::new(bias));
            len += rows;
        }
        let sums = &mut self.0[..len];
        // SAFETY: every element was just written.
        unsafe { sums.assume_init_mut() }
    }
}
