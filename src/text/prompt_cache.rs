//! What one rendering of a chat leaves for the next, so that a turn costs little however long the chat has become.

use std::sync::Arc;

use hashbrown::HashMap;

use super::mask::FIRST_MASK;
use super::splice::Base;
use super::splitter::Splitter;
use super::{Message, Tokenizer};
use crate::error::Result;

/// Each session has its own, so that the time of a call tells nothing of what other sessions said.
#[derive(Clone)]
pub struct PromptCache {
    /// The character with which the entries are masked. No cached message holds it.
    pub(super) mask: char,
    /// Messages as the template gets them, by their address, which holding the message keeps from being reused.
    values: HashMap<usize, Entry<(Arc<Message>, minijinja::Value)>>,
    /// The tokens of each stretch of text that the [`Splitter`] gives.
    tokens: HashMap<Arc<str>, Entry<Arc<[i32]>>>,
    pub(super) base: Option<Arc<Base>>,
}

#[derive(Clone)]
struct Entry<T> {
    value: T,
    is_used: bool,
}

impl Default for PromptCache {
    fn default() -> Self {
        Self::masked_with(FIRST_MASK)
    }
}

impl PromptCache {
    pub(super) fn masked_with(mask: char) -> Self {
        Self { mask, values: HashMap::new(), tokens: HashMap::new(), base: None }
    }

    pub(super) fn has(&self, message: &Arc<Message>) -> bool {
        self.values.contains_key(&Arc::as_ptr(message).addr())
    }

    pub(super) fn value(
        &mut self,
        message: &Arc<Message>,
        make: impl FnOnce() -> minijinja::Value,
    ) -> minijinja::Value {
        let entry = self.values.entry(Arc::as_ptr(message).addr());
        let entry = entry.or_insert_with(|| Entry { value: (message.clone(), make()), is_used: true });
        entry.is_used = true;
        entry.value.1.clone()
    }

    /// What [`Tokenizer::encode_masked`] gives for the whole text.
    pub(super) fn encode(&mut self, masked: &str, splitter: &Splitter, tokenizer: &Tokenizer) -> Result<Vec<i32>> {
        let mut tokens = Vec::new();
        for stretch in splitter.split(masked, tokenizer) {
            if let Some(entry) = self.tokens.get_mut(stretch) {
                entry.is_used = true;
                tokens.extend_from_slice(&entry.value);
            } else {
                let encoded = tokenizer.encode_masked(stretch, self.mask)?;
                tokens.extend_from_slice(&encoded);
                self.tokens.insert(stretch.into(), Entry { value: encoded.into(), is_used: true });
            }
        }
        Ok(tokens)
    }

    /// Forgets what hasn't been used since the last call.
    pub(super) fn sweep(&mut self) {
        self.values.retain(|_, entry| std::mem::take(&mut entry.is_used));
        self.tokens.retain(|_, entry| std::mem::take(&mut entry.is_used));
    }
}
