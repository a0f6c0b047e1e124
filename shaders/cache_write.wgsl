// Turns this step's keys, and stores them and the values in a cache of floats.
//
// Constants: those of lib/cache.wgsl.
// Grid: (KV_HEADS * HEAD_QUADS / THREADS rounded up, token rows).

const THREADS = 64u;

@group(0) @binding(1) var<storage, read_write> cache: array<CacheUnit>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let kv_head = id.x / HEAD_QUADS;
    let quad = id.x % HEAD_QUADS;
    if kv_head >= KV_HEADS {
        return;
    }
    let row = token_row(id.y);
    let head = cached_head(row, kv_head, row.position);
    cache[key_index(head, row.position, quad)] = to_cache(head_quad(id.y, HEADS + kv_head, quad));
    cache[value_index(head, row.position, quad)] = to_cache(head_quad(id.y, HEADS + KV_HEADS + kv_head, quad));
}
