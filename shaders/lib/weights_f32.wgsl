// Every weight format is a grid of tiles, [row / 4][column / 4], with the columns padded to a multiple of 32.
// `weight_tile` gives a tile's four columns, and `tile_scales` what its four rows are to be multiplied by.
//
// f32: a tile is its four columns.

@group(0) @binding(3) var<storage, read> weights: array<mat4x4<f32>>;

fn weight_tile(tile: u32) -> mat4x4<f32> {
    return weights[tile];
}

fn tile_scales(tile: u32) -> vec4<f32> {
    return vec4(1.0);
}
