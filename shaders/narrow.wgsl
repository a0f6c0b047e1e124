// Rounds a product's input to f16, after its norm. A row that is too large or too small for that is first scaled by a
// power of two, and its products must be scaled back.
//
// Constants: those of lib/whole_row.wgsl, lib/narrowed.wgsl and lib/reduce.wgsl.
// Grid: (rows).

@group(0) @binding(1) var<storage, read_write> narrowed: array<vec4<u32>>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let share = load_row_share(workgroup.x, thread);
    var quads = share.quads;
    var peaks = vec4(0.0);
    for (var i = 0u; i < 2u * ROUNDS; i++) {
        peaks = max(peaks, abs(quads[i]));
    }
    let all = workgroup_sum_and_peak(thread, share.squares, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    let peak = max(all.y * norm_factor(all.x), 1e-30);
    // Scaled, the peak comes to lie between 2^14 and 2^15.
    let fits = peak < 32768.0 && peak > 1.0 / 64.0;
    let unit = select(bitcast<f32>(bitcast<u32>(peak) & INFINITY_BITS) / 16384.0, 1.0, fits);

    let first = workgroup.x * ROW_CHUNKS;
    for (var round = 0u; round < ROUNDS; round++) {
        let low = quads[2u * round] * norm_factor(all.x) / unit;
        let high = quads[2u * round + 1u] * norm_factor(all.x) / unit;
        if round * THREADS + thread < VALUE_CHUNKS {
            narrowed[first + round * THREADS + thread] =
                vec4(pack2x16float(low.xy), pack2x16float(low.zw), pack2x16float(high.xy), pack2x16float(high.zw));
        }
    }
    if thread == 0u {
        narrowed[first + VALUE_CHUNKS] = vec4(bitcast<u32>(unit));
    }
}
