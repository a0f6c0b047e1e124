// What both product kernels share: the norm before the product, and the epilogue after it.
//
// Constants:
//   COLS, FEATURES                  the matrix's columns and rows
//   FIRST_FEATURE, PART_FEATURES    the rows that the bound part of it holds
//   ON_OUTPUTS                      the input has a row for each output, not for each token
//   RMS_NORM, EPSILON, HAS_BIAS, ACTIVATION, GATED, ACCUMULATE

const IDENTITY = 0u;
const SILU = 1u;
const GELU = 2u;
const GELU_TANH = 3u;
const RELU = 4u;

// A quad is four columns, and a group four features.
const QUADS = (COLS + 31u) / 32u * 8u;
const GROUPS = (PART_FEATURES + 3u) / 4u;

@group(0) @binding(1) var<storage, read_write> output: array<f32>;
@group(0) @binding(5) var<storage, read> gain: array<vec4<f32>>;
@group(0) @binding(6) var<storage, read> bias: array<vec4<f32>>;

fn input_rows() -> u32 {
    return select(batch.token_rows, batch.output_rows, ON_OUTPUTS);
}

fn with_gain(values: vec4<f32>, quad: u32) -> vec4<f32> {
    if RMS_NORM {
        return values * gain[quad];
    }
    return values;
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

fn activate(x: f32) -> f32 {
    switch ACTIVATION {
        case SILU: {
            return x * sigmoid(x);
        }
        case GELU: {
            // With erfc from Abramowitz and Stegun, 7.1.26.
            let z = abs(x) * 0.70710678;
            let t = 1.0 / (1.0 + 0.3275911 * z);
            let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
            return max(x, 0.0) - 0.5 * abs(x) * series * exp(-z * z);
        }
        case GELU_TANH: {
            return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x));
        }
        case RELU: {
            return max(x, 0.0);
        }
        default: {
            return x;
        }
    }
}

// Writes one group's results for one row. `squares` is the sum of the squares of that row of the input.
fn finish(row: u32, group: u32, products: vec4<f32>, squares: f32) {
    if row >= input_rows() || group >= GROUPS {
        return;
    }
    let feature = FIRST_FEATURE + 4u * group;
    var sums = products;
    if RMS_NORM {
        sums *= inverseSqrt(squares / f32(COLS) + EPSILON);
    }
    if HAS_BIAS {
        sums += bias[feature / 4u];
    }
    for (var i = 0u; i < 4u && feature + i < FEATURES; i += 1u + u32(GATED)) {
        let index = row * FEATURES + feature + i;
        if GATED {
            output[index / 2u] = activate(sums[i]) * sums[i | 1u];
        } else if ACCUMULATE {
            output[index] += sums[i];
        } else {
            output[index] = activate(sums[i]);
        }
    }
}
