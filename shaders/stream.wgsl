// Reads a buffer as fast as the device can, for a profile to set ops against.
//
// Constants: THREADS; LOADS.
// Grid: (the buffer's chunks / (THREADS * LOADS)).

@group(0) @binding(1) var<storage, read_write> output: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read> chunks: array<vec4<u32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var bits = vec4(0u);
    for (var load = 0u; load < LOADS; load++) {
        bits |= chunks[(workgroup.x * LOADS + load) * THREADS + thread];
    }
    // The buffer is all zeros, but the compiler can't know.
    if any(bits != vec4(0u)) {
        output[0] = bits;
    }
}
