//! The attention op: write the cache, then attend in the way that suits the step.

use super::tiling::AttentionTile;
use super::vector;
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, When, Work};
use crate::backend::gpu::features::Features;
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::AttentionMode::{self, Single, Split, SplitTiles, Tiled};
use crate::backend::gpu::step::{AttentionTiles, MAX_SPLITS};
use crate::error::{Result, ensure};
use crate::ir::{Attention, Cache, CacheId, Graph, Op, OutputGate, Part, RopeId, Rows, ScoreBias, Store, ValueId};
use crate::options::Kv;

/// Larger heads leave a workgroup of `attention.wgsl` too few threads.
const MAX_HEAD_DIM: usize = 512;

/// The rows that a workgroup of `attention.wgsl` takes, and the most elements of their queries that it has room for.
const PLAIN_TILE_ROWS: usize = 8;
const TILE_ELEMENTS: usize = 2048;

/// The rows of a tile on cooperative matrices, and the most queries that a workgroup takes of it.
const FRAGMENT_TILE_ROWS: usize = 64;

/// The threads in a workgroup of `heads_write.wgsl`.
const WRITING_THREADS: usize = 128;

pub const SPLIT_MODES: &[AttentionMode] = &[Split, SplitTiles];

/// At depth, heads that share a KV head read it together, as long as that leaves enough workgroups.
const MOST_SHARING_HEADS: usize = 4;
const LEAST_HEAD_TILES: usize = 8;

/// The threads in a workgroup of `attention_row.wgsl`.
const ROW_THREADS: usize = 256;

/// A window that no sequence outgrows, and that a position can be added to.
const NO_WINDOW: usize = 1 << 30;

/// A cached head is padded to a multiple of this many elements.
pub fn block_len(kv: Kv) -> usize {
    if kv.is_quantized() { Kv::BLOCK } else { 4 }
}

impl Shader {
    pub(super) fn rotating(self, graph: &Graph, rope: Option<RopeId>) -> Self {
        let earlier = &graph.ropes[..rope.map_or(0, |rope| rope.index())];
        self.size("FREQUENCIES", rope.map_or(0, |rope| graph[rope].frequencies.len()))
            .size("FREQUENCIES_BEFORE", earlier.iter().map(|rope| rope.frequencies.len()).sum())
    }

    /// `kind` is that of the input's rows.
    fn heads(self, graph: &Graph, attention: Attention, kind: Rows) -> Self {
        let cache = graph[attention.cache];
        let head_gates = match attention.gate {
            None => 0,
            Some(OutputGate::EachHead) => 1,
            Some(OutputGate::EachElement) => cache.head_dim,
        };
        self.with(wgsl!("lib/heads"))
            .with(wgsl!("lib/activations"))
            .size("HEADS", attention.heads)
            .size("KV_HEADS", cache.kv_heads)
            .size("DIM", cache.head_dim)
            .size("INPUT_COLS", attention.input_width(cache))
            .define("OF_OUTPUTS", kind == Rows::Outputs)
            .rotating(graph, attention.rope)
            .size("PAIR_DISTANCE", attention.rope.map_or(0, |rope| graph[rope].distance))
            .define("VALUE_NORM", attention.norms_values)
            .define("HEAD_NORM", attention.head_norm.is_some())
            .float("EPSILON", attention.head_norm.map_or(0.0, |norm| norm.epsilon))
            .size("FIRST_GATE", attention.first_gate(cache))
            .size("HEAD_GATES", head_gates)
            .define("WINDOW_PAGES", cache.store == Store::Window)
            .define("SOURCE_PAGES", cache.store == Store::Source)
    }

    pub(super) fn cache(self, kv: Kv) -> Self {
        let shader = self.with(wgsl!("lib/cache")).size("BLOCK_QUADS", block_len(kv) / 4);
        match kv {
            Kv::F16 => shader.with(wgsl!("lib/cache_floats")).with(wgsl!("lib/cache_f16")),
            Kv::F32 => shader.with(wgsl!("lib/cache_floats")).with(wgsl!("lib/cache_f32")),
            Kv::Q8 | Kv::Q4 => shader.with(wgsl!("lib/cache_blocks")).size("BITS", kv.bits()),
        }
    }
}

/// `None` unless the op's tiles can run on cooperative matrices.
fn fragment_tile(graph: &Graph, device: &Features, attention: Attention) -> Option<AttentionTile> {
    AttentionTile::choose(device, graph[attention.cache].head_dim).filter(|_| !graph.exact && graph.kv == Kv::F16)
}

/// The bytes of [`Resource::Interim`] for the op's queries. The last workgroup may read past them.
pub fn query_bytes(graph: &Graph, attention: Attention) -> usize {
    2 * (graph.max_rows * attention.heads + FRAGMENT_TILE_ROWS) * graph[attention.cache].head_dim
}

