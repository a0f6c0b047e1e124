//! Names that come from the user or the hub, checked before they become part of a path or a URL.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::{HubError, Result};

const DEFAULT_REVISION: &str = "main";

/// `owner/name` or `name`, at a branch, tag or commit.
#[derive(Debug)]
pub struct ModelId {
    pub repo: String,
    pub revision: String,
}

impl FromStr for ModelId {
    type Err = HubError;

    fn from_str(id: &str) -> Result<Self> {
        let (repo, revision) = id.split_once('@').unwrap_or((id, DEFAULT_REVISION));
        if repo.splitn(2, '/').all(is_repo_part) && stays_inside(revision) {
            Ok(Self { repo: repo.into(), revision: revision.into() })
        } else {
            Err(HubError::InvalidId { id: id.into() })
        }
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision.as_str() {
            DEFAULT_REVISION => f.write_str(&self.repo),
            revision => write!(f, "{}@{revision}", self.repo),
        }
    }
}

fn is_repo_part(part: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    part.starts_with(is_word)
        && part.ends_with(is_word)
        && part.chars().all(|c| is_word(c) || c == '-' || c == '.')
        // The cache writes a slash as two hyphens.
        && !part.contains("--")
}

pub fn has_model_file_extension(path: &str) -> bool {
    const EXTENSIONS: [&str; 7] = ["bin", "gguf", "json", "onnx", "pt", "pth", "safetensors"];
    Path::new(path).extension().is_some_and(|extension| EXTENSIONS.iter().any(|e| extension.eq_ignore_ascii_case(e)))
}

/// Whether `path`, joined to a folder, names something inside that folder on every platform.
pub fn stays_inside(path: &str) -> bool {
    // Windows drops the dots and spaces that end a name, so `.. ` is as bad as `..`.
    let is_plain = |part: &str| !part.is_empty() && !part.ends_with(['.', ' ']);
    path.split('/').all(is_plain) && !path.contains(|c: char| c == '\\' || c == ':' || c.is_control())
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Percent-encodes one segment of a URL's path.
pub fn url_segment(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
