// RMS norm, or layer norm.
//
// Constants: COLS, EPSILON, LAYER_NORM, ACCUMULATE.
// Grid: (rows).

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * COLS;
    var centre = 0.0;
    if LAYER_NORM {
        var sum = 0.0;
        for (var column = thread; column < COLS; column += THREADS) {
            sum += input[start + column];
        }
        centre = workgroup_sum(thread, sum) / f32(COLS);
    }

    var squares = 0.0;
    for (var column = thread; column < COLS; column += THREADS) {
        let value = input[start + column] - centre;
        squares += value * value;
    }
    let scale = inverseSqrt(workgroup_sum(thread, squares) / f32(COLS) + EPSILON);

    for (var column = thread; column < COLS; column += THREADS) {
        var value = (input[start + column] - centre) * scale * gain[column];
        if LAYER_NORM {
            value += bias[column];
        }
        if ACCUMULATE {
            value += output[start + column];
        }
        output[start + column] = value;
    }
}
