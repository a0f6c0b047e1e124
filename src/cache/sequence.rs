//! A sequence of tokens, and what the model has worked out for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cached, Pins, Pools};
use crate::backend::ShortlistedRow;
use crate::error::{Result, error};
use crate::ir::{Batch, EMBEDDED};

/// A chat template may render a finished turn otherwise than it prompted it, but only in the prompt's last few tokens.
const PROMPT_TAIL: usize = 8;

/// Sharing fewer tokens isn't worth the copy of a page.
pub(super) const MIN_SHARED: usize = 16;

/// A value that is cheap to clone: a snapshot is a clone, and a job works on a clone until it commits.
#[derive(Clone, Default)]
pub struct Sequence {
    tokens: Vec<i32>,
    /// The rows of the embedded tokens, by position, so that any part of the sequence can be run again.
    embedded: BTreeMap<usize, Arc<[f32]>>,
    /// Covers some first tokens. The others are pending.
    pub cached: Cached,
    /// The tokens before this have been run at some time, so running them again gives nothing new.
    pub seen: usize,
    /// The first tokens, which hold only what the host wrote: a chat's system prompt and tools.
    public_len: usize,
    /// Lengths ahead of the cache at which a checkpoint is wanted: a shared prefix's, and a chat prompt's.
    marks: [Option<usize>; 2],
    pub outputs: Option<Arc<Outputs>>,
}

/// Rows for one or more positions, ending with the sequence's last.
#[derive(Default)]
pub struct Outputs {
    /// Empty if the one row is `shortlisted`.
    pub read_logits: Vec<f32>,
    pub shortlisted: Option<Arc<dyn ShortlistedRow>>,
    pub hidden: Vec<f32>,
    /// Each layer's output at the last position, if that was asked for.
    pub trace: Vec<f32>,
}

impl Outputs {
    pub fn logits(&self) -> Result<&[f32]> {
        self.shortlisted.as_ref().map_or(Ok(&self.read_logits), |row| row.logits())
    }
}

