// Finding keys and values in a cache of floats, with cache_f16.wgsl or cache_f32.wgsl. A block is one quad.
//
// A page holds, for each KV head, its keys as [quad][token] and then its values as [token][quad]: both are read in
// order by neighbouring threads.

// What a thread holds until it needs the floats, which `from_cache` gives.
alias CachedQuad = CacheUnit;

const HEAD_UNITS = 2u * PAGE_TOKENS * HEAD_QUADS;

fn key_index(head: u32, position: u32, quad: u32) -> u32 {
    return head + quad * PAGE_TOKENS + position % PAGE_TOKENS;
}

fn value_index(head: u32, position: u32, quad: u32) -> u32 {
    return head + (PAGE_TOKENS + position % PAGE_TOKENS) * HEAD_QUADS + quad;
}

fn cached_key(head: u32, position: u32, block: u32, quad: u32) -> CachedQuad {
    return cache[key_index(head, position, block)];
}

fn cached_value(head: u32, position: u32, block: u32, quad: u32) -> CachedQuad {
    return cache[value_index(head, position, block)];
}

// Either of those, without a branch.
fn cached_either(head: u32, position: u32, block: u32, quad: u32, is_value: bool) -> CachedQuad {
    return cache[select(key_index(head, position, block), value_index(head, position, block), is_value)];
}

fn as_cached(values: vec4<f32>) -> vec4<f32> {
    return from_cache(to_cache(values));
}

fn store_quad(row: Row, kv_head: u32, quad: u32, is_value: bool, values: vec4<f32>) {
    let head = cached_head(row, kv_head, row.position);
    let index = select(key_index(head, row.position, quad), value_index(head, row.position, quad), is_value);
    cache[index] = to_cache(values);
}
