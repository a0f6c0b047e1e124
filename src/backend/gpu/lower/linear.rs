//! The linear op: a kernel for each number of rows, on each piece of the matrix.

use std::ops::{Range, RangeInclusive};

use super::tiling::{
    FragmentTile, PLAIN_TILE_FEATURES, PLAIN_TILE_THREADS, VectorTile, fills_plain_tiles, int8_tile_rows,
};
use super::{routed, vector};
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, When, Work};
use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::FEW_ROWS;
use crate::ir::{Activation, Epilogue, Experts, Graph, Linear, Matrix, Norm, Routing, Rows, ValueId, VectorId};
use crate::quant::{BLOCK, Format};

/// The most rows that the kernel for few takes at a time: with f32 inputs, and with int8.
pub const BATCH: usize = 4;
const INT8_BATCH: usize = 8;

/// The rows of the shortest tile that a kernel for many rows has.
pub const LEAST_TILE_ROWS: usize = 16;

/// The rows that are multiplied in the time that a weight takes to arrive: in f32, as int8, and by cooperative matrices.
const ROWS_PER_READ: [usize; 3] = [8, 16, 32];

/// A tile is chosen for each of these counts of rows, and serves the steps up to it.
const ROW_COUNTS: [usize; 8] = [16, 32, 64, 128, 256, 512, 2048, 8192];

/// What a kernel needs to know of a product, but for its weights and its rows.
#[derive(Clone, Copy)]
pub struct Product {
    /// Without those that round, if the model is to be exact.
    pub device: Features,
    pub matrix: Matrix,
    pub norm: Option<Norm>,
    /// With these there is no norm, and they are bound in the place of its gain.
    pub expert_biases: Option<VectorId>,
    pub factor: f32,
    pub epilogue: Epilogue,
    pub input: Resource,
    pub output: Resource,
    /// From one row of results to the next, and where in a row they begin.
    pub stride: usize,
    pub first_output: usize,
}

/// How a product of many rows is done.
#[derive(Clone, Copy)]
enum Arithmetic {
    Floats,
    Int8,
    Fragments(Fragments),
}

/// Some of a matrix, and what a kernel needs to find its rows.
#[derive(Clone)]
pub struct Operands {
    /// The rows of the bound piece, or of each of its experts.
    pub features: Range<usize>,
    /// The snippet for the rows, with its constants.
    pub rows: Shader,
    /// The piece's two buffers, and the last binding.
    pub resources: [Resource; 3],
}

/// The bytes of [`Resource::Interim`] for one row: see `shaders/lib/narrowed.wgsl`. As int8 it has fewer.
pub fn narrowed_bytes(matrix: Matrix) -> usize {
    if matrix.format == Format::F32 { 0 } else { 2 * matrix.cols.next_multiple_of(BLOCK) + 128 }
}

/// `pieces` has the rows of each piece of the op's matrix, and `most` is the most rows in a step.
pub fn lower_product(
    product: Product,
    linear: Linear,
    (rows, most): (Rows, usize),
    pieces: &[Range<usize>],
) -> Vec<Dispatch> {
    let id = linear.projection.matrix;
    let few = product.few_rows(linear.experts);
    let mut all = Variants::new();
    if let Some(Experts { routing, routes: Some(routes), .. }) = linear.experts.filter(|_| product.device.tiled) {
        for (counts, tile_rows) in product.expert_tile_rows(routing, few) {
            let shader = routed(shader!("group"), routing).size("TILE_ROWS", tile_rows);
            all.push((counts, Dispatch::new(shader, &[Resource::Scratch, Resource::Value(routes)], &[])));
        }
    }
    let own_inputs = linear.experts.filter(|experts| experts.own_inputs);
    let each = own_inputs.map_or(Extent::Rows(rows, 1), |experts| Extent::Choices(experts.routing));
    all.extend(product.narrow(each).map(|dispatch| (few + 1..=usize::MAX, dispatch)));

    for (index, piece) in pieces.iter().enumerate() {
        let resources = |last: Resource| [Resource::Chunks(id, index), Resource::Records(id, index), last];
        all.extend(match linear.experts {
            Some(experts) => product.with_experts(experts, piece, resources, few),
            None => {
                let snippet = Shader::snippet(wgsl!("lib/rows_plain"))
                    .define("ON_OUTPUTS", rows == Rows::Outputs)
                    .size("EACH", rows.each())
                    .define("HAS_BIAS", linear.projection.bias.is_some());
                let resources = resources(vector(linear.projection.bias));
                product.plain(&Operands { features: piece.clone(), rows: snippet, resources }, rows, few)
            }
        });
    }
    let possible = all.into_iter().filter(|(counts, _)| *counts.start() <= most);
    possible.map(|(counts, dispatch)| dispatch.when(When::Rows(rows, counts))).collect()
}

