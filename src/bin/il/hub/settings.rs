//! The environment variables that `huggingface_hub` documents, with its defaults and its order of precedence.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use ureq::Proxy;

#[derive(Clone)]
pub struct Settings {
    /// Without a final slash.
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub proxy: Option<Proxy>,
    /// How long a connection may stay silent. A download as a whole has no time limit.
    pub timeout: Duration,
    /// Between retries.
    pub sleep: fn(Duration),
    /// Whether a model that can't be loaded is left on the hub.
    pub refuses_unsupported: bool,
}

impl Settings {
    pub fn from_env() -> Self {
        let home = env::home_dir().unwrap_or_else(env::temp_dir);
        Self { proxy: Proxy::try_from_env(), ..Self::from_variables(&home, |name| env::var_os(name)) }
    }

    pub fn from_variables(home: &Path, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let text = |name| trimmed(variable(name)?.to_str()?);
        let path = |name| as_path(variable(name)?, Some(home));

        let user_cache = user_cache(Some(home), &variable).expect("there is a home");
        let hf_home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| hf_home.join("token"));
        let timeout = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        let token = text("HF_TOKEN")
            .or_else(|| text("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| trimmed(&fs::read_to_string(token_file).ok()?));
        let withholds_token = text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|value| is_true(&value));
        Self {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| hf_home.join("hub")),
            token: token.filter(|_| !withholds_token),
            offline: text("HF_HUB_OFFLINE")
                .or_else(|| text("TRANSFORMERS_OFFLINE"))
                .is_some_and(|value| is_true(&value)),
            proxy: None,
            timeout: Duration::from_secs(timeout.filter(|&seconds| seconds > 0).unwrap_or(10).into()),
            sleep: thread::sleep,
            refuses_unsupported: true,
        }
    }
}

/// The folder in which each of the user's programs has its cache.
pub fn user_cache(home: Option<&Path>, variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").and_then(|value| as_path(value, home)).or_else(|| Some(home?.join(".cache")))
}

/// An empty variable counts as unset.
fn as_path(value: OsString, home: Option<&Path>) -> Option<PathBuf> {
    let path = PathBuf::from(Some(value).filter(|value| !value.is_empty())?);
    Some(home.zip(path.strip_prefix("~").ok()).map(|(home, rest)| home.join(rest)).unwrap_or(path))
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn is_true(value: &str) -> bool {
    ["1", "on", "true", "yes"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
