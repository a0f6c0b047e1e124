// RMS norm, or layer norm.
//
// Constants: COLS, EPSILON, LAYER_NORM.
// Grid: (rows).

const THREADS = 64u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;

var<workgroup> thread_sums: array<f32, THREADS>;

fn row_mean(thread: u32, thread_sum: f32) -> f32 {
    thread_sums[thread] = thread_sum;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < THREADS; i++) {
        sum += thread_sums[i];
    }
    workgroupBarrier();
    return sum / f32(COLS);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * COLS;
    var centre = 0.0;
    if LAYER_NORM {
        var sum = 0.0;
        for (var column = thread; column < COLS; column += THREADS) {
            sum += input[start + column];
        }
        centre = row_mean(thread, sum);
    }

    var squares = 0.0;
    for (var column = thread; column < COLS; column += THREADS) {
        let value = input[start + column] - centre;
        squares += value * value;
    }
    let scale = inverseSqrt(row_mean(thread, squares) + EPSILON);

    for (var column = thread; column < COLS; column += THREADS) {
        var value = (input[start + column] - centre) * scale * gain[column];
        if LAYER_NORM {
            value += bias[column];
        }
        output[start + column] = value;
    }
}
