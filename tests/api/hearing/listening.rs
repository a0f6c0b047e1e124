//! Audio that is pushed as it comes, with a tiny random voice detector.

use std::time::Duration;

use inlay::options::*;
use inlay::{FinishReason, Job, Model, Runtime, Status};
use serde_json::{Value, json};

use super::recordings::{self, TINY, at_rate, changing_noises, words};
use super::transcribing::sound;
use super::{RATE, steady_sounds};
use crate::common::*;
use crate::support::{data, hub_model};

fn gold() -> Value {
    read_json(&data("silero/gold.json"))
}

fn options_of(case: &Value) -> ListenOptions {
    ListenOptions::default().speech_threshold(field::<f64>(case, "speech_threshold")).pause_ms(field(case, "pause_ms"))
}

/// Pushes all of the audio, and gives the times.
fn times(job: &Job, samples: &[f32], piece: usize) -> Vec<f32> {
    samples.chunks(piece).for_each(|piece| job.push_audio(piece).unwrap());
    job.end_audio().unwrap();
    finish(job);
    job.read_floats()
}

/// The cases run together, so they share steps.
fn assert_all_gold(runtime: &Runtime) {
    let model = load(runtime, "silero");
    model.warm_up(&Default::default()).unwrap();
    let samples = sound(field(&gold(), "samples"));
    let cases: Vec<Value> = field(&gold(), "cases");
    let jobs = Vec::from_iter(cases.iter().map(|case| model.listen(RATE, &options_of(case)).unwrap()));
    for (job, piece) in jobs.iter().zip([7, 160, 512, 777, 50_000]) {
        samples.chunks(piece).for_each(|piece| job.push_audio(piece).unwrap());
    }
    for (job, case) in jobs.iter().zip(&cases) {
        assert_eq!(times(job, &[], 1), field::<Vec<f32>>(case, "times"));
    }
}

#[test]
fn the_cpu_has_silero_s_times() {
    assert_all_gold(&cpu());
}

#[test]
fn a_gpu_has_silero_s_times() {
    gpu().inspect(assert_all_gold);
}

/// The published file's tensors, filled with zeros.
fn blank_detector() -> Vec<u8> {
    let mut shapes = vec![("stft_conv.weight".to_owned(), vec![258, 1, 256])];
    for (name, [outputs, inputs, taps]) in [
        ("conv1", [128, 129, 3]),
        ("conv2", [64, 128, 3]),
        ("conv3", [64, 64, 3]),
        ("conv4", [128, 64, 3]),
        ("final_conv", [1, 128, 1]),
    ] {
        shapes.push((format!("{name}.weight"), vec![outputs, inputs, taps]));
        shapes.push((format!("{name}.bias"), vec![outputs]));
    }
    for side in ["ih", "hh"] {
        shapes.push((format!("lstm_cell.weight_{side}"), vec![512, 128]));
        shapes.push((format!("lstm_cell.bias_{side}"), vec![512]));
    }
    let mut header = json!({});
    let mut end = 0;
    for (name, shape) in shapes {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]});
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &vec![0; end]].concat()
}

#[test]
fn the_published_file_loads_by_its_name_or_its_folder() {
    let runtime = cpu();
    let name = "silero_vad_16k.safetensors";
    let scratch = Scratch::of("silero").remove("config.json").remove("model.safetensors").write(name, blank_detector());
    for path in [scratch.0.path().to_owned(), scratch.0.path().join(name)] {
        let detector = runtime.load(path, &exact()).unwrap();
        // Zeros give every chunk a probability of a half.
        for (threshold, expected) in [(0.49, &[0.0, 0.125][..]), (0.51, &[])] {
            let job = detector.listen(RATE, &ListenOptions::default().speech_threshold(threshold)).unwrap();
            assert_eq!(times(&job, &sound(RATE / 8), 512), expected);
        }
    }
    // Only the published sizes go without a config.
    let scratch = scratch.write(name, std::fs::read(data("silero/model.safetensors")).unwrap());
    assert_refused(scratch.load(&runtime), Status::BadModel, "conv1.weight");
}

#[test]
fn times_come_as_the_audio_does_and_an_idle_job_takes_no_work() {
    let runtime = manual();
    let case = &gold()["cases"][0];
    let expected: Vec<f32> = field(case, "times");
    let model = load(&runtime, "silero");
    let job = model.listen(RATE, &options_of(case).transcribing(TranscribeOptions::default().channels(2))).unwrap();
    let mut actual = Vec::new();
    for (frames, piece) in (1..).zip(sound(2 * RATE).chunks(RATE / 50)) {
        job.push_audio(&Vec::from_iter(piece.iter().flat_map(|sample| [sample + 0.25, sample - 0.25]))).unwrap();
        // With nothing left to do, this returns at once.
        assert_eq!(runtime.step(Duration::from_secs(3600)), 1);
        actual.extend(job.read_floats());
        let due = expected.iter().filter(|&&time| time + 0.033 < frames as f32 / 50.0).count();
        assert!(actual.len() >= due && expected.starts_with(&actual), "{frames}: {actual:?}");
    }
    let with_job = runtime.memory_bytes();
    job.cancel();
    assert_refused(job.push_audio(&[0.0; 2]), Status::Cancelled, "cancelled");
    assert!(with_job - runtime.memory_bytes() > 30 * 4 * RATE as u64);
}

