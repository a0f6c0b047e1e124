//! One op at a time, between an input that is given as embeddings and a pool that hands back every row.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::{FORMATS, RandomModel, cpus, for_cases, gpu};
use crate::backend::Device;
use crate::ir::{
    Activation, Attention, Batch, Cache, EMBEDDED, Epilogue, Matrix, PAGE_TOKENS, PageCopy, PageId, ProgramBuilder,
    ProgramId, Projection, Rope,
};
use crate::options::Kv;
use crate::quant::Format;

/// Rounding in f32 sums of a few hundred terms.
const F32_TOLERANCE: f32 = 1e-5;
/// An activation may round the other way on its way into an f16 cache.
const F16_TOLERANCE: f32 = 3e-3;
/// Inputs rounded to int8 are off by up to 1/254 of their block's largest.
const INT8_TOLERANCE: f32 = 2e-2;

/// Defines a test for the CPU's tiers, and one for the GPU, which has fewer cases because each compiles shaders.
macro_rules! on_each_device {
    ($($name:ident: $cpu_cases:literal, $gpu_cases:literal;)+) => {$(
        mod $name {
            #[test]
            fn on_cpu() {
                super::$name(&super::cpus(3), $cpu_cases);
            }

            #[test]
            fn on_gpu() {
                if let Some(gpu) = super::gpu() {
                    super::$name(&[gpu], $gpu_cases);
                }
            }
        }
    )+};
}

on_each_device! {
    lookups_and_pooling: 100, 20;
    norms: 100, 12;
    linear: 400, 40;
    attention: 60, 24;
}

/// Sizes on and beside the edges of vectors, blocks and tiles, or any other.
fn awkward(most: usize) -> impl Strategy<Value = usize> {
    let edges: Vec<_> = [1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 97, 128, 129, 256]
        .into_iter()
        .filter(|&edge| edge <= most)
        .collect();
    prop_oneof![select(edges), 1..=most]
}

fn push_rows(batch: &mut Batch, values: Vec<f32>, rows: usize, position: usize, pages: &[PageId]) {
    batch.embedded.extend(values);
    let rows = batch.push(&vec![EMBEDDED; rows], position, pages.iter().copied());
    batch.outputs.extend(rows.map(|row| row..row + 1));
}

fn given_rows(model: &mut RandomModel, program: ProgramId, rows: usize, width: usize) -> Batch {
    let mut batch = Batch::new(program);
    // Off centre, so that a layer norm has a mean to remove.
    let values = model.floats(rows * width, 2.0).iter().map(|value| value + 0.5).collect();
    push_rows(&mut batch, values, rows, 0, &[]);
    batch
}

fn lookups_and_pooling(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy =
        (any::<u64>(), select(&FORMATS[..]), awkward(300), awkward(200), prop::collection::vec(awkward(40), 1..4));
    for_cases(cases, strategy, |(seed, format, entries, width, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let (tokens, positions) = (model.table(entries, width, format), model.table(140, width, format));
        let mut program = ProgramBuilder::new(&mut model.graph);
        let rows = program.embed(tokens);
        program.add_positions(rows, positions);
        let pooled = program.pool(rows);
        let mut batch = Batch::new(program.finish(&[pooled]));

        for length in lengths {
            let tokens: Vec<_> =
                (0..length).map(|_| if model.below(4) == 0 { EMBEDDED } else { model.below(entries) as i32 }).collect();
            batch.embedded.extend(model.floats(width * tokens.iter().filter(|&&token| token == EMBEDDED).count(), 1.0));
            let rows = batch.push(&tokens, model.below(100), []);
            batch.outputs.extend(rows.clone().map(|row| row..row + 1).chain([rows]));
        }
        model.assert_matches_reference(devices, &[batch], F32_TOLERANCE);
    });
}

fn norms(devices: &[Arc<dyn Device>], cases: u32) {
    for_cases(cases, (any::<u64>(), any::<bool>(), awkward(40), awkward(700)), |(seed, layer, rows, width)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let (table, norm) = (model.table(1, width, Format::F32), model.norm(width, layer));
        let mut program = ProgramBuilder::new(&mut model.graph);
        let input = program.embed(table);
        let normed = program.norm(input, norm);
        let result = program.pool(normed);
        let program = program.finish(&[result]);
        let batch = given_rows(&mut model, program, rows, width);
        model.assert_matches_reference(devices, &[batch], F32_TOLERANCE);
    });
}

