//! What each token spells, byte for byte, and the tokens for a text that continues another.

use std::collections::HashMap;

use tokenizers::{Decoder, Model};

use super::Tokenizer;
use super::reply::MARKERS;
use crate::error::{Result, ensure};

impl Tokenizer {
    /// For each of a model's `vocab` tokens, its bytes and whether it is a control token. Markup such as `<think>`
    /// counts as text, and a token that the tokenizer lacks has no bytes.
    pub fn spellings(&self, vocab: usize) -> Result<Vec<(Vec<u8>, bool)>> {
        let decodes = |pieces: &[&str], expected: &str| {
            let pieces = pieces.iter().map(|&piece| piece.into()).collect();
            self.inner().get_decoder().is_some_and(|decoder| decoder.decode(pieces).is_ok_and(|text| text == expected))
        };
        let (is_byte_level, has_byte_tokens) = (decodes(&["a", "Ġb"], "a b"), decodes(&["<0x41>"], "A"));
        ensure!(
            is_byte_level || decodes(&["a", "▁b"], "a b"),
            Unsupported,
            "constraints and tool calls need a byte-level or SentencePiece tokenizer, and this model has another kind"
        );
        let (bytes_of, added) = (byte_level_alphabet(), self.inner().get_added_tokens_decoder());
        let spell = |id: u32| {
            if let Some(token) = added.get(&id) {
                return Some((
                    token.content.clone().into(),
                    token.special && !MARKERS.contains(&token.content.as_str()),
                ));
            }
            let piece = self.inner().get_model().id_to_token(id)?;
            let bytes = match byte_token(&piece).filter(|_| has_byte_tokens) {
                Some(byte) => vec![byte],
                None if is_byte_level => {
                    piece.chars().map(|letter| bytes_of.get(&letter).copied()).collect::<Option<_>>()?
                }
                None => piece.replace('▁', " ").into(),
            };
            Some((bytes, false))
        };
        Ok((0..vocab as u32).map(|id| spell(id).unwrap_or_default()).collect())
    }

    /// Without the space that SentencePiece puts before a whole text.
    pub fn encode_continuation(&self, text: &str, parse_special: bool) -> Result<Vec<i32>> {
        let anchor = self.encode("\n", false)?;
        // The space shows as a token of its own before the line break, which never merges with what follows it.
        if anchor.len() > 1 {
            let anchored = self.encode(&format!("\n{text}"), parse_special)?;
            if let Some(tokens) = anchored.strip_prefix(anchor.as_slice()) {
                return Ok(tokens.into());
            }
        }
        self.encode(text, parse_special)
    }

    /// The markup that this token is, if it is any. Decoding would leave it out where it is marked as special.
    pub(super) fn marker(&self, token: i32) -> Option<&'static str> {
        let added = self.inner().get_added_vocabulary().get_added_tokens_decoder().get(&(token as u32))?;
        MARKERS.into_iter().find(|&marker| marker == added.content)
    }

    pub(super) fn id(&self, name: &str) -> Option<u32> {
        self.inner().token_to_id(name)
    }
}

/// Such as `<0x0A>`.
fn byte_token(piece: &str) -> Option<u8> {
    u8::from_str_radix(piece.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?, 16).ok()
}

/// Visible Latin-1 characters stand for their own byte. The other bytes take the characters from U+0100 on.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let (visible, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff));
    visible.into_iter().map(|byte| (char::from(byte), byte)).chain(('\u{100}'..).zip(others)).collect()
}
