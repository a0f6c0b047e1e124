// The inputs of matvec.wgsl as int8, and a quantised block's product with them.
//
// Sixteen inputs share a scale. Their threads are neighbours in a subgroup.

var<workgroup> staged_quants: array<array<u32, STAGED_QUADS>, BATCH>;
// The scale of sixteen inputs, and their sum.
var<workgroup> staged_scales: array<array<vec2<f32>, STAGED_QUADS / 4u>, BATCH>;

fn stage(row: u32, first_quad: u32, unit: Unit) {
    var own_peak = LEAST_PEAK;
    var own_sum = 0.0;
    for (var i = 0u; i < UNIT_QUADS; i++) {
        own_peak = max(own_peak, peak_bits(unit[i]));
        own_sum += dot(unit[i], vec4(1.0));
    }
    let peak = bitcast<f32>(neighbours_max(own_peak, 4u / UNIT_QUADS));
    for (var i = 0u; i < UNIT_QUADS; i++) {
        staged_quants[row][first_quad + i] = rounded_bytes(unit[i], peak);
    }
    var sum = 0.0;
    if HAS_OFFSET {
        sum = neighbours_sum(own_sum, 1u, 4u / UNIT_QUADS);
    }
    if first_quad % 4u == 0u {
        staged_scales[row][first_quad / 4u] = vec2(peak * (SIGNED_UNIT / 127.0), sum);
    }
}

// Before the weights' scale, and the sum of the inputs.
fn half_product(block: Block, half: u32, row: u32, first_quad: u32) -> vec2<f32> {
    var product = 0;
    for (var quad = 4u * half; quad < 4u * half + 4u; quad++) {
        product += dot4I8Packed(signed_bytes(block, quad), staged_quants[row][first_quad + quad]);
    }
    let inputs = staged_scales[row][first_quad / 4u + half];
    return vec2(f32(product) * inputs.x, inputs.y);
}

fn block_product(block: Block, row: u32, first_quad: u32) -> f32 {
    let low = half_product(block, 0u, row, first_quad);
    let high = half_product(block, 1u, row, first_quad);
    if BLOCK_STEPS < 2u {
        return on_grid(low + high, block_grid(block, 0u));
    }
    return on_grid(low, block_grid(block, 0u)) + on_grid(high, block_grid(block, 1u));
}
