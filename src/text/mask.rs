//! Keeping message text from becoming a control token.
//!
//! Each spelling of one is broken with a mask character before rendering, and the tokenizer removes the masks only
//! after it has found the control tokens.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use aho_corasick::AhoCorasick;
use serde_json::Value;

use super::Message;
use crate::error::{Result, error};

pub const FIRST_MASK: char = '\u{100000}';
const PRIVATE_USE: RangeInclusive<char> = FIRST_MASK..='\u{10fffd}';

/// A set of tokens that text may not spell.
pub struct Masker {
    finder: AhoCorasick,
    sorted: BTreeSet<String>,
    longest: usize,
}

impl Masker {
    pub fn new<'a>(tokens: impl Iterator<Item = &'a str>) -> Result<Self> {
        let sorted: BTreeSet<String> = tokens.map(Into::into).collect();
        let finder = AhoCorasick::new(&sorted).map_err(|cause| error!(BadModel, "too many added tokens: {cause}"))?;
        Ok(Self { longest: finder.max_pattern_len(), finder, sorted })
    }

    pub fn mask_object(&self, object: &mut Message, mask: char) {
        let masked = std::mem::take(object).into_iter().map(|(mut key, mut value)| {
            self.mask_text(&mut key, mask);
            self.mask_value(&mut value, mask);
            (key, value)
        });
        *object = masked.collect();
    }

    fn mask_value(&self, value: &mut Value, mask: char) {
        match value {
            Value::String(text) => self.mask_text(text, mask),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item, mask)),
            Value::Object(object) => self.mask_object(object, mask),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Puts the mask after the first character of each token.
    fn mask_text(&self, text: &mut String, mask: char) {
        let mut starts: BTreeSet<_> =
            self.finder.find_overlapping_iter(text.as_str()).map(|found| found.start()).collect();
        // A template may trim the text and join it to another, which could hold the rest of a token.
        let trimmed = text.trim_end();
        let ends = trimmed.char_indices().rev().take(self.longest).filter(|(_, first)| !first.is_alphanumeric());
        starts.extend(ends.map(|(start, _)| start).filter(|&start| self.begins_a_token(&trimmed[start..])));
        if !starts.is_empty() {
            let masked =
                text.char_indices().flat_map(|(index, old)| [Some(old), starts.contains(&index).then_some(mask)]);
            *text = masked.flatten().collect();
        }
    }

    fn begins_a_token(&self, text: &str) -> bool {
        self.sorted.range(text.to_owned()..).next().is_some_and(|token| token.starts_with(text))
    }
}

/// Whether any key or text within the object has the character.
pub fn holds(object: &Message, character: char) -> bool {
    fn is_in(value: &Value, character: char) -> bool {
        match value {
            Value::String(text) => text.contains(character),
            Value::Array(items) => items.iter().any(|item| is_in(item, character)),
            Value::Object(object) => holds(object, character),
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }
    object.iter().any(|(key, value)| key.contains(character) || is_in(value, character))
}

/// A character that none of the objects holds.
pub fn unused_character<'a>(objects: impl Iterator<Item = &'a Message>) -> Result<char> {
    let mut used = HashSet::new();
    for object in objects {
        let text = serde_json::to_string(object).unwrap_or_default();
        used.extend(text.chars().filter(|character| PRIVATE_USE.contains(character)));
    }
    let unused = PRIVATE_USE.into_iter().find(|character| !used.contains(character));
    unused.ok_or_else(|| {
        error!(InvalidArgument, "the messages hold every character of Unicode's plane 16: leave one out")
    })
}
