//! Picking a generation's tokens, within its constraint.

use serde_json::{Value, json};

use crate::backend::Shortlist;
use crate::engine::Token;
use crate::engine::model::LoadedModel;
use crate::error::Result;
use crate::sample::{Constraint, Row, Sampler};

pub struct Picker {
    sampler: Sampler,
    constraint: Option<Constraint>,
}

impl Picker {
    pub fn new(sampler: Sampler, constraint: Option<Constraint>) -> Self {
        Self { sampler, constraint }
    }

    pub fn seed(&self) -> Option<i64> {
        self.sampler.seed()
    }

    pub fn is_constrained(&self) -> bool {
        self.constraint.is_some()
    }

    /// Where the text `is_free`, a mask is at its dearest and is seldom needed, so a token is tried without one first.
    pub fn pick(&mut self, logits: &[f32], history: &[Token], is_free: bool) -> Result<Token> {
        let Some(constraint) = &mut self.constraint else { return self.sampler.pick(logits, history, None) };
        let token = match is_free.then(|| self.sampler.pick(logits, history, None)).transpose()? {
            Some(token) if constraint.allows(token)? => token,
            _ => self.sampler.pick(logits, history, Some(constraint.mask()?))?,
        };
        self.accept(token).map(|()| token)
    }

    /// Only without a constraint. See [`Sampler::pick_among`].
    pub fn pick_among(&mut self, shortlist: &Shortlist, history: &[Token]) -> Option<Token> {
        self.sampler.pick_among(shortlist, history)
    }

    /// The next token, if it needs no logits.
    pub fn take_forced(&mut self) -> Result<Option<Token>> {
        let forced = self.constraint.as_mut().and_then(Constraint::forced);
        forced.map(|token| self.accept(token).map(|()| token)).transpose()
    }

    /// Moves past a token.
    pub fn accept(&mut self, token: Token) -> Result<()> {
        self.constraint.as_mut().map_or(Ok(()), |constraint| constraint.advance(token))
    }

    /// Does ahead of time what the next pick would.
    pub fn prepare_mask(&mut self) -> Result<()> {
        self.constraint.as_mut().map_or(Ok(()), |constraint| constraint.mask().map(drop))
    }
}

/// A token and its likeliest rivals, each with its log-probability under the model's own logits.
pub struct Ranking {
    pub picked: (Token, f32),
    top: Vec<(Token, f32)>,
}

impl Ranking {
    pub fn new(logits: &[f32], token: Token, count: usize) -> Result<Self> {
        let row = Row::new(logits)?;
        let normalizer = row.log_normalizer();
        let top = row.top(count).into_iter().map(|(token, logit)| (token, logit - normalizer)).collect();
        Ok(Self { picked: (token, logits[token as usize] - normalizer), top })
    }

    pub(super) fn to_json(&self, model: &LoadedModel) -> Value {
        let entry = |&(token, logprob): &(Token, f32)| {
            let text = model.tokenizer().and_then(|tokenizer| tokenizer.decode(&[token], false)).unwrap_or_default();
            json!({"token": token, "text": text, "logprob": logprob})
        };
        let mut json = entry(&self.picked);
        json["top"] = self.top.iter().map(entry).collect();
        json
    }
}
