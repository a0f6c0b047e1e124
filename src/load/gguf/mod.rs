//! A GGUF file, presented as the Hugging Face folder that it was made from.

use super::Folder;
use crate::error::{Result, bail};

/// The model in a folder that has these files and no config.json, if it is a GGUF.
pub fn find(_folder: &Folder, _names: &[String]) -> Result<Option<Folder>> {
    Ok(None)
}

/// The model whose file, or one of whose parts, is `name` in `folder`.
pub fn open(folder: &Folder, name: &str) -> Result<Folder> {
    bail!(Unsupported, "{} is not a model folder: pass a folder with safetensors weights", folder.path(name)?.display())
}
