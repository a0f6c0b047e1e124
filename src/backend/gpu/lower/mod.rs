//! From ops to dispatches.

pub mod adapted;
mod attention;
mod latent_attention;
mod linear;
mod recurrent;
mod samples;
mod tiling;

pub use attention::tiles as attention_tiles;

use super::dispatch::{Dispatch, Extent, Resource, expert_tiles};
use super::features::Features;
use super::shader::{Shader, shader, wgsl};
use super::shortlist;
use super::step::most_partials;
use super::tiles::{PieceLimit, piece_rows};
use crate::error::{Result, ensure};
use crate::ir::{Experts, Graph, Linear, NormKind, Op, Program, Routing, VectorId};

/// More don't fit the workgroup memory, or the grid, that every adapter has.
const MAX_EXPERTS: usize = 1024;
const MAX_CHOICES: usize = 64;

/// The workgroups along one side.
pub const MAX_GRID: usize = 65_535;

/// The words of [`Resource::Scratch`] that any op of the graph needs.
pub fn scratch_words(graph: &Graph) -> usize {
    // See `attention_merge.wgsl`.
    let partial_words = |heads: usize, dim: usize| most_partials(graph) * heads * (dim + 2);
    let words = graph.ops().map(|op| match *op {
        Op::Linear { linear: Linear { experts: Some(Experts { routing, routes: Some(_), .. }), .. }, .. } => {
            graph.max_rows * routing.choices + 3 * expert_tiles(routing, graph.max_rows, linear::LEAST_TILE_ROWS)
        }
        Op::Attention { attention, .. } => partial_words(attention.heads, graph[attention.cache].head_dim),
        Op::LatentAttention { attention, .. } => partial_words(attention.heads, attention.latent_dim),
        _ => 0,
    });
    let has_shortlists = graph.programs.iter().any(|program| shortlist::logits(graph, program).is_some());
    words.chain(has_shortlists.then_some(shortlist::MOST_ROWS * shortlist::ROW_WORDS)).max().unwrap_or(0)
}

/// The bytes of [`Resource::Interim`] that a graph needs.
pub fn interim_bytes(graph: &Graph) -> usize {
    let bytes = |program: &Program, op: &Op| match *op {
        _ if graph.exact => 0,
        Op::Attention { attention, .. } => attention::query_bytes(graph, attention),
        Op::Linear { linear, input, .. } => {
            let matrix = graph[linear.projection.matrix];
            let input = graph[input];
            // Experts may each have an input of their own, side by side.
            input.width / matrix.cols * graph.most(input.rows, program) * linear::narrowed_bytes(matrix)
        }
        _ => 0,
    };
    graph.placed_ops().map(|(program, op)| bytes(program, op)).max().unwrap_or(0)
}

