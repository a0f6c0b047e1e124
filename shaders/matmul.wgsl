// A linear op on many rows, where the time goes into arithmetic.
//
// A workgroup owns TILE_ROWS rows by 16 groups of features, and each thread PATCH_ROWS rows of one group. Columns are
// walked in slabs of 32, staged in workgroup memory.
//
// Constants: those of lib/linear.wgsl; TILE_ROWS, which is 16, 32 or 64.
// Grid: (GROUPS / 16, rows / TILE_ROWS), rounded up.

const THREADS = 128u;
const TILE_GROUPS = 16u;
const SLAB_QUADS = 8u;
const PATCH_ROWS = TILE_ROWS * TILE_GROUPS / THREADS;
// The quads of one input row that a thread stages.
const STAGED_QUADS = TILE_ROWS * SLAB_QUADS / THREADS;

var<workgroup> slab_inputs: array<array<vec4<f32>, TILE_ROWS>, SLAB_QUADS>;
var<workgroup> slab_weights: array<array<vec4<f32>, TILE_GROUPS>, 4u * SLAB_QUADS>;

// One thread's share of a slab, held in registers while the slab before it is multiplied.
struct Share {
    inputs: array<vec4<f32>, STAGED_QUADS>,
    tile: mat4x4<f32>,
    scales: vec4<f32>,
}

// Threads past an edge repeat the last row or group, and `finish` drops their results.
fn fetch(workgroup: vec2<u32>, thread: u32, slab: u32) -> Share {
    var share: Share;
    let row = min(workgroup.y * TILE_ROWS + thread % TILE_ROWS, input_rows() - 1u);
    for (var i = 0u; i < STAGED_QUADS; i++) {
        share.inputs[i] = input_quad(row, slab + thread / TILE_ROWS * STAGED_QUADS + i);
    }
    let group = min(workgroup.x * TILE_GROUPS + thread % TILE_GROUPS, GROUPS - 1u);
    let tile = group * QUADS + slab + thread / TILE_GROUPS;
    share.tile = weight_tile(tile);
    share.scales = tile_scales(tile);
    return share;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = thread % TILE_GROUPS;
    let first_row = thread / TILE_GROUPS * PATCH_ROWS;

    var sums: array<vec4<f32>, PATCH_ROWS>;
    var staged_squares = 0.0;
    var share = fetch(workgroup.xy, thread, 0u);
    for (var slab = 0u; slab < QUADS; slab += SLAB_QUADS) {
        for (var i = 0u; i < STAGED_QUADS; i++) {
            let quad = thread / TILE_ROWS * STAGED_QUADS + i;
            staged_squares += dot(share.inputs[i], share.inputs[i]);
            slab_inputs[quad][thread % TILE_ROWS] = with_gain(share.inputs[i], slab + quad);
        }
        for (var column = 0u; column < 4u; column++) {
            slab_weights[thread / TILE_GROUPS * 4u + column][group] = share.tile[column] * share.scales;
        }
        workgroupBarrier();
        share = fetch(workgroup.xy, thread, min(slab + SLAB_QUADS, QUADS - SLAB_QUADS));

        for (var quad = 0u; quad < SLAB_QUADS; quad++) {
            var columns: array<vec4<f32>, 4>;
            for (var column = 0u; column < 4u; column++) {
                columns[column] = slab_weights[4u * quad + column][group];
            }
            for (var row = 0u; row < PATCH_ROWS; row++) {
                let values = slab_inputs[quad][first_row + row];
                for (var column = 0u; column < 4u; column++) {
                    sums[row] = fma(columns[column], vec4(values[column]), sums[row]);
                }
            }
        }
        workgroupBarrier();
    }

    // The slab's memory is free now, and passes each row's squares from those who staged it to those who need them.
    slab_inputs[thread / TILE_ROWS][thread % TILE_ROWS] = vec4(staged_squares);
    workgroupBarrier();
    for (var row = 0u; row < PATCH_ROWS; row++) {
        var squares = 0.0;
        for (var part = 0u; part < THREADS / TILE_ROWS; part++) {
            squares += slab_inputs[part][first_row + row].x;
        }
        finish(workgroup.y * TILE_ROWS + first_row + row, workgroup.x * TILE_GROUPS + group, sums[row], squares);
    }
}
