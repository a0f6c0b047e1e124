//! From sampled tokens to text that can be shown at once: whole characters, and never a part of a stop string.

use std::sync::Arc;

use super::Tokenizer;
use crate::error::{Result, ensure};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// After this many tokens in a row that each end in broken UTF-8, the text is shown as it is.
const MAX_HELD_TOKENS: usize = 64;

const BROKEN: char = char::REPLACEMENT_CHARACTER;

/// Decodes token by token. A token's text can depend on those before it, which are kept as context.
#[derive(Clone, Default)]
pub struct Detokenizer {
    /// The context, then the tokens whose text ends inside a character.
    window: Vec<i32>,
    context: usize,
    /// The bytes of their text that have been given.
    shown: usize,
}

impl Detokenizer {
    /// Goes on from the text of `earlier`. A character that they only begin comes with the token that ends it.
    pub fn after(tokenizer: &Tokenizer, earlier: &[i32]) -> Result<Self> {
        let is_whole = |&token: &i32| tokenizer.decode(&[token], true).is_ok_and(|text| !text.ends_with(BROKEN));
        let mut detokenizer = Self::default();
        for &token in &earlier[earlier.iter().rposition(is_whole).unwrap_or(0)..] {
            detokenizer.push(tokenizer, token)?;
        }
        detokenizer.give_up(tokenizer)?;
        Ok(detokenizer)
    }

    /// The text that `token` makes whole.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: i32) -> Result<String> {
        self.window.push(token);
        let text = self.text(tokenizer)?;
        let whole = text.trim_end_matches(BROKEN);
        if (text.is_empty() || whole != text) && self.window.len() - self.context < MAX_HELD_TOKENS {
            return Ok(self.unshown(whole));
        }
        Ok(self.move_on(&text))
    }

    /// Stops waiting for the rest of a character, and gives U+FFFD for what there is of it.
    pub fn give_up(&mut self, tokenizer: &Tokenizer) -> Result<String> {
        if self.window.len() == self.context { Ok(String::new()) } else { Ok(self.move_on(&self.text(tokenizer)?)) }
    }

    /// That of the tokens after the context.
    fn text(&self, tokenizer: &Tokenizer) -> Result<String> {
        let context = tokenizer.decode(&self.window[..self.context], true)?;
        let whole = tokenizer.decode(&self.window, true)?;
        let common = context.chars().zip(whole.chars()).take_while(|(old, new)| old == new);
        Ok(whole[common.map(|(character, _)| character.len_utf8()).sum()..].to_owned())
    }

    fn unshown(&mut self, text: &str) -> String {
        let new = text.get(self.shown..).unwrap_or_default();
        self.shown += new.len();
        new.into()
    }

    /// Gives the rest of the tokens' `text`, and makes them the context.
    fn move_on(&mut self, text: &str) -> String {
        let new = self.unshown(text);
        self.window.drain(..self.context);
        (self.context, self.shown) = (self.window.len(), 0);
        new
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
