//! A model, and the calls that need no session.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::lora::Lora;
use super::session::Session;
use crate::backend::OpProfile;
use crate::engine::Token;
use crate::engine::jobs::{
    Classification, Classify, Embed, Embeddings, Listen, LoadLora, LookUpTokens, Recipe, Speak, Transcribe, Vectors,
    WarmUp,
};
use crate::engine::model::{LoadedModel, ModelInfo};
use crate::engine::scheduler::Scheduler;
use crate::engine::session::{SessionCore, SessionSettings, chat_prompt};
use crate::error::{Result, ensure};
use crate::options::{
    ClassifyOptions, DetokenizeOptions, EmbedOptions, GenerateOptions, Handle, JobOptions, ListenOptions, LoraOptions,
    RerankOptions, SessionOptions, SpeakOptions, TokenizeOptions, TranscribeOptions,
};

/// Weights on a device, shared by any number of sessions and threads. A clone is the same model.
#[derive(Clone)]
pub struct Model {
    pub(in crate::engine) loaded: Arc<LoadedModel>,
}

impl Model {
    /// Facts about the model.
    pub fn info(&self) -> &ModelInfo {
        &self.loaded.info
    }

    /// Starts an empty session.
    pub fn session(&self, options: &SessionOptions) -> Result<Session> {
        self.loaded.check_sessions()?;
        let defaults = SessionSettings::new(self.info().context);
        SessionCore::open(self.loaded.clone(), Default::default(), options, &defaults).map(|core| Session { core })
    }

    /// Turns text into tokens.
    pub fn tokenize(&self, text: &str, options: &TokenizeOptions) -> Result<Vec<Token>> {
        options.check()?;
        let tokenizer = self.loaded.tokenizer()?;
        let tokens = tokenizer.encode(text, options.parse_special.unwrap_or(false))?;
        if options.add_special.unwrap_or(true) { tokenizer.wrap(&tokens) } else { Ok(tokens) }
    }

