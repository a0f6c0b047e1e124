// Copies a value into one whose rows have another width.
//
// Constants: ELEMENTS, those of a token.
// Grid: (ELEMENTS / THREADS rounded up, token rows).

const THREADS = 256u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < ELEMENTS {
        output[id.y * ELEMENTS + id.x] = input[id.y * ELEMENTS + id.x];
    }
}
