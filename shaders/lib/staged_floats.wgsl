// The inputs of matvec.wgsl as they are, and a block's product with them.

var<workgroup> staged: array<array<vec4<f32>, STAGED_QUADS>, BATCH>;

fn stage(row: u32, first_quad: u32, unit: Unit) {
    for (var i = 0u; i < UNIT_QUADS; i++) {
        staged[row][first_quad + i] = unit[i];
    }
}

fn half_product(block: Block, half: u32, row: u32, first_quad: u32) -> f32 {
    var products = vec4(0.0);
    var sums = vec4(0.0);
    for (var quad = 4u * half; quad < 4u * half + 4u; quad++) {
        products = fma(block_levels(block, quad), staged[row][first_quad + quad], products);
        sums += staged[row][first_quad + quad];
    }
    return on_grid(vec2(dot(products, vec4(1.0)), dot(sums, vec4(1.0))), block_grid(block, half));
}

fn block_product(block: Block, row: u32, first_quad: u32) -> f32 {
    return half_product(block, 0u, row, first_quad) + half_product(block, 1u, row, first_quad);
}
