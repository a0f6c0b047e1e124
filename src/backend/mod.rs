//! The back ends that run a model's programs: the scalar reference, the CPU and the GPU.

pub mod cpu;
pub mod gpu;
mod pool;
mod profile;
pub mod reference;
mod rows;
mod speed;
mod table_rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::Mmap;
pub use pool::Pool;
pub use profile::{Limits, OpProfile, Profile};
pub use rows::{ROW_GRAIN, RowSource};
pub use table_rows::TableRows;

use crate::error::{Result, bail};
use crate::ir::{Batch, Graph, LoraWeights, LowRank, MatrixId, PageId, Part, PerStore, Store};

/// A place where models can run.
pub trait Device: Send + Sync {
    /// The kernel tier or the adapter, for people to read.
    fn name(&self) -> String;

    /// The graph with longer steps, if the device would be faster with those and their memory.
    fn widened(&self, _graph: &Graph) -> Option<Graph> {
        None
    }

    /// Whether a segment may have ancestors.
    fn shares_ancestors(&self) -> bool {
        true
    }

    /// What [`Self::create`] and each page would take.
    fn footprint(&self, graph: &Graph) -> Footprint;

    /// Allocates the weights and activations, and compiles what must be. This can take long.
    fn create(&self, graph: &Arc<Graph>) -> Result<Box<dyn Executor>>;

    /// Allocates an adapter, for the steps of one executor of `graph`. It must not wait for a step.
    fn create_lora(&self, graph: &Arc<Graph>, changes: &[LowRank]) -> Result<LoraWeights>;

    /// Whether a load should wait, since many rows that it wrote are still on their way, or any once it has written all.
    fn is_behind_with_weights(&self, _slice: Slice) -> Result<bool> {
        Ok(false)
    }

    /// Returns once the work that was sent to it has ended.
    fn wait_until_idle(&self) {}

    /// What it has had to do without since the last call, for the log.
    fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether products of many rows have f16 operands, unless the graph is exact.
    #[cfg(test)]
    fn rounds_to_f16(&self, _weights: crate::quant::Format) -> bool {
        false
    }
}

/// In bytes.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    pub weights: u64,
    /// The slots, and the kernels' scratch memory.
    pub activations: u64,
    pub page: PerStore<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct StepLimit {
    pub rows: usize,
    /// The rows for a text whose pieces must end at fixed places, which no timing or count of threads changes.
    pub fixed_rows: usize,
    /// The positions that rows look back on, summed over the rows.
    pub attended: usize,
}

impl StepLimit {
    pub const NONE: Self = Self { rows: usize::MAX, fixed_rows: usize::MAX, attended: usize::MAX };
}

/// One model on one device. It runs one step at a time, and its stores change only between steps.
pub trait Executor: Send {
    fn write_rows(&mut self, matrix: MatrixId, source: &dyn RowSource) -> Result<()>;

    /// Makes the system commit a little more of the matrices' memory. Returns whether any was left.
    fn commit_weights(&mut self) -> bool {
        false
    }

    /// The matrices as they are held, if they could as well be mapped from a file.
    fn packed_weights(&self) -> Option<&[u8]> {
        None
    }

    /// Takes a map of what [`Self::packed_weights`] gave for the same graph, in place of writing rows.
    fn map_weights(&mut self, _packed: Mmap) {
        unreachable!("this executor gives no packed weights")
    }

    /// Gives a store exactly this many pages, and keeps what they hold.
    fn resize(&mut self, store: Store, pages: usize) -> Result<()>;

    /// Lets the system take back the memory of pages whose contents are no longer wanted.
    fn release_pages(&mut self, _store: Store, _pages: &[PageId]) -> Result<()> {
        Ok(())
    }

    /// Lets the system take back the memory of the activations, between steps. It gives a device no work.
    fn release_activations(&mut self) -> Result<()> {
        Ok(())
    }

    /// The size that a store should grow to when it must have `needed` pages. Fails if the device has no room for those.
    fn grown_size(&self, _store: Store, needed: usize) -> Result<usize> {
        Ok(needed)
    }

    /// Starts reading pages of one store. They must be held, unchanged, for as long as the reader is used.
    fn fetch(&mut self, store: Store, pages: &[PageId]) -> Result<Box<dyn PageReader>>;

