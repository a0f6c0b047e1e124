//! The largest logits as the device selects them, and the whole rows that follow.

use std::time::{Duration, Instant};

use super::submissions;
use crate::backend::Device;
use crate::backend::gpu::AdapterKind;
use crate::backend::gpu::step::FEW_ROWS;
use crate::backend::tests::harness::{RandomModel, gpu, push_rows, step};
use crate::ir::{Batch, Matrix, ProgramBuilder, ProgramId};
use crate::options::{GpuKernels, Kv};
use crate::quant::Format;

const VOCAB: usize = 20_011;

fn giving_its_input() -> (RandomModel, ProgramId) {
    let mut model = RandomModel::new(0, Kv::F32, true);
    model.graph.max_rows = FEW_ROWS + 1;
    let table = model.matrix(Matrix::new(1, VOCAB, Format::F32));
    let mut program = ProgramBuilder::new(&mut model.graph);
    let given = program.embed(table, 1.0);
    let logits = program.pool(given);
    let program = program.finish("test", &[logits], 8);
    model.graph.programs[0].logits = Some(logits);
    (model, program)
}

fn shortlisting_eight(program: ProgramId, values: &[f32]) -> Batch {
    let mut batch = Batch::new(program);
    push_rows(&mut batch, values.to_vec(), values.len() / VOCAB, 0);
    batch.outputs.truncate(8);
    batch.shortlisted_outputs = 8;
    batch
}

#[test]
fn a_shortlist_has_just_the_logits_above_its_floor_and_the_row_outlives_later_steps() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let (mut model, program) = giving_its_input();
    let mut executor = model.load(&gpu);
    let mut kept = Vec::new();

    for _ in 0..4 {
        let mut rows = [(); 6].map(|()| model.floats(VOCAB, 10.0));
        rows[1].iter_mut().for_each(|logit| *logit -= 20.0);
        // The best are neighbours; the best tie; one list overflows; one logit is no number.
        rows[2][..150].iter_mut().for_each(|logit| *logit += 30.0);
        rows[3].fill(1.0);
        (0..VOCAB).step_by(256).filter(|token| token % 8192 < 15 * 256).for_each(|token| rows[4][token] += 30.0);
        rows[5][VOCAB - 1] = f32::NAN;
        let mut batch = Batch::new(program);
        push_rows(&mut batch, rows.concat(), rows.len(), 0);
        batch.shortlisted_outputs = rows.len();
        step(&mut *executor, &batch, Duration::from_secs(1));

        let shortlisted = executor.take_shortlisted();
        assert_eq!(shortlisted.len(), rows.len());
        for (index, (row, expected)) in shortlisted.iter().zip(&rows).enumerate() {
            let mut listed = row.shortlist().tokens.clone();
            listed.sort_by_key(|&(token, _)| token);
            let above = expected.iter().copied().enumerate().filter(|&(_, logit)| logit > row.shortlist().floor);
            assert_eq!(listed, above.collect::<Vec<_>>());
            assert!(if index < 3 { listed.len() >= 150 } else { listed.is_empty() }, "{index}: {}", listed.len());
        }
        assert!(shortlisted[5].logits().is_err_and(|error| error.message().contains("not finite")));
        kept.extend(shortlisted.into_iter().zip(rows).take(5));
    }
    drop(executor);
    assert!(kept.iter().all(|(row, expected)| row.logits().unwrap() == expected));
}

#[test]
fn rows_that_are_held_on_the_device_come_whenever_they_are_asked_for() {
    let Some(mut gpu) = gpu(GpuKernels::Portable) else { return };
    gpu.features.kind = AdapterKind::Discrete;
    let (mut model, program) = giving_its_input();

    let after_steps = [0, 1, 2, 3].map(|steps| (vec![8; steps], false));
    let others = [(vec![], true), (vec![8], true), (vec![FEW_ROWS + 1], false)];
    for (later_steps, pauses) in after_steps.into_iter().chain(others) {
        let mut executor = model.load(&gpu);
        let mut run = |rows| {
            let values = model.floats(rows * VOCAB, 10.0);
            step(&mut *executor, &shortlisting_eight(program, &values), Duration::from_secs(1));
            (executor.take_shortlisted(), values)
        };
        let (rows, values) = run(8);
        later_steps.iter().for_each(|&rows| drop(run(rows)));
        if pauses {
            gpu.wait_until_idle();
        }
        let before = submissions(&gpu);
        let start = Instant::now();
        while !rows[0].has_arrived() {
            assert!(start.elapsed() < Duration::from_secs(60));
        }
        assert!(rows.iter().zip(values.chunks(VOCAB)).all(|(row, expected)| row.logits().unwrap() == expected));
        let was_held = submissions(&gpu) > before + 1;
        assert_eq!(was_held, matches!(later_steps[..], [] | [8]) && !pauses, "{later_steps:?}");

        let (rows, values) = run(8);
        let before = submissions(&gpu);
        assert_eq!(rows[7].logits().unwrap(), &values[7 * VOCAB..]);
        assert_eq!(submissions(&gpu), before + 1, "whoever asked once will ask again");
    }
}

#[test]
fn a_trim_frees_held_rows_unless_someone_may_still_ask_for_them() {
    let Some(mut gpu) = gpu(GpuKernels::Portable) else { return };
    gpu.features.kind = AdapterKind::Discrete;
    let (mut model, program) = giving_its_input();
    let mut executor = model.load(&gpu);
    let values = model.floats(8 * VOCAB, 10.0);
    let mut rows = Vec::new();
    for _ in 0..2 {
        step(&mut *executor, &shortlisting_eight(program, &values), Duration::from_secs(1));
        rows = executor.take_shortlisted();
    }
    assert_eq!(gpu.transfers.buffers_on_device(), 2);
    executor.release_activations().unwrap();
    assert_eq!(gpu.transfers.buffers_on_device(), 1);

    gpu.wait_until_idle();
    let before = submissions(&gpu);
    executor.release_activations().unwrap();
    assert_eq!((gpu.transfers.buffers_on_device(), submissions(&gpu)), (0, before + 1));
    assert_eq!(rows[7].logits().unwrap(), &values[7 * VOCAB..]);
}
