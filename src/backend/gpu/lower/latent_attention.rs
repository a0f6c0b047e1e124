//! Attention over latent vectors: write the cache, then attend, in several splits if few rows have long sequences.

use super::attention::{SPLIT_MODES, block_len, cache_write, merge};
use crate::backend::gpu::dispatch::{Dispatch, Extent, Resource, When, Work};
use crate::backend::gpu::features::Features;
use crate::backend::gpu::shader::{Shader, shader, wgsl};
use crate::backend::gpu::step::AttentionMode;
use crate::error::{Result, ensure};
use crate::ir::{Graph, LatentAttention, Part, Rows, ValueId};

/// Longer ones don't fit the workgroup memory that every adapter has.
const MAX_ENTRY_DIM: usize = 640;

/// Those that a workgroup takes.
const TILE_HEADS: usize = 4;

pub fn lower(
    graph: &Graph,
    device: &Features,
    attention: LatentAttention,
    inputs: [ValueId; 3],
    output: ValueId,
) -> Result<Vec<Dispatch>> {
    let LatentAttention { heads, latent_dim, norm, .. } = attention;
    let cache = graph[attention.cache];
    let entry_dim = attention.entry_dim();
    ensure!(
        2 * cache.head_dim.next_multiple_of(block_len(graph.kv)) <= MAX_ENTRY_DIM,
        Unsupported,
        "the GPU runs latent vectors of up to {MAX_ENTRY_DIM} elements with their keys, not {entry_dim}: use the CPU"
    );
    let with_heads = |shader: Shader| {
        shader
            .with(wgsl!("lib/latents"))
            .size("HEADS", heads)
            .size("LATENT_DIM", latent_dim)
            .rotating(graph, Some(attention.rope))
            .float("EPSILON", norm.epsilon)
    };
    let [queries, rotated, entries] = inputs.map(Resource::Value);
    let output = Resource::Value(output);
    let pages = Resource::Store(Part::Cache(attention.cache));
    let gain = Resource::Vector(norm.gain);
    let attend = |modes: &'static [AttentionMode]| {
        let is_split = modes == SPLIT_MODES;
        let shader = with_heads(shader!("latent_attention")).cache(graph.kv).with(wgsl!("lib/cache_mix"));
        let shader = shader.define("MIXED", graph.kv.is_quantized()).define("SPLIT", is_split);
        let resources = [if is_split { Resource::Scratch } else { output }, entries, gain, queries, rotated, pages];
        let grid = [Extent::Fixed(heads.div_ceil(TILE_HEADS)), Extent::Rows(Rows::Tokens, 1), Extent::Splits];
        Dispatch::new(shader.float("SCALE", attention.scale), &resources, &grid)
            .when(When::Attention(modes))
            .costing(Work::PerPosition((4 + TILE_HEADS) * entry_dim, None))
    };
    let mut dispatches =
        vec![cache_write(graph, cache, with_heads, [pages, entries, gain]), attend(&[AttentionMode::Single])];
    if device.tiled {
        dispatches.extend([&[AttentionMode::Tiled], SPLIT_MODES].map(attend));
        dispatches.push(merge(with_heads, Rows::Tokens, [heads, latent_dim], [output, entries, gain]));
    }
    Ok(dispatches)
}
