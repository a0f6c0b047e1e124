//! The host's hold on a job: waiting, reading its streams, and taking its result.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::lora::Lora;
use super::model::Model;
use super::snapshot::Snapshot;
use super::tool_call::ToolCall;
use crate::engine::Token;
use crate::engine::jobs::{
    Classification, Embedded, Embeddings, Feed, Generation, Loaded, Scores, Spoken, Summary, Transcribed,
    Transcription, Verdict, Verified,
};
use crate::engine::runtime::take_text;
use crate::engine::scheduler::{JobCore, Scheduler, Task};
use crate::error::{Result, ensure, error};

/// Work in progress. Dropping it cancels the work, unless that is a save.
///
/// A job's streams keep what hasn't been read. A zero timeout never runs work; any other wait may.
pub struct Job {
    core: Arc<JobCore>,
    scheduler: Arc<Scheduler>,
    /// Only a job that listens has one. Its task holds it, so its memory goes when the job ends.
    pub(super) feed: Option<Weak<Feed>>,
}

impl Job {
    /// Queues a task that nobody waits for yet.
    pub(in crate::engine) fn start(
        scheduler: &Arc<Scheduler>,
        task: impl Task + 'static,
        priority: Option<i64>,
    ) -> Result<Self> {
        Ok(Self { core: scheduler.submit(task, priority)?, scheduler: scheduler.clone(), feed: None })
    }

    /// Runs a task to its end.
    pub(super) fn run(scheduler: &Arc<Scheduler>, task: impl Task + 'static, priority: Option<i64>) -> Result<Self> {
        Ok(Self { core: scheduler.run(task, priority)?, scheduler: scheduler.clone(), feed: None })
    }

