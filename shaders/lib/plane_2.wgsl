// A low plane of two bits: a tile has a byte for each row. See weights_blocks.wgsl.

@group(0) @binding(3) var<storage, read> weights: array<u32>;

fn low_rows(tile: u32) -> vec4<u32> {
    return vec4(weights[tile]) >> vec4(0u, 8u, 16u, 24u);
}