pub fn tiles(graph: &Graph, device: &Features) -> AttentionTiles {
    let with_fragments = graph.ops().filter_map(|op| match *op {
        Op::Attention { attention, .. } => Some(fragment_tile(graph, device, attention).is_some()),
        _ => None,
    });
    let with_fragments: Vec<bool> = with_fragments.collect();
    match with_fragments.contains(&true) {
        true => AttentionTiles { rows: FRAGMENT_TILE_ROWS, can_split: !with_fragments.contains(&false) },
        false => AttentionTiles { rows: PLAIN_TILE_ROWS, can_split: false },
    }
}

pub fn lower(
    graph: &Graph,
    device: &Features,
    attention: Attention,
    qkv: ValueId,
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let cache = graph[attention.cache];
    let heads = attention.heads;
    let kv_heads = cache.kv_heads;
    let dim = cache.head_dim;
    ensure!(
        dim <= MAX_HEAD_DIM,
        Unsupported,
        "the GPU runs heads of up to {MAX_HEAD_DIM} elements, not {dim}: use the CPU"
    );
    let kind = graph[qkv].rows;
    let with_heads = |shader: Shader| shader.heads(graph, attention, kind);
    let qkv = Resource::Value(qkv);
    let output = Resource::Value(output);
    let pages = Resource::Store(Part::Cache(attention.cache));
    let gain = vector(attention.head_norm.map(|norm| norm.gain));
    let bias = vector(attention.bias.map(ScoreBias::vector));
    let each_row = Extent::Rows(kind, 1);
    let each_head = Extent::Fixed(heads);

    let quads = dim.next_multiple_of(block_len(graph.kv)) / 4;
    let scoring = |shader: Shader| {
        with_heads(shader)
            .cache(graph.kv)
            .with(wgsl!("lib/scores"))
            .float("SCALE", attention.scale)
            .float("GROWTH_RATE", attention.query_growth.map_or(0.0, |growth| growth.rate))
            .size("GROWTH_PERIOD", attention.query_growth.map_or(1, |growth| growth.period))
            .define("HAS_SINKS", attention.sinks.is_some())
            .define("CAUSAL", attention.causal)
            .define("CROSS", attention.is_cross())
            .size("WINDOW", attention.window.unwrap_or(NO_WINDOW).min(NO_WINDOW))
            .define("HAS_SLOPES", matches!(attention.bias, Some(ScoreBias::Slopes(_))))
            .define("HAS_TABLE", matches!(attention.bias, Some(ScoreBias::Table { .. })))
            .size("BIAS_REACH", if let Some(ScoreBias::Table { reach, .. }) = attention.bias { reach } else { 0 })
    };
    let resources = |target: Resource| [target, qkv, gain, vector(attention.sinks), bias, pages];
    let plain = |shader: Shader| {
        scoring(shader)
            .with(wgsl!("lib/attended"))
            .with(wgsl!("lib/cache_mix"))
            .define("MIXED", graph.kv.is_quantized())
    };
    // The kernel for one row stores its key and value too, if it has the threads for them.
    let reads_keys = !attention.is_shared && 3 * quads <= ROW_THREADS;
    let can_share = |&count: &usize| {
        (heads / kv_heads).is_multiple_of(count)
            && heads / count >= LEAST_HEAD_TILES
            && (count + if reads_keys { 2 } else { 0 }) * quads <= ROW_THREADS
    };
    let sharing = (2..=MOST_SHARING_HEADS).rfind(can_share).unwrap_or(1);
    let by_row = |modes: &'static [AttentionMode], tile_heads: usize| {
        let is_split = modes.contains(&Split);
        let target = if is_split { Resource::Scratch } else { output };
        let shader = plain(shader!("attention_row"))
            .define("SPLIT", is_split)
            .define("READS_KEYS", reads_keys)
            .size("TILE_HEADS", tile_heads);
        Dispatch::new(shader, &resources(target), &[Extent::Fixed(heads / tile_heads), each_row, Extent::Splits])
            .when(When::Attention(modes))
            .costing(Work::PerPosition((4 + tile_heads) * dim, attention.window))
    };
    let in_plain_tiles = || {
        let rows = if PLAIN_TILE_ROWS * 4 * quads <= TILE_ELEMENTS { PLAIN_TILE_ROWS } else { PLAIN_TILE_ROWS / 2 };
        let parts = tiles(graph, device).rows / rows;
        let shader = plain(shader!("attention")).size("TILE_ROWS", rows).size("TILE_PARTS", parts);
        Dispatch::new(shader, &resources(output), &[each_head, Extent::AttentionTiles, Extent::Fixed(parts)])
            .when(When::Attention(&[Tiled]))
            .costing(Work::PerPosition((4 + rows) * dim, attention.window))
    };
    let heads_write = || {
        let all_heads = heads + if attention.is_shared { 0 } else { 2 * kv_heads };
        let tile_heads = WRITING_THREADS / quads;
        let shader = scoring(shader!("heads_write")).with(wgsl!("lib/queries"));
        let shader = shader.size("ALL_HEADS", all_heads).size("TILE_HEADS", tile_heads);
        Dispatch::new(shader, &resources(Resource::Interim), &[Extent::Fixed(all_heads.div_ceil(tile_heads)), each_row])
            .when(When::Attention(&[Tiled, SplitTiles]))
    };
    let in_fragments = |tile: AttentionTile, is_split: bool| {
        assert!(tile.queries() <= FRAGMENT_TILE_ROWS);
        let shader = tile.define(scoring(shader!("attention_fragments"))).with(wgsl!("lib/queries"));
        let mut resources = resources(if is_split { Resource::Scratch } else { output });
        resources[2] = Resource::Interim;
        let parts = Extent::TileParts { kv_heads, group: heads / kv_heads, queries: tile.queries() };
        let grid = [parts, Extent::AttentionTiles, Extent::Splits];
        Dispatch::new(shader.neighbours(device).define("SPLIT", is_split), &resources, &grid)
            .when(When::Attention(if is_split { &[SplitTiles] } else { &[Tiled] }))
            .costing(Work::PerPosition(16 * dim, attention.window))
    };

    let tile = fragment_tile(graph, device, attention).filter(|_| device.tiled && kind != Rows::Outputs);
    let mut dispatches = Vec::new();
    if !attention.is_shared {
        let modes: &[_] = if tile.is_some() { &[Single, Split] } else { &[Single, Split, SplitTiles, Tiled] };
        let is_stored_by_row = reads_keys && !graph.kv.is_quantized();
        let when = if is_stored_by_row { When::RowsAreNotLone(modes) } else { When::Attention(modes) };
        dispatches.push(cache_write(graph, cache, with_heads, [pages, qkv, gain]).when(when));
    }
    dispatches.push(by_row(&[Single], 1));
    if device.tiled {
        dispatches.extend(match tile {
            Some(tile) => {
                vec![heads_write(), in_fragments(tile, false), in_fragments(tile, true), by_row(&[Split], sharing)]
            }
            // A prompt has few outputs.
            None if kind == Rows::Outputs => vec![by_row(&[Tiled], 1), by_row(SPLIT_MODES, sharing)],
            None => vec![in_plain_tiles(), by_row(SPLIT_MODES, sharing)],
        });
        dispatches.push(merge(with_heads, kind, [heads, dim], [output, qkv, gain]));
    }
    Ok(dispatches)
}

