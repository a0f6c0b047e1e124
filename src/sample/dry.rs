//! DRY ("don't repeat yourself"): a penalty for each token that would extend a repeat of earlier tokens.

use std::collections::BTreeMap;

use crate::options::SampleOptions;

/// A repeat that passes its allowed length by more costs no more, which bounds the work for a token.
const MAX_EXCESS: usize = 64;

/// Far beyond any gap between logits, and small enough that a row's sum stays finite.
const MAX_PENALTY: f64 = 1e9;

pub struct Dry {
    multiplier: f64,
    base: f64,
    allowed_length: usize,
}

impl Dry {
    /// `None` if the options leave DRY off.
    pub fn new(options: &SampleOptions) -> Option<Self> {
        Some(Self {
            multiplier: options.dry_multiplier.filter(|&multiplier| multiplier > 0.0)?,
            base: options.dry_base.unwrap_or(1.75),
            allowed_length: options.dry_allowed_length.unwrap_or(2) as usize,
        })
    }

    /// The longest repeat that is looked for.
    pub fn reach(&self) -> usize {
        self.allowed_length + MAX_EXCESS
    }

    /// What to subtract from each token's logit after `history`, whose last `unbroken` tokens may be a repeat.
    pub fn penalties(&self, history: &[i32], unbroken: usize) -> Vec<(i32, f32)> {
        let reach = unbroken.min(self.reach());
        let Some((last, earlier)) = history.split_last().filter(|_| reach >= self.allowed_length) else {
            return Vec::new();
        };
        let mut longest = BTreeMap::new();
        for end in (1..).zip(earlier).filter(|&(_, token)| token == last).map(|(end, _)| end) {
            let known = longest.get(&history[end]).copied().unwrap_or(self.allowed_length - 1);
            // Only a longer repeat matters, and one comparison rules most out.
            if known >= reach.min(end) || history[end - known - 1] != history[history.len() - known - 1] {
                continue;
            }
            let pairs = history[..end].iter().rev().zip(history.iter().rev()).take(reach);
            let length = pairs.take_while(|(then, now)| then == now).count();
            if length > known {
                longest.insert(history[end], length);
            }
        }
        let penalty = |length: usize| self.multiplier * libm::pow(self.base, (length - self.allowed_length) as f64);
        longest.into_iter().map(|(token, length)| (token, penalty(length).min(MAX_PENALTY) as f32)).collect()
    }
}
