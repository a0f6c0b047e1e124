//! From ops to dispatches: which shader runs on which buffers, over what grid, and in which steps.

use std::ops::RangeInclusive;

use super::shader::{Shader, shader, wgsl};
use super::step::{ATTENTION_TILE_ROWS, AttentionMode, StepShape};
use super::tiles::Part;
use crate::error::{Result, ensure};
use crate::ir::{
    Activation, Attention, CacheId, Epilogue, Graph, Linear, MatrixId, NormKind, Op, Rows, ValueId, VectorId,
};
use crate::quant::BLOCK;

/// Larger heads don't fit the workgroup memory that every adapter has.
const MAX_HEAD_DIM: usize = 256;

/// Enough threads to keep a large GPU's memory busy.
const BUSY_THREADS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Resource {
    Value(ValueId),
    Vector(VectorId),
    /// A matrix and the index of a part.
    Tiles(MatrixId, usize),
    Scales(MatrixId, usize),
    Cache(CacheId),
    Partials,
    Unused,
}

/// One side of a grid.
#[derive(Clone, Copy)]
pub enum Extent {
    Fixed(usize),
    /// A workgroup for each so many rows.
    Rows(Rows, usize),
    Tiles,
    Splits,
}

#[derive(Clone)]
pub enum When {
    Always,
    Rows(Rows, RangeInclusive<usize>),
    Attention(AttentionMode),
}

pub struct Dispatch {
    pub shader: Shader,
    /// From binding 1 on: the output, then the inputs.
    pub resources: Vec<Resource>,
    grid: Vec<Extent>,
    when: When,
}

impl Dispatch {
    fn new(shader: Shader, resources: &[Resource], grid: &[Extent]) -> Self {
        Self { shader, resources: resources.to_vec(), grid: grid.to_vec(), when: When::Always }
    }

    fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    /// `None` if this step doesn't run it.
    pub fn grid(&self, step: &StepShape) -> Option<[u32; 3]> {
        let runs = match &self.when {
            When::Always => true,
            When::Rows(rows, counts) => counts.contains(&step.count(*rows)),
            When::Attention(mode) => *mode == step.attention,
        };
        if !runs {
            return None;
        }
        let mut grid = [1; 3];
        for (side, extent) in grid.iter_mut().zip(&self.grid) {
            *side = match *extent {
                Extent::Fixed(count) => count,
                Extent::Rows(rows, each) => step.count(rows).div_ceil(each),
                Extent::Tiles => step.tiles,
                Extent::Splits => step.splits,
            } as u32;
        }
        (!grid.contains(&0)).then_some(grid)
    }
}

pub fn lower(graph: &Graph, matrices: &[Vec<Part>], op: Op) -> Result<Vec<Dispatch>> {
    let shape = graph[op.output()];
    let each_row = Extent::Rows(shape.rows, 1);
    let each_element = [Extent::Fixed(shape.width.div_ceil(128)), each_row];
    let output = Resource::Value(op.output());
    Ok(match op {
        Op::Embed { table, .. } | Op::AddPositions { table, .. } => {
            let lookup = |(index, part): (usize, &Part)| {
                let shader = shader!("lookup")
                    .weights(graph[table].format)
                    .size("COLS", shape.width)
                    .size("FIRST_ENTRY", part.rows.start)
                    .size("PART_ENTRIES", part.rows.len())
                    .define("BY_POSITION", matches!(op, Op::AddPositions { .. }));
                let resources =
                    [output, Resource::Unused, Resource::Tiles(table, index), Resource::Scales(table, index)];
                Dispatch::new(shader, &resources, &each_element)
            };
            matrices[table.index()].iter().enumerate().map(lookup).collect()
        }
        Op::Norm { norm, input, .. } => {
            let bias = match norm.kind {
                NormKind::Rms => None,
                NormKind::Layer { bias } => Some(bias),
            };
            let shader = shader!("norm")
                .size("COLS", shape.width)
                .float("EPSILON", norm.epsilon)
                .define("LAYER_NORM", bias.is_some());
            vec![Dispatch::new(
                shader,
                &[output, Resource::Value(input), Resource::Vector(norm.gain), vector(bias)],
                &[each_row],
            )]
        }
        Op::Pool { input, .. } => {
            vec![Dispatch::new(
                shader!("pool").size("COLS", shape.width),
                &[output, Resource::Value(input)],
                &each_element,
            )]
        }
        Op::Linear { linear, input, output } => {
            let parts = matrices[linear.projection.matrix.index()].iter().enumerate();
            parts.flat_map(|part| lower_linear(graph, linear, part, input, output)).collect()
        }
        Op::Attention { attention, qkv, output } => lower_attention(graph, attention, qkv, output)?,
    })
}

fn vector(id: Option<VectorId>) -> Resource {
    id.map_or(Resource::Unused, Resource::Vector)
}

