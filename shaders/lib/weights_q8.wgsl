// q8_0 weights: a tile has one word for each row. See weights_f32.wgsl and blocks.wgsl.

@group(0) @binding(3) var<storage, read> weights: array<vec4<u32>>;

fn weight_tile(tile: u32) -> mat4x4<f32> {
    return unpack_quants(weights[tile], 8u);
}
