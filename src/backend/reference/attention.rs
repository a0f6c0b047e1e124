//! The attention op.

use half::f16;

use super::math::{Row, dot, rms_norm, sigmoid, softmax};
use super::stores::Stores;
use crate::ir::{Attention, Batch, Graph, PAGE_TOKENS, Part};
use crate::options::Kv;

pub fn attend(graph: &Graph, attention: Attention, mut qkv: Vec<Row>, batch: &Batch, stores: &mut Stores) -> Vec<Row> {
    let (cache, part) = (graph[attention.cache], Part::Cache(attention.cache));
    let (heads, kv_heads, dim) = (attention.heads, cache.kv_heads, cache.head_dim);
    let token_len = 2 * kv_heads * dim;
    // The page and the offset of a position in the sequence of a row.
    let place = |row: usize, position: usize| {
        let table = batch.page_table(batch.segment_of(row), cache.store);
        (table[position / PAGE_TOKENS], position % PAGE_TOKENS * token_len)
    };

    for (row, values) in qkv.iter_mut().enumerate() {
        for (index, head) in values.chunks_mut(dim).take(heads + kv_heads).enumerate() {
            if let Some(norm) = attention.head_norm {
                let gain = &graph[norm.gain][if index < heads { 0 } else { dim }..];
                head.copy_from_slice(&rms_norm(head, gain, norm.epsilon));
            }
            let Some(rope) = attention.rope.map(|rope| &graph[rope]) else { continue };
            let half = rope.frequencies.len();
            for (i, [cosine, sine]) in batch.turns(rope, row).enumerate() {
                let (x, y) = (head[i], head[i + half]);
                (head[i], head[i + half]) = (x * cosine - y * sine, y * cosine + x * sine);
            }
        }
        let (page, offset) = place(row, batch.segment_of(row).position_of(row));
        for (stored, &value) in
            stores.page_mut(part, page)[offset..][..token_len].iter_mut().zip(&values[heads * dim..])
        {
            *stored = match graph.kv {
                Kv::F32 => value,
                Kv::F16 => f16::from_f32(value).clamp(f16::MIN, f16::MAX).to_f32(),
            };
        }
    }

    let attend_head = |row: usize, head: usize| {
        let cached = |position: usize, head: usize| {
            let (page, offset) = place(row, position);
            &stores.page(part, page)[offset + head * dim..][..dim]
        };
        let (segment, query, kv_head) =
            (batch.segment_of(row), &qkv[row][head * dim..][..dim], head / (heads / kv_heads));
        let score = |position: usize| {
            let bias =
                attention.bias.map(|bias| graph[bias.table][bias.index(head, segment.position_of(row), position)]);
            dot(query, cached(position, kv_head)) * f64::from(attention.scale) + f64::from(bias.unwrap_or(0.0))
        };
        let scores: Vec<f64> = attention.visible(segment, row).map(score).collect();
        let mut output = vec![0.0; dim];
        for (position, weight) in attention.visible(segment, row).zip(softmax(&scores)) {
            for (sum, &value) in output.iter_mut().zip(cached(position, kv_heads + kv_head)) {
                *sum += weight * f64::from(value);
            }
        }
        if attention.gated {
            for (sum, &gate) in output.iter_mut().zip(&qkv[row][(heads + head) * dim + token_len..]) {
                *sum *= sigmoid(f64::from(gate));
            }
        }
        output.into_iter().map(|sum| sum as f32)
    };
    (0..qkv.len()).map(|row| (0..heads).flat_map(|head| attend_head(row, head)).collect()).collect()
}
