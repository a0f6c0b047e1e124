// The input of a product, for any COLS: zeros stand in for the columns that the weights are padded with.

@group(0) @binding(2) var<storage, read> input: array<f32>;

fn input_quad(row: u32, quad: u32) -> vec4<f32> {
    var values = vec4(0.0);
    for (var i = 0u; i < 4u; i++) {
        if 4u * quad + i < COLS {
            values[i] = input[row * COLS + 4u * quad + i];
        }
    }
    return values;
}
