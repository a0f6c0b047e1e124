//! How large a step may be, so that no dispatch outlasts a slow GPU's watchdog.

use std::sync::Arc;

use crate::backend::StepLimit;
use crate::backend::gpu::features::Features;
use crate::backend::gpu::programs::{Lowering, Programs};
use crate::backend::gpu::{AdapterKind, Gpu, widened};
use crate::backend::tests::harness::{ROWS, gpu};
use crate::ir::{Attention, Cache, Epilogue, Graph, Matrix, ProgramBuilder, Projection, Store};
use crate::options::{GpuKernels, Kv};
use crate::quant::Format;

const HEADS: usize = 32;
const HEAD_DIM: usize = 128;

/// An integrated GPU of 100 GFLOPS does so many multiplications in the two seconds that Windows allows.
const WATCHDOG_PRODUCTS: usize = 100_000_000_000;

/// Of a layer with Llama-3-8B's attention, and a product of so many features.
fn limit(gpu: &Gpu, kind: AdapterKind, features: usize, window: Option<usize>) -> StepLimit {
    let mut graph = Graph::new(ROWS, Kv::F16, false);
    let cache = graph.add(Cache { kv_heads: 8, head_dim: HEAD_DIM, store: Store::Full });
    let table = graph.add(Matrix::new(1, (HEADS + 16) * HEAD_DIM, Format::Q8_0));
    let matrix = graph.add(Matrix::new(features, HEADS * HEAD_DIM, Format::Q8_0));
    let mut program = ProgramBuilder::new(&mut graph);
    let qkv = program.embed(table, 1.0);
    let attended = program.attention(qkv, Attention { window, ..Attention::new(cache, HEADS, 1.0) });
    let products = program.linear(attended, None, Projection { matrix, bias: None }, Epilogue::Store);
    let result = program.pool(products);
    program.finish("layer", &[result], 1);
    let lowering = Lowering::new(gpu, Features { kind, ..gpu.features }, &Arc::new(graph));
    Programs::new(lowering).unwrap().step_limit
}

#[test]
fn large_products_and_long_sequences_get_fewer_rows() {
    let Some(mut gpu) = gpu(GpuKernels::Portable) else { return };
    gpu.piece_bytes = 1 << 30;
    for features in [4096, 28_672, 114_688] {
        let StepLimit { rows, attended, .. } = limit(&gpu, AdapterKind::Integrated, features, None);
        assert!(rows * features * HEADS * HEAD_DIM < WATCHDOG_PRODUCTS);
        assert!(attended * 2 * HEADS * HEAD_DIM < WATCHDOG_PRODUCTS && attended > 1024 * ROWS);
        assert_eq!(rows == ROWS, features == 4096);
        assert_eq!(limit(&gpu, AdapterKind::Discrete, features, None).rows, ROWS);
    }
    assert_eq!(limit(&gpu, AdapterKind::Integrated, 4096, Some(512)).attended, usize::MAX);
}

#[test]
fn a_large_decoder_gets_as_many_rows_as_every_adapter_can_bind() {
    let rows = |layers: usize, features: usize| {
        let mut graph = Graph::new(ROWS, Kv::F16, false);
        let table = graph.add(Matrix::new(1, 4096, Format::Q8_0));
        let matrix = graph.add(Matrix::new(features, 4096, Format::Q8_0));
        let mut program = ProgramBuilder::new(&mut graph);
        let input = program.embed(table, 1.0);
        for _ in 0..layers {
            program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
        }
        let result = program.pool(input);
        program.finish("layers", &[result], 1);
        widened(&graph).max_rows
    };
    assert_eq!([rows(4, 16_384), rows(8, 16_384), rows(8, 16_385), rows(8, 100_000)], [512, 2048, 1024, 512]);
}
