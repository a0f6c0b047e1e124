// Attention over an f16 cache on cooperative matrices, for some queries of one sequence that share a KV head.
// heads_write.wgsl prepares the queries.
//
// The sequence is walked a page at a time. Scores and weights pass through workgroup memory, so the subgroups
// divide each of the two products in the way that suits it. Fragments can't be scaled row by row but by way of that memory
// too. So a query's weights are measured from a base that follows its peak score only when that has grown by more than
// f16 can hold, which is seldom.
//
// With SPLIT, several workgroups take turns at the pages, and each leaves a partial for attention_merge.wgsl.
//
// Constants: those of lib/cache.wgsl, lib/scores.wgsl, lib/queries.wgsl and lib/neighbours.wgsl; FRAGMENT;
// LARGEST_SUBGROUP; SUBGROUPS; QUERIES; SCORES_DOWN, a subgroup's fragments of queries for the scores; DIM_PARTS, the
// subgroups that share a fragment of scores; SPLIT. DIM is a multiple of 16.
// Grid: (KV_HEADS * the parts of QUERIES that the largest tile has, tiles, splits).

const THREADS = SUBGROUPS * LARGEST_SUBGROUP;
const KEYS = PAGE_TOKENS;
const HEAD_FRAGMENTS = DIM / FRAGMENT;
const KEY_FRAGMENTS = KEYS / FRAGMENT;

const SCORE_ROWS = QUERIES / FRAGMENT / SCORES_DOWN;
const SCORES_ACROSS = KEY_FRAGMENTS / (SUBGROUPS / SCORE_ROWS / DIM_PARTS);
const SCORE_DEPTH = HEAD_FRAGMENTS / DIM_PARTS;
const SCORE_FRAGMENTS = SCORES_DOWN * SCORES_ACROSS;
const QUERY_FRAGMENTS = SCORES_DOWN * SCORE_DEPTH;

// For the sums, a subgroup takes some elements of the values, and all queries.
const SUMS_DOWN = QUERIES / FRAGMENT;
const SUMS_ACROSS = (HEAD_FRAGMENTS + SUBGROUPS - 1u) / SUBGROUPS;
const SUM_FRAGMENTS = SUMS_DOWN * SUMS_ACROSS;

// The neighbouring threads that share a query's scores, and the quads that each has.
const SHARERS = min(min(THREADS / QUERIES, KEYS / 4u), NEIGHBOURS);
const OWN_QUADS = KEYS / 4u / SHARERS;
const MOST_GROWTH = 8.0;

// A chunk is two quads.
const HEAD_CHUNKS = DIM / 8u;
const KEY_LOADS = (KEYS * HEAD_CHUNKS / 2u + THREADS - 1u) / THREADS;
const LOADS = 2u * KEY_LOADS;

// In quads. The padding spreads rows over the banks of memory.
const HEAD_STRIDE = HEAD_QUADS + 2u;
const SCORE_STRIDE = KEYS / 4u + 1u;
const WEIGHT_STRIDE = KEYS / 4u + 2u;
const SIDE_QUADS = FRAGMENT / 4u;
const FRAGMENT_QUADS = FRAGMENT * SIDE_QUADS;
const PASSED_QUADS = SUBGROUPS * FRAGMENT_QUADS;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<storage, read> queries: array<f16>;
@group(0) @binding(6) var<storage, read_write> cache: array<CacheUnit>;
// The same memory, for wider loads.
@group(0) @binding(6) var<storage, read_write> cache_chunks: array<vec4<u32>>;

// The keys, and then the values.
var<workgroup> heads: array<HalfPiece, PIECES * KEYS * HEAD_STRIDE>;
// The scores, or a fragment of each subgroup's sums.
var<workgroup> floats: array<FloatPiece, PIECES * max(DIM_PARTS * QUERIES * SCORE_STRIDE, PASSED_QUADS)>;
var<workgroup> weights: array<HalfPiece, PIECES * QUERIES * WEIGHT_STRIDE>;
// What each query's sums are to be multiplied by.
var<workgroup> factors: array<f32, QUERIES>;
// As wide as the others' alignment, which fragments need and a compiler doesn't see to.
var<workgroup> has_new_base: array<u32, 4>;

// What a workgroup attends with.
struct Share {
    // The tile's first row, and its first token.
    row: u32,
    token: Row,
    kv_head: u32,
    // Queries count through each row's heads, and then through the rows.
    first_query: u32,
    last_query: u32,
    last_key: u32,
}

// Queries past the tile's end have the head and the position of its last. Their vectors are whatever follows in
// `queries`, which changes no other query's result.
fn query_of(share: Share, own: u32) -> u32 {
    return min(share.first_query + own, share.last_query);
}