#[test]
fn each_utterance_becomes_a_line() {
    let runtime = cpu();
    let transcriber = load(&runtime, "whisper");
    let case = &gold()["cases"][0];
    let own = TranscribeOptions::default().language("en").skip_silence(false).max_tokens(5);
    let job = load(&runtime, "silero")
        .listen(RATE, &options_of(case).transcriber(&transcriber).transcribing(own.clone()))
        .unwrap();
    let samples = sound(24_064);
    let places = Vec::from_iter(times(&job, &samples, 999).iter().map(|time| (time * RATE as f32).round() as usize));
    let text = job.read_text();
    assert!(places.len() > 4 && text.lines().count() == places.len() / 2, "{places:?}: {text}");

    // An utterance has 0.3 s before it, but none of the last one, and the chunk that stopped it.
    let mut last_stop = 0;
    let mut cut_lines = Vec::new();
    for (index, (line, &[start, stop])) in text.lines().zip(places.as_chunks().0).enumerate() {
        let utterance = &samples[start.saturating_sub(4800).max(last_stop)..samples.len().min(stop + 512)];
        let alone = transcriber.transcribe(utterance, RATE, &own).unwrap();
        assert_eq!(line, field::<String>(&finish(&alone), "text").trim_end());
        cut_lines.extend((alone.summary().unwrap().finish_reason == FinishReason::Length).then_some(index));
        last_stop = stop;
    }
    assert!(!cut_lines.is_empty());
    assert_eq!(finish(&job)["cut_lines"], json!(cut_lines));
    assert_eq!(transcriber.cache_bytes(), 0);
}

/// A job with a transcriber, beside a decoder.
struct Listener {
    job: Job,
    transcriber: Model,
    decoder: Model,
    runtime: Runtime,
}

impl Listener {
    fn new(runtime: Runtime, pause_ms: usize) -> Self {
        let [detector, transcriber, decoder] = ["silero", "whisper", "tiny-llama"].map(|name| load(&runtime, name));
        let own = TranscribeOptions::default().language("en").skip_silence(false).timestamps(false).max_tokens(5);
        let options = ListenOptions::default().pause_ms(pause_ms).transcriber(&transcriber).transcribing(own);
        Self { job: detector.listen(RATE, &options).unwrap(), transcriber, decoder, runtime }
    }

    /// One with no limit, and one whose limit leaves only `room` for pages.
    fn pair(pause_ms: usize, room: u64) -> [Self; 2] {
        let unlimited = Self::new(manual(), pause_ms);
        let options =
            cpu_options().drive(Drive::Manual).threads(1).memory_limit(unlimited.runtime.memory_bytes() + room);
        [unlimited, Self::new(Runtime::new(&options).unwrap(), pause_ms)]
    }
}

fn plan_of(name: &str) -> inlay::MemoryPlan {
    inlay::plan(data(name), &PlanOptions::default().model(exact()).threads(1)).unwrap()
}

#[test]
fn an_utterance_needs_no_more_memory_than_its_pages() {
    let [expected, actual] = Listener::pair(2000, plan_of("whisper").cpu.session_bytes)
        .map(|listener| (times(&listener.job, &sound(50_000), 999), listener.job.read_text()));
    assert!(expected.0.len() == 2 && actual == expected, "{actual:?}");
}

#[test]
fn a_job_that_is_detecting_gives_up_its_transcriber_s_pages() {
    let token_bytes = plan_of("tiny-llama").cpu.kv_bytes_per_token;
    let tokens = plan_of("whisper").cpu.session_bytes.div_ceil(token_bytes).next_multiple_of(32);
    let samples = sound(RATE);
    let (first, rest) = samples.split_at(RATE / 2);
    let [expected, actual] = Listener::pair(0, tokens * token_bytes).map(|listener| {
        listener.job.push_audio(first).unwrap();
        while listener.transcriber.cache_bytes() == 0 {
            listener.runtime.step(Duration::from_micros(1));
        }
        listener.job.push_audio(rest).unwrap();
        let urgent = DecodeOptions::default().priority(1);
        session(&listener.decoder, &[]).decode(&some_tokens(tokens as usize, 0), &urgent).unwrap();
        (times(&listener.job, &[], 1), listener.job.read_text())
    });
    assert_eq!(actual, expected);
}

