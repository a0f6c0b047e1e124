//! Transcribing and listening.

mod listening;
mod recordings;
mod transcribing;

use inlay::options::TranscribeOptions;
use inlay::{Job, Token, Transcription};
use serde_json::Value;

use crate::common::{field, finish};

const RATE: usize = 16_000;

/// A case's options. transformers leaves silence to the model.
fn options_of(case: &Value) -> TranscribeOptions {
    let mut options = TranscribeOptions::default().skip_silence(false);
    for (key, value) in case["options"].as_object().unwrap() {
        options = match key.as_str() {
            "language" => options.language(value.as_str().unwrap()),
            "prompt" => options.prompt(value.as_str().unwrap()),
            "translate" => options.translate(true),
            "timestamps" => options.timestamps(true),
            _ => panic!("{key} is no option"),
        };
    }
    options
}

fn heard(job: inlay::Result<Job>) -> Transcription {
    let job = job.unwrap();
    finish(&job);
    job.transcription().unwrap()
}

/// The job has the case's tokens, text and times.
#[track_caller]
fn assert_gold(job: &Job, case: &Value) {
    let result = finish(job);
    let segments = case["segments"].as_array().unwrap();
    let label = format!("{} {}", case["name"], case["clips"]);
    let tokens = Vec::from_iter(segments.iter().flat_map(|segment| field::<Vec<Token>>(segment, "tokens")));
    assert_eq!(job.read_tokens(), tokens, "{label}");
    let text: String = segments.iter().map(|segment| field::<String>(segment, "text")).collect();
    let streamed = job.read_text();
    assert_eq!(streamed.split_whitespace().collect::<String>(), text.split_whitespace().collect::<String>(), "{label}");
    assert_eq!(result["text"], streamed);

    let spoken = Vec::from_iter(segments.iter().filter(|segment| !field::<String>(segment, "text").trim().is_empty()));
    let actual = job.transcription().unwrap().segments;
    assert_eq!(actual.len(), spoken.len(), "{label}");
    for (actual, expected) in actual.iter().zip(spoken) {
        let errors = [actual.start - field::<f64>(expected, "start"), actual.end - field::<f64>(expected, "end")];
        assert!(errors.iter().all(|error| error.abs() < 1e-5), "{label}: {actual:?}, not {expected}");
        assert_eq!(actual.text, field::<String>(expected, "text").trim());
    }
}

/// Uniform from −1 to 1.
fn noise(samples: usize) -> impl Iterator<Item = f32> {
    let states =
        std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    states.take(samples).map(|state| (state >> 32) as i32 as f32 / i32::MAX as f32)
}

/// Silence, hiss, rumble and hum.
fn steady_sounds(samples: usize) -> [Vec<f32>; 4] {
    let rumble = noise(samples).scan(0.0, |level, step| {
        *level = 0.98 * *level + 0.03 * step;
        Some(*level)
    });
    let hum =
        (0..).zip(noise(samples)).map(|(index, hiss)| 0.3 * (f64::from(index) * 0.039).sin() as f32 + 0.003 * hiss);
    [vec![0.0; samples], noise(samples).map(|sample| 0.2 * sample).collect(), rumble.collect(), hum.collect()]
}
