// A sum over a workgroup, and a maximum of floats that aren't negative.
//
// Constants: those of neighbours.wgsl; THREADS, a power of two.

const RUNS = THREADS / NEIGHBOURS;
const GATHERERS = min(RUNS, 16u);

var<workgroup> run_values: array<vec2<f32>, RUNS>;

fn gather(first: u32, count: u32, stride: u32) -> vec2<f32> {
    var all = run_values[first];
    for (var i = 1u; i < count; i++) {
        let next = run_values[first + i * stride];
        all = vec2(all.x + next.x, max(all.y, next.y));
    }
    return all;
}

// Every thread must call it, and every thread gets the result.
fn workgroup_sum_and_peak(thread: u32, sum: f32, peak: f32) -> vec2<f32> {
    let own = vec2(neighbours_sum(sum, 1u, NEIGHBOURS), bitcast<f32>(neighbours_max(bitcast<u32>(peak), NEIGHBOURS)));
    if thread % NEIGHBOURS == 0u {
        run_values[thread / NEIGHBOURS] = own;
    }
    workgroupBarrier();
    if RUNS > GATHERERS {
        if thread < GATHERERS {
            run_values[thread] = gather(thread, RUNS / GATHERERS, GATHERERS);
        }
        workgroupBarrier();
    }
    let all = gather(0u, GATHERERS, 1u);
    workgroupBarrier();
    return all;
}

fn workgroup_sum(thread: u32, sum: f32) -> f32 {
    return workgroup_sum_and_peak(thread, sum, 0.0).x;
}
