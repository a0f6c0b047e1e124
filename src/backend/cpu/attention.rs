//! The attention op. Each KV head is read once for all the query heads that share it.
//!
//! A sequence is cut into spans at fixed absolute positions. Each span gives a partial result, and partials are merged
//! in order. So the bits are the same whether one thread walks all spans or many threads take some each.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::isa::{LANES, Simd};
use super::math::exp;
use super::pages::{CacheElement, Pages};
use super::product::{Inputs, Sums, add_floats};
use super::stages::{Paused, Stages, even_part};
use super::strips::STRIP;
use crate::error::Result;
use crate::ir::{Attention, Batch, Graph, Op, PAGE_TOKENS, Segment};
use crate::memory::Arena;

const SPAN_PAGES: usize = 4;
const SPAN: usize = SPAN_PAGES * PAGE_TOKENS;

/// The queries (rows × heads of a group) that a tile aims for.
const TILE_QUERIES: usize = 48;

/// Tiles are cut to about this many products, which take some tens of microseconds.
const TILE_PRODUCTS: usize = 4 << 20;

/// Room for the partials of rows that are shared out between threads. Rows that don't fit are not shared out.
const PARTIAL_FLOATS: usize = 2 << 20;

/// Some rows of one segment against some spans of one KV head.
struct Tile {
    rows: Range<usize>,
    kv_head: usize,
    spans: Range<usize>,
    /// Where the row's partials start, if other tiles take its other spans.
    partials: Option<usize>,
}

pub struct AttentionScratch {
    /// For each RoPE: `[row][cosines, sines]`.
    turns: Vec<Vec<f32>>,
    /// Runs of rows that fall in one page.
    page_runs: Vec<Range<usize>>,
    tiles: Vec<Tile>,
    /// Each row that was shared out, and where its partials start: `[KV head][span][query head]`.
    merges: Vec<(usize, usize)>,
    partials: Arena<f32>,
    workspaces: Arena<f32>,
    workspace_len: usize,
}

impl AttentionScratch {
    pub fn new(graph: &Graph, threads: usize) -> Result<Self> {
        let geometries = graph.ops().filter_map(|op| match op {
            Op::Attention { attention, .. } => Some(Geometry::of(graph, attention)),
            _ => None,
        });
        let workspace_len = geometries.map(Geometry::workspace_len).max().unwrap_or(0);
        Ok(Self {
            turns: graph.ropes.iter().map(|rope| vec![0.0; graph.limits.rows * 2 * rope.frequencies.len()]).collect(),
            page_runs: Vec::with_capacity(graph.limits.rows),
            tiles: Vec::with_capacity(graph.limits.rows),
            merges: Vec::with_capacity(graph.limits.rows),
            partials: Arena::new(PARTIAL_FLOATS)?,
            workspaces: Arena::new(threads * workspace_len)?,
            workspace_len,
        })
    }

    /// Works out what all of a step's attention ops share.
    pub fn begin(&mut self, graph: &Graph, batch: &Batch) {
        for (rope, turns) in graph.ropes.iter().zip(&mut self.turns) {
            let half = rope.frequencies.len();
            for (position, turns) in batch.positions().zip(turns.chunks_mut(2 * half)) {
                for (index, [cosine, sine]) in rope.turns(position).enumerate() {
                    (turns[index], turns[half + index]) = (cosine, sine);
                }
            }
        }
        self.page_runs.clear();
        for segment in &batch.segments {
            let mut row = segment.rows.start;
            while row < segment.rows.end {
                let end = segment.rows.end.min(row + PAGE_TOKENS - segment.position_of(row) % PAGE_TOKENS);
                self.page_runs.push(row..end);
                row = end;
            }
        }
    }

