//! A host's samples, on their way to one channel at the rate that models hear.

#[cfg_attr(not(feature = "hearing"), path = "no_resampler.rs")]
mod resampler;

pub use resampler::Resampler;

use crate::error::{Result, bail, ensure};

/// The samples in a second of what a model hears.
pub const HEARING_RATE: usize = 16_000;

const RATES: std::ops::RangeInclusive<usize> = 1000..=768_000;

/// A mix may go somewhat past 1. Samples beyond this are whole numbers that nobody has scaled.
pub const LOUDEST: f32 = 100.0;

pub fn check_rate(sample_rate: usize) -> Result<()> {
    let (least, most) = RATES.into_inner();
    ensure!(
        RATES.contains(&sample_rate),
        InvalidArgument,
        "`sample_rate` is {sample_rate}, not {least} to {most}: give the samples in a second of one channel"
    );
    Ok(())
}

/// The samples of one channel.
pub fn mono_len(samples: &[f32], channels: usize) -> Result<usize> {
    ensure!(
        samples.len().is_multiple_of(channels),
        InvalidArgument,
        "{} samples can't be shared between {channels} `channels`: count those of all channels",
        samples.len()
    );
    Ok(samples.len() / channels)
}

pub fn check_samples(samples: &[f32]) -> Result<()> {
    let is_sound = |sample: &f32| sample.abs() <= LOUDEST;
    // A search that stops early isn't vectorised.
    if samples.iter().fold(true, |are_sound, sample| are_sound & is_sound(sample)) {
        return Ok(());
    }
    let index = samples.iter().take_while(|sample| is_sound(sample)).count();
    bail!(InvalidArgument, "sample {index} is {}: samples must be numbers from -1 to 1", samples[index])
}

/// The mean of the interleaved channels.
pub fn mixed(samples: &[f32], channels: usize) -> impl Iterator<Item = f32> {
    let share = (channels as f32).recip();
    samples.chunks_exact(channels).map(move |frame| frame.iter().sum::<f32>() * share)
}