    /// Stores one part of a page, given in its plain form.
    fn write_page(&mut self, part: Part, page: PageId, plain: &[u8]) -> Result<()>;

    /// The most that the next step should have.
    fn step_limit(&self) -> StepLimit {
        StepLimit::NONE
    }

    /// Before a step whose first op takes a table's rows: reads at least one, from the batch's row `next` on, and returns
    /// the first that the slice had no room for.
    fn take_table_rows(
        &mut self,
        table: TableRows<'_>,
        batch: &mut Batch,
        next: usize,
        slice: Slice,
        pool: &Pool,
    ) -> Result<usize> {
        table.give(batch, next, slice, pool)
    }

    /// Starts a step. It drops a step that is [`Progress::Paused`], or that [`Self::is_compiling`], but must not follow
    /// any other.
    fn begin(&mut self, batch: &Batch) -> Result<Progress>;

    /// Works on the step until it is done or the slice ends. It always makes some progress.
    fn advance(&mut self, batch: &Batch, slice: Slice) -> Result<Progress>;

    /// A whole step, however long it takes.
    fn run(&mut self, batch: &Batch) -> Result<()> {
        let mut progress = self.begin(batch)?;
        while progress != Progress::Done {
            progress = self.advance(batch, Slice::patient())?;
        }
        Ok(())
    }

    /// Whether the step waits for its kernels, and has sent nothing to the device.
    fn is_compiling(&self) -> bool {
        false
    }

    /// Joins the threads that compile. No step may follow.
    fn stop_compiling(&mut self) {}

    /// As when a driver resets it.
    #[cfg(test)]
    fn lose_device(&mut self) {}

    /// After a step, the program's result `index`. It starts with one row for each output of the batch.
    fn result(&self, index: usize) -> &[f32];

    /// After a step whose outputs may all be shortlisted: none, or a row for each. Then its result has no logits.
    fn take_shortlisted(&mut self) -> Vec<Arc<dyn ShortlistedRow>> {
        Vec::new()
    }

    /// Makes the system commit run `index` of the memory that steps use. Returns whether there is such a run.
    ///
    /// On a GPU it makes the next step compile every kernel instead.
    fn touch(&mut self, _index: usize) -> bool {
        false
    }

    /// Fails if a guard was overwritten.
    fn check_guards(&self) -> Result<()> {
        Ok(())
    }

    /// Measures the device's limits, and from then on times each op.
    fn start_profile(&mut self) -> Result<()> {
        bail!(Unsupported, "the reference has no profile: set `cpu_kernels` to auto")
    }

    fn finish_profile(&mut self) -> Vec<OpProfile> {
        Vec::new()
    }

    /// How long the device took over each of the latest submissions, where `gpu_slice_us` is set.
    fn take_submission_times(&mut self) -> Vec<Duration> {
        Vec::new()
    }
}

/// The largest logits of a row.
pub struct Shortlist {
    /// Every token whose logit is above this is listed, and no other.
    pub floor: f32,
    pub tokens: Vec<(usize, f32)>,
}

/// A row of logits that is on its way to the host, behind its largest.
pub trait ShortlistedRow: Send + Sync {
    fn shortlist(&self) -> &Shortlist;

    /// Otherwise [`Self::logits`] waits.
    fn has_arrived(&self) -> bool;

    fn logits(&self) -> Result<&[f32]>;
}

/// Pages on their way to the host.
pub trait PageReader: Send {
    /// [`Progress::Done`] once they can be read.
    fn poll(&mut self, _slice: Slice) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// Gives one part of the page at `index` of the list, in its plain form.
    fn read(&self, part: Part, index: usize, plain: &mut [u8]) -> Result<()>;
}

/// The time that one call may take.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    pub deadline: Instant,
    /// Whether it may be spent waiting for the device.
    pub may_wait: bool,
}

impl Slice {
    /// For a caller that has nothing else to do.
    pub fn patient() -> Self {
        Self { deadline: Instant::now() + Duration::from_secs(1), may_wait: true }
    }

    pub fn is_over(self) -> bool {
        Instant::now() >= self.deadline
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The host has more to do.
    Paused,
    /// The device is at work.
    Waiting,
}
