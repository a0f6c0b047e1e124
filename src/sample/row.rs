//! A row of logits in blocks, each with its peak, so that most blocks need never be looked at again.

use std::array;

use super::adjust::Logits;
use super::kernels::{self, BLOCK, Block, EXCLUDED, Scale};
use crate::error::{Result, ensure};
use crate::memory::{check_available, make_room};

/// Logits that are copied only in the blocks that are changed.
pub struct Blocks<'a> {
    original: &'a [Block],
    changed: Vec<Block>,
    /// Each block's place in `changed`, if it has one there.
    places: Vec<u32>,
    /// Fails if a change was left out for lack of memory. [`Row::of`] reports that.
    room: Result<()>,
}

const UNCHANGED: u32 = u32::MAX;

/// The place of a block that has only excluded tokens.
const EMPTY: u32 = 0;

impl<'a> Blocks<'a> {
    pub fn new(logits: &'a [f32]) -> Self {
        let (original, rest) = logits.as_chunks();
        let last = array::from_fn(|index| rest.get(index).copied().unwrap_or(EXCLUDED));
        let mut places = vec![UNCHANGED; original.len() + 1];
        places[original.len()] = 1;
        Self { original, changed: vec![[EXCLUDED; BLOCK], last], places, room: Ok(()) }
    }

    /// Excludes each token whose bit is 0. Nothing may be changed afterwards.
    pub fn restrict(&mut self, allowed: &[u32]) {
        for index in 0..self.places.len() {
            let word = |offset: usize| u64::from(allowed.get(2 * index + offset).copied().unwrap_or(0));
            match word(0) | word(1) << 32 {
                0 => self.places[index] = EMPTY,
                u64::MAX => {}
                bits => {
                    let Some(block) = self.block_mut(index) else { return };
                    ones(!bits).for_each(|bit| block[bit] = EXCLUDED);
                }
            }
        }
    }

    fn block(&self, index: usize) -> &Block {
        self.changed.get(self.places[index] as usize).unwrap_or_else(|| &self.original[index])
    }

    fn block_mut(&mut self, index: usize) -> Option<&mut Block> {
        if self.places[index] == UNCHANGED {
            make_room(&mut self.changed, 1).map_err(|cause| self.room = Err(cause)).ok()?;
            self.places[index] = self.changed.len() as u32;
            self.changed.push(self.original[index]);
        }
        Some(&mut self.changed[self.places[index] as usize])
    }
}

impl Logits for Blocks<'_> {
    fn change(&mut self, token: usize, change: impl FnOnce(f32) -> f32) {
        let logit = self.block(token / BLOCK)[token % BLOCK];
        if logit != EXCLUDED
            && let Some(block) = self.block_mut(token / BLOCK)
        {
            block[token % BLOCK] = change(logit);
        }
    }
}

pub struct Row<'a> {
    blocks: Blocks<'a>,
    block_peaks: Vec<f32>,
    pub peak: f32,
}

impl<'a> Row<'a> {
    pub fn new(logits: &'a [f32]) -> Result<Self> {
        Self::of(Blocks::new(logits))
    }

    pub(super) fn of(blocks: Blocks<'a>) -> Result<Self> {
        blocks.room.clone()?;
        let mut block_peaks = vec![EXCLUDED; blocks.places.len()];
        let mut peak = EXCLUDED;
        let mut sums = Default::default();
        kernels::vectorised(
            #[inline(always)]
            || {
                for (index, block_peak) in block_peaks.iter_mut().enumerate() {
                    if blocks.places[index] == EMPTY {
                        continue;
                    }
                    *block_peak = kernels::peak(blocks.block(index), &mut sums);
                    peak = if *block_peak > peak { *block_peak } else { peak };
                }
            },
        );
        ensure!(
            sums.iter().all(|sum| sum.is_finite()),
            BadModel,
            "the model's logits are not finite: its weights are damaged, or its input was out of range"
        );
        Ok(Self { blocks, block_peaks, peak })
    }

    /// The tokens whose logit is at least `cutoff`, in order.
    pub fn at_least(&self, cutoff: f32) -> impl Iterator<Item = (i32, f32)> {
        let tokens = self.blocks_reaching(cutoff).flat_map(|index| (token(index)..).zip(*self.blocks.block(index)));
        tokens.filter(move |&(_, logit)| logit >= cutoff)
    }

