//! The caches of recent system prompts, kept after their sessions have gone.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::Sequence;

const MAX_PREAMBLES: usize = 8;

/// The most tokens in all, unless the latest preamble alone has more.
const MAX_TOKENS: usize = 4096;

/// The latest comes first. Each has the fingerprint of the LoRA adapter that it was run with.
#[derive(Default)]
pub struct Preambles(Mutex<VecDeque<(Option<u64>, Sequence)>>);

impl Preambles {
    /// Keeps the cache of the sequence's public tokens, if it has that.
    pub fn keep(&self, lora: Option<u64>, sequence: &Sequence) {
        let Some(tokens) = sequence.cached_public_tokens() else { return };
        let mut kept = self.0.lock();
        let covering = kept.iter().position(|(other, kept)| *other == lora && kept.tokens().starts_with(tokens));
        let latest = covering.and_then(|index| kept.remove(index)).unwrap_or_else(|| (lora, sequence.public_part()));
        kept.retain(|(other, kept)| *other != lora || !tokens.starts_with(kept.tokens()));
        let mut total = latest.1.len();
        kept.retain(|(_, kept)| {
            total += kept.len();
            total <= MAX_TOKENS
        });
        kept.push_front(latest);
        kept.truncate(MAX_PREAMBLES);
    }

    /// See [`Sequence::share_prefix`].
    pub fn share_with(&self, lora: Option<u64>, sequence: &mut Sequence, most: usize) {
        self.0
            .lock()
            .iter()
            .filter(|(other, _)| *other == lora)
            .for_each(|(_, kept)| sequence.share_prefix(kept, most));
    }

    /// Forgets the oldest. Returns whether there was one.
    pub fn evict(&self) -> bool {
        self.0.lock().pop_back().is_some()
    }
}
