//! Weights and inputs at the ends of the range of f16.

use std::time::Duration;

use crate::backend::Device;
use crate::backend::reference::Reference;
use crate::backend::tests::harness::{
    F16_TOLERANCE, INT8_TOLERANCE, ROWS, RandomModel, assert_close, given_rows, gpu, step,
};
use crate::ir::{Epilogue, Matrix, ProgramBuilder, Projection};
use crate::options::{GpuKernels, Kv};
use crate::quant::{Format, Layout, WIDE_UNIT};
use crate::skip;

/// The products of several rows with a matrix whose last weight is `weight`. Their table has such a weight too.
fn products(device: &dyn Device, format: Format, weight: f32, exact: bool) -> Vec<f32> {
    let mut model = RandomModel::new(0, Kv::F32, exact);
    let shape = Matrix::new(16, WIDE_UNIT, format);
    let table = model.matrix(shape);
    let matrix = model.matrix(shape);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(table, 1.0);
    let products = program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
    let result = program.pool(products);
    let program = program.finish("test", &[result], ROWS);
    let batch = given_rows(&mut model, program, 40, shape.cols);

    let mut values = model.floats(shape.rows * shape.cols, 1.0);
    *values.last_mut().unwrap() = weight;
    let mut weights = (shape, vec![0; shape.stored_bytes() as usize]);
    format.encode(&values, &mut weights.1);
    let mut executor = model.load(device);
    executor.write_rows(table, &weights).unwrap();
    executor.write_rows(matrix, &weights).unwrap();
    step(&mut *executor, &batch, Duration::from_secs(1));
    executor.result(0)[..batch.outputs.len() * shape.rows].to_vec()
}

#[test]
fn a_weight_that_would_overflow_takes_the_next_path_only_where_it_would() {
    let (Some(with), Some(without)) = (gpu(GpuKernels::Auto), gpu(GpuKernels::NoMatrices)) else { return };
    if skip::unless_available(with.features.fragments.ok_or("no cooperative matrices")).is_none() {
        return;
    }
    let cases = [(Format::Q8_0, 990.0), (Format::Blocks(Layout::Q4_K), -900.0), (Format::Bf16, 65_280.0)];
    for (format, fitting) in cases {
        let too_large = 1.2 * fitting;
        let trials = [
            (&with, too_large, false, 1),
            (&with, 100.0 * too_large, false, 1),
            (&with, fitting, false, 0),
            (&with, too_large, true, 0),
            (&without, too_large, false, 0),
        ];
        for (device, weight, exact, warnings) in trials {
            let expected = products(&Reference, format, weight, exact);
            assert_close(device, &products(device, format, weight, exact), &expected, INT8_TOLERANCE);
            assert_eq!(device.take_warnings().len(), warnings);
        }
    }
}

#[test]
fn arithmetic_in_f16_takes_operands_of_any_size() {
    const COLS: usize = 96;
    let Some(gpu) = gpu(GpuKernels::NoMatrices) else { return };
    if skip::unless_available(gpu.features.halves.then_some(()).ok_or("no f16 arithmetic")).is_none() {
        return;
    }
    // A discrete GPU would take the kernel for few rows with a narrower matrix.
    let shape = Matrix::new(300, COLS, Format::Bf16);
    let mut model = RandomModel::new(0, Kv::F32, false);
    let table = model.table(1, COLS, Format::F32);
    let matrix = model.matrix(shape);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(table, 1.0);
    let products = program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
    let result = program.pool(products);
    let program = program.finish("test", &[result], ROWS);

    // Without any spread, every product of a block is as large as can be.
    for (size, spread) in [(1e12, 1.0), (1e-12, 1.0), (1.0, 0.0)] {
        let sized = |values: Vec<f32>, size: f32| -> Vec<f32> {
            values.into_iter().map(|value| size * (spread * value + 1.99 * (1.0 - spread))).collect()
        };
        let mut batch = given_rows(&mut model, program, 40, COLS);
        batch.embedded = sized(batch.embedded, size);
        let mut weights = (shape, vec![0; shape.stored_bytes() as usize]);
        shape.format.encode(&sized(model.floats(shape.rows * COLS, 1.0), size.recip()), &mut weights.1);
        let [actual, expected] = [&gpu as &dyn Device, &Reference].map(|device| {
            let mut executor = model.load(device);
            executor.write_rows(matrix, &weights).unwrap();
            step(&mut *executor, &batch, Duration::from_secs(1));
            executor.result(0)[..batch.outputs.len() * shape.rows].to_vec()
        });
        assert_close(&gpu, &actual, &expected, F16_TOLERANCE);
    }
}
