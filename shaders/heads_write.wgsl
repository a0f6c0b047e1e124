// Norms and rotates a step's heads for attention_fragments.wgsl. Keys and values go to the cache, unless the op only
// reads one, and scaled queries to `queries`.
//
// A thread takes one quad of a head.
//
// Constants: those of lib/cache.wgsl, lib/scores.wgsl and lib/queries.wgsl; ALL_HEADS, of the three kinds; TILE_HEADS,
// those that a workgroup takes.
// Grid: (ALL_HEADS / TILE_HEADS rounded up, token rows).

@group(0) @binding(1) var<storage, read_write> queries: array<CacheUnit>;
@group(0) @binding(6) var<storage, read_write> cache: array<CacheUnit>;

var<workgroup> squares: array<array<f32, HEAD_QUADS>, TILE_HEADS>;

@compute @workgroup_size(HEAD_QUADS, TILE_HEADS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_id) thread: vec3<u32>) {
    let row = workgroup.y;
    let token = token_row(row);
    let quad = thread.x;
    // Threads past the last head repeat it.
    let head = min(workgroup.x * TILE_HEADS + thread.y, ALL_HEADS - 1u);
    var values = rotated_quad(row, head, quad);
    if HEAD_NORM {
        squares[thread.y][quad] = quad_squares(row, head, quad);
        workgroupBarrier();
        var sums = vec4(0.0);
        for (var i = 0u; i < HEAD_QUADS; i += 4u) {
            sums += vec4(squares[thread.y][i], squares[thread.y][i + 1u], squares[thread.y][i + 2u], squares[thread.y][i + 3u]);
        }
        values *= select(1.0, head_factor(dot(sums, vec4(1.0))), VALUE_NORM || head < HEADS + KV_HEADS);
    }
    if head < HEADS {
        queries[query_start(row, head) / 4u + quad] = to_cache(values * query_scale(token.position));
    } else {
        store_quad(token, (head - HEADS) % KV_HEADS, quad, head >= HEADS + KV_HEADS, values);
    }
}
