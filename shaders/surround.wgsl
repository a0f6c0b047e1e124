// Puts each row between the one before and the one after, which are zeros outside its segment.
//
// Constants: COLS, of the input; EACH, the input's rows for a token; STRIDE.
// Grid: (the elements of a token's output / THREADS rounded up, token rows).

const THREADS = 256u;
const ELEMENTS = EACH / STRIDE * 3u * COLS;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= ELEMENTS {
        return;
    }
    let rows = segment_at(token_row(id.y).segment).rows;
    let place = id.x / COLS;
    // The row before the segment's first wraps round, and fails the same test as the one after its last.
    let offset = (id.y - rows.first) * EACH + place / 3u * STRIDE + place % 3u - 1u;
    var element = 0.0;
    if offset < rows.count * EACH {
        element = input[(rows.first * EACH + offset) * COLS + id.x % COLS];
    }
    output[id.y * ELEMENTS + id.x] = element;
}
