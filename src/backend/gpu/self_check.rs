//! Trying the fast kernels against the reference, since some drivers compile them wrongly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::Gpu;
use super::executor::GpuExecutor;
use super::features::Features;
use crate::backend::reference::Reference;
use crate::backend::{Device, Executor, Progress, Slice};
use crate::error::{Error, Result, ensure};
use crate::ir::{
    Attention, Batch, Cache, Epilogue, Graph, Id, Matrix, Norm, NormKind, PAGE_TOKENS, ProgramBuilder, Projection,
    Store,
};
use crate::options::Kv;
use crate::quant::{Format, Layout};

const HEAD_DIM: usize = 48;

/// On a device of one core, these take the largest tile: whole, and cut by an edge.
const MANY_ROWS: usize = 132;
const PAGES: usize = MANY_ROWS.div_ceil(PAGE_TOKENS);

/// It makes one query, key and value. The layout has offsets, and so uses all of a kernel.
const MATRIX: Matrix = Matrix::new(3 * HEAD_DIM, 96, Format::Blocks(Layout::Q4_1));

/// Of the largest result: some times what rounding the inputs to int8 can do.
const TOLERANCE: f32 = 0.03;

/// Those of the `claimed` features that work, and a warning for each that doesn't.
pub fn passing(gpu: &Gpu, claimed: Features) -> (Features, Vec<String>) {
    let mut warnings = Vec::new();
    // Each has the rows that bring its kernel into play.
    let mut passes = |name: &str, rows: usize| {
        let warn = |cause: &Error| {
            warnings.push(format!("{} runs without {name}: {}", gpu.name(), cause.message().replace('\n', " ")))
        };
        check(gpu, Features { cores: 1, ..claimed }, rows).inspect_err(warn).is_ok()
    };
    let int8 = claimed.int8 && passes("int8 dot products", 1);
    let fragments = claimed.fragments.filter(|_| passes("cooperative matrices", MANY_ROWS));
    (Features { int8, fragments, ..claimed }, warnings)
}

fn check(gpu: &Gpu, features: Features, rows: usize) -> Result<()> {
    let mut random = SplitMix64::seed_from_u64(0);
    let mut floats = |len| (0..len).map(|_| random.next_u32() as i32 as f32 / i32::MAX as f32).collect::<Vec<_>>();
    let mut weights = (MATRIX, vec![0; MATRIX.stored_bytes() as usize]);
    MATRIX.format.encode(&floats(MATRIX.rows * MATRIX.cols), &mut weights.1);

    // The matrix is its own table of inputs.
    let mut graph = Graph::new(rows, Kv::F16, false);
    let cache = graph.add(Cache { kv_heads: 1, head_dim: HEAD_DIM, store: Store::Full });
    let (matrix, gain) = (graph.add(MATRIX), graph.add(floats(MATRIX.cols)));
    let mut program = ProgramBuilder::new(&mut graph);
    let (input, norm) = (program.embed(matrix, 1.0), Norm { kind: NormKind::Rms, gain, epsilon: 1e-5 });
    let products = program.linear(input, Some(norm), Projection { matrix, bias: None }, Epilogue::Store);
    // One row's attention has no fast path to try.
    let last = if rows > 1 { program.attention(products, Attention::new(cache, 1, 0.003)) } else { products };
    let (len, result) = (rows * program.graph[last].width, program.pool(last));
    let mut batch = Batch::new(program.finish("check", &[result], rows));
    batch.push(&Vec::from_iter((0..MATRIX.rows as i32).cycle().take(rows)), 0);
    batch.set_pages(Store::Full, 0..PAGES as u32);
    batch.outputs.extend((0..rows).map(|row| row..row + 1));

    let run = |executor: &mut dyn Executor| {
        executor.write_rows(Id::new(0), &weights)?;
        executor.resize(Store::Full, PAGES)?;
        let mut progress = executor.begin(&batch)?;
        while progress != Progress::Done {
            progress = executor
                .advance(&batch, Slice { deadline: Instant::now() + Duration::from_secs(1), may_wait: true })?;
        }
        Ok::<_, Error>(executor.result(0)[..len].to_vec())
    };
    let graph = Arc::new(graph);
    let (expected, actual) =
        (run(&mut *Reference.create(&graph)?)?, run(&mut GpuExecutor::new(gpu, features, &graph)?)?);
    let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let is_close =
        expected.iter().zip(actual).all(|(expected, actual)| (expected - actual).abs() <= TOLERANCE * largest);
    ensure!(is_close, Unsupported, "they give wrong results, so update its driver");
    Ok(())
}
