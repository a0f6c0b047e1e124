//! When pipelines are compiled, where they are kept, and what becomes of those that compute wrongly.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Device;
use crate::backend::gpu::features::{Features, Fragments};
use crate::backend::gpu::{AdapterKind, Gpu, cache_dir, self_check};
use crate::backend::reference::Reference;
use crate::backend::tests::harness::*;
use crate::error::Status;
use crate::ir::{Batch, Epilogue, ProgramBuilder, Projection};
use crate::options::{Backend, GpuKernels, Kv, RuntimeOptions};
use crate::quant::Format;
use crate::skip;

/// A product, and steps for three of its kernels.
fn product() -> (RandomModel, [Batch; 3]) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    let matrix = model.table(64, 64, Format::F32);
    let mut program = ProgramBuilder::new(&mut model.graph);
    let input = program.embed(matrix, 1.0);
    let products = program.linear(input, None, Projection { matrix, bias: None }, Epilogue::Store);
    let result = program.pool(products);
    let program = program.finish("test", &[result], ROWS);
    let batches = [1, 2, 3].map(|rows| given_rows(&mut model, program, rows, 64));
    (model, batches)
}

#[test]
fn a_pipeline_for_several_rows_waits_for_its_step_or_a_warm_up_unless_there_are_no_threads() {
    let (Some(lazy), Some(mut eager)) = (gpu(GpuKernels::Portable), gpu(GpuKernels::Portable)) else { return };
    let (model, [one, two, _]) = product();
    let of_self_check = lazy.context.pipelines.compiled();
    let compiled_on = |gpu: &Gpu| gpu.context.pipelines.compiled() - of_self_check;
    let mut executor = model.load(&lazy);
    assert_eq!(compiled_on(&lazy), 3);
    for (batch, compiled) in [(&one, 3), (&two, 4), (&one, 4)] {
        step(&mut *executor, batch, Duration::ZERO);
        assert_eq!(compiled_on(&lazy), compiled);
    }
    // A large GPU leaves a matrix of this width to the kernels for few rows.
    let all = if lazy.features.kind == AdapterKind::Discrete { 5 } else { 6 };
    executor.touch(0);
    step(&mut *executor, &one, Duration::ZERO);
    assert_eq!(compiled_on(&lazy), all);

    eager.compilers = 0;
    model.load(&eager);
    assert_eq!(compiled_on(&eager), all);
}

#[test]
fn a_step_can_be_dropped_while_it_compiles() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let (model, [_, two, three]) = product();
    let mut executor = model.load(&gpu);
    executor.begin(&three).unwrap();
    assert!(executor.is_compiling());
    step(&mut *executor, &two, Duration::ZERO);
    let expected = model.run(&Reference, &[two], Duration::ZERO);
    assert_close(&gpu, &executor.result(0)[..expected.len()], &expected, F32_TOLERANCE);
}

#[test]
fn a_cache_is_written_and_a_damaged_one_replaced() {
    let Some(plain) = gpu(GpuKernels::Portable) else { return };
    let parent = tempfile::tempdir().unwrap();
    let (model, [batch, ..]) = product();
    let open = |folder: &str| {
        let options = RuntimeOptions::default().backend(Backend::Gpu).gpu_kernels(GpuKernels::Portable);
        open_gpu(&options.cache_dir(parent.path().join(folder).to_str().unwrap()))
    };
    let run = || {
        let gpu = Arc::new(open("new/ünder").unwrap());
        model.assert_matches_reference(&[gpu as _], std::slice::from_ref(&batch), F32_TOLERANCE);
    };
    run();
    let files: Vec<_> =
        std::fs::read_dir(parent.path().join("new/ünder")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), usize::from(plain.context.device.features().contains(wgpu::Features::PIPELINE_CACHE)));
    for file in files {
        assert!(cache_dir::read(&file).is_some());
        run();
        let mut bytes = std::fs::read(&file).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(&file, bytes).unwrap();
        assert!(cache_dir::read(&file).is_none());
        run();
        assert!(cache_dir::read(&file).is_some());
    }

    std::fs::write(parent.path().join("file"), "").unwrap();
    let refusal = open("file").err().unwrap();
    assert!(refusal.status() == Status::Io && refusal.message().contains("cache_dir"));
}

#[test]
fn a_fast_path_that_is_refused_is_dropped() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let fragments = Some(Fragments { side: 16, largest_subgroup: 32, is_metal: false });
    let features =
        self_check::passing(&gpu, Features { neighbours: 4, int8: true, fragments, ..gpu.features }).unwrap();
    let dropped = gpu.take_warnings().into_iter().filter(|warning| warning.contains(" runs without "));
    assert_eq!((features, dropped.count()), (gpu.features, 2));
}

#[test]
fn a_fast_path_that_computes_wrongly_is_dropped_and_the_other_stays() {
    let Some(gpu) = gpu(GpuKernels::Auto) else { return };
    let Some(fragments) = skip::unless_available(gpu.features.fragments.ok_or("no cooperative matrices")) else {
        return;
    };
    // As if the driver had run larger subgroups than it said: some patches then get none.
    let fragments = Some(Fragments { largest_subgroup: fragments.largest_subgroup / 2, ..fragments });
    let features = self_check::passing(&gpu, Features { fragments, ..gpu.features }).unwrap();
    assert_eq!(
        gpu.take_warnings(),
        [format!("{} runs without cooperative matrices: they give wrong results, so update its driver", gpu.name())]
    );
    assert_eq!(features, Features { fragments: None, ..gpu.features });
}
