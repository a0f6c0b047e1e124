use std::fs;

use serde_json::json;

use super::assert_fails_with;
use super::mock::Hub;

const INDEX: &str = "model.safetensors.index.json";

/// Serves all the files, and expects a pull to bring the manifests and `needed` and to ask for no other.
#[track_caller]
fn assert_pulls(manifests: &[(&str, &str)], needed: &[&str], others: &[&str]) -> Hub {
    let mut files = manifests.to_vec();
    files.extend(needed.iter().chain(others).map(|&name| (name, name)));
    let hub = Hub::serving(&files);
    let folder = hub.pull().unwrap();
    let expected = &files[..manifests.len() + needed.len()];
    for &(name, content) in expected {
        assert_eq!(super::read(folder.join(name)), content);
    }
    assert_eq!(hub.requests_for("/resolve/").len(), expected.len());
    hub
}

#[test]
fn early_gptq_weights_come_with_their_settings() {
    assert_pulls(&[], &["config.json", "quantize_config.json", "gptq_model-4bit.safetensors"], &["model.pt"]);
}

#[test]
fn other_formats_stay_on_the_hub() {
    assert_pulls(
        &[],
        &["config.json", "chat_template.jinja", "tokenizer.json", "model.safetensors"],
        &["README.md", "vocab.json", "pytorch_model.bin", "onnx/config.json", "../config.json", INDEX],
    );
}

#[test]
fn vocabularies_stand_in_for_the_tokenizer() {
    assert_pulls(&[], &["vocab.json", "merges.txt", "model.safetensors"], &[]);
}

#[test]
fn only_a_model_that_hears_comes_with_its_preprocessor() {
    let preprocessor = "preprocessor_config.json";
    assert_pulls(
        &[("config.json", r#"{"num_mel_bins": 80}"#)],
        &["model.safetensors", preprocessor],
        &["normalizer.json"],
    );
    assert_pulls(&[("config.json", "{}")], &["model.safetensors"], &[preprocessor]);
}

#[test]
fn a_speech_model_comes_with_its_codec() {
    let codec = ["speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"];
    assert_pulls(&[], &["model.safetensors", codec[0], codec[1]], &["speech_tokenizer/preprocessor_config.json"]);
}

#[test]
fn the_index_chooses_the_shards() {
    let index = json!({ "weight_map": { "a": "1.safetensors", "b": "part 2.safetensors", "c": "1.safetensors" } });
    let needed = ["config.json", "tokenizer.json", "tokenizer_config.json", "1.safetensors", "part 2.safetensors"];
    let hub = assert_pulls(&[(INDEX, &index.to_string())], &needed, &["consolidated.safetensors"]);
    assert_needed_offline(hub, "1.safetensors");
}

#[test]
fn modules_bring_their_folders() {
    let modules = json!([
        { "path": "", "type": "models.Transformer" },
        { "path": "1_Pooling", "type": "models.Pooling" },
        { "path": "2_Dense", "type": "models.Dense" },
        { "path": "3_Normalize", "type": "models.Normalize" },
    ]);
    let root = ["config.json", "vocab.txt", "tokenizer_config.json", "model.safetensors"];
    let hub = assert_pulls(
        &[("modules.json", &modules.to_string())],
        &[&root[..], &["1_Pooling/config.json", "2_Dense/model.safetensors"]].concat(),
        &["2_Dense/pytorch_model.bin", "4_Unused/config.json"],
    );
    assert_needed_offline(hub, "1_Pooling");
}

/// Even without a listing, a snapshot must have what its manifests name.
#[track_caller]
fn assert_needed_offline(mut hub: Hub, name: &str) {
    hub.settings.offline = true;
    fs::remove_dir_all(hub.cached("trees")).unwrap();
    fs::rename(hub.pull().unwrap().join(name), hub.cached("removed")).unwrap();
    assert_fails_with(hub.pull(), "not completely in the cache");
}

#[test]
fn a_repository_without_safetensors_is_refused_before_any_download() {
    let hub = Hub::serving(&[("config.json", "{}"), ("pytorch_model.bin", "pickle")]);
    assert_fails_with(hub.pull(), "weights as safetensors");
    assert!(hub.requests_for("/resolve/").is_empty());
}

#[test]
fn a_broken_index_is_reported() {
    for (index, text) in [("[", "is invalid"), (r#"{"weight_map": {"a": "lost.safetensors"}}"#, "does not exist")] {
        assert_fails_with(Hub::serving(&[(INDEX, index)]).pull(), text);
    }
}

#[test]
fn manifests_cannot_name_files_outside_the_snapshot() {
    for path in ["../a", "a/../../b", "/a", r"..\a", "C:a", ".. /a"] {
        let index = json!({ "weight_map": { "a": path } }).to_string();
        let modules = json!([{ "path": path }]).to_string();
        for manifest in [(INDEX, index.as_str()), ("modules.json", modules.as_str())] {
            let hub = Hub::serving(&[manifest, (path, "content")]);
            assert_fails_with(hub.pull(), "outside the model's folder");
            assert_eq!(hub.requests_for("/resolve/").len(), 1);
        }
    }
}
