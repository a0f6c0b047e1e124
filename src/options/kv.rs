//! The types of the KV cache.

use super::Value;
use super::schema::{self, Kind, choices};

choices! {
    /// How the KV cache is held in memory.
    Kv {
        /// 16-bit floats.
        F16 = "f16",
        /// 32-bit floats.
        F32 = "f32",
        /// 8.5 bits an element.
        Q8 = "q8",
        /// 4.5 bits an element.
        Q4 = "q4",
    }
}
