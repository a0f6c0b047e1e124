//! What the scheduler knows of any kind of work: a state machine to call, and a result to keep.

use std::any::Any;
use std::sync::Arc;

use super::job::Report;
use crate::backend::Slice;
use crate::engine::memory::{Component, StepBuilder};
use crate::error::Result;
use crate::ir::ProgramId;
use crate::step::StepResults;

/// An error from any call ends the task. None of them may take much longer than a slice.
pub trait Task: Send {
    /// Does what needs no model, and says what comes next. It isn't called while the task waits for a step,
    /// unless a job of a higher priority arrives, nor while its step is in flight.
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next>;

    /// Whether the task goes on while the runtime is paused. Then it must need no step, and no GPU.
    fn outlasts_pause(&self) -> bool {
        false
    }

    /// Whether the task goes on when its job, or the runtime, is released. Only a cancel stops it.
    fn must_finish(&self) -> bool {
        false
    }

    /// For a task that must finish: the runtime is being released, and waits for it.
    fn hurry(&mut self, _may_use_gpu: bool) -> Result<()> {
        Ok(())
    }

    /// Before a poll: says whether a job of a higher priority has rows to run. Only a token's decoding goes beside those.
    fn set_outranked(&mut self, _is_outranked: bool) {}

    /// After [`Next::Step`]: adds as many rows to the step as there is room for, which may be none.
    fn schedule(&mut self, _step: &mut StepBuilder<'_>) -> Result<()> {
        Ok(())
    }

    /// The task's step has just begun on a GPU: does host work that needs no results. It may not be called.
    fn overlap(&mut self) -> Result<()> {
        Ok(())
    }

    /// Does a part of [`Self::absorb`] ahead: copies one row of logits, of many. Returns whether there was one.
    fn copy_row(&mut self, _results: &StepResults<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Takes the results of the rows that it added.
    fn absorb(&mut self, _results: &StepResults<'_>, _report: &Report) -> Result<()> {
        Ok(())
    }

    /// Gives up the pages that it can work out again, because other jobs need them.
    fn evict(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes the job's result. `ending` is an error if the task failed or was cancelled, at any point.
    fn finish(self: Box<Self>, ending: Result<()>, _report: &Report) -> Result<Box<dyn JobResult>> {
        ending?;
        Ok(Box::new(()))
    }
}

/// What a job leaves when it ends. Each kind of job has a type of its own, which those who know the kind cast back to.
pub trait JobResult: Any + Send {
    /// The result as a JSON object. It is made only if the host asks.
    fn to_json(&self) -> Result<String> {
        Ok("{}".into())
    }
}

impl JobResult for () {}

pub enum Next {
    /// The task has rows to run.
    Step(Demand),
    /// The task has more to do on the host.
    Again,
    /// The task waits for the GPU or the disk, and is polled in each slice.
    Device,
    /// The task waits for an errand.
    Blocked,
    /// The task waits for the host, which may never come. So it must hold no pages: no job waits for them, or evicts them.
    Idle,
    Finished,
}

pub struct Demand {
    pub component: Arc<Component>,
    pub program: ProgramId,
    /// About how many rows the task has left.
    pub rows: usize,
    /// The rows are the few for the next token, which someone is waiting to see.
    pub is_decoding: bool,
    /// The step is a short one that leads to one of another component or program.
    pub is_preliminary: bool,
    /// The task may have pages of another component, which [`Task::evict`] would free.
    pub has_other_pages: bool,
}

impl Demand {
    pub fn new(component: &Arc<Component>, program: ProgramId, rows: usize) -> Self {
        Self {
            component: component.clone(),
            program,
            rows,
            is_decoding: false,
            is_preliminary: false,
            has_other_pages: false,
        }
    }
}
