//! The memory through which weights reach the device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::submissions;
use crate::backend::tests::harness::{ROWS, gpu};
use crate::backend::{Device, Slice};
use crate::ir::{Graph, LowRank, Matrix, ProgramBuilder};
use crate::options::{GpuKernels, Kv};
use crate::quant::Format;

#[test]
fn staging_memory_serves_again_and_goes_with_the_last_row_or_the_executor() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let matrix = Matrix::new(40, 64, Format::Q8_0);
    let weights = (matrix, vec![0; matrix.stored_bytes() as usize]);
    let mut graph = Graph::new(ROWS, Kv::F16, false);
    let ids = [matrix; 4].map(|matrix| graph.add(matrix));
    let mut program = ProgramBuilder::new(&mut graph);
    let embedded = program.embed(ids[0], 1.0);
    let result = program.pool(embedded);
    program.finish("test", &[result], ROWS);
    let graph = Arc::new(graph);

    for is_finished in [true, false] {
        let mut executor = gpu.create(&graph).unwrap();
        let mut seen = Vec::new();
        for &id in &ids[..3] {
            executor.write_rows(id, &weights).unwrap();
            gpu.wait_until_idle();
            seen.extend(gpu.context.staging().buffers());
        }
        assert_eq!(seen, vec![seen[0].clone(); 3]);
        if is_finished {
            executor.write_rows(ids[3], &weights).unwrap();
        } else {
            drop(executor);
        }
        assert!(gpu.context.staging().buffers().is_empty());
        assert!((0..60).any(|_| !gpu.is_behind_with_weights(Slice::patient()).unwrap()));
        assert_eq!(gpu.context.staged.load(Relaxed), 0);
    }
}

#[test]
fn loading_an_adapter_submits_nothing() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let mut graph = Graph::new(ROWS, Kv::F16, false);
    let matrix = graph.add(Matrix::new(40, 64, Format::Q8_0));
    let change = LowRank::new(&graph, matrix, &[1.0; 2 * 64], &[1.0; 40 * 2]);
    let before = submissions(&gpu);
    gpu.create_lora(&Arc::new(graph), &[change]).unwrap();
    assert_eq!(submissions(&gpu), before + 1);
}

/// A real loss can't be staged: wgpu refuses to destroy a device while a step's results are in view.
#[test]
fn a_lost_device_is_not_polled_since_that_would_wait_for_the_view_of_the_results() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let buffer = gpu.context.buffer("test", 64, wgpu::BufferUsages::MAP_READ);
    let (sender, polled) = std::sync::mpsc::channel();
    buffer.map_async(wgpu::MapMode::Read, .., move |_| _ = sender.send(()));
    gpu.context.give_up("a test lost it");
    gpu.wait_until_idle();
    assert!(gpu.context.poll(None, Slice::patient()).is_err());
    assert!(polled.try_recv().is_err());
}
