//! A table's rows on their way to the device.

use std::time::{Duration, Instant};

use crate::backend::tests::harness::{RandomModel, gpu};
use crate::backend::{Executor, Pool, Slice, TableRows};
use crate::ir::{Batch, ProgramBuilder};
use crate::options::{GpuKernels, Kv};

/// Five rows fill a chunk, and every other one begins between two words of eight bytes.
const COLS: usize = 100_001;
const MOST_ROWS: usize = 23;

fn row_of(token: i32) -> impl Iterator<Item = f32> {
    (0..COLS).map(move |col| (col * 100) as f32 + token as f32)
}

fn give(executor: &mut dyn Executor, batch: &mut Batch, rows: usize, budget: Duration, pool: &Pool) {
    let read = |token, values: &mut [f32]| {
        values.iter_mut().zip(row_of(token)).for_each(|(place, value)| *place = value);
        Ok(())
    };
    let mut next = 0;
    while next < rows {
        let slice = Slice { deadline: Instant::now() + budget, may_wait: false };
        next = executor.take_table_rows(TableRows { cols: COLS, read: &read }, batch, next, slice, pool).unwrap();
    }
}

#[test]
fn each_row_arrives_however_it_is_sliced_and_whatever_was_dropped_before() {
    let Some(gpu) = gpu(GpuKernels::Portable) else { return };
    let pool = Pool::new(2, Default::default()).unwrap();
    let mut model = RandomModel::new(0, Kv::F32, true);
    model.graph.max_rows = MOST_ROWS;
    let mut program = ProgramBuilder::new(&mut model.graph);
    let given = program.table_rows(COLS);
    let pooled = program.pool(given);
    let program = program.finish("test", &[pooled], MOST_ROWS);
    let mut executor = model.load(&gpu);
    let batch_of = |first: usize, rows: usize| {
        let mut batch = Batch::new(program);
        batch.push(&Vec::from_iter((first..first + rows).map(|token| token as i32)), 0);
        batch.outputs.extend((0..rows).map(|row| row..row + 1));
        batch
    };

    for (index, rows) in [10, MOST_ROWS, 3, 8, 21, 20].into_iter().enumerate() {
        if index >= 3 {
            give(&mut *executor, &mut batch_of(70, MOST_ROWS), 12, Duration::ZERO, &pool);
        }
        let mut batch = batch_of(7 * index, rows);
        give(&mut *executor, &mut batch, rows, Duration::from_secs(index as u64 % 2), &pool);
        executor.run(&batch).unwrap();
        let expected = batch.tokens.iter().flat_map(|&token| row_of(token));
        assert!(executor.result(0).iter().copied().eq(expected), "step {index}");
        if index == 4 {
            executor.release_activations().unwrap();
        }
    }
}
