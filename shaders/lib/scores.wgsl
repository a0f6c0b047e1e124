// Which keys a query sees, and what is added to their scores.
//
// Constants: SCALE; GROWTH_RATE (0 for none) and GROWTH_PERIOD; CAUSAL; CROSS; WINDOW; HAS_SLOPES, for ALiBi; HAS_TABLE
// and BIAS_REACH; HAS_SINKS.

// The score of a key that is not seen.
const HIDDEN = -1e30;
// A peak below every score, but far enough above HIDDEN for that to weigh nothing.
const UNSEEN = HIDDEN / 2.0;

@group(0) @binding(4) var<storage, read> sinks: array<f32>;
@group(0) @binding(5) var<storage, read> bias: array<f32>;

fn query_scale(position: u32) -> f32 {
    if GROWTH_RATE != 0.0 {
        return SCALE * (1.0 + GROWTH_RATE * log(f32(1u + position / GROWTH_PERIOD)));
    }
    return SCALE;
}

// The peak score and the total weight that a softmax starts with. Of those that are joined, only one `has_sink`.
fn softmax_start(head: u32, has_sink: bool) -> vec2<f32> {
    if HAS_SINKS {
        return vec2(sinks[head], select(0.0, 1.0, has_sink));
    }
    return vec2(UNSEEN, 0.0);
}

// The first position that a query sees, and the one after the last.
fn visible(first: Row, query: u32) -> vec2<u32> {
    if CROSS {
        return vec2(0u, segment_at(first.segment).source_len);
    }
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

fn distance_biases(head: u32, query: u32, keys: vec4<u32>) -> vec4<f32> {
    return vec4(
        distance_bias(head, query, keys.x),
        distance_bias(head, query, keys.y),
        distance_bias(head, query, keys.z),
        distance_bias(head, query, keys.w),
    );
}
