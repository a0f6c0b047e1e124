//! From each chunk's probability of speech to the places where speech starts and stops.

use std::ops::Range;

use crate::audio::HEARING_RATE;
use crate::options::ListenOptions;

/// Speech pauses only this far below the threshold, so that a wavering probability doesn't cut it up.
const HYSTERESIS: f32 = 0.15;

/// An utterance is stopped at this length, so that with its margins it fits one window of a transcriber.
const LONGEST: u64 = 29 * HEARING_RATE as u64;

pub struct Utterances {
    threshold: f32,
    /// In samples, as all places are.
    pause: u64,
    /// Where the utterance that is going on began.
    pub start: Option<u64>,
    /// Where it paused, unless it has gone on since.
    paused_at: Option<u64>,
}

pub enum Change {
    Started(u64),
    Stopped(Range<u64>),
}

impl Utterances {
    pub fn new(options: &ListenOptions) -> Self {
        let threshold = options.speech_threshold.unwrap_or(0.5) as f32;
        let pause = options.pause_ms.unwrap_or(500) as u64 * HEARING_RATE as u64 / 1000;
        Self { threshold, pause, start: None, paused_at: None }
    }

    pub fn judge(&mut self, chunk: Range<u64>, probability: f32) -> Option<Change> {
        let is_speech = probability >= self.threshold;
        let Some(start) = self.start else {
            self.start = is_speech.then_some(chunk.start);
            return self.start.map(Change::Started);
        };
        self.paused_at.take_if(|_| is_speech);
        let is_quiet = probability < (self.threshold - HYSTERESIS).max(0.01);
        let has_paused = is_quiet && chunk.start - *self.paused_at.get_or_insert(chunk.start) >= self.pause;
        if has_paused || chunk.end - start >= LONGEST { self.stop(chunk.end) } else { None }
    }

    /// Stops any utterance at `place`, or where it has paused.
    pub fn stop(&mut self, place: u64) -> Option<Change> {
        Some(Change::Stopped(self.start.take()?..self.paused_at.take().unwrap_or(place)))
    }
}
