// Rounding inputs to int8.

// The least `peak_bits` that counts, so that a block of zeros has a finite reciprocal.
const LEAST_PEAK = 0x0C000000u;

// The `peak` becomes 127.
fn rounded_bytes(values: vec4<f32>, peak: f32) -> u32 {
    // Adding 2^23 + 128 rounds each value into its float's low byte, without a slow conversion.
    let bits = bitcast<vec4<u32>>(values * (127.0 / peak) + 8388736.0);
    return ((bits.x & 255u) + (bits.y << 8u) + (bits.z << 16u) + (bits.w << 24u)) ^ 0x80808080u;
}
