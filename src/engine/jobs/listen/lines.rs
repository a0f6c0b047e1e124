//! Transcribing a listener's utterances in turn, each into a line of text.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::json;

use super::stream::KEPT;
use crate::backend::{Footprint, Slice};
use crate::engine::errands::DeferredDrop;
use crate::engine::jobs::transcribe::{Request, Transcribe};
use crate::engine::memory::Account;
use crate::engine::model::LoadedModel;
use crate::engine::scheduler::{JobResult, Next, Report, Task};
use crate::error::Result;
use crate::options::TranscribeOptions;

/// While so many utterances wait for their words, audio is left in the feed.
const MAX_WAITING: usize = 4;

pub struct Lines {
    request: Request,
    /// The oldest utterance.
    pub current: Option<Transcribe>,
    /// The samples of the others, oldest first.
    later: DeferredDrop<VecDeque<Vec<f32>>>,
    written: usize,
    pub result: Listened,
    /// All the room that utterances can take is set aside, since a refusal would end the job.
    _accounts: [Account; 2],
}

/// The result of [`Listen`](super::Listen).
#[derive(Default)]
pub struct Listened {
    /// The lines that lost words to the limit of tokens, counting from 0.
    cut_lines: Vec<usize>,
}

impl Lines {
    /// Refuses now what transcribing any utterance would.
    pub fn new(model: &Arc<LoadedModel>, options: &TranscribeOptions) -> Result<Self> {
        let request = Request::new(model, options)?;
        let activations = ((MAX_WAITING - 1) * KEPT * size_of::<f32>()) as u64;
        let later = Footprint { weights: 0, activations, page: Default::default() };
        Ok(Self {
            _accounts: [model.runtime.ledger.admit("the audio", later)?, request.reserve(KEPT)?],
            request,
            current: None,
            later: DeferredDrop::new(VecDeque::new(), model.runtime.errands()),
            written: 0,
            result: Listened::default(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.later.len() + usize::from(self.current.is_some()) >= MAX_WAITING
    }

    pub fn push(&mut self, utterance: Vec<f32>) {
        self.later.push_back(utterance);
    }

    /// Works on the oldest utterance. `None` if there is none.
    pub fn poll(&mut self, slice: Slice, report: &Report) -> Result<Option<Next>> {
        let current = match &mut self.current {
            Some(current) => current,
            None => {
                let Some(samples) = self.later.pop_front() else { return Ok(None) };
                self.current.insert(Transcribe::of_utterance(&self.request, samples)?)
            }
        };
        let next = current.poll(slice, &Report::default())?;
        if !matches!(next, Next::Finished) {
            return Ok(Some(next));
        }
        let line = current.text().trim_end().replace(['\n', '\r'], " ") + "\n";
        report.update(|streams| streams.text.push_str(&line));
        self.result.cut_lines.extend(current.is_cut().then_some(self.written));
        self.written += 1;
        self.current = None;
        Ok(Some(Next::Again))
    }
}

impl JobResult for Listened {
    fn to_json(&self) -> Result<String> {
        Ok(json!({"cut_lines": self.cut_lines}).to_string())
    }
}
