//! The attention ops.

use bytemuck::{cast_slice, cast_slice_mut};

use super::math::{Row, dot, rms_norm, sigmoid, softmax};
use super::stores::Stores;
use crate::ir::{
    Attention, Batch, CacheId, Graph, LatentAttention, OutputGate, PAGE_TOKENS, PageId, Part, Rope, Rows, ScoreBias,
    Segment, Store,
};

fn rotate(head: &mut [f32], rope: &Rope, batch: &Batch, row: usize) {
    let half = rope.distance;
    for (i, [cosine, sine]) in batch.rotations(rope, row).enumerate() {
        let x = head[i];
        let y = head[i + half];
        head[i] = x * cosine - y * sine;
        head[i + half] = y * cosine + x * sine;
    }
}

/// The page and the first byte of a position in a segment's sequence.
fn place(graph: &Graph, cache: CacheId, batch: &Batch, segment: &Segment, position: usize) -> (PageId, usize) {
    let cache = graph[cache];
    let page = batch.page_table(segment, cache.store)[position / PAGE_TOKENS];
    (page, position % PAGE_TOKENS * 2 * cache.kv_heads * graph.kv.head_bytes(cache.head_dim))
}

/// Each row has its key heads from the column `first_key` on, and then its value heads.
pub fn write_cache(graph: &Graph, cache: CacheId, rows: &[Row], first_key: usize, batch: &Batch, stores: &mut Stores) {
    let dim = graph[cache].head_dim;
    for segment in &batch.segments {
        for position in segment.written() {
            let (page, offset) = place(graph, cache, batch, segment, position);
            let heads = rows[batch.row_at(segment, position)][first_key..].chunks(dim).take(2 * graph[cache].kv_heads);
            let stored = &mut cast_slice_mut(stores.page_mut(Part::Cache(cache), page))[offset..];
            for (head, stored) in heads.zip(stored.chunks_mut(graph.kv.head_bytes(dim))) {
                graph.kv.encode(head, stored);
            }
        }
    }
}

/// `kind` is that of the rows of `qkv`.
pub fn attend(
    graph: &Graph,
    attention: Attention,
    kind: Rows,
    mut qkv: Vec<Row>,
    batch: &Batch,
    stores: &mut Stores,
) -> Vec<Row> {
    let cache = graph[attention.cache];
    let part = Part::Cache(attention.cache);
    let heads = attention.heads;
    let kv_heads = cache.kv_heads;
    let dim = cache.head_dim;
    let token_len = 2 * kv_heads * dim;
    let head_bytes = graph.kv.head_bytes(dim);

    for (row, values) in qkv.iter_mut().enumerate() {
        for (index, head) in values[..attention.first_gate(cache)].chunks_mut(dim).enumerate() {
            let is_value = index >= heads + kv_heads;
            if let Some(norm) = attention.head_norm.filter(|_| !is_value || attention.norms_values) {
                let gain =
                    if is_value { &vec![1.0; dim] } else { &graph[norm.gain][if index < heads { 0 } else { dim }..] };
                head.copy_from_slice(&rms_norm(head, gain, norm.epsilon));
            }
            if let Some(rope) = attention.rope.filter(|_| !is_value) {
                rotate(head, &graph[rope], batch, batch.token_row(kind, row));
            }
        }
    }
    if !attention.is_shared {
        write_cache(graph, attention.cache, &qkv, heads * dim, batch, stores);
    }

    // The first position that a segment sees, and the keys and values from there on.
    let read_back = |segment: &Segment| {
        let seen = attention.visible_to_any(segment, &segment.rows);
        let first = seen.start;
        let mut decoded = vec![0.0; seen.len() * token_len];
        for (position, token) in (first..).zip(decoded.chunks_mut(token_len)) {
            let (page, offset) = place(graph, attention.cache, batch, segment, position);
            let stored = cast_slice(stores.page(part, page))[offset..].chunks(head_bytes);
            token.chunks_mut(dim).zip(stored).for_each(|(head, stored)| graph.kv.decode(stored, head));
        }
        (first, decoded)
    };
    let attend_head = |input: &Row, row: usize, head: usize, (first, decoded): &(usize, Vec<f32>)| {
        let cached = |position: usize, head: usize| &decoded[(position - first) * token_len + head * dim..][..dim];
        let segment = batch.segment_of(row);
        let query = &input[head * dim..][..dim];
        let kv_head = head / (heads / kv_heads);
        let score = |position: usize| {
            let distance = position as isize - segment.position_of(row) as isize;
            let bias = attention.bias.map(|bias| match bias {
                ScoreBias::Table { entries, reach } => {
                    graph[entries][head * (2 * reach + 1) + reach.saturating_add_signed(distance).min(2 * reach)]
                }
                ScoreBias::Slopes(slopes) => graph[slopes][head] * distance as f32,
            });
            dot(query, cached(position, kv_head)) * f64::from(attention.scale_at(segment.position_of(row)))
                + f64::from(bias.unwrap_or(0.0))
        };
        let sink = attention.sinks.map(|sinks| f64::from(graph[sinks][head]));
        let scores: Vec<f64> = attention.visible(segment, row).map(score).chain(sink).collect();
        let mut output = vec![0.0; dim];
        for (position, weight) in attention.visible(segment, row).zip(softmax(&scores)) {
            for (sum, &value) in output.iter_mut().zip(cached(position, kv_heads + kv_head)) {
                *sum += weight * f64::from(value);
            }
        }
        let gates = &input[attention.first_gate(cache)..];
        for (element, sum) in output.iter_mut().enumerate() {
            *sum *= match attention.gate {
                None => 1.0,
                Some(OutputGate::EachElement) => sigmoid(f64::from(gates[head * dim + element])),
                Some(OutputGate::EachHead) => sigmoid(f64::from(gates[head])),
            };
        }
        output.into_iter().map(|sum| sum as f32)
    };
    let seen: Vec<_> = batch.segments.iter().map(read_back).collect();
    let mut outputs = Vec::new();
    for (index, input) in qkv.iter().enumerate() {
        let row = batch.token_row(kind, index);
        let segment =
            batch.segments.iter().position(|segment| segment.rows.contains(&row)).expect("they cover the rows");
        outputs.push((0..heads).flat_map(|head| attend_head(input, row, head, &seen[segment])).collect());
    }
    outputs
}

