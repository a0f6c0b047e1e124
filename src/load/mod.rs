//! Reading a Hugging Face model folder: its JSON files and its tensors.

mod checkpoint;
mod config;
mod folder;

pub use checkpoint::{Checkpoint, Tensor};
pub use config::Config;
pub use folder::Folder;