fn lower_linear(
    graph: &Graph,
    linear: Linear,
    (index, part): (usize, &Part),
    input: ValueId,
    output: ValueId,
) -> Vec<Dispatch> {
    let Linear { norm, projection, epilogue } = linear;
    let (matrix, rows) = (graph[projection.matrix], graph[input].rows);
    let activation = match epilogue {
        Epilogue::Store | Epilogue::Accumulate => "IDENTITY",
        Epilogue::Activate(function) | Epilogue::Gate(function) => match function {
            Activation::Silu => "SILU",
            Activation::Gelu => "GELU",
            Activation::GeluTanh => "GELU_TANH",
            Activation::Relu => "RELU",
        },
    };
    let common = |shader: Shader| {
        shader
            .with(wgsl!("lib/linear"))
            .with(if matrix.cols.is_multiple_of(BLOCK) {
                wgsl!("lib/input_aligned")
            } else {
                wgsl!("lib/input_ragged")
            })
            .weights(matrix.format)
            .size("COLS", matrix.cols)
            .size("FEATURES", matrix.rows)
            .size("FIRST_FEATURE", part.rows.start)
            .size("PART_FEATURES", part.rows.len())
            .define("ON_OUTPUTS", rows == Rows::Outputs)
            .define("RMS_NORM", norm.is_some())
            .float("EPSILON", norm.map_or(0.0, |norm| norm.epsilon))
            .define("HAS_BIAS", projection.bias.is_some())
            .define("ACTIVATION", activation)
            .define("GATED", matrix.gated)
            .define("ACCUMULATE", epilogue == Epilogue::Accumulate)
    };
    let resources = [
        Resource::Value(output),
        Resource::Value(input),
        Resource::Tiles(projection.matrix, index),
        Resource::Scales(projection.matrix, index),
        vector(norm.map(|norm| norm.gain)),
        vector(projection.bias),
    ];

    let groups = part.rows.len().div_ceil(4);
    let team = BUSY_THREADS.div_ceil(groups).min(matrix.cols / 8).next_power_of_two().clamp(16, 128);
    let matvec = |batch: usize| {
        let shader = common(shader!("matvec")).size("TEAM", team).size("BATCH", batch);
        Dispatch::new(shader, &resources, &[Extent::Fixed(groups.div_ceil(128 / team)), Extent::Rows(rows, batch)])
    };
    // A narrow matrix takes shorter tiles, to have enough of them.
    let tile_rows = if groups >= 512 { 64 } else { 32 };
    let matmul = Dispatch::new(
        common(shader!("matmul")).size("TILE_ROWS", tile_rows),
        &resources,
        &[Extent::Fixed(groups.div_ceil(16)), Extent::Rows(rows, tile_rows)],
    );
    vec![
        matvec(1).when(When::Rows(rows, 1..=1)),
        matvec(4).when(When::Rows(rows, 2..=32)),
        matmul.when(When::Rows(rows, 33..=usize::MAX)),
    ]
}

fn lower_attention(graph: &Graph, attention: Attention, qkv: ValueId, output: ValueId) -> Result<Vec<Dispatch>> {
    let (heads, kv_heads, dim) = (attention.heads, graph[attention.cache].kv_heads, graph[attention.cache].head_dim);
    ensure!(
        dim <= MAX_HEAD_DIM,
        Unsupported,
        "the GPU runs heads of up to {MAX_HEAD_DIM} elements, not {dim}: use the CPU"
    );
    let turns = attention.rope.map_or(0, |rope| graph[rope].frequencies.len());
    let earlier_ropes = &graph.ropes[..attention.rope.map_or(0, |rope| rope.index())];
    let with_heads = |shader: Shader| {
        shader
            .with(wgsl!("lib/heads"))
            .cache(graph.kv)
            .size("HEADS", heads)
            .size("KV_HEADS", kv_heads)
            .size("DIM", dim)
            .size("TURNS", turns)
            .size("TURNS_BEFORE", earlier_ropes.iter().map(|rope| rope.frequencies.len()).sum())
    };
    let (qkv, output, cache) = (Resource::Value(qkv), Resource::Value(output), Resource::Cache(attention.cache));
    let (each_row, each_head) = (Extent::Rows(Rows::Tokens, 1), Extent::Fixed(heads));

    let each_quad = Extent::Fixed((kv_heads * dim.div_ceil(4)).div_ceil(64));
    let write = Dispatch::new(with_heads(shader!("cache_write")), &[cache, qkv], &[each_quad, each_row]);
    let attend = |mode: AttentionMode, tile_rows: usize, target: Resource| {
        let shader = with_heads(shader!("attention"))
            .size("TILE_ROWS", tile_rows)
            .float("SCALE", attention.scale)
            .define("CAUSAL", attention.causal)
            .define("SPLIT", mode == AttentionMode::Split);
        Dispatch::new(shader, &[target, qkv, cache], &[Extent::Tiles, each_head, Extent::Splits])
            .when(When::Attention(mode))
    };
    let merge = shader!("attention_merge").size("HEADS", heads).size("DIM", dim);
    Ok(vec![
        write,
        attend(AttentionMode::Tiled, ATTENTION_TILE_ROWS, output),
        attend(AttentionMode::Single, 1, output),
        attend(AttentionMode::Split, 1, Resource::Partials),
        Dispatch::new(merge, &[output, Resource::Partials], &[each_row, each_head])
            .when(When::Attention(AttentionMode::Split)),
    ])
}
