//! Reading a Hugging Face model folder: its JSON files and its tensors.

mod checkpoint;
mod config;
mod embedder;
mod fingerprint;
mod folder;
mod generation;

pub use checkpoint::{Checkpoint, Tensor};
pub use config::Config;
pub use embedder::{Dense, EmbedderConfig};
pub use fingerprint::Fingerprinter;
pub use folder::Folder;
pub use generation::GenerationConfig;
