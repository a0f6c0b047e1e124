//! From sampled tokens to text that can be shown at once: whole characters, and never a part of a stop string.

use std::sync::Arc;

use super::Tokenizer;
use crate::error::{Result, ensure};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// After this many tokens in a row that each end in broken UTF-8, the text is shown as it is.
const MAX_HELD_TOKENS: usize = 64;

/// Decodes token by token. A token's text can depend on the one before it, which is kept as context.
#[derive(Clone)]
pub struct Detokenizer {
    /// The context, then the tokens whose text is held back.
    window: Vec<i32>,
    context: usize,
}

impl Detokenizer {
    /// `before` is the token that the text continues, if any.
    pub fn new(before: Option<i32>) -> Self {
        Self { window: before.into_iter().collect(), context: usize::from(before.is_some()) }
    }

    /// The text that `token` makes whole.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: i32) -> Result<String> {
        self.window.push(token);
        let text = self.held_text(tokenizer)?;
        let unfinished = text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER);
        if unfinished && self.window.len() - self.context < MAX_HELD_TOKENS {
            return Ok(String::new());
        }
        self.window.drain(..self.context);
        self.context = self.window.len();
        Ok(text)
    }

    pub fn held_text(&self, tokenizer: &Tokenizer) -> Result<String> {
        let context = tokenizer.decode(&self.window[..self.context], true)?;
        let whole = tokenizer.decode(&self.window, true)?;
        let common = context.chars().zip(whole.chars()).take_while(|(old, new)| old == new);
        Ok(whole[common.map(|(character, _)| character.len_utf8()).sum()..].to_owned())
    }
}

/// Text that waits because it may be the start of something else.
#[derive(Clone, Default)]
pub struct Held {
    pub text: String,
    /// How much of it a flush has shown. It stays here, so that a resumed generation still sees what it begins.
    shown: usize,
}

impl Held {
    /// Removes the first `bytes`, and gives what is still to be shown of them.
    pub fn release(&mut self, bytes: usize) -> String {
        let shown = self.shown.min(bytes);
        self.shown -= shown;
        self.text.drain(..bytes).as_str()[shown..].into()
    }

    pub fn flush(&mut self) -> String {
        self.text[std::mem::replace(&mut self.shown, self.text.len())..].into()
    }

    /// Where the text ends with the start of one of `markers`, or else its length.
    pub fn partial_match(&self, markers: &[impl AsRef<str>]) -> usize {
        let begins_one = |&start: &usize| markers.iter().any(|marker| marker.as_ref().starts_with(&self.text[start..]));
        self.text.char_indices().map(|(start, _)| start).find(begins_one).unwrap_or(self.text.len())
    }
}

#[derive(Clone)]
pub struct StopStrings {
    stops: Arc<[String]>,
    held: Held,
    pub found: bool,
}

impl StopStrings {
    pub fn new(stops: &[String]) -> Result<Self> {
        let count = stops.len();
        ensure!(count <= MAX_STOPS, InvalidArgument, "`stop` has {count} texts; the limit is {MAX_STOPS}");
        for length in stops.iter().map(String::len) {
            let fits = (1..=MAX_STOP_BYTES).contains(&length);
            ensure!(fits, InvalidArgument, "a `stop` text has {length} bytes; each must have 1 to {MAX_STOP_BYTES}");
        }
        Ok(Self { stops: stops.into(), held: Held::default(), found: false })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stops.is_empty()
    }

    /// The text that is now sure to come before any stop string.
    pub(super) fn push(&mut self, text: &str) -> String {
        if self.found {
            return String::new();
        }
        self.held.text += text;
        let start = self.stops.iter().filter_map(|stop| self.held.text.find(stop)).min();
        self.found = start.is_some();
        self.held.release(start.unwrap_or_else(|| self.held.partial_match(&self.stops)))
    }

    pub(super) fn flush(&mut self) -> String {
        if self.found { String::new() } else { self.held.flush() }
    }
}
