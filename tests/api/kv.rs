//! The quantised KV cache.
