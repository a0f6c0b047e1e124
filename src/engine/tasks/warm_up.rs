//! Paying a model's first-use costs in advance: page faults on the CPU, and a driver's lazy work on a GPU.

use std::sync::Arc;

use super::{Demand, Next, StepBuilder, StepResults, Task};
use crate::backend::Slice;
use crate::cache::Cached;
use crate::engine::job::Report;
use crate::engine::model::LoadedModel;
use crate::error::Result;
use crate::options::Backend;

/// Steps of one sequence that run each kind of a GPU's kernels: for one row, for a few, for many, and at depth.
const GPU_STEPS: &[usize] = &[1, 2, 64, 64, 64, 64, 1];

pub(in crate::engine) struct WarmUp {
    model: Arc<LoadedModel>,
    touched: Option<usize>,
    steps: &'static [usize],
    cached: Cached,
}

impl WarmUp {
    pub fn new(model: Arc<LoadedModel>) -> Self {
        let steps = if model.info.backend == Backend::Gpu { GPU_STEPS } else { &[1] };
        Self { model, touched: Some(0), steps, cached: Cached::default() }
    }
}

impl Task for WarmUp {
    fn poll(&mut self, slice: Slice, _: &Report) -> Result<Next> {
        while let Some(index) = self.touched {
            self.touched = self.model.executor.lock().touch(index).then_some(index + 1);
            if slice.is_over() {
                return Ok(Next::Again);
            }
        }
        let (model, program) = (&self.model, self.model.outline.forward);
        Ok(self.steps.first().map_or(Next::Finished, |&rows| Next::Step(Demand::new(model, program, rows))))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        let (pools, positions) = (&self.model.pools, self.model.outline.positions);
        let count = self.steps[0].min(positions).min(step.free_rows()).min(step.free_outputs());
        if self.cached.len() + count > positions {
            self.cached = Cached::default();
        }
        if count > 0 && step.make_room(self.cached.pages_for(count, pools))? {
            let rows = step.add(|batch, pins| self.cached.extend(&vec![0; count], pools, batch, pins));
            step.want_each(rows);
        }
        Ok(())
    }

    fn absorb(&mut self, _: &StepResults<'_>, _: &Report) -> Result<()> {
        self.steps = &self.steps[1..];
        Ok(())
    }
}
