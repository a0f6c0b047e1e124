//! The back ends that run a model's programs: the scalar reference, the CPU and the GPU.

pub mod cpu;
pub mod gpu;
mod pool;
pub mod reference;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

pub use pool::Pool;

use crate::error::Result;
use crate::ir::{Batch, Graph, MatrixId};

/// Matrices arrive in runs of a multiple of this many rows, but for their last.
pub const ROW_GRAIN: usize = 32;

/// A place where models can run.
pub trait Device: Send + Sync {
    /// The kernel tier or the adapter, for people to read.
    fn name(&self) -> String;

    /// Allocates the weights and activations, and compiles what must be. This can take long.
    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>>;
}

/// One model on one device. It runs one step at a time.
pub trait Executor: Send {
    /// Stores whole rows of a matrix, given in its format.
    fn write_rows(&mut self, matrix: MatrixId, first_row: usize, bytes: &[u8]) -> Result<()>;

    /// Grows the caches to at least `pages` pages, and keeps what they hold.
    fn reserve_pages(&mut self, pages: usize) -> Result<()>;

    /// Starts a step. It drops a step that is [`Progress::Paused`], but must not follow [`Progress::Waiting`].
    fn begin(&mut self, batch: &Batch) -> Result<Progress>;

    /// Works on the step until it is done or the slice ends. It always makes some progress.
    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress>;

    /// After a step, the program's result `index`. It starts with one row for each output of the batch.
    fn result(&self, index: usize) -> &[f32];
}

/// The time that one call may take.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    pub deadline: Instant,
    /// Whether it may be spent waiting for the device.
    pub may_wait: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The host has more to do.
    Paused,
    /// The device is at work.
    Waiting,
}
