// f16 and bf16 weights: a tile is its four columns. See weights_f32.wgsl.
//
// Constants: BF16.

@group(0) @binding(3) var<storage, read> weights: array<vec4<u32>>;

fn weight_column(bits: vec2<u32>) -> vec4<f32> {
    if BF16 {
        return bitcast<vec4<f32>>(vec4(bits.x << 16u, bits.x & 0xFFFF0000u, bits.y << 16u, bits.y & 0xFFFF0000u));
    }
    return vec4(unpack2x16float(bits.x), unpack2x16float(bits.y));
}

fn weight_tile(tile: u32) -> mat4x4<f32> {
    let left = weights[2u * tile];
    let right = weights[2u * tile + 1u];
    return mat4x4(weight_column(left.xy), weight_column(left.zw), weight_column(right.xy), weight_column(right.zw));
}

fn tile_scales(tile: u32) -> vec4<f32> {
    return vec4(1.0);
}
