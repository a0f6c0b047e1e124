//! What changes single logits before a token is drawn: biases and penalties.

use std::collections::BTreeMap;

use super::row::Blocks;
use crate::error::{Result, ensure};
use crate::options::SampleOptions;

const MAX_BIAS: f32 = 1e9;

pub struct Adjuster {
    biases: BTreeMap<usize, f32>,
    repeat_penalty: f32,
    frequency_penalty: f32,
    presence_penalty: f32,
    /// Where in the history the frequency and presence penalties begin to count.
    pub answer_start: usize,
    /// The history as far as it has been seen, in the order of the tokens' ids, and whether each is of the answer.
    sorted: Vec<(i32, bool)>,
}

impl Adjuster {
    pub fn new(options: &SampleOptions, vocab: usize) -> Result<Self> {
        let biases: BTreeMap<usize, f32> = match &options.logit_bias {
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
        Ok(Self {
            biases,
            repeat_penalty: options.repeat_penalty.unwrap_or(1.0) as f32,
            frequency_penalty: options.frequency_penalty.unwrap_or(0.0) as f32,
            presence_penalty: options.presence_penalty.unwrap_or(0.0) as f32,
            answer_start: 0,
            sorted: Vec::new(),
        })
    }

    pub fn may_raise(&self) -> bool {
        self.biases.values().any(|&bias| bias > 0.0)
            || self.repeat_penalty < 1.0
            || self.frequency_penalty.min(self.presence_penalty) < 0.0
    }

    /// From call to call, `history` may only grow.
    pub fn apply(&mut self, logits: &mut Blocks, history: &[i32]) {
        for (&token, bias) in &self.biases {
            logits.change(token, |logit| logit + bias);
        }
        if self.repeat_penalty == 1.0 && self.frequency_penalty == 0.0 && self.presence_penalty == 0.0 {
            return;
        }
        self.sorted.extend((self.sorted.len()..history.len()).map(|at| (history[at], at >= self.answer_start)));
        // This sort merges what is new into what is in order already.
        self.sorted.sort();
        for run in self.sorted.chunk_by(|left, right| left.0 == right.0).filter(|run| run[0].0 >= 0) {
            let said = run.len() - run.partition_point(|&(_, is_of_answer)| !is_of_answer);
            logits.change(run[0].0 as usize, |logit| {
                let logit = if logit > 0.0 { logit / self.repeat_penalty } else { logit * self.repeat_penalty };
                if said == 0 { logit } else { logit - (self.presence_penalty + self.frequency_penalty * said as f32) }
            });
        }
    }
}
