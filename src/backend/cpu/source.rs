//! The ops that only an encoder of audio has: its convolutions' inputs, and the cache that it leaves for a decoder.

use super::isa::Simd;
use super::pages::Pages;
use super::stages::{Paused, Stages};
use crate::ir::{Batch, Cache, CacheId, Graph, PAGE_TOKENS, Shape};

/// The result of [`Op::Surround`](crate::ir::Op::Surround) for `row` of the input, which has this `shape`.
#[inline(always)]
pub fn surround(batch: &Batch, input: &[f32], shape: Shape, row: usize, output: &mut [f32]) {
    let rows = batch.segment_of(batch.token_row(shape.rows, row)).samples(shape.rows.each());
    for (neighbour, output) in [row.wrapping_sub(1), row, row + 1].into_iter().zip(output.chunks_mut(shape.width)) {
        match rows.contains(&neighbour) {
            true => output.copy_from_slice(&input[neighbour * shape.width..][..shape.width]),
            false => output.fill(0.0),
        }
    }
}

pub struct WriteCacheOp<'a, S> {
    pub simd: S,
    pub graph: &'a Graph,
    pub pages: &'a Pages,
    pub cache: CacheId,
    pub batch: &'a Batch,
    pub input: &'a [f32],
}

impl<S: Simd> WriteCacheOp<'_, S> {
    /// A stage is a segment, and a tile one of its pages.
    pub fn run(&self, stages: &mut Stages<'_>) -> Result<(), Paused> {
        let Cache { kv_heads, head_dim, store } = self.graph[self.cache];
        let keys_len = kv_heads * head_dim;
        self.batch.segments.iter().try_for_each(|segment| {
            let written = segment.written();
            let first_page = written.start / PAGE_TOKENS;
            stages.run(written.end.div_ceil(PAGE_TOKENS) - first_page, |tile, _| {
                let start = (first_page + tile) * PAGE_TOKENS;
                let page = self.batch.page_table(segment, store)[first_page + tile];
                for head in 0..kv_heads {
                    // SAFETY: a page that is written belongs to one segment, and so to one tile.
                    let mut cached = unsafe { self.pages.head_mut(self.cache, page, head) };
                    for position in written.start.max(start)..written.end.min(start + PAGE_TOKENS) {
                        let key = &self.input[self.batch.row_at(segment, position) * 2 * keys_len + head * head_dim..];
                        self.simd.enter(
                            #[inline(always)]
                            || {
                                cached.write(
                                    self.simd,
                                    position - start,
                                    &key[..head_dim],
                                    &key[keys_len..][..head_dim],
                                )
                            },
                        );
                    }
                }
            })
        })
    }
}
