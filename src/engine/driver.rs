//! One turn: advance the step in flight, let each job do its host work, and batch the next step.

use std::ops::Range;
use std::sync::Arc;

use super::job::JobCore;
use super::model::LoadedModel;
use super::tasks::{Demand, Next, StepBuilder, StepResults};
use crate::backend::{Progress, Slice};
use crate::error::{Result, contain};
use crate::ir::Batch;

/// The prompt rows that a step takes while any session is decoding, so that its text keeps flowing.
const PREFILL_ROWS_BESIDE_DECODING: usize = 32;

#[derive(Default)]
pub(super) struct Driver {
    /// The jobs for this turn.
    pub jobs: Vec<Arc<JobCore>>,
    flight: Option<Flight>,
    /// Kept for its memory.
    spare_batch: Option<Batch>,
    steps: u64,
}

/// A step that has begun.
struct Flight {
    model: Arc<LoadedModel>,
    batch: Batch,
    /// The jobs in the step, each with its range of the outputs.
    riders: Vec<(Arc<JobCore>, Range<usize>)>,
    progress: Progress,
}

#[derive(Default)]
pub(super) struct Turn {
    pub host_has_work: bool,
    pub device_has_work: bool,
    /// A job has ended, or may have more output.
    pub has_news: bool,
}

impl Driver {
    pub fn turn(&mut self, slice: Slice) -> Turn {
        let mut turn = Turn::default();
        if let Some(mut flight) = self.flight.take() {
            match contain(|| flight.advance(slice)) {
                Ok(Progress::Done) => self.spare_batch = Some(flight.batch),
                Ok(_) => self.flight = Some(flight),
                Err(error) => flight.riders.iter().for_each(|(job, _)| job.fail(&error)),
            }
            turn.has_news = self.flight.is_none();
        }

        // Those who have waited longest come first, which also takes turns between models.
        self.jobs.sort_by_key(|job| job.last_step());
        let mut demands = Vec::new();
        for job in self.jobs.drain(..) {
            match job.poll(slice) {
                Next::Step(demand) => demands.push((job, demand)),
                Next::Again => (turn.host_has_work, turn.has_news) = (true, true),
                Next::Blocked => {}
                Next::Finished => turn.has_news = true,
            }
        }

        if self.flight.is_none() && !demands.is_empty() {
            self.begin_step(demands);
            // Jobs may have failed, and others may be left waiting.
            (turn.host_has_work, turn.has_news) = (true, true);
        } else if let Some(flight) = &self.flight {
            turn.host_has_work |= flight.progress == Progress::Paused;
            turn.device_has_work = flight.progress == Progress::Waiting;
        }
        turn
    }

    /// Batches the first demand with all others for the same program.
    fn begin_step(&mut self, mut demands: Vec<(Arc<JobCore>, Demand)>) {
        let (model, program) = (demands[0].1.model.clone(), demands[0].1.program);
        demands.retain(|(_, demand)| Arc::ptr_eq(&demand.model, &model) && demand.program == program);
        demands.sort_by_key(|(_, demand)| !demand.is_decoding);
        let decoding = demands.iter().filter(|(_, demand)| demand.is_decoding).count();
        let rows = if decoding == 0 { usize::MAX } else { decoding + PREFILL_ROWS_BESIDE_DECODING };

        let mut batch = self.spare_batch.take().unwrap_or_else(|| Batch::new(program));
        batch.reset(program);
        let mut executor = model.executor.lock();
        let mut step = StepBuilder::new(&model, &mut **executor, &mut batch, rows);
        let mut riders = Vec::new();
        self.steps += 1;
        for (job, _) in demands {
            let (first_row, first_output) = (step.batch.tokens.len(), step.batch.outputs.len());
            job.work(|task, _| task.schedule(&mut step));
            if step.batch.tokens.len() > first_row {
                job.set_last_step(self.steps);
                riders.push((job, first_output..step.batch.outputs.len()));
            }
        }
        if riders.is_empty() {
            return;
        }
        let begun = contain(|| executor.begin(&batch));
        drop(executor);
        match begun {
            Ok(progress) => {
                riders.iter().for_each(|(job, _)| job.work(|task, _| task.overlap()));
                self.flight = Some(Flight { model, batch, riders, progress });
            }
            Err(error) => riders.iter().for_each(|(job, _)| job.fail(&error)),
        }
    }
}

impl Flight {
    /// Hands the results to the jobs when the step is done. A step that nobody wants any more counts as done.
    fn advance(&mut self, slice: Slice) -> Result<Progress> {
        if self.progress == Progress::Paused && self.riders.iter().all(|(job, _)| job.has_ended()) {
            return Ok(Progress::Done);
        }
        let mut executor = self.model.executor.lock();
        self.progress = executor.advance(&self.batch, slice)?;
        if self.progress == Progress::Done {
            for (job, outputs) in &self.riders {
                let results = StepResults::new(&self.model.graph, self.batch.program, &**executor, outputs.clone());
                job.work(|task, report| task.absorb(&results, report));
            }
        }
        Ok(self.progress)
    }
}
