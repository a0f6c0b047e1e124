//! The attention op: write the cache, then attend in the way that suits the step.

use super::vector;
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, When, Work};
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::{ATTENTION_TILE_ROWS, AttentionMode};
use crate::error::{Result, ensure};
use crate::ir::{Attention, Graph, Part, Rows, Store, ValueId};
use crate::options::Kv;

/// Larger heads don't fit the workgroup memory that every adapter has.
const MAX_HEAD_DIM: usize = 256;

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

pub fn lower(graph: &Graph, attention: Attention, qkv: ValueId, output: ValueId) -> Result<Vec<Dispatch>> {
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

    let each_quad = Extent::Fixed((kv_heads * dim.next_multiple_of(block_len(graph.kv)) / 4).div_ceil(64));
    let write = match graph.kv.is_quantized() {
        true => shader!("cache_write_blocks").with(wgsl!("lib/cache_mix")),
        false => shader!("cache_write"),
    };
    let attend = |mode: AttentionMode, tile_rows: usize, target: Resource| {
        let shader = with_heads(shader!("attention"))
            .cache(graph.kv)
            .with(wgsl!("lib/cache_mix"))
            .define("MIXED", graph.kv.is_quantized())
            .size("TILE_ROWS", tile_rows)
            .float("SCALE", attention.scale)
            .define("CAUSAL", attention.causal)
            .size("WINDOW", attention.window.unwrap_or(NO_WINDOW).min(NO_WINDOW))
            .define("HAS_BIAS", attention.bias.is_some())
            .size("BIAS_REACH", attention.bias.map_or(0, |bias| bias.reach))
            .define("SPLIT", mode == AttentionMode::Split);
        Dispatch::new(shader, &[target, qkv, gain, pages, bias], &[Extent::AttentionTiles, each_head, Extent::Splits])
            .when(When::Attention(mode))
            .costing(Work::PerPosition(dim * (4 + tile_rows), attention.window))
    };
    Ok(vec![
        Dispatch::new(with_heads(write).cache(graph.kv), &[pages, qkv, gain], &[each_quad, each_row]),
        attend(AttentionMode::Tiled, ATTENTION_TILE_ROWS, output),
        attend(AttentionMode::Single, 1, output),
        attend(AttentionMode::Split, 1, Resource::Scratch),
        Dispatch::new(
            with_heads(shader!("attention_merge")),
            &[output, qkv, gain, Resource::Scratch],
            &[each_row, each_head],
        )
        .when(When::Attention(AttentionMode::Split)),
    ])
}
