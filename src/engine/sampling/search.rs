//! Looking for any of a list of texts in a text that grows.

use std::collections::{BTreeSet, HashSet};

use crate::error::{Result, ensure};

const MAX_TEXTS: usize = 4096;
const MAX_TEXT_BYTES: usize = 256;

/// A hash set, because an automaton takes longer to build than a call to sample should.
pub struct Texts {
    texts: HashSet<Box<[u8]>>,
    lengths: BTreeSet<usize>,
}

impl Texts {
    /// For the value of the option `key`.
    pub fn new(key: &str, texts: &[impl AsRef<str>]) -> Result<Self> {
        let count = texts.len();
        ensure!(count <= MAX_TEXTS, InvalidArgument, "`{key}` has {count} texts; the limit is {MAX_TEXTS}");
        let lengths: BTreeSet<_> = texts.iter().map(|text| text.as_ref().len()).collect();
        for length in &lengths {
            let fits = (1..=MAX_TEXT_BYTES).contains(length);
            ensure!(
                fits,
                InvalidArgument,
                "a text of `{key}` has {length} bytes; each must have 1 to {MAX_TEXT_BYTES}"
            );
        }
        Ok(Self { texts: texts.iter().map(|text| text.as_ref().as_bytes().into()).collect(), lengths })
    }

    /// The bytes of the longest.
    pub fn longest(&self) -> usize {
        self.lengths.last().copied().unwrap_or(0)
    }

    /// Whether one of the texts ends within `more`, which follows `tail`.
    pub fn end_in(&self, tail: &[u8], more: &str) -> bool {
        let whole = [tail, more.as_bytes()].concat();
        (tail.len() + 1..=whole.len())
            .any(|end| self.lengths.range(..=end).any(|length| self.texts.contains(&whole[end - length..end])))
    }

    /// Adds `more` to `tail`, and keeps only what may be the start of one of the texts.
    pub fn extend(&self, tail: &mut Vec<u8>, more: &str) {
        tail.extend(more.as_bytes());
        tail.drain(..tail.len().saturating_sub(self.longest()));
    }
}
