//! Safetensors that another library has quantised.

use std::sync::Arc;

use super::{Catalog, Config, Folder, Shelf};
use crate::error::Result;
use crate::quant::Format;

/// `None` if the model is not quantised.
pub fn catalog(folder: &Folder, config: &Config, _shelf: &Arc<Shelf>) -> Result<Option<Box<dyn Catalog>>> {
    format(folder, config).map(|_| None)
}

/// The format of its linear modules, from the config alone. `None` likewise.
pub fn format(_folder: &Folder, config: &Config) -> Result<Option<Format>> {
    match [config, &config.text()?].into_iter().find(|config| config.has("quantization_config")) {
        Some(config) => Err(config.unsupported("quantization_config", "float weights")),
        None => Ok(None),
    }
}
