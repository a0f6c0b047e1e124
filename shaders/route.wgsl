// Picks a token's experts. Each thread counts the experts that beat its own, which is that expert's rank.
//
// Constants: those of lib/routes.wgsl and lib/reduce.wgsl; NORMALIZE; IN_GROUPS, for sigmoids, biases and groups;
// GROUPS, at most THREADS; KEPT_GROUPS, SCALE and LEAST_TOTAL.
// Grid: (token rows).

const LOGIT_COLS = EXPERTS + u32(HAS_SHARED);
const GROUP_SIZE = EXPERTS / GROUPS;
// Below the key of every float.
const DROPPED = -0x7FFFFFFF - 1;

@group(0) @binding(1) var<storage, read_write> routes: array<f32>;
@group(0) @binding(2) var<storage, read> logits: array<f32>;
@group(0) @binding(3) var<storage, read> biases: array<f32>;

// Integers in the order of the ratings: the experts', and then the groups'. Even with a logit that is not a number, each
// rank is then taken once.
var<workgroup> keys: array<i32, EXPERTS + GROUPS>;
var<workgroup> chosen: array<u32, CHOICES>;

fn key_of(value: f32) -> i32 {
    let bits = bitcast<i32>(value);
    return select(bits, -(bits & 0x7FFFFFFF), bits < 0);
}

fn rating(start: u32, expert: u32) -> f32 {
    if IN_GROUPS {
        return sigmoid(logits[start + expert]) + biases[expert];
    }
    return logits[start + expert];
}

fn rank_among(own: u32, first: u32, count: u32) -> u32 {
    var rank = 0u;
    for (var other = first; other < first + count; other++) {
        rank += u32(keys[other] > keys[own] || (keys[other] == keys[own] && other < own));
    }
    return rank;
}

fn drop_groups(start: u32, thread: u32) {
    if thread < GROUPS {
        var best = vec2(-3e38);
        for (var i = 0u; i < GROUP_SIZE; i++) {
            let next = rating(start, thread * GROUP_SIZE + i);
            best = vec2(max(best.x, next), max(best.y, min(best.x, next)));
        }
        keys[EXPERTS + thread] = key_of(best.x + best.y);
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        if rank_among(EXPERTS + expert / GROUP_SIZE, EXPERTS, GROUPS) >= KEPT_GROUPS {
            keys[expert] = DROPPED;
        }
    }
}

// An expert's weight before it is normalised.
fn share(start: u32, expert: u32) -> f32 {
    if IN_GROUPS {
        return sigmoid(logits[start + expert]);
    }
    return exp(logits[start + expert] - logits[start + chosen[0]]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * LOGIT_COLS;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        keys[expert] = key_of(rating(start, expert));
    }
    if KEPT_GROUPS < GROUPS {
        drop_groups(start, thread);
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let rank = rank_among(expert, 0u, EXPERTS);
        if rank < CHOICES {
            chosen[rank] = expert;
        }
    }
    workgroupBarrier();

    var shares = 0.0;
    for (var i = thread; i < select(EXPERTS, CHOICES, NORMALIZE); i += THREADS) {
        shares += share(start, select(i, chosen[i % CHOICES], NORMALIZE));
    }
    let total = select(workgroup_sum(thread, shares) + LEAST_TOTAL, 1.0, IN_GROUPS && !NORMALIZE);

    let first = workgroup.x * ROUTE_COLS;
    if thread < CHOICES {
        routes[first + thread] = f32(chosen[thread]);
        routes[first + CHOICES + thread] = share(start, chosen[thread]) / total * SCALE;
    }
    if HAS_SHARED && thread == 0u {
        routes[first + 2u * CHOICES] = sigmoid(logits[start + EXPERTS]);
    }
}
