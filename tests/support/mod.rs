//! What the integration tests share: fixtures, and models from the hub.

pub mod launch;
mod skip;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::Mutex;
pub use skip::unless_available;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// A path in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// The folder of a real model, which `il pull` fetches. `None` skips the test, for lack of a network.
pub fn hub_model(id: &'static str) -> Option<PathBuf> {
    static PULLED: LazyLock<Mutex<HashMap<&str, Result<PathBuf, String>>>> = LazyLock::new(Mutex::default);
    let pulled = PULLED.lock().entry(id).or_insert_with(|| pull(id)).clone();
    unless_available(pulled)
}

fn pull(id: &str) -> Result<PathBuf, String> {
    const HUB_UNREACHABLE: i32 = 69;
    if std::env::var_os("INLAY_TINY_ONLY").is_some() {
        return Err(format!("INLAY_TINY_ONLY rules out {id}"));
    }
    let output = launch::il().args(["pull", id]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap().trim_end().into()),
        Some(HUB_UNREACHABLE) => Err(message),
        _ => panic!("il pull {id} failed: {message}"),
    }
}
