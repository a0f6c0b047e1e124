//! The real whisper-tiny and whisper-base, on the LibriVox clips of Debian's pocketsphinx-testdata.

use std::f64::consts::PI;
use std::fs;
use std::path::Path;

use inlay::options::*;
use inlay::{Model, Runtime};
use serde_json::Value;

use super::{RATE, assert_gold, heard, noise, options_of, steady_sounds};
use crate::common::*;
use crate::support::{data, hub_model, unless_available};

pub const TINY: &str = "openai/whisper-tiny";
const BASE: &str = "openai/whisper-base";
const FOLDER: &str = "/usr/share/pocketsphinx/test/data/librivox";

pub struct Clip {
    pub samples: Vec<f32>,
    pub words: Vec<String>,
}

pub fn clips() -> Option<Vec<Clip>> {
    let listing = fs::read_to_string(Path::new(FOLDER).join("transcription"));
    let listing = unless_available(listing.map_err(|_| "pocketsphinx-testdata is not installed"))?;
    let clip = |line: &str| {
        let (text, name) = line.trim_start_matches("<s>").split_once("</s>").unwrap();
        let bytes = fs::read(Path::new(FOLDER).join(name.trim_matches([' ', '(', ')'])).with_extension("wav")).unwrap();
        let samples = bytes[44..].as_chunks().0.iter().map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / 32768.0);
        Clip { samples: samples.collect(), words: words(text) }
    };
    Some(listing.lines().map(clip).collect())
}

pub fn words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace("mr.", "mister");
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The edit distance.
fn word_errors(actual: &[String], expected: &[String]) -> usize {
    let mut row = Vec::from_iter(0..=expected.len());
    for word in actual {
        let above = row.clone();
        row[0] += 1;
        for (index, other) in expected.iter().enumerate() {
            row[index + 1] = (above[index] + usize::from(word != other)).min(above[index + 1].min(row[index]) + 1);
        }
    }
    row[expected.len()]
}

fn cases(id: &str) -> Vec<Value> {
    field(&read_json(&data("recordings.json")), id)
}

fn assert_real_gold(runtime: &Runtime, id: &'static str, is_wanted: impl Fn(usize) -> bool) {
    let Some((folder, clips)) = hub_model(id).and_then(|folder| Some((folder, clips()?))) else { return };
    let model = runtime.load(folder, &exact()).unwrap();
    for (_, case) in cases(id).iter().enumerate().filter(|&(index, _)| is_wanted(index)) {
        let samples =
            Vec::from_iter(field::<Vec<usize>>(case, "clips").iter().flat_map(|&clip| clips[clip].samples.clone()));
        let job = model.transcribe(&samples, RATE, &options_of(case).skip_silence(true)).unwrap();
        assert_gold(&job, case);
        assert_eq!(job.transcription().unwrap().language.as_deref(), Some("en"));
    }
}

#[test]
fn real_models_have_transformers_tokens_on_the_cpu() {
    [TINY, BASE].into_iter().for_each(|id| assert_real_gold(&cpu(), id, |_| true));
}

/// A software adapter takes many seconds for each window, so it hears one clip.
#[test]
fn real_models_have_transformers_tokens_on_a_gpu() {
    let Some(runtime) = hub_model(TINY).and_then(|_| gpu()) else { return };
    let is_real = inlay::adapters().first().is_some_and(|adapter| adapter.kind != inlay::AdapterKind::Software);
    [TINY, BASE].into_iter().for_each(|id| assert_real_gold(&runtime, id, |index| is_real || index == 1));
}

fn rounded(runtime: &Runtime, id: &'static str) -> Option<(Model, Vec<Clip>)> {
    Some((runtime.load(hub_model(id)?, &ModelOptions::default().weights(Weights::Q8_0)).unwrap(), clips()?))
}

