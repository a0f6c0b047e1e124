// Four elements of a key or a value, as an f16 cache holds them.

alias CacheUnit = vec2<u32>;

fn to_cache(values: vec4<f32>) -> CacheUnit {
    let finite = clamp(values, vec4(-65504.0), vec4(65504.0));
    return vec2(pack2x16float(finite.xy), pack2x16float(finite.zw));
}

fn from_cache(quad: CacheUnit) -> vec4<f32> {
    return vec4(unpack2x16float(quad.x), unpack2x16float(quad.y));
}
