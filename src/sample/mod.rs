//! Picking a token from logits: bias and penalties, then temperature, top-k, top-p and min-p, as transformers orders them.
//!
//! Nothing is sorted, and tokens that tie stay or go together.

mod adjust;
mod constraint;
mod dry;
mod gbnf;
mod grammar;
mod kernels;
mod lark;
mod listed;
mod loops;
mod row;
mod schema;

use std::cell::LazyCell;
use std::hash::{BuildHasher, RandomState};

use adjust::{Adjuster, Logits};
pub use constraint::{Constraint, Vocabulary};
pub use dry::Dry;
pub use grammar::{ANY_TEXT, Grammar, Rooted, literal};
use kernels::BLOCK;
pub use kernels::EXCLUDED;
use listed::Listed;
pub use loops::LoopDetector;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use row::Blocks;
pub use row::Row;
pub use schema::{MAX_SCHEMA_BYTES, is_annotation};

use crate::backend::Shortlist;
use crate::error::{Result, ensure};
use crate::formats::GenerationConfig;
use crate::options::SampleOptions;

/// Tokens less than e⁻²⁰ times as likely as the likeliest are never drawn.
const LOG_WEIGHT_FLOOR: f32 = -20.0;

/// The tokens above this are few, and hold enough of the total weight to settle most checks of top-p.
const LOG_WEIGHT_OF_HEAD: f32 = -6.0;

/// Below this, only the likeliest token has any weight that a float can hold.
const GREEDY_TEMPERATURE: f32 = 1e-10;

/// A shortlist seldom has more.
const SHORTLISTED_TOKENS: usize = 200;

/// After a banned token is drawn, so many of the likeliest are tried at once, and then this many times more.
const SCREENED_TOKENS: usize = 8;

pub struct Sampler {
    adjuster: Adjuster,
    temperature: f32,
    top_k: usize,
    top_p: f64,
    min_p: f32,
    seed: i64,
}

/// The options with every default filled in that a model can change.
fn settled(options: &SampleOptions, model: &GenerationConfig) -> SampleOptions {
    let defaults = model.defaults_for(options);
    // A seed asks for sampling too: it has no other use.
    let greedy = options.leaves_greedy(model.greedy) && options.seed.is_none();
    SampleOptions {
        temperature: options.temperature.or(greedy.then_some(0.0)).or(defaults.temperature).or(Some(1.0)),
        top_k: options.top_k.or(defaults.top_k).or(Some(0)),
        top_p: options.top_p.or(defaults.top_p).or(Some(1.0)),
        min_p: options.min_p.or(defaults.min_p).or(Some(0.0)),
        repeat_penalty: options.repeat_penalty.or(defaults.repeat_penalty).or(Some(1.0)),
        ..options.clone()
    }
}

impl Sampler {
    pub fn new(options: &SampleOptions, model: &GenerationConfig, vocab: usize) -> Result<Self> {
        Self::settling(&mut options.clone(), model, vocab)
    }

    /// Leaves `options` such that they make this sampler again, whatever the model's files say then.
    pub fn settling(options: &mut SampleOptions, model: &GenerationConfig, vocab: usize) -> Result<Self> {
        options.check()?;
        *options = settled(options, model);
        let sampler = Self {
            adjuster: Adjuster::new(options, &model.suppressed, vocab)?,
            temperature: options.temperature.unwrap_or_default() as f32,
            top_k: options.top_k.unwrap_or_default() as usize,
            top_p: options.top_p.unwrap_or_default(),
            min_p: options.min_p.unwrap_or_default() as f32,
            // Small enough to survive any JSON parser.
            seed: options.seed.unwrap_or_else(|| (RandomState::new().hash_one(0) >> 11) as i64),
        };
        options.seed = sampler.seed();
        Ok(sampler)
    }

    /// Counting a chat's earlier turns would push down the token that ends each of them, so no answer would end.
    pub fn answering_from(mut self, position: usize) -> Self {
        self.adjuster.answer_start = position;
        self
    }

    /// No penalty counts the tokens before `position`.
    pub fn counting_from(mut self, position: usize) -> Self {
        self.adjuster.first_counted = position;
        self
    }

