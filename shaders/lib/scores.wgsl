// Which keys a query sees, and what is added to their scores.
//
// Constants: SCALE; CAUSAL; WINDOW; HAS_SLOPES, for ALiBi; HAS_TABLE and BIAS_REACH.

// The score of a key that is not seen.
const HIDDEN = -1e30;
// A peak below every score, but far enough above HIDDEN for that to weigh nothing.
const UNSEEN = HIDDEN / 2.0;

@group(0) @binding(5) var<storage, read> bias: array<f32>;

// The first position that a query sees, and the one after the last.
fn visible(first: Row, query: u32) -> vec2<u32> {
    return vec2(max(query + 1u, WINDOW) - WINDOW, select(min(first.end, query + WINDOW), query + 1u, CAUSAL));
}

fn distance_bias(head: u32, query: u32, key: u32) -> f32 {
    if HAS_SLOPES {
        return bias[head] * f32(i32(key) - i32(query));
    }
    if HAS_TABLE {
        return bias[head * (2u * BIAS_REACH + 1u) + min(max(key + BIAS_REACH, query) - query, 2u * BIAS_REACH)];
    }
    return 0.0;
}
