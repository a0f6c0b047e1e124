//! The `il` command, as a user runs it.

#[path = "support/launch.rs"]
mod launch;
#[path = "support/skip.rs"]
mod skip;

use serde_json::Value;

const LLAMA: &str = "tests/data/tiny-llama";
const BERT: &str = "tests/data/tiny-bert";

/// The exit code, stdout and stderr.
fn il(arguments: &[&str]) -> (i32, String, String) {
    let cache = tempfile::tempdir().unwrap();
    let mut command = launch::il();
    command
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HUB_CACHE", cache.path());
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn il_json(arguments: &[&str]) -> Value {
    let (code, stdout, stderr) = il(&[arguments, &["--json"]].concat());
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn run_streams_the_answer_to_stdout_and_statistics_to_stderr() {
    let arguments =
        ["run", "-m", LLAMA, "--backend", "cpu", "--max-tokens", "9", "--seed", "-4", "--ignore-eos", "Hello"];
    let (code, stdout, stderr) = il(&arguments);
    let result = il_json(&arguments);
    assert_eq!(result["tokens"].as_array().unwrap().len(), 9);
    assert_eq!((code, stdout), (0, format!("{}\n", result["text"].as_str().unwrap())));
    assert!(stderr.contains("answer: 9 tokens"), "{stderr}");
}

#[test]
fn run_scores_choices_without_a_warning() {
    let (code, stdout, stderr) = il(&["run", "-m", LLAMA, "--choices", "yes", "--choices", "-1", "Hello"]);
    let texts: Vec<_> = stdout.lines().filter_map(|line| line.split('\t').nth(1)).collect();
    assert!(code == 0 && texts == ["yes", "-1"] && !stderr.contains("cut short"), "{stdout}{stderr}");
}

#[test]
fn a_dash_is_standard_input_or_output() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("input");
    std::fs::write(&input, "The ferry\n").unwrap();
    for arguments in [
        &["embed", "-m", BERT, "-o", "-"][..],
        &["rerank", "-m", "tests/data/rerankers/bert", "Where?"],
        &["speak", "-m", "tests/data/speech", "-o", "-", "--temperature=0", "--max-frames=2"],
    ] {
        let [piped, given, other] = ["-", "The ferry", "+"].map(|text| {
            let mut command = launch::il();
            command.args(arguments).args(["--backend=cpu", text]).stdin(std::fs::File::open(&input).unwrap());
            command.output().unwrap().stdout
        });
        assert!(piped == given && given != other, "{arguments:?}");
    }
}

#[test]
fn embed_prints_a_line_for_each_text_and_reports_truncation() {
    let (code, stdout, stderr) =
        il(&["embed", "-m", BERT, "--dimensions", "5", "--truncate", "short", &"long ".repeat(99)]);
    let dimensions = |line: &str| line.parse::<Value>().unwrap()["embedding"].as_array().unwrap().len();
    assert_eq!((code, stdout.lines().map(dimensions).collect()), (0, vec![5, 5]));
    assert!(stderr.contains("text 1") && !stderr.contains("text 0"), "{stderr}");
    assert_eq!(il_json(&["embed", "-m", BERT, ""])["token_count"], 2);
}

#[test]
fn the_end_of_a_long_text_counts_unless_it_is_cut_with_a_warning() {
    let texts = ["river", "ferry"].map(|end| "long ".repeat(30) + end);
    let rerank = ["rerank", "--json", "-m", "tests/data/rerankers/bert", "ferry"];
    for (command, key) in [(&["embed", "-m", BERT][..], "embedding"), (&rerank, "logits")] {
        for flags in [&[][..], &["--truncate"]] {
            let (_, stdout, stderr) = il(&[command, flags, &["--backend=cpu", &texts[0], &texts[1]]].concat());
            let lines: Vec<Value> = stdout.lines().map(|line| line.parse().unwrap()).collect();
            let is_cut = !flags.is_empty();
            assert_eq!((lines[0][key] == lines[1][key], stderr.contains("cut to")), (is_cut, is_cut), "{command:?}");
        }
    }
}

#[test]
fn bench_runs_the_tests_that_suit_the_model() {
    let names = |model| {
        let report = il_json(&["bench", "-m", model, "--repeats", "1", "--backend", "cpu"]);
        report["per_second"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(names(LLAMA), ["prefill_512", "decode_128", "decode_16_sequences"]);
    assert_eq!(names(BERT), ["embed_25"]);
}

#[test]
fn rerank_prints_the_best_document_first() {
    let scores: Value =
        serde_json::from_slice(&std::fs::read("tests/data/rerankers/bert/scores.json").unwrap()).unwrap();
    let query = &scores["cases"][0]["query"];
    let mut cases: Vec<_> = scores["cases"].as_array().unwrap().iter().filter(|case| case["query"] == *query).collect();
    let mut arguments =
        vec!["rerank", "-m", "tests/data/rerankers/bert", "--json", "--truncate", query.as_str().unwrap()];
    arguments.extend(cases.iter().map(|case| case["document"].as_str().unwrap()));
    let lines: Vec<Value> = il(&arguments).1.lines().map(|line| line.parse().unwrap()).collect();
    cases.sort_by(|left, right| right["logits"][0].as_f64().partial_cmp(&left["logits"][0].as_f64()).unwrap());
    assert!(cases.len() > 2);
    assert!(lines.iter().map(|line| &line["text"]).eq(cases.iter().map(|case| &case["document"])));
}

#[test]
fn classify_prints_a_line_of_labels_or_of_spans_for_each_text() {
    let run = |name: &str, flags: &[&str]| {
        let folder = format!("tests/data/classifiers/{name}");
        let gold: Value = serde_json::from_slice(&std::fs::read(format!("{folder}/labels.json")).unwrap()).unwrap();
        let texts = [0, 2].map(|case| gold["cases"][case]["text"].as_str().unwrap());
        let stdout = il(&[&["classify", "--backend=cpu", "-m", &folder], flags, &texts].concat()).1;
        (stdout.lines().map(String::from).collect::<Vec<_>>(), gold["cases"][2].clone())
    };
    let is_close = |left: &Value, right: &Value| (left.as_f64().unwrap() - right.as_f64().unwrap()).abs() < 1e-3;

    let (lines, gold) = run("distilbert", &["--json"]);
    let labels = &lines[1].parse::<Value>().unwrap()["labels"];
    assert_eq!((lines.len(), labels.as_array().unwrap().len(), labels[0].as_object().unwrap().len()), (2, 3, 2));
    assert!(
        labels[0]["label"] == gold["labels"][0]["label"] && is_close(&labels[0]["score"], &gold["labels"][0]["score"])
    );
    let (lines, _) = run("distilbert", &["--max-labels=1"]);
    assert!(lines.len() == 2 && lines[1].starts_with(&format!("1\t{}\t0.", labels[0]["label"].as_str().unwrap())));

    let (lines, gold) = run("bert-tokens", &["--json"]);
    let span = &lines[1].parse::<Value>().unwrap()["spans"][0];
    let expected = &gold["first"][0];
    assert_eq!([&span["label"], &span["start"], &span["end"]], [0, 2, 3].map(|index| &expected[index]));
    assert!(is_close(&span["score"], &expected[1]));
    assert!(
        run("bert-tokens", &[])
            .0
            .iter()
            .any(|line| line.starts_with("1\tPER") && line.ends_with("\t0\t15\tCrème brûlée"))
    );
}

#[test]
fn parity_passes_the_right_model_and_fails_a_wrong_one() {
    let folder = "tests/data/decoders/qwen3_5";
    let gold = "tests/data/decoders/qwen3_5/gold.json";
    let report = il_json(&["parity", "--model", folder, "--gold", gold]);
    assert!(report["passed"] == true && report["top_8_overlap"] == 8 && report["continuation_matched"] == 24);
    assert!(report["layer_errors"].as_array().unwrap().iter().all(|error| error.as_f64().unwrap() < 1e-4));

    let (code, stdout, _) = il(&["parity", "--model", folder, "--gold", gold, "--weights", "q4_0"]);
    assert!(code == 1 && stdout.contains("worst layer") && stdout.contains("FAIL"), "{stdout}");
    let (code, _, stderr) = il(&["parity", "--model", LLAMA, "--gold", gold]);
    assert!(code == 1 && stderr.contains("is it of this model?"), "{stderr}");
}

#[test]
fn parity_refuses_a_huge_gold_or_huge_logits() {
    let folder = tempfile::tempdir().unwrap();
    let [huge, gold] = ["huge", "gold.json"].map(|name| folder.path().join(name));
    std::fs::File::create(&huge).unwrap().set_len((64 << 20) + 4).unwrap();
    let fields = r#"{"prompt_ids": [5], "prefill_argmax": 5, "continuation": [5], "last_logits_bin": "huge"}"#;
    std::fs::write(&gold, fields).unwrap();
    for path in [huge, gold] {
        let (code, _, stderr) = il(&["parity", "--model", LLAMA, "--gold", path.to_str().unwrap()]);
        assert!(code == 1 && stderr.contains("huge passes the limit of 64 MiB"), "{stderr}");
    }
}

#[test]
fn parity_passes_each_mixer_on_each_back_end() {
    let has_gpu = skip::unless_available(inlay::adapters().first().ok_or("there is no GPU adapter")).is_some();
    let devices = [["--backend=cpu", "--cpu-kernels=reference"], ["--backend=cpu", "--cpu-kernels=auto"]];
    for device in devices.into_iter().chain(has_gpu.then_some(["--backend=gpu", "--gpu-kernels=auto"])) {
        for folder in ["bloom", "mamba2", "deepseek_v3"].map(|name| format!("tests/data/decoders/{name}")) {
            let gold = format!("{folder}/gold.json");
            let report = il_json(&["parity", "--model", &folder, "--gold", &gold, device[0], device[1]]);
            assert!(report["passed"] == true, "{folder} with {device:?}: {report}");
        }
    }
}

#[test]
fn speak_writes_the_references_samples_as_a_wav_file_or_leaves_the_old_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ferry.wav");
    let speak = ["speak", "-m", "tests/data/speech", "-o", path.to_str().unwrap(), "The ferry that links"];
    let result = il_json(&[&speak[..], &["--temperature=0", "--max-frames=10", "--precision=exact"]].concat());
    assert!(result["frames"] == 10 && result["finish_reason"] == "length", "{result}");
    let (code, _, stderr) = il(&[&speak[..], &["--speaker=eve"]].concat());
    assert!(code == 1 && stderr.contains("ada, bo"), "{stderr}");

    let bytes = std::fs::read(&path).unwrap();
    let expected = std::fs::read("tests/data/speech/plain.waveform.bin").unwrap();
    // PCM, one channel, 24,000 samples and 48,000 bytes a second, two bytes and 16 bits a sample.
    assert_eq!(
        [&bytes[..4], &bytes[20..36]],
        [&b"RIFF"[..], &[1, 0, 1, 0, 192, 93, 0, 0, 128, 187, 0, 0, 2, 0, 16, 0]]
    );
    assert_eq!(2 * (bytes.len() - 44), expected.len());
    for (&actual, &expected) in bytes[44..].as_chunks().0.iter().zip(expected.as_chunks().0) {
        assert!((f32::from(i16::from_le_bytes(actual)) / 32767.0 - f32::from_le_bytes(expected)).abs() < 1e-3);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[cfg(feature = "hearing")]
mod transcribe {
    use std::path::Path;

    use hound::{SampleFormat, WavSpec, WavWriter};

    use super::*;

    const COMMAND: [&str; 8] =
        ["transcribe", "--backend", "cpu", "--precision", "exact", "-m", "tests/data/whisper", "--language=en"];

    fn transcribe(file: &str, flags: &[&str]) -> (i32, String, String) {
        il(&[&COMMAND[..], &[file], flags].concat())
    }

    /// The `sound` of tests/reference/hearing.py, as whole numbers or as floats.
    fn write_wav(path: &Path, samples: i64, channels: u16, bits_per_sample: u16) -> String {
        let sample_format = if bits_per_sample == 32 { SampleFormat::Float } else { SampleFormat::Int };
        let mut wav =
            WavWriter::create(path, WavSpec { channels, sample_rate: 16_000, bits_per_sample, sample_format }).unwrap();
        for index in (0..samples * i64::from(channels)).map(|index| index / i64::from(channels)) {
            let level = (index * index / 997 % 200 - 100) * ((index / 3000 + 1) % 3);
            match sample_format {
                SampleFormat::Float => wav.write_sample(level as f32 / 256.0).unwrap(),
                SampleFormat::Int => wav.write_sample((level << (bits_per_sample - 9)) as i32).unwrap(),
            }
        }
        wav.finalize().unwrap();
        path.to_str().unwrap().into()
    }

    fn plain_text() -> String {
        let gold: Value = serde_json::from_slice(&std::fs::read("tests/data/whisper/gold.json").unwrap()).unwrap();
        gold["cases"][0]["segments"][0]["text"].as_str().unwrap().into()
    }

    #[test]
    fn every_kind_of_file_gives_the_gold_text() {
        let folder = tempfile::tempdir().unwrap();
        let wavs = [(1, 16), (2, 24), (3, 32)]
            .map(|(channels, bits)| write_wav(&folder.path().join(format!("{bits}")), 16_000, channels, bits));
        for file in wavs.iter().map(String::as_str).chain(["tests/data/sounds/buzz.flac"]) {
            let (code, stdout, stderr) = transcribe(file, &[]);
            assert_eq!((code, stdout), (0, plain_text() + "\n"), "{file}: {stderr}");
        }
        // Random weights hear something else in what these lose.
        for file in ["tests/data/sounds/buzz.mp3", "tests/data/sounds/buzz.ogg"] {
            let result = il_json(&[&COMMAND[..], &[file, "--max-tokens=2"]].concat());
            assert!(
                result["duration"] == 1.0 && result["language"] == "en" && result["text"] != "",
                "{file}: {result}"
            );
        }
    }

    #[test]
    fn subtitles_have_the_gold_times() {
        let folder = tempfile::tempdir().unwrap();
        let wav = write_wav(&folder.path().join("timed.wav"), 32_000, 1, 16);
        assert_eq!(transcribe(&wav, &["--format=srt"]).1, "1\n00:00:00,080 --> 00:00:01,820\nx\n\n");
        let output = folder.path().join("timed.vtt");
        assert_eq!(transcribe(&wav, &["-o", output.to_str().unwrap()]).1, "");
        assert_eq!(std::fs::read_to_string(output).unwrap(), "WEBVTT\n\n1\n00:00:00.080 --> 00:00:01.820\nx\n\n");
        assert!(transcribe(&wav, &["-o", &wav]).2.contains("would replace"));
    }

    #[test]
    fn a_damaged_file_is_refused_with_its_fault() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("sound");
        let wav = |samples, bits| std::fs::read(write_wav(&path, samples, 1, bits)).unwrap();
        let mut with_nan = wav(100, 32);
        with_nan.last_chunk_mut::<4>().unwrap().copy_from_slice(&f32::NAN.to_le_bytes());
        let mut cases = vec![
            (Vec::new(), "it is empty"),
            (wav(0, 16), "no samples"),
            (wav(100, 16)[..30].to_vec(), "cut off"),
            (wav(16_000, 16)[..20_000].to_vec(), "cut off after 0."),
            (b"These are words, and no sound.".repeat(9), "WAV, FLAC, MP3 or Ogg"),
            (with_nan, "sample 99 is NaN"),
        ];
        for kind in ["flac", "mp3", "ogg"] {
            let bytes = std::fs::read(format!("tests/data/sounds/buzz.{kind}")).unwrap();
            cases.push((bytes[..bytes.len() * 4 / 5].to_vec(), "cut off"));
        }
        for (index, (bytes, words)) in cases.into_iter().enumerate() {
            std::fs::write(&path, bytes).unwrap();
            let (code, stdout, stderr) = transcribe(path.to_str().unwrap(), &[]);
            assert!(code == 1 && stdout.is_empty() && stderr.contains(words), "{index}: {stdout}{stderr}");
        }
    }
}

#[test]
fn plan_needs_only_a_config() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.json");
    std::fs::copy("tests/data/decoders/qwen3_5-moe/config.json", &config).unwrap();
    let [whole, bare] = ["tests/data/decoders/qwen3_5-moe", config.to_str().unwrap()]
        .map(|model| il_json(&["plan", "-m", model, "--layout"]));
    assert!(whole == bare && whole["gpu"]["state_bytes"].as_u64().unwrap() > 0);
    assert!(whole["layout"].as_str().unwrap().contains("delta rule"));
}

#[test]
fn quantize_writes_a_file_that_runs_with_an_adapter() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("模型.gguf");
    let file = file.to_str().unwrap();
    let quantize = ["quantize", "-m", LLAMA, "-o", file, "--weights", "f32"];
    assert_eq!(il_json(&quantize)["bytes"], std::fs::metadata(file).unwrap().len());
    let (code, _, stderr) = il(&quantize);
    assert!(code == 1 && stderr.contains("--force"), "{stderr}");

    let run = |model: &str, flags: &[&str]| {
        let settings = ["--backend", "cpu", "--precision", "exact", "--temperature", "0", "--max-tokens", "9", "Hello"];
        il_json(&[&["run", "-m", model], flags, &settings].concat())["tokens"].clone()
    };
    let lora = ["--lora", "tests/data/adapters/tiny-llama"];
    assert_eq!(run(file, &lora), run(LLAMA, &lora));
    assert_ne!(run(file, &lora), run(file, &[]));
    assert_eq!(run(file, &[&lora[..], &["--lora-scale", "0"]].concat()), run(LLAMA, &[]));
}

#[test]
fn devices_lists_the_adapters() {
    let listed = il_json(&["devices"]);
    let names: Vec<_> = listed.as_array().unwrap().iter().map(|adapter| adapter["name"].as_str().unwrap()).collect();
    assert_eq!(names, inlay::adapters().into_iter().map(|adapter| adapter.name).collect::<Vec<_>>());
}

#[test]
fn failures_have_a_message_and_an_exit_code() {
    let cases: [(&[&str], i32, &str); 11] = [
        (&["run", "-m", "./nowhere", "Hello"], 1, "./nowhere"),
        (&["run", "-m", BERT, "Hello"], 1, "encoder"),
        (&["run", "-m", LLAMA, "--top-p", "2", "Hello"], 2, "from 0 to 1"),
        (&["run", "-m", LLAMA, "--lora", "tests/data/adapters/tiny-llama", "--lora-scale", "101", "Hi"], 2, "to 100"),
        (&["run", "-m", LLAMA, "--logprobs", "1", "Hello"], 1, "add --json"),
        (&["chat", "-m", LLAMA, "--logprobs", "1"], 1, "add --json"),
        (&["chat", "-m", LLAMA, "--choices", "a"], 2, "--choices"),
        (&["quantize", "-m", LLAMA, "-o", "-"], 1, "name a file"),
        (&["speak", "-m", "tests/data/speech", "-o", "-", "--json", "Hi"], 1, "leave out --json"),
        (&["embed", "-m", BERT, "--field", "body", "Hello"], 1, "a file or a pipe"),
        (&["pull", "owner/name"], 69, "HF_HUB_OFFLINE"),
    ];
    for (arguments, expected, words) in cases {
        let (code, stdout, stderr) = il(arguments);
        assert!(code == expected && stdout.is_empty() && stderr.contains(words), "{arguments:?}: {code}, {stderr}");
    }
}

#[test]
fn a_profile_counts_the_products_that_the_config_implies() {
    let report =
        il_json(&["bench", "-m", LLAMA, "--backend", "cpu", "--tests", "decode_128", "--repeats", "1", "--profile"]);
    let ops = report["profiles"]["decode_128"]["ops"].as_array().unwrap();
    let op = |name: &str| ops.iter().find(|op| op["name"].as_str().unwrap().starts_with(name)).unwrap();
    // Two layers of 96, whose feed-forward has 160, and a vocabulary of 401.
    assert_eq!(op("linear 320x96")["runs"], 2 * 128);
    assert_eq!(op("linear 401x96")["runs"], 128);
    assert_eq!(op("linear 96x160")["products"], 2.0 * 128.0 * 96.0 * 160.0);
    assert!(op("attention")["share_of_limit"].as_f64().unwrap() > 0.0 && op("embed")["limit"].is_null());
}
