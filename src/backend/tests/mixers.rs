//! The ops that remember: over several steps of several sequences, and with their pages moved between back ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use crate::backend::reference::Reference;
use crate::backend::{Device, Progress, Slice};
use crate::ir::*;
use crate::options::Kv;
use crate::quant::Format;

on_each_device! {
    attention: 150, 12;
    convolution: 100, 6;
    delta_rule: 60, 4;
}

fn lengths() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![awkward(140), 250..300usize], 1..3)
}

/// Each sequence is prefilled in two chunks, then decodes twice. `attach` gives a segment its pages.
fn four_steps(
    model: &mut RandomModel,
    program: ProgramId,
    width: usize,
    lengths: &[usize],
    attach: impl Fn(&mut Batch, u32, u32),
) -> Vec<Batch> {
    let mut batches = vec![Batch::new(program); 4];
    for (sequence, &length) in (0..).zip(lengths) {
        let mut position = 0;
        for (step, rows) in (0..).zip([length.div_ceil(3), length - length.div_ceil(3) + 1, 1, 1]) {
            let batch = &mut batches[step as usize];
            push_rows(batch, model.floats(rows * width, 2.0), rows, position).is_long = sequence == 1;
            attach(batch, sequence, step);
            position += rows;
        }
    }
    batches
}

fn attach_state(batch: &mut Batch, sequence: u32, step: u32) {
    let page = |step: u32| 2 * (step % 3) + sequence;
    batch.segments.last_mut().unwrap().state = Some(StateMove { from: step.checked_sub(1).map(page), to: page(step) });
}

/// The last step must give the same after the pages have gone through their plain form, in either direction.
fn assert_pages_move(model: &RandomModel, device: &dyn Device, batches: &[Batch], store: Store, tolerance: f32) {
    let (last, earlier) = batches.split_last().unwrap();
    let pages: Vec<PageId> =
        (0..batches.iter().map(|batch| batch.pages_needed()[store]).max().unwrap() as u32).rev().collect();
    for (from, to) in [(device, &Reference as &dyn Device), (&Reference, device)] {
        let mut executors = [from, to].map(|device| model.load(device));
        executors.iter_mut().for_each(|executor| executor.resize(store, pages.len()).unwrap());
        earlier.iter().for_each(|batch| step(&mut *executors[0], batch, Duration::from_secs(1)));
        let mut reader = executors[0].fetch(store, &pages).unwrap();
        while reader.poll(Slice { deadline: Instant::now(), may_wait: true }).unwrap() != Progress::Done {}
        for (part, (index, &page)) in
            model.graph.parts(store).flat_map(|part| pages.iter().enumerate().map(move |page| (part, page)))
        {
            let mut plain = vec![0; model.graph.plain_bytes(part)];
            reader.read(part, index, &mut plain).unwrap();
            executors[1].write_page(part, page, &plain).unwrap();
        }
        executors.iter_mut().for_each(|executor| step(&mut **executor, last, Duration::from_secs(1)));
        let len = last.outputs.len() * model.graph[model.graph[last.program].results[0]].width;
        let [expected, actual] = executors.each_ref().map(|executor| &executor.result(0)[..len]);
        let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
        assert!(expected.iter().zip(actual).all(|(expected, actual)| (expected - actual).abs() <= tolerance * largest));
    }
}

fn assert_matches(model: &RandomModel, devices: &[Arc<dyn Device>], batches: &[Batch], store: Store, tolerance: f32) {
    model.assert_matches_reference(devices, batches, tolerance);
    assert_pages_move(model, &**devices.last().unwrap(), batches, store, tolerance);
}