/// Each with the counts of rows that it serves.
type Variants<T = Dispatch> = Vec<(RangeInclusive<usize>, T)>;

/// What `choose` gives for the steps of more than `few` rows.
fn by_row_count<T: PartialEq>(few: usize, choose: impl Fn(usize) -> T) -> Variants<T> {
    let mut variants = Variants::new();
    let mut first = few + 1;
    for count in ROW_COUNTS.into_iter().filter(|&count| count > few) {
        let choice = choose(count);
        let joined = variants.pop_if(|(_, last)| *last == choice).map_or(first, |(counts, _)| *counts.start());
        variants.push((joined..=if Some(&count) == ROW_COUNTS.last() { usize::MAX } else { count }, choice));
        first = count + 1;
    }
    variants
}

fn dispatches<T>(choices: Variants<T>, dispatch: impl Fn(T) -> Dispatch) -> Variants {
    choices.into_iter().map(|(counts, choice)| (counts, dispatch(choice))).collect()
}

impl Product {
    pub fn of(graph: &Graph, device: Features, linear: Linear, input: ValueId, output: ValueId) -> Self {
        let Linear { norm, factor, epilogue, first_output, .. } = linear;
        let expert_biases = linear.experts.and(linear.projection.bias);
        let matrix = graph[linear.projection.matrix];
        let stride = graph[output].width / linear.choices();
        let input = Resource::Value(input);
        let output = Resource::Value(output);
        let device =
            if graph.exact { Features { int8: false, halves: false, fragments: None, ..device } } else { device };
        Self { device, matrix, norm, expert_biases, factor, epilogue, input, output, stride, first_output }
    }

    fn is_int8(&self) -> bool {
        self.device.int8 && self.matrix.format.is_quantized()
    }

    fn arithmetic(&self) -> Arithmetic {
        match self.device.fragments {
            // Weights that are held as f32 are never rounded.
            Some(fragments) if self.matrix.format != Format::F32 => Arithmetic::Fragments(fragments),
            _ if self.is_int8() && self.device.tiled => Arithmetic::Int8,
            _ => Arithmetic::Floats,
        }
    }

    fn most_batch(&self) -> usize {
        if self.is_int8() { INT8_BATCH } else { BATCH }
    }

    /// The most rows for which the kernel for few is the faster.
    fn few_rows(&self, experts: Option<Experts>) -> usize {
        match (self.arithmetic(), experts) {
            (Arithmetic::Fragments(_), None) => self.most_batch(),
            // Grouping pays once the experts are chosen more than once each.
            (Arithmetic::Fragments(_), Some(Experts { routing, .. })) => {
                (routing.experts / routing.choices).clamp(BATCH, FEW_ROWS)
            }
            (Arithmetic::Int8, None) => 2 * INT8_BATCH,
            _ => FEW_ROWS,
        }
    }

    fn plain(&self, operands: &Operands, rows: Rows, few: usize) -> Variants {
        let matvec = |batch| self.matvec(operands, batch, Extent::Rows(rows, batch), 1);
        if !self.device.tiled {
            return vec![(1..=usize::MAX, matvec(1))];
        }
        let batches = [1, 2, BATCH, INT8_BATCH].into_iter().filter(|&batch| batch <= self.most_batch());
        let counts = |batch| batch / 2 + 1..=if batch == self.most_batch() { few } else { batch };
        let mut variants: Variants = batches.map(|batch| (counts(batch), matvec(batch))).collect();
        let features = operands.features.len();
        let device = &self.device;
        variants.extend(match self.arithmetic() {
            Arithmetic::Fragments(fragments) => {
                let tiles = by_row_count(few, |count| FragmentTile::choose(device, fragments, count, features, false));
                dispatches(tiles, |tile| {
                    self.matmul_fragments(operands, fragments, tile, Extent::Rows(rows, tile.rows))
                })
            }
            Arithmetic::Int8 => {
                let tiles = by_row_count(few, |count| int8_tile_rows(device, count, features));
                dispatches(tiles, |tile_rows| self.matmul_int8(operands, tile_rows, Extent::Rows(rows, tile_rows)))
            }
            Arithmetic::Floats => {
                // A narrow matrix takes shorter tiles, to have enough of them.
                let tile_rows = if features > 2044 { 64 } else { 32 };
                let choices = by_row_count(few, |count| fills_plain_tiles(device, count, features));
                dispatches(choices, |is_tiled| match is_tiled {
                    true => self.matmul(operands, tile_rows, Extent::Rows(rows, tile_rows)),
                    false => matvec(BATCH),
                })
            }
        });
        variants
    }

