//! Embedding texts: what the options and the model's sentence-transformers files ask for, and the tokens to run.

use super::tasks::{Embed, Recipe};
use super::{Job, Model};
use crate::error::{Error, Result, ensure, error};
use crate::load::EmbedderConfig;
use crate::options::EmbedOptions;

/// One vector for each text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Embeddings {
    /// The vectors, end to end.
    pub values: Vec<f32>,
    /// The length of each.
    pub dimensions: usize,
    /// Each text's tokens before truncation, with the prompt and special tokens.
    pub token_counts: Vec<usize>,
}

impl Model {
    /// Embeds any number of texts. They are tokenised on the calling thread.
    pub fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embeddings> {
        let task = self.embed_task(texts, options)?;
        let (dimensions, token_counts) = (task.recipe.dimensions, task.token_counts.clone());
        Ok(Embeddings { values: self.loaded.runtime.scheduler.run(task)?.read_floats(), dimensions, token_counts })
    }

    /// Starts embedding. [`Job::read_floats`] gives the vectors in order, as they are made.
    pub fn embed_async(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Job> {
        self.loaded.runtime.scheduler.submit(self.embed_task(texts, options)?)
    }

    /// The length of each vector under these options.
    pub fn embedding_dimensions(&self, options: &EmbedOptions) -> Result<usize> {
        options.check()?;
        let (config, most) = (self.embedder()?, self.info().hidden_size);
        let dimensions = options.dimensions.map_or(config.dimensions.unwrap_or(most).min(most), |asked| asked as usize);
        ensure!(dimensions <= most, InvalidArgument, "`dimensions` is {dimensions}, but the model has only {most}");
        Ok(dimensions)
    }

    fn embedder(&self) -> Result<&EmbedderConfig> {
        self.loaded.embedder.as_ref().map_err(Error::clone)
    }

    fn embed_task(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embed> {
        let (config, tokenizer) = (self.embedder()?, self.loaded.tokenizer()?);
        let recipe = Recipe {
            dimensions: self.embedding_dimensions(options)?,
            pooling: options.pooling.unwrap_or(config.pooling),
            normalize: options.normalize.unwrap_or(config.normalize),
        };
        let prompt = prompt(config, options)?;
        let (limit, special) = (config.max_tokens, tokenizer.prefix.len() + tokenizer.suffix.len());
        ensure!(special <= limit, BadModel, "the model's limit of {limit} tokens can't hold its own special tokens");

        let mut task = Embed::new(self.loaded.clone(), recipe, texts.len())?;
        for (index, text) in texts.iter().enumerate() {
            let text = [prompt, text.as_ref()].concat();
            let mut tokens = tokenizer.encode(&if config.lower_case { text.to_lowercase() } else { text }, false)?;
            let count = tokens.len() + special;
            ensure!(count > 0, InvalidArgument, "text {index} has no tokens, and this model adds none: leave it out");
            ensure!(
                count <= limit || options.truncate.unwrap_or(true),
                ContextFull,
                "text {index} has {count} tokens, and the model takes {limit}: split it, or set `truncate` to 1"
            );
            tokens.truncate(limit - special);
            task.push(tokenizer.wrap(&tokens)?, count);
        }
        Ok(task)
    }
}

fn prompt<'a>(config: &'a EmbedderConfig, options: &EmbedOptions) -> Result<&'a str> {
    let Some(name) = options.prompt_name.as_ref().or(config.default_prompt.as_ref()) else { return Ok("") };
    let prompt = config.prompts.get(name).ok_or_else(|| {
        error!(
            InvalidArgument,
            "the model has no prompt named {name:?}; it has {:?}",
            config.prompts.keys().collect::<Vec<_>>()
        )
    })?;
    ensure!(
        config.pools_prompt || prompt.is_empty(),
        Unsupported,
        "the model's pooling has `include_prompt` = false, which is not supported: embed without a prompt"
    );
    Ok(prompt)
}
