//! The attention op: write the cache, then attend in the way that suits the step.

use super::vector;
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, When, Work};
use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::{AttentionMode, MAX_SPLITS};
use crate::error::{Result, ensure};
use crate::ir::{Attention, Cache, Graph, PAGE_TOKENS, Part, Rows, Store, ValueId};
use crate::options::Kv;

/// Larger heads don't fit the workgroup memory that every adapter has.
const MAX_HEAD_DIM: usize = 256;

/// Those that a workgroup of `attention.wgsl` takes.
const TILE_ROWS: usize = 8;

/// Those of a workgroup of `attention_fragments.wgsl`.
const SUBGROUPS: usize = 4;

/// The elements of a value that it can sum in registers.
const MOST_VALUES: usize = 128;

/// At depth, heads that share a KV head read it together, as long as that leaves enough workgroups.
const MOST_SHARING_HEADS: usize = 4;
const LEAST_HEAD_TILES: usize = 8;

/// Those of `attention_row.wgsl`.
const ROW_THREADS: usize = 256;

/// A window that no sequence outgrows, and that a position can be added to.
const NO_WINDOW: usize = 1 << 30;

/// A cached head is padded to a multiple of this many elements.
fn block_len(kv: Kv) -> usize {
    if kv.is_quantized() { Kv::BLOCK } else { 4 }
}

impl Shader {
    fn cache(self, kv: Kv) -> Self {
        let shader = self.with(wgsl!("lib/cache")).size("BLOCK_QUADS", block_len(kv) / 4);
        match kv {
            Kv::F16 => shader.with(wgsl!("lib/cache_floats")).with(wgsl!("lib/cache_f16")),
            Kv::F32 => shader.with(wgsl!("lib/cache_floats")).with(wgsl!("lib/cache_f32")),
            Kv::Q8 | Kv::Q4 => shader.with(wgsl!("lib/cache_blocks")).size("BITS", kv.bits()),
        }
    }
}

/// The cooperative matrices, if all of a graph's prefill attention can run on them.
fn fragments(graph: &Graph, device: &Features) -> Option<Fragments> {
    device.fragments.filter(|&Fragments { side, largest_subgroup }| {
        let (queries, sharers) = (SUBGROUPS * side, largest_subgroup / side);
        let fits = |&Cache { head_dim, .. }: &Cache| {
            let bytes = 2 * queries.max(2 * PAGE_TOKENS) * (head_dim + 8) + queries * (6 * PAGE_TOKENS + 36) + 16;
            head_dim.is_multiple_of(side) && bytes <= device.workgroup_bytes
        };
        let has_threads = (1..=4).contains(&sharers) && SUBGROUPS * largest_subgroup <= device.threads;
        !graph.exact && graph.kv == Kv::F16 && has_threads && graph.caches.iter().all(fits)
    })
}

/// The rows of one sequence that a workgroup of prefill attention takes.
pub fn tile_rows(graph: &Graph, device: &Features) -> usize {
    fragments(graph, device).map_or(TILE_ROWS, |fragments| SUBGROUPS * fragments.side)
}

