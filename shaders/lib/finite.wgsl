// Passing on a NaN or an overflow, which `min`, `max`, `clamp` and a division would turn into a plausible number.
//
// The tests work on bits, since a compiler that assumes finite floats drops `x != x` and `x * 0.0`.

const INFINITY_BITS = 0x7F800000u;
const NAN_BITS = 0x7FC00000u;
const HALF_NAN_BITS = 0x7E00u;

// Sizes order as these do, and a NaN is the largest.
fn size_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7FFFFFFFu;
}

fn is_finite(x: f32) -> bool {
    return size_bits(x) < INFINITY_BITS;
}

fn peak_bits(quad: vec4<f32>) -> u32 {
    return max(max(size_bits(quad.x), size_bits(quad.y)), max(size_bits(quad.z), size_bits(quad.w)));
}

fn are_finite(quad: vec4<f32>) -> bool {
    return peak_bits(quad) < INFINITY_BITS;
}

// `result`, or a NaN if the `input` that it was computed from is one.
fn keep_nan(input: f32, result: f32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(result), NAN_BITS, size_bits(input) > INFINITY_BITS));
}

// Squares that have overflowed give a NaN, and not zero.
fn inverse_root(squares: f32) -> f32 {
    return bitcast<f32>(select(NAN_BITS, bitcast<u32>(inverseSqrt(squares)), is_finite(squares)));
}
