//! Trying the kernels against the reference, since some drivers compile them wrongly.

use std::sync::Arc;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::executor::GpuExecutor;
use super::features::Features;
use super::{AdapterKind, Gpu};
use crate::backend::reference::Reference;
use crate::backend::{Device, Executor};
use crate::error::{Result, Status, ensure};
use crate::ir::{
    Attention, Batch, Cache, Epilogue, Graph, Id, Matrix, Norm, NormKind, PAGE_TOKENS, PageId, ProgramBuilder,
    ProgramId, Projection, Store,
};
use crate::options::Kv;
use crate::quant::{Format, Layout};

const HEAD_DIM: usize = 48;

/// On a device of one core, these take the largest tile: whole, and cut by an edge.
const MANY_ROWS: usize = 132;

/// The pages that `MANY_ROWS` fill, and the pages that they touch.
const FULL_PAGES: PageId = (MANY_ROWS / PAGE_TOKENS) as PageId;
const PAGES: usize = MANY_ROWS.div_ceil(PAGE_TOKENS);

/// From here on, several workgroups share a row's attention.
const DEPTH: usize = 256;

/// A matrix that makes two queries, a key and a value. The layout has offsets, and so uses all of a kernel.
const MATRIX: Matrix = Matrix::new(4 * HEAD_DIM, 96, Format::Blocks(Layout::Q4_1));

/// Of the largest result: some times what rounding the inputs to int8 can do.
const TOLERANCE: f32 = 0.03;

/// A product and attention, with steps of many rows, of one and of a few, near the start and at depth.
struct Trial {
    graph: Arc<Graph>,
    weights: (Matrix, Vec<u8>),
    batches: [Batch; 4],
}

/// The `claimed` features that work, with a warning for each that doesn't. Fails unless the base kernels work.
pub fn passing(gpu: &Gpu, claimed: Features) -> Result<Features> {
    let trial = Trial::new();
    let expected = trial.run(&mut *Reference.create(&trial.graph)?)?;
    let is_right = |features: Features| -> Result<bool> {
        // A discrete GPU would leave so narrow a matrix to the kernel for few rows.
        let kind = if features.kind == AdapterKind::Discrete { AdapterKind::Integrated } else { features.kind };
        let mut executor = GpuExecutor::new(gpu, Features { cores: 1, kind, ..features }, &trial.graph)?;
        let actual = trial.run(&mut executor)?;
        // Or the next path down would pass in the place of this one.
        executor.refusal().map_or(Ok(()), Err)?;
        Ok(expected.iter().zip(&actual).all(is_close))
    };
    let passes = |name: &str, features: Features| {
        let cause = match is_right(features) {
            Ok(true) => return Ok(true),
            Ok(false) => "they give wrong results, so update its driver".into(),
            Err(cause) if cause.status() == Status::DeviceLost => return Err(cause),
            Err(cause) => cause.to_string(),
        };
        gpu.context.warn(format!("{} runs without {name}: {cause}", gpu.name()));
        Ok(false)
    };
    let base = claimed.base();
    ensure!(is_right(base)?, NoDevice, "{} gives wrong results: update its driver, or use the CPU", gpu.name());
    let with_subgroups = Features { halves: false, fragments: None, ..claimed };
    let name = if claimed.int8 { "int8 dot products" } else { "subgroups" };
    let plain = if with_subgroups != base && passes(name, with_subgroups)? { with_subgroups } else { base };
    let with_fragments = Features { neighbours: claimed.neighbours, fragments: claimed.fragments, ..plain };
    if claimed.fragments.is_some() && passes("cooperative matrices", with_fragments)? {
        // They leave f16 arithmetic too little to do to be worth a check.
        return Ok(with_fragments);
    }
    // With int8 the trial's matrix would not reach those kernels.
    let halves =
        claimed.halves && plain != base && passes("f16 arithmetic", Features { int8: false, halves: true, ..plain })?;
    Ok(Features { halves, ..plain })
}

fn is_close((expected, actual): (&Vec<f32>, &Vec<f32>)) -> bool {
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    expected.iter().zip(actual).all(|(expected, actual)| (expected - actual).abs() <= TOLERANCE * largest)
}

impl Trial {
    fn new() -> Self {
        let mut random = SplitMix64::seed_from_u64(0);
        let mut floats = |len| (0..len).map(|_| random.next_u32() as i32 as f32 / i32::MAX as f32).collect::<Vec<_>>();
        let mut weights = (MATRIX, vec![0; MATRIX.stored_bytes() as usize]);
        MATRIX.format.encode(&floats(MATRIX.rows * MATRIX.cols), &mut weights.1);

        // The matrix is its own table of inputs.
        let mut graph = Graph::new(MANY_ROWS, Kv::F16, false);
        let cache = graph.add(Cache { kv_heads: 1, head_dim: HEAD_DIM, store: Store::Full });
        let matrix = graph.add(MATRIX);
        let norm = Norm { kind: NormKind::Rms, gain: graph.add(floats(MATRIX.cols)), epsilon: 1e-5 };
        let mut program = ProgramBuilder::new(&mut graph);
        let input = program.embed(matrix, 1.0);
        let products = program.linear(input, Some(norm), Projection { matrix, bias: None }, Epilogue::Store);
        let attended = program.attention(products, Attention::new(cache, 2, 0.003));
        let results = [products, attended].map(|value| program.pool(value));
        let program = program.finish("check", &results, MANY_ROWS);

        let deep_pages = || (0..FULL_PAGES).cycle().take(DEPTH / PAGE_TOKENS).chain([FULL_PAGES]);
        let batches = [
            batch(program, MANY_ROWS, 0, 0..=FULL_PAGES),
            batch(program, 1, DEPTH, deep_pages()),
            batch(program, 12, DEPTH, deep_pages()),
            batch(program, 3, 0, [FULL_PAGES]),
        ];
        Self { graph: Arc::new(graph), weights, batches }
    }

    /// Each result of each step.
    fn run(&self, executor: &mut dyn Executor) -> Result<Vec<Vec<f32>>> {
        executor.write_rows(Id::new(0), &self.weights)?;
        executor.resize(Store::Full, PAGES)?;
        let mut all = Vec::new();
        for batch in &self.batches {
            executor.run(batch)?;
            for (index, &result) in self.graph[batch.program].results.iter().enumerate() {
                all.push(executor.result(index)[..batch.outputs.len() * self.graph[result].width].to_vec());
            }
        }
        Ok(all)
    }
}

fn batch(program: ProgramId, rows: usize, position: usize, pages: impl IntoIterator<Item = PageId>) -> Batch {
    let mut batch = Batch::new(program);
    batch.push(&Vec::from_iter(0..rows as i32), position);
    batch.set_pages(Store::Full, pages);
    batch.outputs.extend((0..rows).map(|row| row..row + 1));
    batch
}
