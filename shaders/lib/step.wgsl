// The batch of this step, as `src/backend/gpu/step.rs` writes it.

struct Step {
    token_rows: u32,
    output_rows: u32,
    // Workgroups that share one row's attention.
    splits: u32,
    // Where each table starts in `data`. The rows' table is first.
    outputs: u32,
    tiles: u32,
    pages: u32,
    turns: u32,
    embedded: u32,
    data: array<u32>,
}

struct Row {
    // From EMBEDDED up: the index of a row that the step gives.
    token: u32,
    position: u32,
    // The length of the row's sequence after this step.
    end: u32,
    page_table: u32,
}

struct Rows {
    first: u32,
    count: u32,
}

const EMBEDDED = 0x80000000u;
const PAGE_TOKENS = 32u;

@group(0) @binding(0) var<storage, read> batch: Step;

fn token_row(row: u32) -> Row {
    return Row(batch.data[4u * row], batch.data[4u * row + 1u], batch.data[4u * row + 2u], batch.data[4u * row + 3u]);
}

// Entry `index` of the outputs or of the tiles.
fn rows_at(table: u32, index: u32) -> Rows {
    return Rows(batch.data[table + 2u * index], batch.data[table + 2u * index + 1u]);
}

fn page_at(row: Row, position: u32) -> u32 {
    return batch.data[batch.pages + row.page_table + position / PAGE_TOKENS];
}

fn step_float(index: u32) -> f32 {
    return bitcast<f32>(batch.data[index]);
}
