// The arithmetic of matmul.wgsl in f32. operands_f16.wgsl has the same names.

alias Operand = f32;

const INPUT_STRIDE = TILE_ROWS;

fn staged_row(thread: u32) -> u32 {
    return thread % TILE_ROWS;
}

// The quad of a block that a thread stages in its turn `i`.
fn staged_quad(thread: u32, i: u32) -> u32 {
    return thread / TILE_ROWS * STAGED_QUADS + i;
}

fn scale_inputs(quads: StagedQuads, thread: u32) -> StagedQuads {
    return quads;
}

fn weights_scale(block: Block, feature: u32) -> f32 {
    return 1.0;
}

fn add_slab(sums: ptr<function, PatchSums>, first_row: u32, across: u32) {
    for (var quad = 0u; quad < 8u; quad++) {
        let columns = transpose(staged_weights(quad, across));
        for (var row = 0u; row < PATCH_ROWS; row++) {
            let values = slab_inputs[quad][first_row + row];
            for (var column = 0u; column < 4u; column++) {
                (*sums)[row] = fma(columns[column], vec4(values[column]), (*sums)[row]);
            }
        }
    }
}

// The slab is free by then, and WebGPU promises no more memory.
fn pass_squares(squares: f32, thread: u32) {
    slab_inputs[thread / TILE_ROWS][thread % TILE_ROWS] = vec4(squares);
}

fn row_squares(row: u32) -> f32 {
    var squares = 0.0;
    for (var part = 0u; part < STAGERS; part++) {
        squares += slab_inputs[part][row].x;
    }
    return squares;
}
