//! A model and options to transcribe with, which serve for any number of recordings.

use std::sync::Arc;

use super::recording::Format;
use crate::backend::Footprint;
use crate::engine::memory::Account;
use crate::engine::model::LoadedModel;
use crate::error::{Result, error};
use crate::options::TranscribeOptions;
use crate::pipeline::{Pipeline, Transcriber, Transcribing};
use crate::text::Tokenizer;

pub struct Request {
    pub(super) model: Arc<LoadedModel>,
    prompt: Vec<i32>,
    options: TranscribeOptions,
}

pub(super) fn transcriber_of(model: &LoadedModel) -> Result<(Arc<dyn Transcriber>, &Tokenizer)> {
    let (transcriber, tokenizer) = model.pipeline_as(Pipeline::transcriber).ok_or_else(|| {
        error!(Unsupported, "this {} model doesn't transcribe: load a speech-to-text model", model.info.architecture)
    })?;
    Ok((transcriber, tokenizer?))
}

impl Request {
    pub fn new(model: &Arc<LoadedModel>, options: &TranscribeOptions) -> Result<Self> {
        options.check()?;
        let (transcriber, tokenizer) = transcriber_of(model)?;
        let prompt = transcriber.prompt(tokenizer, options.prompt.as_deref().unwrap_or(""))?;
        Ok(Self { model: model.clone(), prompt, options: options.clone() })
    }

    /// Sets memory aside to transcribe recordings of up to `len` samples at the model's rate, one at a time.
    pub fn reserve(&self, len: usize) -> Result<Account> {
        let format = Format::at_hearing_rate(len);
        self.admit(format, &*self.run(format)?)
    }

    pub(super) fn run(&self, format: Format) -> Result<Box<dyn Transcribing>> {
        transcriber_of(&self.model)?.0.transcribe(&self.prompt, format.heard_len(), &self.options)
    }

    pub(super) fn admit(&self, format: Format, run: &dyn Transcribing) -> Result<Account> {
        let (bytes, pages) = run.memory();
        let footprint = Footprint { weights: 0, activations: format.bytes() + bytes, page: Default::default() };
        let account = self.model.runtime.ledger.admit("the audio", footprint)?;
        if self.model.account.allows(pages) { Ok(account) } else { Err(self.model.account.refusal(pages)) }
    }
}
