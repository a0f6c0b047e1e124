//! Generation: run the prompt, then sample and run one token at a time.
//!
//! A token is committed, and streamed, once it has been run. So the session always has the logits of its last token,
//! and holds exactly the tokens that the streams have given.

use std::time::{Duration, Instant};

use super::{Decode, Next, StepBuilder, StepResults, Task};
use crate::backend::Slice;
use crate::engine::job::Report;
use crate::engine::state::Lease;
use crate::engine::{FinishReason, Summary, Token};
use crate::error::{Result, Status};
use crate::ir::EMBEDDED;
use crate::options::{GenerateOptions, Outputs};
use crate::sample::Sampler;
use crate::text::{ReplyText, StopStrings};

/// What the generated text is to the transcript.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    None,
    /// A new reply, which begins with its first token.
    New,
    /// More of the last message.
    Open,
}

pub(in crate::engine) struct Generate {
    decode: Decode,
    sampler: Sampler,
    reply: ReplyText,
    turn: Turn,
    max_tokens: usize,
    ignore_eos: bool,
    /// The sampled token that is being run.
    running: Option<Token>,
    tokens: Vec<Token>,
    text: String,
    finish_reason: FinishReason,
    prompt_tokens: usize,
    reused_tokens: usize,
    started: Instant,
    /// Set when the prompt has been committed.
    prompt_time: Option<Duration>,
}

impl Generate {
    /// Goes on from the session's last token.
    pub fn continuing(mut lease: Lease, options: &GenerateOptions) -> Result<Self> {
        let sequence = &lease.state.sequence;
        let turn = if lease.state.transcript.ends_with_reply(sequence.len()) { Turn::Open } else { Turn::None };
        if turn == Turn::None {
            lease.state.transcript.note_unlisted(sequence.len());
        }
        let before = sequence.tokens().last().copied().filter(|&token| token != EMBEDDED);
        Self::new(lease, options, turn, before)
    }

    /// Answers the chat prompt that the lease holds.
    pub fn replying(lease: Lease, options: &GenerateOptions) -> Result<Self> {
        Self::new(lease, options, Turn::New, None)
    }

    /// Only runs it.
    pub fn prompt_only(lease: Lease, options: &GenerateOptions) -> Result<Self> {
        Ok(Self { max_tokens: 0, ..Self::new(lease, options, Turn::None, None)? })
    }

    fn new(mut lease: Lease, options: &GenerateOptions, turn: Turn, before: Option<Token>) -> Result<Self> {
        options.check()?;
        let (model, sequence) = (&lease.session.model, &mut lease.state.sequence);
        if options.stop.is_some() {
            model.tokenizer()?;
        }
        sequence.require_outputs();
        Ok(Self {
            sampler: Sampler::new(&options.sampling, &model.generation, model.outline.vocab)?,
            reply: ReplyText::new(before, StopStrings::new(options.stop.clone().unwrap_or_default())?),
            turn,
            max_tokens: options
                .max_tokens
                .map(|most| most as usize)
                .or(model.generation.max_tokens)
                .unwrap_or(usize::MAX),
            ignore_eos: options.ignore_eos.unwrap_or(false),
            running: None,
            tokens: Vec::new(),
            text: String::new(),
            finish_reason: FinishReason::Cancelled,
            prompt_tokens: sequence.len(),
            reused_tokens: sequence.cached.len(),
            started: Instant::now(),
            prompt_time: None,
            decode: Decode::new(lease, Outputs::Last)?,
        })
    }

    fn is_eos(&self, token: Token) -> bool {
        !self.ignore_eos && self.decode.lease.session.model.generation.eos.contains(&token)
    }

    /// Commits the prompt, or the token that has just been run.
    fn commit(&mut self, report: &Report) -> Result<()> {
        self.prompt_time.get_or_insert_with(|| self.started.elapsed());
        let Some(token) = self.running.take() else {
            self.decode.lease.commit();
            return Ok(());
        };
        let text = match &self.decode.lease.session.model.tokenizer {
            Ok(tokenizer) if !self.is_eos(token) => self.reply.push(tokenizer, token)?,
            _ => String::new(),
        };
        self.tokens.push(token);
        if self.turn == Turn::New {
            self.decode.lease.state.transcript.begin_reply(self.prompt_tokens);
            self.turn = Turn::Open;
        }
        self.record(&text);
        self.decode.lease.commit();
        report.update(|output| {
            output.tokens.push_back(token);
            output.text += &text;
        });
        Ok(())
    }

    fn record(&mut self, text: &str) {
        self.text += text;
        if self.turn == Turn::Open {
            self.decode.lease.state.transcript.extend_reply(text, self.prompt_tokens + self.tokens.len());
        }
    }

    fn reason_to_finish(&self) -> Option<FinishReason> {
        let lease = &self.decode.lease;
        if self.tokens.last().is_some_and(|&token| self.is_eos(token)) {
            Some(FinishReason::Eos)
        } else if self.reply.has_stopped() {
            Some(FinishReason::Stop)
        } else if self.tokens.len() == self.max_tokens {
            Some(FinishReason::Length)
        } else {
            (lease.state.sequence.len() == lease.session.context).then_some(FinishReason::ContextFull)
        }
    }

    fn sample(&mut self) -> Result<()> {
        let Lease { session, state } = &mut self.decode.lease;
        let logits =
            state.sequence.last_logits(session.model.outline.vocab).expect("the last token was run with outputs");
        let token = self.sampler.pick(logits, state.sequence.tokens())?;
        state.sequence.append(&[token]);
        self.running = Some(token);
        self.decode.restart()
    }
}

impl Task for Generate {
    fn poll(&mut self, _: Slice, report: &Report) -> Result<Next> {
        if self.decode.demand().is_none() {
            self.commit(report)?;
            match self.reason_to_finish() {
                Some(reason) => self.finish_reason = reason,
                None => self.sample()?,
            }
        }
        Ok(self.decode.demand().map_or(Next::Finished, Next::Step))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        self.decode.schedule(step)
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        self.decode.absorb(results, report)
    }

    fn finish(mut self: Box<Self>, ending: Result<()>, report: &Report) -> Result<serde_json::Value> {
        if let (false, Ok(tokenizer)) = (self.tokens.is_empty(), &self.decode.lease.session.model.tokenizer) {
            let held_back = self.reply.finish(tokenizer)?;
            self.record(&held_back);
            self.decode.lease.commit_transcript();
            report.update(|output| output.text += &held_back);
        }
        match ending {
            Err(error) if error.status() != Status::Cancelled => return Err(error),
            _ => {}
        }
        let total_time = self.started.elapsed();
        let prompt_time = self.prompt_time.unwrap_or(total_time);
        let summary = Summary {
            finish_reason: self.finish_reason,
            prompt_tokens: self.prompt_tokens,
            reused_tokens: self.reused_tokens,
            generated_tokens: self.tokens.len(),
            prompt_time,
            generation_time: total_time - prompt_time,
        };
        report.update(|output| output.summary = Some(summary));
        Ok(serde_json::json!({
            "text": self.text,
            "tokens": self.tokens,
            "finish_reason": summary.finish_reason.name(),
            "prompt_tokens": summary.prompt_tokens,
            "reused_tokens": summary.reused_tokens,
            "prompt_ms": summary.prompt_time.as_secs_f64() * 1e3,
            "generation_ms": summary.generation_time.as_secs_f64() * 1e3,
        }))
    }
}
