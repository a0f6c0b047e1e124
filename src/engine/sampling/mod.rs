//! Sampling for a session: the sampler, with the options that need to know what tokens spell.

mod bans;
mod breakers;
mod search;

use std::sync::Arc;

use bans::Bans;
use breakers::Breakers;
use search::Texts;

use super::Token;
use super::model::LoadedModel;
use crate::backend::Shortlist;
use crate::cache::Sequence;
use crate::error::Result;
use crate::ir::EMBEDDED;
use crate::options::SampleOptions;
use crate::sample::{Dry, Sampler};
use crate::text::{Markup, Reply, StopStrings, Thinking};

/// In each of its calls, `history` is the session's tokens, which may only grow from call to call.
pub struct TextSampler {
    model: Arc<LoadedModel>,
    sampler: Sampler,
    dry: Option<(Dry, Breakers)>,
    bans: Option<Bans>,
}

/// A text that is being written.
pub struct Writing<'a> {
    /// The position of its first token.
    pub start: usize,
    /// The reply as it is before that token.
    pub reply: &'a Reply,
    /// Whether it goes on from the text of the tokens before it.
    pub continues_text: bool,
    /// The tokens that end it.
    pub ends: Vec<Token>,
}

impl TextSampler {
    /// For picking tokens outside a generation.
    pub fn new(model: &Arc<LoadedModel>, mut options: SampleOptions, sequence: &Sequence) -> Result<Self> {
        let mut reply = Reply::new(Thinking::No, Markup::default(), StopStrings::new(&[])?);
        if let Ok(tokenizer) = model.tokenizer() {
            reply = reply.after(tokenizer, last_text(sequence.tokens()))?;
        }
        let ends = model.generation.eos.clone();
        let writing = Writing { start: sequence.len(), reply: &reply, continues_text: true, ends };
        Self::settling(model, &mut options, sequence, writing)
    }

    /// For a generation. See [`Sampler::settling`] and [`Sampler::answering_from`].
    pub fn answering(
        model: &Arc<LoadedModel>,
        options: &mut SampleOptions,
        sequence: &Sequence,
        writing: Writing<'_>,
    ) -> Result<Self> {
        let start = writing.start;
        let settled = Self::settling(model, options, sequence, writing)?;
        Ok(Self { sampler: settled.sampler.answering_from(start), ..settled })
    }

    fn settling(
        model: &Arc<LoadedModel>,
        options: &mut SampleOptions,
        sequence: &Sequence,
        writing: Writing<'_>,
    ) -> Result<Self> {
        let sampler = Sampler::settling(options, &model.generation, model.outline.vocab)?;
        let banned = options.banned_texts.as_deref().filter(|texts| !texts.is_empty());
        let banned = banned.map(|texts| Texts::new("banned_texts", texts)).transpose()?;
        let breakers = Breakers::new(options.dry_sequence_breakers.as_deref())?;
        let dry = Dry::new(options);
        if dry.is_some() {
            model.tokenizer()?;
        }
        Ok(Self {
            model: model.clone(),
            sampler: sampler.counting_from(sequence.public_len()),
            dry: dry.map(|dry| (dry, breakers)),
            bans: banned.map(|texts| Bans::new(texts, model.tokenizer()?, sequence.tokens(), writing)).transpose()?,
        })
    }

    pub fn seed(&self) -> Option<i64> {
        self.sampler.seed()
    }

    pub fn suits_shortlists(&self) -> bool {
        self.sampler.suits_shortlists()
    }

    /// See [`Sampler::pick`].
    pub fn pick(&mut self, logits: &[f32], history: &[Token], allowed: Option<&[u32]>) -> Result<Token> {
        self.lower_repeats(history)?;
        let Some(bans) = &mut self.bans else { return self.sampler.pick(logits, history, allowed) };
        let tokenizer = self.model.tokenizer()?;
        self.sampler.pick_unless(logits, history, allowed, |token| bans.forbid(tokenizer, history, token))
    }

    /// See [`Sampler::pick_among`].
    pub fn pick_among(&mut self, shortlist: &Shortlist, history: &[Token]) -> Result<Option<Token>> {
        self.lower_repeats(history)?;
        match self.sampler.pick_among(shortlist, history) {
            Some(token) if !self.is_banned(history, token)? => Ok(Some(token)),
            _ => Ok(None),
        }
    }

    /// Whether `token` would complete a banned text.
    pub fn is_banned(&mut self, history: &[Token], token: Token) -> Result<bool> {
        self.bans.as_mut().map_or(Ok(false), |bans| bans.forbid(self.model.tokenizer()?, history, token))
    }

    fn lower_repeats(&mut self, history: &[Token]) -> Result<()> {
        let Some((dry, breakers)) = &mut self.dry else { return Ok(()) };
        let tokenizer = self.model.tokenizer()?;
        let unbroken = breakers.unbroken(tokenizer, history, dry.reach())?;
        let mut penalties = Vec::new();
        for (token, penalty) in dry.penalties(self.sampler.counted(history), unbroken) {
            if !breakers.is_one(tokenizer, token)? {
                penalties.push((token, penalty));
            }
        }
        self.sampler.lower(penalties);
        Ok(())
    }
}

/// The tokens since the last row of embeddings, which has no text.
pub fn last_text(tokens: &[Token]) -> &[Token] {
    tokens.rsplit(|&token| token == EMBEDDED).next().unwrap_or_default()
}
