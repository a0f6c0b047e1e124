// Weights of 16 bits as f16, for cooperative matrices.

const HALVES_BOOST = 1.0;

fn block_halves(block: Block, quad: u32) -> vec4<f16> {
    if BF16 {
        return vec4<f16>(block_levels(block, quad));
    }
    return bitcast<vec4<f16>>(quad_of_halves(block, quad));
}