    /// Cuts one op into tiles.
    pub fn plan(&mut self, graph: &Graph, attention: &Attention, batch: &Batch, threads: usize) {
        let geometry = Geometry::of(graph, attention);
        let Geometry { kv_heads, group, dim, .. } = geometry;
        self.tiles.clear();
        self.merges.clear();
        let mut partials = 0;
        for segment in &batch.segments {
            let spans = segment.end().div_ceil(SPAN);
            let row_products = 2 * group * dim * segment.end();
            let row_partials = kv_heads * spans * group * geometry.partial_len();
            // A lone row waits for memory, and takes as long as several would.
            let parts = (8 * row_products).div_ceil(TILE_PRODUCTS).next_multiple_of(threads).min(spans);
            if segment.rows.len() == 1 && parts > 1 && partials + row_partials <= PARTIAL_FLOATS {
                self.tiles.extend((0..parts * kv_heads).map(|index| Tile {
                    rows: segment.rows.clone(),
                    kv_head: index % kv_heads,
                    spans: even_part(spans, parts, index / kv_heads),
                    partials: Some(partials),
                }));
                self.merges.push((segment.rows.start, partials));
                partials += row_partials;
                continue;
            }
            let tile_rows = (TILE_PRODUCTS / row_products).clamp(8usize.div_ceil(group), geometry.tile_rows());
            for kv_head in 0..kv_heads {
                // The last rows see most, so they go first and the threads finish together.
                self.tiles.extend(segment.rows.clone().step_by(tile_rows).rev().map(|first| {
                    let rows = first..segment.rows.end.min(first + tile_rows);
                    let spans = 0..segment.visible(rows.end - 1, attention.causal).div_ceil(SPAN);
                    Tile { rows, kv_head, spans, partials: None }
                }));
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Geometry {
    kv_heads: usize,
    /// Query heads for each KV head.
    group: usize,
    dim: usize,
    /// Strips in a value.
    strips: usize,
}

impl Geometry {
    fn of(graph: &Graph, attention: &Attention) -> Self {
        let cache = graph[attention.cache];
        let (kv_heads, dim) = (cache.kv_heads, cache.head_dim);
        Self { kv_heads, group: attention.heads / kv_heads, dim, strips: dim.div_ceil(STRIP) }
    }

    fn tile_rows(self) -> usize {
        TILE_QUERIES.div_ceil(self.group)
    }

    /// A partial is a line that starts with the peak score and the total weight, then the weighted sum of values.
    fn partial_len(self) -> usize {
        LANES + self.strips * STRIP
    }

    fn workspace_len(self) -> usize {
        self.tile_rows() * self.group * (2 * self.strips * STRIP + SPAN + 2 * self.partial_len())
    }
}

/// One thread's memory for one tile.
struct Workspace<'a> {
    /// `[query][strips × 32]`, turned and scaled.
    queries: &'a mut [f32],
    /// `[page of the span][query]`: scores, then weights.
    weights: &'a mut [Sums],
    /// `[strip][query]`
    values: &'a mut [Sums],
    /// `[query]`: the partials of one span.
    span: &'a mut [f32],
    /// `[query]`: the partials of all spans so far.
    merged: &'a mut [f32],
}

pub struct AttentionOp<'a, S> {
    pub simd: S,
    pub graph: &'a Graph,
    pub pages: &'a Pages,
    /// Planned for this op.
    pub scratch: &'a AttentionScratch,
    pub attention: Attention,
    pub batch: &'a Batch,
    pub qkv: &'a [f32],
    pub output: &'a Arena<f32>,
}

impl<S: Simd> AttentionOp<'_, S> {
    pub fn run<T: CacheElement>(&self, stages: &mut Stages<'_>) -> std::result::Result<(), Paused> {
        let (scratch, geometry) = (self.scratch, Geometry::of(self.graph, &self.attention));
        stages.run(scratch.page_runs.len(), |run, thread| {
            self.simd.enter(
                #[inline(always)]
                || self.write_cache::<T>(geometry, scratch.page_runs[run].clone(), thread),
            );
        })?;
        stages.run(scratch.tiles.len(), |tile, thread| {
            self.simd.enter(
                #[inline(always)]
                || self.attend::<T>(geometry, &scratch.tiles[tile], thread),
            );
        })?;
        stages.run(scratch.merges.len(), |merge, thread| {
            self.simd.enter(
                #[inline(always)]
                || self.merge_row(geometry, scratch.merges[merge], thread),
            );
        })
    }

    #[inline(always)]
    fn workspace(&self, geometry: Geometry, queries: usize, thread: usize) -> Workspace<'_> {
        let len = self.scratch.workspace_len;
        // SAFETY: a thread index serves one tile at a time, and a tile asks once.
        let memory = unsafe { self.scratch.workspaces.part(thread * len, len) };
        let (queries_memory, memory) = memory.split_at_mut(queries * geometry.strips * STRIP);
        let (weights, memory) = memory.split_at_mut(queries * SPAN);
        let (values, memory) = memory.split_at_mut(queries * geometry.strips * STRIP);
        let (span, memory) = memory.split_at_mut(queries * geometry.partial_len());
        let merged = &mut memory[..queries * geometry.partial_len()];
        Workspace {
            queries: queries_memory,
            weights: cast_slice_mut(weights),
            values: cast_slice_mut(values),
            span,
            merged,
        }
    }

