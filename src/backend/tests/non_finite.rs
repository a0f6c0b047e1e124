//! No kernel turns a NaN or an overflow into a number that would pass for a result.

use std::sync::Arc;
use std::time::Duration;

use super::harness::*;
use super::mixers::{attach_state, random_latent, random_rule, random_scan};
use crate::backend::Device;
use crate::ir::*;
use crate::options::Kv;
use crate::quant::{Format, are_finite};

/// A number whose square overflows.
const HUGE: f32 = 1e20;
const DIM: usize = 32;

macro_rules! on_cpu_and_gpu {
    ($($name:ident: $kernels:ident;)+) => {$(
        mod $name {
            use crate::backend::tests::harness::{$kernels, cpus, small_gpus};

            #[test]
            fn on_cpu() {
                cpus(1).iter().for_each(super::$name);
            }

            #[test]
            fn on_gpu() {
                small_gpus($kernels).iter().for_each(super::$name);
            }
        }
    )+};
}

on_cpu_and_gpu! {
    norms: BOTH_KERNELS;
    products: ALL_KERNELS;
    clamped_gates: BOTH_KERNELS;
    caches: BOTH_KERNELS;
    heads: PORTABLE;
    latents: PORTABLE;
    delta_rule: PORTABLE;
    selective_scan: PORTABLE;
}

/// A program from given rows to their results.
struct Probe {
    model: RandomModel,
    program: ProgramId,
    width: usize,
}

impl Probe {
    fn new(mut model: RandomModel, width: usize, ops: impl FnOnce(&mut ProgramBuilder, ValueId) -> ValueId) -> Self {
        let table = model.table(1, width, Format::F32);
        let mut program = ProgramBuilder::new(&mut model.graph);
        let input = program.embed(table, 1.0);
        let output = ops(&mut program, input);
        let result = program.pool(output);
        let program = program.finish("test", &[result], ROWS);
        Self { model, program, width }
    }

    /// Steps of one sequence, of these lengths.
    fn batches(&mut self, steps: &[usize]) -> Vec<Batch> {
        let mut batches = vec![Batch::new(self.program); steps.len()];
        let mut position = 0;
        for (step, (batch, &rows)) in (0..).zip(batches.iter_mut().zip(steps)) {
            push_rows(batch, self.model.floats(rows * self.width, 1.0), rows, position);
            position += rows;
            if self.model.graph.uses(Store::Full) {
                batch.set_pages(Store::Full, 0..position.div_ceil(PAGE_TOKENS) as u32);
            }
            if self.model.graph.uses(Store::State) {
                attach_state(batch, 0, step);
            }
        }
        batches
    }

    /// Whether the result is finite in the last row that the first one reaches.
    fn is_finite(&self, device: &Arc<dyn Device>, batches: &[Batch]) -> bool {
        let graph = &self.model.graph;
        let results = self.model.run(&**device, batches, Duration::from_secs(1));
        let mut rows = results.chunks(graph[graph[self.program].results[0]].width);
        let remembers = Store::ALL.into_iter().any(|store| graph.uses(store));
        are_finite(if remembers { rows.next_back() } else { rows.next() }.unwrap())
    }

    /// Puts `value` in a column of the first row.
    #[track_caller]
    fn assert_spoilt(&mut self, device: &Arc<dyn Device>, steps: &[usize], column: usize, value: f32) {
        let mut batches = self.batches(steps);
        assert!(self.is_finite(device, &batches));
        batches[0].embedded[column] = value;
        let name = device.name();
        let kv = self.model.graph.kv;
        assert!(
            !self.is_finite(device, &batches),
            "{name} lost {value:e} in column {column}, with {steps:?} and {kv:?}"
        );
    }

    /// Makes one feature of a product a NaN, as a sum of two overflows would.
    #[track_caller]
    fn assert_spoilt_by_bias(&mut self, device: &Arc<dyn Device>, projection: Projection, feature: usize) {
        let batches = self.batches(&[1]);
        let bias = projection.bias.unwrap().index();
        assert!(self.is_finite(device, &batches));
        let before = std::mem::replace(&mut self.model.graph.vectors[bias][feature], f32::NAN);
        assert!(!self.is_finite(device, &batches), "{} lost a NaN in feature {feature}", device.name());
        self.model.graph.vectors[bias][feature] = before;
    }
}

fn norms(device: &Arc<dyn Device>) {
    for is_layer_norm in [false, true] {
        let mut model = RandomModel::new(0, Kv::F32, true);
        let norm = model.norm(DIM, is_layer_norm);
        Probe::new(model, DIM, |program, input| program.norm(input, norm)).assert_spoilt(device, &[1], 3, HUGE);
    }
}

