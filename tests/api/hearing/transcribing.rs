//! A tiny random Whisper, against transformers and as a job.

use std::time::Duration;

use inlay::options::*;
use inlay::{FinishReason, Job, Model, Runtime, Status};
use serde_json::{Value, json};

use super::{RATE, assert_gold, heard, options_of, steady_sounds};
use crate::common::*;
use crate::support::data;

const GENERATION: &str = "generation_config.json";

/// The `sound` of tests/reference/hearing.py.
pub fn sound(samples: usize) -> Vec<f32> {
    (0..samples as i64)
        .map(|index| ((index * index / 997 % 200 - 100) * ((index / 3000 + 1) % 3)) as f32 / 256.0)
        .collect()
}

fn cases() -> Vec<Value> {
    field(&read_json(&data("whisper/gold.json")), "cases")
}

fn case(name: &str) -> Value {
    cases().into_iter().find(|case| case["name"] == name).unwrap()
}

fn start(model: &Model, case: &Value) -> Job {
    model.transcribe(&sound(field(case, "samples")), RATE, &options_of(case)).unwrap()
}

/// The cases that take the fixture as it is run together, so they share steps.
fn assert_all_gold(runtime: &Runtime, has_guards: bool) {
    let model = runtime.load(data("whisper"), &exact().guards(has_guards)).unwrap();
    let plain = Vec::from_iter(cases().into_iter().filter(|case| case["generation"] == json!({})));
    let jobs = Vec::from_iter(plain.iter().map(|case| start(&model, case)));
    jobs.iter().zip(&plain).for_each(|(job, case)| assert_gold(job, case));
    assert!(!has_guards || model.check_guards().is_ok());
    assert_eq!(model.cache_bytes(), 0);
}

#[test]
fn every_cpu_tier_has_transformers_tokens() {
    cpu_tiers().for_each(|runtime| assert_all_gold(&runtime, true));
}

#[test]
fn a_gpu_has_transformers_tokens() {
    gpu().inspect(|runtime| assert_all_gold(runtime, false));
}

#[test]
fn the_generation_config_is_obeyed() {
    let runtime = cpu();
    for case in cases().iter().filter(|case| case["generation"] != json!({})) {
        let model = Scratch::of("whisper").set(GENERATION, case["generation"].clone()).load(&runtime).unwrap();
        assert_gold(&start(&model, case), case);
    }
    let limited = case("limited");
    let job = load(&runtime, "whisper").transcribe(&sound(RATE), RATE, &options_of(&limited).max_tokens(3)).unwrap();
    assert_gold(&job, &limited);
    assert_eq!(job.summary().unwrap().finish_reason, FinishReason::Length);
    assert_eq!(job.transcription().unwrap().language.as_deref(), Some("en"));

    let deaf = json!({"no_speech_threshold": 0, "logprob_threshold": 0, "condition_on_prev_tokens": true});
    let model = Scratch::of("whisper").set(GENERATION, deaf).load(&runtime).unwrap();
    assert_eq!(heard(model.transcribe(&sound(RATE), RATE, &Default::default())).text, "");
    assert!(runtime.read_log().contains("`condition_on_prev_tokens`"));
}

#[test]
fn a_file_s_threshold_meets_the_probability_after_the_prompt() {
    let runtime = cpu();
    let no_speech: f64 = field(&read_json(&data("whisper/gold.json")), "no_speech");
    let prompted = case("prompted");
    let samples = sound(field(&prompted, "samples"));
    let language = heard(Ok(start(&load(&runtime, "whisper"), &prompted))).language.unwrap();
    for (factor, is_skipped) in [(0.99, true), (1.01, false)] {
        let thresholds = json!({"no_speech_threshold": factor * no_speech, "logprob_threshold": 0});
        let model = Scratch::of("whisper").set(GENERATION, thresholds).load(&runtime).unwrap();
        for language in ["auto", language.as_str()] {
            let options = options_of(&prompted).skip_silence(true).language(language);
            let job = model.transcribe(&samples, RATE, &options).unwrap();
            if is_skipped { assert_eq!(finish(&job)["text"], "") } else { assert_gold(&job, &prompted) }
        }
    }
}

