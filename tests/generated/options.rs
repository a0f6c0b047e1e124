//! Each binding's typed options are a template of `bindings/templates`, filled in from `inlay::options`.

use std::collections::BTreeMap;

use inlay::options::*;
use minijinja::Environment;
use serde_json::json;

use crate::{assert_current, in_repository, read};

fn sets() -> [(&'static str, &'static str, Vec<Key>); 20] {
    [
        ("Runtime", "creating a runtime", RuntimeOptions::keys()),
        ("Model", "loading a model", ModelOptions::keys()),
        ("Plan", "planning a model's memory", PlanOptions::keys()),
        ("Job", "a job that has no others", JobOptions::keys()),
        ("Session", "creating or forking a session", SessionOptions::keys()),
        ("Lora", "loading a LoRA adapter", LoraOptions::keys()),
        ("Decode", "decoding", DecodeOptions::keys()),
        ("Snapshot", "taking a snapshot", SnapshotOptions::keys()),
        ("Restore", "restoring a snapshot", RestoreOptions::keys()),
        ("Tokenize", "tokenising", TokenizeOptions::keys()),
        ("Detokenize", "turning tokens into text", DetokenizeOptions::keys()),
        ("Sample", "sampling a token", SampleOptions::keys()),
        ("Verify", "verifying guesses", VerifyOptions::keys()),
        ("Generate", "generating and chatting", GenerateOptions::keys()),
        ("Embed", "embedding", EmbedOptions::keys()),
        ("Rerank", "reranking", RerankOptions::keys()),
        ("Classify", "classifying", ClassifyOptions::keys()),
        ("Speak", "speaking", SpeakOptions::keys()),
        ("Transcribe", "transcribing", TranscribeOptions::keys()),
        ("Listen", "listening", ListenOptions::keys()),
    ]
}

fn pascal(name: &str) -> String {
    let mut joined = String::new();
    for word in name.split('_') {
        // Q8_0 is not Q80.
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            joined.push('_');
        }
        joined += &(word[..1].to_uppercase() + &word[1..]);
    }
    joined
}

fn camel(name: &str) -> String {
    name[..1].to_owned() + &pascal(name)[1..]
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + 1 + word.len() <= width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// The name of a choice's enum, or of a handle's class.
fn type_name(key: &Key) -> Option<String> {
    let name = match key.name {
        "kind" => "snapshot_kind",
        "draft_model" | "transcriber" => "model",
        name => name,
    };
    matches!(key.kind, Kind::Choice(_) | Kind::Handle).then(|| pascal(name))
}

fn describe(key: &Key) -> serde_json::Value {
    let kind = format!("{:?}", key.kind).split('(').next().unwrap().to_lowercase();
    let rust_link = regex::Regex::new(r"\[`(\w+)`\]\([\w:]+\)").unwrap();
    json!({"name": key.name, "kind": kind, "help": rust_link.replace_all(key.help, "$1"), "type": type_name(key)})
}

fn context() -> serde_json::Value {
    let mut choices = BTreeMap::new();
    let sets = sets().map(|(name, purpose, keys)| {
        for key in &keys {
            if let Kind::Choice(values) = key.kind {
                let earlier = choices.insert(type_name(key), values);
                assert!(earlier.is_none_or(|earlier| earlier == values), "two choices are called `{}`", key.name);
            }
        }
        let keys: Vec<_> = keys.iter().map(describe).collect();
        json!({"name": name, "help": format!("Options of {purpose}."), "keys": keys})
    });
    let choices: Vec<_> = choices.into_iter().map(|(name, values)| json!({"name": name, "values": values})).collect();
    json!({"sets": sets, "choices": choices})
}

fn assert_rendered(template: &str, path: &str) {
    let mut jinja = Environment::new();
    let mut syntax = minijinja::syntax::SyntaxConfig::builder();
    jinja.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build().unwrap());
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    jinja.add_filter("pascal", pascal);
    jinja.add_filter("camel", camel);
    jinja.add_filter("wrap", wrap);
    let source = read(in_repository("bindings/templates").join(template));
    let rendered = jinja.render_str(&source, minijinja::value::Serde(context()));
    assert_current(path, &rendered.unwrap_or_else(|cause| panic!("{template}: {cause:#}")));
}

#[test]
fn the_cpp_options_have_not_drifted() {
    assert_rendered("options.hpp.jinja", "include/inlay/options.hpp");
}

#[test]
fn the_go_options_have_not_drifted() {
    assert_rendered("options.go.jinja", "bindings/go/options_generated.go");
}

#[test]
fn the_swift_options_have_not_drifted() {
    assert_rendered("Options.swift.jinja", "bindings/swift/Sources/Inlay/Options.generated.swift");
}

#[test]
fn the_csharp_options_have_not_drifted() {
    assert_rendered("Options.cs.jinja", "bindings/csharp/Inlay/Options.g.cs");
}

#[test]
fn every_set_that_an_export_takes_is_listed() {
    let files = std::fs::read_dir(in_repository("src/options")).unwrap();
    let source: String = files.map(|file| read(file.unwrap().path())).collect();
    let definition = regex::Regex::new(r"(?m)^    (\w+)Options .*\{$").unwrap();
    let mut defined: Vec<_> = definition.captures_iter(&source).map(|found| found[1].to_owned()).collect();
    // Only Rust and the command can quantise.
    defined.retain(|name| name != "Quantize");
    let mut listed = sets().map(|(name, ..)| name);
    defined.sort();
    listed.sort();
    assert_eq!(defined, listed);
}
