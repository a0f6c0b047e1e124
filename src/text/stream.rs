//! From sampled tokens to text that can be shown at once: whole characters, and never a part of a stop string.

use super::Tokenizer;
use crate::error::{Result, ensure};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// Tokens that still end in broken UTF-8 after this many never will be whole.
const MAX_HELD_TOKENS: usize = 16;

/// Decodes token by token. A token's text can depend on the one before it, which is kept as context.
pub struct ReplyText {
    /// The context, then the tokens whose text is held back.
    window: Vec<i32>,
    context: usize,
    stops: StopStrings,
}

impl ReplyText {
    /// `before` is the token that the text continues, if any.
    pub fn new(before: Option<i32>, stops: StopStrings) -> Self {
        Self { window: before.into_iter().collect(), context: usize::from(before.is_some()), stops }
    }

    /// The text that `token` makes ready to show.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: i32) -> Result<String> {
        self.window.push(token);
        let text = self.held_text(tokenizer)?;
        let unfinished = text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER);
        if unfinished && self.window.len() - self.context < MAX_HELD_TOKENS {
            return Ok(String::new());
        }
        self.window.drain(..self.context);
        self.context = self.window.len();
        Ok(self.stops.push(&text))
    }

    pub fn has_stopped(&self) -> bool {
        self.stops.found
    }

    /// All that was held back.
    pub fn finish(&mut self, tokenizer: &Tokenizer) -> Result<String> {
        let text = self.stops.push(&self.held_text(tokenizer)?);
        Ok(text + &std::mem::take(&mut self.stops.held))
    }

    fn held_text(&self, tokenizer: &Tokenizer) -> Result<String> {
        let context = tokenizer.decode(&self.window[..self.context], true)?;
        let whole = tokenizer.decode(&self.window, true)?;
        let common = context.chars().zip(whole.chars()).take_while(|(old, new)| old == new);
        Ok(whole[common.map(|(character, _)| character.len_utf8()).sum()..].to_owned())
    }
}

pub struct StopStrings {
    stops: Vec<String>,
    /// Text that may be the start of a stop string.
    held: String,
    found: bool,
}

impl StopStrings {
    pub fn new(stops: Vec<String>) -> Result<Self> {
        ensure!(
            stops.len() <= MAX_STOPS,
            InvalidArgument,
            "`stop` has {} texts; the limit is {MAX_STOPS}",
            stops.len()
        );
        for length in stops.iter().map(String::len) {
            let fits = (1..=MAX_STOP_BYTES).contains(&length);
            ensure!(fits, InvalidArgument, "a `stop` text has {length} bytes; each must have 1 to {MAX_STOP_BYTES}");
        }
        Ok(Self { stops, held: String::new(), found: false })
    }

    fn push(&mut self, text: &str) -> String {
        if self.found {
            return String::new();
        }
        self.held += text;
        if let Some(start) = self.stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.found = true;
            self.held.truncate(start);
            return std::mem::take(&mut self.held);
        }
        let may_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let safe = self.held.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(self.held.len());
        self.held.drain(..safe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Folder;

    fn stream(text: &str, stops: &[&str]) -> (Vec<String>, bool) {
        let folder = Folder::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny-llama").as_ref()).unwrap();
        let tokenizer = Tokenizer::read(&folder).unwrap().unwrap();
        let mut reply =
            ReplyText::new(None, StopStrings::new(stops.iter().map(|&stop| stop.into()).collect()).unwrap());
        let tokens = tokenizer.encode(text, false).unwrap();
        let mut chunks: Vec<_> = tokens.iter().map(|&token| reply.push(&tokenizer, token).unwrap()).collect();
        chunks.push(reply.finish(&tokenizer).unwrap());
        (chunks, reply.has_stopped())
    }

    #[test]
    fn a_character_of_four_tokens_comes_whole() {
        assert_eq!(stream("🦀", &[]).0, ["", "", "", "🦀", ""]);
    }

    #[test]
    fn a_stop_string_never_shows_wherever_it_starts_and_ends() {
        let text = "the naïve 🦀 and the other one";
        let edges: Vec<_> = text.char_indices().map(|(index, _)| index).collect();
        for (index, &start) in edges.iter().enumerate() {
            for &end in edges[index + 1..].iter().take(6) {
                let (chunks, stopped) = stream(text, &["never", &text[start..end]]);
                assert_eq!((chunks.concat().as_str(), stopped), (text.split(&text[start..end]).next().unwrap(), true));
            }
        }
    }

    #[test]
    fn a_partial_match_shows_at_the_end() {
        let (chunks, stopped) = stream("go on, the", &["the end"]);
        assert_eq!((chunks.concat().as_str(), chunks.last().unwrap().as_str(), stopped), ("go on, the", "the", false));
    }
}