impl Sequence {
    pub fn tokens(&self) -> &[i32] {
        &self.tokens
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// How many of the first tokens any session may share.
    pub fn public_len(&self) -> usize {
        self.public_len
    }

    pub fn set_public_len(&mut self, len: usize) {
        self.public_len = len.min(self.len());
    }

    pub fn pending(&self) -> usize {
        self.tokens.len() - self.cached.len()
    }

    pub fn embedded_rows(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.embedded.values().map(|row| &**row)
    }

    pub fn append(&mut self, tokens: &[i32]) {
        self.tokens.extend(tokens);
        self.outputs.take_if(|_| !tokens.is_empty());
    }

    pub fn append_embedded(&mut self, row: &[f32]) {
        self.embedded.insert(self.len(), row.into());
        self.append(&[EMBEDDED]);
    }

    pub fn truncate(&mut self, len: usize) {
        self.outputs.take_if(|_| len < self.tokens.len());
        self.tokens.truncate(len);
        self.embedded.split_off(&len);
        self.cached.truncate(len);
        self.seen = self.seen.min(len);
        self.public_len = self.public_len.min(len);
        self.marks = [None; 2];
    }

    /// Becomes a chat prompt, and keeps what was run of the common prefix.
    pub fn replace(&mut self, tokens: &[i32], public_len: usize) {
        let common = common_prefix(&self.tokens, tokens);
        self.truncate(common);
        self.append(&tokens[common..]);
        self.public_len = public_len;
        self.marks[1] = tokens.len().checked_sub(PROMPT_TAIL);
    }

    /// If the last token's outputs aren't known, makes it pending again.
    pub fn require_outputs(&mut self) {
        if self.outputs.is_none() {
            self.seen = self.seen.min(self.len().saturating_sub(1));
            self.cached.truncate(self.seen);
        }
    }

    /// Gives up its pages, which makes every token pending. Returns whether it had any.
    pub fn evict(&mut self) -> bool {
        std::mem::take(&mut self.cached).len() > 0
    }

    pub fn known_outputs(&self) -> Result<&Arc<Outputs>> {
        self.outputs.as_ref().filter(|outputs| !outputs.hidden.is_empty()).ok_or_else(|| {
            error!(
                InvalidArgument,
                "the session has no logits or hidden state: decode something first, and not with `outputs` = none"
            )
        })
    }

    pub fn last_logits(&self, vocab: usize) -> Result<&[f32]> {
        let logits = self.known_outputs()?.logits()?;
        Ok(&logits[logits.len() - vocab..])
    }

    pub fn shortlisted(&self) -> Option<&dyn ShortlistedRow> {
        self.outputs.as_ref()?.shortlisted.as_deref()
    }

    /// Every key changes when a sequence crosses the length `long_from`, so then the cache starts again.
    pub fn choose_rope(&mut self, long_from: Option<usize>) {
        let is_long = long_from.is_some_and(|len| self.len() >= len);
        if self.cached.is_long != is_long {
            self.cached = Cached { is_long, ..Cached::default() };
        }
    }

    /// The tokens whose cache other sequences may take on.
    pub fn shareable_tokens(&self) -> &[i32] {
        if self.cached.is_foreign { &[] } else { &self.tokens[..self.cached.len()] }
    }

    /// The public tokens, if they are worth sharing and the cache can go back to their end.
    pub(super) fn cached_public_tokens(&self) -> Option<&[i32]> {
        let is_cached = self.public_len >= MIN_SHARED && self.cached.reach(self.public_len) == self.public_len;
        self.shareable_tokens().get(..self.public_len).filter(|_| is_cached)
    }

    /// The public tokens alone, with what there is of their cache.
    pub fn public_part(&self) -> Self {
        let mut cached = self.cached.clone();
        cached.truncate(self.public_len);
        cached.checkpoints.clear();
        Self { tokens: self.tokens[..self.public_len].into(), cached, public_len: self.public_len, ..Self::default() }
    }

    /// Whether another sequence's cache of `most` tokens would save enough.
    pub fn could_share(&self, most: usize) -> bool {
        most >= self.cached.len() + MIN_SHARED
    }

    /// Takes on the cache of another sequence's common prefix, up to `most` tokens, if that saves work.
    pub fn share_prefix(&mut self, other: &Self, most: usize) {
        let most = most.min(other.shareable_tokens().len());
        if other.cached.is_long != self.cached.is_long || !self.could_share(most) {
            return;
        }
        let common = common_prefix(&self.tokens[..most], &other.tokens);
        if self.could_share(other.cached.reach(common)) {
            self.cached = other.cached.clone();
            self.cached.truncate(common);
        }
        // The other has no checkpoint there. A third sequence will find one in this.
        if self.could_share(common) && self.marks[0].is_none_or(|mark| mark < common) {
            self.marks[0] = Some(common);
        }
    }

    /// Takes on a cache whose first `len` tokens are its own, if that covers more of them.
    pub fn adopt(&mut self, other: &Cached, len: usize) {
        if other.reach(len) > self.cached.len() {
            self.cached = other.clone();
            self.cached.truncate(len);
        }
    }

    /// How many pending tokens the next step may take.
    pub fn prepare_step(&mut self, pools: &Pools) -> usize {
        let len = self.cached.len();
        let marks = [self.marks[0], self.marks[1], Some(self.public_len).filter(|&public| public >= MIN_SHARED)];
        self.cached.checkpoint(marks.contains(&Some(len)), pools);
        let stops = marks.into_iter().flatten().filter(|&mark| mark > len && pools.needs_checkpoints());
        stops.fold(self.len(), usize::min) - len
    }

    /// See [`Cached::extend`].
    pub fn run(&mut self, count: usize, pools: &Pools, batch: &mut Batch, pins: &mut Pins) {
        let positions = self.cached.len()..self.cached.len() + count;
        batch.embedded.extend(self.embedded.range(positions.clone()).flat_map(|(_, row)| row.iter()));
        self.cached.extend(&self.tokens[positions], pools, batch, pins);
    }
}

/// Embedded rows never count as equal.
pub fn common_prefix(left: &[i32], right: &[i32]) -> usize {
    left.iter().zip(right).take_while(|&(&left, &right)| left == right && left != EMBEDDED).count()
}
