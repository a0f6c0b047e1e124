//! The part of a pipeline that hears. Its audio has one channel, at [`HEARING_RATE`](crate::audio::HEARING_RATE).

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::ir::{PerStore, ProgramId};
use crate::options::TranscribeOptions;
use crate::step::{StepBuilder, StepResults};
use crate::text::Tokenizer;

pub trait Transcriber: Send + Sync {
    /// The tokens of the option `prompt`, which may be empty.
    fn prompt(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<i32>>;

    /// Checks the options, and gives the loop that transcribes so many `samples`.
    fn transcribe(
        self: Arc<Self>,
        prompt: &[i32],
        samples: usize,
        options: &TranscribeOptions,
    ) -> Result<Box<dyn Transcribing>>;
}

/// One job's way through its audio, on the main component. No call may take long, and an error from any ends the job.
pub trait Transcribing: Send {
    /// The most that it holds: bytes of its own, and pages.
    fn memory(&self) -> (u64, PerStore<usize>);

    /// Does a little of what needs no step, and says what comes next. `audio` is the same in each call.
    fn next(&mut self, audio: &[f32]) -> Result<HearingRequest>;

    /// After [`HearingRequest::Step`]: adds as many rows as the step has room for, which may be none.
    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()>;

    /// Takes the results of the rows that it added.
    fn absorb(&mut self, results: &StepResults<'_>) -> Result<()>;

    /// Gives up its pages, which it can work out again.
    fn evict(&mut self);

    /// The code of the language, once that is known.
    fn language(&self) -> Option<&str>;
}

pub enum HearingRequest {
    /// There is more to do on the host.
    Again,
    Step {
        program: ProgramId,
        rows: usize,
        /// Someone is waiting for these few rows, so they go beside other jobs' decoding.
        is_decoding: bool,
    },
    /// Some more of the audio has been heard for good.
    Heard(Window),
    End,
}

#[derive(Default)]
pub struct Window {
    pub passages: Vec<Passage>,
    /// The samples up to here have been heard.
    pub end: usize,
    /// The tokens that the model was given before it wrote.
    pub prompt_tokens: usize,
    /// The limit of tokens was reached, and so words may be missing.
    pub is_cut: bool,
}

pub struct Passage {
    pub samples: Range<usize>,
    /// As the model wrote them, with any marks of time.
    pub tokens: Vec<i32>,
    /// Only those that are text.
    pub words: Vec<i32>,
}

/// Tells how likely it is that someone speaks, in one chunk of audio after another.
pub trait Detector: Send + Sync {
    fn detect(self: Arc<Self>) -> Box<dyn Detecting>;
}

/// One job's state. A chunk is one row of a step on the main component.
pub trait Detecting: Send {
    fn program(&self) -> ProgramId;

    /// The samples of a chunk.
    fn chunk_len(&self) -> usize;

    /// Adds the next chunk to the step, which has room for a row and its output.
    fn schedule(&mut self, chunk: &[f32], step: &mut StepBuilder<'_>);

    /// Gives the probability for that chunk.
    fn absorb(&mut self, results: &StepResults<'_>) -> Result<f32>;
}
