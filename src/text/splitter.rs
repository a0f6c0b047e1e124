//! Cutting a prompt into stretches whose tokens, end to end, are those of the whole.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::{AddedToken, PreTokenizedString, PreTokenizer};

use super::Tokenizer;
use crate::error::{Result, error};

/// A longer stretch between control tokens is cut between some of its words, if the tokenizer allows.
const LONG_STRETCH_BYTES: usize = 1024;
const SPACES_TO_A_CUT: u8 = 7;

pub struct Splitter {
    /// Finds added tokens as the tokenizer does.
    finder: AhoCorasick,
    may_cut_before: Vec<bool>,
    /// Found out when a stretch is first long, since it takes compiling the tokenizer's pattern.
    may_cut_between_words: OnceLock<bool>,
}

impl Splitter {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let added = tokenizer.inner().get_added_vocabulary().get_added_tokens_decoder();
        let tokens: Vec<_> = added.values().filter(|token| !token.normalized).collect();
        // A token that must be a word of its own looks at its neighbours, on both sides of a cut.
        let looks_around = added.values().any(|token| token.single_word);
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|token| &token.content))
            .map_err(|cause| error!(BadModel, "too many added tokens: {cause}"))?;
        Ok(Self {
            finder,
            may_cut_before: tokens.iter().map(|token| token.special && !token.lstrip && !looks_around).collect(),
            may_cut_between_words: OnceLock::new(),
        })
    }

    pub fn split<'a>(&self, text: &'a str, tokenizer: &Tokenizer) -> impl Iterator<Item = &'a str> {
        let controls = self.finder.find_iter(text).filter(|found| self.may_cut_before[found.pattern().as_usize()]);
        cut_at(text, controls.map(|found| found.start())).flat_map(|stretch| {
            let is_cut = stretch.len() > LONG_STRETCH_BYTES
                && *self.may_cut_between_words.get_or_init(|| parts_words(tokenizer));
            cut_at(stretch, some_spaces(if is_cut { stretch } else { "" }))
        })
    }
}

fn cut_at(text: &str, cuts: impl Iterator<Item = usize>) -> impl Iterator<Item = &str> {
    cuts.chain([text.len()]).scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]))
}

/// Some of the spaces between two ASCII letters. The letters decide which, so a text is cut alike wherever it stands.
fn some_spaces(text: &str) -> impl Iterator<Item = usize> {
    let is_chosen = |before: u8, after: u8| {
        before.is_ascii_alphabetic() && after.is_ascii_alphabetic() && (before + after).is_multiple_of(SPACES_TO_A_CUT)
    };
    let places = text.as_bytes().windows(3).zip(1..);
    places.filter(move |(bytes, _)| bytes[1] == b' ' && is_chosen(bytes[0], bytes[2])).map(|(_, place)| place)
}

/// Whether an added token could take in, or look at, a space that follows a letter.
fn may_span_words(token: &AddedToken) -> bool {
    let is_letter = |character: char| character.is_ascii_alphabetic();
    token.single_word
        || token.content.contains(' ') && token.content.contains(is_letter)
        || token.rstrip && token.content.ends_with(is_letter)
}

/// Whether the tokenizer takes each word by itself, with the space before it.
fn parts_words(tokenizer: &Tokenizer) -> bool {
    let mut words = PreTokenizedString::from("of the");
    let is_parted =
        tokenizer.inner().get_pre_tokenizer().is_some_and(|splitter| splitter.pre_tokenize(&mut words).is_ok())
            && words.get_splits(tokenizers::OffsetReferential::Original, tokenizers::OffsetType::None).len() == 2;
    let [whole, first, second] = ["of the", "of", " the"].map(|text| tokenizer.encode(text, false).ok());
    let mut added = tokenizer.inner().get_added_vocabulary().get_added_tokens_decoder().values();
    !added.any(may_span_words)
        && is_parted
        && whole.is_some()
        && whole == first.zip(second).map(|(first, second)| [first, second].concat())
}
