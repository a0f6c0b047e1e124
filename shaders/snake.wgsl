// x + size * sin^2(frequency * x). A GPU's own sine may be good to only three digits, and that only near zero.
//
// Constants: COLS; ELEMENTS, those of a token.
// Grid: (ELEMENTS / THREADS rounded up, token rows).

const THREADS = 256u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
// Each column's frequency, and then each one's size.
@group(0) @binding(3) var<storage, read> parameters: array<f32>;

fn squared_sine(angle: f32) -> f32 {
    // Half a turn changes only the sine's sign. Pi comes in two parts, the first so short that its product is exact.
    let halves = round(angle * 0.31830989);
    let rest = fma(halves, -9.676536e-4, fma(halves, -3.140625, angle));
    let square = rest * rest;
    let tail = 1.0 / 120.0 + square * (-1.0 / 5040.0 + square * (1.0 / 362880.0 - square / 39916800.0));
    let sine = rest * (1.0 + square * (-1.0 / 6.0 + square * tail));
    return sine * sine;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < ELEMENTS {
        let x = input[id.y * ELEMENTS + id.x];
        let column = id.x % COLS;
        output[id.y * ELEMENTS + id.x] = x + parameters[COLS + column] * squared_sine(x * parameters[column]);
    }
}