    /// Turns tokens into text. Bytes that aren't UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[Token], options: &DetokenizeOptions) -> Result<String> {
        options.check()?;
        self.loaded.check_tokens(tokens)?;
        self.loaded.tokenizer()?.decode(tokens, options.skip_special.unwrap_or(false))
    }

    /// The tokens that [`Session::chat`] would run for the same messages and options, given the model's own context.
    pub fn chat_tokenize(&self, messages_json: &str, options: &GenerateOptions) -> Result<Vec<Token>> {
        let mut renderer = self.loaded.renderer(options, Default::default())?;
        let prompt = chat_prompt(&self.loaded, &mut renderer, messages_json, options)?;
        renderer.tokens(&prompt)
    }

    /// The text that those tokens are made from. It doesn't show which control tokens are a message's mere text.
    pub fn chat_render(&self, messages_json: &str, options: &GenerateOptions) -> Result<String> {
        let mut renderer = self.loaded.renderer(options, Default::default())?;
        Ok(chat_prompt(&self.loaded, &mut renderer, messages_json, options)?.text())
    }

    /// The rows that [`Session::decode_embeds`] takes in place of these tokens, end to end.
    pub fn token_embeddings(&self, tokens: &[Token], options: &JobOptions) -> Result<Vec<f32>> {
        options.check()?;
        self.loaded.check_tokens(tokens)?;
        let lookup = LookUpTokens::new(&self.loaded, tokens)?;
        Ok(Job::run(self.scheduler(), lookup, options.priority)?.read_floats())
    }

    /// Embeds any number of texts. They are tokenised within the call, on up to the runtime's `threads`.
    ///
    /// A text beyond the model's limit is run in windows, which count by their length, unless `truncate` is set.
    pub fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embeddings> {
        self.encode(Embed::of_texts(&self.loaded, texts, Vectors::PerText, options)?, options.priority)
    }

    /// Starts embedding. [`Job::read_floats`] gives the vectors in order, as they are made.
    pub fn embed_async(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Job> {
        Job::start(self.scheduler(), Embed::of_texts(&self.loaded, texts, Vectors::PerText, options)?, options.priority)
    }

    /// Gives a vector for each token of each text, as late interaction needs: the model's last hidden state, before
    /// any pooling or Dense module.
    pub fn embed_tokens(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embeddings> {
        self.encode(Embed::of_texts(&self.loaded, texts, Vectors::PerToken, options)?, options.priority)
    }

    /// Starts [`Self::embed_tokens`] as a job.
    pub fn embed_tokens_async(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Job> {
        Job::start(
            self.scheduler(),
            Embed::of_texts(&self.loaded, texts, Vectors::PerToken, options)?,
            options.priority,
        )
    }

    /// The length of each vector that [`Self::embed`] gives under these options.
    pub fn embedding_dimensions(&self, options: &EmbedOptions) -> Result<usize> {
        Ok(Recipe::new(&self.loaded, Vectors::PerText, options)?.dimensions)
    }

    /// Tokenises, and goes on to run the model only if `is_wanted` says so, given the offsets and the dimensions.
    pub(crate) fn embed_tokens_if(
        &self,
        texts: &[&str],
        options: &EmbedOptions,
        is_wanted: impl FnOnce(&[usize], usize) -> Result<bool>,
    ) -> Result<Option<Embeddings>> {
        let task = Embed::of_texts(&self.loaded, texts, Vectors::PerToken, options)?;
        is_wanted(&task.offsets, task.recipe.dimensions)?.then(|| self.encode(task, options.priority)).transpose()
    }

    /// Gives each document's raw logits, one for each of the model's labels. Texts are tokenised on the calling thread.
    ///
    /// A pair beyond the model's limit gets the logits of its best window, unless `truncate` is set.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>], options: &RerankOptions) -> Result<Embeddings> {
        self.encode(Embed::of_pairs(&self.loaded, query, documents, options)?, options.priority)
    }

    /// Starts [`Self::rerank`] as a job. [`Job::read_floats`] gives the logits in order, as they are made.
    pub fn rerank_async(&self, query: &str, documents: &[impl AsRef<str>], options: &RerankOptions) -> Result<Job> {
        Job::start(self.scheduler(), Embed::of_pairs(&self.loaded, query, documents, options)?, options.priority)
    }

    /// Gives each text's labels, best first, or a token classifier's spans. Texts are tokenised as in [`Self::embed`].
    ///
    /// A text beyond the model's limit is run in windows, unless `truncate` is set.
    pub fn classify(&self, texts: &[impl AsRef<str>], options: &ClassifyOptions) -> Result<Classification> {
        Job::run(self.scheduler(), Classify::new(&self.loaded, texts, options)?, options.priority)?.classification()
    }

    /// Starts [`Self::classify`] as a job. [`Job::classification`] gives the result.
    pub fn classify_async(&self, texts: &[impl AsRef<str>], options: &ClassifyOptions) -> Result<Job> {
        Job::start(self.scheduler(), Classify::new(&self.loaded, texts, options)?, options.priority)
    }

    /// Starts speaking a text, which is tokenised within the call.
    ///
    /// [`Job::read_floats`] gives mono samples from −1 to 1 as they are made, at the model's `sample_rate`, and
    /// [`Job::read_tokens`] the codes of their frames. `docs/speech.md` describes the options and the result.
    pub fn speak(&self, text: &str, options: &SpeakOptions) -> Result<Job> {
        Job::start(self.scheduler(), Speak::new(&self.loaded, text, options)?, options.priority)
    }

    /// Starts transcribing samples from −1 to 1, at any rate. They are checked and copied within the call.
    ///
    /// [`Job::read_text`] gives the words of each 30 s once they are known, and [`Job::transcription`] all of them with
    /// their times. `docs/hearing.md` describes the options.
    pub fn transcribe(&self, samples: &[f32], sample_rate: usize, options: &TranscribeOptions) -> Result<Job> {
        Job::start(self.scheduler(), Transcribe::new(&self.loaded, samples, sample_rate, options)?, options.priority)
    }

    /// Starts a voice detector's job, which hears what [`Job::push_audio`] gives it until it is ended or dropped.
    ///
    /// [`Job::read_floats`] gives times in seconds: when speech started, when it stopped, when it started again, and so
    /// on. With a `transcriber`, [`Job::read_text`] gives a line for each utterance. See `docs/hearing.md`.
    pub fn listen(&self, sample_rate: usize, options: &ListenOptions) -> Result<Job> {
        let (task, feed) = Listen::new(&self.loaded, sample_rate, options)?;
        let mut job = Job::start(self.scheduler(), task, options.transcribing.priority)?;
        job.feed = Some(Arc::downgrade(&feed));
        Ok(job)
    }

    /// Loads a LoRA adapter for this model: a PEFT folder or a GGUF file. Neither is used afterwards.
    pub fn load_lora(&self, path: impl AsRef<Path>, options: &LoraOptions) -> Result<Lora> {
        Job::run(self.scheduler(), LoadLora::new(&self.loaded, path.as_ref(), options)?, options.priority)?.take_lora()
    }

    /// Starts [`Self::load_lora`] as a job. [`Job::take_lora`] gives the result.
    pub fn load_lora_async(&self, path: impl AsRef<Path>, options: &LoraOptions) -> Result<Job> {
        Job::start(self.scheduler(), LoadLora::new(&self.loaded, path.as_ref(), options)?, options.priority)
    }

    /// Pays the costs of first use now, so that later steps take steady times. No session is changed.
    pub fn warm_up(&self, options: &JobOptions) -> Result<()> {
        options.check()?;
        Job::run(self.scheduler(), WarmUp::new(&self.loaded)?, options.priority).map(drop)
    }

    /// Starts [`Self::warm_up`] as a job.
    pub fn warm_up_async(&self, options: &JobOptions) -> Result<Job> {
        options.check()?;
        Job::start(self.scheduler(), WarmUp::new(&self.loaded)?, options.priority)
    }

    /// Fails, and names the slot, if a guard of a model that was loaded with `guards` has been overwritten.
    pub fn check_guards(&self) -> Result<()> {
        ensure!(self.loaded.graph.has_guards, InvalidArgument, "the model has no guards: load it with `guards` = 1");
        self.loaded.components.iter().try_for_each(|component| component.executor.lock().check_guards())
    }

    /// The memory that its sessions, snapshots and kept system prompts hold in pages. Shared pages count once.
    pub fn cache_bytes(&self) -> u64 {
        self.loaded.cache_bytes()
    }

    /// For `il bench`. Not a part of the stable interface.
    #[doc(hidden)]
    pub fn take_submission_times(&self) -> Vec<Duration> {
        self.loaded.executor.lock().take_submission_times()
    }

    /// For `il bench`: times each op until [`Self::finish_profile`].
    #[doc(hidden)]
    pub fn start_profile(&self) -> Result<()> {
        self.loaded.executor.lock().start_profile()
    }

    /// For `il bench`: the times since [`Self::start_profile`].
    #[doc(hidden)]
    pub fn finish_profile(&self) -> Vec<OpProfile> {
        self.loaded.executor.lock().finish_profile()
    }

    fn encode(&self, task: Embed, priority: Option<i64>) -> Result<Embeddings> {
        Job::run(self.scheduler(), task, priority)?.take_embeddings()
    }

    fn scheduler(&self) -> &Arc<Scheduler> {
        &self.loaded.runtime.scheduler
    }
}

impl GenerateOptions {
    /// The model that guesses, for [`Speculate::Draft`](crate::options::Speculate::Draft).
    #[must_use]
    pub fn draft_model(self, model: &Model) -> Self {
        Self { draft_model: Some(model.into()), ..self }
    }
}

impl ListenOptions {
    /// The model that turns each utterance into a line of text.
    #[must_use]
    pub fn transcriber(self, model: &Model) -> Self {
        Self { transcriber: Some(model.into()), ..self }
    }
}

impl From<&Model> for Handle {
    fn from(model: &Model) -> Self {
        Self::new(model.loaded.clone())
    }
}
