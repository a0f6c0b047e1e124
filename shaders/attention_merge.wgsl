// Joins the partials of split attention. Each is a weighted sum of values, its peak score and its total weight.
//
// Constants: those of lib/heads.wgsl.
// Grid: (token rows, HEADS).

const THREADS = 64u;
const PARTIAL = DIM + 2u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(4) var<storage, read> partials: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup.x * HEADS + workgroup.y;
    let first = index * batch.splits * PARTIAL;
    let end = first + batch.splits * PARTIAL;

    var peak = partials[first + DIM];
    for (var start = first; start < end; start += PARTIAL) {
        peak = max(peak, partials[start + DIM]);
    }
    for (var element = thread; element < DIM; element += THREADS) {
        var sum = 0.0;
        var total = 0.0;
        for (var start = first; start < end; start += PARTIAL) {
            let share = exp(partials[start + DIM] - peak);
            sum += share * partials[start + element];
            total += share * partials[start + DIM + 1u];
        }
        output[index * DIM + element] = sum / total * output_gate(workgroup.x, workgroup.y, element);
    }
}
