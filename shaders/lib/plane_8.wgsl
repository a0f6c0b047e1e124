// A low plane of eight bits: a tile has a word for each row. See weights_blocks.wgsl.

@group(0) @binding(3) var<storage, read> weights: array<vec4<u32>>;

fn low_rows(tile: u32) -> vec4<u32> {
    return weights[tile];
}
