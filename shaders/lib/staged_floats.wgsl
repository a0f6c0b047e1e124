// The inputs of matvec.wgsl as they are, and a block's product with them.

var<workgroup> staged: array<array<vec4<f32>, STAGED_QUADS>, BATCH>;

fn stage(row: u32, quad: u32, values: vec4<f32>) {
    staged[row][quad] = values;
}

fn half_product(block: Block, half: u32, row: u32, first_quad: u32) -> f32 {
    var products = vec4(0.0);
    var sums = vec4(0.0);
    for (var quad = 4u * half; quad < 4u * half + 4u; quad++) {
        products = fma(block_levels(block, quad), staged[row][first_quad + quad], products);
        sums += staged[row][first_quad + quad];
    }
    let grid = block_grid(block, half);
    return grid.x * dot(products, vec4(1.0)) + select(0.0, grid.y * dot(sums, vec4(1.0)), HAS_OFFSET);
}
