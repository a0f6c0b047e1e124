// Quantised weights in any layout (`src/quant/layout.rs`). See weights.wgsl.
//
// All but the low plane is in a record for each unit of a group of rows: the factors, and then for each block its steps
// and the words of its high plane. Each of these fields has its eight rows side by side.
//
// Constants: HIGH_BITS; LEVEL_BITS; HAS_SIGNS, HAS_FP4 or HAS_TABLE, unless levels are even; TABLE, the levels as bytes
// with 128 added; MULTIPLIER, of every factor; HAS_OFFSET; UNIT_BLOCKS; BLOCK_STEPS, those of each kind in a block.

const KINDS = 1u + u32(HAS_OFFSET);
// In bytes for one row.
const STEP_BYTES = KINDS * BLOCK_STEPS;
const BLOCK_BYTES = STEP_BYTES + 4u * HIGH_BITS;
const RECORD_BYTES = 2u * KINDS + UNIT_BLOCKS * BLOCK_BYTES;

const HIGH_WORDS = max(HIGH_BITS, 1u);
const MIDDLE = 1u << (LEVEL_BITS - 1u);
const EACH_BYTE = 0x01010101u;

@group(0) @binding(4) var<storage, read> records: array<u32>;

struct Block {
    low: Chunks,
    high: array<u32, HIGH_WORDS>,
    factors: u32,
    steps: u32,
    row: u32,
}

// The word that has a row's share of the field at `start`.
fn load_field(row: u32, start: u32, bytes: u32) -> u32 {
    return records[start * (GROUP_ROWS / 4u) + row % GROUP_ROWS * bytes / 4u];
}

// That share, in the low bytes. Doing this with the load would wait for it.
fn own_field(block: Block, word: u32, bytes: u32) -> u32 {
    return word >> (8u * (block.row * bytes % 4u));
}

fn load_block(row: u32, block: u32) -> Block {
    let record = (row / GROUP_ROWS * (BLOCKS / UNIT_BLOCKS) + block / UNIT_BLOCKS) * RECORD_BYTES;
    let own = record + 2u * KINDS + block % UNIT_BLOCKS * BLOCK_BYTES;
    var loaded = Block(load_chunks(row, block), array<u32, HIGH_WORDS>(), load_field(row, record, 2u * KINDS), 0u, row);
    if BLOCK_STEPS > 0u {
        loaded.steps = load_field(row, own, STEP_BYTES);
    }
    var high = array<u32, HIGH_WORDS>();
    for (var i = 0u; i < HIGH_BITS; i++) {
        high[i] = load_field(row, own + STEP_BYTES + 4u * i, 4u);
    }
    loaded.high = high;
    return loaded;
}

// FP4's magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12: each is its code, plus what that has over 4, plus 2 for the last.
fn fp4_bytes(quants: u32) -> u32 {
    let over = quants & (((quants >> 2u) & EACH_BYTE) * 3u);
    let magnitudes = (quants & (EACH_BYTE * 7u)) + over + (over & (over << 1u));
    let negative = magnitudes & (((quants >> 3u) & EACH_BYTE) * 15u);
    return EACH_BYTE * MIDDLE + magnitudes - 2u * negative;
}

// Four levels as bytes, each with MIDDLE added.
fn block_bytes(block: Block, quad: u32) -> u32 {
    let word = quad % LOW_BITS;
    let low = (block.low[word / 4u][word % 4u] >> (quad - word)) & (EACH_BYTE * ((1u << LOW_BITS) - 1u));
    let high = (block.high[quad % HIGH_WORDS] >> (quad - quad % HIGH_WORDS)) & (EACH_BYTE * ((1u << HIGH_BITS) - 1u));
    if HAS_SIGNS {
        return (low << 1u) | EACH_BYTE;
    }
    if HAS_FP4 {
        return fp4_bytes(low);
    }
    if HAS_TABLE {
        let quants = unpack4xU8(low | (high << LOW_BITS));
        let is_odd = (quants & vec4(4u)) != vec4(0u);
        let lower = select(vec4(TABLE.x), vec4(TABLE.y), is_odd);
        let upper = select(vec4(TABLE.z), vec4(TABLE.w), is_odd);
        return pack4xU8(select(lower, upper, quants >= vec4(8u)) >> (8u * (quants & vec4(3u))));
    }
    // Files have quants of eight bits signed.
    return (low | (high << LOW_BITS)) ^ select(0u, EACH_BYTE << 7u, LOW_BITS == 8u);
}

// What 1 in `signed_bytes` stands for.
const SIGNED_UNIT = 1.0 / f32(1u << (8u - LEVEL_BITS));

// Four levels at the top of their bytes, where they are signed as they stand.
fn signed_bytes(block: Block, quad: u32) -> u32 {
    return (block_bytes(block, quad) << (8u - LEVEL_BITS)) ^ (EACH_BYTE << 7u);
}

fn block_levels(block: Block, quad: u32) -> vec4<f32> {
    let bytes = (vec4(block_bytes(block, quad)) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
    // The bits of 2^23 + byte spare a slow conversion.
    return bitcast<vec4<f32>>(bytes | vec4(0x4B000000u)) - f32(0x800000u + MIDDLE);
}

fn block_grid(block: Block, half: u32) -> vec2<f32> {
    let factors = own_field(block, block.factors, 2u * KINDS);
    if HAS_FP4 {
        return vec2(bitcast<f32>(factors << 16u), 0.0);
    }
    var grid = unpack2x16float(factors);
    if MULTIPLIER != 1.0 {
        grid *= MULTIPLIER;
    }
    if BLOCK_STEPS > 0u {
        let step = half * BLOCK_STEPS / 2u;
        let steps = vec2(own_field(block, block.steps, STEP_BYTES)) << (24u - 8u * vec2(step, step + STEP_BYTES - BLOCK_STEPS));
        grid *= vec2<f32>(bitcast<vec2<i32>>(steps) >> vec2(24u));
    }
    // A layout with offsets counts its levels from 0, and not from the middle.
    return vec2(grid.x, select(0.0, grid.y + grid.x * f32(MIDDLE), HAS_OFFSET));
}