    /// A tile had better be half empty than be followed by another, which unpacks the weights again.
    fn expert_tile_rows(&self, routing: Routing, few: usize) -> Variants<usize> {
        let most = if matches!(self.arithmetic(), Arithmetic::Floats) { 32 } else { 64 };
        let usual_rows = |count: usize| count * routing.choices / routing.experts;
        by_row_count(few, |count| (2 * usual_rows(count)).next_power_of_two().clamp(LEAST_TILE_ROWS, most))
    }

    fn with_experts(
        &self,
        experts: Experts,
        piece: &Range<usize>,
        resources: impl Fn(Resource) -> [Resource; 3],
        few: usize,
    ) -> Variants {
        let routing = experts.routing;
        let stride = self.matrix.expert_stride();
        let operands = |is_grouped: bool| Operands {
            features: 0..stride,
            rows: routed(Shader::snippet(wgsl!("lib/rows_experts")), routing)
                .size("FIRST_EXPERT", piece.start / stride)
                .size("PIECE_EXPERTS", piece.len() / stride)
                .define("OWN_INPUTS", experts.own_inputs)
                .define("HAS_BIAS", self.expert_biases.is_some())
                .define("ROUTED", experts.routes.is_some())
                .define("GROUPED", is_grouped),
            resources: resources(experts.routes.filter(|_| !is_grouped).map_or(Resource::Scratch, Resource::Value)),
        };
        let each = self.matvec(&operands(false), 1, Extent::Choices(routing), routing.choices);
        if !self.device.tiled {
            return vec![(1..=usize::MAX, each)];
        }
        let grouped = dispatches(self.expert_tile_rows(routing, few), |tile_rows| {
            let tiles = Extent::ExpertTiles(routing, tile_rows);
            match self.arithmetic() {
                Arithmetic::Fragments(fragments) => {
                    let tile = FragmentTile::choose(&self.device, fragments, tile_rows, stride * routing.experts, true);
                    self.matmul_fragments(&operands(true), fragments, tile, tiles)
                }
                Arithmetic::Int8 => self.matmul_int8(&operands(true), tile_rows, tiles),
                Arithmetic::Floats => self.matmul(&operands(true), tile_rows, tiles),
            }
        });
        [(1..=few, each)].into_iter().chain(grouped).collect()
    }

    /// A workgroup takes `batch` rows. `products` is how many such products run at the least.
    pub fn matvec(&self, operands: &Operands, batch: usize, each: Extent, products: usize) -> Dispatch {
        let features = operands.features.len();
        let tile = VectorTile::choose(&self.device, self.matrix, features * products, batch, self.is_int8());
        let shader = self.with_input(tile.define(shader!("matvec")).neighbours(&self.device));
        let shader = match self.is_int8() {
            true => shader.with(wgsl!("lib/staged_int8")).with(wgsl!("lib/int8")),
            false => shader.with(wgsl!("lib/staged_floats")),
        };
        let grid = [Extent::Fixed(features.div_ceil(tile.features)), each];
        self.dispatch(shader, operands, self.input, grid, tile.features * batch.div_ceil(2))
    }

    fn matmul(&self, operands: &Operands, tile_rows: usize, each: Extent) -> Dispatch {
        let shader =
            shader!("matmul").size("TILE_ROWS", tile_rows).define("HIDES_COUNT", self.device.hides_loop_counts);
        let shader = self.with_input(shader).size("THREADS", PLAIN_TILE_THREADS);
        // The neighbours that stage a row share its peak.
        let stagers = PLAIN_TILE_THREADS / tile_rows;
        let shader = match self.device.halves && self.matrix.format != Format::F32 && stagers <= self.device.neighbours
        {
            true => shader.enable("f16").with(wgsl!("lib/operands_f16")).neighbours(&self.device),
            false => shader.with(wgsl!("lib/operands_f32")),
        };
        let grid = [each, Extent::Fixed(operands.features.len().div_ceil(PLAIN_TILE_FEATURES))];
        self.dispatch(shader, operands, self.input, grid, PLAIN_TILE_FEATURES * tile_rows / ROWS_PER_READ[0])
    }

    fn matmul_int8(&self, operands: &Operands, tile_rows: usize, each: Extent) -> Dispatch {
        // Short tiles have deep slabs, to keep as much memory in flight.
        let slab_blocks = if tile_rows < 64 && self.device.workgroup_bytes >= 32 << 10 { 4 } else { 2 };
        let shader = shader!("matmul_int8").size("TILE_ROWS", tile_rows).size("SLAB_BLOCKS", slab_blocks);
        let grid = [each, Extent::Fixed(operands.features.len().div_ceil(PLAIN_TILE_FEATURES))];
        let work = PLAIN_TILE_FEATURES * tile_rows / ROWS_PER_READ[1];
        self.dispatch(shader.with(wgsl!("lib/narrowed_int8")), operands, Resource::Interim, grid, work)
    }

