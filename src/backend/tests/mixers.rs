//! The ops that remember: over several steps of several sequences, and with their pages moved between back ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use half::f16;
use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use crate::backend::reference::Reference;
use crate::backend::{Device, Executor, Progress, Slice};
use crate::ir::*;
use crate::options::Kv;
use crate::quant::Format;

on_each_device! {
    convolution: 100, 6, PORTABLE;
    delta_rule: 60, 4, PORTABLE;
    selective_scan: 60, 4, BOTH_KERNELS;
    latent_attention: 24, 4, PORTABLE;
    quantized_latent_attention: 12, 3, PORTABLE;
}

pub fn lengths() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![awkward(140), 250..300usize], 1..3)
}

/// Each sequence is prefilled in two chunks, then decodes twice: a long one first with guesses. `attach` gives a
/// segment its pages.
pub fn four_steps(
    model: &mut RandomModel,
    program: ProgramId,
    width: usize,
    lengths: &[usize],
    attach: impl Fn(&mut Batch, u32, u32),
) -> Vec<Batch> {
    let mut batches = vec![Batch::new(program); 4];
    for (sequence, &length) in (0..).zip(lengths) {
        let mut position = 0;
        let guesses = if length > 256 { 8 } else { 0 };
        for (step, rows) in (0..).zip([length.div_ceil(3), length - length.div_ceil(3) + 1, 1 + guesses, 1]) {
            let batch = &mut batches[step as usize];
            push_rows(batch, model.floats(rows * width, 2.0), rows, position).is_long = sequence == 1;
            attach(batch, sequence, step);
            position += rows;
        }
    }
    batches
}

pub fn attach_state(batch: &mut Batch, sequence: u32, step: u32) {
    let page = |step: u32| 2 * (step % 3) + sequence;
    batch.segments.last_mut().unwrap().state = Some(StateMove { from: step.checked_sub(1).map(page), to: page(step) });
}

/// Each part of each of the pages, in its plain form.
fn plain_pages(
    graph: &Graph,
    executor: &mut dyn Executor,
    store: Store,
    pages: &[PageId],
) -> Vec<(Part, PageId, Vec<u8>)> {
    let mut reader = executor.fetch(store, pages).unwrap();
    while reader.poll(Slice { deadline: Instant::now(), may_wait: true }).unwrap() != Progress::Done {}
    let read = |(part, (index, &page))| {
        let mut plain = vec![0; graph.plain_bytes(part)];
        reader.read(part, index, &mut plain).unwrap();
        (part, page, plain)
    };
    graph.parts(store).flat_map(|part| pages.iter().enumerate().map(move |page| (part, page))).map(read).collect()
}

fn assert_same_results(graph: &Graph, executors: &[Box<dyn Executor>; 2], batch: &Batch, tolerance: f32) {
    let len = batch.outputs.len() * graph[graph[batch.program].results[0]].width;
    let [expected, actual] = executors.each_ref().map(|executor| &executor.result(0)[..len]);
    let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
    for (index, (expected, actual)) in expected.iter().zip(actual).enumerate() {
        assert!((expected - actual).abs() <= tolerance * largest, "element {index} is {actual}, not {expected}");
    }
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
        for (part, page, plain) in plain_pages(&model.graph, &mut *executors[0], store, &pages) {
            executors[1].write_page(part, page, &plain).unwrap();
        }
        executors.iter_mut().for_each(|executor| step(&mut **executor, last, Duration::from_secs(1)));
        assert_same_results(&model.graph, &executors, last, tolerance);
    }
}

pub fn assert_matches(
    model: &RandomModel,
    devices: &[Arc<dyn Device>],
    batches: &[Batch],
    store: Store,
    tolerance: f32,
) {
    model.assert_matches_reference(devices, batches, tolerance);
    assert_pages_move(model, &**devices.last().unwrap(), batches, store, tolerance);
}