    /// Waits until the job has ended, or for at most `timeout`. Returns whether it has, or else its error.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        self.scheduler.wait(timeout, || self.core.has_ended());
        self.core.ended()
    }

    /// Like [`Self::wait`], but also returns when the job has made output or progress since this last returned.
    pub fn wait_for_output(&self, timeout: Option<Duration>) -> Result<bool> {
        self.scheduler.wait(timeout, || self.core.has_fresh_output() || self.core.has_ended());
        self.core.acknowledge_output()
    }

    /// From 0 to 1. For a generation it follows the prompt, because the reply's length isn't known.
    pub fn progress(&self) -> f32 {
        self.core.streams().progress
    }

    /// The generated text that hasn't been read yet.
    pub fn read_text(&self) -> String {
        self.read_text_up_to(usize::MAX)
    }

    /// The reasoning, which a thinking model does before its answer, that hasn't been read yet.
    pub fn read_reasoning(&self) -> String {
        self.read_reasoning_up_to(usize::MAX)
    }

    /// The generated tokens, or the codes of speech, that haven't been read yet.
    pub fn read_tokens(&self) -> Vec<Token> {
        self.read_tokens_up_to(usize::MAX)
    }

    /// The numbers that haven't been read yet: embeddings end to end, samples of speech, the times at which speech
    /// starts and stops, or the log-probabilities of tokens or choices.
    pub fn read_floats(&self) -> Vec<f32> {
        self.read_floats_up_to(usize::MAX)
    }

    /// The result of a job that has ended, as a JSON object. `docs/api.md` lists its keys.
    pub fn result(&self) -> Result<String> {
        self.core.with_result(|result| result.to_json())?
    }

    /// How a generation that has ended went: the figures of [`Self::result`], without JSON.
    pub fn summary(&self) -> Result<Summary> {
        let summary = (self.result_as(|generation: &mut Generation| generation.summary)?)
            .or(self.result_as(|scores: &mut Scores| scores.summary)?)
            .or(self.result_as(|spoken: &mut Spoken| spoken.summary)?)
            .or(self.result_as(|transcribed: &mut Transcribed| transcribed.summary)?);
        summary.ok_or_else(|| error!(InvalidArgument, "the job is not a generation, so it has no summary"))
    }

    /// The calls of a generation that has ended: those of [`Self::result`], without JSON.
    pub fn tool_calls(&self) -> Result<Vec<ToolCall>> {
        self.summary()?;
        let calls =
            self.result_as(|generation: &mut Generation| generation.tool_calls.iter().map(ToolCall::of).collect())?;
        Ok(calls.unwrap_or_default())
    }

    pub(crate) fn tool_call(&self, index: usize) -> Result<ToolCall> {
        let calls = self.tool_calls()?;
        let count = calls.len();
        calls
            .into_iter()
            .nth(index)
            .ok_or_else(|| error!(InvalidArgument, "there is no call {index}: the reply has {count}"))
    }

    /// The words of a transcription that has ended: those of [`Self::result`], without JSON.
    pub fn transcription(&self) -> Result<Transcription> {
        self.result_as(|transcribed: &mut Transcribed| transcribed.transcription.clone())?
            .ok_or_else(|| error!(InvalidArgument, "the job doesn't transcribe, so it has no transcription"))
    }

    /// What came of a verification that has ended.
    pub fn verdict(&self) -> Result<Verdict> {
        self.result_as(|verified: &mut Verified| verified.verdict)?
            .ok_or_else(|| error!(InvalidArgument, "the job verified no guesses, so it has no verdict"))
    }

    /// The vectors of an embedding or reranking that has ended. They can be taken once, unless any were read.
    pub fn take_embeddings(&self) -> Result<Embeddings> {
        let shape = self.with_shape(Embeddings::clone)?;
        let is_whole = self.core.streams().floats.len() == shape.offsets.last().map_or(0, |end| end * shape.dimensions);
        ensure!(is_whole, InvalidArgument, "the job's vectors were read or taken already");
        Ok(Embeddings { values: self.read_floats(), ..shape })
    }

    pub(crate) fn with_shape<T>(&self, read: impl FnOnce(&Embeddings) -> T) -> Result<T> {
        self.result_as(|embedded: &mut Embedded| read(&embedded.shape))?
            .ok_or_else(|| error!(InvalidArgument, "the job neither embeds nor reranks"))
    }

    /// The labels of a classification that has ended.
    pub fn classification(&self) -> Result<Classification> {
        self.with_classification(Classification::clone)
    }

    pub(crate) fn with_classification<T>(&self, read: impl FnOnce(&Classification) -> T) -> Result<T> {
        self.result_as(|result: &mut Classification| read(result))?
            .ok_or_else(|| error!(InvalidArgument, "the job doesn't classify, so it has no labels"))
    }

    /// Reads the offsets and the token counts of a job that embeds, reranks or classifies.
    pub(crate) fn with_texts<T>(&self, read: impl Fn(&[usize], &[usize]) -> T) -> Result<T> {
        match self.result_as(|result: &mut Classification| read(&result.offsets, &result.token_counts))? {
            Some(value) => Ok(value),
            None => self.with_shape(|shape| read(&shape.offsets, &shape.token_counts)),
        }
    }

    /// The model of a load that has ended. It can be taken once.
    pub fn take_model(&self) -> Result<Model> {
        self.take("model").map(|loaded| Model { loaded })
    }

    /// The adapter that a job has loaded. It can be taken once.
    pub fn take_lora(&self) -> Result<Lora> {
        self.take("LoRA adapter").map(Lora)
    }

    /// The snapshot that a job has read from a file. It can be taken once.
    pub fn take_snapshot(&self) -> Result<Snapshot> {
        self.take("snapshot").map(Snapshot)
    }

    fn take<T: 'static>(&self, what: &str) -> Result<T> {
        let taken = self.result_as(|loaded: &mut Loaded<T>| loaded.0.take())?.flatten();
        taken.ok_or_else(|| error!(InvalidArgument, "the job has no {what}: it loaded none, or that was taken"))
    }

    /// Reads the result of a job that has ended. `None` if the job is of another kind.
    fn result_as<R: Any, T>(&self, read: impl FnOnce(&mut R) -> T) -> Result<Option<T>> {
        self.core.with_result(|result| (result as &mut dyn Any).downcast_mut().map(read))
    }

    /// Gives a job that [listens](Model::listen) more samples, which are copied. It never waits for work.
    pub fn push_audio(&self, samples: &[f32]) -> Result<()> {
        self.feed(samples, false)
    }

    /// Says that no more audio will come. The job ends once it has heard what it has.
    pub fn end_audio(&self) -> Result<()> {
        self.feed(&[], true)
    }

    pub(crate) fn feed(&self, samples: &[f32], is_last: bool) -> Result<()> {
        let feed = self
            .feed
            .as_ref()
            .ok_or_else(|| error!(InvalidArgument, "the job doesn't listen, so it takes no audio"))?;
        let has_ended = self.core.ended()?;
        let feed = feed.upgrade().filter(|_| !has_ended);
        feed.ok_or_else(|| error!(InvalidArgument, "the job has had its last audio: start another"))?
            .push(samples, is_last)?;
        self.scheduler.note_change(&self.core);
        Ok(())
    }

    /// Holds the job where it is until [`Self::resume`]. Once this returns, it commits no more tokens.
    pub fn pause(&self) {
        self.core.pause();
        self.scheduler.note_change(&self.core);
    }

    /// Undoes any number of pauses.
    pub fn resume(&self) {
        self.core.resume();
        self.scheduler.note_change(&self.core);
    }

    /// Ends the job now, if it hasn't ended. Its session is free once this returns.
    pub fn cancel(&self) {
        if !self.core.has_ended() {
            self.core.cancel();
            self.scheduler.note_change(&self.core);
        }
    }

    /// Cancels the job, or leaves a save to finish by itself.
    pub(crate) fn abandon(&self) {
        if !self.core.must_finish {
            self.cancel();
        } else if self.core.is_paused() {
            self.resume();
        }
    }

    pub(crate) fn read_text_up_to(&self, bytes: usize) -> String {
        take_text(&mut self.core.streams().text, bytes)
    }

    pub(crate) fn read_reasoning_up_to(&self, bytes: usize) -> String {
        take_text(&mut self.core.streams().reasoning, bytes)
    }

    pub(crate) fn read_tokens_up_to(&self, count: usize) -> Vec<Token> {
        take_front(&mut self.core.streams().tokens, count)
    }

    pub(crate) fn read_floats_up_to(&self, count: usize) -> Vec<f32> {
        take_front(&mut self.core.streams().floats, count)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.abandon();
    }
}

fn take_front<T>(stream: &mut VecDeque<T>, count: usize) -> Vec<T> {
    if count >= stream.len() { std::mem::take(stream).into() } else { stream.drain(..count).collect() }
}
