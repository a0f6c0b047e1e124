// A short causal convolution of each channel. A page of state holds the last TAPS - 1 inputs, oldest first.
//
// Constants: CHANNELS, TAPS, INPUT_COLS; EACH, the rows of a token; GATED, for c * convolve(b * x); SILU.
// Grid: (CHANNELS / THREADS rounded up, rows).

const THREADS = 128u;
const KEPT = TAPS - 1u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
// [tap][channel], and then the biases.
@group(0) @binding(3) var<storage, read> weights: array<f32>;
@group(0) @binding(6) var<storage, read_write> state: array<f32>;

// The input from `age` tokens before `row`.
fn past(segment: Segment, row: u32, age: u32, channel: u32) -> f32 {
    let offset = row - segment.rows.first * EACH;
    if age <= offset {
        let index = (row - age) * INPUT_COLS + channel;
        if GATED {
            return input[index] * input[index + 2u * CHANNELS];
        }
        return input[index];
    }
    if segment.state_before == NONE {
        return 0.0;
    }
    return state[((segment.state_before + 1u) * KEPT + offset - age) * CHANNELS + channel];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let channel = id.x;
    let row = id.y;
    if channel >= CHANNELS {
        return;
    }
    let segment = segment_at(token_row(row / EACH).segment);
    let is_last = row + 1u == (segment.rows.first + segment.rows.count) * EACH;
    var sum = weights[TAPS * CHANNELS + channel];
    for (var tap = 0u; tap < TAPS; tap++) {
        let value = past(segment, row, KEPT - tap, channel);
        sum += weights[tap * CHANNELS + channel] * value;
        if is_last && tap > 0u {
            state[(segment.state_after * KEPT + tap - 1u) * CHANNELS + channel] = value;
        }
    }
    if GATED {
        output[row * CHANNELS + channel] = sum * input[row * INPUT_COLS + CHANNELS + channel];
    } else {
        output[row * CHANNELS + channel] = select(sum, silu(sum), SILU);
    }
}