/// A difference in an input's last bit can round a code the other way, which moves a result far more than a bug might.
/// So the stored codes are compared first, and results are held to the tolerance of the scales' f16 unless one moved.
/// After each step the two exchange their pages, so that a moved code loosens no later step.
pub fn assert_matches_in_codes(model: &RandomModel, devices: &[Arc<dyn Device>], batches: &[Batch], store: Store) {
    let graph = &model.graph;
    let pages = Vec::from_iter(0..batches[3].pages_needed()[store] as PageId);
    // A code's step is 2 / 2^bits of its block's largest element. It moves a value by less than that share, and a
    // score by about as much, so 4 / 2^bits allows for two at once.
    let moved_tolerance = F16_TOLERANCE + 4.0 / (1 << graph.kv.bits()) as f32;
    for device in devices {
        let mut executors = [&Reference, &**device].map(|device| model.load(device));
        executors.iter_mut().for_each(|executor| executor.resize(store, pages.len()).unwrap());
        for (index, batch) in batches.iter().enumerate() {
            executors.iter_mut().for_each(|executor| step(&mut **executor, batch, Duration::from_millis(1)));
            let [expected, actual] =
                executors.each_mut().map(|executor| plain_pages(graph, &mut **executor, store, &pages));
            let moved: usize =
                expected.iter().zip(&actual).map(|(one, other)| moved_codes(graph.kv, &one.2, &other.2)).sum();
            // Inputs agree within 10⁻⁶ of a block's largest, which is at most 128 steps. A narrow head's block
            // repeats itself up to 16 times.
            let Cache { kv_heads, head_dim, .. } = graph.caches[0];
            let written = batch.tokens.len() * 2 * kv_heads * head_dim.next_multiple_of(Kv::BLOCK);
            assert!(moved <= 16 + written / 4000, "{}: {moved} of {written} codes differ", device.name());
            assert_same_results(graph, &executors, batch, if moved == 0 { F16_TOLERANCE } else { moved_tolerance });
            let (taker, given) = if index % 2 == 0 { (0, actual) } else { (1, expected) };
            given.iter().for_each(|(part, page, plain)| executors[taker].write_page(*part, *page, plain).unwrap());
        }
    }
}

/// Counts the codes that differ. None may differ by more than a step, and no scale by more than that explains.
fn moved_codes(kv: Kv, expected: &[u8], actual: &[u8]) -> usize {
    let count = |(expected, actual): (&[u8], &[u8])| {
        let steps = kv.codes(expected).into_iter().zip(kv.codes(actual)).map(|(one, other)| one.abs_diff(other));
        assert!(steps.clone().all(|steps| steps <= 1), "the block is {actual:?}, not {expected:?}");
        let moved = steps.filter(|&steps| steps > 0).count();
        let [expected, actual] = [expected, actual].map(|block| f16::from_le_bytes([block[0], block[1]]).to_f32());
        let tolerance = F16_TOLERANCE + moved as f32 * 2.0 / (1 << kv.bits()) as f32;
        assert!((expected - actual).abs() <= tolerance * expected.abs(), "the scale is {actual}, not {expected}");
        moved
    };
    let len = kv.head_bytes(Kv::BLOCK);
    expected.chunks(len).zip(actual.chunks(len)).filter(|(expected, actual)| expected != actual).map(count).sum()
}

