// A sum over a workgroup.

const THREADS = 64u;

var<workgroup> thread_sums: array<f32, THREADS>;

// Every thread must call it, and every thread gets the sum.
fn workgroup_sum(thread: u32, thread_sum: f32) -> f32 {
    thread_sums[thread] = thread_sum;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < THREADS; i++) {
        sum += thread_sums[i];
    }
    workgroupBarrier();
    return sum;
}
