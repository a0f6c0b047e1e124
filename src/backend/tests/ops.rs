//! One op at a time, between an input that is given as embeddings and a pool that hands back every row.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;

use super::harness::*;
use crate::backend::Device;
use crate::ir::{
    Activation, Batch, EMBEDDED, Epilogue, Experts, Grouping, Linear, Matrix, Norm, NormKind, ProgramBuilder,
    Projection, Routing,
};
use crate::options::{GpuKernels, Kv};
use crate::quant::{BLOCK, Format, Layout};

on_each_device! {
    lookups_and_pooling: 100, 10, PORTABLE;
    norms: 100, 8, BOTH_KERNELS;
    linear: 400, 16, ALL_KERNELS;
    layouts: 8, 1, ALL_KERNELS;
    routing: 200, 8, BOTH_KERNELS;
    grouped_routing: 100, 6, PORTABLE;
    experts: 100, 5, ALL_KERNELS;
    a_matrix_for_each_part: 50, 3, ALL_KERNELS;
}

fn lookups_and_pooling(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy =
        (any::<u64>(), select(&FORMATS[..]), awkward(300), awkward(200), prop::collection::vec(awkward(40), 1..4));
    for_cases(cases, strategy, |(seed, format, entries, width, lengths)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let tokens = model.table(entries, width, format);
        let positions = model.table(200, width, format);
        let mut program = ProgramBuilder::new(&mut model.graph);
        let rows = program.embed(tokens, 1.7);
        program.add_positions(rows, positions, 60);
        let pooled = program.pool(rows);
        let mut batch = Batch::new(program.finish("test", &[pooled], ROWS));

        for length in lengths {
            let tokens: Vec<_> =
                (0..length).map(|_| if model.below(4) == 0 { EMBEDDED } else { model.below(entries) as i32 }).collect();
            batch.embedded.extend(model.floats(width * tokens.iter().filter(|&&token| token == EMBEDDED).count(), 1.0));
            let segment = batch.push(&tokens, model.below(100));
            segment.pair_start = (model.below(2) == 0).then(|| segment.position + model.below(length));
            let rows = segment.rows.clone();
            batch.outputs.extend(rows.clone().map(|row| row..row + 1).chain([rows]));
        }
        model.assert_matches_reference(devices, &[batch], F32_TOLERANCE);
    });
}

fn norms(devices: &[Arc<dyn Device>], cases: u32) {
    for_cases(cases, (any::<u64>(), any::<bool>(), awkward(40), awkward(700)), |(seed, layer, rows, width)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let table = model.table(1, width, Format::F32);
        let norm = model.norm(width, layer);
        let mut program = ProgramBuilder::new(&mut model.graph);
        let input = program.embed(table, 1.0);
        let normed = program.norm(input, norm);
        program.add_norm(input, normed, norm, None);
        let result = program.pool(input);
        let program = program.finish("test", &[result], ROWS);
        let batch = given_rows(&mut model, program, rows, width);
        model.assert_matches_reference(devices, &[batch], F32_TOLERANCE);
    });
}

fn linear(devices: &[Arc<dyn Device>], cases: u32) {
    // Some matrices are long enough for the GPU's largest teams.
    linear_shaped(devices, cases, prop_oneof![8 => (awkward(150), awkward(300)), 1 => (1..9usize, 1000..1100usize)]);
}

/// The GPU's tallest tiles need a wide matrix in one piece.
#[test]
fn linear_when_wide() {
    let shape = || (2048..2100usize, 1..3usize);
    linear_shaped(&cpus(3), 40, shape());
    if let Some(gpu) = gpu(GpuKernels::Auto) {
        linear_shaped(&[Arc::new(gpu)], 3, shape());
    }
}

/// A GPU stores the whole tiles of these in another way than those at the edges.
#[test]
fn linear_in_whole_tiles() {
    let Some(gpu) = gpu(GpuKernels::Auto) else { return };
    let mut model = RandomModel::new(0, Kv::F32, false);
    let table = model.table(1, 64, Format::F32);
    let norm = model.norm(64, false);
    let [first, second] = [Format::Q8_0, Format::F16]
        .map(|format| Projection { matrix: model.table(3300, 64, format), bias: Some(model.vector(3300)) });
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(table, 1.0);
    let sums = program.linear(input, Some(norm), first, Epilogue::Store);
    program.add_linear(sums, input, second);
    let result = program.pool(sums);
    let program = program.finish("test", &[result], ROWS);
    let batch = given_rows(&mut model, program, 400, 64);
    model.assert_matches_reference(&[Arc::new(gpu)], &[batch], F32_TOLERANCE);
}

