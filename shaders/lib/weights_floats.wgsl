// f32, f16 and bf16 weights. See weights.wgsl.
//
// Constants: BF16.

const HAS_OFFSET = false;

struct Block {
    chunks: Chunks,
}

fn load_block(row: u32, block: u32) -> Block {
    return Block(load_chunks(row, block));
}

fn quad_of_halves(block: Block, quad: u32) -> vec2<u32> {
    return select(block.chunks[quad / 2u].xy, block.chunks[quad / 2u].zw, quad % 2u == 1u);
}

fn block_levels(block: Block, quad: u32) -> vec4<f32> {
    if LOW_BITS == 32u {
        return bitcast<vec4<f32>>(block.chunks[quad]);
    }
    let bits = quad_of_halves(block, quad);
    if BF16 {
        return bitcast<vec4<f32>>(vec4(bits.x << 16u, bits.x & 0xFFFF0000u, bits.y << 16u, bits.y & 0xFFFF0000u));
    }
    return vec4(unpack2x16float(bits.x), unpack2x16float(bits.y));
}

fn block_grid(block: Block, half: u32) -> vec2<f32> {
    return vec2(1.0, 0.0);
}
