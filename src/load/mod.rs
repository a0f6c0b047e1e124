//! Reading a Hugging Face model folder: its JSON files and its tensors.

mod checkpoint;
mod config;
mod embedder;
mod folder;
mod generation;

pub use checkpoint::{Checkpoint, Tensor};
pub use config::Config;
pub use embedder::EmbedderConfig;
pub use folder::Folder;
pub use generation::GenerationConfig;
