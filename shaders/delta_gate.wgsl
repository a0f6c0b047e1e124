// The end of Gated DeltaNet: each head's RMS norm, times the SiLU of its gates, in place.
//
// Constants: those of lib/reduce.wgsl; VALUE_HEADS, VALUE_DIM, EPSILON; GATE_COLS and FIRST_GATE, as in
// delta_rule.wgsl.
// Grid: (VALUE_HEADS, token rows).

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> gates: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (workgroup.y * VALUE_HEADS + workgroup.x) * VALUE_DIM;
    let first_gate = workgroup.y * GATE_COLS + FIRST_GATE + workgroup.x * VALUE_DIM;
    var squares = 0.0;
    for (var i = thread; i < VALUE_DIM; i += THREADS) {
        squares += output[start + i] * output[start + i];
    }
    let scale = inverseSqrt(workgroup_sum(thread, squares) / f32(VALUE_DIM) + EPSILON);
    for (var i = thread; i < VALUE_DIM; i += THREADS) {
        output[start + i] *= scale * gain[i] * silu(gates[first_gate + i]);
    }
}