/// Gemma's and Qwen's activations pass what an f16 holds, and others may be far below it.
#[test]
fn linear_on_activations_of_any_size() {
    for (format, tolerance) in [(Format::F16, F32_TOLERANCE), (Format::Q8_0, INT8_TOLERANCE)] {
        let mut model = RandomModel::new(0, Kv::F32, false);
        let table = model.table(1, 64, Format::F32);
        let matrix = model.table(64, 64, format);
        let norm = model.norm(64, false);
        let mut program = ProgramBuilder::new(&mut model.graph);
        let input = program.embed(table, 1.0);
        let products = program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
        // The norm brings all rows to one size, so that the large ones hide no error in the small.
        let normed = program.norm(products, Norm { epsilon: 1e-30, ..norm });
        let result = program.pool(normed);
        let program = program.finish("test", &[result], ROWS);
        let batches = [1, 40].map(|rows| {
            let mut batch = given_rows(&mut model, program, rows, 64);
            for (row, size) in batch.embedded.chunks_mut(64).zip([1e9, 1.0, 1e-9].into_iter().cycle()) {
                row.iter_mut().for_each(|value| *value *= size);
            }
            batch
        });
        model.assert_matches_reference(&[cpus(1), small_gpus(ALL_KERNELS)].concat(), &batches, tolerance);
    }
}

/// Many of the tests' sums pass its limit.
const CLAMPED: Activation = Activation::ClampedSilu { slope: 1.7, limit: 0.75 };

/// Moves each value to one that an int8 of its block holds exactly.
fn round_to_int8(rows: &mut [f32], cols: usize) {
    for block in rows.chunks_mut(cols).flat_map(|row| row.chunks_mut(BLOCK)) {
        let step = block.iter().fold(0.0, |peak, value| value.abs().max(peak)) / 127.0;
        block.iter_mut().for_each(|value| *value = (*value / step).round() * step);
    }
}

fn linear_shaped(devices: &[Arc<dyn Device>], cases: u32, shape: impl Strategy<Value = (usize, usize)>) {
    let activation = || {
        select(
            &[
                Activation::Silu,
                Activation::Gelu,
                Activation::GeluTanh,
                Activation::Relu,
                Activation::Tanh { cap: 2.5 },
                CLAMPED,
            ][..],
        )
    };
    let epilogue = prop_oneof![
        Just(Epilogue::Store),
        Just(Epilogue::Accumulate),
        activation().prop_map(Epilogue::Activate),
        activation().prop_map(Epilogue::Gate)
    ];
    let flags = (any::<bool>(), any::<bool>(), any::<bool>(), prop::option::of(any::<bool>()));
    let strategy = (any::<u64>(), select(&FORMATS[..]), epilogue, shape, awkward(32), 33..200usize, flags);
    for_cases(
        cases,
        strategy,
        |(seed, format, epilogue, (width, cols), few, many, (exact, biased, pool_first, norm))| {
            let mut model = RandomModel::new(seed, Kv::F32, exact);
            let gated = matches!(epilogue, Epilogue::Gate(_));
            let features = if gated { 2 * width } else { width };
            let inputs = model.table(1, cols, Format::F32);
            let residuals = model.table(width, cols, Format::F32);
            let matrix = model.matrix(Matrix { gated, ..Matrix::new(features, cols, format) });
            let projection = Projection { matrix, bias: biased.then(|| model.vector(features)) };
            let has_int8_inputs = format.is_quantized() && !exact;
            // A clamp keeps results smaller than the sums, whose size the inputs' rounding goes by. So none may round.
            let must_not_round =
                has_int8_inputs && matches!(epilogue, Epilogue::Activate(CLAMPED) | Epilogue::Gate(CLAMPED));
            let norm = norm.filter(|_| !must_not_round).map(|layer| model.norm(cols, layer));
            let factor = if seed.is_multiple_of(3) { 0.625 } else { 1.0 };
            let scaled = |norm| Linear { factor, ..Linear::new(norm, projection, epilogue) };

            let mut program = ProgramBuilder::new(&mut model.graph);
            let mut value = program.embed(inputs, 1.0);
            if pool_first {
                value = program.pool(value);
            }
            if epilogue == Epilogue::Accumulate {
                let residual =
                    program.linear(value, None, Projection { matrix: residuals, bias: None }, Epilogue::Store);
                program.accumulate(residual, value, scaled(None));
                value = residual;
            } else if factor != 1.0 {
                value = program.linears(&[(value, scaled(norm.filter(|norm| matches!(norm.kind, NormKind::Rms))))]);
            } else {
                value = program.linear(value, norm, projection, epilogue);
            }
            if !pool_first {
                value = program.pool(value);
            }
            let program = program.finish("test", &[value], ROWS);
            let mut batches = [1, few, many].map(|rows| given_rows(&mut model, program, rows, cols));
            if must_not_round {
                batches.iter_mut().for_each(|batch| round_to_int8(&mut batch.embedded, cols));
            }
            let tolerance = if has_int8_inputs { INT8_TOLERANCE } else { F32_TOLERANCE };
            model.assert_matches_reference(devices, &batches, tolerance);
        },
    );
}

