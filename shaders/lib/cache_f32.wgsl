// Four elements of a key or a value, as an f32 cache holds them.

alias CacheUnit = vec4<f32>;

fn to_cache(values: vec4<f32>) -> CacheUnit {
    return values;
}

fn from_cache(quad: CacheUnit) -> vec4<f32> {
    return quad;
}