fn head_of(share: Share, own: u32) -> u32 {
    return share.kv_head * GROUP + query_of(share, own) % GROUP;
}

fn position_of(share: Share, own: u32) -> u32 {
    return share.token.position + query_of(share, own) / GROUP;
}

// One thread's share of the keys or the values, held in registers while the others are multiplied.
alias Fetched = array<vec4<u32>, LOADS>;

// The first of two positions, and a chunk. Eight neighbours stage into different banks. Spare threads repeat one.
fn key_place(load: u32, thread: u32) -> vec2<u32> {
    let index = (load * THREADS + thread) % (KEYS * HEAD_CHUNKS / 2u);
    return vec2(2u * (index / 8u % 4u * 4u + index % 4u), index / 32u * 2u + index / 4u % 2u);
}

fn value_place(load: u32, thread: u32) -> vec2<u32> {
    let index = (load * THREADS + thread) % (KEYS * HEAD_CHUNKS);
    return vec2(index / HEAD_CHUNKS, index % HEAD_CHUNKS);
}

fn fetch_keys(share: Share, first: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    let head = cached_head(share.token, share.kv_head, min(first, share.last_key));
    for (var load = 0u; load < KEY_LOADS; load++) { // unrolled
        let place = key_place(load, thread);
        fetched[2u * load] = cache_chunks[key_index(head, place.x, 2u * place.y) / 2u];
        fetched[2u * load + 1u] = cache_chunks[key_index(head, place.x, 2u * place.y + 1u) / 2u];
    }
    return fetched;
}

// Positions past the last repeat it, so that their value is a number.
fn fetch_values(share: Share, first: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    let head = cached_head(share.token, share.kv_head, min(first, share.last_key));
    for (var load = 0u; load < LOADS; load++) { // unrolled
        let place = value_place(load, thread);
        fetched[load] = cache_chunks[value_index(head, min(first + place.x, share.last_key), 2u * place.y) / 2u];
    }
    return fetched;
}

fn stage_chunk(place: vec2<u32>, chunk: vec4<u32>) {
    let at = PIECES * (place.x * HEAD_STRIDE + 2u * place.y);
    for (var i = 0u; i < PIECES; i++) {
        heads[at + i] = half_piece(bitcast<vec4<f16>>(chunk.xy), i);
        heads[at + PIECES + i] = half_piece(bitcast<vec4<f16>>(chunk.zw), i);
    }
}

fn float_quad(at: u32) -> vec4<f32> {
    var pieces: array<FloatPiece, PIECES>;
    for (var i = 0u; i < PIECES; i++) {
        pieces[i] = floats[PIECES * at + i];
    }
    return joined(pieces);
}

fn stage_keys(fetched: Fetched, thread: u32) {
    for (var load = 0u; load < KEY_LOADS; load++) { // unrolled
        let place = key_place(load, thread);
        stage_chunk(place, vec4(fetched[2u * load].xy, fetched[2u * load + 1u].xy));
        stage_chunk(place + vec2(1u, 0u), vec4(fetched[2u * load].zw, fetched[2u * load + 1u].zw));
    }
}

fn stage_values(fetched: Fetched, thread: u32) {
    for (var load = 0u; load < LOADS; load++) { // unrolled
        stage_chunk(value_place(load, thread), fetched[load]);
    }
}

struct Softmax {
    base: f32,
    // Of this thread's weights.
    total: f32,
}

// Turns this thread's share of the scores into weights.
fn weigh(before: Softmax, share: Share, first: u32, thread: u32) -> Softmax {
    let query = thread / SHARERS % QUERIES;
    let first_quad = thread % SHARERS * OWN_QUADS;
    let position = position_of(share, query);
    var scores: array<vec4<f32>, OWN_QUADS>;
    for (var i = 0u; i < OWN_QUADS; i++) { // unrolled
        scores[i] = float_quad(query * SCORE_STRIDE + first_quad + i);
        for (var part = 1u; part < DIM_PARTS; part++) {
            scores[i] += float_quad((part * QUERIES + query) * SCORE_STRIDE + first_quad + i);
        }
    }
    let seen = visible(share.token, position);
    if HAS_SLOPES || HAS_TABLE || first < seen.x || first + KEYS > seen.y {
        for (var i = 0u; i < OWN_QUADS; i++) { // unrolled
            let keys = first + 4u * (first_quad + i) + vec4(0u, 1u, 2u, 3u);
            let biased = scores[i] + distance_biases(head_of(share, query), position, keys);
            scores[i] = select(vec4(HIDDEN), biased, keys - seen.x < vec4(seen.y - seen.x));
        }
    }
    var peaks = scores[0];
    for (var i = 1u; i < OWN_QUADS; i++) {
        peaks = max(peaks, scores[i]);
    }
    var peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    for (var distance = 1u; distance < SHARERS; distance *= 2u) {
        peak = max(peak, subgroupShuffleXor(peak, distance));
    }

    let base = select(before.base, peak, peak > before.base + MOST_GROWTH);
    // Until a query has seen a key, its sums are zero.
    if base != before.base && before.base != UNSEEN {
        has_new_base[0] = 1u;
    }
    let factor = exp(before.base - base);
    factors[query] = factor;
    var totals = vec4(0.0);
    for (var i = 0u; i < OWN_QUADS; i++) { // unrolled
        let own = exp(scores[i] - base);
        for (var piece = 0u; piece < PIECES; piece++) {
            weights[PIECES * (query * WEIGHT_STRIDE + first_quad + i) + piece] = half_piece(vec4<f16>(own), piece);
        }
        totals += own;
    }
    return Softmax(base, before.total * factor + dot(totals, vec4(1.0)));
}

