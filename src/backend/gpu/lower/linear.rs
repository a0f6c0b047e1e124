//! The linear op: a kernel for each number of rows, on each piece of the matrix.

use super::{routed, vector};
use crate::backend::gpu::dispatch::{Dispatch, EXPERT_TILE_ROWS, Extent, Resource, When, Work};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::FEW_ROWS;
use crate::backend::gpu::tiles::Piece;
use crate::ir::{Activation, Epilogue, Graph, Linear, Rows, ValueId};
use crate::quant::BLOCK;

/// Enough threads to keep a large GPU's memory busy.
const BUSY_THREADS: usize = 1 << 16;

/// The rows that the kernel for many rows multiplies in the time that a weight takes to arrive.
const ROWS_PER_READ: usize = 8;

pub fn lower(graph: &Graph, linear: Linear, pieces: &[Piece], input: ValueId, output: ValueId) -> Vec<Dispatch> {
    let (id, rows) = (linear.projection.matrix, graph[input].rows);
    let (matrix, many) = (graph[id], When::Rows(rows, FEW_ROWS + 1..=usize::MAX));
    let mut dispatches = Vec::new();
    if let Some(experts) = linear.experts {
        let shader = routed(shader!("group"), experts.routing).size("TILE_ROWS", EXPERT_TILE_ROWS);
        let resources = [Resource::Scratch, Resource::Value(experts.routes)];
        dispatches.push(Dispatch::new(shader, &resources, &[]).when(many.clone()));
    }

    for (index, piece) in pieces.iter().enumerate() {
        let features = if linear.experts.is_some() { 0..matrix.expert_stride() } else { piece.rows.clone() };
        let groups = features.len().div_ceil(4);
        let dispatch = |shader: Shader, last: Resource, grid: [Extent; 2], work: usize| {
            let shader = with_epilogue(graph, linear, shader)
                .size("FIRST_FEATURE", features.start)
                .size("GROUPS", groups)
                .size("OUTPUT_STRIDE", graph[output].width / linear.choices())
                .size("FIRST_OUTPUT", linear.first_output);
            let (tiles, scales) = (Resource::Tiles(id, index), Resource::Scales(id, index));
            let gain = vector(linear.norm.map(|norm| norm.gain));
            Dispatch::new(shader, &[Resource::Value(output), Resource::Value(input), tiles, scales, gain, last], &grid)
                .costing(Work::Fixed(work * matrix.cols))
        };
        let matvec = |shader: Shader, last: Resource, batch: usize, each: Extent, products: usize| {
            let team = BUSY_THREADS.div_ceil(groups * products).min(matrix.cols / 8).next_power_of_two().clamp(16, 128);
            let (shader, teams) = (shader.size("TEAM", team).size("BATCH", batch), 128 / team);
            dispatch(shader, last, [Extent::Fixed(groups.div_ceil(teams)), each], 4 * teams * batch.div_ceil(2))
        };
        let matmul = |shader: Shader, last: Resource, tile_rows: usize, each: Extent| {
            let grid = [Extent::Fixed(groups.div_ceil(16)), each];
            dispatch(shader.size("TILE_ROWS", tile_rows), last, grid, 64 * tile_rows / ROWS_PER_READ).when(many.clone())
        };

        if let Some(experts) = linear.experts {
            let routing = experts.routing;
            let by_expert = |shader: Shader, is_grouped: bool| {
                routed(shader.with(wgsl!("lib/rows_experts")), routing)
                    .size("FIRST_EXPERT", piece.rows.start / features.len())
                    .size("PIECE_EXPERTS", piece.rows.len() / features.len())
                    .define("OWN_INPUTS", experts.own_inputs)
                    .define("GROUPED", is_grouped)
            };
            let (routes, each) = (Resource::Value(experts.routes), Extent::Choices(routing));
            dispatches.extend([
                matvec(by_expert(shader!("matvec"), false), routes, 1, each, routing.choices)
                    .when(When::Rows(rows, 1..=FEW_ROWS)),
                matmul(
                    by_expert(shader!("matmul"), true),
                    Resource::Scratch,
                    EXPERT_TILE_ROWS,
                    Extent::ExpertTiles(routing),
                ),
            ]);
        } else {
            let plain = |shader: Shader| {
                let shader = shader.with(wgsl!("lib/rows_plain")).define("ON_OUTPUTS", rows == Rows::Outputs);
                shader.define("HAS_BIAS", linear.projection.bias.is_some())
            };
            // A narrow matrix takes shorter tiles, to have enough of them.
            let (bias, tile_rows) = (vector(linear.projection.bias), if groups >= 512 { 64 } else { 32 });
            dispatches.extend([
                matvec(plain(shader!("matvec")), bias, 1, Extent::Rows(rows, 1), 1).when(When::Rows(rows, 1..=1)),
                matvec(plain(shader!("matvec")), bias, 4, Extent::Rows(rows, 4), 1)
                    .when(When::Rows(rows, 2..=FEW_ROWS)),
                matmul(plain(shader!("matmul")), bias, tile_rows, Extent::Rows(rows, tile_rows)),
            ]);
        }
    }
    dispatches
}

fn with_epilogue(graph: &Graph, linear: Linear, shader: Shader) -> Shader {
    let matrix = graph[linear.projection.matrix];
    let (activation, cap) = match linear.epilogue {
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
        .with(wgsl!("lib/linear"))
        .with(wgsl!("lib/activations"))
        .with(if matrix.cols.is_multiple_of(BLOCK) { wgsl!("lib/input_aligned") } else { wgsl!("lib/input_ragged") })
        .weights(matrix.format)
        .size("COLS", matrix.cols)
        .size("FEATURES", matrix.rows)
        .define("RMS_NORM", linear.norm.is_some())
        .float("EPSILON", linear.norm.map_or(0.0, |norm| norm.epsilon))
        .define("ACTIVATION", activation)
        .float("CAP", cap)
        .define("GATED", matrix.gated)
        .define("ACCUMULATE", linear.epilogue == Epilogue::Accumulate)
}
