//! The linear op: a kernel for each number of rows, on each piece of the matrix.

use std::ops::Range;

use super::{routed, vector};
use crate::backend::gpu::dispatch::{Dispatch, EXPERT_TILE_ROWS, Extent, Resource, When, Work};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::FEW_ROWS;
use crate::ir::{Activation, Epilogue, Graph, Linear, Matrix, Norm, Rows, ValueId};
use crate::quant::BLOCK;

/// Enough threads to keep a large GPU's memory busy.
const BUSY_THREADS: usize = 1 << 16;

/// The rows that the kernel for many rows multiplies in the time that a weight takes to arrive.
const ROWS_PER_READ: usize = 8;

/// What a kernel needs to know of a product, but for its weights and its rows.
#[derive(Clone, Copy)]
pub struct Product {
    pub matrix: Matrix,
    pub norm: Option<Norm>,
    pub epilogue: Epilogue,
    pub input: Resource,
    pub output: Resource,
    /// From one row of results to the next, and where in a row they begin.
    pub stride: usize,
    pub first_output: usize,
}

/// `pieces` has the rows of each piece of the op's matrix.
pub fn lower_product(product: Product, linear: Linear, rows: Rows, pieces: &[Range<usize>]) -> Vec<Dispatch> {
    let (id, many) = (linear.projection.matrix, When::Rows(rows, FEW_ROWS + 1..=usize::MAX));
    let mut dispatches = Vec::new();
    if let Some(experts) = linear.experts {
        let shader = routed(shader!("group"), experts.routing).size("TILE_ROWS", EXPERT_TILE_ROWS);
        let resources = [Resource::Scratch, Resource::Value(experts.routes)];
        dispatches.push(Dispatch::new(shader, &resources, &[]).when(many.clone()));
    }

    for (index, piece) in pieces.iter().enumerate() {
        let weights = |last: Resource| [Resource::Tiles(id, index), Resource::Scales(id, index), last];
        if let Some(experts) = linear.experts {
            let (routing, features) = (experts.routing, 0..product.matrix.expert_stride());
            let by_expert = |shader: Shader, is_grouped: bool| {
                routed(shader.with(wgsl!("lib/rows_experts")), routing)
                    .size("FIRST_EXPERT", piece.start / features.len())
                    .size("PIECE_EXPERTS", piece.len() / features.len())
                    .define("OWN_INPUTS", experts.own_inputs)
                    .define("GROUPED", is_grouped)
            };
            let (routes, each) = (weights(Resource::Value(experts.routes)), Extent::Choices(routing));
            let (groups, tiles) = (weights(Resource::Scratch), Extent::ExpertTiles(routing));
            dispatches.extend([
                product
                    .matvec(by_expert(shader!("matvec"), false), &features, routes, 1, each, routing.choices)
                    .when(When::Rows(rows, 1..=FEW_ROWS)),
                product
                    .matmul(by_expert(shader!("matmul"), true), &features, groups, EXPERT_TILE_ROWS, tiles)
                    .when(many.clone()),
            ]);
        } else {
            let plain = |shader: Shader| {
                let shader = shader.with(wgsl!("lib/rows_plain")).define("ON_OUTPUTS", rows == Rows::Outputs);
                shader.define("HAS_BIAS", linear.projection.bias.is_some())
            };
            // A narrow matrix takes shorter tiles, to have enough of them.
            let tile_rows = if piece.len().div_ceil(4) >= 512 { 64 } else { 32 };
            let biased = weights(vector(linear.projection.bias));
            let matvec =
                |batch| product.matvec(plain(shader!("matvec")), piece, biased, batch, Extent::Rows(rows, batch), 1);
            dispatches.extend([
                matvec(1).when(When::Rows(rows, 1..=1)),
                matvec(4).when(When::Rows(rows, 2..=FEW_ROWS)),
                product
                    .matmul(plain(shader!("matmul")), piece, biased, tile_rows, Extent::Rows(rows, tile_rows))
                    .when(many.clone()),
            ]);
        }
    }
    dispatches
}