    /// Counts through the query heads, then the key heads, then the value heads.
    #[inline(always)]
    fn input_head(&self, geometry: Geometry, row: usize, head: usize) -> &[f32] {
        &self.qkv[(row * (self.attention.heads + 2 * geometry.kv_heads) + head) * geometry.dim..][..geometry.dim]
    }

    #[inline(always)]
    fn turned_head(&self, geometry: Geometry, row: usize, head: usize, output: &mut [f32]) {
        output.copy_from_slice(self.input_head(geometry, row, head));
        let Some(rope) = self.attention.rope else { return };
        let half = self.graph[rope].frequencies.len();
        let (cosines, sines) = self.scratch.turns[rope.index()][row * 2 * half..][..2 * half].split_at(half);
        let (xs, ys) = output[..2 * half].split_at_mut(half);
        for ((x, y), (cosine, sine)) in xs.iter_mut().zip(ys).zip(cosines.iter().zip(sines)) {
            (*x, *y) = (*x * cosine - *y * sine, *y * cosine + *x * sine);
        }
    }

    #[inline(always)]
    fn write_cache<T: CacheElement>(&self, geometry: Geometry, rows: Range<usize>, thread: usize) {
        let segment = self.batch.segment_of(rows.start);
        let page = self.batch.page_table(segment)[segment.position_of(rows.start) / PAGE_TOKENS];
        let key = &mut self.workspace(geometry, 1, thread).queries[..geometry.dim];
        for head in 0..geometry.kv_heads {
            for row in rows.clone() {
                self.turned_head(geometry, row, self.attention.heads + head, key);
                let value = self.input_head(geometry, row, self.attention.heads + geometry.kv_heads + head);
                let slot = segment.position_of(row) % PAGE_TOKENS;
                // SAFETY: in one step only one run of rows writes to a page, and this stage reads none.
                unsafe { self.pages.write::<S, T>(self.simd, (self.attention.cache, page, head), slot, key, value) };
            }
        }
    }

    #[inline(always)]
    fn attend<T: CacheElement>(&self, geometry: Geometry, tile: &Tile, thread: usize) {
        let Geometry { group, dim, strips, .. } = geometry;
        let segment = self.batch.segment_of(tile.rows.start);
        let mut space = self.workspace(geometry, tile.rows.len() * group, thread);
        for (index, query) in space.queries.chunks_mut(strips * STRIP).enumerate() {
            let (row, head) = (tile.rows.start + index / group, tile.kv_head * group + index % group);
            self.turned_head(geometry, row, head, &mut query[..dim]);
            for element in &mut query[..dim] {
                *element *= self.attention.scale;
            }
        }

        let len = geometry.partial_len();
        for span in tile.spans.clone() {
            self.attend_span::<T>(geometry, tile, segment, span, &mut space);
            if let Some(start) = tile.partials {
                let index = tile.kv_head * segment.end().div_ceil(SPAN) + span;
                // SAFETY: each span of each head has its own place, and belongs to one tile.
                unsafe { self.scratch.partials.part(start + index * group * len, group * len) }
                    .copy_from_slice(space.span);
                continue;
            }
            for (index, (merged, partial)) in space.merged.chunks_mut(len).zip(space.span.chunks(len)).enumerate() {
                if span * SPAN < segment.visible(tile.rows.start + index / group, self.attention.causal) {
                    merge(self.simd, merged, partial, span);
                }
            }
        }
        if tile.partials.is_none() {
            for (index, merged) in space.merged.chunks(len).enumerate() {
                self.write_output(
                    geometry,
                    tile.rows.start + index / group,
                    tile.kv_head * group + index % group,
                    merged,
                );
            }
        }
    }

