//! Paying a model's first-use costs in advance: page faults on the CPU, a driver's lazy work on a GPU, and the
//! vocabulary of constraints.

use std::sync::Arc;

use super::listen::Listen;
use super::speak::Speak;
use super::transcribe::Transcribe;
use crate::audio::HEARING_RATE;
use crate::backend::Slice;
use crate::cache::Cached;
use crate::engine::errands::Offloaded;
use crate::engine::memory::{Component, StepBuilder};
use crate::engine::model::LoadedModel;
use crate::engine::scheduler::{Demand, Next, Report, Task};
use crate::error::Result;
use crate::options::{Backend, SpeakOptions, TranscribeOptions};
use crate::pipeline::Pipeline;
use crate::step::StepResults;

/// Steps of one sequence that run each kind of a GPU's kernels: for one row, for a few, for many, and at depth.
const GPU_STEPS: &[usize] = &[1, 2, 64, 64, 64, 64, 1];

pub struct WarmUp {
    model: Arc<LoadedModel>,
    untouched: Vec<Arc<Component>>,
    /// How many runs of the last untouched component are done.
    touched: usize,
    steps: &'static [usize],
    cached: Cached,
    /// A speech model goes on to say a frame, which nobody hears, and one that hears to hear silence.
    rehearsal: Option<Box<dyn Task>>,
    vocabulary: Option<Offloaded<()>>,
}

impl WarmUp {
    pub fn new(model: &Arc<LoadedModel>) -> Result<Self> {
        let steps = if model.info.backend == Backend::Gpu { GPU_STEPS } else { &[1] };
        let rehearsal = rehearsal(model)?;
        let untouched = model.components.clone();
        let loaded = model.clone();
        let build = || model.runtime.offload(move || loaded.vocabulary().map(drop));
        let vocabulary = (model.info.is_decoder && model.check_constrainable().is_ok()).then(build).transpose()?;
        Ok(Self {
            model: model.clone(),
            untouched,
            touched: 0,
            steps,
            cached: Cached::default(),
            rehearsal,
            vocabulary,
        })
    }

    fn rehearsal(&mut self) -> Option<&mut Box<dyn Task>> {
        self.rehearsal.as_mut().filter(|_| self.steps.is_empty())
    }
}

fn rehearsal(model: &Arc<LoadedModel>) -> Result<Option<Box<dyn Task>>> {
    if let Some((_, Ok(_))) = model.pipeline_as(Pipeline::speaker) {
        return Ok(Some(Box::new(Speak::new(model, "Hello.", &SpeakOptions::default().max_frames(1))?)));
    }
    if let Some((_, Ok(_))) = model.pipeline_as(Pipeline::transcriber) {
        let options = TranscribeOptions::default().skip_silence(false).max_tokens(2);
        return Ok(Some(Box::new(Transcribe::new(model, &[0.0; HEARING_RATE / 50], HEARING_RATE, &options)?)));
    }
    if model.pipeline_as(Pipeline::detector).is_some() {
        let (task, feed) = Listen::new(model, HEARING_RATE, &Default::default())?;
        feed.push(&[0.0], true)?;
        return Ok(Some(Box::new(task)));
    }
    Ok(None)
}

impl Task for WarmUp {
    fn poll(&mut self, slice: Slice, _: &Report) -> Result<Next> {
        while let Some(component) = self.untouched.last() {
            let has_more = component.executor.lock().touch(self.touched);
            self.touched = if has_more { self.touched + 1 } else { 0 };
            self.untouched.pop_if(|_| !has_more);
            if slice.is_over() {
                return Ok(Next::Again);
            }
        }
        if let Some(rehearsal) = self.rehearsal() {
            return rehearsal.poll(slice, &Report::default());
        }
        let model = self.model.main();
        let program = self.model.outline.forward;
        if let Some(&rows) = self.steps.first() {
            return Ok(Next::Step(Demand::new(model, program, rows)));
        }
        let built = self.vocabulary.as_ref().map_or(Ok(Some(())), Offloaded::take)?;
        Ok(built.map_or(Next::Blocked, |()| Next::Finished))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        if let Some(rehearsal) = self.rehearsal() {
            return rehearsal.schedule(step);
        }
        let pools = &self.model.pools;
        let positions = self.model.outline.positions;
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

    fn evict(&mut self) -> Result<()> {
        self.cached = Cached::default();
        self.rehearsal.as_mut().map_or(Ok(()), |task| task.evict())
    }

    fn absorb(&mut self, results: &StepResults<'_>, _: &Report) -> Result<()> {
        if let Some(rehearsal) = self.rehearsal() {
            return rehearsal.absorb(results, &Report::default());
        }
        self.steps = &self.steps[1..];
        Ok(())
    }
}
