// What all product kernels share: the results of a pair of features, which is a gate and its up if the matrix is gated.
//
// One of rows_*.wgsl says which rows a workgroup takes.
//
// Constants:
//   FEATURES                        the rows of the matrix, or of one expert
//   FIRST_FEATURE, PIECE_FEATURES   those of them that the bound piece holds
//   OUTPUT_STRIDE, FIRST_OUTPUT     where the results lie in the output
//   FACTOR                          multiplies the products and the biases
//   ACCUMULATE, THREADS, and those of weights.wgsl and epilogue.wgsl

// The rows of one workgroup, and where in the piece their weights start.
struct Share {
    first: u32,
    count: u32,
    first_feature: u32,
}

@group(0) @binding(1) var<storage, read_write> output: array<f32>;

// The row and the column of a rectangle that a thread's load is for. Where there are too few, threads repeat one.
fn load_place(load: u32, thread: u32, rows: u32, cols: u32) -> vec2<u32> {
    let index = (load * THREADS + thread) % (rows * cols);
    return vec2(index / cols, index % cols);
}

// In these, `feature` is even, and counts from the piece's first.
fn is_result(share: Share, row: u32, feature: u32) -> bool {
    return row < share.count && feature < PIECE_FEATURES && FIRST_FEATURE + feature < FEATURES;
}

fn result_index(share: Share, row: u32, feature: u32) -> u32 {
    return output_row(share.first + row) * OUTPUT_STRIDE + FIRST_OUTPUT + (FIRST_FEATURE + feature) / (1u + u32(GATED));
}

fn has_second(feature: u32) -> bool {
    return FEATURES % 2u == 0u || FIRST_FEATURE + feature + 1u < FEATURES;
}

// The biases, and what the output holds. They can be asked for long before the products are known. Places past an edge
// are moved inside, since with a branch each load would wait for the one before.
fn load_addends(share: Share, row: u32, feature: u32) -> vec2<f32> {
    let inside = min(feature, (min(PIECE_FEATURES, FEATURES - FIRST_FEATURE) - 1u) / 2u * 2u);
    if ACCUMULATE {
        let index = result_index(share, min(row, share.count - 1u), inside);
        return FACTOR * biases(share, FIRST_FEATURE + inside) + vec2(output[index], output[index + u32(has_second(inside))]);
    }
    return FACTOR * biases(share, FIRST_FEATURE + inside);
}

fn finish(share: Share, row: u32, feature: u32, products: vec2<f32>, addends: vec2<f32>) {
    if !is_result(share, row, feature) {
        return;
    }
    let index = result_index(share, row, feature);
    let sums = FACTOR * products + addends;
    output[index] = activate(sums.x) * up_factor(sums.y);
    if !GATED && has_second(feature) {
        output[index + 1u] = activate(sums.y);
    }
}
