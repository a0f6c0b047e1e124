// Rows of a table: stores each token's row, or adds each position's.
//
// Constants: those of lib/weights.wgsl; FIRST_ENTRY and PIECE_ENTRIES, the rows that the bound piece of the table
// holds; SCALE; BY_POSITION; PAIR_OFFSET, added to the positions of the second text of a pair.
// Grid: (COLS / THREADS rounded up, token rows).

const THREADS = 128u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;

fn table_element(entry: u32, column: u32) -> f32 {
    let block = load_block(entry, column / 32u);
    var values = vec4(0.0);
    // A block stays in registers only if it is indexed by constants.
    for (var quad = 0u; quad < 8u; quad++) {
        values = select(values, block_weights(block, quad), quad == column / 4u % 8u);
    }
    return values[column % 4u];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let column = id.x;
    if column >= COLS {
        return;
    }
    let row = token_row(id.y);
    let index = id.y * COLS + column;
    let position = row.position + select(0u, PAIR_OFFSET, row.position >= segment_at(row.segment).pair_start);
    // Entries before this piece wrap round, and fail the same test as those after it.
    let entry = select(row.token, position, BY_POSITION) - FIRST_ENTRY;
    if entry < PIECE_ENTRIES && BY_POSITION {
        output[index] += table_element(entry, column);
    } else if entry < PIECE_ENTRIES {
        output[index] = table_element(entry, column) * SCALE;
    } else if row.token >= EMBEDDED && !BY_POSITION {
        output[index] = step_float(batch.embedded + (row.token - EMBEDDED) * COLS + column);
    }
}