fn attention(devices: &[Arc<dyn Device>], cases: u32) {
    let heads = (1..4usize, select(&[1, 2, 3, 7][..]), select(&[2, 6, 16, 24, 32, 64, 80, 128, 256][..]), 0..3usize);
    let extras = (prop::option::of(awkward(200)), any::<[bool; 4]>());
    let strategy = (any::<u64>(), heads, select(&[Kv::F32, Kv::F16][..]), extras, lengths());
    for_cases(cases, strategy, |(seed, (kv_heads, group, head_dim, turned_quarters), kv, (window, flags), lengths)| {
        let (mut model, heads, [causal, normed, gated, biased]) =
            (RandomModel::new(seed, kv, true), kv_heads * group, flags);
        // An unused RoPE first, since a model may have several.
        model.graph.add(Rope::new(vec![0.3; 5]));
        let [frequencies, long_frequencies] = [(); 2].map(|()| model.floats(head_dim * turned_quarters / 4, 1.0));
        let rope =
            (!frequencies.is_empty()).then(|| model.graph.add(Rope { frequencies, long_frequencies, magnitude: 1.1 }));
        let store = if window.is_some() && causal { Store::Window } else { Store::Full };
        let cache = Cache { kv_heads, head_dim, store };
        let attention = Attention {
            rope,
            causal,
            window,
            head_norm: normed.then(|| model.norm(2 * head_dim, false)),
            gated,
            bias: biased.then(|| DistanceBias { table: model.vector(heads * 41), reach: 20 }),
            ..Attention::new(model.graph.add(cache), heads, 1.5 / (head_dim as f32).sqrt())
        };
        let width = attention.input_heads(cache) * head_dim;
        let table = model.table(1, width, Format::F32);
        let mut program = ProgramBuilder::new(&mut model.graph);
        let qkv = program.embed(table, 1.0);
        let attended = program.attention(qkv, attention);
        let result = program.pool(attended);
        let program = program.finish("test", &[result], ROWS);

        // The sequences' pages interleave, in falling order. Page 0, which stands for passed ones, is never written.
        let mut batches = four_steps(&mut model, program, width, &lengths, |batch, sequence, _| {
            let segment = batch.segments.last().unwrap();
            let passed = attention.visible(segment, segment.rows.start).start / PAGE_TOKENS;
            let pages = 0..segment.end().div_ceil(PAGE_TOKENS) as u32;
            batch.set_pages(
                store,
                pages.map(|page| if (page as usize) < passed { 0 } else { 20 - 2 * page - sequence }),
            );
        });
        // The last step finds one of the first sequence's pages only by its copy, for which the store must grow.
        let last = &mut batches[3];
        let page = last.pages.iter_mut().find(|page| **page != 0).unwrap();
        last.copies.push(PageCopy { store, from: std::mem::replace(page, 30), to: 30 });
        assert_matches(&model, devices, &batches, store, if kv == Kv::F16 { F16_TOLERANCE } else { F32_TOLERANCE });
    });
}

fn convolution(devices: &[Arc<dyn Device>], cases: u32) {
    let forms = select(&[ConvolutionForm::Silu, ConvolutionForm::Gated][..]);
    for_cases(
        cases,
        (any::<u64>(), forms, awkward(300), 2..6usize, lengths()),
        |(seed, form, channels, taps, lengths)| {
            let mut model = RandomModel::new(seed, Kv::F32, true);
            let width = if form == ConvolutionForm::Gated { 3 * channels } else { channels + 7 };
            let (table, weights) = (model.table(1, width, Format::F32), model.vector((taps + 1) * channels));
            // An unused state first, since a page holds several.
            let [_, state] = [5, channels].map(|cols| model.graph.add(State { heads: 1, rows: taps - 1, cols }));
            let mut program = ProgramBuilder::new(&mut model.graph);
            let input = program.embed(table, 1.0);
            let output = program.convolve(input, Convolution { state, channels, taps, weights, form });
            let result = program.pool(output);
            let program = program.finish("test", &[result], ROWS);
            let batches = four_steps(&mut model, program, width, &lengths, attach_state);
            assert_matches(&model, devices, &batches, Store::State, F32_TOLERANCE);
        },
    );
}

pub fn random_rule(
    model: &mut RandomModel,
    key_heads: usize,
    group: usize,
    key_dim: usize,
    value_dim: usize,
) -> DeltaRule {
    let value_heads = key_heads * group;
    let rates = model.floats(value_heads, 1.0).into_iter().map(|root| -root * root);
    let decay: Vec<f32> = rates.chain(model.floats(value_heads, 4.0)).collect();
    let state = model.graph.add(State { heads: value_heads, rows: key_dim, cols: value_dim });
    let (decay, norm) = (model.graph.add(decay), model.norm(value_dim, false));
    DeltaRule { state, key_heads, value_heads, key_dim, value_dim, decay, norm }
}

fn delta_rule(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), 1..3usize, 1..4usize, awkward(256), awkward(130), lengths());
    for_cases(cases, strategy, |(seed, key_heads, group, key_dim, value_dim, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let rule = random_rule(&mut model, key_heads, group, key_dim, value_dim);
        let (table, to_gates) = (
            model.table(1, rule.qkv_width(), Format::F32),
            model.table(rule.gates_width() + 3, rule.qkv_width(), Format::F32),
        );
        let mut program = ProgramBuilder::new(&mut model.graph);
        let qkv = program.embed(table, 1.0);
        let gates = program.linear(qkv, None, Projection { matrix: to_gates, bias: None }, Epilogue::Store);
        let output = program.delta_rule(qkv, gates, rule);
        let result = program.pool(output);
        let program = program.finish("test", &[result], ROWS);
        let batches = four_steps(&mut model, program, rule.qkv_width(), &lengths, attach_state);
        assert_matches(&model, devices, &batches, Store::State, F32_TOLERANCE);
    });
}