fn products(device: &Arc<dyn Device>) {
    for (format, activation) in [(Format::Q8_0, Activation::Relu), (Format::F16, Activation::Tanh { cap: 30.0 })] {
        let mut model = RandomModel::new(0, Kv::F32, false);
        let norm = model.norm(DIM, false);
        let projection = Projection { matrix: model.table(DIM, DIM, format), bias: None };
        let mut probe = Probe::new(model, DIM, |program, input| {
            program.linear(input, Some(norm), projection, Epilogue::Activate(activation))
        });
        for rows in [1, 40] {
            for value in [f32::NAN, f32::INFINITY, HUGE] {
                probe.assert_spoilt(device, &[rows], 3, value);
            }
        }
    }
}

fn clamped_gates(device: &Arc<dyn Device>) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let matrix = model.matrix(Matrix { gated: true, ..Matrix::new(DIM, DIM, Format::F32) });
    let projection = Projection { matrix, bias: Some(model.vector(DIM)) };
    let epilogue = Epilogue::Gate(Activation::ClampedSilu { slope: 1.7, limit: 7.0 });
    let mut probe = Probe::new(model, DIM, |program, input| program.linear(input, None, projection, epilogue));
    for gate_or_up in [2, 3] {
        probe.assert_spoilt_by_bias(device, projection, gate_or_up);
    }
}

fn one_head(model: &mut RandomModel) -> Attention {
    Attention::new(model.graph.add(Cache { kv_heads: 1, head_dim: DIM, store: Store::Full }), 1, 0.2)
}

fn caches(device: &Arc<dyn Device>) {
    for kv in [Kv::F32, Kv::F16, Kv::Q8, Kv::Q4] {
        let mut model = RandomModel::new(0, kv, false);
        let attention = one_head(&mut model);
        let mut probe = Probe::new(model, 3 * DIM, |program, qkv| program.attention(qkv, attention));
        for steps in [&[1, 1][..], &[40]] {
            probe.assert_spoilt(device, steps, DIM + 3, f32::NAN);
            probe.assert_spoilt(device, steps, 2 * DIM + 3, f32::NAN);
            probe.assert_spoilt(device, steps, 2 * DIM + 3, f32::NEG_INFINITY);
        }
    }
}

fn heads(device: &Arc<dyn Device>) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let attention = Attention {
        head_norm: Some(model.norm(2 * DIM, false)),
        gate: Some(OutputGate::EachElement),
        ..one_head(&mut model)
    };
    let mut probe = Probe::new(model, 4 * DIM, |program, qkv| program.attention(qkv, attention));
    probe.assert_spoilt(device, &[1], 3, HUGE);
    probe.assert_spoilt(device, &[40], DIM + 3, HUGE);
    probe.assert_spoilt(device, &[1], 3 * DIM + 3, f32::NAN);
}

/// A product of the input that stays small, so that a huge input reaches an op by one way alone.
fn bounded(program: &mut ProgramBuilder, input: ValueId, projection: Projection) -> ValueId {
    program.linear(input, None, projection, Epilogue::Activate(Activation::Tanh { cap: 1.0 }))
}

fn projection(model: &mut RandomModel, features: usize, cols: usize) -> Projection {
    Projection { matrix: model.table(features, cols, Format::F32), bias: Some(model.vector(features)) }
}

fn latents(device: &Arc<dyn Device>) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let attention = random_latent(&mut model, [1, DIM, 2]);
    let width = attention.entry_dim();
    let to_queries = [DIM, attention.rotated_dim].map(|features| projection(&mut model, features, width));
    let mut probe = Probe::new(model, width, |program, entries| {
        let [latent, rotated] = to_queries.map(|projection| bounded(program, entries, projection));
        program.latent_attention([latent, rotated, entries], attention)
    });
    probe.assert_spoilt(device, &[1, 1], 3, HUGE);
}

fn delta_rule(device: &Arc<dyn Device>) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let rule = random_rule(&mut model, 1, 1, DIM, DIM);
    let to_gates = projection(&mut model, rule.gates_width(), rule.qkv_width());
    let mut probe = Probe::new(model, rule.qkv_width(), |program, qkv| {
        let gates = bounded(program, qkv, to_gates);
        program.delta_rule(qkv, gates, rule)
    });
    probe.assert_spoilt(device, &[1], 3, HUGE);
    probe.assert_spoilt(device, &[1, 1], DIM + 3, HUGE);
    probe.assert_spoilt(device, &[1], 2 * DIM + 3, 1e30);
    // The strength, and the time step.
    for gate in [DIM, DIM + 1] {
        probe.assert_spoilt_by_bias(device, to_gates, gate);
    }
}

fn selective_scan(device: &Arc<dyn Device>) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let scan = random_scan(&mut model, [1, 1, DIM, DIM]);
    let to_gates = projection(&mut model, scan.gates_width(), scan.input_width());
    let mut probe = Probe::new(model, scan.input_width(), |program, input| {
        let gates = bounded(program, input, to_gates);
        program.selective_scan(input, gates, scan)
    });
    probe.assert_spoilt(device, &[1], 3, 1e30);
    // The time step.
    probe.assert_spoilt_by_bias(device, to_gates, scan.gates_width() - 1);
}
