//! The ops that carry a state from token to token. They read one page of state, and write another.
//!
//! A token takes the same arithmetic wherever its step begins, so chunking changes no bit.

use std::ops::Range;

use super::isa::{LANES, Simd};
use super::math::{activate, load_some, rms_normalize, store_some, sum_of_products};
use super::pages::{Lanes, Pages};
use super::stages::{Paused, Stages, even_part};
use crate::ir::{Activation, Batch, Convolution, ConvolutionForm, DeltaRule, Graph, Op, Segment};
use crate::memory::{Arena, Shared};

/// A tile's weights and recent inputs stay in the first cache, and a lone row still has work for several threads.
const CONVOLVED_BANDS: usize = 32;
const CONVOLVED_ROWS: usize = 32;

pub struct ConvolveOp<'a, S> {
    pub simd: S,
    pub graph: &'a Graph,
    pub pages: &'a Pages,
    pub convolution: Convolution,
    pub batch: &'a Batch,
    pub input: &'a [f32],
    pub input_width: usize,
    pub output: Shared<'a, f32>,
}

impl<S: Simd> ConvolveOp<'_, S> {
    pub fn run(&self, stages: &mut Stages<'_>) -> Result<(), Paused> {
        let (rows, bands) = (self.batch.tokens.len(), self.convolution.channels.div_ceil(LANES));
        let parts = bands.div_ceil(CONVOLVED_BANDS);
        stages.run(rows.div_ceil(CONVOLVED_ROWS) * parts, |tile, _| {
            let first_row = tile / parts * CONVOLVED_ROWS;
            self.simd.enter(
                #[inline(always)]
                || {
                    for row in first_row..rows.min(first_row + CONVOLVED_ROWS) {
                        self.convolve(row, even_part(bands, parts, tile % parts));
                    }
                },
            );
        })
    }

    /// Calls `visit` with each of `bands`, counted from the first, of the input from `age` tokens before `row`.
    #[inline(always)]
    fn for_past(
        &self,
        segment: &Segment,
        (row, age): (usize, usize),
        bands: &Range<usize>,
        mut visit: impl FnMut(usize, S::Floats),
    ) {
        let Convolution { state, channels, taps, form, .. } = self.convolution;
        let (simd, offset) = (self.simd, row - segment.rows.start);
        if age > offset {
            let kept = segment.state().from.map(|from| self.pages.bands(state, from, bands.clone()));
            for band in 0..bands.len() {
                let place = band * (taps - 1) + taps - 1 + offset - age;
                visit(band, simd.load(kept.map_or(&[0.0; LANES], |kept| &kept[place])));
            }
            return;
        }
        let (input, cols) = (&self.input[(row - age) * self.input_width..], self.cols(bands));
        for (band, values) in input[cols.clone()].chunks(LANES).enumerate() {
            let mut values = load_some(simd, values);
            if form == ConvolutionForm::Gated {
                values = simd.mul(values, load_some(simd, &input[2 * channels..][cols.start + band * LANES..cols.end]));
            }
            visit(band, values);
        }
    }

    #[inline(always)]
    fn cols(&self, bands: &Range<usize>) -> Range<usize> {
        bands.start * LANES..self.convolution.channels.min(bands.end * LANES)
    }

    #[inline(always)]
    fn convolve(&self, row: usize, bands: Range<usize>) {
        let Convolution { state, channels, taps, weights, form } = self.convolution;
        let (simd, segment, cols) = (self.simd, self.batch.segment_of(row), self.cols(&bands));
        let weights_of = |tap: usize| &self.graph[weights][tap * channels..][cols.clone()];
        let mut sums = [simd.splat(0.0); CONVOLVED_BANDS];
        for (sum, biases) in sums.iter_mut().zip(weights_of(taps).chunks(LANES)) {
            *sum = load_some(simd, biases);
        }
        for tap in 0..taps {
            let weights = weights_of(tap);
            self.for_past(
                segment,
                (row, taps - 1 - tap),
                &bands,
                #[inline(always)]
                |band, past| sums[band] = simd.mul_add(load_some(simd, &weights[band * LANES..]), past, sums[band]),
            );
        }

        // SAFETY: these bands of this row belong to one tile.
        let output = unsafe { self.output.part(row * channels + cols.start, cols.len()) };
        for (band, output) in output.chunks_mut(LANES).enumerate() {
            // The next row is too far on for the CPU to guess.
            let input = row * self.input_width + cols.start + band * LANES;
            simd.prefetch(self.input.as_ptr().wrapping_add(input + self.input_width).cast());
            simd.prefetch(output.as_ptr().wrapping_add(channels).cast());
            let result = match form {
                ConvolutionForm::Silu => activate(simd, Activation::Silu, sums[band]),
                ConvolutionForm::Gated => {
                    simd.mul(sums[band], load_some(simd, &self.input[input + channels..][..output.len()]))
                }
            };
            store_some(simd.to_array(result), output);
        }

        if row + 1 == segment.rows.end {
            // SAFETY: only the tile with these bands of the segment's last row touches those of its new state.
            let kept = unsafe { self.pages.bands_mut(state, segment.state().to, bands.clone()) };
            for age in 0..taps - 1 {
                self.for_past(
                    segment,
                    (row, age),
                    &bands,
                    #[inline(always)]
                    |band, past| kept[(band + 1) * (taps - 1) - 1 - age] = simd.to_array(past),
                );
            }
        }
    }
}

