// The arithmetic of matmul.wgsl in f16, of which most GPUs multiply two at a time. A block's products are summed in f16.
//
// Each block is first scaled by a power of two, so that its peak lies between 16 and 32. Then that sum can't overflow,
// and small products keep their precision.
//
// Constants: those of neighbours.wgsl. NEIGHBOURS is at least STAGERS.

alias Operand = f16;

// The padding spreads a row's quads over the banks of memory.
const INPUT_STRIDE = TILE_ROWS + 2u;

// What the slab's blocks were divided by.
var<workgroup> input_units: array<f32, TILE_ROWS>;
var<workgroup> weight_units: array<f32, TILE_FEATURES>;

// Neighbours stage a row, so that they can share its peak.
fn staged_row(thread: u32) -> u32 {
    return thread / STAGERS;
}

fn staged_quad(thread: u32, i: u32) -> u32 {
    return i * STAGERS + thread % STAGERS;
}

// From a block's `peak_bits`.
fn block_unit(peak: u32) -> f32 {
    return max(bitcast<f32>(peak & INFINITY_BITS), 0x1p-100) / 16.0;
}

fn scale_inputs(quads: StagedQuads, thread: u32) -> StagedQuads {
    var scaled = quads;
    var peak = 0u;
    for (var i = 0u; i < STAGED_QUADS; i++) {
        peak = max(peak, peak_bits(scaled[i]));
    }
    let unit = block_unit(neighbours_max(peak, STAGERS));
    input_units[staged_row(thread)] = unit;
    for (var i = 0u; i < STAGED_QUADS; i++) {
        scaled[i] *= 1.0 / unit;
    }
    return scaled;
}

fn weights_scale(block: Block, feature: u32) -> f32 {
    var peak = 0u;
    for (var quad = 0u; quad < 8u; quad++) {
        peak = max(peak, peak_bits(block_weights(block, quad)));
    }
    weight_units[feature] = block_unit(peak);
    return 1.0 / block_unit(peak);
}

// The pairs lie along the columns, as the operands do. Transposing halves would cost more than they save.
fn add_slab(sums: ptr<function, PatchSums>, first_row: u32, across: u32) {
    var pairs: array<vec2<f16>, 4u * PATCH_ROWS>;
    for (var quad = 0u; quad < 8u; quad++) {
        let features = staged_weights(quad, across);
        for (var row = 0u; row < PATCH_ROWS; row++) {
            let values = slab_inputs[quad][first_row + row];
            for (var i = 0u; i < 4u; i++) {
                pairs[4u * row + i] = fma(values.zw, features[i].zw, fma(values.xy, features[i].xy, pairs[4u * row + i]));
            }
        }
    }
    let at = 4u * across;
    let units = vec4(weight_units[at], weight_units[at + 1u], weight_units[at + 2u], weight_units[at + 3u]);
    for (var row = 0u; row < PATCH_ROWS; row++) {
        let first = vec4(pairs[4u * row], pairs[4u * row + 1u]);
        let last = vec4(pairs[4u * row + 2u], pairs[4u * row + 3u]);
        let products = vec4(first.xz, last.xz) + vec4(first.yw, last.yw);
        (*sums)[row] = fma(vec4<f32>(products), units * input_units[first_row + row], (*sums)[row]);
    }
}

// The units are free by then.
fn pass_squares(squares: f32, thread: u32) {
    input_units[staged_row(thread)] = neighbours_sum(squares, 1u, STAGERS);
}

fn row_squares(row: u32) -> f32 {
    return input_units[row];
}
