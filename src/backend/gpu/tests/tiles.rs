//! Tiles that small test matrices don't get on this device, and fragments as Metal takes them.

use std::sync::Arc;

use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::self_check;
use crate::backend::tests::harness::*;
use crate::ir::{Activation, Epilogue, Matrix, ProgramBuilder, Projection};
use crate::options::{GpuKernels, Kv};
use crate::quant::{Format, Layout};
use crate::skip;

/// To a device of few cores, a small matrix is a wide one.
#[test]
fn the_tiles_for_any_count_of_cores_give_the_same_product() {
    const COLS: usize = 35 * 32;
    let mut model = RandomModel::new(0, Kv::F32, false);
    let table = model.table(1, COLS, Format::F32);
    let norm = model.norm(COLS, false);
    let matrix = model.matrix(Matrix { gated: true, ..Matrix::new(300, COLS, Format::Blocks(Layout::Q4_1)) });
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(table, 1.0);
    let gate = Epilogue::Gate(Activation::Silu);
    let products = program.linear(input, Some(norm), Projection { matrix, bias: None }, gate);
    let result = program.pool(products);
    let program = program.finish("test", &[result], ROWS);
    let batches = [1, 2, 3, 7, 13, 30, 60, 130].map(|rows| given_rows(&mut model, program, rows, COLS));

    for kernels in [GpuKernels::Auto, GpuKernels::NoMatrices] {
        let Some(mut gpu) = gpu(kernels) else { return };
        for cores in [1, 2, 4, 10, 100] {
            gpu.features.cores = cores;
            model.assert_matches_reference(&[Arc::new(gpu.clone())], &batches, INT8_TOLERANCE);
        }
    }
}

/// Vulkan can run what is written for Metal.
#[test]
fn fragments_from_arrays_of_scalars_pass_the_self_check() {
    let Some(gpu) = gpu(GpuKernels::Auto) else { return };
    let Some(fragments) = skip::unless_available(gpu.features.fragments.ok_or("no cooperative matrices")) else {
        return;
    };
    let as_metal = Features { int8: false, fragments: Some(Fragments { is_metal: true, ..fragments }), ..gpu.features };
    assert_eq!(self_check::passing(&gpu, as_metal).unwrap(), as_metal);
}