    fn matmul_fragments(
        &self,
        operands: &Operands,
        fragments: Fragments,
        tile: FragmentTile,
        each: Extent,
    ) -> Dispatch {
        let halves =
            if self.matrix.format.is_quantized() { wgsl!("lib/halves_blocks") } else { wgsl!("lib/halves_floats") };
        let is_plain = matches!((self.epilogue, each), (Epilogue::Store | Epilogue::Accumulate, Extent::Rows(..)))
            && [self.stride, self.first_output].iter().all(|floats| floats.is_multiple_of(4));
        let shader =
            tile.define(shader!("matmul_fragments"), self.matrix).fragments(fragments).define("IS_PLAIN", is_plain);
        let shader = shader.with(halves).with(wgsl!("lib/narrowed"));
        let grid = [each, Extent::Fixed(operands.features.len().div_ceil(tile.features))];
        self.dispatch(shader, operands, Resource::Interim, grid, tile.features * tile.rows.div_ceil(ROWS_PER_READ[2]))
    }

    /// What prepares the input of many rows, if anything does.
    fn narrow(&self, each: Extent) -> Option<Dispatch> {
        let shader = match self.arithmetic() {
            Arithmetic::Floats => return None,
            Arithmetic::Int8 => shader!("narrow_int8").with(wgsl!("lib/narrowed_int8")).with(wgsl!("lib/int8")),
            Arithmetic::Fragments(_) => shader!("narrow").with(wgsl!("lib/narrowed")),
        };
        let cols = self.matrix.cols;
        let shader =
            self.with_input(shader).with(wgsl!("lib/whole_row")).size("COLS", cols).reducing(&self.device, cols / 8);
        let resources = [Resource::Interim, self.input, Resource::Unused, Resource::Unused, self.gain()];
        Some(Dispatch::new(shader, &resources, &[each]).costing(Work::Fixed(8 * cols)))
    }

    fn gain(&self) -> Resource {
        vector(self.norm.map(|norm| norm.gain).or(self.expert_biases))
    }

    fn with_input(&self, shader: Shader) -> Shader {
        let is_aligned = self.matrix.cols.is_multiple_of(BLOCK);
        shader
            .with(wgsl!("lib/input"))
            .with(if is_aligned { wgsl!("lib/input_aligned") } else { wgsl!("lib/input_ragged") })
            .define("RMS_NORM", self.norm.is_some())
            .float("EPSILON", self.norm.map_or(0.0, |norm| norm.epsilon))
    }

    fn dispatch(
        &self,
        shader: Shader,
        operands: &Operands,
        input: Resource,
        grid: [Extent; 2],
        work: usize,
    ) -> Dispatch {
        let Operands { features, rows, resources: [chunks, records, last] } = operands;
        let shader = activation(shader, self.epilogue)
            .join(rows)
            .with(wgsl!("lib/linear"))
            .weights(self.matrix)
            .size("FEATURES", self.matrix.rows)
            .size("FIRST_FEATURE", features.start)
            .size("PIECE_FEATURES", features.len())
            .size("OUTPUT_STRIDE", self.stride)
            .size("FIRST_OUTPUT", self.first_output)
            .float("FACTOR", self.factor)
            .define("ACCUMULATE", self.epilogue == Epilogue::Accumulate);
        let resources = [self.output, input, *chunks, *records, self.gain(), *last];
        Dispatch::new(shader, &resources, &grid).costing(Work::Fixed(work * self.matrix.cols))
    }
}

pub fn activation(shader: Shader, epilogue: Epilogue) -> Shader {
    let mut slope = 1.0;
    let (activation, cap) = match epilogue {
        Epilogue::Store | Epilogue::Accumulate => ("IDENTITY", 1.0),
        Epilogue::Activate(function) | Epilogue::Gate(function) => match function {
            Activation::Silu => ("SILU", 1.0),
            Activation::Gelu => ("GELU", 1.0),
            Activation::GeluTanh => ("GELU_TANH", 1.0),
            Activation::Relu => ("RELU", 1.0),
            Activation::Tanh { cap } => ("TANH", cap),
            Activation::ClampedSilu { slope: own, limit } => {
                slope = own;
                ("CLAMPED_SILU", limit)
            }
        },
    };
    shader
        .with(wgsl!("lib/epilogue"))
        .with(wgsl!("lib/activations"))
        .define("ACTIVATION", activation)
        .float("CAP", cap)
        .float("SLOPE", slope)
        .define("GATED", matches!(epilogue, Epilogue::Gate(_)))
}
