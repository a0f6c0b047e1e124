// A linear op on few rows, where the time goes into reading the weights.
//
// A team of threads shares one group of four features. Its lanes take turns along the columns, so that both the
// weights and the input are read in order.
//
// Constants: those of lib/linear.wgsl; TEAM, a power of two from 16 to THREADS; BATCH, the rows a workgroup takes.
// Grid: (GROUPS / TEAMS, rows / BATCH), rounded up. With experts, a row is a choice.

const THREADS = 128u;
const TEAMS = THREADS / TEAM;
const GATHERERS = 8u;

var<workgroup> lane_sums: array<array<vec4<f32>, THREADS>, BATCH>;
var<workgroup> lane_squares: array<array<f32, THREADS>, BATCH>;

// Adds up `count` lanes, `stride` apart, into the first of them.
fn gather(row: u32, first: u32, count: u32, stride: u32) {
    var sum = vec4(0.0);
    var squares = 0.0;
    for (var i = 0u; i < count; i++) {
        sum += lane_sums[row][first + i * stride];
        if RMS_NORM {
            squares += lane_squares[row][first + i * stride];
        }
    }
    lane_sums[row][first] = sum;
    lane_squares[row][first] = squares;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let lane = thread % TEAM;
    let group = workgroup.x * TEAMS + thread / TEAM;
    let share = rows_of(workgroup.y, BATCH);
    if SKIPS_ROWS && share.count == 0u {
        return;
    }
    // Threads past an edge repeat the last group or row, and `finish` drops their results.
    let first_tile = (share.first_group + min(group, GROUPS - 1u)) * QUADS;
    let last_row = select(share.count - 1u, 0u, BATCH == 1u);

    var sums: array<vec4<f32>, BATCH>;
    var squares: array<f32, BATCH>;
    // A constant count of turns lets the compiler unroll them, and have many loads in flight.
    for (var turn = 0u; turn < (QUADS + TEAM - 1u) / TEAM; turn++) {
        let quad = min(turn * TEAM + lane, QUADS - 1u);
        let tile = weight_tile(first_tile + quad);
        let scales = tile_scales(first_tile + quad);
        for (var row = 0u; row < BATCH; row++) {
            let loaded = input_quad(input_row(share.first + min(row, last_row)), quad);
            let values = select(vec4(0.0), loaded, turn * TEAM + lane < QUADS);
            squares[row] += dot(values, values);
            sums[row] += (tile * with_gain(values, quad)) * scales;
        }
    }

    for (var row = 0u; row < BATCH; row++) {
        lane_sums[row][thread] = sums[row];
        lane_squares[row][thread] = squares[row];
    }
    workgroupBarrier();
    if lane < GATHERERS {
        for (var row = 0u; row < BATCH; row++) {
            gather(row, thread, TEAM / GATHERERS, GATHERERS);
        }
    }
    workgroupBarrier();
    if lane < BATCH {
        let leader = thread - lane;
        gather(lane, leader, GATHERERS, 1u);
        finish(share, lane, group, lane_sums[lane][leader], lane_squares[lane][leader]);
    }
}
