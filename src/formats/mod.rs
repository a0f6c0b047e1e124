//! Reading a model from any source: its JSON files and its tensors, as a Hugging Face folder has them.
//!
//! Nothing here knows a family. What depends on one is asked of a [`Registry`].

mod added_tokens;
mod assumed;
mod bare;
mod blob;
mod checkpoint;
mod chunks;
mod config;
mod disk;
mod embedder;
pub mod file_names;
mod files;
mod fingerprint;
mod folder;
mod generation;
pub mod gguf;
mod index;
mod labels;
mod lora;
mod packed;
mod peft;
mod read_ahead;
mod record;
mod registry;
mod row;
mod rows;
mod safetensors;
mod source;
mod table;
mod templates;
mod tensor;
#[cfg(test)]
mod tests;
mod vocabulary;
mod weight_cache;
mod whole;

pub use added_tokens::AddedTokens;
pub use blob::Blob;
pub use checkpoint::{Catalog, Checkpoint};
pub use config::{Config, MAX_SIZE};
pub use disk::Disk;
pub use embedder::{AnswerTokens, Dense, EmbedderConfig, PairForm};
pub use files::{Files, plain_name};
pub use fingerprint::Fingerprinter;
pub use folder::Folder;
pub use generation::GenerationConfig;
pub use index::{Kind, Stored, TensorIndex};
pub use labels::Labels;
pub use lora::{Factors, LoraFile, LoraModule, module_checkpoint};
pub use peft::read_peft;
pub use read_ahead::ReadAhead;
pub use record::{Record, Version};
pub use registry::Registry;
pub use rows::{RowReader, long_run_rows, run_rows};
pub use source::{Loan, Source};
pub use table::{Table, TableOpening, TableSource};
pub use templates::TemplateSources;
pub use tensor::{ColumnOrder, Columns, Packing, StorageFormat, Tensor};
pub use vocabulary::{Splitting, VocabularyClass, Wrapping, tokenizer_json};
pub use weight_cache::{CHUNK_BYTES, CacheDraft, CacheEntry, Unchecked, WeightCache};
pub use whole::Whole;