    /// The end of `history` that penalties count.
    pub fn counted<'a>(&self, history: &'a [i32]) -> &'a [i32] {
        &history[self.adjuster.counted(history)]
    }

    /// Until the next call, these amounts are subtracted from their tokens' logits. None may be negative.
    pub fn lower(&mut self, penalties: Vec<(i32, f32)>) {
        self.adjuster.lowered = penalties;
    }

    /// The seed, if tokens are drawn at all. Given as an option, it makes the same sampler again.
    pub fn seed(&self) -> Option<i64> {
        (self.temperature >= GREEDY_TEMPERATURE).then_some(self.seed)
    }

    /// The token to follow `history`, which may only grow from call to call. `allowed` has a bit for each token.
    pub fn pick(&mut self, logits: &[f32], history: &[i32], allowed: Option<&[u32]>) -> Result<i32> {
        self.pick_unless(logits, history, allowed, |_| Ok(false))
    }

    /// What [`Self::pick`] gives, unless that token `is_banned`. Then it picks again among the others.
    pub fn pick_unless(
        &mut self,
        logits: &[f32],
        history: &[i32],
        allowed: Option<&[u32]>,
        mut is_banned: impl FnMut(i32) -> Result<bool>,
    ) -> Result<i32> {
        // A masked pick may follow a rejected free one at the same position, and must not depend on it.
        let mut index = if allowed.is_some() { !(history.len() as u64) } else { history.len() as u64 };
        let mut banned = Vec::new();
        let mut screened = SCREENED_TOKENS;
        loop {
            let mut blocks = Blocks::new(logits);
            self.adjuster.apply(&mut blocks, history);
            banned.iter().for_each(|&token| blocks.change(token as usize, |_| EXCLUDED));
            allowed.inspect(|allowed| blocks.restrict(allowed));
            let row = Row::of(blocks)?;
            ensure!(
                banned.is_empty() || row.peak > EXCLUDED,
                InvalidArgument,
                "each token that may come next would complete one of `banned_texts`: ban no text that the constraint \
                 may ask for"
            );
            row.check_room(self.top_k.max(screened))?;
            let token = self.draw(&row, self.least_counted(row.peak, |rank, floor| row.ranked(rank, floor)), index);
            if !is_banned(token)? {
                return Ok(token);
            }
            banned.push(token);
            for (rival, _) in row.top(screened) {
                banned.extend(is_banned(rival)?.then_some(rival));
            }
            screened = screened.saturating_mul(SCREENED_TOKENS);
            // Positions stay below 2³², so each attempt has numbers of its own.
            index = if allowed.is_some() { index - (1 << 32) } else { index + (1 << 32) };
        }
    }

    /// Whether [`Self::pick_among`] will mostly give a token.
    pub fn suits_shortlists(&self) -> bool {
        let is_narrow = self.temperature < GREEDY_TEMPERATURE || (1..=SHORTLISTED_TOKENS).contains(&self.top_k);
        is_narrow && !self.adjuster.may_raise()
    }

    /// What [`Self::pick`] would give for the whole row, unless that might depend on a token that isn't listed.
    pub fn pick_among(&mut self, shortlist: &Shortlist, history: &[i32]) -> Option<i32> {
        let mut listed = self.suits_shortlists().then(|| Listed::new(&shortlist.tokens))?;
        self.adjuster.apply(&mut listed, history);
        let least = self.least_counted(listed.peak()?, |rank, floor| listed.ranked(rank, floor));
        let (firsts, blocks) = (least > shortlist.floor).then(|| listed.blocks_reaching(least))?;
        // A block that weighs nothing has no bearing on a draw.
        let place = self.draw(&Row::new(blocks.as_flattened()).ok()?, least, history.len() as u64) as usize;
        Some((firsts[place / BLOCK] + place % BLOCK) as i32)
    }

    /// Logits below this have no bearing on the draw. `ranked` is as [`Row::ranked`].
    fn least_counted(&self, peak: f32, ranked: impl FnOnce(usize, f32) -> f32) -> f32 {
        // Rounding must not carry the floor further from the peak than it should be.
        let floor = (peak + LOG_WEIGHT_FLOOR * self.temperature).next_up().min(peak);
        match self.top_k {
            _ if self.temperature < GREEDY_TEMPERATURE => peak,
            0 => floor,
            top_k => ranked(top_k, floor),
        }
    }

    fn draw(&self, row: &Row, least: f32, index: u64) -> i32 {
        if self.temperature < GREEDY_TEMPERATURE {
            return row.at_least(row.peak).next().expect("some token has the peak").0;
        }
        let weigh = |cutoff| row.weigh(self.temperature, cutoff);
        let mut random = self.randomness(index);
        let min_p = least.max(row.peak + libm::logf(self.min_p) * self.temperature);
        let mut drawn = row.draw(self.temperature, min_p, &mut random);
        if self.top_p == 1.0 {
            return drawn.0;
        }
        // Top-p keeps a token if those likelier than it weigh less than its share of the total. So draw, and check.
        // If the token is out, all that are in are likelier than it, and the next draw is among those.
        let head = weigh(least.max(row.peak + LOG_WEIGHT_OF_HEAD * self.temperature));
        let total = LazyCell::new(|| weigh(least));
        while drawn.1 < row.peak {
            let likelier = weigh(drawn.1.next_up());
            if likelier < self.top_p * head || likelier < self.top_p * *total {
                break;
            }
            drawn = row.draw(self.temperature, drawn.1.next_up(), &mut random);
        }
        drawn.0
    }

    /// Numbers in [0, 1) that depend only on the seed and the index.
    fn randomness(&self, index: u64) -> impl FnMut() -> f64 {
        let stream = SplitMix64::seed_from_u64(self.seed as u64).next_u64();
        let mut random = SplitMix64::seed_from_u64(stream ^ index);
        move || (random.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests;
