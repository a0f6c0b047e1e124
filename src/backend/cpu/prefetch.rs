//! Asking for weights before they are needed, so that memory and arithmetic work at the same time.

use std::sync::LazyLock;

use super::isa::{Line, Simd};

/// How far ahead of a stream from memory to fetch, in bytes.
pub static STREAM_AHEAD: LazyLock<usize> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: every x86-64 CPU has this leaf.
        #[allow(unused_unsafe, reason = "later compilers take it as safe")]
        let vendor = unsafe { std::arch::x86_64::__cpuid(0) }.ebx.to_le_bytes();
        // Intel's cores need more lines in flight, and AMD's later ones fetch best when they are left more to do.
        match &vendor {
            b"Genu" => return 4096,
            b"Auth" if is_x86_feature_detected!("avx512f") => return 1024,
            _ => {}
        }
    }
    2048
});

/// Several streams share that distance, down to this.
pub const LEAST_AHEAD: usize = 512;

/// Fetches a run of bytes in even steps. A product that makes several passes over its weights spreads the next ones'
/// fetches over all of them: otherwise memory would be idle in all passes but one.
pub struct Prefetch {
    next: *const u8,
    step: usize,
}

impl Prefetch {
    /// Starts `ahead` bytes, wrapping, after the start of `current`.
    #[inline(always)]
    pub fn new<T>(current: &[T], ahead: usize, step: usize) -> Self {
        Self { next: current.as_ptr().cast::<u8>().wrapping_add(ahead), step }
    }

    /// Fetches up to `most` bytes of the next step. That should be a constant.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S, most: usize) {
        for line in 0..most.div_ceil(size_of::<Line>()) {
            simd.prefetch_stream(self.next.wrapping_add(line * size_of::<Line>()));
        }
        self.next = self.next.wrapping_add(self.step);
    }
}
