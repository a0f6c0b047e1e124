//! Picking a token from logits: bias and penalties, then temperature, top-k, top-p and min-p, as transformers orders them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::error::{Result, ensure, error};
use crate::load::GenerationConfig;
use crate::options::SampleOptions;

/// Tokens less than e⁻²⁰ times as likely as the likeliest are never drawn.
const LOG_WEIGHT_FLOOR: f32 = -20.0;

pub struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repeat_penalty: f32,
    frequency_penalty: f32,
    presence_penalty: f32,
    biases: BTreeMap<usize, f32>,
    seed: u64,
    adjusted: Vec<f32>,
    candidates: Vec<Candidate>,
}

#[derive(Clone, Copy)]
struct Candidate {
    token: i32,
    /// The logit, and later the probability relative to the likeliest token's.
    score: f32,
}

impl Sampler {
    pub fn new(options: &SampleOptions, model: &GenerationConfig, vocab: usize) -> Result<Self> {
        options.check()?;
        let biases: BTreeMap<usize, f32> = match &options.logit_bias {
            Some(json) => json.parse("logit_bias", "an object of token ids and numbers")?,
            None => BTreeMap::new(),
        };
        for (&token, bias) in &biases {
            ensure!(token < vocab, InvalidArgument, "`logit_bias` names token {token}, but the vocabulary has {vocab}");
            ensure!(bias.is_finite(), InvalidArgument, "`logit_bias` for token {token} is too large: ±100 is plenty");
        }
        let defaults = &model.sampling;
        // A caller who shapes or seeds the distribution wants it sampled, whatever the model says.
        let greedy = model.greedy && !options.shapes_distribution() && options.seed.is_none();
        let temperature = options.temperature.or(greedy.then_some(0.0)).or(defaults.temperature);
        Ok(Self {
            temperature: temperature.unwrap_or(1.0) as f32,
            top_k: options.top_k.or(defaults.top_k).unwrap_or(0) as usize,
            top_p: options.top_p.or(defaults.top_p).unwrap_or(1.0) as f32,
            min_p: options.min_p.or(defaults.min_p).unwrap_or(0.0) as f32,
            repeat_penalty: options.repeat_penalty.or(defaults.repeat_penalty).unwrap_or(1.0) as f32,
            frequency_penalty: options.frequency_penalty.unwrap_or(0.0) as f32,
            presence_penalty: options.presence_penalty.unwrap_or(0.0) as f32,
            biases,
            seed: options.seed.map_or_else(|| RandomState::new().hash_one(0), |seed| seed as u64),
            adjusted: Vec::new(),
            candidates: Vec::new(),
        })
    }

    /// The token to follow `history`.
    pub fn pick(&mut self, logits: &[f32], history: &[i32]) -> Result<i32> {
        let logits = if self.adjust(logits, history) { &self.adjusted } else { logits };
        let peak = peak(logits).ok_or_else(|| {
            error!(
                BadModel,
                "the model's logits are not finite: its weights are damaged, or its input was out of range"
            )
        })?;

        self.candidates.clear();
        let floor = peak + LOG_WEIGHT_FLOOR * self.temperature;
        let likely = (0..).zip(logits).filter(|(_, logit)| **logit >= floor);
        self.candidates.extend(likely.map(|(token, &score)| Candidate { token, score }));
        if self.temperature == 0.0 {
            return Ok(self.candidates[0].token);
        }
        self.narrow(peak);

        let mut left = self.draw(history.len()) * total(&self.candidates);
        let drawn = self.candidates.iter().find(|candidate| {
            left -= f64::from(candidate.score);
            left < 0.0
        });
        Ok(drawn.unwrap_or(&self.candidates[0]).token)
    }

    /// Returns whether there is anything to adjust, and then leaves the result in `adjusted`.
    fn adjust(&mut self, logits: &[f32], history: &[i32]) -> bool {
        let penalises = self.repeat_penalty != 1.0 || self.frequency_penalty != 0.0 || self.presence_penalty != 0.0;
        if !penalises && self.biases.is_empty() {
            return false;
        }
        logits.clone_into(&mut self.adjusted);
        for (&token, bias) in &self.biases {
            self.adjusted[token] += bias;
        }
        if penalises {
            let mut seen: Vec<usize> = history.iter().filter_map(|&token| token.try_into().ok()).collect();
            seen.sort_unstable();
            for run in seen.chunk_by(|left, right| left == right) {
                let logit = &mut self.adjusted[run[0]];
                *logit = if *logit > 0.0 { *logit / self.repeat_penalty } else { *logit * self.repeat_penalty };
                *logit -= self.presence_penalty + self.frequency_penalty * run.len() as f32;
            }
        }
        true
    }

    /// Turns the candidates' logits into weights, and applies top-k, top-p and min-p. The likeliest always stays.
    fn narrow(&mut self, peak: f32) {
        let candidates = &mut self.candidates;
        if (1..candidates.len()).contains(&self.top_k) {
            candidates.select_nth_unstable_by(self.top_k, likeliest_first);
            candidates.truncate(self.top_k);
            candidates.sort_unstable_by(likeliest_first);
        }
        for candidate in &mut *candidates {
            candidate.score = ((candidate.score - peak) / self.temperature).exp();
        }
        if self.top_p < 1.0 {
            let mut wanted = total(candidates);
            // Even all of the tokens under this weight can't fill what top-p leaves out, so they needn't be sorted.
            let negligible = ((1.0 - self.top_p) * wanted as f32 / candidates.len() as f32).min(1.0);
            wanted *= f64::from(self.top_p);
            candidates.retain(|candidate| candidate.score >= negligible);
            candidates.sort_unstable_by(likeliest_first);
            let last = candidates.iter().position(|candidate| {
                wanted -= f64::from(candidate.score);
                wanted <= 0.0
            });
            candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
        }
        candidates.retain(|candidate| candidate.score >= self.min_p);
    }

    /// A number in [0, 1) that depends only on the seed and the position.
    fn draw(&self, position: usize) -> f64 {
        let stream = SplitMix64::seed_from_u64(self.seed).next_u64();
        (SplitMix64::seed_from_u64(stream ^ position as u64).next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn likeliest_first(left: &Candidate, right: &Candidate) -> Ordering {
    right.score.total_cmp(&left.score).then(left.token.cmp(&right.token))
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(candidate.score)).sum()
}

/// The largest logit, if all are finite.
fn peak(logits: &[f32]) -> Option<f32> {
    // Independent lanes, so that the loop vectorises. A product with zero exposes what isn't finite.
    let (mut peaks, mut zeros) = ([f32::MIN; 16], [0.0; 16]);
    for logits in logits.chunks(16) {
        for ((peak, zero), &logit) in peaks.iter_mut().zip(&mut zeros).zip(logits) {
            *peak = if logit > *peak { logit } else { *peak };
            *zero += logit * 0.0;
        }
    }
    (zeros == [0.0; 16]).then(|| peaks.into_iter().fold(f32::MIN, f32::max))
}

#[cfg(test)]
mod tests;
