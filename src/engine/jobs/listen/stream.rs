//! A job's pushed audio at the model's rate. It keeps only what may yet be part of an utterance.

use std::ops::Range;
use std::sync::Arc;

use super::feed::{Feed, Taken};
use crate::audio::{HEARING_RATE, LOUDEST, Resampler};
use crate::error::Result;
use crate::memory::reserved;

/// What is taken at a time, where no resampler decides that.
const RUN: usize = 256;

/// An utterance with its margins, and the chunks after it.
pub const KEPT: usize = 31 * HEARING_RATE;

/// Places count samples from the start of the job, which may outlast a 32-bit count.
pub struct Stream {
    feed: Arc<Feed>,
    sample_rate: usize,
    resampler: Option<Resampler>,
    taken: Vec<f32>,
    taken_count: u64,
    kept: Vec<f32>,
    first_kept: u64,
    /// Where the audio ends, once that is known. Silence follows it.
    pub end: Option<u64>,
}

impl Stream {
    pub fn new(feed: Arc<Feed>, sample_rate: usize) -> Result<Self> {
        let resampler = Resampler::new(sample_rate)?;
        let kept = reserved(KEPT)?;
        Ok(Self { feed, sample_rate, resampler, taken: Vec::new(), taken_count: 0, kept, first_kept: 0, end: None })
    }

    /// Takes audio from the feed until it has all before `place`. Returns whether it could.
    pub fn reach(&mut self, place: u64) -> Result<bool> {
        while self.first_kept + (self.kept.len() as u64) < place {
            self.taken.clear();
            let found = self.feed.take(self.resampler.as_ref().map_or(RUN, Resampler::wanted), &mut self.taken);
            self.taken_count += self.taken.len() as u64;
            match found {
                Taken::All => {}
                Taken::None => return Ok(false),
                Taken::Last => self.end = Some(self.taken_count * HEARING_RATE as u64 / self.sample_rate as u64),
            }
            match &mut self.resampler {
                Some(resampler) => {
                    // Resampling can take a sample past the limit that it was held to.
                    let samples = resampler.convert(&mut &self.taken[..])?;
                    self.kept.extend(samples.iter().map(|sample| sample.clamp(-LOUDEST, LOUDEST)));
                }
                None => {
                    self.taken.resize(RUN, 0.0);
                    self.kept.extend(&self.taken);
                }
            }
        }
        Ok(true)
    }

    /// The index of a place, or of the nearest that it has.
    fn index(&self, place: u64) -> usize {
        place.saturating_sub(self.first_kept).min(self.kept.len() as u64) as usize
    }

    /// Those of `places` that it has.
    pub fn get(&self, places: Range<u64>) -> &[f32] {
        &self.kept[self.index(places.start)..self.index(places.end)]
    }

    /// Gives all that it has before `end`, and keeps what it has from `keep_from` on. Only the latter is copied.
    pub fn split(&mut self, end: u64, keep_from: u64) -> Result<Vec<f32>> {
        let [len, forgotten] = [end, keep_from].map(|place| self.index(place));
        let mut rest = reserved(KEPT)?;
        rest.extend_from_slice(&self.kept[forgotten..]);
        self.first_kept += forgotten as u64;
        self.kept.truncate(len);
        Ok(std::mem::replace(&mut self.kept, rest))
    }

    pub fn forget_before(&mut self, place: u64) {
        let count = self.index(place);
        self.kept.drain(..count);
        self.first_kept += count as u64;
    }
}