/// What a row's prepared form holds: each key head's unit query and key, each one's product of the two, and each value
/// head's decay and write strength.
fn prepared_len(rule: &DeltaRule) -> usize {
    // An odd number of cache lines, so that a head's rows don't compete for the same cache sets.
    ((rule.key_heads * (2 * rule.key_dim + 1) + 2 * rule.value_heads).div_ceil(LANES) | 1) * LANES
}

pub fn scratch_len(graph: &Graph) -> usize {
    let lens = graph.ops().map(|op| if let Op::DeltaRule { rule, .. } = op { prepared_len(rule) } else { 0 });
    graph.max_rows * lens.max().unwrap_or(0)
}

/// One token as one value head sees it.
#[derive(Clone, Copy)]
struct Prepared<'a> {
    query: &'a [f32],
    key: &'a [f32],
    query_dot_key: f32,
    decay: f32,
    strength: f32,
}

pub struct DeltaRuleOp<'a, S> {
    pub simd: S,
    pub graph: &'a Graph,
    pub pages: &'a Pages,
    pub scratch: &'a Arena<f32>,
    pub rule: DeltaRule,
    pub batch: &'a Batch,
    pub qkv: &'a [f32],
    pub gates: &'a [f32],
    pub gates_width: usize,
    pub output: Shared<'a, f32>,
}

