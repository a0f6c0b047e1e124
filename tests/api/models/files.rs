//! Model folders as people have them, whole and broken.

use std::fs;

use inlay::Status;
use serde_json::json;

use crate::common::*;
use crate::support::data;

const SHARD: &str = "model-00002-of-00002.safetensors";

fn fixture(file: &str) -> Vec<u8> {
    fs::read(data("tiny-llama").join(file)).unwrap()
}

fn configured(changes: serde_json::Value) -> Scratch {
    Scratch::of("tiny-llama").set("config.json", changes)
}

fn changed(family: &str, changes: serde_json::Value) -> Scratch {
    Scratch::of(&format!("decoders/{family}")).set("config.json", changes)
}

#[test]
fn other_spellings_of_a_folder_give_the_same_logits() {
    let runtime = cpu();
    let logits = |model: inlay::Result<inlay::Model>| session(&model.unwrap(), &some_tokens(70, 0)).logits().unwrap();
    let expected = logits(Ok(tiny_llama(&runtime)));
    for path in ["tiny-llama/", "tiny-llama/config.json", &format!("tiny-llama/{SHARD}")] {
        assert!(logits(runtime.load(data(path), &exact())) == expected, "{path}");
    }

    let mut scaling = read_json(&data("tiny-llama/config.json"))["rope_parameters"].clone();
    let theta = scaling.as_object_mut().unwrap().remove("rope_theta");
    let older = configured(json!({"rope_parameters": null, "rope_scaling": scaling, "rope_theta": theta}));

    let from_windows = |folder: Scratch, file| {
        folder.write(file, format!("\u{feff}{}", String::from_utf8(fixture(file)).unwrap().replace('\n', "\r\n")))
    };
    let files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors.index.json"];
    let windows = files.into_iter().fold(Scratch::of("tiny-llama"), from_windows);

    // One more byte of header leaves every tensor at an odd address.
    let mut shard = fixture(SHARD);
    let header_bytes = u64::from_le_bytes(shard[..8].try_into().unwrap());
    shard.insert(8 + header_bytes as usize, b' ');
    shard[..8].copy_from_slice(&(header_bytes + 1).to_le_bytes());
    let unaligned = Scratch::of("tiny-llama").write(SHARD, shard);

    let stray = Scratch::of("tiny-llama").write("model.safetensors", "not in the index");
    let nested = json!({"model_type": "llama", "text_config": read_json(&data("tiny-llama/config.json"))});
    let nested = Scratch::of("tiny-llama").write("config.json", nested.to_string());
    for folder in [nested, older, windows, unaligned, stray] {
        assert!(logits(folder.load(&runtime)) == expected);
    }
}

#[test]
fn the_files_are_not_needed_after_loading() {
    let runtime = cpu();
    let folder = Scratch::of("tiny-llama");
    let model = folder.load(&runtime).unwrap();
    drop(folder.write(SHARD, ""));
    assert!(session(&model, &[5, 6]).logits().unwrap() == session(&tiny_llama(&runtime), &[5, 6]).logits().unwrap());
}

#[test]
fn a_model_without_a_tokenizer_serves_token_level_calls() {
    let runtime = cpu();
    let model = Scratch::of("tiny-llama").remove("tokenizer.json").load(&runtime).unwrap();
    assert_eq!(finish(&session(&model, &[5]).generate(&greedy(3)).unwrap())["finish_reason"], "length");
    assert_refused(model.tokenize("text", &Default::default()), Status::Unsupported, "has no tokenizer.json");
}

fn plan_config(fixture: &str, changes: serde_json::Value) -> inlay::Result<inlay::MemoryPlan> {
    let folder = Scratch::of(fixture).set("config.json", changes).remove("model.safetensors");
    inlay::plan(folder.0.path().join("config.json"), &Default::default())
}

#[test]
fn latent_attention_may_have_more_heads_than_hidden_units() {
    let weight_bytes = |heads: usize| {
        let changes = json!({"num_attention_heads": heads, "num_key_value_heads": heads});
        plan_config("decoders/deepseek_v3", changes).unwrap().cpu.weight_bytes
    };
    assert!(weight_bytes(33) > weight_bytes(32));
}

#[test]
fn the_length_that_a_model_was_trained_on_matters_only_to_a_scaled_rope() {
    let unset = json!({"original_max_position_embeddings": 0});
    plan_config("decoders/qwen2", unset.clone()).unwrap();
    assert_refused(configured(unset).load(&cpu()), Status::BadModel, "original_max_position_embeddings");
}

#[test]
fn a_config_alone_cannot_make_a_plan_take_all_memory() {
    for (fixture, changes, words) in [
        ("decoders/qwen2", json!({"hidden_size": 65_537, "num_hidden_layers": 1023}), "over 67108864 values"),
        ("tiny-bert", json!({"hidden_size": 40_960, "max_position_embeddings": 65_536}), "over 67108864 values"),
        ("decoders/qwen2", json!({"hidden_size": 1 << 20, "vocab_size": 1 << 20}), "larger than any model's"),
        (
            "decoders/deepseek_v3",
            json!({"num_attention_heads": 4096, "num_key_value_heads": 4096, "num_hidden_layers": 512}),
            "over 65536 heads",
        ),
    ] {
        assert_refused(plan_config(fixture, changes), Status::BadModel, words);
    }
    // The sizes of BLOOM 176B.
    plan_config("decoders/bloom", json!({"n_embed": 14_336, "n_layer": 70, "num_attention_heads": 112})).unwrap();
}