pub fn attend_to_latents(
    graph: &Graph,
    attention: LatentAttention,
    [queries, rotated, entries]: [&[Row]; 3],
    batch: &Batch,
    stores: &mut Stores,
) -> Vec<Row> {
    let LatentAttention { cache, latent_dim, rotated_dim, norm, .. } = attention;
    let part = Part::Cache(cache);
    let half = graph[cache].head_dim;
    let half_bytes = graph.kv.head_bytes(half);
    let joined = |latent: &[f32], rest: &[f32], row: usize| {
        let mut whole = [latent, rest].concat();
        rotate(&mut whole[latent_dim..], &graph[attention.rope], batch, row);
        whole.resize(2 * half, 0.0);
        whole
    };
    let place = |segment: &Segment, position: usize| {
        (batch.page_table(segment, Store::Full)[position / PAGE_TOKENS], position % PAGE_TOKENS * 2 * half_bytes)
    };

    let mut outputs = Vec::new();
    for segment in &batch.segments {
        for position in segment.written() {
            let row = batch.row_at(segment, position);
            let (page, offset) = place(segment, position);
            let (latent, key) = entries[row].split_at(latent_dim);
            let entry = joined(&rms_norm(latent, &graph[norm.gain], norm.epsilon), key, row);
            let stored = cast_slice_mut(stores.page_mut(part, page))[offset..].chunks_mut(half_bytes);
            entry.chunks(half).zip(stored).for_each(|(half, stored)| graph.kv.encode(half, stored));
        }
        let mut cached = vec![vec![0.0; 2 * half]; segment.end()];
        for (position, entry) in cached.iter_mut().enumerate() {
            let (page, offset) = place(segment, position);
            let stored = cast_slice(stores.page(part, page))[offset..].chunks(half_bytes);
            entry.chunks_mut(half).zip(stored).for_each(|(half, stored)| graph.kv.decode(stored, half));
        }
        for row in segment.rows.clone() {
            let seen = &cached[..=segment.position_of(row)];
            let mut output = Row::new();
            for (latent, rest) in queries[row].chunks(latent_dim).zip(rotated[row].chunks(rotated_dim)) {
                let query = joined(latent, rest, row);
                let scores = Vec::from_iter(seen.iter().map(|entry| dot(&query, entry) * f64::from(attention.scale)));
                let weights = softmax(&scores);
                let terms = |col: usize| seen.iter().zip(&weights).map(move |(entry, by)| f64::from(entry[col]) * by);
                output.extend((0..latent_dim).map(|col| terms(col).sum::<f64>() as f32));
            }
            outputs.push(output);
        }
    }
    outputs
}
