// A linear op on many rows, on cooperative matrices with f16 operands and f32 sums. narrow.wgsl prepares the input.
//
// A workgroup owns a tile of rows by features, which is cut into patches. Columns are walked in slabs, staged in
// workgroup memory. SPLITS subgroups share each patch, and take turns at a slab's columns.
//
// Constants: those of lib/linear.wgsl and lib/narrowed.wgsl; FRAGMENT and LARGEST_SUBGROUP; TILE_ROWS and
// TILE_FEATURES, multiples of PATCH_ROWS and PATCH_FEATURES, which are multiples of FRAGMENT; SLAB_BLOCKS; SPLITS;
// RUN_SLABS, those that are fetched at once; IS_PLAIN, if the rows of results lie evenly and aligned, and have no activation.
// Grid: (rows / TILE_ROWS, PIECE_FEATURES / TILE_FEATURES), rounded up. With experts, the first is group.wgsl's tiles.

const PATCHES_DOWN = TILE_ROWS / PATCH_ROWS;
const PATCHES = PATCHES_DOWN * (TILE_FEATURES / PATCH_FEATURES);
const SUBGROUPS = PATCHES * SPLITS;
const THREADS = SUBGROUPS * LARGEST_SUBGROUP;
const FRAGMENTS_DOWN = PATCH_ROWS / FRAGMENT;
const FRAGMENTS_ACROSS = PATCH_FEATURES / FRAGMENT;
const FRAGMENTS = FRAGMENTS_DOWN * FRAGMENTS_ACROSS;
const MAY_STORE_WHOLE = IS_PLAIN && SPLITS == 1u && HAS_FRAGMENT_ARITHMETIC;
const FRAGMENT_PAIRS = FRAGMENT * FRAGMENT / 2u;

// In quads. The padding spreads rows over the banks of memory.
const SLAB_STRIDE = 8u * SLAB_BLOCKS + 2u;
const SLAB_CHUNKS = 4u * SLAB_BLOCKS;
const RUN_BLOCKS = RUN_SLABS * SLAB_BLOCKS;
const INPUT_LOADS = (TILE_ROWS * SLAB_CHUNKS + THREADS - 1u) / THREADS;
const WEIGHT_LOADS = (TILE_FEATURES * SLAB_BLOCKS + THREADS - 1u) / THREADS;
const FINISHED_PAIRS = (PATCHES * FRAGMENT_PAIRS + THREADS - 1u) / THREADS;

@group(0) @binding(2) var<storage, read> narrowed: array<vec4<u32>>;
// For lib/rows_experts.wgsl.
@group(0) @binding(5) var<storage, read> gain: array<vec4<f32>>;

var<workgroup> slab_inputs: array<HalfPiece, PIECES * TILE_ROWS * SLAB_STRIDE>;
var<workgroup> slab_weights: array<HalfPiece, PIECES * TILE_FEATURES * SLAB_STRIDE>;
var<workgroup> row_factors: array<f32, TILE_ROWS>;
// One fragment of each subgroup, on its way to the output. Or the tile's biases, if whole fragments are stored.
var<workgroup> results: array<f32, SUBGROUPS * FRAGMENT * FRAGMENT>;
// Some row has a factor, the tile passes an edge, or there are spare subgroups. It is as wide as the others' alignment.
var<workgroup> is_irregular: array<u32, 4>;

// One thread's share of a slab, held in registers until its turn.
struct Staged {
    inputs: array<vec4<u32>, INPUT_LOADS>,
    blocks: array<Block, WEIGHT_LOADS>,
}

// The feature and the block that a thread's load of weights is for, in the order of their memory.
fn weight_place(load: u32, thread: u32) -> vec2<u32> {
    let index = (load * THREADS + thread) % (TILE_FEATURES * SLAB_BLOCKS);
    return vec2(index / (GROUP_ROWS * SLAB_BLOCKS) * GROUP_ROWS + index % GROUP_ROWS, index / GROUP_ROWS % SLAB_BLOCKS);
}

// Rows and features past an edge repeat the last, and `finish` drops their results.
fn first_chunk(share: Share, row: u32) -> u32 {
    return input_row(share.first + min(row, share.count - 1u)) * ROW_CHUNKS;
}

fn fetch(share: Share, first_feature: u32, first_block: u32, thread: u32) -> Staged {
    var staged: Staged;
    for (var load = 0u; load < INPUT_LOADS; load++) {
        let place = load_place(load, thread, TILE_ROWS, SLAB_CHUNKS);
        let chunk = 4u * first_block + place.y;
        if BLOCKS % RUN_BLOCKS == 0u || chunk < VALUE_CHUNKS {
            staged.inputs[load] = narrowed[first_chunk(share, place.x) + chunk];
        }
    }
    for (var load = 0u; load < WEIGHT_LOADS; load++) {
        let place = weight_place(load, thread);
        let row = share.first_feature + min(first_feature + place.x, PIECE_FEATURES - 1u);
        staged.blocks[load] = load_block(row, min(first_block + place.y, BLOCKS - 1u));
    }
    return staged;
}

