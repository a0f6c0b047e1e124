// A low plane of four bits: a tile has half a word for each row. See weights_blocks.wgsl.

@group(0) @binding(3) var<storage, read> weights: array<vec2<u32>>;

fn low_rows(tile: u32) -> vec4<u32> {
    return weights[tile].xxyy >> vec4(0u, 16u, 0u, 16u);
}
