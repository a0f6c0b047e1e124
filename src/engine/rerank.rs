//! Scoring documents against a query with a cross-encoder.

use super::embed::{check_fits, encode_unless_hopeless, pooled};
use super::tasks::{Embed, Recipe, Text};
use super::{Embeddings, Job, Model};
use crate::error::{Result, bail, ensure};
use crate::options::RerankOptions;

impl Model {
    /// Gives each document's raw logits, one for each of the model's labels. Texts are tokenised on the calling thread.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>], options: &RerankOptions) -> Result<Embeddings> {
        self.encode(self.rerank_task(query, documents, options)?, options.priority)
    }

    /// Starts [`Self::rerank`] as a job. [`Job::read_floats`] gives the logits in order, as they are made.
    pub fn rerank_async(&self, query: &str, documents: &[impl AsRef<str>], options: &RerankOptions) -> Result<Job> {
        self.loaded.runtime.scheduler.submit(self.rerank_task(query, documents, options)?, options.priority)
    }

    fn rerank_task(&self, query: &str, documents: &[impl AsRef<str>], options: &RerankOptions) -> Result<Embed> {
        options.check()?;
        let Some((pooling, head)) = self.loaded.outline.classifier else {
            bail!(
                Unsupported,
                "this {} model can't rerank: that takes a cross-encoder of one of the encoder families, such as \
                 cross-encoder/ms-marco-MiniLM-L6-v2",
                self.info().architecture
            )
        };
        let (tokenizer, limit) = (self.loaded.tokenizer()?, self.loaded.outline.max_text);
        let [before, between, after] = &tokenizer.pair.around;
        let encode = |name: &str, prompt: &str, text: &str| {
            let encode = |text: &str| self.text_tokens(prompt, text, options.parse_special);
            encode_unless_hopeless(name, text, limit, options.truncate, encode)
        };
        let query = encode("the query", self.prompt(options.prompt_name.as_deref())?, query)?;
        let special = before.len() + between.len() + after.len();
        ensure!(
            (1..=limit).contains(&special),
            BadModel,
            "the model's tokenizer has no usable form for a pair of texts"
        );

        let pair = |index: usize, document: &str| {
            let document = encode(&format!("document {index}"), "", document)?;
            let count = query.len() + document.len() + special;
            check_fits("with the query, document", index, count, limit, options.truncate)?;
            let [first, second] = shortened([query.len(), document.len()], limit - special);
            let tokens = tokenizer
                .checked([before, self.kept(&query, first), between, self.kept(&document, second), after].concat())?;
            let has_two_kinds = tokenizer.pair.first_kind < special + 2;
            let pair_start = has_two_kinds.then(|| (tokenizer.pair.first_kind + first).saturating_sub(1));
            Ok(Text { wanted: pooled(pooling, 0..tokens.len()), tokens, pair_start, count_before_truncation: count })
        };
        let recipe = Recipe { per_token: false, head: Some(head), dimensions: self.info().labels, normalize: false };
        Embed::new(self.loaded.clone(), recipe, documents, pair)
    }
}

/// Cuts the longer text first, as transformers does. If both must give, the longer keeps an odd token.
fn shortened([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}
