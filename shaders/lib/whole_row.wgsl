// A row of a product's input in one workgroup's registers. In each round a thread takes a pair of quads.
//
// Constants: those of input.wgsl; THREADS.

const PAIRS = (COLS + 31u) / 32u * 4u;
const ROUNDS = (PAIRS + THREADS - 1u) / THREADS;

struct RowShare {
    // With their gains. Pairs past the last repeat it.
    quads: array<vec4<f32>, 2u * ROUNDS>,
    squares: f32,
}

fn load_row_share(row: u32, thread: u32) -> RowShare {
    var quads: array<vec4<f32>, 2u * ROUNDS>;
    var squares = 0.0;
    for (var i = 0u; i < 2u * ROUNDS; i++) {
        let pair = i / 2u * THREADS + thread;
        let quad = 2u * min(pair, PAIRS - 1u) + i % 2u;
        let values = input_quad(row, quad);
        squares += select(0.0, dot(values, values), pair < PAIRS);
        quads[i] = with_gain(values, quad);
    }
    return RowShare(quads, squares);
}