    /// The `rank`-th largest logit, counting from 1, or `floor` if that is larger. It takes memory by the rank.
    pub fn ranked(&self, rank: usize, floor: f32) -> f32 {
        // Each block's peak is some token's logit, so the answer is no lower than the same rank among the peaks.
        let bound = select(self.block_peaks.iter().copied().filter(|&peak| peak >= floor).collect(), rank, floor);
        let mut higher = Vec::new();
        self.at_least(bound.next_up()).for_each(|(_, logit)| higher.push(logit));
        select(higher, rank, bound)
    }

    /// Call before [`Self::ranked`] or [`Self::top`] with a rank that may be in the thousands.
    pub fn check_room(&self, rank: usize) -> Result<()> {
        // Lists of tokens double as they grow, and sorting takes as much again.
        const TOKEN_BYTES: usize = 32;
        check_available(rank.min(self.block_peaks.len()) * BLOCK * TOKEN_BYTES)
    }

    /// The `count` likeliest tokens, likeliest first.
    pub fn top(&self, count: usize) -> Vec<(i32, f32)> {
        if count == 0 {
            return Vec::new();
        }
        let least = self.ranked(count, EXCLUDED.next_up());
        let mut top = Vec::new();
        let mut ties = 0;
        self.at_least(least).for_each(|(token, logit)| {
            ties += usize::from(logit == least);
            top.extend((logit > least || ties <= count).then_some((token, logit)));
        });
        top.sort_by(|left, right| right.1.total_cmp(&left.1));
        top.truncate(count);
        top
    }

    /// What to subtract from a logit for its log-probability.
    pub fn log_normalizer(&self) -> f32 {
        self.peak + libm::log(self.weigh(1.0, self.peak - 40.0)) as f32
    }

    /// The weight of the tokens that reach `cutoff`, where the likeliest weighs 1. The cutoff must be within 80
    /// temperatures of the peak.
    pub(super) fn weigh(&self, temperature: f32, cutoff: f32) -> f64 {
        let scale = Scale::new(self.peak, temperature, cutoff);
        let mut total = 0.0;
        kernels::vectorised(
            #[inline(always)]
            || {
                for index in self.blocks_reaching(cutoff) {
                    total += f64::from(scale.sum(self.blocks.block(index)));
                }
            },
        );
        total
    }

    /// One of the same tokens, by its weight, with its logit. `random` gives numbers in [0, 1).
    ///
    /// Only the blocks' peaks are weighed. A try picks a block by its peak and any token in it, and keeps that with the
    /// chance of its weight over the peak's. So at least one try in 64 succeeds.
    pub(super) fn draw(&self, temperature: f32, cutoff: f32, random: &mut impl FnMut() -> f64) -> (i32, f32) {
        let scale = Scale::new(self.peak, temperature, cutoff);
        let mut total = 0.0;
        let peaks: Vec<f32> = self.block_peaks.iter().map(|&peak| scale.weight(peak)).collect();
        let ends = Vec::from_iter(peaks.iter().map(|&weight| {
            total += f64::from(weight);
            total
        }));
        loop {
            let place = random() * total;
            let within = random() * BLOCK as f64;
            let index = ends.partition_point(|&end| end <= place).min(ends.len() - 1);
            let logit = self.blocks.block(index)[within as usize];
            if within.fract() * f64::from(peaks[index]) < f64::from(scale.weight(logit)) {
                return (token(index) + within as i32, logit);
            }
        }
    }

    fn blocks_reaching(&self, cutoff: f32) -> impl Iterator<Item = usize> {
        self.block_peaks.iter().enumerate().filter(move |&(_, &peak)| peak >= cutoff).map(|(index, _)| index)
    }
}

/// The `rank`-th largest, counting from 1, or `floor` if that is larger.
pub fn select(mut logits: Vec<f32>, rank: usize, floor: f32) -> f32 {
    match rank <= logits.len() {
        true => floor.max(*logits.select_nth_unstable_by(rank - 1, |left, right| right.total_cmp(left)).1),
        false => floor,
    }
}

/// A block's first token.
fn token(block: usize) -> i32 {
    (block * BLOCK) as i32
}

fn ones(bits: u64) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
    rests.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
}
