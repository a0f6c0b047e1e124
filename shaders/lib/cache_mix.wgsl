// The Hadamard transform that a quantised cache's blocks go through. Doing it twice multiplies by 32.
//
// The shader defines `quad_to_mix(index)`, which counts through whole blocks.

fn mixed_quad(index: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    for (var other = 0u; other < 8u; other++) {
        sum += quad_to_mix(index / 8u * 8u + other) * select(1.0, -1.0, countOneBits(index & other) % 2u == 1u);
    }
    let pairs = vec4(sum.xy + sum.zw, sum.xy - sum.zw);
    return vec4(pairs.x + pairs.y, pairs.x - pairs.y, pairs.z + pairs.w, pairs.z - pairs.w);
}

fn unmixed_quad(index: u32) -> vec4<f32> {
    return mixed_quad(index) / 32.0;
}
