// The inputs of matvec.wgsl as int8, and a quantised block's product with them. It needs subgroups, of any size.
//
// Sixteen inputs share a scale. Their four threads are neighbours in a subgroup.

var<workgroup> staged_quants: array<array<u32, STAGED_QUADS>, BATCH>;
// The scale of sixteen inputs, and their sum.
var<workgroup> staged_scales: array<array<vec2<f32>, STAGED_QUADS / 4u>, BATCH>;

// Levels are moved to the top of their bytes, where they are signed as they stand.
const LEVEL_SHIFT = 8u - LEVEL_BITS;

fn stage(row: u32, quad: u32, values: vec4<f32>) {
    // Sizes order as their bits do, and then one that is not a number is the largest and spoils the product.
    let sizes = bitcast<vec4<u32>>(abs(values));
    var peak = max(max(sizes.x, sizes.y), max(max(sizes.z, sizes.w), 0x0C000000u));
    var sum = dot(values, vec4(1.0));
    for (var distance = 1u; distance < 4u; distance *= 2u) {
        peak = max(peak, subgroupShuffleXor(peak, distance));
        if HAS_OFFSET {
            sum += subgroupShuffleXor(sum, distance);
        }
    }
    // Adding 2^23 + 128 rounds each value into its float's low byte, without a slow conversion.
    let bits = bitcast<vec4<u32>>(values * (127.0 / bitcast<f32>(peak)) + 8388736.0);
    let bytes = (bits.x & 255u) + (bits.y << 8u) + (bits.z << 16u) + (bits.w << 24u);
    staged_quants[row][quad] = bytes ^ (EACH_BYTE << 7u);
    if quad % 4u == 0u {
        staged_scales[row][quad / 4u] = vec2(bitcast<f32>(peak) * (1.0 / f32(127u << LEVEL_SHIFT)), sum);
    }
}

fn half_product(block: Block, half: u32, row: u32, first_quad: u32) -> f32 {
    var product = 0;
    for (var quad = 4u * half; quad < 4u * half + 4u; quad++) {
        let levels = (block_bytes(block, quad) << LEVEL_SHIFT) ^ (EACH_BYTE << 7u);
        product += dot4I8Packed(levels, staged_quants[row][first_quad + quad]);
    }
    let inputs = staged_scales[row][first_quad / 4u + half];
    let grid = block_grid(block, half);
    return f32(product) * inputs.x * grid.x + select(0.0, grid.y * inputs.y, HAS_OFFSET);
}
