// Prepared queries, as f16: by KV head, then by row, then by head. So those that see the same keys are one matrix.

// In elements.
fn query_start(row: u32, head: u32) -> u32 {
    return ((head / GROUP * batch.token_rows + row) * GROUP + head % GROUP) * DIM;
}
