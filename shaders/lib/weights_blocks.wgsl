// Quantised weights in any layout (`src/quant/layout.rs`). See weights_f32.wgsl.
//
// A tile of a plane has its four rows one after another, each with its four columns. `low_rows` reads the low plane.
// All else is in a record for each unit of four rows: the factors, four f16 of each kind; the steps of each kind, a
// word for each group; and the tiles of the high plane.
//
// Constants: LOW_BITS and HIGH_BITS; ZERO, the quant of level 0; HAS_TABLE and TABLE, the levels as bytes; HAS_OFFSET;
// UNIT_TILES; STEPS, of each kind in a unit.

const KINDS = 1u + u32(HAS_OFFSET);
const STEPS_START = 2u * KINDS;
const HIGH_START = STEPS_START + KINDS * STEPS;
const RECORD_PAIRS = (HIGH_START + UNIT_TILES * HIGH_BITS / 2u) / 2u;

@group(0) @binding(4) var<storage, read> records: array<vec2<u32>>;

fn record_word(tile: u32, index: u32) -> u32 {
    let pair = records[tile / UNIT_TILES * RECORD_PAIRS + index / 2u];
    return select(pair.x, pair.y, index % 2u == 1u);
}

// The four rows' scales (kind 0) or offsets (kind 1).
fn tile_grid(tile: u32, kind: u32) -> vec4<f32> {
    let bits = records[tile / UNIT_TILES * RECORD_PAIRS + kind];
    let factors = vec4(unpack2x16float(bits.x), unpack2x16float(bits.y));
    if STEPS == 0u {
        return factors;
    }
    let steps = record_word(tile, STEPS_START + kind * STEPS + tile % UNIT_TILES * STEPS / UNIT_TILES);
    return factors * signed_bytes(vec4(steps), vec4(0u, 1u, 2u, 3u));
}

fn signed_bytes(words: vec4<u32>, places: vec4<u32>) -> vec4<f32> {
    return as_floats(((words >> (8u * places)) & vec4(255u)) ^ vec4(128u), 128u);
}

// The bits of 2^23 + value spare a slow conversion.
fn as_floats(values: vec4<u32>, zero: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(values | vec4(0x4B000000u)) - f32(0x800000u + zero);
}

fn levels(quants: vec4<u32>) -> vec4<f32> {
    if HAS_TABLE {
        let is_odd = (quants & vec4(4u)) != vec4(0u);
        let lower = select(vec4(TABLE.x), vec4(TABLE.y), is_odd);
        let upper = select(vec4(TABLE.z), vec4(TABLE.w), is_odd);
        return signed_bytes(select(lower, upper, quants >= vec4(8u)), quants & vec4(3u));
    }
    return as_floats(quants, ZERO);
}

// Offsets can't be put off until after the product, so then the tile is scaled already.
fn tile_scales(tile: u32) -> vec4<f32> {
    if HAS_OFFSET {
        return vec4(1.0);
    }
    return tile_grid(tile, 0u);
}

fn weight_tile(tile: u32) -> mat4x4<f32> {
    let low = low_rows(tile);
    var high = vec4(0u);
    if HIGH_BITS > 0u {
        let bit = tile % UNIT_TILES * 16u * HIGH_BITS;
        high = vec4(record_word(tile, HIGH_START + bit / 32u)) >> (bit % 32u + vec4(0u, 4u, 8u, 12u) * HIGH_BITS);
    }
    var columns: mat4x4<f32>;
    for (var column = 0u; column < 4u; column++) {
        let low_bits = (low >> vec4(column * LOW_BITS)) & vec4((1u << LOW_BITS) - 1u);
        let high_bits = (high >> vec4(column * HIGH_BITS)) & vec4((1u << HIGH_BITS) - 1u);
        columns[column] = levels(low_bits | (high_bits << vec4(LOW_BITS)));
        if HAS_OFFSET {
            columns[column] = fma(columns[column], tile_grid(tile, 0u), tile_grid(tile, 1u));
        }
    }
    return columns;
}
