// A linear op with quantised weights on many rows, by dot products of bytes. narrow_int8.wgsl prepares the input.
//
// A workgroup owns TILE_ROWS rows by 64 features, and each thread PATCH_ROWS rows of two pairs of features. Columns are
// walked in slabs, staged in workgroup memory.
//
// Constants: those of lib/linear.wgsl and lib/narrowed_int8.wgsl; TILE_ROWS, a multiple of 8; SLAB_BLOCKS.
// Grid: (rows / TILE_ROWS, PIECE_FEATURES / 64), rounded up. With experts, the first is group.wgsl's tiles.

const THREADS = 128u;
const TILE_FEATURES = 64u;
const ACROSS = TILE_FEATURES / 4u;
const DOWN = THREADS / ACROSS;
const PATCH_ROWS = TILE_ROWS / DOWN;
const LAST_SLAB = (BLOCKS - 1u) / SLAB_BLOCKS * SLAB_BLOCKS;
const INPUT_LOADS = (TILE_ROWS * SLAB_BLOCKS + THREADS - 1u) / THREADS;
const WEIGHT_LOADS = (TILE_FEATURES * SLAB_BLOCKS + THREADS - 1u) / THREADS;
// The padding spreads blocks over the banks of memory.
const INPUT_STRIDE = TILE_ROWS + 2u;

@group(0) @binding(2) var<storage, read> narrowed: array<vec4<u32>>;
// For lib/rows_experts.wgsl.
@group(0) @binding(5) var<storage, read> gain: array<vec4<f32>>;

// A block's quants. The floats of inputs are as in lib/narrowed_int8.wgsl, and those of weights are each half's grid.
struct Bytes {
    low: vec4<u32>,
    high: vec4<u32>,
    floats: vec4<u32>,
}

// Both are [block][field of Bytes][place], so that neighbouring threads read neighbours.
var<workgroup> slab_inputs: array<vec4<u32>, SLAB_BLOCKS * 3u * INPUT_STRIDE>;
var<workgroup> slab_weights: array<vec4<u32>, SLAB_BLOCKS * 3u * TILE_FEATURES>;

// One thread's share of a slab, held in registers while the slab before it is multiplied.
struct Staged {
    inputs: array<Bytes, INPUT_LOADS>,
    blocks: array<Block, WEIGHT_LOADS>,
}

// Rows and features past an edge repeat the last, and `finish` drops their results. Blocks past it have no scale.
fn fetch(share: Share, first_feature: u32, first_block: u32, thread: u32) -> Staged {
    var inputs: array<Bytes, INPUT_LOADS>;
    var blocks: array<Block, WEIGHT_LOADS>;
    for (var load = 0u; load < INPUT_LOADS; load++) {
        let place = load_place(load, thread, TILE_ROWS, SLAB_BLOCKS);
        let first = input_row(share.first + min(place.x, share.count - 1u)) * ROW_CHUNKS;
        let block = min(first_block + place.y, BLOCKS - 1u);
        let is_inside = BLOCKS % SLAB_BLOCKS == 0u || first_block + place.y < BLOCKS;
        let floats = select(vec4(0u), narrowed[first + VALUE_CHUNKS + block], is_inside);
        inputs[load] = Bytes(narrowed[first + 2u * block], narrowed[first + 2u * block + 1u], floats);
    }
    for (var load = 0u; load < WEIGHT_LOADS; load++) {
        let place = load_place(load, thread, SLAB_BLOCKS, TILE_FEATURES).yx;
        let row = share.first_feature + min(first_feature + place.x, PIECE_FEATURES - 1u);
        blocks[load] = load_block(row, min(first_block + place.y, BLOCKS - 1u));
    }
    return Staged(inputs, blocks);
}

fn signed_half(block: Block, half: u32) -> vec4<u32> {
    let quad = 4u * half;
    return vec4(
        signed_bytes(block, quad),
        signed_bytes(block, quad + 1u),
        signed_bytes(block, quad + 2u),
        signed_bytes(block, quad + 3u),
    );
}

// The first features of all pairs come before the second.
fn weights_start(block: u32, feature: u32) -> u32 {
    return block * 3u * TILE_FEATURES + feature % 2u * (TILE_FEATURES / 2u) + feature / 2u;
}

