//! The attention op, with all that it can have.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use super::mixers::{assert_matches, assert_matches_in_codes, four_steps, lengths};
use crate::backend::Device;
use crate::backend::reference::Reference;
use crate::ir::*;
use crate::options::Kv;
use crate::quant::Format;

on_each_device! {
    attention: 150, 12, PORTABLE;
    rounded_attention: 10, 6, BOTH_KERNELS;
    quantized_attention: 40, 4, PORTABLE;
    wide_attention: 4, 3, BOTH_KERNELS;
    shared_attention: 24, 8, BOTH_KERNELS;
}

fn attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_attention_cases(cases, &[Kv::F32, Kv::F16], true, |model, batches, store| {
        let tolerance = if model.graph.kv == Kv::F16 { F16_TOLERANCE } else { F32_TOLERANCE };
        assert_matches(model, devices, batches, store, tolerance);
    });
}

/// Cooperative matrices come into play only here.
fn rounded_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_attention_cases(cases, &[Kv::F16], false, |model, batches, _| {
        model.assert_matches_reference(devices, batches, F16_TOLERANCE);
    });
}

/// At depth a GPU lets some of many heads read their KV head together.
#[test]
fn attention_of_many_heads() {
    let heads = (Just(8), 2..5usize, select(&[16, 40][..]), 0..3usize);
    for_attention_shapes(3, (heads, Just(vec![270])), &[Kv::F32], true, |model, batches, _| {
        model.assert_matches_reference(&[cpus(3), small_gpus(PORTABLE)].concat(), batches, F32_TOLERANCE);
    });
}

/// At depth a GPU splits a sequence's positions between workgroups, also for a tile of several rows.
#[test]
fn rounded_attention_at_depth() {
    let heads = (1..3usize, select(&[1, 3, 8][..]), select(&[16, 48][..]), 0..3usize);
    for_attention_shapes(4, (heads, Just(vec![290, 40])), &[Kv::F16], false, |model, batches, _| {
        model.assert_matches_reference(&small_gpus(BOTH_KERNELS), batches, F16_TOLERANCE);
    });
}

/// Each page's keys score far more than those before, so the weights of those must shrink again and again.
#[test]
fn attention_follows_a_growing_peak() {
    const DIM: usize = 32;
    let mut model = RandomModel::new(0, Kv::F16, false);
    let cache = model.graph.add(Cache { kv_heads: 1, head_dim: DIM, store: Store::Full });
    let table = model.table(1, 3 * DIM, Format::F32);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let qkv = program.embed(table, 1.0);
    let attended = program.attention(qkv, Attention::new(cache, 1, 0.25));
    let result = program.pool(attended);
    let mut batch = Batch::new(program.finish("test", &[result], ROWS));
    let mut rows = model.floats(200 * 3 * DIM, 1.0);
    for (position, row) in rows.chunks_mut(3 * DIM).enumerate() {
        // Some queries' peaks grow by too little to matter, and others' by more than an f16 holds.
        row[0] = (position % 4) as f32;
        row[DIM] = 18.0 * (position / PAGE_TOKENS) as f32;
    }
    push_rows(&mut batch, rows, 200, 0);
    batch.set_pages(Store::Full, 0..7);
    model.assert_matches_reference(&[cpus(1), small_gpus(BOTH_KERNELS)].concat(), &[batch], F16_TOLERANCE);
}

fn quantized_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_attention_cases(cases, &[Kv::Q8, Kv::Q4], true, |model, batches, store| {
        assert_matches_in_codes(model, devices, batches, store);
    });
}

fn for_attention_cases(cases: u32, kvs: &'static [Kv], exact: bool, check: impl Fn(&RandomModel, &[Batch], Store)) {
    let heads = (1..4usize, select(&[1, 2, 3, 7][..]), select(&[2, 6, 16, 24, 32, 64, 80, 128, 256][..]), 0..3usize);
    for_attention_shapes(cases, (heads, lengths()), kvs, exact, check);
}

