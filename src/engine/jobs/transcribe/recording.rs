//! A job's own copy of the host's audio, which it resamples a little at a time.

use crate::audio::{self, HEARING_RATE, Resampler};
use crate::error::{Result, ensure};
use crate::memory::{Arena, reserved};

/// The sizes of a recording, which are known before it is copied.
#[derive(Clone, Copy)]
pub struct Format {
    channels: usize,
    sample_rate: usize,
    /// The samples of one channel.
    given_len: usize,
}

pub struct Recording {
    /// One channel, at the host's rate.
    given: Vec<f32>,
    /// `None` if that rate is the model's.
    conversion: Option<Conversion>,
}

struct Conversion {
    resampler: Resampler,
    taken: usize,
    output: Arena<f32>,
    made: usize,
}

impl Format {
    pub fn of(samples: &[f32], sample_rate: usize, channels: usize) -> Result<Self> {
        audio::check_rate(sample_rate)?;
        ensure!(!samples.is_empty(), InvalidArgument, "there are no samples to transcribe: give at least one");
        Ok(Self { channels, sample_rate, given_len: audio::mono_len(samples, channels)? })
    }

    /// One channel, at the model's rate.
    pub fn at_hearing_rate(len: usize) -> Self {
        Self { channels: 1, sample_rate: HEARING_RATE, given_len: len }
    }

    pub fn seconds(self) -> f64 {
        self.given_len as f64 / self.sample_rate as f64
    }

    /// The samples that the model will hear.
    pub fn heard_len(self) -> usize {
        let len = (self.given_len as u64 * HEARING_RATE as u64).div_ceil(self.sample_rate as u64);
        len.try_into().unwrap_or(usize::MAX)
    }

    /// What a [`Recording`] takes.
    pub fn bytes(self) -> u64 {
        let converted = if self.sample_rate == HEARING_RATE { 0 } else { self.heard_len() };
        Arena::<f32>::footprint(self.given_len) + Arena::<f32>::footprint(converted)
    }
}

impl Recording {
    pub fn new(samples: &[f32], format: Format) -> Result<Self> {
        audio::check_samples(samples)?;
        let mut given = reserved(format.given_len)?;
        match format.channels {
            1 => given.extend_from_slice(samples),
            channels => given.extend(audio::mixed(samples, channels)),
        }
        let conversion = match Resampler::new(format.sample_rate)? {
            Some(resampler) => {
                Some(Conversion { resampler, taken: 0, output: Arena::of_small_pages(format.heard_len())?, made: 0 })
            }
            None => None,
        };
        Ok(Self { given, conversion })
    }

    /// Takes samples that have been checked, of one channel at the model's rate.
    pub fn at_hearing_rate(samples: Vec<f32>) -> Self {
        Self { given: samples, conversion: None }
    }

    /// Resamples a little more. Gives the audio once all of it is at the model's rate.
    pub fn advance(&mut self) -> Result<Option<&[f32]>> {
        let Some(Conversion { resampler, taken, output, made }) = &mut self.conversion else {
            return Ok(Some(&self.given));
        };
        if *made == output.len() {
            return Ok(Some(output));
        }
        let mut rest = &self.given[*taken..];
        let chunk = resampler.convert(&mut rest)?;
        let count = chunk.len().min(output.len() - *made);
        output[*made..][..count].copy_from_slice(&chunk[..count]);
        *made += count;
        *taken = self.given.len() - rest.len();
        Ok(None)
    }
}