    /// Leaves one partial for each query in `space.span`.
    #[inline(always)]
    fn attend_span<T: CacheElement>(
        &self,
        geometry: Geometry,
        tile: &Tile,
        segment: &Segment,
        span: usize,
        space: &mut Workspace<'_>,
    ) {
        let (simd, causal, queries) = (self.simd, self.attention.causal, tile.rows.len() * geometry.group);
        let tokens = SPAN.min(segment.visible(tile.rows.end - 1, causal) - span * SPAN);
        let pages = tokens.div_ceil(PAGE_TOKENS);
        let table = &self.batch.page_table(segment)[span * SPAN_PAGES..];
        let head =
            |page: usize| self.pages.head::<T>(self.attention.cache, table[page.min(table.len() - 1)], tile.kv_head);

        // The keys' pass fetches the values, and the values' pass fetches the next span's keys.
        let weights = &mut space.weights[..pages * queries];
        weights.fill([0.0; STRIP]);
        let inputs = Inputs { data: space.queries, stride: geometry.strips * STRIP };
        for (page, scores) in weights.chunks_mut(queries).enumerate() {
            let keys = head(page).keys;
            add_floats(simd, keys, inputs, scores, size_of_val(keys));
        }

        for (query, partial) in space.span.chunks_mut(geometry.partial_len()).enumerate() {
            let visible = segment.visible(tile.rows.start + query / geometry.group, causal).saturating_sub(span * SPAN);
            (partial[0], partial[1]) = exponentiate(simd, &mut weights[query..], queries, visible);
        }

        space.values.fill([0.0; STRIP]);
        for (page, weights) in weights.chunks(queries).enumerate() {
            let (values, next_keys) = (head(page).values, head(page + SPAN_PAGES).keys);
            let ahead = next_keys.as_ptr().addr().wrapping_sub(values.as_ptr().addr());
            let inputs = Inputs { data: cast_slice(weights), stride: STRIP };
            for (strip, sums) in values.iter().zip(space.values.chunks_mut(queries)) {
                add_floats(simd, &strip[..PAGE_TOKENS.min(tokens - page * PAGE_TOKENS)], inputs, sums, ahead);
            }
        }
        for (query, partial) in space.span.chunks_mut(geometry.partial_len()).enumerate() {
            for (strip, sums) in partial[LANES..].as_chunks_mut().0.iter_mut().enumerate() {
                *sums = space.values[strip * queries + query];
            }
        }
    }

    #[inline(always)]
    fn merge_row(&self, geometry: Geometry, (row, start): (usize, usize), thread: usize) {
        let (len, group) = (geometry.partial_len(), geometry.group);
        let spans = self.batch.segment_of(row).end().div_ceil(SPAN);
        let merged = self.workspace(geometry, 1, thread).merged;
        for head in 0..self.attention.heads {
            for span in 0..spans {
                let index = (head / group * spans + span) * group + head % group;
                merge(self.simd, merged, &self.scratch.partials[start + index * len..][..len], span);
            }
            self.write_output(geometry, row, head, merged);
        }
    }

    #[inline(always)]
    fn write_output(&self, geometry: Geometry, row: usize, head: usize, merged: &[f32]) {
        // SAFETY: each head of each row is finished by one tile, and nothing reads the output in this op.
        let output = unsafe { self.output.part((row * self.attention.heads + head) * geometry.dim, geometry.dim) };
        let inverse = merged[1].recip();
        for (output, sum) in output.iter_mut().zip(&merged[LANES..]) {
            *output = sum * inverse;
        }
    }
}

/// Turns one query's scores, which are `stride` apart, into weights: e^(score − peak) for the first `visible`, and 0
/// for the rest. Returns the peak and the total weight.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [Sums], stride: usize, visible: usize) -> (f32, f32) {
    let mut peaks = simd.splat(f32::MIN);
    for (page, scores) in scores.iter_mut().step_by(stride).enumerate() {
        if let Some(hidden) = scores.get_mut(visible.saturating_sub(page * PAGE_TOKENS)..) {
            hidden.fill(f32::NEG_INFINITY);
        }
        for scores in scores.as_chunks().0 {
            peaks = simd.max(peaks, simd.load(scores));
        }
    }
    let peak = simd.reduce_max(peaks);
    let mut totals = simd.splat(0.0);
    for scores in scores.iter_mut().step_by(stride) {
        for scores in scores.as_chunks_mut().0 {
            let weights = exp(simd, simd.sub(simd.load(scores), simd.splat(peak)));
            totals = simd.add(totals, weights);
            *scores = simd.to_array(weights);
        }
    }
    (peak, simd.reduce_sum(totals))
}

/// Folds the partial of `span` into that of the spans before it.
#[inline(always)]
fn merge<S: Simd>(simd: S, merged: &mut [f32], partial: &[f32], span: usize) {
    if span == 0 {
        return merged.copy_from_slice(partial);
    }
    let shrink = simd.to_array(exp(simd, simd.splat(-(merged[0] - partial[0]).abs())))[0];
    let (peak, old_share, new_share) =
        if partial[0] > merged[0] { (partial[0], shrink, 1.0) } else { (merged[0], 1.0, shrink) };
    (merged[0], merged[1]) = (peak, merged[1] * old_share + partial[1] * new_share);
    for (sum, new) in merged[LANES..].as_chunks_mut().0.iter_mut().zip(partial[LANES..].as_chunks().0) {
        let old = simd.mul(simd.load(sum), simd.splat(old_share));
        *sum = simd.to_array(simd.mul_add(simd.load(new), simd.splat(new_share), old));
    }
}
