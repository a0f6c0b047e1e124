//! The log-mel spectrogram that the encoder hears.

use std::array::from_fn;
use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use rustfft::algorithm::butterflies::{Butterfly5, Butterfly16};
use rustfft::algorithm::{GoodThomasAlgorithmSmall, MixedRadixSmall};
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftDirection};
use serde_json::json;

use crate::audio::HEARING_RATE;
use crate::error::Result;
use crate::formats::Folder;
use crate::formats::file_names::{PREPROCESSOR_CONFIG, PROCESSOR_CONFIG};
use crate::memory::{Arena, make_room};

/// The samples of a frame, and from one frame to the next.
const FRAME: usize = 400;
pub const HOP: usize = 160;

/// The frames of one call, which take about a tenth of a millisecond.
const RUN: usize = 32;

/// Levels are logarithms of power, so 1 is 10 dB. Silence has this one.
const SILENCE: f32 = -10.0;

/// No level is heard as further than this below the audio's highest.
const RANGE: f32 = 8.0;

/// Sound is steady if, in each of a few ranges of pitch, its tenths of a second are all within 7 dB.
const STEADY_RANGES: usize = 8;
const STEADY_FRAMES: usize = 10;
const STEADY_SPREAD: f32 = 0.7;

/// A vowel can be steady for fewer tenths of a second.
const STEADY_LEAST: usize = 4;

pub struct Filters {
    fft: GoodThomasAlgorithmSmall<f32>,
    hann: [f32; FRAME],
    /// For each band: its first bin, and its weights from there on.
    bands: Vec<(usize, Vec<f32>)>,
    /// The frames that the encoder hears at once.
    pub window: usize,
}

/// The levels of all of some audio, as they are worked out.
pub struct LogMel {
    /// `[frame][band]`, for the frames that any sample reaches.
    levels: Arena<f32>,
    bands: usize,
    done: usize,
    peak: f32,
    /// The samples, with the silence that fills a short clip's window.
    padded_len: usize,
}

impl Filters {
    /// The extractor's settings are the same for every model, so a file that has others is refused.
    pub fn read(folder: &Folder, bands: usize, window: usize) -> Result<Self> {
        let nested = folder.config_or_empty(PROCESSOR_CONFIG)?.section("feature_extractor")?;
        let file = nested.map_or_else(|| folder.config_or_empty(PREPROCESSOR_CONFIG), Ok)?;
        let seconds = (window * HOP) as f64 / HEARING_RATE as f64;
        let settings = [
            ("sampling_rate", HEARING_RATE as f64),
            ("n_fft", FRAME as f64),
            ("hop_length", HOP as f64),
            ("feature_size", bands as f64),
            ("chunk_length", seconds),
            ("padding_value", 0.0),
            ("dither", 0.0),
        ];
        for (key, value) in settings {
            if file.get::<f64>(key)?.is_some_and(|own| own != value) {
                return Err(file.unsupported(key, &format!("{value} for this model")));
            }
        }
        if file.with_defaults(json!({"padding_side": "right"})).require::<String>("padding_side")? != "right" {
            return Err(file.unsupported("padding_side", "right"));
        }

        // A planner would bring the code for every other length into the library.
        let five = Arc::new(Butterfly5::new(FftDirection::Forward));
        let twenty_five = Arc::new(MixedRadixSmall::new(five.clone(), five));
        Ok(Self {
            fft: GoodThomasAlgorithmSmall::new(Arc::new(Butterfly16::new(FftDirection::Forward)), twenty_five),
            hann: from_fn(|index| (0.5 - 0.5 * (TAU * index as f64 / FRAME as f64).cos()) as f32),
            bands: (0..bands).map(|band| triangle(band, bands)).collect(),
            window,
        })
    }
}

/// One of Slaney's filters. His scale is linear up to 1 kHz, which is 15 mels, and logarithmic beyond.
fn triangle(band: usize, bands: usize) -> (usize, Vec<f32>) {
    let log_step = 6.4f64.ln() / 27.0;
    let highest = 15.0 + (HEARING_RATE as f64 / 2000.0).ln() / log_step;
    let [low, centre, high] = [0, 1, 2].map(|edge| match highest * (band + edge) as f64 / (bands + 1) as f64 {
        mels @ ..15.0 => mels * 200.0 / 3.0,
        mels => 1000.0 * ((mels - 15.0) * log_step).exp(),
    });
    let bin_hertz = HEARING_RATE as f64 / FRAME as f64;
    let weight = |bin: usize| {
        let hertz = bin as f64 * bin_hertz;
        let height = f64::min((hertz - low) / (centre - low), (high - hertz) / (high - centre));
        (height.max(0.0) * 2.0 / (high - low)) as f32
    };
    let first = (low / bin_hertz).ceil() as usize;
    (first, (first..=(high / bin_hertz) as usize).map(weight).collect())
}