#[test]
fn an_idle_job_keeps_no_other_waiting_for_memory() {
    let plans = ["silero", "tiny-llama"].map(|name| plan_of(name).cpu);
    let fixed: u64 = plans.iter().map(|plan| plan.weight_bytes + plan.activation_bytes).sum();
    let audio = 61 * 4 * RATE as u64;
    let limit = fixed + audio + 64 * plans[1].kv_bytes_per_token;
    let runtime = Runtime::new(&cpu_options().drive(Drive::Manual).threads(1).memory_limit(limit)).unwrap();
    let [detector, decoder] = ["silero", "tiny-llama"].map(|name| load(&runtime, name));
    let _listening = detector.listen(RATE, &Default::default()).unwrap();
    assert_refused(detector.listen(RATE, &Default::default()), Status::OutOfMemory, "the audio");

    // The snapshot's pages can't be evicted, so there will never be room.
    let _snapshot = session(&decoder, &some_tokens(64, 0)).snapshot(&Default::default()).unwrap();
    let job = session(&decoder, &[]).decode_async(&some_tokens(8, 1), &Default::default()).unwrap();
    assert_refused(job.wait(Some(Duration::from_secs(60))), Status::OutOfMemory, "memory_limit");
}

#[test]
fn what_cannot_be_heard_is_refused() {
    let runtime = manual();
    let [detector, transcriber] = ["silero", "whisper"].map(|name| load(&runtime, name));
    let options = ListenOptions::default;
    let dutch = || options().transcribing(TranscribeOptions::default().language("nl"));
    let other_runtime = manual();
    for (rate, options, words) in [
        (0, options(), "`sample_rate`"),
        (RATE, dutch(), "`language` is for transcribing"),
        (RATE, dutch().transcriber(&transcriber), "doesn't know"),
        (RATE, options().transcriber(&load(&other_runtime, "whisper")), "another runtime"),
    ] {
        assert_refused(detector.listen(rate, &options), Status::InvalidArgument, words);
    }
    assert_refused(detector.listen(RATE, &options().transcriber(&detector)), Status::Unsupported, "doesn't transcribe");
    assert_refused(transcriber.listen(RATE, &options()), Status::Unsupported, "doesn't detect");
    assert_refused(detector.session(&Default::default()), Status::Unsupported, "have it listen");
    assert_refused(
        transcriber.transcribe(&[0.0], RATE, &Default::default()).unwrap().end_audio(),
        Status::InvalidArgument,
        "doesn't listen",
    );

    let job = detector.listen(1000, &options()).unwrap();
    assert_refused(job.push_audio(&[0.0, f32::NAN]), Status::InvalidArgument, "sample 1 is NaN");
    assert_refused(job.push_audio(&[0.0; 30_001]), Status::InvalidArgument, "in parts");
    job.push_audio(&[0.0; 30_000]).unwrap();
    assert_refused(job.push_audio(&[0.0]), Status::Busy, "push it again");
    job.end_audio().unwrap();
    assert_refused(job.push_audio(&[]), Status::InvalidArgument, "last audio");
}

#[test]
#[ignore = "it needs the silero_vad_16k.safetensors of the silero-vad package, as INLAY_SILERO"]
fn the_published_detector_finds_each_recording_and_noise_gives_no_words() {
    let runtime = cpu();
    let detector = runtime.load(std::env::var("INLAY_SILERO").unwrap(), &Default::default()).unwrap();
    let transcriber = runtime.load(hub_model(TINY).unwrap(), &ModelOptions::default().weights(Weights::Q8_0)).unwrap();
    let options = ListenOptions::default().transcriber(&transcriber);
    let clips = recordings::clips().unwrap();
    let spaced = Vec::from_iter(clips.iter().flat_map(|clip| [vec![0.0; RATE], clip.samples.clone()]).flatten());
    let expected: Vec<f32> = field(&gold(), "recordings");
    assert_eq!(times(&detector.listen(RATE, &Default::default()).unwrap(), &spaced, 320), expected);

    let job = detector.listen(48_000, &options).unwrap();
    let actual = times(&job, &at_rate(&spaced, 48_000), 960);
    assert!(
        actual.len() == expected.len() && actual.iter().zip(&expected).all(|(one, other)| (one - other).abs() < 0.07)
    );
    let text = job.read_text();
    assert!(text.lines().count() == clips.len() && words(text.lines().last().unwrap()) == clips[4].words, "{text}");

    for samples in steady_sounds(5 * RATE).into_iter().chain(changing_noises()) {
        let job = detector.listen(RATE, &options).unwrap();
        // Silero's own code also takes the onset of a sound for a moment of speech.
        let moments = times(&job, &samples, 320);
        assert!(moments.iter().all(|&time| time < 0.1) && job.read_text().trim().is_empty(), "{moments:?}");
    }
}
