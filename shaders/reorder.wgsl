// Puts each row's columns in another order.
//
// Constants: COLS.
// Grid: (COLS / THREADS rounded up, rows).

const THREADS = 128u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read> order: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < COLS {
        output[id.y * COLS + id.x] = input[id.y * COLS + u32(order[id.x])];
    }
}
