//! Changing the rate of samples, a few at a time.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Async, FixedAsync, Indexing, Resampler as _, SincInterpolationParameters, SincInterpolationType, WindowFunction,
};

use super::HEARING_RATE;
use crate::error::{Result, error};

/// The filter's length, in samples at the lower of the two rates.
const TAPS: usize = 96;

/// On the way down, the share of 8 kHz that is kept. The crate would choose more, the longer the filter is.
const CUTOFF: f32 = 0.97;

/// The places between two such samples for which the filter is worked out.
const PHASES: usize = 96;

/// The samples that one call makes.
const CHUNK: usize = 256;

/// From any rate to [`HEARING_RATE`].
pub struct Resampler {
    filter: Async<f32>,
    /// The filter's first results come before the audio's start. So many are yet to be dropped.
    delay: usize,
    output: [f32; CHUNK],
}

impl Resampler {
    /// `None` if the rate is right already.
    pub fn new(sample_rate: usize) -> Result<Option<Self>> {
        if sample_rate == HEARING_RATE {
            return Ok(None);
        }
        let ratio = HEARING_RATE as f64 / sample_rate as f64;
        let stretch = ratio.recip().max(1.0);
        let parameters = SincInterpolationParameters {
            oversampling_factor: (PHASES as f64 / stretch).ceil() as usize,
            f_cutoff: (ratio < 1.0).then_some(CUTOFF),
            interpolation: SincInterpolationType::Linear,
            ..SincInterpolationParameters::new((TAPS as f64 * stretch) as usize, WindowFunction::BlackmanHarris)
        };
        let filter = Async::new_sinc(ratio, 1.0, &parameters, CHUNK, 1, FixedAsync::Output).map_err(failed)?;
        Ok(Some(Self { delay: filter.output_delay(), filter, output: [0.0; CHUNK] }))
    }

    /// The samples that the next call takes.
    pub fn wanted(&self) -> usize {
        self.filter.input_frames_next()
    }

    /// Takes [`Self::wanted`] samples off the front of `input`. Silence stands in for any that it lacks.
    pub fn convert(&mut self, input: &mut &[f32]) -> Result<&[f32]> {
        let taken = input.split_off(..self.wanted().min(input.len())).expect("it has so many");
        let indexing = Indexing { partial_len: Some(taken.len()), ..Indexing::default() };
        let taken = InterleavedSlice::new(taken, 1, taken.len()).map_err(failed)?;
        let mut output = InterleavedSlice::new_mut(&mut self.output, 1, CHUNK).map_err(failed)?;
        let (_, made) = self.filter.process_into_buffer(&taken, &mut output, Some(&indexing)).map_err(failed)?;
        let dropped = self.delay.min(made);
        self.delay -= dropped;
        Ok(&self.output[dropped..made])
    }
}

fn failed(cause: impl std::fmt::Display) -> crate::Error {
    error!(Internal, "resampling failed: {cause}; please report it")
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    /// The middle of a quarter of a second of a tone.
    fn resampled_tone(hertz: f64, rate: usize) -> Vec<f32> {
        let tone = Vec::from_iter((0..rate / 4).map(|index| (TAU * hertz * index as f64 / rate as f64).sin() as f32));
        let mut resampler = Resampler::new(rate).unwrap().unwrap();
        let mut rest = &tone[..];
        let mut output = Vec::new();
        while output.len() < 3000 {
            output.extend(resampler.convert(&mut rest).unwrap());
        }
        output[1000..3000].to_vec()
    }

    fn amplitude(samples: &[f32]) -> f32 {
        (2.0 * samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32).sqrt()
    }

    #[test]
    fn tones_keep_their_level_and_time_and_those_beyond_hearing_vanish() {
        for rate in [1000, 8000, 11_025, 16_001, 44_100, 48_000, 768_000] {
            let high = 0.43 * rate.min(HEARING_RATE) as f64;
            assert!((amplitude(&resampled_tone(high, rate)) - 1.0).abs() < 0.01, "{rate}");
            for (index, sample) in (1000..).zip(resampled_tone(20.0, rate)) {
                // A millisecond early or late would be off by 0.13.
                let expected = (TAU * 20.0 * f64::from(index) / HEARING_RATE as f64).sin() as f32;
                assert!((sample - expected).abs() < if rate < 8000 { 0.14 } else { 0.02 }, "{rate}: {index}");
            }
            assert!(rate < 20_000 || amplitude(&resampled_tone(8500.0, rate)) < 1e-4, "{rate}");
        }
    }
}
