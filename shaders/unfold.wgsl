// Puts earlier rows beside each row. A page of state holds the last KEPT rows, oldest first.
//
// Constants: COLS, of the input; EACH, the rows of a token; TAPS, DILATION.
// Grid: (the elements of a token's output, or of the state if those are more, / THREADS rounded up; token rows).

const THREADS = 256u;
const KEPT = (TAPS - 1u) * DILATION;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(6) var<storage, read_write> state: array<f32>;

// The input from `age` rows before `row`.
fn past(segment: Segment, row: u32, age: u32, column: u32) -> f32 {
    let offset = row - segment.rows.first * EACH;
    if age <= offset {
        return input[(row - age) * COLS + column];
    }
    if segment.state_before == NONE {
        return 0.0;
    }
    return state[((segment.state_before + 1u) * KEPT + offset - age) * COLS + column];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let segment = segment_at(token_row(id.y).segment);
    let place = id.x / COLS;
    if place < EACH * TAPS {
        let age = KEPT - place % TAPS * DILATION;
        output[id.y * EACH * TAPS * COLS + id.x] = past(segment, id.y * EACH + place / TAPS, age, id.x % COLS);
    }
    if place < KEPT && id.y + 1u == segment.rows.first + segment.rows.count {
        let last = (id.y + 1u) * EACH - 1u;
        state[segment.state_after * KEPT * COLS + id.x] = past(segment, last, KEPT - 1u - place, id.x % COLS);
    }
}