impl LogMel {
    pub fn new(filters: &Filters, samples: usize) -> Result<Self> {
        let bands = filters.bands.len();
        let padded_len = samples.max(filters.window * HOP);
        let frames = samples.saturating_add(FRAME / 2).div_ceil(HOP).min(padded_len / HOP);
        let levels = Arena::of_small_pages(frames.saturating_mul(bands))?;
        Ok(Self { levels, bands, done: 0, peak: SILENCE, padded_len })
    }

    pub fn bytes(&self) -> u64 {
        Arena::<f32>::footprint(self.levels.len())
    }

    pub fn is_whole(&self) -> bool {
        self.done * self.bands == self.levels.len()
    }

    /// Works out a few more frames.
    pub fn advance(&mut self, filters: &Filters, audio: &[f32]) {
        let mut bins = [Complex32::ZERO; FRAME];
        let mut scratch = [Complex32::ZERO; FRAME];
        let last = self.padded_len - 1;
        for levels in self.levels[self.done * self.bands..].chunks_mut(self.bands).take(RUN) {
            for (offset, (bin, weight)) in bins.iter_mut().zip(filters.hann).enumerate() {
                // A frame is centred, and the audio is mirrored at both ends.
                let place = (self.done * HOP + offset).abs_diff(FRAME / 2);
                let place = last.saturating_sub(last.abs_diff(place));
                *bin = (audio.get(place).unwrap_or(&0.0) * weight).into();
            }
            filters.fft.process_with_scratch(&mut bins, &mut scratch);
            for (level, (first, weights)) in levels.iter_mut().zip(&filters.bands) {
                let power: f32 = bins[*first..].iter().zip(weights).map(|(bin, weight)| bin.norm_sqr() * weight).sum();
                *level = power.log10().max(SILENCE);
                self.peak = self.peak.max(*level);
            }
            self.done += 1;
        }
    }

    /// Appends the encoder's input for some frames.
    pub fn write(&self, frames: Range<usize>, input: &mut Vec<f32>) -> Result<()> {
        make_room(input, frames.len() * self.bands)?;
        let scaled = |level: f32| (level.max(self.peak - RANGE) + 4.0) / 4.0;
        let start = input.len();
        let up_to = |frame: usize| start + (frame.clamp(frames.start, frames.end) - frames.start) * self.bands;
        input.extend(self.of(frames.clone()).iter().map(|&level| scaled(level)));
        // A short clip is filled up with silence, but a later window with zeros.
        input.resize(up_to(self.padded_len / HOP), scaled(SILENCE));
        input.resize(up_to(frames.end), 0.0);
        Ok(())
    }

    /// Whether some frames have only silence, or a noise that doesn't change. Speech does, several times a second.
    pub fn is_steady(&self, frames: Range<usize>) -> bool {
        // The frames at either end reach past the audio.
        let levels = self.of(frames.start + 2..frames.end.saturating_sub(2));
        let blocks = levels.chunks_exact(STEADY_FRAMES * self.bands);
        if blocks.len() < STEADY_LEAST {
            return self.of(frames).iter().all(|&level| level == SILENCE);
        }
        let width = self.bands.div_ceil(STEADY_RANGES);
        let mut extremes = [(f32::MAX, f32::MIN); STEADY_RANGES];
        for block in blocks {
            let mut sums = [0.0; STEADY_RANGES];
            for frame in block.chunks(self.bands) {
                for (sum, range) in sums.iter_mut().zip(frame.chunks(width)) {
                    *sum += range.iter().map(|level| level.max(self.peak - RANGE)).sum::<f32>();
                }
            }
            for ((least, most), sum) in extremes.iter_mut().zip(sums) {
                (*least, *most) = (least.min(sum), most.max(sum));
                if *most - *least > STEADY_SPREAD * (STEADY_FRAMES * width) as f32 {
                    return false;
                }
            }
        }
        true
    }

    /// The levels of those of `frames` that are held.
    fn of(&self, frames: Range<usize>) -> &[f32] {
        let end = self.levels.len().min(frames.end * self.bands);
        &self.levels[end.min(frames.start * self.bands)..end]
    }
}
