//! A loaded model, and the calls that need no session.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::runtime::Shared;
use super::tasks::Lookup;
use super::{Session, Token};
use crate::backend::Executor;
use crate::cache::PagePool;
use crate::error::{Error, Result, bail, ensure};
use crate::ir::Graph;
use crate::load::{EmbedderConfig, GenerationConfig};
use crate::models::Outline;
use crate::options::{Backend, SessionOptions, TokenizeOptions};
use crate::sample::Vocabulary;
use crate::text::{ChatTemplate, Tokenizer};

/// Weights on a device, shared by any number of sessions and threads. A clone is the same model.
#[derive(Clone)]
pub struct Model {
    pub(super) loaded: Arc<LoadedModel>,
}

/// Facts about a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The `model_type` of its config, such as "llama".
    pub architecture: String,
    /// Whether it has sessions and generates. Otherwise it is an encoder, which embeds.
    pub is_decoder: bool,
    /// The length of a row of logits.
    pub vocab_size: usize,
    /// The length of a row of hidden state or of embeddings.
    pub hidden_size: usize,
    /// Its layers.
    pub layers: usize,
    /// The most tokens in a session, or in a text to embed.
    pub context: usize,
    /// The size of its matrices in memory.
    pub weight_bytes: u64,
    /// Where it runs: [`Backend::Cpu`] or [`Backend::Gpu`].
    pub backend: Backend,
    /// The tier of CPU kernels, or the adapter's name.
    pub device: String,
}

pub(super) struct LoadedModel {
    pub runtime: Arc<Shared>,
    pub info: ModelInfo,
    pub outline: Outline,
    pub graph: Arc<Graph>,
    /// Only the driver locks it.
    pub executor: Mutex<Box<dyn Executor>>,
    pub pages: PagePool,
    /// A model without these still serves the calls that don't need them. The others get the error.
    pub tokenizer: Result<Tokenizer>,
    pub template: Result<ChatTemplate>,
    pub embedder: Result<EmbedderConfig>,
    pub generation: GenerationConfig,
    /// Built for the first constraint.
    pub vocabulary: OnceLock<Result<Vocabulary>>,
}

impl Model {
    /// Facts about the model.
    pub fn info(&self) -> &ModelInfo {
        &self.loaded.info
    }

    /// Starts an empty session.
    pub fn session(&self, options: &SessionOptions) -> Result<Session> {
        let info = self.info();
        ensure!(
            info.is_decoder,
            Unsupported,
            "a {} model is an encoder and has no sessions: embed with it",
            info.architecture
        );
        Session::new(self.loaded.clone(), Default::default(), options, info.context)
    }

    /// Turns text into tokens.
    pub fn tokenize(&self, text: &str, options: &TokenizeOptions) -> Result<Vec<Token>> {
        options.check()?;
        let tokenizer = self.loaded.tokenizer()?;
        let tokens = tokenizer.encode(text, options.parse_special.unwrap_or(false))?;
        if options.add_special.unwrap_or(true) { tokenizer.wrap(&tokens) } else { Ok(tokens) }
    }

    /// Turns tokens into text, control tokens too. Bytes that aren't UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[Token]) -> Result<String> {
        self.loaded.check_tokens(tokens)?;
        self.loaded.tokenizer()?.decode(tokens, false)
    }

    /// The rows that [`Session::decode_embeds`] takes in place of these tokens, end to end.
    pub fn token_embeddings(&self, tokens: &[Token]) -> Result<Vec<f32>> {
        self.loaded.check_tokens(tokens)?;
        Ok(self.loaded.runtime.scheduler.run(Lookup::new(self.loaded.clone(), tokens)?)?.read_floats())
    }
}

impl LoadedModel {
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_ref().map_err(Error::clone)
    }

    pub fn check_tokens(&self, tokens: &[Token]) -> Result<()> {
        let last = self.outline.vocab - 1;
        if let Some(index) = tokens.iter().position(|&token| token as usize > last) {
            bail!(
                InvalidArgument,
                "token {} at index {index} is not in the vocabulary, which is 0 to {last}",
                tokens[index]
            );
        }
        Ok(())
    }
}