/// The heads are those of the cache, a group's, their size, and the quarters of them that are rotated.
fn for_attention_shapes(
    cases: u32,
    (heads, lengths): (impl Strategy<Value = (usize, usize, usize, usize)>, impl Strategy<Value = Vec<usize>>),
    kvs: &'static [Kv],
    exact: bool,
    check: impl Fn(&RandomModel, &[Batch], Store),
) {
    let extras = (prop::option::of(awkward(200)), any::<[bool; 9]>());
    let strategy = (any::<u64>(), heads, select(kvs), extras, lengths);
    for_cases(
        cases,
        strategy,
        |(seed, (kv_heads, group, head_dim, rotated_quarters), kv, (window, flags), lengths)| {
            let mut model = RandomModel::new(seed, kv, exact);
            let heads = kv_heads * group;
            let [causal, normed, gated, biased, gates_heads, norms_values, has_sinks, grows, is_proportional] = flags;
            // An unused RoPE first, since a model may have several.
            model.graph.add(Rope::new(vec![0.3; 5]));
            let [frequencies, long_frequencies] = [(); 2].map(|()| model.floats(head_dim * rotated_quarters / 4, 1.0));
            let distance = if is_proportional { head_dim / 2 } else { frequencies.len() };
            let rope = (!frequencies.is_empty())
                .then(|| model.graph.add(Rope { frequencies, distance, long_frequencies, magnitude: 1.1 }));
            let store = if window.is_some() && causal { Store::Window } else { Store::Full };
            let cache = Cache { kv_heads, head_dim, store };
            let slopes = model.floats(heads, 0.05);
            let slopes = model.graph.add(slopes);
            let attention = Attention {
                rope,
                causal,
                window,
                head_norm: normed.then(|| model.norm(2 * head_dim, false)),
                norms_values: normed && norms_values,
                gate: gated.then_some(if gates_heads { OutputGate::EachHead } else { OutputGate::EachElement }),
                sinks: has_sinks.then(|| {
                    let sinks = model.floats(heads, 6.0);
                    model.graph.add(sinks)
                }),
                query_growth: grows.then_some(QueryGrowth { rate: 0.2, period: 25 }),
                bias: biased.then(|| match seed % 2 {
                    0 => ScoreBias::Table { entries: model.vector(heads * 41), reach: 20 },
                    _ => ScoreBias::Slopes(slopes),
                }),
                ..Attention::new(model.graph.add(cache), heads, 1.5 / (head_dim as f32).sqrt())
            };
            let width = attention.input_width(cache);
            let table = model.table(1, width, Format::F32);
            let mut program = ProgramBuilder::new(&mut model.graph);
            let qkv = program.embed(table, 1.0);
            let attended = program.attention(qkv, attention);
            let result = program.pool(attended);
            let program = program.finish("test", &[result], ROWS);

            let mut batches = paged_steps(&mut model, program, attention, &lengths);
            // The last step finds one of the first sequence's pages only by its copy, for which the store must grow.
            let last = &mut batches[3];
            let page = last.pages.iter_mut().find(|page| **page != 0).unwrap();
            last.copies.push(PageCopy { store, from: std::mem::replace(page, 30), to: 30 });
            check(&model, &batches, store);
        },
    );
}

fn wide_attention(devices: &[Arc<dyn Device>], cases: u32) {
    let shapes = || ((1..3usize, 1..3usize, select(&[384, 512][..]), 0..3usize), select(vec![vec![37, 5], vec![270]]));
    for_attention_shapes(cases, shapes(), &[Kv::F16], false, |model, batches, _| {
        model.assert_matches_reference(devices, batches, F16_TOLERANCE);
    });
    for_attention_shapes(1, shapes(), &[Kv::Q8], true, |model, batches, store| {
        assert_matches_in_codes(model, devices, batches, store);
    });
}