// The first query and the first element of one of a subgroup's fragments of sums. Spare fragments repeat the last.
fn sum_corner(subgroup: u32, fragment: u32) -> vec2<u32> {
    let across = subgroup * SUMS_ACROSS + fragment / SUMS_DOWN;
    let inside = select(min(across, HEAD_FRAGMENTS - 1u), across, HEAD_FRAGMENTS % SUBGROUPS == 0u);
    return FRAGMENT * vec2(fragment % SUMS_DOWN, inside);
}

// The same for a quad of `floats`, when those have this fragment of each subgroup.
fn passed_place(quad: u32, fragment: u32) -> vec2<u32> {
    let within = quad % FRAGMENT_QUADS;
    return sum_corner(quad / FRAGMENT_QUADS, fragment) + vec2(within / SIDE_QUADS, within % SIDE_QUADS * 4u);
}

fn rescale_passed(fragment: u32, thread: u32) {
    workgroupBarrier();
    for (var quad = thread; quad < PASSED_QUADS; quad += THREADS) {
        for (var i = 0u; i < PIECES; i++) {
            floats[PIECES * quad + i] *= factors[passed_place(quad, fragment).x];
        }
    }
    workgroupBarrier();
}

fn write_passed(share: Share, split: u32, fragment: u32, thread: u32) {
    workgroupBarrier();
    for (var round = 0u; round < (PASSED_QUADS + THREADS - 1u) / THREADS; round++) {
        let quad = (round * THREADS + thread) % PASSED_QUADS;
        let place = passed_place(quad, fragment);
        let row = share.row + query_of(share, place.x) / GROUP;
        let head = head_of(share, place.x);
        var start = partial_start(row, head, split);
        var results = float_quad(quad);
        if !SPLIT {
            start = (row * HEADS + head) * DIM;
            results *= factors[place.x] * output_gates(row, head, place.y / 4u);
        }
        if share.first_query + place.x <= share.last_query {
            for (var i = 0u; i < 4u; i++) {
                output[start + place.y + i] = results[i];
            }
        }
    }
    workgroupBarrier();
}

