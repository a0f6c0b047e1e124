//! Measures what this machine can do at best: loops that only read, or only multiply.

use std::hint::black_box;
use std::time::Instant;

#[cfg(target_arch = "aarch64")]
use super::isa::neon_pairs::NeonPairs;
use super::isa::{Line, Simd};
use super::prefetch::STREAM_AHEAD;
use super::product::unrolled;
use super::stages::even_part;
use crate::backend::Pool;

/// The best of this many counts, since other work on the machine only ever slows a try down.
const TRIES: usize = 9;
const ROUNDS: usize = 1 << 17;
/// Products in a vector of floats, and in one of bytes.
const PRODUCTS: [usize; 2] = [16, 64];

/// `work` does a thread's share of `amount`.
fn best_rate(pool: &Pool, amount: usize, work: impl Fn(usize) + Sync) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        pool.run(0..pool.threads(), None, &|part, _| work(part));
        amount as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIES).map(rate).fold(0.0, f64::max)
}

/// Reads the weights themselves, so that the caches help just as much as they can help a step.
pub fn bytes<S: Simd>(simd: S, pool: &Pool, lines: &[Line]) -> f64 {
    let ahead = *STREAM_AHEAD;
    let rate = |streams: usize| {
        best_rate(pool, size_of_val(lines), |part| {
            let lines = &lines[even_part(lines.len(), pool.threads(), part)];
            simd.enter(
                #[inline(always)]
                || {
                    let mut all = simd.dot_start(true, 0);
                    let len = lines.len() / streams;
                    for index in 0..len {
                        for stream in 0..streams {
                            simd.prefetch_stream(lines[stream * len + index].as_ptr().wrapping_add(ahead));
                            all = simd.or(all, simd.load_line(&lines[stream * len + index]));
                        }
                    }
                    black_box(all);
                },
            );
        })
    };
    [1, 2, 4].map(rate).into_iter().fold(0.0, f64::max)
}

/// Runs `step` on enough independent sums to keep the processor's pipelines full, and few enough for its registers.
#[inline(always)]
fn repeat<S: Simd, T: Copy>(start: T, step: impl Fn(usize, T) -> T) {
    let mut all = [start; 16].map(black_box);
    for _ in 0..ROUNDS {
        unrolled!(index in 0..S::FLOAT_SUMS, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 => {
            all[index] = step(index, all[index]);
        });
    }
    black_box(all.map(black_box));
}

pub fn float_products<S: Simd>(simd: S, pool: &Pool) -> f64 {
    best_rate(pool, pool.threads() * ROUNDS * S::FLOAT_SUMS * PRODUCTS[0], |_| {
        simd.enter(
            #[inline(always)]
            || {
                let half = black_box(simd.splat(0.5));
                repeat::<S, _>(
                    half,
                    #[inline(always)]
                    |_, sum| simd.mul_add(sum, half, half),
                );
            },
        );
    })
}

pub fn integer_products<S: Simd, const IS_WIDE: bool>(simd: S, pool: &Pool) -> f64 {
    best_rate(pool, pool.threads() * ROUNDS * S::FLOAT_SUMS * PRODUCTS[1], |_| {
        simd.enter(
            #[inline(always)]
            || {
                let weights = black_box(simd.dot_start(false, 1));
                let inputs = black_box([1; 16]);
                repeat::<S, _>(
                    weights,
                    #[inline(always)]
                    |index, sum| simd.dot(IS_WIDE, sum, weights, simd.spread(&inputs[index])),
                );
            },
        );
    })
}

#[cfg(target_arch = "aarch64")]
pub fn pair_products<const HAS_I8MM: bool>(isa: NeonPairs<HAS_I8MM>, pool: &Pool) -> f64 {
    type S = super::isa::neon::Neon<true>;
    // Each lane takes eight columns at once.
    best_rate(pool, pool.threads() * ROUNDS * S::FLOAT_SUMS * 2 * PRODUCTS[1], |_| {
        isa.enter(
            #[inline(always)]
            || {
                let bytes = black_box(isa.simd.dot_start(false, 1));
                repeat::<S, _>(
                    bytes,
                    #[inline(always)]
                    |_, sum| isa.dot(false, sum, bytes, bytes, 0),
                );
            },
        );
    })
}