/// An op that writes a cache, and then one that only reads it, between the ops of a layer's own input. Those have rows
/// of the `kind`.
pub fn sharing_program(model: &mut RandomModel, writer: Attention, kind: Rows) -> ProgramId {
    let cache = model.graph[writer.cache];
    let width = writer.heads * cache.head_dim;
    let input_width = writer.input_width(cache);
    let table = model.table(1, input_width, Format::F32);
    let reader =
        Attention { is_shared: true, head_norm: Some(model.norm(cache.head_dim, false)), gate: None, ..writer };
    let first_column = model.graph.add(vec![(input_width - width) as f32]);
    let modulation = Modulation { first_column, norm: model.norm(width, false), embedding_scale: 0.7 };
    let norm = model.norm(width, false);
    let factor = model.graph.add(vec![0.6]);

    let mut program = ProgramBuilder::new(&mut model.graph);
    let qkv = program.embed(table, 1.0);
    let reversed = program.reorder(qkv, &Vec::from_iter((0..input_width as u32).rev()));
    let residual = program.attention(qkv, writer);
    let head = program.ops().to_vec();
    let attended = program.attention(residual, reader);
    program.modulate(attended, qkv, writer.window.is_none().then_some(reversed), modulation);
    program.add_norm(residual, attended, norm, Some(factor));
    let tail = program.ops()[head.len()..].to_vec();
    let result = program.pool(residual);
    let whole = program.finish("every row", &[result], ROWS);
    if kind == Rows::Tokens {
        return whole;
    }
    program.repeat(&head);
    let result = program.repeat_for_outputs(&tail, residual);
    program.finish("outputs", &[result], ROWS)
}

/// Skipping the rows that give no output changes none that does.
fn shared_attention(devices: &[Arc<dyn Device>], cases: u32) {
    let heads = (1..3usize, select(&[1, 2, 8][..]), select(&[6, 32, 64][..]));
    let strategy = (any::<u64>(), heads, prop::option::of(awkward(200)), 1..9usize, lengths());
    for_cases(cases, strategy, |(seed, (kv_heads, group, head_dim), window, period, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let store = if window.is_some() { Store::Window } else { Store::Full };
        let cache = Cache { kv_heads, head_dim, store };
        let rope = Rope::new(model.floats(head_dim / 2, 1.0));
        let writer = Attention {
            rope: Some(model.graph.add(rope)),
            window,
            query_growth: Some(QueryGrowth { rate: 0.3, period: 20 }),
            ..Attention::new(model.graph.add(cache), kv_heads * group, (head_dim as f32).sqrt().recip())
        };
        let skipping = sharing_program(&mut model, writer, Rows::Outputs);
        let whole = ProgramId::new(skipping.index() - 1);
        let mut batches = paged_steps(&mut model, whole, writer, &lengths);
        // The first step has no outputs, and the others have runs of them, with gaps.
        batches[0].outputs.clear();
        batches[1].outputs.retain(|rows| rows.start % 8 < period);
        batches[2].outputs.truncate(1);
        let expected = model.run(&Reference, &batches, Duration::from_secs(1));
        for program in [whole, skipping] {
            batches.iter_mut().for_each(|batch| batch.program = program);
            for device in devices {
                assert_close(&**device, &model.run(&**device, &batches, Duration::ZERO), &expected, F32_TOLERANCE);
            }
        }
    });
}

/// The sequences' pages interleave, in falling order. Page 0, which stands for passed ones, is never written.
fn paged_steps(model: &mut RandomModel, program: ProgramId, attention: Attention, lengths: &[usize]) -> Vec<Batch> {
    let cache = model.graph[attention.cache];
    four_steps(model, program, attention.input_width(cache), lengths, |batch, sequence, _| {
        let segment = batch.segments.last().unwrap();
        let passed = attention.visible(segment, segment.rows.start).start / PAGE_TOKENS;
        let pages = 0..segment.end().div_ceil(PAGE_TOKENS) as u32;
        batch.set_pages(
            cache.store,
            pages.map(|page| if (page as usize) < passed { 0 } else { 20 - 2 * page - sequence }),
        );
    })
}
