//! Speaking: taking a family's loop through its steps, and streaming its audio.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::decode::Decode;
use super::summary::{FinishReason, Summary, milliseconds};
use crate::backend::Slice;
use crate::engine::memory::StepBuilder;
use crate::engine::model::LoadedModel;
use crate::engine::scheduler::{Demand, JobResult, Next, Report, Task};
use crate::engine::session::{SessionCore, SessionSettings};
use crate::error::{Result, Status, bail, error};
use crate::options::{Outputs, SpeakOptions};
use crate::pipeline::{Chunk, Figures, ModelView, Pipeline, Request, Run, Stop};
use crate::step::StepResults;

pub struct Speak {
    run: Box<dyn Run>,
    /// Runs the loop's sequence, in a session that nobody else sees.
    decode: Decode,
    /// The loop's last request was [`Request::Decode`].
    runs_sequence: bool,
    finish_reason: FinishReason,
    samples: usize,
    started: Instant,
    prompt_time: Option<Duration>,
    first_audio_time: Option<Duration>,
}

/// The result of [`Speak`].
pub struct Spoken {
    pub summary: Summary,
    samples: usize,
    sample_rate: usize,
    seed: Option<i64>,
    first_audio_time: Option<Duration>,
}

impl Speak {
    pub fn new(model: &Arc<LoadedModel>, text: &str, options: &SpeakOptions) -> Result<Self> {
        options.check()?;
        let started = Instant::now();
        let Some((speaker, tokenizer)) = model.pipeline_as(Pipeline::speaker) else {
            bail!(Unsupported, "this {} model doesn't speak: load a text-to-speech model", model.info.architecture)
        };
        let view = ModelView {
            graph: &model.graph,
            outline: &model.outline,
            generation: &model.generation,
            tokenizer: tokenizer?,
            check_memory: &|tokens| model.check_memory(tokens),
        };
        let run = speaker.speak(&view, text, options)?;
        let settings = SessionSettings { shares_prefixes: false, ..SessionSettings::new(model.info.context) };
        let session = SessionCore::new(model.clone(), settings, Default::default());
        Ok(Self {
            run,
            decode: Decode::new(session.lease()?, Outputs::Last)?,
            runs_sequence: false,
            finish_reason: FinishReason::Cancelled,
            samples: 0,
            started,
            prompt_time: None,
            first_audio_time: None,
        })
    }

    /// Takes up the rows that the loop has appended to a sequence of `len`.
    fn restart_if_longer_than(&mut self, len: usize) -> Result<()> {
        if self.decode.lease.state.sequence.len() > len { self.decode.restart() } else { Ok(()) }
    }
}

impl Task for Speak {
    fn poll(&mut self, _: Slice, _: &Report) -> Result<Next> {
        let sequence = &mut self.decode.lease.state.sequence;
        if self.runs_sequence && sequence.pending() == 0 {
            self.prompt_time.get_or_insert_with(|| self.started.elapsed());
        }
        let len = sequence.len();
        let request = self.run.next(sequence)?;
        self.restart_if_longer_than(len)?;
        self.runs_sequence = matches!(request, Request::Decode);
        Ok(match request {
            Request::Decode => Next::Step(self.decode.demand().expect("the loop has rows pending")),
            Request::Step { component, program, rows, is_decoding } => {
                let component = &self.decode.lease.session.model.components[component];
                // The loop's own steps go first, so that jobs meet again in the decoder's step.
                Next::Step(Demand { is_decoding, is_preliminary: true, ..Demand::new(component, program, rows) })
            }
            Request::End(stop) => {
                self.finish_reason = match stop {
                    Stop::Eos => FinishReason::Eos,
                    Stop::Length => FinishReason::Length,
                    Stop::ContextFull => FinishReason::ContextFull,
                };
                Next::Finished
            }
        })
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        if self.runs_sequence { self.decode.schedule(step) } else { self.run.schedule(step) }
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        if self.runs_sequence {
            // Progress follows the prompt, as a generation's does.
            let unread = Report::default();
            return self.decode.absorb(results, if self.prompt_time.is_none() { report } else { &unread });
        }
        let sequence = &mut self.decode.lease.state.sequence;
        let len = sequence.len();
        let chunk = self.run.absorb(results, sequence)?;
        if !chunk.samples.is_empty() {
            stream_chunk(&chunk, report)?;
            self.samples += chunk.samples.len();
            self.first_audio_time.get_or_insert_with(|| self.started.elapsed());
        }
        self.restart_if_longer_than(len)
    }

    fn evict(&mut self) -> Result<()> {
        self.run.evict();
        self.decode.evict()
    }

    fn finish(self: Box<Self>, ending: Result<()>, _: &Report) -> Result<Box<dyn JobResult>> {
        match ending {
            Err(error) if error.status() != Status::Cancelled => return Err(error),
            _ => {}
        }
        let Figures { prompt_tokens, frames, seed } = self.run.figures();
        let total_time = self.started.elapsed();
        let prompt_time = self.prompt_time.unwrap_or(total_time);
        Ok(Box::new(Spoken {
            summary: Summary {
                finish_reason: self.finish_reason,
                prompt_tokens,
                reused_tokens: 0,
                generated_tokens: frames,
                drafted_tokens: 0,
                accepted_tokens: 0,
                prompt_time,
                generation_time: total_time - prompt_time,
            },
            samples: self.samples,
            sample_rate: self.decode.lease.session.model.info.sample_rate,
            seed,
            first_audio_time: self.first_audio_time,
        }))
    }
}

fn stream_chunk(chunk: &Chunk<'_>, report: &Report) -> Result<()> {
    let mut room = Ok(());
    report.update(|streams| {
        room = streams.floats.try_reserve(chunk.samples.len());
        if room.is_ok() {
            streams.floats.extend(chunk.samples.iter().map(|sample| sample.clamp(-1.0, 1.0)));
            streams.tokens.extend(chunk.tokens);
        }
    });
    room.map_err(|_| error!(OutOfMemory, "there is no memory for more samples: read them as they come"))
}

impl JobResult for Spoken {
    fn to_json(&self) -> Result<String> {
        let json = json!({
            "finish_reason": self.summary.finish_reason.name(),
            "frames": self.summary.generated_tokens,
            "samples": self.samples,
            "sample_rate": self.sample_rate,
            "prompt_tokens": self.summary.prompt_tokens,
            "seed": self.seed,
            "first_audio_ms": self.first_audio_time.map(milliseconds),
            "prompt_ms": milliseconds(self.summary.prompt_time),
            "generation_ms": milliseconds(self.summary.generation_time),
        });
        Ok(json.to_string())
    }
}
