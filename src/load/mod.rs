//! Reading a model from any source: its JSON files and its tensors, as a Hugging Face folder has them.

mod assumed;
mod blob;
mod checkpoint;
mod config;
pub mod defaults;
mod embedder;
mod files;
mod fingerprint;
mod folder;
mod generation;
pub mod gguf;
mod packed;
mod peft;
mod rows;
mod safetensors;
mod shelf;
mod source;
mod templates;
mod tensor;
mod vocabulary;

pub use blob::{Blob, View};
pub use checkpoint::{Catalog, Checkpoint};
pub use config::Config;
pub use embedder::{Dense, EmbedderConfig};
pub use files::Files;
pub use fingerprint::Fingerprinter;
pub use folder::Folder;
pub use generation::GenerationConfig;
pub use peft::{Factors, Peft};
pub use rows::RowReader;
pub use shelf::{Kind, Shelf, Stored};
pub use source::{Loan, Source};
pub use templates::TemplateSources;
pub use tensor::{ColumnOrder, Holding, Packing, Tensor};
pub use vocabulary::tokenizer_json;
