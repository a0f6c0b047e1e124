// Picks a token's experts. Each thread counts the experts that beat its own, which is that expert's rank.
//
// Constants: those of lib/routes.wgsl and lib/reduce.wgsl; NORMALIZE.
// Grid: (token rows).

const LOGIT_COLS = EXPERTS + u32(HAS_SHARED);

@group(0) @binding(1) var<storage, read_write> routes: array<f32>;
@group(0) @binding(2) var<storage, read> logits: array<f32>;

// Integers in the order of the logits. Even with a logit that is not a number, each rank is then taken once.
var<workgroup> keys: array<i32, EXPERTS>;
var<workgroup> chosen: array<u32, CHOICES>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = workgroup.x * LOGIT_COLS;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let bits = bitcast<i32>(logits[start + expert]);
        keys[expert] = select(bits, -(bits & 0x7FFFFFFF), bits < 0);
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        var rank = 0u;
        for (var other = 0u; other < EXPERTS; other++) {
            rank += u32(keys[other] > keys[expert] || (keys[other] == keys[expert] && other < expert));
        }
        if rank < CHOICES {
            chosen[rank] = expert;
        }
    }
    workgroupBarrier();

    let peak = logits[start + chosen[0]];
    var shares = 0.0;
    for (var i = thread; i < select(EXPERTS, CHOICES, NORMALIZE); i += THREADS) {
        shares += exp(logits[start + select(i, chosen[i % CHOICES], NORMALIZE)] - peak);
    }
    let total = workgroup_sum(thread, shares);

    let first = workgroup.x * ROUTE_COLS;
    if thread < CHOICES {
        routes[first + thread] = f32(chosen[thread]);
        routes[first + CHOICES + thread] = exp(logits[start + chosen[thread]] - peak) / total;
    }
    if HAS_SHARED && thread == 0u {
        routes[first + 2u * CHOICES] = sigmoid(logits[start + EXPERTS]);
    }
}
