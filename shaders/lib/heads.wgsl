// Reading heads from the fused projection.
//
// Constants: HEADS, KV_HEADS, DIM; TURNS, the frequencies of the RoPE (0 for none); TURNS_BEFORE, those of the
// model's earlier RoPEs; HEAD_NORM and EPSILON; GATED.

const INPUT_HEADS = HEADS * (1u + u32(GATED)) + 2u * KV_HEADS;

@group(0) @binding(2) var<storage, read> qkv: array<f32>;
@group(0) @binding(3) var<storage, read> head_gain: array<f32>;

// An element of a query or a key with its gain, but before the norm's divisor.
fn gained(start: u32, head: u32, index: u32) -> f32 {
    if HEAD_NORM {
        return qkv[start + index] * head_gain[select(DIM, 0u, head < HEADS) + index];
    }
    return qkv[start + index];
}

fn head_element(row: u32, head: u32, index: u32) -> f32 {
    let start = (row * INPUT_HEADS + head) * DIM;
    if index >= DIM {
        return 0.0;
    }
    if head >= HEADS + KV_HEADS {
        return qkv[start + index];
    }
    if index >= 2u * TURNS {
        return gained(start, head, index);
    }
    let is_first = index < TURNS;
    let frequency = select(index - TURNS, index, is_first);
    let turn = batch.turns + 2u * (TURNS_BEFORE * batch.token_rows + row * TURNS + frequency);
    let cosine = step_float(turn);
    let sine = step_float(turn + 1u);
    let x = gained(start, head, frequency);
    let y = gained(start, head, frequency + TURNS);
    return select(y * cosine + x * sine, x * cosine - y * sine, is_first);
}

// `head` counts through the query heads, then the key heads, then the value heads.
fn head_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    var values: vec4<f32>;
    for (var i = 0u; i < 4u; i++) {
        values[i] = head_element(row, head, 4u * quad + i);
    }
    if HEAD_NORM && head < HEADS + KV_HEADS {
        var squares = 0.0;
        for (var i = 0u; i < DIM; i++) {
            let value = qkv[(row * INPUT_HEADS + head) * DIM + i];
            squares += value * value;
        }
        values *= inverseSqrt(squares / f32(DIM) + EPSILON);
    }
    return values;
}

fn output_gate(row: u32, head: u32, index: u32) -> f32 {
    if GATED {
        return sigmoid(qkv[((row + 1u) * INPUT_HEADS - HEADS + head) * DIM + index]);
    }
    return 1.0;
}
