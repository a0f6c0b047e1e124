// RMS norm, or layer norm.
//
// Constants: those of lib/reduce.wgsl; COLS, EPSILON, LAYER_NORM, ACCUMULATE, HAS_FACTOR.
// Grid: (rows).

const ROUNDS = (COLS + THREADS - 1u) / THREADS;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> factor: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * COLS;
    // All is loaded at once: after a barrier, each load would add its whole latency.
    var values: array<f32, ROUNDS>;
    var gains: array<f32, ROUNDS>;
    var addends: array<f32, ROUNDS>;
    var sum = 0.0;
    for (var round = 0u; round < ROUNDS; round++) {
        let column = min(round * THREADS + thread, COLS - 1u);
        values[round] = select(0.0, input[start + column], round * THREADS + thread < COLS);
        sum += values[round];
        gains[round] = gain[column];
        if LAYER_NORM {
            addends[round] = bias[column];
        }
        if ACCUMULATE {
            addends[round] += output[start + column];
        }
    }
    let last_factor = select(1.0, factor[0], HAS_FACTOR);
    var centre = 0.0;
    if LAYER_NORM {
        centre = workgroup_sum(thread, sum) / f32(COLS);
    }

    var squares = 0.0;
    for (var round = 0u; round < ROUNDS; round++) {
        values[round] -= select(0.0, centre, round * THREADS + thread < COLS);
        squares += values[round] * values[round];
    }
    let scale = inverse_root(workgroup_sum(thread, squares) / f32(COLS) + EPSILON);

    for (var round = 0u; round < ROUNDS; round++) {
        let column = round * THREADS + thread;
        if column < COLS {
            output[start + column] = (values[round] * scale * gains[round] + addends[round]) * last_factor;
        }
    }
}
