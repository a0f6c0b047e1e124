//! Picking a generation's tokens, within its constraint.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::backend::Shortlist;
use crate::engine::Token;
use crate::engine::model::LoadedModel;
use crate::engine::sampling::TextSampler;
use crate::error::Result;
use crate::options::GenerateOptions;
use crate::sample::{Constraint, LoopDetector, Row};

pub struct Picker {
    model: Arc<LoadedModel>,
    sampler: TextSampler,
    constraint: Option<Constraint>,
    loops: Option<LoopDetector>,
    /// A constraint may itself bound a loop, so the text that it holds is watched only on request.
    watches_held_text: bool,
}

impl Picker {
    pub fn new(
        model: &Arc<LoadedModel>,
        sampler: TextSampler,
        constraint: Option<Constraint>,
        options: &GenerateOptions,
    ) -> Self {
        // A host that has chosen a length gets that length.
        let is_open_ended = options.max_tokens.is_none() && options.ignore_eos != Some(true);
        Self {
            model: model.clone(),
            sampler,
            constraint,
            loops: options.stop_on_repetition.unwrap_or(is_open_ended).then(LoopDetector::default),
            watches_held_text: options.stop_on_repetition == Some(true),
        }
    }

    pub fn seed(&self) -> Option<i64> {
        self.sampler.seed()
    }

    pub fn is_constrained(&self) -> bool {
        self.constraint.is_some()
    }

    pub fn suits_shortlists(&self) -> bool {
        self.sampler.suits_shortlists() && !self.is_constrained()
    }

    /// Whether the tokens so far end in a loop that should end the generation.
    pub fn is_stuck(&self) -> bool {
        self.loops.as_ref().is_some_and(LoopDetector::is_stuck)
    }

    pub fn forget_loops(&mut self) {
        self.loops.iter_mut().for_each(|loops| *loops = LoopDetector::default());
    }

    /// Where the text `is_free`, a mask is at its dearest and is seldom needed, so a token is tried without one first.
    pub fn pick(&mut self, logits: &[f32], history: &[Token], is_free: bool) -> Result<Token> {
        let token = match &mut self.constraint {
            None => self.sampler.pick(logits, history, None)?,
            Some(constraint) => match is_free.then(|| self.sampler.pick(logits, history, None)).transpose()? {
                Some(token) if constraint.allows(token)? => token,
                _ => self.sampler.pick(logits, history, Some(constraint.mask()?))?,
            },
        };
        self.accept(token, is_free).map(|()| token)
    }

    /// Only if the picker suits shortlists. See [`TextSampler::pick_among`].
    pub fn pick_among(&mut self, shortlist: &Shortlist, history: &[Token]) -> Result<Option<Token>> {
        let picked = self.sampler.pick_among(shortlist, history)?;
        picked.map(|token| self.watch(token).map(|()| token)).transpose()
    }

    /// The next token, if it needs no logits. A banned one is left for [`Self::pick`] to refuse.
    pub fn take_forced(&mut self, history: &[Token]) -> Result<Option<Token>> {
        let Some(constraint) = &mut self.constraint else { return Ok(None) };
        match constraint.forced() {
            Some(token) if !self.sampler.is_banned(history, token)? => constraint.advance(token).map(|()| Some(token)),
            _ => Ok(None),
        }
    }

    /// Moves past a token.
    pub fn accept(&mut self, token: Token, is_free: bool) -> Result<()> {
        let Some(constraint) = &mut self.constraint else { return self.watch(token) };
        let is_watched = self.loops.is_some() && (is_free || self.watches_held_text);
        let is_watched_choice = is_watched && constraint.forced() != Some(token);
        constraint.advance(token)?;
        if is_watched_choice { self.watch(token) } else { Ok(()) }
    }

    fn watch(&mut self, token: Token) -> Result<()> {
        let Some(loops) = &mut self.loops else { return Ok(()) };
        let text = self.model.tokenizer.as_ref().map_or(Ok(String::new()), |it| it.decode(&[token], false))?;
        loops.push(token, &text);
        Ok(())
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