impl<S: Simd> DeltaRuleOp<'_, S> {
    pub fn run(&self, stages: &mut Stages<'_>) -> Result<(), Paused> {
        let (rows, segments) = (self.batch.tokens.len(), &self.batch.segments);
        stages.run_rows(rows, |rows, _| {
            self.simd.enter(
                #[inline(always)]
                || self.prepare(rows),
            );
        })?;

        // A tile is a whole head while decoding, and one band of it when there are many rows.
        let (heads, bands) = (self.rule.value_heads, self.rule.value_dim.div_ceil(LANES));
        let tile_bands = if rows > 16 * segments.len() { 1 } else { bands };
        let segment_tiles = heads * bands / tile_bands;
        stages.run(segments.len() * segment_tiles, |tile, _| {
            let first = tile % segment_tiles * tile_bands;
            self.simd.enter(
                #[inline(always)]
                || {
                    for band in first..first + tile_bands {
                        self.scan(&segments[tile / segment_tiles], band);
                    }
                },
            );
        })?;

        stages.run_rows(rows, |rows, _| {
            self.simd.enter(
                #[inline(always)]
                || self.gate(rows),
            );
        })
    }

    #[inline(always)]
    fn gates_of(&self, row: usize) -> &[f32] {
        &self.gates[(row + 1) * self.gates_width - self.rule.gates_width()..][..self.rule.gates_width()]
    }

    #[inline(always)]
    fn prepare(&self, rows: Range<usize>) {
        let DeltaRule { key_heads, value_heads, key_dim, .. } = self.rule;
        let (simd, len) = (self.simd, prepared_len(&self.rule));
        let (rates, offsets) = self.graph[self.rule.decay].split_at(value_heads);
        for row in rows {
            // SAFETY: in this stage only the tile that owns a row touches that row's scratch.
            let (units, scalars) = unsafe { self.scratch.part(row * len, len) }.split_at_mut(2 * key_heads * key_dim);
            let heads = self.qkv[row * self.rule.qkv_width()..].chunks(key_dim);
            for (index, (unit, head)) in units.chunks_mut(key_dim).zip(heads).enumerate() {
                let squares = sum_of_products(simd, head, head) + DeltaRule::LENGTH_EPSILON;
                let scale = if index < key_heads { squares * key_dim as f32 } else { squares }.sqrt().recip();
                for (unit, value) in unit.iter_mut().zip(head) {
                    *unit = value * scale;
                }
            }
            for head in 0..key_heads {
                let (query, key) = (&units[head * key_dim..][..key_dim], &units[(key_heads + head) * key_dim..]);
                scalars[head] = sum_of_products(simd, query, &key[..key_dim]);
            }
            let (strengths, times) = self.gates_of(row)[self.rule.output_width()..].split_at(value_heads);
            for head in 0..value_heads {
                let time = times[head] + offsets[head];
                scalars[key_heads + 2 * head] = (rates[head] * (time.max(0.0) + (-time.abs()).exp().ln_1p())).exp();
                scalars[key_heads + 2 * head + 1] = (1.0 + (-strengths[head]).exp()).recip();
            }
        }
    }

    #[inline(always)]
    fn prepared(&self, row: usize, head: usize) -> Prepared<'_> {
        let DeltaRule { key_heads, value_heads, key_dim, .. } = self.rule;
        let (units, scalars) = self.scratch[row * prepared_len(&self.rule)..].split_at(2 * key_heads * key_dim);
        let key_head = head / (value_heads / key_heads);
        Prepared {
            query: &units[key_head * key_dim..][..key_dim],
            key: &units[(key_heads + key_head) * key_dim..][..key_dim],
            query_dot_key: scalars[key_head],
            decay: scalars[key_heads + 2 * head],
            strength: scalars[key_heads + 2 * head + 1],
        }
    }

    /// Takes 16 columns of one head's state through a segment. Each pass over them applies one token's update, and
    /// multiplies the result by the next token's key and query.
    #[inline(always)]
    fn scan(&self, segment: &Segment, band: usize) {
        let (simd, rule, bands) = (self.simd, &self.rule, self.rule.value_dim.div_ceil(LANES));
        let (head, first_col) = (band / bands, band % bands * LANES);
        let (col, cols) = (head * rule.value_dim + first_col, LANES.min(rule.value_dim - first_col));
        // SAFETY: each band of each segment belongs to one tile.
        let state = unsafe { self.pages.bands_mut(rule.state, segment.state().to, band..band + 1) };

        let mut token = self.prepared(segment.rows.start, head);
        let mut products = [simd.splat(0.0); 2];
        if let Some(from) = segment.state().from {
            let old = self.pages.bands(rule.state, from, band..band + 1);
            for ((new, old), (&key, &query)) in state.iter_mut().zip(old).zip(token.key.iter().zip(token.query)) {
                simd.prefetch_stream(old.as_ptr().cast::<u8>().wrapping_add(size_of_val(old) * rule.key_dim));
                products = project(simd, simd.load(old), key, query, products);
                *new = *old;
            }
        } else {
            state.fill([0.0; LANES]);
        }

        for row in segment.rows.clone() {
            let value = load_some(simd, &self.qkv[(row + 1) * rule.qkv_width() - rule.output_width() + col..][..cols]);
            let decay = simd.splat(token.decay);
            let change = simd.mul(simd.sub(value, simd.mul(products[0], decay)), simd.splat(token.strength));
            let recalled = simd.mul_add(change, simd.splat(token.query_dot_key), simd.mul(products[1], decay));
            // SAFETY: these columns of the segment's rows belong to this band.
            store_some(simd.to_array(recalled), unsafe { self.output.part(row * rule.output_width() + col, cols) });

            let next = self.prepared((row + 1).min(segment.rows.end - 1), head);
            products = update(simd, state, token, change, next);
            token = next;
        }
    }

    #[inline(always)]
    fn gate(&self, rows: Range<usize>) {
        let (simd, norm, width) = (self.simd, self.rule.norm, self.rule.output_width());
        for row in rows {
            // SAFETY: each row belongs to one tile.
            let output = unsafe { self.output.part(row * width, width) };
            for head in output.chunks_mut(self.rule.value_dim) {
                rms_normalize(simd, head, &self.graph[norm.gain], norm.epsilon);
            }
            for (output, gates) in output.chunks_mut(LANES).zip(self.gates_of(row)[..width].chunks(LANES)) {
                let gates = activate(simd, Activation::Silu, load_some(simd, gates));
                store_some(simd.to_array(simd.mul(load_some(simd, output), gates)), output);
            }
        }
    }
}

/// Adds one row of a state to its products with a key and with a query.
#[inline(always)]
fn project<S: Simd>(simd: S, row: S::Floats, key: f32, query: f32, products: [S::Floats; 2]) -> [S::Floats; 2] {
    [simd.mul_add(row, simd.splat(key), products[0]), simd.mul_add(row, simd.splat(query), products[1])]
}

#[inline(always)]
fn update<S: Simd>(
    simd: S,
    state: &mut [Lanes],
    token: Prepared<'_>,
    change: S::Floats,
    next: Prepared<'_>,
) -> [S::Floats; 2] {
    let (decay, mut products) = (simd.splat(token.decay), [simd.splat(0.0); 2]);
    for ((row, &key), (&next_key, &next_query)) in state.iter_mut().zip(token.key).zip(next.key.iter().zip(next.query))
    {
        let new = simd.mul_add(change, simd.splat(key), simd.mul(simd.load(row), decay));
        *row = simd.to_array(new);
        products = project(simd, new, next_key, next_query, products);
    }
    products
}