/// Each layout as a table, and as one of two matrices that fill an output, from a reordered input.
fn layouts(devices: &[Arc<dyn Device>], cases: u32) {
    for layout in Layout::all() {
        // A device that gets only one case must take its fast kernels.
        let done = std::cell::Cell::new(0);
        for_cases(cases, (any::<u64>(), 1..3usize, awkward(70), 2..9usize), |(seed, units, width, few)| {
            let mut model = RandomModel::new(seed, Kv::F32, done.replace(done.get() + 1) % 4 == 3);
            // An odd count of short units leaves a GPU's last chunks and runs part empty.
            let cols = if units == 1 && !layout.has_steps() { 3 * layout.unit_len() } else { 256 * units };
            let table = model.table(width, cols, Format::Blocks(layout));
            let plain = model.table(3, cols, Format::F32);
            let mut program = ProgramBuilder::new(&mut model.graph);
            let rows = program.embed(table, 1.0);
            let reordered =
                program.reorder(rows, &(0..cols as u32).map(|col| col * 7 % cols as u32).collect::<Vec<_>>());
            let linear = |matrix| Linear::new(None, Projection { matrix, bias: None }, Epilogue::Store);
            let products = program.linears(&[(rows, linear(plain)), (reordered, linear(table))]);
            let result = program.pool(products);
            let program = program.finish("test", &[result], ROWS);

            // Inputs that int8 holds exactly leave no room for a slip. The extreme ones fill the 16-bit sums.
            let batches = [1, few, 37].map(|rows| {
                let mut batch = given_rows(&mut model, program, rows, cols);
                for (index, value) in batch.embedded.iter_mut().enumerate() {
                    let is_extreme = index % cols * 439 % cols % 16 == 0 || index < cols;
                    *value = if is_extreme { 127.0 } else { (*value * 50.0).round() } / 64.0;
                }
                batch
            });
            model.assert_matches_reference(devices, &batches, F32_TOLERANCE);

            let mut batch = Batch::new(program);
            batch.push(&(0..width as i32).collect::<Vec<_>>(), 0);
            batch.outputs.extend((0..width).map(|row| row..row + 1));
            model.assert_matches_reference(
                devices,
                &[batch],
                if model.graph.exact { F32_TOLERANCE } else { INT8_TOLERANCE },
            );
        });
    }
}

fn routings(most: usize) -> impl Strategy<Value = Routing> {
    (awkward(most), 1..10usize, any::<bool>(), any::<bool>()).prop_map(|(experts, choices, normalize, has_shared)| {
        Routing { experts: experts + 1, choices: choices.min(experts + 1), normalize, has_shared, grouping: None }
    })
}

fn routing(devices: &[Arc<dyn Device>], cases: u32) {
    for_cases(cases, (any::<u64>(), routings(300), awkward(40)), |(seed, routing, rows)| {
        assert_routes_match(RandomModel::new(seed, Kv::F32, true), devices, routing, rows);
    });
}

fn grouped_routing(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), 1..10usize, 2..34usize, any::<bool>(), awkward(40));
    for_cases(cases, strategy, |(seed, groups, size, normalize, rows)| {
        let mut model = RandomModel::new(seed, Kv::F32, true);
        let experts = groups * size;
        let kept_groups = 1 + model.below(groups);
        let choices = 1 + model.below((kept_groups * size).min(12));
        let biases = model.vector(experts);
        let grouping = Some(Grouping { biases, groups, kept_groups, scale: 2.5, least_total: 0.125 });
        assert_routes_match(model, devices, Routing { experts, choices, normalize, has_shared: false, grouping }, rows);
    });
}

