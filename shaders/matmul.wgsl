// A linear op on many rows, where the time goes into arithmetic.
//
// A workgroup owns TILE_ROWS rows by 16 groups of features, and each thread PATCH_ROWS rows of one group. Columns are
// walked in slabs of 32, staged in workgroup memory.
//
// Constants: those of lib/linear.wgsl; TILE_ROWS, which is 16, 32 or 64.
// Grid: (GROUPS / 16, rows / TILE_ROWS), rounded up. With experts, the second is the tiles of group.wgsl.

const THREADS = 128u;
const TILE_GROUPS = 16u;
const SLAB_QUADS = 8u;
const PATCH_ROWS = TILE_ROWS * TILE_GROUPS / THREADS;
// The quads of one input row that a thread stages.
const STAGED_QUADS = TILE_ROWS * SLAB_QUADS / THREADS;

var<workgroup> slab_inputs: array<array<vec4<f32>, TILE_ROWS>, SLAB_QUADS>;
var<workgroup> slab_weights: array<array<vec4<f32>, TILE_GROUPS>, 4u * SLAB_QUADS>;

// One thread's share of a slab, held in registers while the slab before it is multiplied.
struct Staged {
    inputs: array<vec4<f32>, STAGED_QUADS>,
    tile: mat4x4<f32>,
    scales: vec4<f32>,
}

fn fetch(row: u32, group: u32, thread: u32, slab: u32) -> Staged {
    var staged: Staged;
    for (var i = 0u; i < STAGED_QUADS; i++) {
        staged.inputs[i] = input_quad(row, slab + thread / TILE_ROWS * STAGED_QUADS + i);
    }
    let tile = group * QUADS + slab + thread / TILE_GROUPS;
    staged.tile = weight_tile(tile);
    staged.scales = tile_scales(tile);
    return staged;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let group = thread % TILE_GROUPS;
    let first_row = thread / TILE_GROUPS * PATCH_ROWS;
    let share = rows_of(workgroup.y, TILE_ROWS);
    if SKIPS_ROWS && share.count == 0u {
        return;
    }
    // Threads past an edge repeat the last row or group, and `finish` drops their results.
    let staged_row = input_row(share.first + min(thread % TILE_ROWS, share.count - 1u));
    let staged_group = share.first_group + min(workgroup.x * TILE_GROUPS + group, GROUPS - 1u);

    var sums: array<vec4<f32>, PATCH_ROWS>;
    var staged_squares = 0.0;
    var staged = fetch(staged_row, staged_group, thread, 0u);
    for (var slab = 0u; slab < QUADS; slab += SLAB_QUADS) {
        for (var i = 0u; i < STAGED_QUADS; i++) {
            let quad = thread / TILE_ROWS * STAGED_QUADS + i;
            staged_squares += dot(staged.inputs[i], staged.inputs[i]);
            slab_inputs[quad][thread % TILE_ROWS] = with_gain(staged.inputs[i], slab + quad);
        }
        for (var column = 0u; column < 4u; column++) {
            slab_weights[thread / TILE_GROUPS * 4u + column][group] = staged.tile[column] * staged.scales;
        }
        workgroupBarrier();
        staged = fetch(staged_row, staged_group, thread, min(slab + SLAB_QUADS, QUADS - SLAB_QUADS));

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
        finish(share, first_row + row, workgroup.x * TILE_GROUPS + group, sums[row], squares);
    }
}
