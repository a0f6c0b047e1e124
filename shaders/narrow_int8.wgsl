// Rounds a product's input to int8, after its norm. A block's four threads are neighbours in a subgroup.
//
// Constants: those of lib/whole_row.wgsl, lib/narrowed_int8.wgsl, lib/neighbours.wgsl and lib/reduce.wgsl.
// Grid: (rows).

@group(0) @binding(1) var<storage, read_write> narrowed: array<vec2<u32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let share = load_row_share(workgroup.x, thread);
    var quads = share.quads;
    var factor = 1.0;
    if RMS_NORM {
        factor = norm_factor(workgroup_sum(thread, share.squares));
    }

    let first = 2u * workgroup.x * ROW_CHUNKS;
    for (var round = 0u; round < ROUNDS; round++) {
        let pair = round * THREADS + thread;
        let low = quads[2u * round];
        let high = quads[2u * round + 1u];
        let peak = bitcast<f32>(neighbours_max(max(max(peak_bits(low), peak_bits(high)), LEAST_PEAK), 4u));
        let half_sum = neighbours_sum(dot(low + high, vec4(factor)), 1u, 2u);
        let other_sum = subgroupShuffleXor(half_sum, 2u);
        let summary = select(vec2(peak * factor / 127.0, half_sum + other_sum), vec2(half_sum, other_sum), pair % 2u == 1u);
        if pair < PAIRS {
            narrowed[first + pair] = vec2(rounded_bytes(low, peak), rounded_bytes(high, peak));
        }
        if pair < PAIRS && pair % 4u < 2u {
            narrowed[first + PAIRS + pair / 4u * 2u + pair % 2u] = bitcast<vec2<u32>>(summary);
        }
    }
}