/// In these, `features` are the rows of the bound piece. `weights` are its tiles, its scales, and the last binding.
impl Product {
    pub fn of(graph: &Graph, linear: Linear, input: ValueId, output: ValueId) -> Self {
        let Linear { norm, epilogue, first_output, .. } = linear;
        let (matrix, stride) = (graph[linear.projection.matrix], graph[output].width / linear.choices());
        let (input, output) = (Resource::Value(input), Resource::Value(output));
        Self { matrix, norm, epilogue, input, output, stride, first_output }
    }

    /// A workgroup takes `batch` rows. `products` is how many such products run at the least.
    pub fn matvec(
        &self,
        shader: Shader,
        features: &Range<usize>,
        weights: [Resource; 3],
        batch: usize,
        each: Extent,
        products: usize,
    ) -> Dispatch {
        let groups = features.len().div_ceil(4);
        let team =
            BUSY_THREADS.div_ceil(groups * products).min(self.matrix.cols / 8).next_power_of_two().clamp(16, 128);
        let (shader, teams) = (shader.size("TEAM", team).size("BATCH", batch), 128 / team);
        let grid = [Extent::Fixed(groups.div_ceil(teams)), each];
        self.dispatch(shader, features, weights, grid, 4 * teams * batch.div_ceil(2))
    }

    fn matmul(
        &self,
        shader: Shader,
        features: &Range<usize>,
        weights: [Resource; 3],
        tile_rows: usize,
        each: Extent,
    ) -> Dispatch {
        let grid = [Extent::Fixed(features.len().div_ceil(64)), each];
        self.dispatch(shader.size("TILE_ROWS", tile_rows), features, weights, grid, 64 * tile_rows / ROWS_PER_READ)
    }

    fn dispatch(
        &self,
        shader: Shader,
        features: &Range<usize>,
        [tiles, scales, last]: [Resource; 3],
        grid: [Extent; 2],
        work: usize,
    ) -> Dispatch {
        let (matrix, norm) = (self.matrix, self.norm);
        let shader = activation(shader, self.epilogue)
            .with(wgsl!("lib/linear"))
            .with(if matrix.cols.is_multiple_of(BLOCK) {
                wgsl!("lib/input_aligned")
            } else {
                wgsl!("lib/input_ragged")
            })
            .weights(matrix.format)
            .size("COLS", matrix.cols)
            .size("FEATURES", matrix.rows)
            .size("FIRST_FEATURE", features.start)
            .size("GROUPS", features.len().div_ceil(4))
            .size("OUTPUT_STRIDE", self.stride)
            .size("FIRST_OUTPUT", self.first_output)
            .define("RMS_NORM", norm.is_some())
            .float("EPSILON", norm.map_or(0.0, |norm| norm.epsilon))
            .define("ACCUMULATE", self.epilogue == Epilogue::Accumulate);
        let resources = [self.output, self.input, tiles, scales, vector(norm.map(|norm| norm.gain)), last];
        Dispatch::new(shader, &resources, &grid).costing(Work::Fixed(work * matrix.cols))
    }
}

pub fn activation(shader: Shader, epilogue: Epilogue) -> Shader {
    let (activation, cap) = match epilogue {
        Epilogue::Store | Epilogue::Accumulate => ("IDENTITY", 1.0),
        Epilogue::Activate(function) | Epilogue::Gate(function) => match function {
            Activation::Silu => ("SILU", 1.0),
            Activation::Gelu => ("GELU", 1.0),
            Activation::GeluTanh => ("GELU_TANH", 1.0),
            Activation::Relu => ("RELU", 1.0),
            Activation::Tanh { cap } => ("TANH", cap),
        },
    };
    shader
        .with(wgsl!("lib/epilogue"))
        .with(wgsl!("lib/activations"))
        .define("ACTIVATION", activation)
        .float("CAP", cap)
        .define("GATED", matches!(epilogue, Epilogue::Gate(_)))
}
