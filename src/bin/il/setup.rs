//! What every command that runs a model begins with.

use std::path::Path;
use std::{env, fs};

use clap::Args;
use inlay::options::{Drive, ModelOptions, Precision, RuntimeOptions};
use inlay::{Model, Runtime};

use crate::flags::Flags;
use crate::{Result, hub, originals};

pub const CHAT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
pub const EMBEDDING_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const RERANKING_MODEL: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";
pub const CLASSIFYING_MODEL: &str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
pub const SPEECH_MODEL: &str = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice";
pub const HEARING_MODEL: &str = "openai/whisper-base";

const ASSISTANT: &str = "assistant";

#[derive(Args)]
#[command(next_help_heading = "Device and weights")]
pub struct Setup {
    #[command(flatten)]
    runtime: Flags<RuntimeOptions>,
    #[command(flatten)]
    loading: Flags<ModelOptions>,
}

impl Setup {
    /// Downloads the model if need be. It runs only while the runtime lives.
    pub fn load(&self, model: &str) -> Result<(Runtime, Model)> {
        let folder = hub::resolve(model)?;
        let runtime = Runtime::new(&self.runtime_options())?;
        let model = load_folder(&runtime, &folder, &self.loading()?)?;
        Ok((runtime, model))
    }

    /// One that works only when it is stepped, as in a game.
    pub fn manual_runtime(&self, memory_limit: Option<u64>) -> Result<Runtime> {
        let options = self.runtime_options().drive(Drive::Manual);
        Ok(Runtime::new(&memory_limit.into_iter().fold(options, RuntimeOptions::memory_limit))?)
    }

    /// With the user's own cache, unless another is given or it can't be made.
    fn runtime_options(&self) -> RuntimeOptions {
        let options = self.runtime.0.clone();
        match usual_cache_dir() {
            Some(folder) if !self.runtime.has("cache_dir") && fs::create_dir_all(&folder).is_ok() => {
                options.cache_dir(folder)
            }
            _ => options,
        }
    }

    /// Downloads any assistant if need be.
    pub fn loading(&self) -> Result<ModelOptions> {
        let options = self.loading.0.clone();
        let Some(assistant) = self.loading.text(ASSISTANT) else { return Ok(options) };
        let path = hub::resolve(&assistant)?;
        originals::keep_model(&path);
        Ok(options.assistant(path.to_str().ok_or("the assistant's path isn't UTF-8: set HF_HOME to one that is")?))
    }

    /// Loads a second model in the same way, but without the assistant.
    pub fn load_beside(&self, runtime: &Runtime, model: &str) -> Result<Model> {
        load_folder(runtime, &hub::resolve(model)?, &self.loading.without(ASSISTANT)?)
    }
}

fn usual_cache_dir() -> Option<String> {
    let given = env::var_os("INLAY_CACHE_DIR").filter(|value| !value.is_empty());
    let usual = || Some(hub::user_cache(env::home_dir().as_deref(), |name| env::var_os(name))?.join("inlay").into());
    given.or_else(usual)?.into_string().ok()
}

/// Loads a model to measure another against: with its weights as the files have them, and exact.
pub fn load_original(runtime: &Runtime, model: &str) -> Result<Model> {
    load_folder(runtime, &hub::resolve(model)?, &ModelOptions::default().precision(Precision::Exact))
}

fn load_folder(runtime: &Runtime, folder: &Path, options: &ModelOptions) -> Result<Model> {
    originals::keep_model(folder);
    let model = runtime.load(folder, options)?;
    for warning in runtime.read_log().lines().filter(|line| line.starts_with("warning:")) {
        eprintln!("{warning}");
    }
    Ok(model)
}

/// Such as "the CPU (avx2)".
pub fn device(model: &Model) -> String {
    format!("the {} ({})", model.info().backend.name().to_uppercase(), model.info().device)
}