fn stage(staged: Staged, thread: u32) {
    for (var load = 0u; load < INPUT_LOADS; load++) {
        let place = load_place(load, thread, TILE_ROWS, SLAB_BLOCKS);
        let at = place.y * 3u * INPUT_STRIDE + place.x;
        slab_inputs[at] = staged.inputs[load].low;
        slab_inputs[at + INPUT_STRIDE] = staged.inputs[load].high;
        slab_inputs[at + 2u * INPUT_STRIDE] = staged.inputs[load].floats;
    }
    for (var load = 0u; load < WEIGHT_LOADS; load++) {
        let place = load_place(load, thread, SLAB_BLOCKS, TILE_FEATURES).yx;
        let at = weights_start(place.y, place.x);
        let block = staged.blocks[load];
        let grids = vec4(block_grid(block, 0u), block_grid(block, 1u)) * vec2(SIGNED_UNIT, 1.0).xyxy;
        slab_weights[at] = signed_half(block, 0u);
        slab_weights[at + TILE_FEATURES] = signed_half(block, 1u);
        slab_weights[at + 2u * TILE_FEATURES] = bitcast<vec4<u32>>(grids);
    }
}

fn staged_inputs(block: u32, row: u32) -> Bytes {
    let at = block * 3u * INPUT_STRIDE + row;
    return Bytes(slab_inputs[at], slab_inputs[at + INPUT_STRIDE], slab_inputs[at + 2u * INPUT_STRIDE]);
}

fn staged_weights(block: u32, feature: u32) -> Bytes {
    let at = weights_start(block, feature);
    return Bytes(slab_weights[at], slab_weights[at + TILE_FEATURES], slab_weights[at + 2u * TILE_FEATURES]);
}

fn add_dots(sum: i32, left: vec4<u32>, right: vec4<u32>) -> i32 {
    return sum + dot4I8Packed(left.x, right.x) + dot4I8Packed(left.y, right.y) + dot4I8Packed(left.z, right.z)
        + dot4I8Packed(left.w, right.w);
}

fn add_product(sum: f32, inputs: Bytes, levels: Bytes) -> f32 {
    let summary = bitcast<vec4<f32>>(inputs.floats);
    let grids = bitcast<vec4<f32>>(levels.floats);
    let low = add_dots(0, inputs.low, levels.low);
    if BLOCK_STEPS < 2u {
        let scaled = fma(f32(add_dots(low, inputs.high, levels.high)) * grids.x, summary.x, sum);
        return select(scaled, fma(grids.y, summary.y, scaled), HAS_OFFSET);
    }
    let scaled = fma(f32(low) * grids.x + f32(add_dots(0, inputs.high, levels.high)) * grids.z, summary.x, sum);
    return select(scaled, scaled + dot(grids.yw, summary.zw), HAS_OFFSET);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let share = rows_of(workgroup.x, TILE_ROWS);
    if SKIPS_ROWS && share.count == 0u {
        return;
    }
    let first_feature = workgroup.y * TILE_FEATURES;
    // 32 neighbours cover eight pairs of four rows, which takes the fewest reads.
    let pair = 2u * (thread % 8u + thread / (8u * DOWN) * 8u);
    let features = pair + vec4(0u, 1u, 2u * ACROSS, 2u * ACROSS + 1u);
    let down = thread / 8u % DOWN;

    var sums: array<vec4<f32>, PATCH_ROWS>;
    var staged = fetch(share, first_feature, 0u, thread);
    for (var first = 0u; first < BLOCKS; first += SLAB_BLOCKS) {
        stage(staged, thread);
        workgroupBarrier();
        staged = fetch(share, first_feature, min(first + SLAB_BLOCKS, LAST_SLAB), thread);
        for (var block = 0u; block < SLAB_BLOCKS; block++) {
            let levels = array(
                staged_weights(block, features.x),
                staged_weights(block, features.y),
                staged_weights(block, features.z),
                staged_weights(block, features.w),
            );
            for (var row = 0u; row < PATCH_ROWS; row++) {
                let inputs = staged_inputs(block, row * DOWN + down);
                sums[row] = vec4(
                    add_product(sums[row].x, inputs, levels[0]),
                    add_product(sums[row].y, inputs, levels[1]),
                    add_product(sums[row].z, inputs, levels[2]),
                    add_product(sums[row].w, inputs, levels[3]),
                );
            }
        }
        workgroupBarrier();
    }

    let pairs = first_feature + features.xz;
    for (var i = 0u; i < PATCH_ROWS; i++) {
        let row = i * DOWN + down;
        let addends = vec4(load_addends(share, row, pairs.x), load_addends(share, row, pairs.y));
        finish(share, row, pairs.x, sums[i].xy, addends.xy);
        finish(share, row, pairs.y, sums[i].zw, addends.zw);
    }
}
