//! What changes single logits before a token is drawn: biases and penalties.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Result, ensure};
use crate::options::SampleOptions;

const MAX_BIAS: f32 = 1e9;

/// Logits that can be changed one by one.
pub trait Logits {
    /// An excluded token stays so.
    fn change(&mut self, token: usize, change: impl FnOnce(f32) -> f32);
}

pub struct Adjuster {
    biases: BTreeMap<usize, f32>,
    repeat_penalty: f32,
    frequency_penalty: f32,
    presence_penalty: f32,
    window: usize,
    /// Where in the history any penalty begins to count, and where the frequency and presence penalties do.
    pub first_counted: usize,
    pub answer_start: usize,
    /// Further amounts to subtract from logits.
    pub lowered: Vec<(i32, f32)>,
    /// The tokens at the positions `seen`.
    counts: BTreeMap<i32, Count>,
    seen: Range<usize>,
}

/// How often a token is in the window, and how often as a part of the answer.
#[derive(Default)]
struct Count {
    held: i32,
    said: i32,
}

impl Adjuster {
    /// A `logit_bias` for a token overrules its being `suppressed`.
    pub fn new(options: &SampleOptions, suppressed: &[i32], vocab: usize) -> Result<Self> {
        let mut biases: BTreeMap<usize, f32> = match &options.logit_bias {
            Some(json) => json.parse("logit_bias", "an object of token ids and numbers")?,
            None => BTreeMap::new(),
        };
        for (&token, bias) in &biases {
            ensure!(token < vocab, InvalidArgument, "`logit_bias` names token {token}, but the vocabulary has {vocab}");
            ensure!(
                bias.abs() <= MAX_BIAS,
                InvalidArgument,
                "`logit_bias` for token {token} is beyond ±{MAX_BIAS:e}: ±100 is plenty"
            );
        }
        for token in suppressed.iter().map(|&token| token as usize).filter(|&token| token < vocab) {
            biases.entry(token).or_insert(-MAX_BIAS);
        }
        Ok(Self {
            biases,
            repeat_penalty: options.repeat_penalty.unwrap_or(1.0) as f32,
            frequency_penalty: options.frequency_penalty.unwrap_or(0.0) as f32,
            presence_penalty: options.presence_penalty.unwrap_or(0.0) as f32,
            window: options.penalty_window.filter(|&window| window > 0).map_or(usize::MAX, |window| window as usize),
            first_counted: 0,
            answer_start: 0,
            lowered: Vec::new(),
            counts: BTreeMap::new(),
            seen: 0..0,
        })
    }

    pub fn may_raise(&self) -> bool {
        self.biases.values().any(|&bias| bias > 0.0)
            || self.repeat_penalty < 1.0
            || self.frequency_penalty.min(self.presence_penalty) < 0.0
    }

    /// The part of `history` that penalties count.
    pub fn counted(&self, history: &[i32]) -> Range<usize> {
        self.first_counted.max(history.len().saturating_sub(self.window)).min(history.len())..history.len()
    }

    /// From call to call, `history` may only grow.
    pub fn apply(&mut self, logits: &mut impl Logits, history: &[i32]) {
        for (&token, bias) in &self.biases {
            logits.change(token, |logit| logit + bias);
        }
        if self.repeat_penalty != 1.0 || self.frequency_penalty != 0.0 || self.presence_penalty != 0.0 {
            self.count(history);
        }
        for (&token, &Count { said, .. }) in self.counts.range(0..) {
            logits.change(token as usize, |logit| {
                let logit = if logit > 0.0 { logit / self.repeat_penalty } else { logit * self.repeat_penalty };
                if said == 0 { logit } else { logit - (self.presence_penalty + self.frequency_penalty * said as f32) }
            });
        }
        for &(token, penalty) in &self.lowered {
            logits.change(token as usize, |logit| logit - penalty);
        }
    }

    /// Adds the tokens that have come into the window, and takes away those that have left it.
    fn count(&mut self, history: &[i32]) {
        let new = self.counted(history);
        let old = std::mem::replace(&mut self.seen, new.clone());
        let entered = (old.end.max(new.start)..new.end).map(|position| (position, 1));
        let left = (old.start..old.end.min(new.start)).map(|position| (position, -1));
        for (position, change) in entered.chain(left) {
            let count = self.counts.entry(history[position]).or_default();
            count.held += change;
            count.said += if position >= self.answer_start { change } else { 0 };
            if count.held == 0 {
                self.counts.remove(&history[position]);
            }
        }
    }
}
