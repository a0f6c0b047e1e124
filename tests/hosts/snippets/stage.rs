//! A folder with each file that the snippets name. Tiny models stand in for real ones, under their ids.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::{source, succeed};
use crate::support::data;

/// A link, and what it leads to in the same folder.
const MODELS: [(&str, &str); 14] = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "decoder"),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "decoder"),
    ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "decoder"),
    ("path/to/model", "decoder"),
    ("MODEL", "decoder"),
    ("Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice", "talker"),
    ("path/to/base", "talker"),
    ("openai/whisper-base", "transcriber"),
    ("openai/whisper-tiny", "transcriber"),
    ("sentence-transformers/all-MiniLM-L6-v2", "encoder"),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", "reranker"),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classifier"),
    ("dslim/bert-base-NER", "tagger"),
    ("path/to/adapter", "adapter"),
];

const FIXTURES: [(&str, &str); 12] = [
    ("decoder", "tiny-llama"),
    ("gold", "tiny-llama"),
    ("talker", "speech"),
    ("transcriber", "whisper"),
    ("silero_vad", "silero"),
    ("order.mp3", "sounds/buzz.mp3"),
    ("encoder", "tiny-bert"),
    ("reranker", "rerankers/bert"),
    ("classifier", "classifiers/distilbert"),
    ("tagger", "classifiers/bert-tokens"),
    ("adapter", "adapters/tiny-llama"),
    ("dialogue.txt", "prose.txt"),
];

const FILES: [(&str, &str); 10] = [
    ("person.json", r#"{"type": "object", "properties": {"age": {"enum": [30, 60]}}, "additionalProperties": false}"#),
    ("chat.json", r#"[{"role": "user", "content": "Is it raining in Oslo?"}]"#),
    ("saved.json", r#"[{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Good day."}]"#),
    ("posts.jsonl", r#"{"id": 7, "body": "The ferry is late."}"#),
    ("sentences.txt", "The ferry is late.\nThe bread is fresh.\n"),
    ("passages.txt", "Hold the button.\nIt is blue.\n"),
    ("letter.txt", "Deer Ada, the fery is late.\n"),
    ("chapter.txt", "The ferry was late.\n"),
    ("other-dialogue.txt", "Is the ferry late? It left at noon, and the next one leaves at six.\n"),
    // Stands in for a repository with changes.
    ("bin/git", "#!/bin/sh\necho '+The ferry leaves at noon.'\n"),
];

pub struct Stage(TempDir);

impl Stage {
    pub fn new() -> Self {
        let stage = Self(tempfile::tempdir().unwrap());
        for (name, fixture) in FIXTURES {
            succeed(Command::new("cp").arg("-R").arg(data(fixture)).arg(stage.path().join(name)));
        }
        for (name, model) in MODELS {
            stage.link(name, &stage.path().join(model));
        }
        stage.link("path/to/inlay", &source(""));
        stage.link("bin/il", Path::new(env!("CARGO_BIN_EXE_il")));
        for (name, text) in FILES {
            stage.write(name, text);
        }
        succeed(Command::new("chmod").arg("+x").arg(stage.path().join("bin/git")));

        stage.write("voice.json", &json!([0.5; 32].to_vec()).to_string());
        stage.edit("talker/config.json", |config| {
            config["talker_config"]["spk_id"]["ryan"] = 1061.into();
            config["talker_config"]["spk_is_dialect"]["ryan"] = false.into();
        });
        stage.edit("decoder/config.json", |config| config["max_position_embeddings"] = 4096.into());
        // Random weights seldom stop by themselves.
        stage.edit("decoder/generation_config.json", |config| config["max_new_tokens"] = 32.into());
        stage.edit("talker/generation_config.json", |config| config["max_new_tokens"] = 8.into());
        stage
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&fs::read(self.path().join(name)).unwrap()).unwrap();
        change(&mut json);
        self.write(name, &json.to_string());
    }

    fn link(&self, name: &str, target: &Path) {
        let link = self.path().join(name);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(target, link).unwrap();
    }

    /// It runs in the folder, with `il` on its path, and can download nothing.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(self.path());
        shell.env("PATH", format!("{}/bin:{}", self.path().display(), std::env::var("PATH").unwrap()));
        shell.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path().join("no-cache"));
        shell
    }
}