fn convolution(devices: &[Arc<dyn Device>], cases: u32) {
    let forms = select(&[ConvolutionForm::Plain, ConvolutionForm::Silu, ConvolutionForm::Gated][..]);
    for_cases(
        cases,
        (any::<u64>(), forms, awkward(300), 2..6usize, lengths()),
        |(seed, form, channels, taps, lengths)| {
            let mut model = RandomModel::new(seed, Kv::F32, true);
            let width = if form == ConvolutionForm::Gated { 3 * channels } else { channels + 7 };
            let table = model.table(1, width, Format::F32);
            let weights = model.vector((taps + 1) * channels);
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
    let decay = model.graph.add(decay);
    let norm = model.norm(value_dim, false);
    DeltaRule { state, key_heads, value_heads, key_dim, value_dim, decay, norm }
}

fn delta_rule(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), 1..3usize, 1..4usize, awkward(256), awkward(130), lengths());
    for_cases(cases, strategy, |(seed, key_heads, group, key_dim, value_dim, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let rule = random_rule(&mut model, key_heads, group, key_dim, value_dim);
        let table = model.table(1, rule.qkv_width(), Format::F32);
        let to_gates = model.table(rule.gates_width() + 3, rule.qkv_width(), Format::F32);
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

/// A program of the op alone, and the width of its input.
pub fn scan_program(model: &mut RandomModel, sizes: [usize; 4]) -> (ProgramId, usize) {
    let scan = random_scan(model, sizes);
    let table = model.table(1, scan.input_width(), Format::F32);
    let to_gates = model.table(scan.gates_width() + 3, scan.input_width(), Format::F32);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(table, 1.0);
    let gates = program.linear(input, None, Projection { matrix: to_gates, bias: None }, Epilogue::Store);
    let output = program.selective_scan(input, gates, scan);
    let result = program.pool(output);
    (program.finish("test", &[result], ROWS), scan.input_width())
}

pub fn random_scan(model: &mut RandomModel, sizes: [usize; 4]) -> SelectiveScan {
    let [groups, group_heads, head_dim, state_dim] = sizes;
    let heads = groups * group_heads;
    let rates = model.floats(heads, 1.0).into_iter().map(|root| -root * root);
    let parameters: Vec<f32> = rates.chain(model.floats(2 * heads, 2.0)).collect();
    SelectiveScan {
        state: model.graph.add(State { heads, rows: state_dim, cols: head_dim }),
        heads,
        groups,
        head_dim,
        state_dim,
        parameters: model.graph.add(parameters),
        time_limits: [0.05, 3.0],
        norm: model.norm(heads * head_dim, false),
    }
}

fn selective_scan(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), (1..3usize, 1..4usize, awkward(70), awkward(256)), lengths());
    for_cases(cases, strategy, |(seed, sizes, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let (program, width) = scan_program(&mut model, sizes.into());
        let mut batches = four_steps(&mut model, program, width, &lengths, attach_state);
        // As in a real model, b times c is near 1 whatever their length. The norm would magnify the rounding of more.
        for row in batches.iter_mut().flat_map(|batch| batch.embedded.chunks_mut(width)) {
            row[sizes.0 * sizes.1 * sizes.2..].iter_mut().for_each(|value| *value /= (sizes.3 as f32).sqrt());
        }
        assert_matches(&model, devices, &batches, Store::State, F32_TOLERANCE);
    });
}

/// The sizes are the heads, the latent vector's elements, and the RoPE's frequencies.
pub fn random_latent(model: &mut RandomModel, [heads, latent_dim, pairs]: [usize; 3]) -> LatentAttention {
    let frequencies = model.floats(pairs, 1.0);
    let entry_dim = latent_dim + 2 * pairs;
    model.graph.add(Rope::new(vec![0.3; 5]));
    LatentAttention {
        cache: model.graph.add(LatentAttention::cache_for(entry_dim)),
        heads,
        latent_dim,
        rope: model.graph.add(Rope { magnitude: 1.1, ..Rope::new(frequencies) }),
        rotated_dim: 2 * pairs,
        norm: model.norm(latent_dim, false),
        scale: 1.5 / (entry_dim as f32).sqrt(),
    }
}

/// A program of latent attention, whose rows have 8 elements.
pub fn latent_program(model: &mut RandomModel, sizes: [usize; 3]) -> ProgramId {
    let attention = random_latent(model, sizes);
    let table = model.table(1, 8, Format::F32);
    let widths =
        [attention.heads * attention.latent_dim, attention.heads * attention.rotated_dim, attention.entry_dim()];
    let projections = widths.map(|rows| Projection { matrix: model.table(rows, 8, Format::F32), bias: None });
    let mut program = ProgramBuilder::new(&mut model.graph);
    let rows = program.embed(table, 1.0);
    let inputs = projections.map(|projection| program.linear(rows, None, projection, Epilogue::Store));
    let attended = program.latent_attention(inputs, attention);
    let result = program.pool(attended);
    program.finish("test", &[result], ROWS)
}

fn for_latent_cases(cases: u32, kvs: &'static [Kv], check: impl Fn(&RandomModel, &[Batch])) {
    let sizes = prop_oneof![4 => (awkward(19), awkward(100), awkward(20)), 1 => (1..3usize, Just(512), Just(32))];
    for_cases(cases, (any::<u64>(), sizes, select(kvs), lengths()), |(seed, sizes, kv, lengths)| {
        let mut model = RandomModel::new(seed, kv, true);
        let program = latent_program(&mut model, sizes.into());
        let mut batches = four_steps(&mut model, program, 8, &lengths, |batch, sequence, _| {
            let pages = 0..batch.segments.last().unwrap().end().div_ceil(PAGE_TOKENS) as u32;
            batch.set_pages(Store::Full, pages.map(|page| 20 - 2 * page - sequence));
        });
        batches.iter_mut().flat_map(|batch| &mut batch.embedded).for_each(|value| *value /= 2.0);
        check(&model, &batches);
    });
}

fn latent_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_latent_cases(cases, &[Kv::F32, Kv::F16], |model, batches| {
        let tolerance = if model.graph.kv == Kv::F16 { F16_TOLERANCE } else { F32_TOLERANCE };
        assert_matches(model, devices, batches, Store::Full, tolerance);
    });
}

fn quantized_latent_attention(devices: &[Arc<dyn Device>], cases: u32) {
    for_latent_cases(cases, &[Kv::Q8, Kv::Q4], |model, batches| {
        assert_matches_in_codes(model, devices, batches, Store::Full);
    });
}

/// A GPU splits a lone row's pages between workgroups, and the CPU's walkers take several tiles each.
#[test]
fn latent_attention_at_depth() {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let program = latent_program(&mut model, [5, 24, 4]);
    let batches = four_steps(&mut model, program, 8, &[700, 3], |batch, sequence, _| {
        batch.set_pages(Store::Full, (0..23).map(|page| 2 * page + sequence));
    });
    model.assert_matches_reference(&[cpus(3), small_gpus(PORTABLE)].concat(), &batches, F32_TOLERANCE);
}
