//! The options of picking a token.

use super::MAX_COUNT;
use super::schema::{self, Fields, Json, Key, Value, option_set};
use crate::error::Result;

option_set! {
    /// Options of [`Session::sample`](crate::Session::sample). Unset keys follow the model's generation_config.json.
    SampleOptions {
        /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't
        /// ask for sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of
        /// the first three, nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
        temperature: f64 = 0.0..=1000.0,
        /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
        top_k: i64 as usize = 0..=MAX_COUNT,
        /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
        top_p: f64 = 0.0..=1.0,
        /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
        min_p: f64 = 0.0..=1.0,
        /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system
        /// prompt and tools don't count. Default: the model's, or 1.
        repeat_penalty: f64 = 0.01..=100.0,
        /// Subtracted from a token's logit for each time that this generation has made it. A call that picks
        /// tokens outside a generation counts the whole session. Default: 0.
        frequency_penalty: f64 = -100.0..=100.0,
        /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
        presence_penalty: f64 = -100.0..=100.0,
        /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
        penalty_window: i64 as usize = 0..=MAX_COUNT,
        /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is
        /// usual. Default: 0.
        dry_multiplier: f64 = 0.0..=100.0,
        /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
        dry_base: f64 = 1.0..=100.0,
        /// The most tokens that may repeat without DRY's penalty. Default: 2.
        dry_allowed_length: i64 as usize = 1..=256,
        /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an
        /// asterisk.
        dry_sequence_breakers: Vec<String> as texts,
        /// Texts that are never written: a token that would complete one is not picked.
        banned_texts: Vec<String> as texts,
        /// Numbers to add to logits, by token id, such as {"42": -100}.
        logit_bias: Json,
        /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
        seed: i64 as i64,
    }
}

impl SampleOptions {
    /// A key that is set and needs to know what tokens spell.
    pub(crate) fn text_key(&self) -> Option<&'static str> {
        self.entries().into_iter().map(|(key, _)| key).find(|&key| key == "banned_texts" || key.starts_with("dry_"))
    }

    pub(crate) fn shapes_distribution(&self) -> bool {
        self.temperature.is_some() || self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some()
    }

    /// A caller who shapes the distribution wants it sampled, whatever the model says.
    pub(crate) fn leaves_greedy(&self, is_model_greedy: bool) -> bool {
        is_model_greedy && !self.shapes_distribution()
    }
}
