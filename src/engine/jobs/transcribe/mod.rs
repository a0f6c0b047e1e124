//! Transcribing: taking a family's loop through its steps, and streaming its words.

mod recording;
mod request;
mod result;

use std::sync::Arc;
use std::time::{Duration, Instant};

use recording::{Format, Recording};
pub use request::Request;
use request::transcriber_of;
pub use result::{TimedText, Transcribed, Transcription};

use super::summary::{FinishReason, Summary};
use crate::audio::HEARING_RATE;
use crate::backend::Slice;
use crate::engine::errands::DeferredDrop;
use crate::engine::memory::{Account, StepBuilder};
use crate::engine::model::LoadedModel;
use crate::engine::scheduler::{Demand, JobResult, Next, Report, Task};
use crate::error::{Result, Status};
use crate::options::TranscribeOptions;
use crate::pipeline::{HearingRequest, Passage, Transcribing, Window};
use crate::step::StepResults;

pub struct Transcribe {
    model: Arc<LoadedModel>,
    /// Freeing a long recording, or what is made of it, would overrun a slice.
    recording: DeferredDrop<Recording>,
    run: DeferredDrop<Box<dyn Transcribing>>,
    heard_len: usize,
    transcription: Transcription,
    prompt_tokens: usize,
    generated_tokens: usize,
    is_cut: bool,
    started: Instant,
    /// Until the first token was asked for.
    prompt_time: Option<Duration>,
    /// `None` for an utterance, whose listener has one.
    _account: Option<Account>,
}

impl Transcribe {
    pub fn new(
        model: &Arc<LoadedModel>,
        samples: &[f32],
        sample_rate: usize,
        options: &TranscribeOptions,
    ) -> Result<Self> {
        let started = Instant::now();
        let request = Request::new(model, options)?;
        let format = Format::of(samples, sample_rate, options.channels.unwrap_or(1) as usize)?;
        let run = request.run(format)?;
        let account = request.admit(format, &*run)?;
        let task = Self::of(model, Recording::new(samples, format)?, format, run);
        Ok(Self { started, _account: Some(account), ..task })
    }

    /// Takes checked samples at the model's rate, for which the caller has called [`Request::reserve`].
    pub fn of_utterance(request: &Request, samples: Vec<f32>) -> Result<Self> {
        let format = Format::at_hearing_rate(samples.len());
        Ok(Self::of(&request.model, Recording::at_hearing_rate(samples), format, request.run(format)?))
    }

    fn of(model: &Arc<LoadedModel>, recording: Recording, format: Format, run: Box<dyn Transcribing>) -> Self {
        let errands = model.runtime.errands();
        Self {
            model: model.clone(),
            recording: DeferredDrop::new(recording, errands),
            run: DeferredDrop::new(run, errands),
            heard_len: format.heard_len(),
            transcription: Transcription { duration: format.seconds(), ..Transcription::default() },
            prompt_tokens: 0,
            generated_tokens: 0,
            is_cut: false,
            started: Instant::now(),
            prompt_time: None,
            _account: None,
        }
    }

    /// Whether the limit of tokens has lost any words.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// The words so far.
    pub fn text(&self) -> &str {
        &self.transcription.text
    }

    fn stream(&mut self, window: Window, report: &Report) -> Result<()> {
        let (_, tokenizer) = transcriber_of(&self.model)?;
        let Transcription { text, segments, duration, .. } = &mut self.transcription;
        let seconds = |sample: usize| duration.min(sample as f64 / HEARING_RATE as f64);
        let streamed = text.len();
        for Passage { samples, tokens, words } in &window.passages {
            let words = tokenizer.decode(words, true)?;
            self.generated_tokens += tokens.len();
            if !words.trim().is_empty() {
                text.push_str(if text.is_empty() { words.trim_start() } else { &words });
                segments.push(TimedText {
                    start: seconds(samples.start),
                    end: seconds(samples.end),
                    text: words.trim().into(),
                });
            }
        }
        self.prompt_tokens += window.prompt_tokens;
        self.is_cut |= window.is_cut;
        report.update(|streams| {
            streams.text.push_str(&text[streamed..]);
            streams.tokens.extend(window.passages.iter().flat_map(|passage| &passage.tokens));
            streams.progress = (window.end as f32 / self.heard_len as f32).min(1.0);
        });
        Ok(())
    }
}

impl Task for Transcribe {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        loop {
            let request = match self.recording.advance()? {
                Some(audio) => self.run.next(audio)?,
                None => HearingRequest::Again,
            };
            match request {
                HearingRequest::Again => {}
                HearingRequest::Step { program, rows, is_decoding } => {
                    if is_decoding {
                        self.prompt_time.get_or_insert_with(|| self.started.elapsed());
                    }
                    return Ok(Next::Step(Demand { is_decoding, ..Demand::new(self.model.main(), program, rows) }));
                }
                HearingRequest::Heard(window) => self.stream(window, report)?,
                HearingRequest::End => return Ok(Next::Finished),
            }
            if slice.is_over() {
                return Ok(Next::Again);
            }
        }
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        self.run.schedule(step)
    }

    fn absorb(&mut self, results: &StepResults<'_>, _: &Report) -> Result<()> {
        self.run.absorb(results)
    }

    fn evict(&mut self) -> Result<()> {
        self.run.evict();
        Ok(())
    }

    fn finish(mut self: Box<Self>, ending: Result<()>, _: &Report) -> Result<Box<dyn JobResult>> {
        // Other jobs may be waiting for its pages.
        self.run.evict();
        let finish_reason = match ending {
            Ok(()) if self.is_cut => FinishReason::Length,
            Ok(()) => FinishReason::Eos,
            Err(error) if error.status() == Status::Cancelled => FinishReason::Cancelled,
            Err(error) => return Err(error),
        };
        let total_time = self.started.elapsed();
        let prompt_time = self.prompt_time.unwrap_or(total_time);
        let summary = Summary {
            finish_reason,
            prompt_tokens: self.prompt_tokens,
            reused_tokens: 0,
            generated_tokens: self.generated_tokens,
            drafted_tokens: 0,
            accepted_tokens: 0,
            prompt_time,
            generation_time: total_time - prompt_time,
        };
        let language = self.run.language().map(String::from);
        Ok(Box::new(Transcribed { transcription: Transcription { language, ..self.transcription }, summary }))
    }
}
