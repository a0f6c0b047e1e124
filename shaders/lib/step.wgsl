// The batch of this step, as `src/backend/gpu/step.rs` writes it.

struct Step {
    token_rows: u32,
    output_rows: u32,
    // Workgroups that share one row's attention.
    splits: u32,
    // 1 if each sequence has one row.
    has_lone_rows: u32,
    // Where each table starts in `data`. The rows' table is first.
    segments: u32,
    outputs: u32,
    tiles: u32,
    pages: u32,
    rotations: u32,
    embedded: u32,
    data: array<u32>,
}

struct Row {
    // From EMBEDDED up: the index of a row that the step gives.
    token: u32,
    position: u32,
    // The length of the row's sequence after this step.
    end: u32,
    // Where its page tables start.
    full_pages: u32,
    window_pages: u32,
    segment: u32,
}

struct Segment {
    rows: Rows,
    // Pages of state. The first may be NONE, for zeros.
    state_before: u32,
    state_after: u32,
    // The position of the second text of a pair, or NONE.
    pair_start: u32,
    // Where the page table of its source starts, and the positions that cross-attention sees there.
    source_pages: u32,
    source_len: u32,
}

struct Rows {
    first: u32,
    count: u32,
}

const EMBEDDED = 0x80000000u;
const NONE = 0xFFFFFFFFu;
const PAGE_TOKENS = 32u;

@group(0) @binding(0) var<storage, read> batch: Step;

fn word(index: u32) -> u32 {
    return batch.data[index];
}

fn token_row(row: u32) -> Row {
    let at = 6u * row;
    return Row(word(at), word(at + 1u), word(at + 2u), word(at + 3u), word(at + 4u), word(at + 5u));
}

fn segment_at(index: u32) -> Segment {
    let at = batch.segments + 7u * index;
    return Segment(Rows(word(at), word(at + 1u)), word(at + 2u), word(at + 3u), word(at + 4u), word(at + 5u), word(at + 6u));
}

// Entry `index` of the outputs or of the tiles.
fn rows_at(table: u32, index: u32) -> Rows {
    return Rows(word(table + 2u * index), word(table + 2u * index + 1u));
}

fn step_float(index: u32) -> f32 {
    return bitcast<f32>(word(index));
}
