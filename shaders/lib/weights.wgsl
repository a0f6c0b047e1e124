// Weights in any format are blocks of 32 columns of one row, and rows are padded to whole blocks.
//
// A block's floats, or its low plane of quants, are cut into chunks of 16 bytes. The chunks of a group of eight rows
// take turns, so threads that each take a row read whole cache lines. weights_floats.wgsl or weights_blocks.wgsl gives:
//   load_block(row, block)     only loads, so that a thread can have several in flight
//   block_levels(block, quad)  four columns, before their scale
//   block_grid(block, half)    the scale and the offset of 16 columns
//
// Constants: COLS; LOW_BITS, those of a weight that are in the chunks.

const BLOCKS = (COLS + 31u) / 32u;
// A quad is four columns.
const QUADS = 8u * BLOCKS;
const GROUP_ROWS = 8u;
const CHUNKS = max(LOW_BITS / 4u, 1u);

@group(0) @binding(3) var<storage, read> weights: array<vec4<u32>>;

alias Chunks = array<vec4<u32>, CHUNKS>;

fn load_chunks(row: u32, block: u32) -> Chunks {
    var chunks: Chunks;
    let first = (row / GROUP_ROWS * BLOCKS + block) * LOW_BITS / 4u;
    for (var i = 0u; i < CHUNKS; i++) {
        chunks[i] = weights[(first + i) * GROUP_ROWS + row % GROUP_ROWS];
    }
    // Two blocks of two bits share a chunk.
    if LOW_BITS == 2u && block % 2u == 1u {
        chunks[0] = chunks[0].zwxy;
    }
    // So do four blocks of one bit.
    if LOW_BITS == 1u {
        let pair = select(chunks[0].xy, chunks[0].zw, block % 4u >= 2u);
        chunks[0] = vec4(select(pair.x, pair.y, block % 2u == 1u));
    }
    return chunks;
}

fn block_weights(block: Block, quad: u32) -> vec4<f32> {
    let grid = block_grid(block, quad / 4u);
    if HAS_OFFSET {
        return fma(block_levels(block, quad), vec4(grid.x), vec4(grid.y));
    }
    return block_levels(block, quad) * grid.x;
}

// From the product of some inputs with levels, and the inputs' sum, to their product with the weights.
fn on_grid(sums: vec2<f32>, grid: vec2<f32>) -> f32 {
    return sums.x * grid.x + select(0.0, sums.y * grid.y, HAS_OFFSET);
}
