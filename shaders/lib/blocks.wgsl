// What the block formats share: four f16 scales, one for each row, serve eight tiles.

@group(0) @binding(4) var<storage, read> scales: array<vec2<u32>>;

fn tile_scales(tile: u32) -> vec4<f32> {
    let bits = scales[tile / 8u];
    return vec4(unpack2x16float(bits.x), unpack2x16float(bits.y));
}

// The tile whose row `r` is the four lowest `bits`-bit fields of `rows[r]`. Half the range stands for zero.
fn unpack_quants(rows: vec4<u32>, bits: u32) -> mat4x4<f32> {
    var tile: mat4x4<f32>;
    for (var column = 0u; column < 4u; column++) {
        let quants = (rows >> vec4(column * bits)) & vec4((1u << bits) - 1u);
        // These are the bits of 2^23 + quant, which spares a slow conversion.
        tile[column] = bitcast<vec4<f32>>(quants | vec4(0x4B000000u)) - f32(0x800000u + (1u << (bits - 1u)));
    }
    return tile;
}
