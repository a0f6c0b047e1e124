//! Which tokens would complete one of `banned_texts`.
//!
//! A token is tried on a copy of the reply, so what counts is exactly what the streams would give.

use super::search::Texts;
use super::{Writing, last_text};
use crate::engine::Token;
use crate::error::Result;
use crate::text::{Detokenizer, Pieces, Reply, Tokenizer};

pub struct Bans {
    texts: Texts,
    ends: Vec<Token>,
    /// The reply after the session's first `read` tokens, and the end of what each of its streams has given.
    reply: Reply,
    read: usize,
    text: Vec<u8>,
    reasoning: Vec<u8>,
}

impl Bans {
    pub fn new(texts: Texts, tokenizer: &Tokenizer, history: &[Token], writing: Writing<'_>) -> Result<Self> {
        let Writing { start, reply, continues_text, ends } = writing;
        let earlier = if continues_text { last_text(&history[..start]) } else { &[] };
        let (skipped, recent) = earlier.split_at(earlier.len().saturating_sub(texts.longest()));
        let mut detokenizer = Detokenizer::after(tokenizer, skipped)?;
        let mut tail = Vec::new();
        for &token in recent {
            texts.extend(&mut tail, &detokenizer.push(tokenizer, token)?);
        }
        let (text, reasoning) = if reply.is_reasoning() { (Vec::new(), tail) } else { (tail, Vec::new()) };
        Ok(Self { texts, ends, reply: reply.clone(), read: start, text, reasoning })
    }

    /// Whether `token` may not follow `history`.
    pub fn forbid(&mut self, tokenizer: &Tokenizer, history: &[Token], token: Token) -> Result<bool> {
        for &earlier in &history[std::mem::replace(&mut self.read, history.len())..] {
            let pieces = self.reply.push(tokenizer, earlier)?;
            self.texts.extend(&mut self.text, &pieces.text);
            self.texts.extend(&mut self.reasoning, &pieces.reasoning);
        }
        if self.reply.calls().is_some() {
            return Ok(false);
        }
        let mut reply = self.reply.clone();
        let mut pieces = if self.ends.contains(&token) { reply.end() } else { reply.push(tokenizer, token)? };
        // A generation may be cut short after any token, and then gives out what it held back.
        pieces.append(&reply.flush());
        let Pieces { text, reasoning } = &pieces;
        Ok(self.texts.end_in(&self.text, text) || self.texts.end_in(&self.reasoning, reasoning))
    }
}