pub fn lower(
    graph: &Graph,
    device: &Features,
    attention: Attention,
    qkv: ValueId,
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let cache = graph[attention.cache];
    let (heads, kv_heads, dim) = (attention.heads, cache.kv_heads, cache.head_dim);
    ensure!(
        dim <= MAX_HEAD_DIM,
        Unsupported,
        "the GPU runs heads of up to {MAX_HEAD_DIM} elements, not {dim}: use the CPU"
    );
    let earlier_ropes = &graph.ropes[..attention.rope.map_or(0, |rope| rope.index())];
    let with_heads = |shader: Shader| {
        shader
            .with(wgsl!("lib/heads"))
            .with(wgsl!("lib/activations"))
            .size("HEADS", heads)
            .size("KV_HEADS", kv_heads)
            .size("DIM", dim)
            .size("TURNS", attention.rope.map_or(0, |rope| graph[rope].frequencies.len()))
            .size("TURNS_BEFORE", earlier_ropes.iter().map(|rope| rope.frequencies.len()).sum())
            .define("HEAD_NORM", attention.head_norm.is_some())
            .float("EPSILON", attention.head_norm.map_or(0.0, |norm| norm.epsilon))
            .define("GATED", attention.gated)
            .define("WINDOW_PAGES", cache.store == Store::Window)
    };
    let (qkv, output, pages) =
        (Resource::Value(qkv), Resource::Value(output), Resource::Store(Part::Cache(attention.cache)));
    let (gain, bias) =
        (vector(attention.head_norm.map(|norm| norm.gain)), vector(attention.bias.map(|bias| bias.table)));
    let (each_row, each_head) = (Extent::Rows(Rows::Tokens, 1), Extent::Fixed(heads));

    let quads = dim.next_multiple_of(block_len(graph.kv)) / 4;
    let (write, write_rows, when) = match graph.kv.is_quantized() {
        true => (shader!("cache_write_blocks").with(wgsl!("lib/cache_mix")), 1, When::Always),
        false => (shader!("cache_write"), 8, When::RowsAreNotLone),
    };
    let write_grid =
        [Extent::Fixed((kv_heads * quads).div_ceil(64 / write_rows)), Extent::Rows(Rows::Tokens, write_rows)];
    let scoring = |shader: Shader| {
        with_heads(shader)
            .cache(graph.kv)
            .with(wgsl!("lib/scores"))
            .float("SCALE", attention.scale)
            .define("CAUSAL", attention.causal)
            .size("WINDOW", attention.window.unwrap_or(NO_WINDOW).min(NO_WINDOW))
            .define("HAS_BIAS", attention.bias.is_some())
            .size("BIAS_REACH", attention.bias.map_or(0, |bias| bias.reach))
    };
    let resources = |target: Resource| [target, qkv, gain, Resource::Unused, bias, pages];
    let plain = |shader: Shader| {
        scoring(shader)
            .with(wgsl!("lib/attended"))
            .with(wgsl!("lib/cache_mix"))
            .define("MIXED", graph.kv.is_quantized())
    };
    let (tiled, value_parts, tile_work) = match fragments(graph, device) {
        Some(fragments) => {
            let parts = if dim > MOST_VALUES && dim.is_multiple_of(2 * fragments.side) { 2 } else { 1 };
            let shader = scoring(shader!("attention_fragments")).fragments(fragments).size("SUBGROUPS", SUBGROUPS);
            (shader.size("VALUE_PARTS", parts), parts, 16)
        }
        None => (plain(shader!("attention")).size("TILE_ROWS", TILE_ROWS), 1, 4 + TILE_ROWS),
    };
    let can_share = |&count: &usize| {
        (heads / kv_heads).is_multiple_of(count)
            && heads / count >= LEAST_HEAD_TILES
            && (count + 2) * quads <= ROW_THREADS
    };
    let sharing = (2..=MOST_SHARING_HEADS).rfind(can_share).unwrap_or(1);
    let by_row = |mode: AttentionMode, tile_heads: usize, target: Resource| {
        let shader = plain(shader!("attention_row"))
            .define("SPLIT", mode == AttentionMode::Split)
            .size("TILE_HEADS", tile_heads);
        Dispatch::new(shader, &resources(target), &[Extent::Fixed(heads / tile_heads), each_row, Extent::Splits])
            .when(When::Attention(mode))
            .costing(Work::PerPosition((4 + tile_heads) * dim, attention.window))
    };
    Ok(vec![
        Dispatch::new(with_heads(write).cache(graph.kv), &[pages, qkv, gain], &write_grid).when(when),
        Dispatch::new(tiled, &resources(output), &[each_head, Extent::AttentionTiles, Extent::Fixed(value_parts)])
            .when(When::Attention(AttentionMode::Tiled))
            .costing(Work::PerPosition(tile_work * dim, attention.window)),
        by_row(AttentionMode::Single, 1, output),
        by_row(AttentionMode::Split, sharing, Resource::Interim),
        Dispatch::new(
            with_heads(shader!("attention_merge")).size("MAX_SPLITS", MAX_SPLITS),
            &[output, qkv, gain, Resource::Interim],
            &[each_row, each_head, Extent::Fixed(dim.div_ceil(64))],
        )
        .when(When::Attention(AttentionMode::Split)),
    ])
}
