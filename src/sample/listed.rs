//! The logits of a shortlist. Nothing here takes time by the size of the vocabulary.

use super::adjust::Logits;
use super::kernels::{BLOCK, Block, EXCLUDED};
use super::row::select;

/// All other tokens are excluded.
pub struct Listed {
    tokens: Vec<(usize, f32)>,
    /// Most picks change no logit, and need only their few best tokens in order.
    is_sorted: bool,
}

impl Listed {
    pub fn new(tokens: &[(usize, f32)]) -> Self {
        Self { tokens: tokens.to_vec(), is_sorted: false }
    }

    /// `None` if there are no logits, or any is not finite.
    pub fn peak(&self) -> Option<f32> {
        self.logits().reduce(f32::max).filter(|_| self.logits().sum::<f32>().is_finite())
    }

    /// As [`Row::ranked`](super::Row::ranked).
    pub fn ranked(&self, rank: usize, floor: f32) -> f32 {
        select(self.logits().collect(), rank, floor)
    }

    /// Without the logits below `cutoff`: the first token of each block that has any left, and those blocks, in order.
    pub fn blocks_reaching(mut self, cutoff: f32) -> (Vec<usize>, Vec<Block>) {
        self.tokens.retain(|&(_, logit)| logit >= cutoff);
        self.sort();
        let mut firsts = Vec::with_capacity(self.tokens.len());
        let mut blocks = Vec::with_capacity(self.tokens.len());
        for tokens in self.tokens.chunk_by(|left, right| left.0 / BLOCK == right.0 / BLOCK) {
            let mut block = [EXCLUDED; BLOCK];
            tokens.iter().for_each(|&(token, logit)| block[token % BLOCK] = logit);
            firsts.push(tokens[0].0 / BLOCK * BLOCK);
            blocks.push(block);
        }
        (firsts, blocks)
    }

    fn logits(&self) -> impl Iterator<Item = f32> {
        self.tokens.iter().map(|&(_, logit)| logit)
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.tokens.sort_unstable_by_key(|&(token, _)| token);
        }
    }
}

impl Logits for Listed {
    fn change(&mut self, token: usize, change: impl FnOnce(f32) -> f32) {
        self.sort();
        if let Ok(place) = self.tokens.binary_search_by_key(&token, |&(token, _)| token) {
            let (_, logit) = &mut self.tokens[place];
            *logit = if *logit == EXCLUDED { EXCLUDED } else { change(*logit) };
        }
    }
}
