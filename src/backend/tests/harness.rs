//! Random graphs and weights, and the devices to run them on.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::sample::select;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::backend::gpu::{Gpu, Opening};
use crate::backend::reference::Reference;
use crate::backend::{Device, Executor, Pool, Progress, ROW_GRAIN, RowSource, Slice, cpu};
use crate::error::Result;
use crate::ir::{
    Batch, EMBEDDED, Graph, Id, Matrix, MatrixId, Norm, NormKind, PerStore, ProgramId, Segment, Store, VectorId,
};
use crate::options::{Backend, GpuKernels, Kv, RuntimeOptions};
use crate::quant::{Format, Layout};
use crate::skip;

/// Rounding in f32 sums of a few hundred terms.
pub const F32_TOLERANCE: f32 = 1e-5;
/// An activation may round the other way on its way into an f16 cache, and cooperative matrices have f16 operands.
pub const F16_TOLERANCE: f32 = 3e-3;
/// Inputs rounded to int8 are off by up to 1/254 of their block's largest.
pub const INT8_TOLERANCE: f32 = 2e-2;

pub const ROWS: usize = 512;

/// The formats that take any number of columns, and differ most.
pub const FORMATS: [Format; 6] =
    [Format::F32, Format::F16, Format::Bf16, Format::Q8_0, Format::Blocks(Layout::Q4_0), Format::Blocks(Layout::Q5_1)];

/// Every tier that this CPU has.
pub fn cpus(threads: usize) -> Vec<Arc<dyn Device>> {
    let pool = Arc::new(Pool::new(threads, Default::default()).unwrap());

    cpu::FASTEST_FIRST.into_iter().filter_map(|tier| cpu::open(tier, &pool).ok()).collect()
}

/// A new device each time, because tests that share one wait for each other's shaders to compile.
pub fn gpu(kernels: GpuKernels) -> Option<Gpu> {
    let options = RuntimeOptions::default().backend(Backend::Gpu).gpu_kernels(kernels);
    let gpu = skip::unless_available(open_gpu(&options))?;
    // Or a broken fast path would go untested.
    assert_eq!(gpu.take_warnings(), [""; 0]);
    Some(gpu)
}

pub fn open_gpu(options: &RuntimeOptions) -> Result<Gpu> {
    let pool = &Arc::new(Pool::new(2, Default::default()).unwrap());
    Opening { options, pool, may_start_threads: true, rival: None }.open()
}

/// The least that a GPU may have, and all that this one has.
pub const BOTH_KERNELS: &[GpuKernels] = &[GpuKernels::Portable, GpuKernels::Auto];
/// And what lies between, for products.
pub const ALL_KERNELS: &[GpuKernels] = &[GpuKernels::Portable, GpuKernels::NoMatrices, GpuKernels::Auto];
/// For what no feature changes.
pub const PORTABLE: &[GpuKernels] = &[GpuKernels::Portable];

/// GPUs that split test matrices, as a small adapter splits a vocabulary.
pub fn small_gpus(kernels: &[GpuKernels]) -> Vec<Arc<dyn Device>> {
    let small = |kernels| {
        let mut gpu = gpu(kernels)?;
        gpu.piece_bytes = 24_000;
        Some(Arc::new(gpu) as _)
    };
    kernels.iter().copied().filter_map(small).collect()
}

/// Runs `test` on the same seeded cases every time.
pub fn for_cases<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    // An emulator takes some thirty times as long.
    let cases = if std::env::var_os("INLAY_TEST_RUNNER").is_some() { cases.div_ceil(8) } else { cases };
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 50, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

pub fn step(executor: &mut dyn Executor, batch: &Batch, budget: Duration) {
    executor.begin(batch).unwrap();
    while executor.advance(batch, Slice { deadline: Instant::now() + budget, may_wait: true }).unwrap()
        != Progress::Done
    {}
}

/// Sizes on and beside the edges of vectors, blocks and tiles, or any other.
pub fn awkward(most: usize) -> impl Strategy<Value = usize> {
    let edges = [1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 97, 128, 129, 256];
    proptest::prop_oneof![select(edges.into_iter().filter(|&edge| edge <= most).collect::<Vec<_>>()), 1..=most]
}

/// Adds a segment of rows that are given as embeddings, and asks for an output for each.
pub fn push_rows(batch: &mut Batch, values: Vec<f32>, rows: usize, position: usize) -> &mut Segment {
    let first = batch.tokens.len();
    batch.embedded.extend(values);
    batch.outputs.extend((first..first + rows).map(|row| row..row + 1));
    batch.push(&vec![EMBEDDED; rows], position)
}

pub fn given_rows(model: &mut RandomModel, program: ProgramId, rows: usize, width: usize) -> Batch {
    let mut batch = Batch::new(program);
    // Off centre, so that a layer norm has a mean to remove.
    let values = model.floats(rows * width, 2.0).iter().map(|value| value + 0.5).collect();
    push_rows(&mut batch, values, rows, 0);
    batch
}

