//! Random graphs and weights, and the devices to run them on.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::backend::gpu::Gpu;
use crate::backend::reference::Reference;
use crate::backend::{Device, Executor, Pool, Progress, ROW_GRAIN, Slice, cpu};
use crate::ir::{Batch, Graph, Id, Limits, Matrix, MatrixId, Norm, NormKind, VectorId};
use crate::options::{CpuKernels, Kv};
use crate::quant::Format;

#[path = "../../../tests/support/skip.rs"]
mod skip;

pub const FORMATS: [Format; 5] = [Format::F32, Format::F16, Format::Bf16, Format::Q8_0, Format::Q4_0];

/// Every tier that this CPU has.
pub fn cpus(threads: usize) -> Vec<Arc<dyn Device>> {
    let pool = Arc::new(Pool::new(threads).unwrap());
    let tiers = [CpuKernels::Portable, CpuKernels::Avx2, CpuKernels::Avx512];
    tiers.into_iter().filter_map(|tier| cpu::open(tier, &pool).ok()).collect()
}

pub fn gpu() -> Option<Arc<dyn Device>> {
    static GPU: LazyLock<Result<Arc<Gpu>, crate::Error>> = LazyLock::new(|| {
        let mut gpu = Gpu::open(None, true, &Arc::new(Pool::new(1)?))?;
        // So small that test matrices are split, as a vocabulary is on a small adapter.
        gpu.part_bytes = 24_000;
        Ok(Arc::new(gpu))
    });
    skip::unless_available(GPU.clone()).map(|gpu| gpu as _)
}

/// Runs `test` on the same seeded cases every time.
pub fn for_cases<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 50, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// A graph, and the contents of its matrices.
pub struct RandomModel {
    pub graph: Graph,
    weights: Vec<Vec<u8>>,
    random: Xoshiro256PlusPlus,
}

impl RandomModel {
    pub fn new(seed: u64, kv: Kv, exact: bool) -> Self {
        let graph = Graph::new(Limits { rows: 512, outputs: 512 }, kv, exact);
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
        let mut bytes = vec![0; matrix.rows * matrix.format.row_bytes(matrix.cols)];
        for row in bytes.chunks_mut(matrix.format.row_bytes(matrix.cols)) {
            matrix.format.encode(&self.floats(matrix.cols, 3.0 / (matrix.cols as f32).sqrt()), row);
        }
        self.weights.push(bytes);
        self.graph.add(matrix)
    }

    pub fn table(&mut self, rows: usize, cols: usize, format: Format) -> MatrixId {
        self.matrix(Matrix { rows, cols, format, gated: false })
    }

    pub fn load(&self, device: &dyn Device) -> Box<dyn Executor> {
        let mut executor = device.create(&Arc::new(self.graph.clone())).unwrap();
        for (index, (matrix, bytes)) in self.graph.matrices.iter().zip(&self.weights).enumerate() {
            let run = 3 * ROW_GRAIN;
            for (part, bytes) in bytes.chunks(run * matrix.format.row_bytes(matrix.cols)).enumerate() {
                executor.write_rows(Id::new(index), part * run, bytes).unwrap();
            }
        }
        executor
    }

    /// The first result of each batch, end to end. Slices are `budget` long.
    pub fn run(&self, device: &dyn Device, batches: &[Batch], budget: Duration) -> Vec<f32> {
        let mut executor = self.load(device);
        let mut results = Vec::new();
        for batch in batches {
            executor.reserve_pages(batch.pages.iter().max().map_or(0, |&page| page as usize + 1)).unwrap();
            executor.begin(batch).unwrap();
            let slice = || Slice { deadline: Instant::now() + budget, may_wait: true };
            while executor.advance(batch, slice()).unwrap() != Progress::Done {}
            let width = self.graph[self.graph[batch.program].results[0]].width;
            results.extend(&executor.result(0)[..batch.outputs.len() * width]);
        }
        results
    }

    /// No element may differ from the reference by more than `tolerance` times the largest one, or times 1.
    pub fn assert_matches_reference(&self, devices: &[Arc<dyn Device>], batches: &[Batch], tolerance: f32) {
        let expected = self.run(&Reference, batches, Duration::ZERO);
        let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
        for device in devices {
            let actual = self.run(&**device, batches, Duration::from_millis(1));
            assert_eq!(actual.len(), expected.len());
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                assert!(
                    (actual - expected).abs() <= tolerance * largest,
                    "{}: element {index} is {actual}, not {expected}",
                    device.name()
                );
            }
        }
    }
}
