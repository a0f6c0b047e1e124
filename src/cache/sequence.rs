//! A sequence of tokens, and what the model has worked out for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PageTable;
use crate::ir::EMBEDDED;

/// A value that is cheap to clone: a snapshot is a clone, and a job works on a clone until it commits.
#[derive(Clone, Default)]
pub struct Sequence {
    tokens: Vec<i32>,
    /// The rows of the embedded tokens, by position, so that any part of the sequence can be run again.
    embedded: BTreeMap<usize, Arc<[f32]>>,
    /// Covers the tokens that have been run.
    pub cached: PageTable,
    pub outputs: Option<Arc<Outputs>>,
}

/// Rows for one or more positions, ending with the sequence's last.
#[derive(Default)]
pub struct Outputs {
    pub logits: Vec<f32>,
    pub hidden: Vec<f32>,
}

impl Sequence {
    pub fn tokens(&self) -> &[i32] {
        &self.tokens
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The tokens that have not been run.
    pub fn pending(&self) -> usize {
        self.tokens.len() - self.cached.len()
    }

    /// The first `count` pending tokens, and the table that they will extend.
    pub fn next_tokens(&mut self, count: usize) -> (&mut PageTable, &[i32]) {
        let tokens = &self.tokens[self.cached.len()..][..count];
        (&mut self.cached, tokens)
    }

    pub fn embedded_rows(&self, positions: std::ops::Range<usize>) -> impl Iterator<Item = &[f32]> {
        self.embedded.range(positions).map(|(_, row)| &**row)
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
    }

    /// Becomes `tokens`, and keeps what was run of the common prefix.
    pub fn replace(&mut self, tokens: &[i32]) {
        let common = self.tokens.iter().zip(tokens).take_while(|(old, new)| old == new).count();
        self.truncate(common);
        self.append(&tokens[common..]);
    }

    /// If the last token's outputs aren't known, makes it pending again.
    pub fn require_outputs(&mut self) {
        if self.outputs.is_none() {
            self.cached.truncate(self.len().saturating_sub(1));
        }
    }

    pub fn last_logits(&self, vocab: usize) -> Option<&[f32]> {
        self.outputs.as_ref()?.logits.rchunks(vocab).next()
    }
}