// A wait for one load is a wait for all, so a run's are asked for together.
fn fetch_run(share: Share, first_feature: u32, first_block: u32, thread: u32) -> array<Staged, RUN_SLABS> {
    var run: array<Staged, RUN_SLABS>;
    for (var slab = 0u; slab < RUN_SLABS; slab++) { // unrolled
        run[slab] = fetch(share, first_feature, first_block + slab * SLAB_BLOCKS, thread);
    }
    return run;
}

fn stage_input(at: u32, quad: vec2<u32>) {
    for (var i = 0u; i < PIECES; i++) {
        slab_inputs[PIECES * at + i] = half_piece(bitcast<vec4<f16>>(quad), i);
    }
}

fn stage_weights(at: u32, quad: vec4<f16>) {
    for (var i = 0u; i < PIECES; i++) {
        slab_weights[PIECES * at + i] = half_piece(quad, i);
    }
}

fn stage(staged: Staged, thread: u32) {
    for (var load = 0u; load < INPUT_LOADS; load++) { // unrolled
        let place = load_place(load, thread, TILE_ROWS, SLAB_CHUNKS);
        stage_input(place.x * SLAB_STRIDE + 2u * place.y, staged.inputs[load].xy);
        stage_input(place.x * SLAB_STRIDE + 2u * place.y + 1u, staged.inputs[load].zw);
    }
    for (var load = 0u; load < WEIGHT_LOADS; load++) { // unrolled
        let place = weight_place(load, thread);
        if load * THREADS + thread < TILE_FEATURES * SLAB_BLOCKS {
            for (var quad = 0u; quad < 8u; quad++) {
                stage_weights(place.x * SLAB_STRIDE + 8u * place.y + quad, block_halves(staged.blocks[load], quad));
            }
        }
    }
}

// A patch's first row and feature within the tile.
fn corner_of(index: u32) -> vec2<u32> {
    return vec2(index % PATCHES_DOWN * PATCH_ROWS, index / PATCHES_DOWN * PATCH_FEATURES);
}

// The row and feature of a pair of `results`, when those have this fragment of each patch.
fn pair_place(pair: u32, fragment: u32) -> vec2<u32> {
    let element = 2u * (pair % FRAGMENT_PAIRS);
    let within = FRAGMENT * vec2(fragment / FRAGMENTS_ACROSS, fragment % FRAGMENTS_ACROSS);
    return corner_of(pair / FRAGMENT_PAIRS) + within + vec2(element / FRAGMENT, element % FRAGMENT);
}

alias Addends = array<vec2<f32>, FINISHED_PAIRS>;

fn fragment_addends(share: Share, first_feature: u32, fragment: u32, thread: u32) -> Addends {
    var addends: Addends;
    for (var round = 0u; round < FINISHED_PAIRS; round++) {
        let place = pair_place(min(round * THREADS + thread, PATCHES * FRAGMENT_PAIRS - 1u), fragment);
        addends[round] = load_addends(share, place.x, first_feature + place.y);
    }
    return addends;
}

