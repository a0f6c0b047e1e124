// Reading heads from the fused projection.
//
// Constants: HEADS, KV_HEADS, DIM; INPUT_COLS; OF_OUTPUTS, if the input has a row only for each output; FREQUENCIES, those
// of the RoPE (0 for none), and PAIR_DISTANCE; FREQUENCIES_BEFORE, those of the model's earlier RoPEs; HEAD_NORM, VALUE_NORM
// and EPSILON; FIRST_GATE, and HEAD_GATES, a head's number of them: 0, 1 or DIM.

const GROUP = HEADS / KV_HEADS;

@group(0) @binding(2) var<storage, read> qkv: array<f32>;
@group(0) @binding(3) var<storage, read> head_gain: array<f32>;

// The token that a row of the input stands for.
fn token_of(row: u32) -> u32 {
    if OF_OUTPUTS {
        return rows_at(batch.outputs, row).first;
    }
    return row;
}

// An element of a head with its gain, but before the norm's divisor.
fn gained(row: u32, head: u32, index: u32) -> f32 {
    let element = qkv[row * INPUT_COLS + head * DIM + index];
    if HEAD_NORM {
        return element * select(1.0, head_gain[select(DIM, 0u, head < HEADS) + index], head < HEADS + KV_HEADS);
    }
    return element;
}

// An element of a head, found without a branch, so that all of a quad's loads are in flight at once.
fn head_element(row: u32, head: u32, index: u32) -> f32 {
    var element = gained(row, head, min(index, DIM - 1u));
    if FREQUENCIES > 0u {
        let pair = index % max(PAIR_DISTANCE, 1u);
        let is_rotated = index < 2u * PAIR_DISTANCE && (PAIR_DISTANCE == FREQUENCIES || pair < FREQUENCIES);
        let own_pairs = FREQUENCIES_BEFORE * batch.token_rows + token_of(row) * FREQUENCIES;
        let frequency = select(pair % max(FREQUENCIES, 1u), pair, PAIR_DISTANCE == FREQUENCIES);
        let rotation = batch.rotations + 2u * (own_pairs + frequency);
        let partner = gained(row, head, select(pair, pair + PAIR_DISTANCE, index < PAIR_DISTANCE));
        let signed_partner = select(partner, -partner, index < PAIR_DISTANCE);
        let rotated = element * step_float(rotation) + signed_partner * step_float(rotation + 1u);
        element = select(element, rotated, is_rotated && head < HEADS + KV_HEADS);
    }
    return select(0.0, element, index < DIM);
}

// From here on, `head` counts through the query heads, then the key heads, then the value heads.
fn rotated_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    return vec4(
        head_element(row, head, 4u * quad),
        head_element(row, head, 4u * quad + 1u),
        head_element(row, head, 4u * quad + 2u),
        head_element(row, head, 4u * quad + 3u),
    );
}

fn quad_squares(row: u32, head: u32, quad: u32) -> f32 {
    let places = 4u * quad + vec4(0u, 1u, 2u, 3u);
    let at = row * INPUT_COLS + head * DIM + min(places, vec4(DIM - 1u));
    let values = select(vec4(0.0), vec4(qkv[at.x], qkv[at.y], qkv[at.z], qkv[at.w]), places < vec4(DIM));
    return dot(values, values);
}

// Of every `stride`-th quad from `first` on.
fn head_squares(row: u32, head: u32, first: u32, stride: u32) -> f32 {
    var squares = 0.0;
    for (var quad = first; 4u * quad < DIM; quad += 4u * stride) {
        squares += quad_squares(row, head, quad) + quad_squares(row, head, quad + stride);
        squares += quad_squares(row, head, quad + 2u * stride) + quad_squares(row, head, quad + 3u * stride);
    }
    return squares;
}

// What the norm multiplies a head by.
fn head_factor(squares: f32) -> f32 {
    return inverse_root(squares / f32(DIM) + EPSILON);
}

fn head_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    if HEAD_NORM && (VALUE_NORM || head < HEADS + KV_HEADS) {
        return rotated_quad(row, head, quad) * head_factor(head_squares(row, head, 0u, 1u));
    }
    return rotated_quad(row, head, quad);
}

fn output_gate(row: u32, head: u32, index: u32) -> f32 {
    if HEAD_GATES > 0u {
        return sigmoid(qkv[row * INPUT_COLS + FIRST_GATE + head * HEAD_GATES + select(index, 0u, HEAD_GATES == 1u)]);
    }
    return 1.0;
}

fn output_gates(row: u32, head: u32, quad: u32) -> vec4<f32> {
    let at = min(4u * quad + vec4(0u, 1u, 2u, 3u), vec4(DIM - 1u));
    return vec4(
        output_gate(row, head, at.x),
        output_gate(row, head, at.y),
        output_gate(row, head, at.z),
        output_gate(row, head, at.w),
    );
}

// Where split attention leaves a partial for attention_merge.wgsl.
fn partial_start(row: u32, head: u32, split: u32) -> u32 {
    return ((row * HEADS + head) * batch.splits + split) * (DIM + 2u);
}
