//! A loaded model: its components, and what its files say about text and sampling.

mod constraints;
mod lora;
mod placed;
mod spare_rows;
mod text;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use constraints::Constraints;
pub use lora::{LoadedLora, load_lora};
pub use placed::{PlacedModel, Unread};
use spare_rows::SpareRows;
pub use text::TextFiles;

use super::Token;
use super::errands::DeferredDrop;
use super::memory::{Component, ModelMemory};
use super::runtime::RuntimeCore;
use crate::cache::{PrefixIndex, Sequence};
use crate::error::{Result, bail, ensure};
use crate::formats::{Config, EmbedderConfig, GenerationConfig};
use crate::ir::{PAGE_TOKENS, PerStore, ProgramId, Store};
use crate::nn::{MatrixSource, Outline};
use crate::options::Backend;
use crate::pipeline::{MAIN, Pipeline};
use crate::text::{ChatTemplate, PairTemplates, Tokenizer};

/// Facts about a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The `model_type` of its config.json.
    pub architecture: String,
    /// Whether it has sessions and generates. Otherwise it only embeds, reranks, classifies or hears.
    pub is_decoder: bool,
    /// The length of a row of logits.
    pub vocab_size: usize,
    /// The length of a row of hidden state or of embeddings.
    pub hidden_size: usize,
    /// The number of its layers.
    pub layers: usize,
    /// The most tokens in a session. For a model without sessions, the same as `max_text_tokens`.
    pub context: usize,
    /// The most tokens in a text to embed or classify, or in a pair to rerank.
    pub max_text_tokens: usize,
    /// The logits that it gives for a text or a pair, or 0 unless it reranks or classifies whole texts.
    pub labels: usize,
    /// The samples in a second of its speech, or 0 if it doesn't speak.
    pub sample_rate: usize,
    /// The size of its matrices. A plan's `weight_bytes` is a little more, with their padding and the vectors.
    pub weight_bytes: u64,
    /// Where it runs: [`Backend::Cpu`] or [`Backend::Gpu`].
    pub backend: Backend,
    /// The tier of CPU kernels, or the adapter's name.
    pub device: String,
}

/// A model that is whole. It dereferences to its main component.
pub struct LoadedModel {
    pub tables: DeferredDrop<Tables>,
    pub runtime: Arc<RuntimeCore>,
    /// The main component comes first: a decoder or an encoder. A pipeline's others follow.
    pub components: Vec<Arc<Component>>,
    pub info: ModelInfo,
    pub outline: Outline,
    /// The error says why the model has none.
    pub prediction_head: Result<ProgramId>,
    /// The digest of the weights as the files have them.
    pub fingerprint: u64,
    /// See [`Blueprint::conventions`](crate::families::Blueprint::conventions).
    pub conventions: BTreeSet<String>,
    /// The whole of config.json, from which an adapter learns the model's layout.
    pub config: Config,
    pub embedder: EmbedderConfig,
    pub generation: GenerationConfig,
    /// Where sessions find those that have run the same first tokens.
    pub prefixes: Arc<PrefixIndex<Weak<dyn SharePrefix>>>,
}

/// The parts that hold a block of the heap for each token or tensor, and so take tens of milliseconds to free.
pub struct Tables {
    /// A model without a tokenizer or a template still serves the calls that don't need them. The others get the error.
    pub tokenizer: Result<Tokenizer>,
    pub template: Result<ChatTemplate>,
    pub pair_templates: PairTemplates,
    /// What each matrix was made of, without the files, so that an adapter can find its modules.
    pub sources: Vec<MatrixSource>,
    pub constraints: Constraints,
    pub spare_rows: SpareRows,
    pub pipeline: Option<LoadedPipeline>,
}

pub struct LoadedPipeline {
    pub pipeline: Arc<dyn Pipeline>,
    /// For the text that the pipeline takes.
    pub tokenizer: Result<Tokenizer>,
}

/// A holder of a cache that others may share, which is a session.
pub trait SharePrefix: Send + Sync {
    /// Gives `sequence` the cache of their common tokens: up to `most` if both are of `trust_group`, and otherwise up to
    /// `public`, and only what is public on both sides.
    fn share_with(&self, sequence: &mut Sequence, trust_group: Option<&str>, most: usize, public: usize);
}

impl Deref for LoadedModel {
    type Target = Component;

    fn deref(&self) -> &Component {
        self.main()
    }
}

impl ModelMemory for LoadedModel {
    fn components(&self) -> &[Arc<Component>] {
        &self.components
    }

    fn trim(&self, target: u64) {
        self.tables.spare_rows.free(usize::MAX);
        if self.runtime.ledger.used() > target {
            self.tables.constraints.forget_vocabulary();
        }
    }
}

impl LoadedModel {
    pub fn main(&self) -> &Arc<Component> {
        &self.components[MAIN]
    }

    /// One of the pipeline's abilities, with its tokenizer.
    pub fn pipeline_as<T>(
        &self,
        ability: impl FnOnce(Arc<dyn Pipeline>) -> Option<T>,
    ) -> Option<(T, Result<&Tokenizer>)> {
        let LoadedPipeline { pipeline, tokenizer } = self.tables.pipeline.as_ref()?;
        Some((ability(pipeline.clone())?, tokenizer.as_ref().map_err(Clone::clone)))
    }

    pub fn check_sessions(&self) -> Result<()> {
        if let Some(LoadedPipeline { pipeline, .. }) = self.tables.pipeline.as_ref().filter(|_| !self.info.is_decoder) {
            bail!(Unsupported, "{}", pipeline.refusal_of_text());
        }
        ensure!(
            self.info.is_decoder,
            Unsupported,
            "this {} model is an encoder, and has no sessions: embed, rerank or classify with it",
            self.info.architecture
        );
        Ok(())
    }

    /// A head of the model's own has a cache, and an assistant has none.
    pub fn has_assistant(&self) -> bool {
        self.prediction_head.is_ok() && !self.graph.uses(Store::Head)
    }

    pub fn is_recurrent(&self) -> bool {
        self.pools.get(Store::State).is_some()
    }

    /// Whether the branches of a tree run their common tokens once.
    pub fn shares_ancestors(&self) -> bool {
        self.device.shares_ancestors() && !self.is_recurrent()
    }

    /// How many of `room` further tokens a sequence of `len` can take before its RoPE's frequencies change.
    pub fn room_in_regime(&self, len: usize, room: usize) -> usize {
        self.outline.long_from.and_then(|from| from.checked_sub(len + 1)).map_or(room, |left| left.min(room))
    }

    /// Refuses at once a sequence that could never fit `memory_limit`, before other sessions make way for it.
    pub fn check_memory(&self, tokens: usize) -> Result<()> {
        let pages = PerStore::new(|store| match store {
            Store::Full => tokens.div_ceil(PAGE_TOKENS),
            Store::Window | Store::State => 1,
            Store::Head | Store::Source => 0,
        });
        if self.account.allows(pages) { Ok(()) } else { Err(self.account.refusal(pages)) }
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
