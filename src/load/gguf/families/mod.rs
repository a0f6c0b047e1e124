//! What a GGUF file's metadata and tensors mean for each family of models.

use std::sync::Arc;

use super::Metadata;
use crate::error::{Result, bail};
use crate::load::{Catalog, Shelf};

/// The text of a file of the model's folder, such as config.json. `None` if it would have no such file.
pub fn file(_metadata: &Metadata, _shelf: &Shelf, _name: &str) -> Result<Option<String>> {
    Ok(None)
}

pub fn catalog(_metadata: &Metadata, shelf: Arc<Shelf>) -> Result<Box<dyn Catalog>> {
    bail!(Unsupported, "{} is of an architecture that inlay lacks", shelf.origin)
}
