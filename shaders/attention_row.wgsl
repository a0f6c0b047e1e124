// Attention over the cache for one row, and some heads that share a KV head. Its time goes into waiting for memory, so
// each thread asks for all of its keys and values in a span at once, and for the first before the queries are ready.
//
// For the scores, KEY_PARTS threads share a position. For the values the threads form parts, each of which covers a
// whole value, takes every PARTS-th position, and has a running softmax of its own.
//
// With SPLIT, several workgroups take turns at the spans, and each leaves a partial for attention_merge.wgsl.
//
// Constants: those of lib/cache.wgsl, lib/scores.wgsl and lib/attended.wgsl; SPLIT; READS_KEYS, if the row's own key and
// value come from the input; TILE_HEADS, which divides a group. There must be a thread for each quad of `own`.
// Grid: (HEADS / TILE_HEADS, rows, splits).

const THREADS = 256u;
const SPAN = select(64u, 32u, HEAD_QUADS > 32u);
const KEY_PARTS = THREADS / SPAN;
const KEY_QUADS = (HEAD_QUADS + KEY_PARTS - 1u) / KEY_PARTS;
const PARTS = min(THREADS / HEAD_QUADS, SPAN);
const VALUE_ROUNDS = (SPAN + PARTS - 1u) / PARTS;
const OWN_HEADS = TILE_HEADS + select(0u, 2u, READS_KEYS);
// Places in `own`. Without READS_KEYS they hold a query, and what is read there is dropped.
const KEY = min(TILE_HEADS, OWN_HEADS - 1u);
const VALUE = OWN_HEADS - 1u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(6) var<storage, read_write> cache: array<CacheUnit>;

// The row's queries, key and value. At the end, the sum that is to be unmixed.
var<workgroup> own: array<array<vec4<f32>, HEAD_QUADS>, OWN_HEADS>;
var<workgroup> own_squares: array<f32, THREADS>;
var<workgroup> part_scores: array<array<f32, THREADS>, TILE_HEADS>;
var<workgroup> part_sums: array<vec4<f32>, THREADS>;
// The peak score, and the total weight.
var<workgroup> part_softmaxes: array<vec2<f32>, THREADS>;

struct Loaded {
    keys: array<CachedQuad, KEY_QUADS>,
    values: array<CachedQuad, VALUE_ROUNDS>,
}

fn key_quad(thread: u32, index: u32) -> u32 {
    return min(thread / SPAN * KEY_QUADS + index, HEAD_QUADS - 1u);
}

fn value_place(thread: u32, round: u32) -> u32 {
    return round * PARTS + thread / HEAD_QUADS;
}

// Positions past `last` weigh nothing, and repeat it so that their value is a number.
fn load(row: Row, kv_head: u32, span: u32, last: u32, thread: u32) -> Loaded {
    var key_quads: array<CachedQuad, KEY_QUADS>;
    var value_quads: array<CachedQuad, VALUE_ROUNDS>;
    let position = min(span + thread % SPAN, last);
    let keys = cached_head(row, kv_head, position);
    for (var i = 0u; i < KEY_QUADS; i++) {
        let quad = key_quad(thread, i);
        key_quads[i] = cached_key(keys, position, quad / BLOCK_QUADS, quad % BLOCK_QUADS);
    }
    let quad = thread % HEAD_QUADS;
    for (var round = 0u; round < VALUE_ROUNDS; round++) {
        let position = min(span + value_place(thread, round), last);
        let values = cached_head(row, kv_head, position);
        value_quads[round] = cached_value(values, position, quad / BLOCK_QUADS, quad % BLOCK_QUADS);
    }
    return Loaded(key_quads, value_quads);
}

fn quad_to_mix(index: u32) -> vec4<f32> {
    return own[index / HEAD_QUADS][index % HEAD_QUADS];
}

// Fills `own`. The key and the value are as the cache will hold them.
fn prepare(row: u32, position: u32, first_head: u32, stores: bool, thread: u32) {
    let kind = min(thread / HEAD_QUADS, VALUE);
    let quad = thread % HEAD_QUADS;
    let is_query = kind < TILE_HEADS;
    let head = select(HEADS + (kind - TILE_HEADS) * KV_HEADS + first_head / GROUP, first_head + kind, is_query);
    var values = rotated_quad(row, head, quad);
    if HEAD_NORM {
        own_squares[thread] = quad_squares(row, head, quad);
        workgroupBarrier();
        var squares = 0.0;
        for (var i = 0u; i < HEAD_QUADS; i++) {
            squares += own_squares[kind * HEAD_QUADS + i];
        }
        values *= select(head_factor(squares), 1.0, READS_KEYS && !VALUE_NORM && kind == VALUE);
    }
    if thread / HEAD_QUADS <= VALUE {
        own[kind][quad] = select(as_cached(values), values * query_scale(position), is_query);
        if stores && !is_query {
            store_quad(token_row(row), first_head / GROUP, quad, kind == VALUE, values);
        }
    }
    workgroupBarrier();
    if MIXED {
        let query = unmixed_quad(kind * HEAD_QUADS + quad);
        workgroupBarrier();
        if is_query && thread / HEAD_QUADS == kind {
            own[kind][quad] = query;
        }
        workgroupBarrier();
    }
}

struct Softmax {
    peak: f32,
    total: f32,
    sum: vec4<f32>,
}

