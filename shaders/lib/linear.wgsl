// What both product kernels share: the norm before the product, and the epilogue after it.
//
// One of rows_*.wgsl says which rows a workgroup takes.
//
// Constants:
//   COLS, FEATURES                the columns and rows of the matrix, or of one expert
//   FIRST_FEATURE, GROUPS         the rows of it that the bound piece holds, in groups of four
//   OUTPUT_STRIDE, FIRST_OUTPUT   where the results lie in the output
//   RMS_NORM, EPSILON, ACCUMULATE, and those of epilogue.wgsl

// A quad is four columns.
const QUADS = (COLS + 31u) / 32u * 8u;

// The rows of one workgroup, and where in the piece their weights start.
struct Share {
    first: u32,
    count: u32,
    first_group: u32,
}

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(5) var<storage, read> gain: array<vec4<f32>>;

fn with_gain(values: vec4<f32>, quad: u32) -> vec4<f32> {
    if RMS_NORM {
        return values * gain[quad];
    }
    return values;
}

// Writes one group's results for one row of a share. `squares` is the sum of the squares of that row of the input.
fn finish(share: Share, row: u32, group: u32, products: vec4<f32>, squares: f32) {
    if row >= share.count || group >= GROUPS {
        return;
    }
    let feature = FIRST_FEATURE + 4u * group;
    var sums = products;
    if RMS_NORM {
        sums *= inverseSqrt(squares / f32(COLS) + EPSILON);
    }
    sums = with_bias(sums, feature / 4u);
    for (var i = 0u; i < 4u && feature + i < FEATURES; i += 1u + u32(GATED)) {
        let index = output_row(share.first + row) * OUTPUT_STRIDE + FIRST_OUTPUT + (feature + i) / (1u + u32(GATED));
        if GATED {
            output[index] = activate(sums[i]) * sums[i | 1u];
        } else if ACCUMULATE {
            output[index] += sums[i];
        } else {
            output[index] = activate(sums[i]);
        }
    }
}
