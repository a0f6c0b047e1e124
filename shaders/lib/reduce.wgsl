// A sum over a workgroup, and a maximum.
//
// Constants: THREADS, a multiple of 16.

const GATHERERS = 16u;

var<workgroup> thread_values: array<vec2<f32>, THREADS>;

fn gather(first: u32, count: u32, stride: u32) -> vec2<f32> {
    var all = thread_values[first];
    for (var i = 1u; i < count; i++) {
        let next = thread_values[first + i * stride];
        all = vec2(all.x + next.x, max(all.y, next.y));
    }
    return all;
}

// Every thread must call it, and every thread gets the result.
fn workgroup_sum_and_peak(thread: u32, sum: f32, peak: f32) -> vec2<f32> {
    thread_values[thread] = vec2(sum, peak);
    workgroupBarrier();
    if thread < GATHERERS {
        thread_values[thread] = gather(thread, THREADS / GATHERERS, GATHERERS);
    }
    workgroupBarrier();
    let all = gather(0u, GATHERERS, 1u);
    workgroupBarrier();
    return all;
}

fn workgroup_sum(thread: u32, sum: f32) -> f32 {
    return workgroup_sum_and_peak(thread, sum, 0.0).x;
}
