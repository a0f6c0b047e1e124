// Rounding inputs to int8.

// Sizes order as their bits do, and then one that is not a number is the largest and spoils the product.
fn peak_bits(values: vec4<f32>) -> u32 {
    let sizes = bitcast<vec4<u32>>(abs(values));
    return max(max(sizes.x, sizes.y), max(max(sizes.z, sizes.w), 0x0C000000u));
}

// The `peak` becomes 127.
fn rounded_bytes(values: vec4<f32>, peak: f32) -> u32 {
    // Adding 2^23 + 128 rounds each value into its float's low byte, without a slow conversion.
    let bits = bitcast<vec4<u32>>(values * (127.0 / peak) + 8388736.0);
    return ((bits.x & 255u) + (bits.y << 8u) + (bits.z << 16u) + (bits.w << 24u)) ^ 0x80808080u;
}
