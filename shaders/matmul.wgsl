// A linear op on many rows, in the arithmetic of lib/operands_f32.wgsl or lib/operands_f16.wgsl.
//
// A workgroup owns TILE_ROWS rows by 64 features, and each thread PATCH_ROWS rows of four features. Columns are walked
// a block at a time, staged in workgroup memory.
//
// Constants: those of lib/linear.wgsl and lib/input.wgsl; THREADS, two for each feature; TILE_ROWS, which is 16, 32 or 64; HIDES_COUNT.
// Grid: (rows / TILE_ROWS, PIECE_FEATURES / 64), rounded up. With experts, the first is group.wgsl's tiles.

const TILE_FEATURES = 64u;
const PATCHES_ACROSS = TILE_FEATURES / 4u;
const PATCH_ROWS = TILE_ROWS * PATCHES_ACROSS / THREADS;
// The threads that stage one input row, and the quads of each.
const STAGERS = THREADS / TILE_ROWS;
const STAGED_QUADS = 8u / STAGERS;

alias StagedQuads = array<vec4<f32>, STAGED_QUADS>;
alias PatchSums = array<vec4<f32>, PATCH_ROWS>;

var<workgroup> slab_inputs: array<array<vec4<Operand>, INPUT_STRIDE>, 8>;
// [quad][feature % 4][feature / 4], so that neighbouring threads read neighbours.
var<workgroup> slab_weights: array<array<array<vec4<Operand>, PATCHES_ACROSS>, 4>, 8>;

// One thread's share of a slab, held in registers while the slab before it is multiplied.
struct Staged {
    inputs: StagedQuads,
    block: Block,
}

fn fetch(row: u32, weight_row: u32, thread: u32, block: u32) -> Staged {
    var inputs: StagedQuads;
    for (var i = 0u; i < STAGED_QUADS; i++) {
        inputs[i] = input_quad(row, 8u * block + staged_quad(thread, i));
    }
    return Staged(inputs, load_block(weight_row, block));
}

// Returns the sum of their squares.
fn stage_inputs(inputs: StagedQuads, block: u32, thread: u32) -> f32 {
    var quads = inputs;
    var squares = 0.0;
    for (var i = 0u; i < STAGED_QUADS; i++) {
        squares += dot(quads[i], quads[i]);
        quads[i] = with_gain(quads[i], 8u * block + staged_quad(thread, i));
    }
    quads = scale_inputs(quads, thread);
    for (var i = 0u; i < STAGED_QUADS; i++) {
        slab_inputs[staged_quad(thread, i)][staged_row(thread)] = vec4<Operand>(quads[i]);
    }
    return squares;
}

fn stage_half(block: Block, half: u32, feature: u32, scale: f32) {
    for (var quad = 4u * half; quad < 4u * half + 4u; quad++) {
        slab_weights[quad][feature % 4u][feature / 4u] = vec4<Operand>(block_weights(block, quad) * scale);
    }
}

fn stage_weights(block: Block, thread: u32) {
    let scale = weights_scale(block, thread % TILE_FEATURES);
    // A block stays in registers only if it is indexed by constants.
    if thread < TILE_FEATURES {
        stage_half(block, 0u, thread, scale);
    } else {
        stage_half(block, 1u, thread - TILE_FEATURES, scale);
    }
}

// A quad of each of a thread's features.
fn staged_weights(quad: u32, across: u32) -> mat4x4<Operand> {
    return mat4x4(
        slab_weights[quad][0][across],
        slab_weights[quad][1][across],
        slab_weights[quad][2][across],
        slab_weights[quad][3][across],
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let across = thread % PATCHES_ACROSS;
    let first_row = thread / PATCHES_ACROSS * PATCH_ROWS;
    let share = rows_of(workgroup.x, TILE_ROWS);
    if SKIPS_ROWS && share.count == 0u {
        return;
    }
    // Threads past an edge repeat the last row or feature, and `finish` drops their results.
    let source_row = input_row(share.first + min(staged_row(thread), share.count - 1u));
    let staged_feature = workgroup.y * TILE_FEATURES + thread % TILE_FEATURES;
    let weight_row = share.first_feature + min(staged_feature, PIECE_FEATURES - 1u);

    var sums: PatchSums;
    var staged_squares = 0.0;
    var staged = fetch(source_row, weight_row, thread, 0u);
    // `workgroup.z` is 0. From a constant, FXC would trace every round, which takes it a minute for a wide matrix.
    for (var block = select(0u, workgroup.z, HIDES_COUNT); block < BLOCKS; block++) {
        staged_squares += stage_inputs(staged.inputs, block, thread);
        stage_weights(staged.block, thread);
        workgroupBarrier();
        staged = fetch(source_row, weight_row, thread, min(block + 1u, BLOCKS - 1u));
        add_slab(&sums, first_row, across);
        workgroupBarrier();
    }

    // Each row's squares pass from those who staged it to those who need them.
    pass_squares(staged_squares, thread);
    workgroupBarrier();
    let feature = workgroup.y * TILE_FEATURES + 4u * across;
    for (var i = 0u; i < PATCH_ROWS; i++) {
        let row = first_row + i;
        let products = sums[i] * norm_factor(row_squares(row));
        finish(share, row, feature, products.xy, load_addends(share, row, feature));
        finish(share, row, feature + 2u, products.zw, load_addends(share, row, feature + 2u));
    }
}
