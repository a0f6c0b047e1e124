// For each output, the mean of its token rows.
//
// Constants: COLS.
// Grid: (COLS / THREADS rounded up, outputs).

const THREADS = 128u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= COLS {
        return;
    }
    let rows = rows_at(batch.outputs, id.y);
    var sum = 0.0;
    for (var row = rows.first; row < rows.first + rows.count; row++) {
        sum += input[row * COLS + id.x];
    }
    output[id.y * COLS + id.x] = sum / f32(rows.count);
}