#[test]
fn a_job_runs_in_small_slices_and_keeps_its_words_when_cancelled() {
    let runtime = manual();
    let model = load(&runtime, "whisper");
    model.warm_up(&Default::default()).unwrap();
    let long = case("long");
    let whole = heard(Ok(start(&model, &long))).text;

    let job = start(&model, &long);
    let mut text = String::new();
    let mut slices = 0;
    while text.is_empty() {
        assert_eq!(runtime.step(Duration::from_micros(1)), 1);
        text = job.read_text();
        slices += 1;
    }
    assert!(slices > 50 && job.progress() > 0.0 && job.progress() < 1.0, "{slices}");
    while model.cache_bytes() == 0 {
        runtime.step(Duration::from_micros(1));
    }
    job.cancel();
    assert_eq!((job.summary().unwrap().finish_reason, model.cache_bytes()), (FinishReason::Cancelled, 0));
    assert!(job.transcription().unwrap().text == text && whole.starts_with(&text) && whole.len() > text.len());

    // Resampling takes slices too. Silence takes no step, so the rest of the work is the same at either rate.
    let [plain, resampled] = [RATE, 48_000].map(|rate| {
        let job = model.transcribe(&vec![0.0; 10 * rate], rate, &Default::default()).unwrap();
        let slices = (0..).take_while(|_| runtime.step(Duration::from_micros(1)) == 1).count();
        assert_eq!(heard(Ok(job)).duration, 10.0);
        slices
    });
    assert!(resampled > plain + 50, "{resampled} and {plain}");
}

#[test]
fn jobs_take_turns_under_a_memory_limit_which_counts_their_audio() {
    let unlimited = manual();
    let model = load(&unlimited, "whisper");
    let plan = inlay::plan(data("whisper"), &PlanOptions::default().model(exact()).threads(1)).unwrap().cpu;
    let fixed = plan.weight_bytes + plan.activation_bytes;
    assert_eq!(unlimited.memory_bytes(), fixed);
    let case = case("long-prompted");
    let job = start(&model, &case);
    let audio = unlimited.memory_bytes() - fixed;
    finish(&job);
    let pages = unlimited.memory_bytes() - fixed;
    assert!(audio > 4 * 70_000 && pages <= plan.session_bytes);

    for eighths in [8, 11, 15] {
        let limit = fixed + 3 * audio + pages * eighths / 8;
        let runtime = Runtime::new(&cpu_options().drive(Drive::Manual).threads(1).memory_limit(limit)).unwrap();
        let model = load(&runtime, "whisper");
        let jobs = [(); 3].map(|()| start(&model, &case));
        assert_refused(model.transcribe(&sound(700_000), RATE, &Default::default()), Status::OutOfMemory, "the audio");
        jobs.iter().for_each(|job| assert_gold(job, &case));
    }
}

#[test]
fn channels_are_averaged() {
    let runtime = cpu();
    let plain = case("plain");
    let stereo = Vec::from_iter(sound(RATE).iter().flat_map(|sample| [sample + 0.25, sample - 0.25]));
    assert_gold(&load(&runtime, "whisper").transcribe(&stereo, RATE, &options_of(&plain).channels(2)).unwrap(), &plain);
}

#[test]
fn steady_sound_gives_no_words_and_takes_no_step() {
    let runtime = manual();
    let model = load(&runtime, "whisper");
    for samples in steady_sounds(3 * RATE).into_iter().chain([vec![0.0; 800], vec![0.5]]) {
        let job = model.transcribe(&samples, RATE, &Default::default()).unwrap();
        let result = finish(&job);
        assert!(result["text"] == "" && result["language"].is_null() && result["prompt_tokens"] == 0, "{result}");
    }
    let plain = case("plain");
    assert_gold(&model.transcribe(&sound(RATE), RATE, &options_of(&plain).skip_silence(true)).unwrap(), &plain);
    for name in ["prompted", "long-prompted"].map(case) {
        let samples = sound(field(&name, "samples"));
        let job = model.transcribe(&samples, RATE, &options_of(&name).skip_silence(true)).unwrap();
        assert!(!heard(Ok(job)).text.is_empty());
    }
}

