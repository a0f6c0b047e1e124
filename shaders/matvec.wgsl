// A linear op on few rows, where the time goes into reading the weights.
//
// A workgroup owns TILE_FEATURES features. Its threads form lanes, which each cover them all and take turns at their
// blocks. A thread asks for all of its blocks in a run of columns at once, and the inputs are staged while they arrive:
// by staged_*.wgsl.
//
// Constants: those of lib/linear.wgsl, lib/input.wgsl and lib/neighbours.wgsl; THREADS; TILE_FEATURES, a multiple of 8 *
// OWN_FEATURES, which are one thread's; ROUNDS, a thread's blocks of a feature in a run; BATCH, the rows that a workgroup
// takes; UNIT_QUADS, the inputs that a thread stages side by side.
// Grid: (PIECE_FEATURES / TILE_FEATURES, rows / BATCH), rounded up. With experts, a row is a choice.

const PLACES = TILE_FEATURES / OWN_FEATURES;
const LANES = THREADS / PLACES;
const RUN_BLOCKS = LANES * ROUNDS;
const OWN_BLOCKS = ROUNDS * OWN_FEATURES;
// The threads that stage one row.
const STAGERS = THREADS / BATCH;
const UNITS = (8u * RUN_BLOCKS / UNIT_QUADS + STAGERS - 1u) / STAGERS;
const STAGED_QUADS = UNITS * STAGERS * UNIT_QUADS;
// The threads whose sums of a feature are added up before they go to workgroup memory.
const JOINED = max(NEIGHBOURS, PLACES);
const JOINED_STAGERS = min(NEIGHBOURS, STAGERS);
const PAIRS = TILE_FEATURES / 2u;

alias Unit = array<vec4<f32>, UNIT_QUADS>;

var<workgroup> partial_sums: array<array<f32, THREADS / JOINED * TILE_FEATURES>, BATCH>;
var<workgroup> partial_squares: array<f32, THREADS / JOINED_STAGERS>;

// Stages this thread's share of a row in a run, and returns the sum of its squares.
fn stage_run(share: Share, first_block: u32, thread: u32) -> f32 {
    let row = thread / STAGERS;
    let source = input_row(share.first + min(row, share.count - 1u));
    var units: array<Unit, UNITS>;
    var squares = 0.0;
    for (var i = 0u; i < UNITS; i++) {
        var unit: Unit;
        for (var j = 0u; j < UNIT_QUADS; j++) {
            let quad = 8u * first_block + (i * STAGERS + thread % STAGERS) * UNIT_QUADS + j;
            let is_inside = quad < min(QUADS, 8u * (first_block + RUN_BLOCKS));
            let values = select(vec4(0.0), input_quad(source, min(quad, QUADS - 1u)), is_inside);
            squares += dot(values, values);
            unit[j] = with_gain(values, min(quad, QUADS - 1u));
        }
        units[i] = unit;
    }
    if first_block > 0u {
        workgroupBarrier();
    }
    for (var i = 0u; i < UNITS; i++) {
        stage(row, (i * STAGERS + thread % STAGERS) * UNIT_QUADS, units[i]);
    }
    workgroupBarrier();
    return squares;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let share = rows_of(workgroup.y, BATCH);
    if SKIPS_ROWS && share.count == 0u {
        return;
    }
    let first_feature = workgroup.x * TILE_FEATURES;
    let place = thread % PLACES;
    let lane = thread / PLACES;
    // At the end, each of the first threads finishes a pair of features in a row.
    let result_row = thread / PAIRS;
    let result_place = 2u * (thread % PAIRS);
    var addends = vec2(0.0);
    if result_row < BATCH {
        addends = load_addends(share, result_row, first_feature + result_place);
    }

    var sums: array<f32, BATCH * OWN_FEATURES>;
    var squares = 0.0;
    for (var first = 0u; first < BLOCKS; first += RUN_BLOCKS) {
        // Threads past an edge repeat the last feature or row, and `finish` drops their results.
        var blocks: array<Block, OWN_BLOCKS>;
        for (var i = 0u; i < OWN_BLOCKS; i++) {
            let feature = min(first_feature + i % OWN_FEATURES * PLACES + place, PIECE_FEATURES - 1u);
            blocks[i] = load_block(share.first_feature + feature, min(first + i / OWN_FEATURES * LANES + lane, BLOCKS - 1u));
        }
        squares += stage_run(share, first, thread);
        for (var round = 0u; round < ROUNDS; round++) {
            for (var row = 0u; row < BATCH; row++) {
                for (var i = 0u; i < OWN_FEATURES; i++) {
                    let block = blocks[round * OWN_FEATURES + i];
                    sums[row * OWN_FEATURES + i] += block_product(block, row, 8u * (round * LANES + lane));
                }
            }
        }
    }

    for (var i = 0u; i < BATCH * OWN_FEATURES; i++) {
        let sum = neighbours_sum(sums[i], PLACES, JOINED);
        if thread % JOINED < PLACES {
            partial_sums[i / OWN_FEATURES][thread / JOINED * TILE_FEATURES + i % OWN_FEATURES * PLACES + place] = sum;
        }
    }
    if RMS_NORM {
        let sum = neighbours_sum(squares, 1u, JOINED_STAGERS);
        if thread % JOINED_STAGERS == 0u {
            partial_squares[thread / JOINED_STAGERS] = sum;
        }
    }
    workgroupBarrier();
    if result_row < BATCH {
        var products = vec2(0.0);
        for (var i = 0u; i < THREADS / JOINED; i++) {
            let at = i * TILE_FEATURES + result_place;
            products += vec2(partial_sums[result_row][at], partial_sums[result_row][at + 1u]);
        }
        var row_squares = 0.0;
        for (var i = 0u; RMS_NORM && i < STAGERS / JOINED_STAGERS; i++) {
            row_squares += partial_squares[result_row * (STAGERS / JOINED_STAGERS) + i];
        }
        finish(share, result_row, first_feature + result_place, products * norm_factor(row_squares), addends);
    }
}