#[test]
fn q8_0_makes_at_most_one_more_word_error() {
    let runtime = cpu();
    for id in [TINY, BASE] {
        let Some((model, clips)) = rounded(&runtime, id) else { return };
        let mut errors = 0;
        let mut gold_errors = 0;
        for (clip, case) in clips.iter().zip(cases(id)) {
            errors += word_errors(
                &words(&heard(model.transcribe(&clip.samples, RATE, &Default::default())).text),
                &clip.words,
            );
            gold_errors += word_errors(&words(case["segments"][0]["text"].as_str().unwrap()), &clip.words);
        }
        println!("{id}: {errors} errors, and {gold_errors} in transformers");
        assert!(errors <= gold_errors + 1, "{id}: {errors} against {gold_errors}");
    }
}

/// With a windowed sinc that has nothing in common with the library's.
pub fn at_rate(samples: &[f32], rate: usize) -> Vec<f32> {
    const REACH: f64 = 48.0;
    let cutoff = 0.97 * (rate as f64 / RATE as f64).min(1.0);
    let sample = |index: usize| {
        let centre = (index * RATE) as f64 / rate as f64;
        let near = (centre - REACH).max(0.0).ceil() as usize..samples.len().min((centre + REACH) as usize);
        let weighed = near.map(|place| {
            let distance = place as f64 - centre + 1e-9;
            let window = 0.5 + 0.5 * (PI * distance / REACH).cos();
            f64::from(samples[place]) * window * (PI * cutoff * distance).sin() / (PI * distance)
        });
        weighed.sum::<f64>() as f32
    };
    (0..samples.len() * rate / RATE).map(sample).collect()
}

#[test]
fn any_rate_and_stereo_give_the_same_words() {
    let runtime = cpu();
    let Some((model, clips)) = rounded(&runtime, TINY) else { return };
    let clip = &clips[4];
    for rate in [8000, 44_100, 48_000] {
        let stereo =
            Vec::from_iter(at_rate(&clip.samples, rate).iter().flat_map(|sample| [0.6 * sample, 1.4 * sample]));
        let text = heard(model.transcribe(&stereo, rate, &TranscribeOptions::default().channels(2))).text;
        assert_eq!(words(&text), clip.words, "{rate}");
    }
}

/// Clicks, bursts of hiss, beeps and knocks, which only the model can tell from speech.
pub fn changing_noises() -> [Vec<f32>; 4] {
    let shaped = |shape: fn(f32, f32) -> f32| {
        Vec::from_iter((0..).zip(noise(3 * RATE)).map(|(index, hiss)| shape(index as f32 / RATE as f32, hiss)))
    };
    [
        shaped(|time, _| if time % 0.44 < 1e-4 { 0.8 } else { 0.0 }),
        shaped(|time, hiss| if (9.0 * time).sin() > 0.5 { 0.3 * hiss } else { 0.0 }),
        shaped(|time, _| if (9.0 * time).sin() > 0.0 { 0.3 * (3000.0 * time).sin() } else { 0.0 }),
        shaped(|time, hiss| (900.0 * time).sin() * (time % 0.7 * -30.0).exp() + 0.005 * hiss),
    ]
}

#[test]
fn noise_gives_no_words_but_speech_in_noise_does() {
    let runtime = cpu();
    for id in [TINY, BASE] {
        let Some((model, clips)) = rounded(&runtime, id) else { return };
        let options =
            [TranscribeOptions::default(), TranscribeOptions::default().language("en").prompt("Aldric, Mirabel")];
        for (index, samples) in steady_sounds(40 * RATE).into_iter().chain(changing_noises()).enumerate() {
            assert_eq!(heard(model.transcribe(&samples, RATE, &options[index % 2])).text, "", "{id}: noise {index}");
        }
        // The hiss is as loud as the voice.
        let speech = &clips[1].samples;
        let level = (3.0 * speech.iter().map(|sample| sample * sample).sum::<f32>() / speech.len() as f32).sqrt();
        let noisy = Vec::from_iter(speech.iter().zip(noise(speech.len())).map(|(sample, hiss)| sample + level * hiss));
        let text = heard(model.transcribe(&noisy, RATE, &options[0])).text;
        assert!(text.starts_with("He was not"), "{id}: {text}");
    }
}