// Takes in this thread's values of a span.
fn add_span(before: Softmax, head: u32, values: array<vec4<f32>, VALUE_ROUNDS>, thread: u32) -> Softmax {
    var scores: array<f32, VALUE_ROUNDS>;
    var peak = before.peak;
    for (var round = 0u; round < VALUE_ROUNDS; round++) {
        let place = value_place(thread, round);
        scores[round] = select(HIDDEN, 0.0, place < SPAN);
        for (var part = 0u; part < KEY_PARTS; part++) {
            scores[round] += part_scores[head][part * SPAN + place % SPAN];
        }
        peak = max(peak, scores[round]);
    }
    let shrink = exp(before.peak - peak);
    var after = Softmax(peak, before.total * shrink, before.sum * shrink);
    for (var round = 0u; round < VALUE_ROUNDS; round++) {
        let weight = exp(scores[round] - peak);
        after.total += weight;
        after.sum += weight * values[round];
    }
    return after;
}

// Joins the parts, and writes one head's result.
fn finish(part: Softmax, row: u32, head: u32, split: u32, thread: u32) {
    part_sums[thread] = part.sum;
    part_softmaxes[thread] = vec2(part.peak, part.total);
    workgroupBarrier();
    var all = Softmax(part.peak, 0.0, vec4(0.0));
    if thread < HEAD_QUADS {
        for (var i = 1u; i < PARTS; i++) {
            all.peak = max(all.peak, part_softmaxes[i * HEAD_QUADS].x);
        }
        for (var i = 0u; i < PARTS; i++) {
            let share = exp(part_softmaxes[i * HEAD_QUADS].x - all.peak);
            all.total += share * part_softmaxes[i * HEAD_QUADS].y;
            all.sum += share * part_sums[i * HEAD_QUADS + thread];
        }
        own[0][thread] = all.sum;
    }
    workgroupBarrier();
    if thread >= HEAD_QUADS {
        return;
    }
    if MIXED {
        all.sum = unmixed_quad(thread);
    }
    if SPLIT {
        let partial = partial_start(row, head, split);
        write_quad(partial, thread, all.sum);
        if thread == 0u {
            output[partial + DIM] = all.peak;
            output[partial + DIM + 1u] = all.total;
        }
    } else {
        write_attended(row, head, thread, all.sum / all.total);
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first_head = workgroup.x * TILE_HEADS;
    let row = token_row(token_of(workgroup.y));
    let seen = visible(row, row.position);
    let last = seen.y - 1u;
    // Earlier pages are gone.
    let start = seen.x / PAGE_TOKENS * PAGE_TOKENS + workgroup.z * SPAN;
    var loaded = load(row, first_head / GROUP, start, last, thread);

    // The key and the value of a lone row are stored here, which spares a dispatch. So the cache's are not to be used.
    let is_unstored = READS_KEYS && !MIXED && batch.has_lone_rows == 1u;
    let unstored = select(NONE, row.position, is_unstored);
    let stores = is_unstored && first_head % GROUP == 0u && workgroup.z == 0u;
    prepare(workgroup.y, row.position, first_head, stores, thread);

    var softmaxes: array<Softmax, TILE_HEADS>;
    for (var head = 0u; head < TILE_HEADS; head++) {
        let initial = softmax_start(first_head + head, workgroup.z == 0u && thread < HEAD_QUADS);
        softmaxes[head] = Softmax(initial.x, initial.y, vec4(0.0));
    }
    for (var span = start; span <= last; span += batch.splits * SPAN) {
        let position = span + thread % SPAN;
        // Zeroed by hand: a declaration inside a loop needn't be run again.
        var scores = array<f32, TILE_HEADS>();
        for (var i = 0u; i < KEY_QUADS; i++) {
            let quad = key_quad(thread, i);
            let key = select(from_cache(loaded.keys[i]), own[KEY][quad], position == unstored);
            for (var head = 0u; head < TILE_HEADS; head++) {
                scores[head] += select(0.0, dot(key, own[head][quad]), thread / SPAN * KEY_QUADS + i < HEAD_QUADS);
            }
        }
        for (var head = 0u; head < TILE_HEADS; head++) {
            let added = select(0.0, distance_bias(first_head + head, row.position, position), thread < SPAN);
            part_scores[head][thread] = select(HIDDEN, scores[head] + added, seen.x <= position && position <= last);
        }
        var values: array<vec4<f32>, VALUE_ROUNDS>;
        for (var round = 0u; round < VALUE_ROUNDS; round++) {
            let is_own = span + value_place(thread, round) >= unstored;
            values[round] = select(from_cache(loaded.values[round]), own[VALUE][thread % HEAD_QUADS], is_own);
        }
        if span + batch.splits * SPAN <= last {
            loaded = load(row, first_head / GROUP, span + batch.splits * SPAN, last, thread);
        }
        workgroupBarrier();
        for (var head = 0u; head < TILE_HEADS; head++) {
            softmaxes[head] = add_span(softmaxes[head], head, values, thread);
        }
        workgroupBarrier();
    }

    // The softmaxes stay in registers only if they are indexed by constants, so they move up to the first place in turn.
    for (var head = 0u; head < TILE_HEADS; head++) {
        finish(softmaxes[0], workgroup.y, first_head + head, workgroup.z, thread);
        for (var i = 1u; i < TILE_HEADS; i++) {
            softmaxes[i - 1u] = softmaxes[i];
        }
    }
}