pub fn lower(graph: &Graph, program: &Program, device: Features, limit: PieceLimit, op: Op) -> Result<Vec<Dispatch>> {
    let shape = graph[op.output()];
    ensure!(
        graph.most(shape.rows, program) <= MAX_GRID && shape.rows.each() * shape.width <= 256 * MAX_GRID,
        Unsupported,
        "the model has more rows or wider ones than a GPU's grids cover: use the CPU"
    );
    let each_row = Extent::Rows(shape.rows, 1);
    let each_element = [Extent::Fixed(shape.width.div_ceil(128)), each_row];
    let output = Resource::Value(op.output());
    let lookup = |table: crate::ir::MatrixId, scale: f32, pair_offset: Option<usize>| {
        let dispatch = |(index, piece): (usize, std::ops::Range<usize>)| {
            let shader = shader!("lookup")
                .weights(graph[table])
                .size("FIRST_ENTRY", piece.start)
                .size("PIECE_ENTRIES", piece.len())
                .float("SCALE", scale)
                .define("BY_POSITION", pair_offset.is_some())
                .size("PAIR_OFFSET", pair_offset.unwrap_or(0));
            let resources = [output, Resource::Unused, Resource::Chunks(table, index), Resource::Records(table, index)];
            Dispatch::new(shader, &resources, &each_element)
        };
        piece_rows(graph[table], limit).into_iter().enumerate().map(dispatch).collect()
    };
    Ok(match op {
        Op::Embed { table, scale, .. } => lookup(table, scale, None),
        // The executor writes it.
        Op::Given { .. } => Vec::new(),
        Op::AddPositions { table, pair_offset, .. } => lookup(table, 1.0, Some(pair_offset)),
        Op::Norm { norm, accumulate, factor, input, .. } => {
            let bias = match norm.kind {
                NormKind::Rms => None,
                NormKind::Layer { bias } => Some(bias),
            };
            let shader = shader!("norm")
                .reducing(&device, shape.width / 4)
                .size("COLS", shape.width)
                .float("EPSILON", norm.epsilon)
                .define("LAYER_NORM", bias.is_some())
                .define("ACCUMULATE", accumulate)
                .define("HAS_FACTOR", factor.is_some());
            let resources = [output, Resource::Value(input), Resource::Vector(norm.gain), vector(bias), vector(factor)];
            vec![Dispatch::new(shader, &resources, &[each_row])]
        }
        Op::Modulate { modulation, projected, embeddings, .. } => {
            let shader = shader!("modulate")
                .reducing(&device, shape.width)
                .size("COLS", shape.width)
                .size("INPUT_COLS", graph[projected].width)
                .float("EPSILON", modulation.norm.epsilon)
                .define("HAS_EMBEDDINGS", embeddings.is_some())
                .float("EMBEDDING_SCALE", modulation.embedding_scale);
            let embeddings = embeddings.map_or(Resource::Unused, Resource::Value);
            let [gain, first_column] = [modulation.norm.gain, modulation.first_column].map(Resource::Vector);
            let resources = [output, Resource::Value(projected), embeddings, gain, first_column];
            vec![Dispatch::new(shader, &resources, &[each_row])]
        }
        Op::Reorder { order, input, .. } => {
            let resources = [output, Resource::Value(input), Resource::Vector(order)];
            vec![Dispatch::new(shader!("reorder").size("COLS", shape.width), &resources, &each_element)]
        }
        Op::Reshape { input, output } => vec![samples::reshape(graph, input, output)],
        Op::Snake { parameters, input, output } => vec![samples::snake(graph, parameters, input, output)],
        Op::Unfold { unfolding, input, output } => vec![samples::unfold(graph, unfolding, input, output)],
        Op::Surround { stride, input, output } => vec![samples::surround(graph, stride, input, output)],
        Op::WriteCache { cache, value } => vec![attention::write_only(graph, cache, value)],
        Op::Pool { input, .. } => {
            let shader = shader!("pool").size("COLS", shape.width);
            vec![Dispatch::new(shader, &[output, Resource::Value(input)], &each_element)]
        }
        Op::Route { routing, logits, .. } => {
            ensure!(
                routing.experts <= MAX_EXPERTS && routing.choices <= MAX_CHOICES,
                Unsupported,
                "the GPU runs up to {MAX_CHOICES} of {MAX_EXPERTS} experts, not {} of {}: use the CPU",
                routing.choices,
                routing.experts
            );
            let shader =
                routed(shader!("route"), routing).reducing(&device, routing.experts).with(wgsl!("lib/activations"));
            let grouping = routing.grouping;
            let shader = shader.define("NORMALIZE", routing.normalize);
            let shader = shader
                .define("IN_GROUPS", grouping.is_some())
                .size("GROUPS", grouping.map_or(1, |grouping| grouping.groups))
                .size("KEPT_GROUPS", grouping.map_or(1, |grouping| grouping.kept_groups))
                .float("SCALE", grouping.map_or(1.0, |grouping| grouping.scale))
                .float("LEAST_TOTAL", grouping.map_or(0.0, |grouping| grouping.least_total));
            let resources = [output, Resource::Value(logits), vector(grouping.map(|grouping| grouping.biases))];
            vec![Dispatch::new(shader, &resources, &[each_row])]
        }
        Op::Combine { routing, scales, accumulate, routes, chosen, shared, .. } => {
            let shader = routed(shader!("combine"), routing)
                .size("COLS", shape.width)
                .define("ACCUMULATE", accumulate)
                .define("HAS_SCALES", scales.is_some());
            let shared = shared.map_or(Resource::Unused, Resource::Value);
            vec![Dispatch::new(
                shader,
                &[output, Resource::Value(routes), Resource::Value(chosen), shared, vector(scales)],
                &each_element,
            )]
        }
        Op::Linear { linear, input, output } => {
            let product = linear::Product::of(graph, device, linear, input, output);
            let rows = shape.rows;
            let pieces = piece_rows(product.matrix, limit);
            linear::lower_product(product, linear, (rows, graph.most(rows, program)), &pieces)
        }
        Op::Attention { attention, qkv, output } => attention::lower(graph, &device, attention, qkv, output)?,
        Op::LatentAttention { attention, queries, rotated, entries, output } => {
            latent_attention::lower(graph, &device, attention, [queries, rotated, entries], output)?
        }
        Op::SelectiveScan { scan, input, gates, output } => {
            recurrent::selective_scan(graph, &device, scan, [input, gates], output)?
        }
        Op::Convolve { convolution, input, output } => recurrent::convolve(graph, convolution, input, output),
        Op::DeltaRule { rule, qkv, gates, output } => {
            recurrent::delta_rule(graph, &device, rule, [qkv, gates], output)?
        }
    })
}

fn vector(id: Option<VectorId>) -> Resource {
    id.map_or(Resource::Unused, Resource::Vector)
}

fn routed(shader: Shader, routing: Routing) -> Shader {
    shader
        .with(wgsl!("lib/routes"))
        .size("EXPERTS", routing.experts)
        .size("CHOICES", routing.choices)
        .define("HAS_SHARED", routing.has_shared)
}
