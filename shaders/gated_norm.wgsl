// The end of a recurrent op, in place: an RMS norm of each run of a row, and the SiLU of a gate for each element.
//
// Constants: those of lib/reduce.wgsl; COLS, RUN, EPSILON; GAINS, after which they repeat; GATES_FIRST; GATE_COLS and
// FIRST_GATE, where the gates lie.
// Grid: (COLS / RUN, token rows).

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> gates: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.y * COLS + workgroup.x * RUN;
    let first_gate = workgroup.y * GATE_COLS + FIRST_GATE + workgroup.x * RUN;
    var squares = 0.0;
    for (var i = thread; i < RUN; i += THREADS) {
        let value = output[start + i] * select(1.0, silu(gates[first_gate + i]), GATES_FIRST);
        squares += value * value;
    }
    let scale = inverseSqrt(workgroup_sum(thread, squares) / f32(RUN) + EPSILON);
    for (var i = thread; i < RUN; i += THREADS) {
        output[start + i] *= scale * gain[(workgroup.x * RUN + i) % GAINS] * silu(gates[first_gate + i]);
    }
}