/// [`Op::WriteCache`] is the first dispatch of an attention op that has no queries.
pub fn write_only(graph: &Graph, cache: CacheId, value: ValueId) -> Dispatch {
    let with_heads = |shader: Shader| shader.heads(graph, Attention::new(cache, 0, 1.0), Rows::Tokens);
    let resources = [Resource::Store(Part::Cache(cache)), Resource::Value(value), Resource::Unused];
    cache_write(graph, graph[cache], with_heads, resources)
}

/// `with_heads` gives the shader its `head_quad`.
pub fn cache_write(
    graph: &Graph,
    cache: Cache,
    with_heads: impl Fn(Shader) -> Shader,
    resources: [Resource; 3],
) -> Dispatch {
    let (shader, rows) = match graph.kv.is_quantized() {
        true => (shader!("cache_write_blocks").with(wgsl!("lib/cache_mix")), 1),
        false => (shader!("cache_write"), 8),
    };
    let quads = cache.kv_heads * cache.head_dim.next_multiple_of(block_len(graph.kv)) / 4;
    let grid = [Extent::Fixed(quads.div_ceil(64 / rows)), Extent::Rows(Rows::Tokens, rows)];
    Dispatch::new(with_heads(shader).cache(graph.kv), &resources, &grid)
}

/// `with_heads` gives the shader its `output_gate`.
pub fn merge(
    with_heads: impl Fn(Shader) -> Shader,
    kind: Rows,
    [heads, dim]: [usize; 2],
    resources: [Resource; 3],
) -> Dispatch {
    let shader = with_heads(shader!("attention_merge")).size("MAX_SPLITS", MAX_SPLITS).size("OUTPUT_DIM", dim);
    let grid = [Extent::Rows(kind, 1), Extent::Fixed(heads), Extent::Fixed(dim.div_ceil(64))];
    Dispatch::new(shader, &[&resources[..], &[Resource::Scratch]].concat(), &grid).when(When::Attention(SPLIT_MODES))
}
