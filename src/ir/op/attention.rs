//! The ops that look at a cache of earlier tokens.

use std::ops::Range;

use super::Norm;
use crate::ir::{Cache, CacheId, Graph, RopeId, Segment, Store, VectorId};

/// Rotates queries and keys, writes keys and values to the cache, and attends over what the cache holds.
#[derive(Debug, Clone, Copy)]
pub struct Attention {
    pub cache: CacheId,
    /// An earlier op has written the cache, so the input has only queries, and may have a row only for each output.
    pub is_shared: bool,
    /// Query heads: a multiple of the cache's heads.
    pub heads: usize,
    pub rope: Option<RopeId>,
    /// Multiplies the scores.
    pub scale: f32,
    pub query_growth: Option<QueryGrowth>,
    /// A token sees those up to itself. Otherwise it sees its whole segment, or if the cache is shared its whole source.
    pub causal: bool,
    /// A token sees only those that are fewer than this many places away.
    pub window: Option<usize>,
    /// An RMS norm of each query and key, before it is rotated. The gain is the queries' and then any keys'.
    pub head_norm: Option<Norm>,
    /// Each value goes through the head norm too, but with no gain.
    pub norms_values: bool,
    pub gate: Option<OutputGate>,
    pub bias: Option<ScoreBias>,
    /// For each head, one more score in the softmax, whose value is zero.
    pub sinks: Option<VectorId>,
}

/// The output is multiplied by the sigmoids of gates, which end each row of the input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OutputGate {
    EachElement,
    EachHead,
}

/// Multiplies a query by 1 + `rate` × ln(1 + ⌊position / `period`⌋).
#[derive(Debug, Clone, Copy)]
pub struct QueryGrowth {
    pub rate: f32,
    pub period: usize,
}

/// Added to the scores. A distance is the key's position less the query's.
#[derive(Debug, Clone, Copy)]
pub enum ScoreBias {
    /// `[head][distance + reach]`. Farther keys get the nearest entry.
    Table { entries: VectorId, reach: usize },
    /// ALiBi: the distance times each head's slope.
    Slopes(VectorId),
}

/// Causal attention in which all heads share one entry for each token: a normed latent vector, and then a rotated key.
/// The whole entry is the key, and the latent vector is the value.
///
/// An entry is cached once: its first half in the place of a key, and the rest in that of a value.
#[derive(Debug, Clone, Copy)]
pub struct LatentAttention {
    pub cache: CacheId,
    pub heads: usize,
    pub latent_dim: usize,
    /// Rotates all of an entry but its latent vector.
    pub rope: RopeId,
    pub rotated_dim: usize,
    /// An RMS norm of the latent vector.
    pub norm: Norm,
    pub scale: f32,
}

impl Attention {
    /// Causal attention over the whole sequence, with nothing added.
    pub fn new(cache: CacheId, heads: usize, scale: f32) -> Self {
        Self {
            cache,
            is_shared: false,
            heads,
            rope: None,
            scale,
            query_growth: None,
            causal: true,
            window: None,
            head_norm: None,
            norms_values: false,
            gate: None,
            bias: None,
            sinks: None,
        }
    }

    /// Whether it attends over its segment's source: another sequence, such as an encoder's, in [`Store::Source`].
    #[inline(always)]
    pub fn is_cross(&self) -> bool {
        self.is_shared && !self.causal
    }

    /// The column of the input at which the heads end, and any gates begin.
    pub fn first_gate(&self, cache: Cache) -> usize {
        (self.heads + if self.is_shared { 0 } else { 2 * cache.kv_heads }) * cache.head_dim
    }

    pub fn input_width(&self, cache: Cache) -> usize {
        self.first_gate(cache)
            + match self.gate {
                None => 0,
                Some(OutputGate::EachElement) => self.heads * cache.head_dim,
                Some(OutputGate::EachHead) => self.heads,
            }
    }

    /// What the scores of the query at `position` are multiplied by.
    #[inline(always)]
    pub fn scale_at(&self, position: usize) -> f32 {
        let Some(QueryGrowth { rate, period }) = self.query_growth else { return self.scale };
        self.scale * (1.0 + rate * ((1 + position / period) as f32).ln())
    }

    /// The positions that `row` attends to.
    pub fn visible(&self, segment: &Segment, row: usize) -> Range<usize> {
        if self.is_cross() {
            return 0..segment.source_len;
        }
        let position = segment.position_of(row);
        let window = self.window.unwrap_or(usize::MAX);
        let end = if self.causal { position + 1 } else { segment.end().min(position.saturating_add(window)) };
        (position + 1).saturating_sub(window)..end
    }

    #[inline(always)]
    pub fn visible_to_any(&self, segment: &Segment, rows: &Range<usize>) -> Range<usize> {
        self.visible(segment, rows.start).start..self.visible(segment, rows.end - 1).end
    }
}

impl ScoreBias {
    pub fn vector(self) -> VectorId {
        let (Self::Table { entries: vector, .. } | Self::Slopes(vector)) = self;
        vector
    }

    /// Writes the biases of the keys from `first_key` on.
    #[inline(always)]
    pub fn write(self, graph: &Graph, head: usize, query: usize, first_key: usize, biases: &mut [f32]) {
        let distances = (first_key as i32 - query as i32..).zip(biases);
        match self {
            Self::Table { entries, reach } => {
                let entries = &graph[entries][head * (2 * reach + 1)..][..=2 * reach];
                for (distance, bias) in distances {
                    *bias = entries[(distance + reach as i32).clamp(0, 2 * reach as i32) as usize];
                }
            }
            Self::Slopes(slopes) => {
                let slope = graph[slopes][head];
                for (distance, bias) in distances {
                    *bias = slope * distance as f32;
                }
            }
        }
    }
}

impl LatentAttention {
    pub fn cache_for(entry_dim: usize) -> Cache {
        Cache { kv_heads: 1, head_dim: entry_dim.div_ceil(2), store: Store::Full }
    }

    pub fn entry_dim(&self) -> usize {
        self.latent_dim + self.rotated_dim
    }
}