fn linear(devices: &[Arc<dyn Device>], cases: u32) {
    let activation = || select(&[Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::Relu][..]);
    let epilogue = prop_oneof![
        Just(Epilogue::Store),
        Just(Epilogue::Accumulate),
        activation().prop_map(Epilogue::Activate),
        activation().prop_map(Epilogue::Gate)
    ];
    // Some matrices are wide enough for the GPU's tallest tiles, and some long enough for its largest teams.
    let shape = prop_oneof![8 => (awkward(150), awkward(300)), 1 => (2048..2100usize, 1..3usize), 1 => (1..9usize, 1000..1100usize)];
    let flags = (any::<bool>(), any::<bool>(), any::<bool>(), prop::option::of(any::<bool>()));
    let strategy = (any::<u64>(), select(&FORMATS[..]), epilogue, shape, awkward(32), 33..200usize, flags);
    for_cases(
        cases,
        strategy,
        |(seed, format, epilogue, (width, cols), few, many, (exact, biased, pool_first, norm))| {
            let mut model = RandomModel::new(seed, Kv::F32, exact);
            let gated = matches!(epilogue, Epilogue::Gate(_));
            let features = if gated { 2 * width } else { width };
            let (inputs, residuals) = (model.table(1, cols, Format::F32), model.table(width, cols, Format::F32));
            let matrix = model.matrix(Matrix { rows: features, cols, format, gated });
            let projection = Projection { matrix, bias: biased.then(|| model.vector(features)) };
            let norm = norm.map(|layer| model.norm(cols, layer));

            let mut program = ProgramBuilder::new(&mut model.graph);
            let mut value = program.embed(inputs);
            if pool_first {
                value = program.pool(value);
            }
            if epilogue == Epilogue::Accumulate {
                let residual =
                    program.linear(value, None, Projection { matrix: residuals, bias: None }, Epilogue::Store);
                program.add_linear(residual, value, projection);
                value = residual;
            } else {
                value = program.linear(value, norm, projection, epilogue);
            }
            if !pool_first {
                value = program.pool(value);
            }
            let program = program.finish(&[value]);
            let batches = [1, few, many].map(|rows| given_rows(&mut model, program, rows, cols));
            let tolerance = if format.is_quantized() && !exact { INT8_TOLERANCE } else { F32_TOLERANCE };
            model.assert_matches_reference(devices, &batches, tolerance);
        },
    );
}

fn attention(devices: &[Arc<dyn Device>], cases: u32) {
    let dims = select(&[2, 6, 16, 24, 32, 64, 80, 128, 256][..]);
    let heads = (1..4usize, select(&[1, 2, 3, 7][..]), dims, 0..3usize);
    let lengths = prop::collection::vec(prop_oneof![awkward(140), 250..300usize], 1..3);
    let strategy = (any::<u64>(), heads, select(&[Kv::F32, Kv::F16][..]), any::<bool>(), lengths);
    for_cases(cases, strategy, |(seed, (kv_heads, group, head_dim, turned_quarters), kv, causal, lengths)| {
        let mut model = RandomModel::new(seed, kv, true);
        let (heads, width) = (kv_heads * group, kv_heads * (group + 2) * head_dim);
        let table = model.table(1, width, Format::F32);
        // An unused RoPE first, since a model may have several.
        model.graph.add(Rope { frequencies: vec![0.3; 5] });
        let frequencies = model.floats(head_dim * turned_quarters / 4, 1.0);
        let rope = (!frequencies.is_empty()).then(|| model.graph.add(Rope { frequencies }));
        let cache = model.graph.add(Cache { kv_heads, head_dim });
        let mut program = ProgramBuilder::new(&mut model.graph);
        let qkv = program.embed(table);
        let attended =
            program.attention(qkv, Attention { cache, heads, rope, scale: 1.5 / (head_dim as f32).sqrt(), causal });
        let result = program.pool(attended);
        let program = program.finish(&[result]);

        // Each sequence is prefilled in two chunks, then decodes twice. Their pages interleave, in falling order.
        let tables: Vec<Vec<PageId>> =
            (0..lengths.len() as u32).map(|sequence| (0..10).map(|page| 20 - 2 * page - sequence).collect()).collect();
        let mut batches = vec![Batch::new(program); 4];
        for (&length, table) in lengths.iter().zip(&tables) {
            let mut position = 0;
            for (batch, rows) in batches.iter_mut().zip([length.div_ceil(3), length - length.div_ceil(3) + 1, 1, 1]) {
                let table = &table[..(position + rows).div_ceil(PAGE_TOKENS)];
                push_rows(batch, model.floats(rows * width, 2.0), rows, position, table);
                position += rows;
            }
        }
        // The last step finds the first sequence's first page only by its copy, for which the cache must grow.
        batches[3].copies.push(PageCopy { from: tables[0][0], to: 50 });
        batches[3].pages[0] = 50;
        model.assert_matches_reference(devices, &batches, if kv == Kv::F16 { F16_TOLERANCE } else { F32_TOLERANCE });
    });
}
