// Attention of four heads of one row over cached latent vectors. A vec4 has a number for each of those heads.
//
// The sequence is walked in spans, with a running softmax. For a span's scores, four threads share a position. For its
// weighted sums, each thread has one quad of an entry. With SPLIT, several workgroups take turns at the spans, and each
// leaves a partial for attention_merge.wgsl.
//
// Constants: those of lib/latents.wgsl and lib/cache.wgsl; SCALE; SPLIT; MIXED, as in lib/attended.wgsl.
// Grid: (HEADS / 4 rounded up, token rows, splits).

const THREADS = 256u;
const SPAN = THREADS / 4u;
const ENTRY_QUADS = 2u * HEAD_QUADS;
const PART_QUADS = (HEAD_QUADS + 1u) / 2u;
const HIDDEN = -1e30;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(4) var<storage, read> latent_queries: array<f32>;
@group(0) @binding(5) var<storage, read> turned_queries: array<f32>;
@group(0) @binding(6) var<storage, read_write> cache: array<CacheUnit>;

// [head][quad]. At the end, the sums that are to be unmixed.
var<workgroup> queries: array<vec4<f32>, 4u * ENTRY_QUADS>;
var<workgroup> part_scores: array<vec4<f32>, THREADS>;
var<workgroup> span_weights: array<vec4<f32>, SPAN>;

fn quad_to_mix(index: u32) -> vec4<f32> {
    return queries[index];
}

fn query_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    let places = entry_places(quad / HEAD_QUADS, quad % HEAD_QUADS);
    let index = row * HEADS + min(head, HEADS - 1u);
    var values: vec4<f32>;
    for (var i = 0u; i < 4u; i++) {
        let latent = latent_queries[index * LATENT_DIM + min(places[i], LATENT_DIM - 1u)];
        let first = index * 2u * TURNS + frequency_of(places[i]);
        values[i] = entry_element(row, places[i], latent, vec2(turned_queries[first], turned_queries[first + TURNS]));
    }
    return values * SCALE;
}

fn cached_quad(head: u32, position: u32, is_second_half: bool, quad: u32) -> vec4<f32> {
    if is_second_half {
        return from_cache(cached_value(head, position, quad / BLOCK_QUADS, quad % BLOCK_QUADS));
    }
    return from_cache(cached_key(head, position, quad / BLOCK_QUADS, quad % BLOCK_QUADS));
}

// This thread's quad of each head, by way of `queries`.
fn unmixed(own: mat4x4<f32>, quad: u32, thread: u32) -> mat4x4<f32> {
    if !MIXED {
        return own;
    }
    stage(own, thread);
    var result: mat4x4<f32>;
    for (var head = 0u; head < 4u; head++) {
        result[head] = unmixed_quad(head * ENTRY_QUADS + quad);
    }
    return result;
}

fn stage(own: mat4x4<f32>, thread: u32) {
    workgroupBarrier();
    if thread < ENTRY_QUADS {
        for (var head = 0u; head < 4u; head++) {
            queries[head * ENTRY_QUADS + thread] = own[head];
        }
    }
    workgroupBarrier();
}

// A quarter of the scores of one position.
fn score_part(row: Row, position: u32, part: u32) -> vec4<f32> {
    let head = cached_head(row, 0u, position);
    var scores = vec4(0.0);
    for (var i = 0u; i < PART_QUADS; i++) {
        let quad = min(part % 2u * PART_QUADS + i, HEAD_QUADS - 1u);
        let at = part / 2u * HEAD_QUADS + quad;
        var own: mat4x4<f32>;
        for (var index = 0u; index < 4u; index++) {
            own[index] = queries[index * ENTRY_QUADS + at];
        }
        let products = cached_quad(head, position, part >= 2u, quad) * own;
        scores += select(vec4(0.0), products, part % 2u * PART_QUADS + i < HEAD_QUADS);
    }
    return scores;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = token_row(workgroup.y);
    let first_head = 4u * workgroup.x;
    let quad = min(thread, ENTRY_QUADS - 1u);
    var own: mat4x4<f32>;
    for (var head = 0u; head < 4u; head++) {
        own[head] = query_quad(workgroup.y, first_head + head, quad);
    }
    stage(unmixed(own, quad, thread), thread);

    var peaks = vec4(HIDDEN / 2.0);
    var totals = vec4(0.0);
    var sums: mat4x4<f32>;
    for (var span = workgroup.z * SPAN; span <= row.position; span += batch.splits * SPAN) {
        // Positions past the row's weigh nothing, and repeat it so that their entry is made of numbers.
        part_scores[thread] = score_part(row, min(span + thread % SPAN, row.position), thread / SPAN);
        workgroupBarrier();
        var scores = vec4(HIDDEN);
        if thread < SPAN {
            let sum = part_scores[thread] + part_scores[SPAN + thread] + part_scores[2u * SPAN + thread];
            scores = select(scores, sum + part_scores[3u * SPAN + thread], span + thread <= row.position);
            part_scores[thread] = scores;
        }
        workgroupBarrier();
        var new_peaks = peaks;
        for (var i = 0u; i < SPAN; i++) {
            new_peaks = max(new_peaks, part_scores[i]);
        }
        if thread < SPAN {
            span_weights[thread] = exp(scores - new_peaks);
        }
        workgroupBarrier();

        let shrink = exp(peaks - new_peaks);
        peaks = new_peaks;
        totals *= shrink;
        sums = mat4x4(sums[0] * shrink.x, sums[1] * shrink.y, sums[2] * shrink.z, sums[3] * shrink.w);
        for (var page = 0u; page < SPAN && thread < ENTRY_QUADS; page += PAGE_TOKENS) {
            let head = cached_head(row, 0u, min(span + page, row.position));
            for (var i = page; i < page + PAGE_TOKENS; i++) {
                let entry = cached_quad(head, min(span + i, row.position), quad >= HEAD_QUADS, quad % HEAD_QUADS);
                let weights = span_weights[i];
                totals += weights;
                sums += mat4x4(entry * weights.x, entry * weights.y, entry * weights.z, entry * weights.w);
            }
        }
    }

    sums = unmixed(sums, quad, thread);
    let places = entry_places(quad / HEAD_QUADS, quad % HEAD_QUADS);
    for (var head = 0u; head < 4u; head++) {
        if thread >= ENTRY_QUADS || first_head + head >= HEADS {
            return;
        }
        let index = workgroup.y * HEADS + first_head + head;
        let start = select(index * LATENT_DIM, (index * batch.splits + workgroup.z) * (LATENT_DIM + 2u), SPLIT);
        for (var i = 0u; i < 4u; i++) {
            if places[i] < LATENT_DIM {
                output[start + places[i]] = sums[head][i] / select(totals[head], 1.0, SPLIT);
            }
        }
        if SPLIT && thread == 0u {
            output[start + LATENT_DIM] = peaks[head];
            output[start + LATENT_DIM + 1u] = totals[head];
        }
    }
}