#[test]
fn less_padding_takes_fewer_pages() {
    let runtime = manual();
    let model = load(&runtime, "whisper");
    let plain = case("plain");
    let memory = [0, 1000].map(|padding| {
        let job = model.transcribe(&sound(RATE), RATE, &options_of(&plain).padding_ms(padding).max_tokens(1)).unwrap();
        finish(&job);
        runtime.memory_bytes()
    });
    assert!(memory[0] < memory[1]);
    assert_gold(&model.transcribe(&sound(RATE), RATE, &options_of(&plain).padding_ms(1000)).unwrap(), &plain);
}

#[test]
fn the_prompt_stays_text() {
    let runtime = cpu();
    let model = load(&runtime, "whisper");
    for prompt in ["<|endoftext|>", "a<|0.02|>", "<|<|en|>"] {
        let options = options_of(&case("plain")).prompt(prompt).max_tokens(1);
        let job = model.transcribe(&sound(RATE), RATE, &options).unwrap();
        // A token for each letter, the space, and five controls.
        assert_eq!(finish(&job)["prompt_tokens"], prompt.len() + 6, "{prompt}");
    }
}

#[test]
fn what_cannot_be_transcribed_is_refused() {
    let runtime = cpu();
    let model = load(&runtime, "whisper");
    let options = TranscribeOptions::default;
    for (samples, rate, options, words) in [
        (&[][..], RATE, options(), "no samples"),
        (&[0.0, f32::NAN], RATE, options(), "sample 1 is NaN"),
        (&[f32::NEG_INFINITY], 8000, options(), "sample 0 is -inf"),
        (&[0.0, 0.0, 12_000.0], RATE, options(), "from -1 to 1"),
        (&[0.0], 44, options(), "`sample_rate` is 44"),
        (&[0.0], usize::MAX, options(), "`sample_rate`"),
        (&[0.0; 3], RATE, options().channels(2), "`channels`"),
        (&[0.0], RATE, options().language("dutch"), "one of de, en, fr, ja"),
    ] {
        assert_refused(model.transcribe(samples, rate, &options), Status::InvalidArgument, words);
    }
    for letters in [23, 1 << 20] {
        assert_refused(
            model.transcribe(&[0.0], RATE, &options().prompt("a".repeat(letters))),
            Status::ContextFull,
            "23",
        );
    }
    assert_refused(
        tiny_llama(&runtime).transcribe(&[0.0], RATE, &options()),
        Status::Unsupported,
        "doesn't transcribe",
    );
    assert_refused(model.session(&Default::default()), Status::Unsupported, "have it transcribe");
    assert_refused(model.embed(&["a"], &Default::default()), Status::Unsupported, "have it transcribe");
    assert_refused(model.speak("a", &Default::default()), Status::Unsupported, "doesn't speak");

    let changed = |file: &str, changes: Value| Scratch::of("whisper").set(file, changes).load(&runtime);
    let english = changed(GENERATION, case("english-only")["generation"].take()).unwrap();
    assert_refused(english.transcribe(&[0.0], RATE, &options().language("de")), Status::InvalidArgument, "one of en");
    assert_refused(english.transcribe(&[0.0], RATE, &options().translate(true)), Status::InvalidArgument, "English");
    assert_refused(changed(GENERATION, json!({"lang_to_id": null})), Status::BadModel, "tuned from");
    assert_refused(changed(GENERATION, json!({"lang_to_id": {"<|en|>": 999}})), Status::BadModel, "999");
    assert_refused(changed(GENERATION, json!({"forced_decoder_ids": [[1, 3]]})), Status::Unsupported, "forcing");
    for (key, value) in [("hop_length", 320), ("feature_size", 128), ("chunk_length", 30), ("dither", 1)] {
        assert_refused(changed("preprocessor_config.json", json!({key: value})), Status::Unsupported, key);
    }
    assert_refused(Scratch::of("whisper").remove(GENERATION).load(&runtime), Status::Io, "download the whole model");
}
