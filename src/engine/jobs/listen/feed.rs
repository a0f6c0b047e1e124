//! The audio that a host has pushed, and that its job has yet to hear.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::audio;
use crate::error::{Result, ensure};
use crate::memory::reserved;

/// The most audio that may wait.
const SECONDS: usize = 30;

/// It has a lock of its own, so that pushing never waits for a step.
pub struct Feed {
    channels: usize,
    capacity: usize,
    waiting: Mutex<Waiting>,
}

struct Waiting {
    /// One channel, at the host's rate.
    samples: VecDeque<f32>,
    has_ended: bool,
}

/// What [`Feed::take`] found.
#[derive(PartialEq)]
pub enum Taken {
    All,
    /// Too few have come, and none were taken.
    None,
    /// Fewer, or none, and no more will come.
    Last,
}

impl Feed {
    pub fn bytes(sample_rate: usize) -> usize {
        SECONDS * sample_rate * size_of::<f32>()
    }

    pub fn new(sample_rate: usize, channels: usize) -> Result<Self> {
        let capacity = SECONDS * sample_rate;
        Ok(Self {
            channels,
            capacity,
            waiting: Mutex::new(Waiting { samples: reserved(capacity)?.into(), has_ended: false }),
        })
    }

    pub fn push(&self, samples: &[f32], is_last: bool) -> Result<()> {
        let len = audio::mono_len(samples, self.channels)?;
        ensure!(len <= self.capacity, InvalidArgument, "that is more than {SECONDS} s of audio: push it in parts");
        audio::check_samples(samples)?;
        let mut waiting = self.waiting.lock();
        ensure!(!waiting.has_ended, InvalidArgument, "the job has had its last audio: start another");
        ensure!(
            waiting.samples.len() + len <= self.capacity,
            Busy,
            "more than {SECONDS} s of audio would wait to be heard: let the runtime work, and push it again"
        );
        waiting.samples.extend(audio::mixed(samples, self.channels));
        waiting.has_ended = is_last;
        Ok(())
    }

    /// Appends `count` samples to `taken`.
    pub(super) fn take(&self, count: usize, taken: &mut Vec<f32>) -> Taken {
        let mut waiting = self.waiting.lock();
        let found = count.min(waiting.samples.len());
        if found < count && !waiting.has_ended {
            return Taken::None;
        }
        taken.extend(waiting.samples.drain(..found));
        if found < count { Taken::Last } else { Taken::All }
    }
}
