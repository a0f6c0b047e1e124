// Reading heads from the fused projection, and finding them in the cache.
//
// A page holds, for each KV head, its keys as [quad][token] and then its values as [token][quad]: both are read in
// order by neighbouring threads.
//
// Constants: HEADS, KV_HEADS, DIM; TURNS, the frequencies of the RoPE (0 for none); TURNS_BEFORE, those of the
// model's earlier RoPEs.

const HEAD_QUADS = (DIM + 3u) / 4u;

@group(0) @binding(2) var<storage, read> qkv: array<f32>;

// `head` counts through the query heads, then the key heads, then the value heads.
fn head_element(row: u32, head: u32, index: u32) -> f32 {
    let start = (row * (HEADS + 2u * KV_HEADS) + head) * DIM;
    if index >= DIM {
        return 0.0;
    }
    if index >= 2u * TURNS || head >= HEADS + KV_HEADS {
        return qkv[start + index];
    }
    let is_first = index < TURNS;
    let frequency = select(index - TURNS, index, is_first);
    let turn = batch.turns + 2u * (TURNS_BEFORE * batch.token_rows + row * TURNS + frequency);
    let cosine = step_float(turn);
    let sine = step_float(turn + 1u);
    let x = qkv[start + frequency];
    let y = qkv[start + frequency + TURNS];
    return select(y * cosine + x * sine, x * cosine - y * sine, is_first);
}

fn head_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    var values: vec4<f32>;
    for (var i = 0u; i < 4u; i++) {
        values[i] = head_element(row, head, 4u * quad + i);
    }
    return values;
}

fn cached_head(row: Row, kv_head: u32, position: u32) -> u32 {
    return (page_at(row, position) * KV_HEADS + kv_head) * 2u * PAGE_TOKENS * HEAD_QUADS;
}

fn key_index(head: u32, position: u32, quad: u32) -> u32 {
    return head + quad * PAGE_TOKENS + position % PAGE_TOKENS;
}

fn value_index(head: u32, position: u32, quad: u32) -> u32 {
    return head + (PAGE_TOKENS + position % PAGE_TOKENS) * HEAD_QUADS + quad;
}