#[test]
fn each_broken_folder_has_its_own_message() {
    let runtime = cpu();
    let whole = || Scratch::of("tiny-llama");
    let index = "model.safetensors.index.json";
    let with_modules = |path: serde_json::Value| {
        whole()
            .write("modules.json", json!([{"type": "sentence_transformers.models.Pooling", "path": path}]).to_string())
    };
    let cases = [
        (whole().remove("config.json"), Status::Io, "has no config.json"),
        (whole().remove(SHARD), Status::Io, SHARD),
        (whole().remove(index), Status::Io, "has no model.safetensors"),
        (whole().remove(index).write("pytorch_model.bin", ""), Status::Unsupported, "pytorch_model.bin"),
        (whole().write(SHARD, "version https://git-lfs.github.com/spec/v1\n"), Status::BadModel, "Git LFS pointer"),
        (whole().write(SHARD, "\n<!DOCTYPE html>"), Status::BadModel, "HTML page"),
        (whole().write(SHARD, &fixture(SHARD)[..9000]), Status::BadModel, "cut off"),
        (whole().write(SHARD, ""), Status::BadModel, "cut off"),
        (whole().write(SHARD, 100_000_001u64.to_le_bytes()), Status::BadModel, "the limit is 100000000"),
        (whole().write("config.json", "{\"a\": "), Status::BadModel, "config.json is not valid JSON"),
        (whole().write("tokenizer.json", "{}"), Status::BadModel, "tokenizer.json"),
        (whole().set(index, json!({"weight_map": {"a": "../other.safetensors"}})), Status::BadModel, "outside"),
        (
            whole().set(index, json!({"weight_map": {"a": data("tiny-bert/model.safetensors")}})),
            Status::BadModel,
            "outside",
        ),
        (with_modules(json!("../tiny-bert/1_Pooling")), Status::BadModel, "outside"),
        (with_modules(json!(data("tiny-bert/1_Pooling"))), Status::BadModel, "outside"),
        (configured(json!({"model_type": "rwkv"})), Status::Unsupported, "\"rwkv\""),
        (
            configured(json!({"quantization_config": {"quant_method": "hqq"}})),
            Status::Unsupported,
            "`quant_method` = \"hqq\"",
        ),
        (
            configured(json!({"rope_parameters": {"rope_type": "spiral"}})),
            Status::Unsupported,
            "`rope_type` = \"spiral\"",
        ),
        (configured(json!({"hidden_act": "mish"})), Status::Unsupported, "hidden_act"),
        (configured(json!({"hidden_size": null})), Status::BadModel, "`hidden_size`"),
        (configured(json!({"num_attention_heads": 0})), Status::BadModel, "`num_attention_heads`"),
        (configured(json!({"num_key_value_heads": 4})), Status::BadModel, "must divide"),
        (configured(json!({"vocab_size": 1u64 << 40})), Status::BadModel, "`vocab_size`"),
        (configured(json!({"intermediate_size": 161})), Status::BadModel, "[161, 96]"),
        (configured(json!({"num_hidden_layers": 3})), Status::BadModel, "model.layers.2."),
        (configured(json!({"num_hidden_layers": 1_000_000})), Status::BadModel, "the limit is 4096"),
        (configured(json!({"partial_rotary_factor": 0.5})), Status::Unsupported, "partial_rotary_factor"),
        (changed("gemma3", json!({"layer_types": ["full_attention"]})), Status::BadModel, "each of 3 layers"),
        (changed("lfm2", json!({"layer_types": ["conv", "mamba", "conv"]})), Status::Unsupported, "mamba"),
        (changed("gpt2", json!({"is_causal": false})), Status::Unsupported, "`is_causal`"),
        (changed("lfm2", json!({"is_causal": false})), Status::Unsupported, "`is_causal`"),
        (
            configured(json!({"rope_parameters": {"rope_type": "proportionel", "partial_rotary_factor": 0.5}})),
            Status::Unsupported,
            "rope_type",
        ),
        (changed("phi3", json!({"partial_rotary_factor": 0.5})), Status::BadModel, "`short_factor`"),
        (changed("qwen3-moe", json!({"num_experts_per_tok": 999})), Status::BadModel, "`num_experts_per_tok`"),
    ];
    for (folder, status, words) in cases {
        assert_refused(folder.load(&runtime), status, words);
    }
    assert_refused(runtime.load("no/such/model", &exact()), Status::Io, "no/such/model");
    assert_refused(runtime.load(data("prose.txt"), &exact()), Status::Unsupported, "nor a model folder");
}
