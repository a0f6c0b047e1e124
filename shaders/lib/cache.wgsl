// Finding a head in the cache. cache_floats.wgsl or cache_blocks.wgsl lays it out, as HEAD_UNITS of CacheUnit.
//
// Constants: those of heads.wgsl; BLOCK_QUADS, to a multiple of which a head is padded; WINDOW_PAGES and
// SOURCE_PAGES, which page table the cache follows.

const HEAD_BLOCKS = (DIM + 4u * BLOCK_QUADS - 1u) / (4u * BLOCK_QUADS);
const HEAD_QUADS = HEAD_BLOCKS * BLOCK_QUADS;

fn cached_head(row: Row, kv_head: u32, position: u32) -> u32 {
    var table = select(row.full_pages, row.window_pages, WINDOW_PAGES);
    if SOURCE_PAGES {
        table = segment_at(row.segment).source_pages;
    }
    let page = word(batch.pages + table + position / PAGE_TOKENS);
    return (page * KV_HEADS + kv_head) * HEAD_UNITS;
}