fn assert_routes_match(mut model: RandomModel, devices: &[Arc<dyn Device>], routing: Routing, rows: usize) {
    let table = model.table(1, routing.logits_width(), Format::F32);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let logits = program.embed(table, 1.0);
    let routes = program.route(logits, routing);
    let result = program.pool(routes);
    let program = program.finish("test", &[result], ROWS);
    // Coarse logits have many ties.
    let mut batch = given_rows(&mut model, program, rows, routing.logits_width());
    batch.embedded.iter_mut().for_each(|logit| *logit = (*logit * 8.0).floor() / 2.0);
    // The largest element is an expert's index, which must not hide an error in a weight.
    model.assert_matches_reference(devices, &[batch], F32_TOLERANCE / routing.experts as f32);
}

fn a_matrix_for_each_part(devices: &[Arc<dyn Device>], cases: u32) {
    let strategy = (any::<u64>(), select(&FORMATS[..]), 1..9usize, awkward(70), awkward(70), 33..100usize);
    for_cases(cases, strategy, |(seed, format, parts, features, cols, many)| {
        let mut model = RandomModel::new(seed, Kv::F32, false);
        let table = model.table(1, parts * cols, Format::F32);
        let matrix = model.matrix(Matrix { experts: parts, ..Matrix::new(features, cols, format) });
        let mut program = ProgramBuilder::new(&mut model.graph);
        let input = program.embed(table, 1.0);
        let linear = Linear::new(None, Projection { matrix, bias: None }, Epilogue::Store);
        let products = program.expert_linear(input, linear, Experts::one_for_each(parts));
        let result = program.pool(products);
        let program = program.finish("test", &[result], ROWS);
        let batches = [many, 1, 64, 7].map(|rows| given_rows(&mut model, program, rows, parts * cols));
        let tolerance = if format.is_quantized() { INT8_TOLERANCE } else { F32_TOLERANCE };
        model.assert_matches_reference(devices, &batches, tolerance);
    });
}

fn experts(devices: &[Arc<dyn Device>], cases: u32) {
    let flags = (any::<bool>(), any::<bool>());
    let strategy = (any::<u64>(), select(&FORMATS[..]), flags, routings(20), awkward(70), awkward(32), 33..250usize);
    for_cases(cases, strategy, |(seed, format, (exact, is_biased), routing, inner, few, many)| {
        // A token's row is its own logits, so that no rounding changes its experts.
        let mut model = RandomModel::new(seed, Kv::F32, exact);
        let width = routing.logits_width();
        let table = model.table(1, width, Format::F32);
        let norm = model.norm(width, false);
        let stack = |rows, cols, gated| Matrix { gated, experts: routing.experts, ..Matrix::new(rows, cols, format) };
        let gate_up = model.matrix(stack(2 * inner, width, true));
        let down = model.matrix(stack(width, inner, false));
        let [gate_up, down] = [gate_up, down].map(|matrix| {
            let rows = model.graph[matrix].stored_rows();
            Projection { matrix, bias: is_biased.then(|| model.vector(rows)) }
        });
        let gate_up = match is_biased {
            true => Linear::new(None, gate_up, Epilogue::Gate(CLAMPED)),
            false => Linear::new(Some(norm), gate_up, Epilogue::Gate(Activation::Silu)),
        };
        let down = Linear { factor: 0.625, ..Linear::new(None, down, Epilogue::Store) };
        let scales = model.vector(routing.experts);

        let mut program = ProgramBuilder::new(&mut model.graph);
        let x = program.embed(table, 1.0);
        let experts = Experts { routing, routes: Some(program.route(x, routing)), own_inputs: false };
        let gated = program.expert_linear(x, gate_up, experts);
        let chosen = program.expert_linear(gated, down, Experts { own_inputs: true, ..experts });
        let shared = routing.has_shared.then(|| program.norm(x, norm));
        program.combine(x, experts, chosen, shared);
        if !routing.has_shared {
            let weighed = program.weigh(experts, chosen, scales);
            program.add_norm(x, weighed, norm, None);
        }
        let result = program.pool(x);
        let program = program.finish("test", &[result], ROWS);
        let batches = [many, 1, few, 40].map(|rows| given_rows(&mut model, program, rows, width));
        let tolerance = if format.is_quantized() && !exact { INT8_TOLERANCE } else { F32_TOLERANCE };
        model.assert_matches_reference(devices, &batches, tolerance);
    });
}
