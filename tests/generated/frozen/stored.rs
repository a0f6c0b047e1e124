//! What a release wrote for its users to keep still opens, and means the same.

use std::fs;
use std::path::{Path, PathBuf};

use inlay::options::*;
use inlay::{Model, Runtime, Session};

use super::{il, releases};
use crate::{in_repository, read};

const TOKENS: [i32; 8] = [3, 1, 4, 1, 5, 9, 2, 6];

/// The folders of `tests/data` whose decoders each leave a snapshot.
const FIXTURE_KINDS: [&str; 4] = ["adapters", "decoders", "gguf", "packed"];

/// `answer.bin` stops inside the crab, after text that begins a stop string.
const ANSWER: &str = "a 🦀 says hi";

fn cpu() -> Runtime {
    Runtime::new(&RuntimeOptions::default().backend(Backend::Cpu)).unwrap()
}

fn logits_of(gguf: &Path) -> Vec<f32> {
    let runtime = cpu();
    let model = runtime.load(gguf, &ModelOptions::default().precision(Precision::Exact)).unwrap();
    let session = model.session(&Default::default()).unwrap();
    session.decode(&TOKENS, &Default::default()).unwrap();
    session.logits().unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// An empty session of a model, or of a LoRA adapter on its base. `None` if the model is refused, or has no sessions.
fn open(runtime: &Runtime, fixture: &Path) -> Option<(Model, Session)> {
    let base = fixture.join("adapter_config.json").exists().then(|| {
        let gold: serde_json::Value = serde_json::from_str(&read(fixture.join("gold.json"))).unwrap();
        in_repository("tests/data").join(gold["base"].as_str().unwrap())
    });
    let options = ModelOptions::default().precision(Precision::Exact).kv(Kv::F16);
    let model = runtime.load(base.as_deref().unwrap_or(fixture), &options).ok()?;
    let lora = base.map(|_| model.load_lora(fixture, &Default::default()).unwrap());
    let options = SessionOptions::default().lora(lora.as_ref()).prefix_cache(false);
    let session = model.info().is_decoder.then(|| model.session(&options).unwrap())?;
    Some((model, session))
}

fn fill(model: &Model, session: &Session) {
    let row: Vec<_> = (0..model.info().hidden_size).map(|index| (index % 7) as f32 / 8.0 - 0.375).collect();
    session.decode_embeds(&row, &Default::default()).unwrap();
    session.decode(&TOKENS[..4], &Default::default()).unwrap();
}

pub fn freeze(folder: &Path) {
    let (model, gguf) = (in_repository("tests/data/decoders/qwen2"), folder.join("quantized.gguf"));
    il(&["quantize", "--weights", "q4_0", "-m", model.to_str().unwrap(), "-o", gguf.to_str().unwrap()]);
    fs::write(folder.join("quantized.logits.json"), serde_json::to_string(&logits_of(&gguf)).unwrap()).unwrap();

    let runtime = cpu();
    let (_model, session) = open(&runtime, &in_repository("tests/data/tiny-llama")).unwrap();
    let options = GenerateOptions::default().regex(ANSWER).stop(["a 🦀!"]).max_tokens(3);
    session.say("user", "Hi", &options).unwrap().wait(None).unwrap();
    assert!(session.messages().ends_with(r#""content":"a "}]"#), "{}", session.messages());
    session.snapshot(&Default::default()).unwrap().save(folder.join("answer.bin"), &Default::default()).unwrap();

    for kind in FIXTURE_KINDS {
        let saves = folder.join("snapshots").join(kind);
        fs::create_dir_all(&saves).unwrap();
        // The folders beside the GGUF files hold only their references.
        for fixture in entries(&in_repository("tests/data").join(kind)).filter(|path| path.is_dir() != (kind == "gguf"))
        {
            let Some((model, session)) = open(&runtime, &fixture) else { continue };
            fill(&model, &session);
            let path = saves.join(fixture.file_name().unwrap()).with_added_extension("bin");
            session.snapshot(&Default::default()).unwrap().save(path, &Default::default()).unwrap();
        }
    }
}

#[test]
fn the_file_that_each_release_quantised_gives_the_same_logits() {
    for release in releases() {
        let actual = logits_of(&release.join("quantized.gguf"));
        let expected: Vec<f32> = serde_json::from_str(&read(release.join("quantized.logits.json"))).unwrap();
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{}: {actual:?}", release.display());
    }
}

#[test]
fn the_answer_that_each_release_cut_short_can_be_finished() {
    let runtime = cpu();
    for release in releases() {
        let (_model, session) = open(&runtime, &in_repository("tests/data/tiny-llama")).unwrap();
        let snapshot = runtime.load_snapshot(release.join("answer.bin"), &Default::default()).unwrap();
        session.restore(&snapshot, &Default::default()).unwrap();
        session.generate(&GenerateOptions::default().resume(true).max_tokens(99)).unwrap().wait(None).unwrap();
        assert_eq!(session.messages().parse::<serde_json::Value>().unwrap()[1]["content"], ANSWER);
    }
}

/// A model's identity is worked out from its tensors and ops, so a change to a loader or a family can alter it.
#[test]
fn each_snapshot_of_each_release_goes_on_as_if_its_tokens_were_run() {
    let runtime = cpu();
    for (release, kind) in releases().iter().flat_map(|release| FIXTURE_KINDS.map(|kind| (release, kind))) {
        for save in entries(&release.join("snapshots").join(kind)) {
            let fixture = in_repository("tests/data").join(kind).join(save.file_stem().unwrap());
            let (model, restored) = open(&runtime, &fixture).unwrap_or_else(|| panic!("{fixture:?} must load"));
            let fresh = restored.fork(&Default::default()).unwrap();
            fill(&model, &fresh);
            let snapshot = runtime.load_snapshot(&save, &Default::default()).unwrap();
            restored.restore(&snapshot, &Default::default()).unwrap_or_else(|cause| panic!("{save:?}: {cause}"));

            let [actual, expected] = [restored, fresh].map(|session| {
                let job = session.decode_async(&TOKENS[4..], &Default::default()).unwrap();
                job.wait(None).unwrap();
                assert_eq!(job.result().unwrap(), r#"{"tokens_run":4}"#, "{save:?}");
                session.logits().unwrap()
            });
            // Another CPU may round a key to the neighbouring f16.
            let margin = 5e-3 * expected.iter().fold(0.0, |peak, logit| logit.abs().max(peak));
            assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < margin), "{save:?}");
        }
    }
}
