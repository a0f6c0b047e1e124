// q4_0 weights: a tile has half a word for each row. See weights_f32.wgsl and blocks.wgsl.

@group(0) @binding(3) var<storage, read> weights: array<vec2<u32>>;

fn weight_tile(tile: u32) -> mat4x4<f32> {
    let words = weights[tile];
    return unpack_quants(vec4(words.x, words.x >> 16u, words.y, words.y >> 16u), 4u);
}