fn share_of(workgroup: vec3<u32>, tiles: u32) -> Share {
    // The last rows see most, so they start first.
    let tile = rows_at(batch.tiles, tiles - 1u - workgroup.y);
    let first_query = workgroup.x / KV_HEADS * QUERIES;
    var share = Share(tile.first, token_row(tile.first), workgroup.x % KV_HEADS, first_query, tile.count * GROUP - 1u, 0u);
    share.last_key = visible(share.token, position_of(share, QUERIES - 1u)).y - 1u;
    return share;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(num_workgroups) workgroups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup_id: u32,
) {
    let share = share_of(workgroup, workgroups.y);
    // A workgroup without queries can't just return: the validator wouldn't see that all of its threads do.
    let has_queries = share.first_query <= share.last_query;
    // Earlier pages are gone.
    let start = visible(share.token, position_of(share, 0u)).x / PAGE_TOKENS * PAGE_TOKENS + workgroup.z * KEYS;
    let stride = select(KEYS, batch.splits * KEYS, SPLIT);
    // Where the driver chose smaller subgroups, the spare ones repeat the work of others.
    let subgroup = subgroup_id % SUBGROUPS;
    let first_query = subgroup % SCORE_ROWS * SCORES_DOWN * FRAGMENT;
    let dim_part = subgroup / SCORE_ROWS % DIM_PARTS;
    let first_key = subgroup / (SCORE_ROWS * DIM_PARTS) * SCORES_ACROSS * FRAGMENT;
    let passed = PIECES * subgroup * FRAGMENT_QUADS;

    var fetched = fetch_keys(share, start, thread);
    // coopLoadT is row-major, and coopLoad column-major.
    var own_queries: array<LeftFragment, QUERY_FRAGMENTS>;
    let queries_start = query_start(share.row, share.kv_head * GROUP) + (query_of(share, 0u) + first_query) * DIM;
    for (var i = 0u; i < QUERY_FRAGMENTS; i++) { // unrolled
        let at = queries_start + FRAGMENT * (i % SCORES_DOWN * DIM + dim_part * SCORE_DEPTH + i / SCORES_DOWN);
        own_queries[i] = coopLoadT<LeftFragment>(&queries[at], DIM);
    }

    var sums: array<SumFragment, SUM_FRAGMENTS>;
    var zeros: SumFragment;
    let query = thread / SHARERS % QUERIES;
    let initial = softmax_start(head_of(share, query), workgroup.z == 0u && thread % SHARERS == 0u);
    var softmax = Softmax(initial.x, initial.y);
    for (var first = start; has_queries && first <= share.last_key; first += stride) {
        stage_keys(fetched, thread);
        has_new_base[0] = 0u;
        fetched = fetch_values(share, first, thread);
        workgroupBarrier();

        var scores: array<SumFragment, SCORE_FRAGMENTS>;
        for (var i = 0u; i < SCORE_FRAGMENTS; i++) { // unrolled
            scores[i] = zeros;
        }
        for (var depth = 0u; depth < SCORE_DEPTH; depth++) { // unrolled
            for (var across = 0u; across < SCORES_ACROSS; across++) { // unrolled
                let at = (first_key + across * FRAGMENT) * HEAD_STRIDE + (dim_part * SCORE_DEPTH + depth) * SIDE_QUADS;
                let keys = coopLoad<RightFragment>(&heads[PIECES * at], PIECES * HEAD_STRIDE);
                for (var down = 0u; down < SCORES_DOWN; down++) { // unrolled
                    let index = across * SCORES_DOWN + down;
                    scores[index] = coopMultiplyAdd(own_queries[depth * SCORES_DOWN + down], keys, scores[index]);
                }
            }
        }
        for (var i = 0u; i < SCORE_FRAGMENTS; i++) { // unrolled
            let row = dim_part * QUERIES + first_query + i % SCORES_DOWN * FRAGMENT;
            let at = row * SCORE_STRIDE + first_key / 4u + i / SCORES_DOWN * SIDE_QUADS;
            coopStoreT(scores[i], &floats[PIECES * at], PIECES * SCORE_STRIDE);
        }
        workgroupBarrier();

        stage_values(fetched, thread);
        fetched = fetch_keys(share, first + stride, thread);
        softmax = weigh(softmax, share, first, thread);
        if workgroupUniformLoad(&has_new_base[0]) == 1u {
            for (var i = 0u; i < SUM_FRAGMENTS; i++) { // unrolled
                coopStoreT(sums[i], &floats[passed], PIECES * SIDE_QUADS);
                rescale_passed(i, thread);
                sums[i] = coopLoadT<SumFragment>(&floats[passed], PIECES * SIDE_QUADS);
                workgroupBarrier();
            }
        }

        for (var keys = 0u; keys < KEY_FRAGMENTS; keys++) { // unrolled
            var own_weights: array<LeftFragment, SUMS_DOWN>;
            for (var down = 0u; down < SUMS_DOWN; down++) { // unrolled
                let at = sum_corner(subgroup, down).x * WEIGHT_STRIDE + keys * SIDE_QUADS;
                own_weights[down] = coopLoadT<LeftFragment>(&weights[PIECES * at], PIECES * WEIGHT_STRIDE);
            }
            for (var across = 0u; across < SUMS_ACROSS; across++) { // unrolled
                let at = keys * FRAGMENT * HEAD_STRIDE + sum_corner(subgroup, across * SUMS_DOWN).y / 4u;
                let values = coopLoadT<RightFragment>(&heads[PIECES * at], PIECES * HEAD_STRIDE);
                for (var down = 0u; down < SUMS_DOWN; down++) { // unrolled
                    let index = across * SUMS_DOWN + down;
                    sums[index] = coopMultiplyAdd(own_weights[down], values, sums[index]);
                }
            }
        }
        workgroupBarrier();
    }

    let total = neighbours_sum(softmax.total, 1u, SHARERS);
    factors[query] = 1.0 / total;
    if SPLIT && share.first_query + query <= share.last_query {
        let partial = partial_start(share.row + query_of(share, query) / GROUP, head_of(share, query), workgroup.z);
        output[partial + DIM] = softmax.base;
        output[partial + DIM + 1u] = total;
    }
    if has_queries {
        for (var i = 0u; i < SUM_FRAGMENTS; i++) { // unrolled
            coopStoreT(sums[i], &floats[passed], PIECES * SIDE_QUADS);
            write_passed(share, workgroup.z, i, thread);
        }
    }
}
