// Finding keys and values in a quantised cache. What it gives is still mixed.
//
// A page holds, for each KV head, its keys' codes as [word][token], its values' codes as [token][word], and then scales
// as [block][token]. A word of those has a key's scale and a value's, so that no two tokens share one.
//
// Constants: BITS, 8 or 4.

alias CacheUnit = u32;
alias CachedQuad = vec4<f32>;

const BLOCK_WORDS = BITS;
const HEAD_WORDS = HEAD_BLOCKS * BLOCK_WORDS;
const HEAD_UNITS = PAGE_TOKENS * (2u * HEAD_WORDS + HEAD_BLOCKS);
const LOWEST_CODE = -f32(1u << (BITS - 1u));

// The word that has a quad's codes. Of nibbles, the first half of a block takes the low ones.
fn code_word(block: u32, quad: u32) -> u32 {
    return block * BLOCK_WORDS + quad % BLOCK_WORDS;
}

fn key_index(head: u32, position: u32, block: u32, quad: u32) -> u32 {
    return head + code_word(block, quad) * PAGE_TOKENS + position % PAGE_TOKENS;
}

fn value_index(head: u32, position: u32, block: u32, quad: u32) -> u32 {
    return head + (PAGE_TOKENS + position % PAGE_TOKENS) * HEAD_WORDS + code_word(block, quad);
}

fn scales_index(head: u32, position: u32, block: u32) -> u32 {
    return head + (2u * HEAD_WORDS + block) * PAGE_TOKENS + position % PAGE_TOKENS;
}

fn codes_of(packed: u32, quad: u32) -> vec4<f32> {
    if BITS == 8u {
        return vec4<f32>(bitcast<vec4<i32>>(vec4(packed) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u));
    }
    return vec4<f32>((vec4(packed >> (quad / BLOCK_WORDS * 4u)) >> vec4(0u, 8u, 16u, 24u)) & vec4(15u)) + LOWEST_CODE;
}

fn cached_either(head: u32, position: u32, block: u32, quad: u32, is_value: bool) -> vec4<f32> {
    let scales = unpack2x16float(cache[scales_index(head, position, block)]);
    let index = select(key_index(head, position, block, quad), value_index(head, position, block, quad), is_value);
    return codes_of(cache[index], quad) * select(scales.x, scales.y, is_value);
}

fn cached_key(head: u32, position: u32, block: u32, quad: u32) -> vec4<f32> {
    return cached_either(head, position, block, quad, false);
}

fn cached_value(head: u32, position: u32, block: u32, quad: u32) -> vec4<f32> {
    return cached_either(head, position, block, quad, true);
}

fn from_cache(quad: CachedQuad) -> vec4<f32> {
    return quad;
}

// A quad can't be stored without the rest of its block. So cache_write_blocks.wgsl runs in every step, and these two
// are here only for attention_row.wgsl to compile.
fn as_cached(values: vec4<f32>) -> vec4<f32> {
    return values;
}

fn store_quad(row: Row, kv_head: u32, quad: u32, is_value: bool, values: vec4<f32>) {}
