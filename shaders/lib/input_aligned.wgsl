// The input of a product, when COLS is a multiple of 32.

@group(0) @binding(2) var<storage, read> input: array<vec4<f32>>;

fn input_quad(row: u32, quad: u32) -> vec4<f32> {
    return input[row * (COLS / 4u) + quad];
}