fn finish_fragments(share: Share, first_feature: u32, fragment: u32, addends: Addends, thread: u32) {
    workgroupBarrier();
    for (var round = 0u; round < FINISHED_PAIRS; round++) {
        let pair = round * THREADS + thread;
        if pair < PATCHES * FRAGMENT_PAIRS {
            var products = vec2(0.0);
            for (var split = 0u; split < SPLITS; split++) {
                let index = 2u * (split * PATCHES * FRAGMENT_PAIRS + pair);
                products += vec2(results[index], results[index + 1u]);
            }
            let place = pair_place(pair, fragment);
            finish(share, place.x, first_feature + place.y, products * row_factors[place.x], addends[round]);
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup_id: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let share = rows_of(workgroup.x, TILE_ROWS);
    // A workgroup without rows can't just return: the validator wouldn't see that all of its threads do.
    let has_rows = !SKIPS_ROWS || share.count > 0u;
    let first_feature = workgroup.y * TILE_FEATURES;
    // Where the driver chose smaller subgroups, the spare ones repeat the work of others.
    let subgroup = subgroup_id % SUBGROUPS;
    let corner = corner_of(subgroup % PATCHES);
    let first_quad = subgroup / PATCHES * (FRAGMENT / 4u);

    var staged: array<Staged, RUN_SLABS>;
    if has_rows {
        staged = fetch_run(share, first_feature, 0u, thread);
    }
    if MAY_STORE_WHOLE {
        let is_whole = is_result(share, TILE_ROWS - 1u, first_feature + TILE_FEATURES - 1u);
        is_irregular[0] = u32(!is_whole || subgroups != SUBGROUPS);
        workgroupBarrier();
        for (var pair = thread; pair < TILE_FEATURES / 2u; pair += THREADS) {
            let both = FACTOR * biases(share, min(FIRST_FEATURE + first_feature + 2u * pair, FEATURES - 1u));
            results[2u * pair] = both.x;
            results[2u * pair + 1u] = both.y;
        }
    }
    for (var row = thread; has_rows && row < TILE_ROWS; row += THREADS) {
        let factor = bitcast<f32>(narrowed[first_chunk(share, row) + VALUE_CHUNKS].x);
        row_factors[row] = factor / HALVES_BOOST;
        if MAY_STORE_WHOLE && factor != 1.0 {
            is_irregular[0] = 1u;
        }
    }
    var sums: array<SumFragment, FRAGMENTS>;
    for (var block = 0u; has_rows && block < BLOCKS; block += RUN_BLOCKS) {
        for (var slab = 0u; slab < RUN_SLABS; slab++) { // unrolled
            stage(staged[slab], thread);
            // Without the branch, the compiler would move these loads down to their use.
            if slab + 1u == RUN_SLABS && block + RUN_BLOCKS < BLOCKS {
                staged = fetch_run(share, first_feature, block + RUN_BLOCKS, thread);
            }
            workgroupBarrier();

            for (var done = 0u; done < 8u * SLAB_BLOCKS; done += SPLITS * FRAGMENT / 4u) {
                // coopLoadT is row-major, and coopLoad column-major.
                var inputs: array<LeftFragment, FRAGMENTS_DOWN>;
                for (var down = 0u; down < FRAGMENTS_DOWN; down++) { // unrolled
                    let start = (corner.x + down * FRAGMENT) * SLAB_STRIDE + first_quad + done;
                    inputs[down] = coopLoadT<LeftFragment>(&slab_inputs[PIECES * start], PIECES * SLAB_STRIDE);
                }
                for (var across = 0u; across < FRAGMENTS_ACROSS; across++) { // unrolled
                    let start = (corner.y + across * FRAGMENT) * SLAB_STRIDE + first_quad + done;
                    let columns = coopLoad<RightFragment>(&slab_weights[PIECES * start], PIECES * SLAB_STRIDE);
                    for (var down = 0u; down < FRAGMENTS_DOWN; down++) { // unrolled
                        let index = down * FRAGMENTS_ACROSS + across;
                        sums[index] = coopMultiplyAdd(inputs[down], columns, sums[index]);
                    }
                }
            }
            workgroupBarrier();
        }
    }

    let is_regular = workgroupUniformLoad(&is_irregular[0]) == 0u;
    if is_regular & MAY_STORE_WHOLE {
        let start = result_index(share, corner.x, first_feature + corner.y);
        // Three loops, each short enough to be unrolled.
        for (var across = 0u; across < FRAGMENTS_ACROSS; across++) {
            let added = coopLoadT<SumFragment>(&results[corner.y + across * FRAGMENT], 0u);
            for (var down = 0u; down < FRAGMENTS_DOWN; down++) {
                let index = down * FRAGMENTS_ACROSS + across;
                sums[index] = scaled_sum(sums[index], FACTOR / HALVES_BOOST, added);
            }
        }
        if ACCUMULATE {
            for (var across = 0u; across < FRAGMENTS_ACROSS; across++) {
                for (var down = 0u; down < FRAGMENTS_DOWN; down++) {
                    let index = down * FRAGMENTS_ACROSS + across;
                    let at = start + FRAGMENT * (down * OUTPUT_STRIDE + across);
                    sums[index] = scaled_sum(sums[index], 1.0, coopLoadT<SumFragment>(&output[at], OUTPUT_STRIDE));
                }
            }
        }
        for (var across = 0u; across < FRAGMENTS_ACROSS; across++) {
            for (var down = 0u; down < FRAGMENTS_DOWN; down++) {
                let at = start + FRAGMENT * (down * OUTPUT_STRIDE + across);
                coopStoreT(sums[down * FRAGMENTS_ACROSS + across], &output[at], OUTPUT_STRIDE);
            }
        }
        return;
    }

    // The sums stay in registers only if they are indexed by constants, so they move up to the first place in turn.
    var next: Addends;
    if has_rows {
        next = fragment_addends(share, first_feature, 0u, thread);
    }
    for (var round = 0u; has_rows && round < FRAGMENTS; round++) {
        let addends = next;
        next = fragment_addends(share, first_feature, min(round + 1u, FRAGMENTS - 1u), thread);
        coopStoreT(sums[0], &results[subgroup * FRAGMENT * FRAGMENT], FRAGMENT);
        for (var i = 1u; i < FRAGMENTS; i++) {
            sums[i - 1u] = sums[i];
        }
        finish_fragments(share, first_feature, round, addends, thread);
    }
}
