// Multiplies each row, in place, by its layer's own input: some normed columns of a projection, plus those of an embedding.
//
// Constants: those of lib/reduce.wgsl; COLS, INPUT_COLS, EPSILON; HAS_EMBEDDINGS and EMBEDDING_SCALE.
// Grid: (rows).

const ROUNDS = (COLS + THREADS - 1u) / THREADS;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> projected: array<f32>;
@group(0) @binding(3) var<storage, read> embeddings: array<f32>;
@group(0) @binding(4) var<storage, read> gain: array<f32>;
@group(0) @binding(5) var<storage, read> first_column: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * INPUT_COLS + u32(first_column[0]);
    // As in norm.wgsl, all is loaded at once.
    var values: array<f32, ROUNDS>;
    var gained: array<f32, ROUNDS>;
    var addends: array<f32, ROUNDS>;
    var squares = 0.0;
    for (var round = 0u; round < ROUNDS; round++) {
        let column = min(round * THREADS + thread, COLS - 1u);
        let own = select(0.0, projected[start + column], round * THREADS + thread < COLS);
        squares += own * own;
        values[round] = output[workgroup.x * COLS + column];
        gained[round] = own * gain[column];
        if HAS_EMBEDDINGS {
            addends[round] = EMBEDDING_SCALE * embeddings[start + column];
        }
    }
    let scale = inverse_root(workgroup_sum(thread, squares) / f32(COLS) + EPSILON);

    for (var round = 0u; round < ROUNDS; round++) {
        let column = round * THREADS + thread;
        if column < COLS {
            output[workgroup.x * COLS + column] = values[round] * (gained[round] * scale + addends[round]);
        }
    }
}