/// Defines a test for the CPU's tiers, and one for the GPU, which has fewer cases because each compiles shaders.
macro_rules! on_each_device {
    ($($name:ident: $cpu_cases:literal, $gpu_cases:literal, $kernels:ident;)+) => {$(
        mod $name {
            use crate::backend::tests::harness::{$kernels, cpus, small_gpus};

            #[test]
            fn on_cpu() {
                super::$name(&cpus(3), $cpu_cases);
            }

            #[test]
            fn on_gpu() {
                let gpus = small_gpus($kernels);
                if !gpus.is_empty() {
                    super::$name(&gpus, $gpu_cases);
                }
            }
        }
    )+};
}

pub(super) use on_each_device;

struct Run<'a>(&'a dyn RowSource, Range<usize>);

impl RowSource for Run<'_> {
    fn rows(&self) -> Range<usize> {
        self.1.clone()
    }

    fn row(&self, row: usize) -> Cow<'_, [u8]> {
        assert!(self.1.contains(&row));
        self.0.row(row)
    }
}

/// A graph, and the contents of its matrices.
pub struct RandomModel {
    pub graph: Graph,
    weights: Vec<(Matrix, Vec<u8>)>,
    random: Xoshiro256PlusPlus,
}

impl RandomModel {
    pub fn new(seed: u64, kv: Kv, exact: bool) -> Self {
        let graph = Graph { has_guards: true, ..Graph::new(ROWS, kv, exact) };
        Self { graph, weights: Vec::new(), random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random.next_u32() as usize % bound
    }

    /// Uniform from `-size` to `size`.
    pub fn floats(&mut self, len: usize, size: f32) -> Vec<f32> {
        (0..len).map(|_| self.random.next_u32() as i32 as f32 / i32::MAX as f32 * size).collect()
    }

    pub fn vector(&mut self, len: usize) -> VectorId {
        let values = self.floats(len, 1.5);
        self.graph.add(values)
    }

    pub fn norm(&mut self, width: usize, layer: bool) -> Norm {
        let kind = if layer { NormKind::Layer { bias: self.vector(width) } } else { NormKind::Rms };
        Norm { kind, gain: self.vector(width), epsilon: 0.01 }
    }

    pub fn matrix(&mut self, matrix: Matrix) -> MatrixId {
        let mut bytes = vec![0; matrix.stored_bytes() as usize];
        for row in bytes.chunks_mut(matrix.format.row_bytes(matrix.cols)) {
            matrix.format.encode(&self.floats(matrix.cols, 3.0 / (matrix.cols as f32).sqrt()), row);
        }
        self.weights.push((matrix, bytes));
        self.graph.add(matrix)
    }

    pub fn table(&mut self, rows: usize, cols: usize, format: Format) -> MatrixId {
        self.matrix(Matrix::new(rows, cols, format))
    }

    pub fn load(&self, device: &dyn Device) -> Box<dyn Executor> {
        let mut executor = device.create(&Arc::new(self.graph.clone())).unwrap();
        for (index, whole) in self.weights.iter().enumerate() {
            for first in whole.rows().step_by(3 * ROW_GRAIN) {
                let run = Run(whole, first..whole.rows().end.min(first + 3 * ROW_GRAIN));
                executor.write_rows(Id::new(index), &run).unwrap();
            }
        }
        executor
    }

    /// The first result of each batch, end to end. Slices are `budget` long.
    pub fn run(&self, device: &dyn Device, batches: &[Batch], budget: Duration) -> Vec<f32> {
        let mut executor = self.load(device);
        let mut sizes = PerStore::<usize>::default();
        let mut results = Vec::new();
        for batch in batches {
            for store in Store::ALL.into_iter().filter(|&store| self.graph.uses(store)) {
                if batch.pages_needed()[store] > sizes[store] {
                    sizes[store] = batch.pages_needed()[store];
                    executor.resize(store, sizes[store]).unwrap();
                }
            }
            step(&mut *executor, batch, budget);
            let width = self.graph[self.graph[batch.program].results[0]].width;
            results.extend(&executor.result(0)[..batch.outputs.len() * width]);
        }
        executor.check_guards().unwrap();
        results
    }

    pub fn assert_matches_reference(&self, devices: &[Arc<dyn Device>], batches: &[Batch], tolerance: f32) {
        let expected = self.run(&Reference, batches, Duration::ZERO);
        for device in devices {
            let actual = self.run(&**device, batches, Duration::from_millis(1));
            assert_close(&**device, &actual, &expected, self.tolerance_on(&**device, tolerance));
        }
    }

    /// Where weights and activations are multiplied as f16, none can be tighter than that type's.
    pub fn tolerance_on(&self, device: &dyn Device, tolerance: f32) -> f32 {
        let has_halves =
            !self.graph.exact && self.graph.matrices.iter().any(|matrix| device.rounds_to_f16(matrix.format));
        if has_halves { tolerance.max(F16_TOLERANCE) } else { tolerance }
    }
}

/// No element may differ from the expected by more than `tolerance` times the largest one, or times 1.
pub fn assert_close(device: &dyn Device, actual: &[f32], expected: &[f32], tolerance: f32) {
    let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let is_close = (actual - expected).abs() <= tolerance * largest;
        assert!(is_close, "{}: element {index} is {actual}, not {expected}", device.name());
    }
}
