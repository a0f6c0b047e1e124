//! A step's per-layer embeddings on their way into a back end.

use parking_lot::Mutex;

use super::{Pool, Slice};
use crate::error::Result;
use crate::ir::Batch;
use crate::memory::make_room;

/// Clearing the room for all of a step's rows at once would overrun a slice.
const RUN_ROWS: usize = 16;

/// Fills in a token's row. Any number of threads may call it at once.
type ReadRow<'a> = &'a (dyn Fn(i32, &mut [f32]) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub struct TableRows<'a> {
    pub cols: usize,
    pub read: ReadRow<'a>,
}

impl TableRows<'_> {
    /// [`Executor::take_table_rows`](super::Executor::take_table_rows), into [`Batch::given`].
    pub fn give(self, batch: &mut Batch, mut next: usize, slice: Slice, pool: &Pool) -> Result<usize> {
        let Batch { tokens, given, .. } = batch;
        make_room(given, (tokens.len() * self.cols).saturating_sub(given.len()))?;
        loop {
            let run = next..tokens.len().min(next + RUN_ROWS);
            given.resize(run.end * self.cols, 0.0);
            let places: Vec<_> = given[run.start * self.cols..].chunks_mut(self.cols).map(Mutex::new).collect();
            let read = |row: usize, _| (self.read)(tokens[row], &mut places[row - run.start].lock());
            next = pool.try_run(run.clone(), slice.deadline, read)?;
            if next == tokens.len() || slice.is_over() {
                return Ok(next);
            }
        }
    }
}
